"""The first rows of a file, and where among them the header and the steps begin."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from itertools import pairwise, zip_longest

from seqppl.data.tables._cells import NUMBER, UNIT, YEAR, Kind, kind_of
from seqppl.data.tables._rows import Lines

_MOST_ROWS = 1000
_ENOUGH_STEPS = 100  # The head ends sooner, after so many rows in a run with several values each.
_MOST_HEADER_ROWS = 5
_TIME_NAME = re.compile(r"(?i)date|time|day|year|month|week|period|datum|zeit|fecha|^t$")


class Head:
    """`rows` are those that hold something. `wanted` are names that the user gave for columns.

    `first_step` is the line on which rows of numbers or dates begin, and None in a table of words.
    """

    def __init__(self, rows: Iterable[tuple[int, list[str]]], wanted: Collection[str]) -> None:
        self.rows: Lines = {}
        self.kinds: dict[int, tuple[Kind, ...]] = {}
        run = 0
        for line, row in rows:
            if any(row):
                self.rows[line], self.kinds[line] = row, tuple(map(kind_of, row))
                run = run + 1 if self._values(line) > 1 and not self.is_comment(line) else 0
            if len(self.rows) == _MOST_ROWS or run == _ENOUGH_STEPS:
                break
        self.wanted = set(map(folded, wanted))
        self._valued = [n for n in self.rows if self._values(n) and not self.is_comment(n)]
        self.first_step = self._first_step()
        self.steps = [n for n in self._valued if self.first_step and n >= self.first_step]

    def is_comment(self, line: int) -> bool:
        return self.rows[line][0].startswith("#") and self.kinds[line][0] is not Kind.MISSING

    def _is_remark(self, line: int) -> bool:
        """A comment that cannot be a header whose first name is such as # or #id."""
        first, *others = self.rows[line]
        return self.is_comment(line) and not (others and re.fullmatch(r"#\w*", first))

    def is_worded(self, line: int) -> bool:
        """Whether all that it holds is words."""
        pairs = zip(self.rows[line], self.kinds[line], strict=True)
        return all(kind is Kind.WORD for cell, kind in pairs if cell)

    def width(self, line: int) -> int:
        """Its filled cells. pandas leaves the cell above its index empty, which counts as well."""
        row = self.rows[line]
        return sum(map(bool, row)) + (not row[0] and all(row[1:]))

    def named(self, line: int) -> int:
        """How many of the wanted names it holds."""
        return len(self.wanted & set(map(folded, self.rows[line]))) if self.wanted else 0

    def column_kinds(self) -> list[Kind]:
        """What each column mostly holds, in the steps."""
        found = []
        for column in zip_longest(*(self.kinds[n] for n in self.steps), fillvalue=Kind.MISSING):
            known = Counter(kind for kind in column if kind is not Kind.MISSING)
            found.append(known.most_common(1)[0][0] if known else Kind.MISSING)
        return found

    def recurs(self, line: int) -> bool:
        """Whether one of its words is also in that column of a step, as an id would be."""
        words = [(i, x) for i, x in enumerate(self.rows[line]) if self.kinds[line][i] is Kind.WORD]
        steps = (self.rows[n] for n in self.steps if self.rows[n] != self.rows[line])
        return any(row[i : i + 1] == [word] for row in steps for i, word in words)

    def header_lines(self) -> list[int]:
        """The line that names the columns. There are two if nothing tells which of them does."""
        lines = [n for n in self.rows if not self._is_remark(n)] or list(self.rows)
        widths = Counter(map(self.width, self.steps or lines))
        usual = widths.most_common(1)[0][0]
        wide = [n for n in self.rows if self.width(n) >= min(usual, 2)]
        naming = [n for n in wide if self.wanted and self.named(n) == len(self.wanted)]
        if self.first_step is None:
            return (naming or [n for n in wide if n in lines] or lines)[:1]
        if naming and naming[0] > self.first_step and self.is_worded(naming[0]):
            return naming[:1]
        return self._best_above(self.first_step, usual)

    def _best_above(self, first_step: int, usual: int) -> list[int]:
        """Titles and notes are narrower or longer than the steps, and units stand lower."""
        first_copies = {tuple(self.rows[n]): n for n in reversed(self.rows) if n <= first_step}
        lines = sorted(first_copies.values())
        length = len(self.rows[first_step])
        dates = [i for i, kind in enumerate(self.kinds[first_step]) if kind is Kind.DATE]

        def merit(line: int) -> tuple[int, ...]:
            """The signs of a header, from the strongest to the weakest."""
            row, is_wide = self.rows[line], self.width(line) >= min(usual, 2)
            names = list(filter(None, row))
            return (
                is_wide,
                self._named_with_above(line),
                (self.is_worded(line) or self._names_years(line)) and not self.recurs(line),
                min(self.width(line), usual),
                self.is_worded(line),  # A column named "married" may well hold "married".
                not any(row[length:]),
                not self._is_remark(line),
                any(_TIME_NAME.search(row[i]) for i in dates if i < len(row)),
                len(set(names)) == len(names),
            )

        merits = {line: merit(line) for line in lines}
        top = max(merits.values())
        best = [line for line in lines if merits[line] == top]
        if not self.is_worded(best[0]):
            above = [n for n in lines if n < best[0] and not self.is_comment(n)]
            is_data = self.is_data(best[0]) and not self.named(best[0])
            return above[-1:] if above and is_data else best[:1]
        return self._among_equals(best)

    def _names_years(self, line: int) -> bool:
        """Whether its values are years in order, above a step that holds something else."""
        years = self._value_cells(line)
        below = next((self._value_cells(n) for n in self.steps if n > line), [])
        are_years = len(years) > 1 and all(map(YEAR.fullmatch, years)) and _are_in_order(years)
        return are_years and not any(map(YEAR.fullmatch, below))

    def _named_with_above(self, line: int) -> int:
        """A name that is merged over two rows stands in the upper one."""
        above = self.rows[line - 1] if line - 1 in self.rows and self.width(line - 1) > 1 else []
        names = (own or upper for own, upper in zip_longest(self.rows[line], above, fillvalue=""))
        return len(self.wanted & set(map(folded, names))) if self.wanted else 0

    def _among_equals(self, lines: list[int]) -> list[int]:
        while len(lines) > 1 and any(map(UNIT.fullmatch, self.rows[lines[-1]])):
            lines = lines[:-1]
        *others, last = [n for n in lines if not self.is_comment(n)] or lines
        if (
            last - 1 not in others
            or self.is_comment(last)
            or self.named(last) == len(self.wanted) > 0
        ):
            return [last]
        # pandas writes the levels of its columns one below the other, and then the index's name.
        below = self.rows.get(last + 1, [])
        has_index_name = len(below) > 1 and self.is_worded(last + 1) and not any(below[1:])
        if has_index_name or not self.rows[last][0]:
            return [next(n for n in others if set(range(n, last)) <= set(others))]
        return [last - 1, last]

    def is_data(self, line: int) -> bool:
        """Whether it cannot be a header. Years may name columns, and so may 0, 1, 2 in pandas."""
        row, kinds = self.rows[line], self.kinds[line]
        if not self._values(line) or (not row[0] and all(map(str.isdigit, row[1:]))):
            return False
        following = next((n for n in self.steps if n > line), None)
        if following and _has_unit(row) and not _has_unit(self.rows[following]):
            return False  # Depths such as 10cm name columns.
        if Kind.WORD not in kinds:
            return len(row) == 1 or row != list(map(str, range(len(row))))
        if following is None or not _are_alike(kinds, self.kinds[following]):
            return False
        values = self._value_cells(line)
        return self.recurs(line) or not (all(map(str.isdecimal, values)) and _are_in_order(values))

    def _value_cells(self, line: int) -> list[str]:
        pairs = zip(self.rows[line], self.kinds[line], strict=True)
        return [cell for cell, kind in pairs if kind.is_value]

    def _values(self, line: int) -> int:
        return self.kinds[line].count(Kind.NUMBER) + self.kinds[line].count(Kind.DATE)

    def _first_step(self) -> int | None:
        """The first row that is like most others, or that begins a run of rows like itself."""
        if not self._valued:
            return None
        patterns = Counter(self.kinds[n] for n in reversed(self._valued))
        usual = patterns.most_common(1)[0][0]
        first = next(n for n in self._valued if self.kinds[n] == usual)
        runs = (a for a, b in pairwise(self._valued) if a < first and self._begin_run(a, b))
        first = next(runs, first)
        worded = [n for n in self.rows if self.is_worded(n) and not self.is_comment(n)]
        full = sum(self.width(n) >= self.width(first) for n in worded)
        is_plain = Kind.DATE in usual or (self._values(first) > 1 and len(self._valued) > 1)
        if full <= len(self._valued) or (is_plain and full <= _MOST_HEADER_ROWS):
            return first
        return None  # These are words, of which a few happen to be numbers.

    def _begin_run(self, line: int, following: int) -> bool:
        """Notes such as "Latitude,51.5" and "Longitude,0.1" are alike too, but are no run."""
        upper = self.kinds[line]
        alike = _are_alike(upper, self.kinds[following])
        same_id = self.rows[line][0] == self.rows[following][0]
        is_next = not any(n in self.rows for n in range(line + 1, following))
        return alike and is_next and (upper[0].is_value or self._values(line) > 1 or same_id)


def _are_alike(upper: tuple[Kind, ...], lower: tuple[Kind, ...]) -> bool:
    pairs = zip(upper, lower, strict=False)
    return len(upper) == len(lower) and all(a is b or Kind.MISSING in (a, b) for a, b in pairs)


def _are_in_order(numerals: list[str]) -> bool:
    """Whole numbers that name columns rise throughout, or fall throughout."""
    steps = [int(b) - int(a) for a, b in pairwise(numerals)]
    return all(step > 0 for step in steps) or all(step < 0 for step in steps)


def _has_unit(row: list[str]) -> bool:
    return any(parts["unit"] for parts in map(NUMBER.fullmatch, row) if parts)


def folded(name: str) -> str:
    """A name without what does not tell columns apart, such as its letter case."""
    return " ".join(unicodedata.normalize("NFC", name).removeprefix("#").split()).casefold()
