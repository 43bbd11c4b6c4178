"""The steps among the rows below a header, which may also hold comments, totals or a new table."""

import numpy as np
import pyarrow.compute as pc

from seqppl.data.tables._arrays import (
    Bytes,
    Mask,
    Starts,
    encoded,
    ends,
    holds,
    is_among,
    is_word,
    matches,
    where,
)
from seqppl.data.tables._cells import VALUE, Kind
from seqppl.data.tables._header import Header
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._rows import Rows
from seqppl.data.tables._second_table import require_one_table
from seqppl.data.tables._spelling import Spelling
from seqppl.data.tables._totals import total_rows
from seqppl.runtime._arguments import counted, warn

_SPREADSHEET_MARK = r"^#(N/?A|[A-Z/0]+[!?]|#+)$"


def body_rows(rows: Rows, header: Header, numerals: Numerals) -> tuple[Rows, int | None]:
    """The rows that are steps, and the first blank line between two of them."""
    rows = rows.only(~_comments(rows, header))
    blank = rows.blank()
    blank_lines, apart = rows.lines[blank], np.append(False, blank[:-1])[~blank]
    rows = rows.only(~blank)
    copies = _copies_of_header(rows, header)
    above_copy = np.append(copies[1:], False)[~copies]
    rows, apart = rows.only(~copies), apart[~copies]
    lacking = _lacking_key(rows, header, apart | above_copy)
    strays = _strays(rows, header, lacking, apart, above_copy)
    notes = _notes_below(rows, header, strays, apart)
    require_one_table(rows, header, strays & ~notes, apart, above_copy)
    totals = total_rows(rows, header, lacking, notes, numerals)
    for unwanted, what in (totals, "totals"), (notes, "a note"):
        for place in np.flatnonzero(unwanted)[:1]:
            others = f", with {counted(unwanted.sum() - 1, 'more line')} of the kind"
            warn(
                f"Line {rows.lines[place]} holds {what} ({rows.label(place)!r}), and was left "
                f"out{others if unwanted.sum() > 1 else ''}."
            )
    rows = rows.only(~(totals | notes))
    if not len(rows.lines):
        return rows, None
    _check_lengths(rows, header, numerals.spelling)
    _require_unabridged(rows, header)
    between = blank_lines[(blank_lines > rows.lines[0]) & (blank_lines < rows.lines[-1])]
    return rows, int(between[0]) if len(between) else None


def _comments(rows: Rows, header: Header) -> Mask:
    """Rows that begin with #, unless that may begin an id or a token such as #7."""
    if not holds(rows.columns[0], b"#"):
        return np.zeros(len(rows.lines), bool)
    found = pc.starts_with(rows.columns[0], "#").to_numpy().copy()
    marked = rows.only(found)
    first, width = marked.columns[0], len(header.names)
    is_misshapen = marked.overflows | ((marked.lengths == 1) & (width > 1))
    is_phrase = matches(first, r"^#+\s") & (found.mean() < 0.5)
    may_be_id = matches(first, r"^#\w+$") & (header.kinds[0] is Kind.NUMBER)
    may_be_id &= marked.has_value(header.kinds)
    is_for_value = header.kinds[0].is_value & ~matches(first, _SPREADSHEET_MARK) & ~may_be_id
    if not header.kinds[0].is_value:
        is_step = is_phrase & ~is_misshapen & marked.has_value(header.kinds)
        is_phrase &= ~is_step
        for place in np.flatnonzero(is_step)[:1]:
            warn(
                f"Line {marked.lines[place]} begins with {marked.label(place)!r}, but has a step's "
                "cells, and was read as one. If it is a comment, remove it."
            )
    found[found.copy()] = is_misshapen | is_phrase | is_for_value
    return found


def _copies_of_header(rows: Rows, header: Header) -> Mask:
    """Files that were joined repeat their headers."""
    if len(header.names) == 1 and not header.kinds[0].is_value:
        return np.zeros(len(rows.lines), bool)  # A symbol may be spelled like its column's name.
    above = [row for row in header.rows if any(map(str.isalpha, "".join(row)))]
    found = np.ones(len(rows.lines), bool)
    for i, column in enumerate(rows.columns):
        if found.any():
            some = column if found.all() else column.filter(found)
            found[found.copy()] = is_among(some, {row[i] for row in above})
    for place in np.flatnonzero(found):
        found[place] = rows.cells(place) in above
    return found


def _lacking_key(rows: Rows, header: Header, set_off: Mask) -> Mask:
    """Only these rows need a closer look. In a table of words they are those of one cell."""
    if (key := header.key) is None:
        return rows.filled() == 1
    # A title has a letter at one end, or a blank line or a header beside it.
    found = where(rows.columns[key], _is_empty_or_lettered) | set_off
    found[-1:] = True
    if found.any():
        found[found.copy()] = ~matches(rows.columns[key].filter(found), VALUE)
    return found


def _is_empty_or_lettered(characters: Bytes, starts: Starts) -> Mask:
    is_empty = starts[1:] == starts[:-1]
    if characters.max(initial=0) < ord("A"):
        return is_empty
    return is_empty | (np.maximum(*ends(characters, starts)) >= ord("A"))


def _strays(rows: Rows, header: Header, lacking: Mask, apart: Mask, above_copy: Mask) -> Mask:
    """Rows of words where steps have values: titles, notes, headers, or steps with a fault."""
    found = np.zeros(len(rows.lines), bool)
    if not lacking.any():
        return found
    some, width = rows.only(lacking), len(header.names)
    valued = some.of_values(header.kinds)
    has_word = np.zeros(len(some.lines), bool)
    for column in valued:
        words = is_word(column)
        if len(valued) == 1:  # A word that recurs among the only numbers is a symbol.
            _, codes = encoded(column)
            words &= np.bincount(codes)[codes] == 1
        has_word |= words
    is_phrase = matches(some.columns[0], r"\pL") & (some.filled() == 1) & (width > 1)
    signs = np.sum([apart[lacking], above_copy[lacking], some.lengths < width], axis=0)
    may_be_id = (signs == 0) & ~matches(some.columns[0], " ") & (header.kinds[0] is Kind.WORD)
    is_title = is_phrase & ((signs > 1) | ((Kind.DATE in header.kinds) & ~may_be_id))
    if is_title.any():
        is_title &= ~rows.begins_with_id(lacking)
    found[lacking] = ~some.has_value(header.kinds) & (has_word | is_title)
    return found


def _notes_below(rows: Rows, header: Header, strays: Mask, apart: Mask) -> Mask:
    """Words below the last step, such as the source. They stand apart, or in the first cell."""
    found = np.zeros(len(strays), bool)
    if not strays[-1:].any() or strays.all() or header.key is None:
        return found
    start = np.flatnonzero(~strays)[-1] + 1
    first, *others = rows.cells(start)
    found[start:] = apart[start] or bool(first and others and not any(others))
    return found


def _require_unabridged(rows: Rows, header: Header) -> None:
    """pandas prints a row of dots in place of the middle of a long frame."""
    if header.is_spaced:
        dots = np.all([is_among(column, ["..", "..."]) for column in rows.columns], axis=0)
        for line in rows.lines[dots & (len(rows.columns) > 1)][:1]:
            raise ValueError(
                f"Line {line} holds only dots, which stand for rows that were not printed. Save "
                "the whole table, as with to_csv."
            )


def _check_lengths(rows: Rows, header: Header, spelling: Spelling) -> None:
    def mismatch(place: int) -> str:
        return (
            f"Line {rows.lines[place]} has {counted(rows.lengths[place], 'cell')}, but the header "
            f"on line {header.line} has {len(header.names)}."
        )

    for place in np.flatnonzero(rows.overflows)[:1]:
        commas = f" For one column with decimal commas, use {spelling.option('decimal', ',')}"
        raise ValueError(
            f"{mismatch(place)} Put quotes around any cell that holds the separator."
            + (commas if len(header.names) == 1 else "")
        )
    named = max((i + 1 for i, name in enumerate(header.names) if name), default=0)
    for place in np.flatnonzero(rows.lengths < named)[:1]:
        if header.is_spaced:
            raise ValueError(
                f"{mismatch(place)} Between spaces, nothing shows which cell is absent. Write NA "
                "for it, or line the columns up."
            )
        warn(f"{mismatch(place)} The cells that it lacks are taken as missing.")
