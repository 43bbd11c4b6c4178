"""The columns' names, from a header of one row or of several."""

import re
from collections import Counter
from collections.abc import Collection
from itertools import accumulate
from typing import NamedTuple

from seqppl.data.tables._cells import DASHES, UNIT, Kind, plain
from seqppl.data.tables._head import Head, folded
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import warn

INDEX = "index"
"""The name by which a first column that has none can be asked for."""

_RULE = re.compile(r"[-=+:_ ]{3,}")
_FAULTY_NUMBER = re.compile(r"#[A-Z/0]+[!?]|.*\d[.,]\d.*|[<>≤≥~]=? ?\d+|ND|n\.d\.|BDL|<?LO[DQ]")
"""A spreadsheet's error, a number with a remark, or a reading beyond an instrument's limit."""
_MOST_NUMERIC_NOTES = 20


class Header(NamedTuple):
    """The names are on `line`, and the body begins after `end`.

    `rows` are all those above the body, which files that were joined repeat. `kinds` says what
    each column mostly holds, and `is_spaced` whether spaces alone part the cells.
    """

    names: list[str]
    kinds: list[Kind]
    line: int
    end: int
    rows: list[list[str]]
    is_spaced: bool

    @property
    def key(self) -> int | None:
        """The column in which nearly every step has a value: the dates, or the first numbers."""
        kinds = [kind for kind in (Kind.DATE, Kind.NUMBER) if kind in self.kinds]
        return self.kinds.index(kinds[0]) if kinds else None


def read_header(
    head: Head,
    wanted: Collection[str],
    spelling: Spelling,
    row_names: bool = False,
    is_spaced: bool = False,
) -> Header:
    """With `row_names`, each row of the body begins with a cell that has none above it."""
    line = _line(head, spelling)
    width = len(head.rows[line]) + row_names
    kinds = _padded(head.column_kinds(), width, Kind.MISSING)
    below: list[int] = []
    for lower in (n for n in head.rows if n > line):
        is_stacked = bool(below) or row_names or _is_stacked(head, line, is_spaced)
        if not _continues_header(head, lower, kinds, is_stacked):
            break
        below.append(lower)
    end = max([line, *below])
    below = [n for n in below if not _is_rule(head.rows[n])]
    _warn_unless_plainly_header(head, below, kinds)
    _warn_of_table_above(head, line)
    names = as_wanted(_names(head, line, below, row_names), wanted)
    rows = [_padded(row, width, "") for n, row in head.rows.items() if n <= end]
    return Header(names, kinds, line, end, rows, is_spaced)


def _line(head: Head, spelling: Spelling) -> int:
    line, *others = head.header_lines()
    for other in others:
        numbers = [i for i, kind in enumerate(head.column_kinds()) if kind.is_value]
        row = head.rows[other]
        word = next((row[i] for i in numbers if i < len(row)), row[0])
        raise ValueError(
            f"Line {other} holds {word!r}, which is not a number, so the header may be line {line} "
            f"or line {other}. To choose one, name a column of it with {spelling.columns_option}."
        )
    if head.is_data(line) and not head.named(line):
        cells = zip(head.rows[line], head.kinds[line], strict=True)
        first = next(cell for cell, kind in cells if kind.is_value)
        raise ValueError(f"Line {line} holds {first}, not a name. Add a header above it.")
    return line


def _padded(items: list, width: int, filler: object) -> list:
    return items[:width] + [filler] * (width - len(items))


def _is_stacked(head: Head, line: int, is_spaced: bool) -> bool:
    """Whether pandas may have written the index's name below this line.

    It does so when it prints a frame, and when it saves one whose columns have several levels.
    """
    has_level_above = line - 1 in head.rows
    if not head.rows[line][0]:
        return is_spaced or has_level_above
    return has_level_above and head.width(line - 1) == head.width(line)


def _is_rule(row: list[str]) -> bool:
    return all(_RULE.fullmatch(cell) for cell in row if cell)


def _warn_unless_plainly_header(head: Head, below: list[int], kinds: list[Kind]) -> None:
    """Words above numbers may be a faulty step, unless they are units or lack a date or an id."""
    rows = [head.rows[line] for line in below]
    if Kind.DATE in kinds:
        return
    if any(not row[0] or not any(row[1:]) or any(map(UNIT.fullmatch, row)) for row in rows):
        return
    for line in below[:1]:
        *_, word = filter(None, rows[0])
        warn(f"Line {line} holds {word!r} above numbers, and was skipped as units.")


def _warn_of_table_above(head: Head, line: int) -> None:
    """Notes such as "Latitude,51.5" look like a table, but are few and have no header like ours."""
    above = [n for n in head.rows if n < line and not head.is_comment(n)]
    numeric = [n for n in above if Kind.NUMBER in head.kinds[n]]
    has_header = len(numeric) > 1 and head.rows.get(numeric[0] - 1, [])[:1] == head.rows[line][:1]
    if has_header or len(numeric) > _MOST_NUMERIC_NOTES:
        warn(
            f"Lines {numeric[0]} to {numeric[-1]} hold numbers, but were skipped as notes above "
            f"the header on line {line}. If they are a table, keep one table in the file."
        )


def _continues_header(head: Head, line: int, kinds: list[Kind], is_stacked: bool) -> bool:
    """Whether a row holds units, tickers or the like, and cannot be a step that lacks values."""
    filled = list(filter(None, head.rows[line]))
    marks_missing = any(filled[0] in head.rows[n] for n in head.steps)
    if _is_rule(head.rows[line]) and not marks_missing and (head.steps or len(kinds) > 1):
        return True
    cells = list(zip(head.rows[line], head.kinds[line], kinds, strict=False))
    if not head.steps or any(own.is_value and usual.is_value for _, own, usual in cells):
        return False
    if all(cell in DASHES for cell in filled):
        return _dashes_are_units(head, line, kinds)
    words = [cell for cell, own, usual in cells if own is Kind.WORD and usual.is_value]
    if any(map(_FAULTY_NUMBER.fullmatch, words)) or head.recurs(line):
        return False
    if len(kinds) > 1 and not any(head.rows[line][1:]):
        is_unit = kinds[0].is_value and bool(UNIT.fullmatch(filled[0]))
        return head.is_worded(line) and (is_stacked or is_unit)
    return len(words) > 1 or any(Kind.DATE in kinds or UNIT.fullmatch(word) for word in words)


def _dashes_are_units(head: Head, line: int, kinds: list[Kind]) -> bool:
    """A dash stands both for no unit and for no value."""
    if Kind.DATE in kinds or Kind.WORD in kinds:
        return True  # A step would have its date or its id.
    dash = next(filter(None, head.rows[line]))
    if any(dash in row for n, row in head.rows.items() if n > line):
        return False
    raise ValueError(
        f"Line {line} holds only {dash!r}, which is ambiguous below a header: it may be a row of "
        "units or a missing step. Remove the line, or write NA."
    )


def _names(head: Head, line: int, below: list[int], row_names: bool) -> list[str]:
    names = [""] * row_names + head.rows[line]
    if head.is_comment(line):
        names[row_names] = names[row_names].lstrip("# ") or "#"
    levels = {n: _padded(head.rows[n], len(names), "") for n in below}
    for lower in below[-1:]:
        index_names = list(filter(None, levels[lower]))
        count = len(index_names)
        is_leading = levels[lower][:count] == index_names and head.is_worded(lower)
        names_index = count == 1 or not any(names[1:count])
        is_unit = any(map(UNIT.fullmatch, index_names))
        if is_leading and names_index and count < len(names) and not is_unit:
            names[:count] = levels.pop(lower)[:count]
    upper = line - 1
    if upper in head.rows and not head.is_comment(upper) and not row_names:
        groups = _padded(head.rows[upper], len(names), "")
        if head.width(upper) > 1 and head.is_worded(upper):
            names = [name or group for name, group in zip(names, groups, strict=True)]
        # A spreadsheet writes a group's name only above the first of its columns.
        levels[upper] = list(accumulate(groups, lambda before, group: group or before))
    return _told_apart(names, line, levels)


def _told_apart(names: list[str], line: int, levels: dict[int, list[str]]) -> list[str]:
    """Names that repeat are joined to the header's other rows, as Close and MSFT to Close_MSFT."""
    counts = Counter(names)
    repeated = [i for i, name in enumerate(names) if name and counts[name] > 1]
    used, found = {line: names}, list(names)
    for other, level in levels.items():
        joined = {found[i] for i in repeated}
        if len({(found[i], level[i]) for i in repeated}) > len(joined):
            used[other] = level
            for i in repeated:
                found[i] = "_".join(used[n][i] for n in sorted(used) if used[n][i])
    return found


def as_wanted(names: list[str], wanted: Collection[str]) -> list[str]:
    """The names as the user gave them, where the file has them only in another case."""
    names = list(map(plain, names))
    absent = {folded(name): name for name in wanted if name not in names}
    found = [absent.get(folded(name), name) for name in names]
    if not found[0] and INDEX in wanted and INDEX not in found:
        found[0] = INDEX
    return found
