"""The body of a table, as columns of text."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int

from seqppl.data.tables._arrays import TEXT, Cells, Mask, cells_of, is_filled, matches
from seqppl.data.tables._cells import VALUE, Kind

Lines = dict[int, list[str]]
"""The cells of some rows, by the line on which each row starts."""


class Rows(NamedTuple):
    """As many columns as the header has. An empty or absent cell is empty text.

    `lengths` counts the cells that each row had in the file, and `overflows` marks the rows that
    held something beyond the last column.
    """

    columns: list[Cells]
    lines: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " N"]
    overflows: Mask

    @classmethod
    def of_lists(cls, rows: Lines, width: int) -> "Rows":
        cells = rows.values()
        return cls(
            [cells_of(row[i] if i < len(row) else "" for row in cells) for i in range(width)],
            np.array(list(rows), int),
            np.array([len(row) for row in cells], int),
            np.array([any(row[width:]) for row in cells], bool),
        )

    @classmethod
    def of_columns(cls, columns: list[Cells], lines: np.ndarray, width: int) -> "Rows":
        overflows = np.zeros(len(lines), bool)
        for column in columns[width:]:
            overflows |= is_filled(column)
        absent = [cells_of([""] * len(lines)) for _ in range(len(columns), width)]
        lengths = np.broadcast_to(len(columns), len(lines))
        return cls(columns[:width] + absent, lines, lengths, overflows)

    def merged(self, other: "Rows") -> "Rows":
        """The rows of both, in the order of their lines."""
        pairs = zip(self.columns, other.columns, strict=True)
        columns = [pa.chunked_array(upper.chunks + lower.chunks, TEXT) for upper, lower in pairs]
        both = Rows(columns, *map(np.append, self[1:], other[1:]))
        if (np.diff(both.lines) > 0).all():
            return both
        return both.take(np.argsort(both.lines, kind="stable"))

    def take(self, places: Int[np.ndarray, " M"]) -> "Rows":
        return self._at(places, [column.take(places) for column in self.columns])

    def only(self, wanted: Mask) -> "Rows":
        if wanted.all():
            return self
        mask = pa.array(wanted)
        return self._at(wanted, [column.filter(mask) for column in self.columns])

    def _at(self, index: np.ndarray, columns: list[Cells]) -> "Rows":
        return Rows(columns, self.lines[index], self.lengths[index], self.overflows[index])

    def cells(self, place: Any) -> list[str]:
        return [column[int(place)].as_py() for column in self.columns]

    def label(self, place: Any) -> str:
        """The first cell of a row that holds something."""
        return next(filter(None, self.cells(place)), "")

    def of_values(self, kinds: list[Kind]) -> list[Cells]:
        """The columns that mostly hold numbers or dates, according to their `kinds`."""
        return [column for column, kind in zip(self.columns, kinds, strict=True) if kind.is_value]

    def has_value(self, kinds: list[Kind]) -> Mask:
        """Whether each row has a number or a date in one of those columns."""
        found = np.zeros(len(self.lines), bool)
        for column in self.of_values(kinds):
            found |= matches(column, VALUE)
        return found

    def begins_with_id(self, suspects: Mask) -> Mask:
        """For each suspect row, whether its first cell also begins a row that is not suspect."""
        first = self.columns[0]
        return pc.is_in(first.filter(suspects), first.filter(~suspects).unique()).to_numpy()

    def filled(self) -> Int[np.ndarray, " N"]:
        """How many cells of each row hold something."""
        return sum(map(is_filled, self.columns), self.overflows.astype(int))

    def blank(self) -> Mask:
        found = ~self.overflows
        for column in self.columns:
            if found.any():
                found &= ~is_filled(column)
        return found
