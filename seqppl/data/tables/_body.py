"""The steps among the rows below a header, which may also hold comments, totals or a new table."""

import re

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
    matches,
    where,
)
from seqppl.data.tables._cells import MISSING_NUMBERS, VALUE, Kind
from seqppl.data.tables._header import Header
from seqppl.data.tables._rows import Rows
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import counted, warn

_TOTAL = re.compile(r"(?i)((grand )?totals?|sum|mean|average):?")
_SUMMARY = r"(?i)^(.* )?((sub)?totals?|sum|mean|average):?$"
_SPREADSHEET_MARK = r"^#(N/?A|[A-Z/0]+[!?]|#+)$"


def steps_of(rows: Rows, header: Header, spelling: Spelling) -> tuple[Rows, int | None]:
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
    _require_one_table(rows, header, strays & ~notes, apart | above_copy)
    totals = _totals(rows, header, lacking, notes)
    for unwanted, what in (totals, "totals"), (notes, "a note"):
        for place in np.flatnonzero(unwanted)[:1]:
            others = f", with {counted(unwanted.sum() - 1, 'more line')} of the kind"
            warn(
                f"Line {rows.lines[place]} holds {what} ({_label(rows, place)!r}), and was left "
                f"out{others if unwanted.sum() > 1 else ''}."
            )
    rows = rows.only(~(totals | notes))
    if not len(rows.lines):
        return rows, None
    _check_lengths(rows, header, spelling)
    between = blank_lines[(blank_lines > rows.lines[0]) & (blank_lines < rows.lines[-1])]
    return rows, int(between[0]) if len(between) else None


def _label(rows: Rows, place: int | np.integer) -> str:
    return next(filter(None, rows.cells(place)), "")


def _comments(rows: Rows, header: Header) -> Mask:
    """Rows that begin with #, unless that may begin an id or a token such as #7."""
    if not holds(rows.columns[0], b"#"):
        return np.zeros(len(rows.lines), bool)
    found = pc.starts_with(rows.columns[0], "#").to_numpy().copy()
    marked = rows.only(found)
    first, width = marked.columns[0], len(header.names)
    is_misshapen = marked.overflows | ((marked.lengths == 1) & (width > 1))
    is_phrase = matches(first, r"^#+\s") & (found.mean() < 0.5)
    is_for_value = header.kinds[0].is_value & ~matches(first, _SPREADSHEET_MARK)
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


def _key(header: Header) -> int | None:
    """The column in which nearly every step has a value: the dates, or else the first numbers."""
    kinds = [kind for kind in (Kind.DATE, Kind.NUMBER) if kind in header.kinds]
    return header.kinds.index(kinds[0]) if kinds else None


def _lacking_key(rows: Rows, header: Header, set_off: Mask) -> Mask:
    """Only these rows need a closer look. In a table of words they are those of one cell."""
    if (key := _key(header)) is None:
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
    valued = [x for x, kind in zip(some.columns, header.kinds, strict=True) if kind.is_value]
    has_value, has_word = np.zeros((2, len(some.lines)), bool)
    for column in valued:
        has_value |= matches(column, VALUE)
        is_word = matches(column, r"\pL") & ~is_among(column, MISSING_NUMBERS, any_case=True)
        if len(valued) == 1:  # A word that recurs among the only numbers is a symbol.
            _, codes = encoded(column)
            is_word &= np.bincount(codes)[codes] == 1
        has_word |= is_word
    is_phrase = matches(some.columns[0], r"\pL") & (some.filled() == 1) & (width > 1)
    signs = np.sum([apart[lacking], above_copy[lacking], some.lengths < width], axis=0)
    is_title = is_phrase & ((signs > 1) | (Kind.DATE in header.kinds))
    found[lacking] = ~has_value & (has_word | is_title)
    return found


def _notes_below(rows: Rows, header: Header, strays: Mask, apart: Mask) -> Mask:
    """Words below the last step, such as the source. They stand apart, or in the first cell."""
    found = np.zeros(len(strays), bool)
    if not strays[-1:].any() or strays.all() or _key(header) is None:
        return found
    start = np.flatnonzero(~strays)[-1] + 1
    first, *others = rows.cells(start)
    found[start:] = apart[start] or bool(first and others and not any(others))
    return found


def _require_one_table(rows: Rows, header: Header, strays: Mask, set_off: Mask) -> None:
    """Rows below a title or a header of their own are no further steps of the first table."""
    for place in np.flatnonzero(strays[:-1]):
        cells = rows.cells(place)
        words = {x for x, kind in zip(cells, header.kinds, strict=True) if x and kind.is_value}
        are_names = not any(x[0] == "#" or x.lower() in MISSING_NUMBERS for x in words)
        is_header = place > 0 and len(words) > 1 and are_names
        is_title = len(cells) > 1 and not any(cells[1:])
        if set_off[place] or is_title or is_header:
            raise ValueError(
                f"A second table begins on line {rows.lines[place]} ({_label(rows, place)!r}), "
                f"below the one whose header is on line {header.line}. Keep one table in the file."
            )


def _totals(rows: Rows, header: Header, lacking: Mask, notes: Mask) -> Mask:
    """Rows that are labelled as totals and have no time, and last rows whose label is no id."""
    found = np.zeros(len(rows.lines), bool)
    if (key := _key(header)) is None or len(header.names) == 1 or not len(found):
        return found
    if lacking.any():
        some = rows.only(lacking)
        labels = some.columns if header.kinds[key] is Kind.DATE else [some.columns[key]]
        is_labelled = np.any([matches(column, _SUMMARY) for column in labels], axis=0)
        found[lacking] = is_labelled & (some.filled() > 1)
    for place in reversed(range(len(found) - notes.sum())):
        label = _label(rows, place)
        if not _TOTAL.fullmatch(label) or sum(is_among(x, [label]).sum() for x in rows.columns) > 1:
            break
        found[place] = True
    return found & ~notes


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
