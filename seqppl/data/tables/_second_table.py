"""The title or the header of a second table, among the rows below the first one's header."""

import numpy as np
from jaxtyping import Bool

from seqppl.data.tables._arrays import Cells, Mask, converted, is_among, is_word, matches, nulled
from seqppl.data.tables._cells import MISSING_NUMBERS, VALUE, YEAR
from seqppl.data.tables._header import Header
from seqppl.data.tables._rows import Rows

_YEAR = f"^{YEAR.pattern}$"


def require_one_table(
    rows: Rows, header: Header, strays: Mask, apart: Mask, above_copy: Mask
) -> None:
    """Rows below a title or a header of their own are no further steps of the first table."""
    numbered = _numbered_headers(rows, header, apart)
    for place in np.flatnonzero((strays | numbered)[:-1]):
        cells = rows.cells(place)
        words = {x for x, kind in zip(cells, header.kinds, strict=True) if x and kind.is_value}
        are_names = not any(x[0] == "#" or x.lower() in MISSING_NUMBERS for x in words)
        is_header = numbered[place] or (place > 0 and len(words) > 1 and are_names)
        is_title = len(cells) > 1 and not any(cells[1:])
        if apart[place] or above_copy[place] or is_title or is_header:
            raise ValueError(
                f"A second table begins on line {rows.lines[place]} ({rows.label(place)!r}), "
                f"below the one whose header is on line {header.line}. Keep one table in the file."
            )


def _numbered_headers(rows: Rows, header: Header, apart: Mask) -> Mask:
    """Headers such as "name,2020", which have numbers where the steps have them too.

    Such a row begins with no step's id, and shows two of three signs: a blank line above it, the
    first table's first name, and years for all its values. Without the name, the years might be
    counts. So they must stand beside a word, follow one another, or be the only numbers of their
    size in their columns.
    """
    found, first = np.zeros(len(apart), bool), rows.columns[0]
    if header.key is None or len(header.names) == 1:
        return found
    has_name = found.copy()
    if header.names[0] and not header.kinds[0].is_value:
        has_name = is_among(first, [header.names[0]])
    suspects = apart | has_name
    suspects[:1] = False
    if not suspects.any():
        return found
    some = rows.only(suspects)
    columns = some.of_values(header.kinds)
    is_year = np.array([matches(column, _YEAR) for column in columns])
    is_value = np.array([matches(column, VALUE) for column in columns])
    has_years = is_year.any(0) & (is_year == is_value).all(0)
    is_header = has_name[suspects] & (apart[suspects] | has_years)
    if has_years.any():
        has_word = np.any([is_word(column) for column in columns], axis=0)
        others = rows.only(~suspects).of_values(header.kinds)
        is_large = np.array([matches(column, r"^\d{4}$").any() for column in others])
        stands_out = ~is_year[is_large].any(0)
        is_header |= has_years & (has_word | stands_out | _are_consecutive(columns, is_year))
    if is_header.any():
        found[suspects] = (
            is_header & ~matches(some.columns[0], VALUE) & ~rows.begins_with_id(suspects)
        )
    return found


def _are_consecutive(columns: list[Cells], is_year: Bool[np.ndarray, "C N"]) -> Mask:
    """For each row, whether it holds three or more years that follow one another."""
    pairs = zip(columns, is_year, strict=True)
    years = [converted(nulled(column, ~own), "float64") for column, own in pairs]
    return (np.abs(np.diff(years, axis=0)) == 1).sum(0) > 1
