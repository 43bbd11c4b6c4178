"""Rows of totals, told from steps whose id happens to be Total or Average."""

import re
from contextlib import suppress

import numpy as np
from jaxtyping import Float

from seqppl.data.tables._arrays import Mask, is_among, matches
from seqppl.data.tables._cells import Kind
from seqppl.data.tables._header import Header
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._rows import Rows

_SUMMARY = r"(?i)^(.* )?((sub)?totals?|sum|mean|average):?$"
_TOTAL = re.compile(r"(?i)((grand )?totals?|sum):?")
_ROUNDING = 0.01  # How far a total may lie from the exact one, as a share of it.


def total_rows(rows: Rows, header: Header, lacking: Mask, notes: Mask, numerals: Numerals) -> Mask:
    """Rows that are labelled as totals, and either are `lacking` a time or add up."""
    found = np.zeros(len(rows.lines), bool)
    if header.key is None or len(header.names) == 1 or not len(found):
        return found
    if lacking.any():
        found[lacking] = _labelled_without_time(rows, header, lacking)
    found &= ~notes
    rest = ~(found | notes)
    if rest.any() and re.match(_SUMMARY, rows.label(np.flatnonzero(rest)[-1])):
        found[rest] = _labelled_at_end(rows.only(rest), header, lacking[rest], numerals)
    return found


def _labelled_without_time(rows: Rows, header: Header, lacking: Mask) -> Mask:
    """The label stands in place of the time or, in a table with dates, in any column."""
    some, found = rows.only(lacking), np.zeros(lacking.sum(), bool)
    places = [i for i in range(len(rows.columns)) if i == header.key or Kind.DATE in header.kinds]
    for i in places:
        if (is_labelled := matches(some.columns[i], _SUMMARY)).any():
            labels = some.columns[i].filter(is_labelled).unique().to_pylist()
            if not is_among(rows.columns[i], labels)[~lacking].any():  # Or else it is an id.
                found |= is_labelled
    return found & (some.filled() > 1)


def _labelled_at_end(rows: Rows, header: Header, lacking: Mask, numerals: Numerals) -> Mask:
    """The last row has a label. The rows with such labels are totals if all of them add up."""
    label = rows.label(-1)
    labels = rows.columns[rows.cells(-1).index(label)]
    labelled, is_only = matches(labels, _SUMMARY), is_among(labels, [label]).sum() == 1
    has_date = Kind.DATE in header.kinds and not lacking[-1]
    if has_date and not is_only:
        return np.zeros_like(labelled)  # A series of totals is a sequence like any other.
    adds_up = np.zeros_like(labelled)
    for column, kind in zip(rows.columns, header.kinds, strict=True):
        if kind is Kind.NUMBER:
            with suppress(ValueError):  # The column's faults are reported if it is read.
                adds_up |= _adds_up(numerals.read(column, str).values.astype(float), labelled)
    if adds_up[labelled].all():
        return labelled
    is_last = np.arange(len(labelled)) == len(labelled) - 1
    if not is_only or has_date or not _TOTAL.fullmatch(label):
        return np.zeros_like(labelled)
    if lacking[-1] or adds_up[-1]:
        return is_last
    raise ValueError(
        f"Line {rows.lines[-1]} is labelled {label!r}, but is not the sum of the rows above it, so "
        "it may be totals or a step. Remove the line or, if it is a step, give it another id."
    )


def _adds_up(values: Float[np.ndarray, " N"], labelled: Mask) -> Mask:
    """Whether each value is the sum or the mean of the steps above it, or of their last group."""
    is_step = ~labelled & np.isfinite(values)
    found = np.zeros_like(labelled)
    if not is_step.any() or not np.ptp(values[is_step]):
        return found  # Any row would be the mean of a constant column.
    sums, counts = np.cumsum(np.where(is_step, values, 0)), np.cumsum(is_step)
    begins_group = ~labelled & np.append(False, labelled[:-1])
    before_group = np.maximum.accumulate(np.where(begins_group, np.arange(len(values)) - 1, 0))
    has_group = np.cumsum(begins_group) > 0
    group = sums - has_group * sums[before_group], counts - has_group * counts[before_group]
    for total, count in (sums, counts), group:
        for expected in total, total / np.maximum(count, 1):
            found |= (count > 0) & np.isclose(values, expected, rtol=_ROUNDING)
    return found
