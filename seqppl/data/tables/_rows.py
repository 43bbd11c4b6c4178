"""The body of a table, as columns of text in Arrow's arrays."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int

TEXT = pa.large_string()
Lines = dict[int, list[str]]
"""The cells of some rows, by the line on which each row starts."""
Mask = Bool[np.ndarray, " N"]


class Rows(NamedTuple):
    """As many columns as the header has. An empty or absent cell is empty text.

    `lengths` counts the cells that each row had in the file, and `overflows` marks the rows that
    held something beyond the last column.
    """

    columns: list[pa.Array]
    lines: Int[np.ndarray, " N"]
    lengths: Int[np.ndarray, " N"]
    overflows: Mask

    @classmethod
    def of_lists(cls, rows: Lines, width: int) -> "Rows":
        cells = rows.values()
        return cls(
            [pa.array([x[i] if i < len(x) else "" for x in cells], TEXT) for i in range(width)],
            np.array(list(rows), int),
            np.array([len(row) for row in cells], int),
            np.array([any(row[width:]) for row in cells], bool),
        )

    @classmethod
    def of_columns(cls, columns: list[pa.Array], lines: np.ndarray, width: int) -> "Rows":
        overflows = np.zeros(len(lines), bool)
        for column in columns[width:]:
            overflows |= is_filled(column)
        absent = [pa.repeat(pa.scalar("", TEXT), len(lines)) for _ in range(len(columns), width)]
        return cls(columns[:width] + absent, lines, np.full(len(lines), len(columns)), overflows)

    def merged(self, other: "Rows") -> "Rows":
        """The rows of both, in the order of their lines."""
        columns = [pa.concat_arrays(pair) for pair in zip(self.columns, other.columns, strict=True)]
        both = Rows(columns, *map(np.append, self[1:], other[1:]))
        return both.take(np.argsort(both.lines, kind="stable"))

    def take(self, places: Int[np.ndarray, " M"]) -> "Rows":
        columns = [column.take(places) for column in self.columns]
        return Rows(columns, self.lines[places], self.lengths[places], self.overflows[places])

    def without(self, unwanted: Mask) -> "Rows":
        return self.take(np.flatnonzero(~unwanted)) if unwanted.any() else self

    def cells(self, place: Any) -> list[str]:
        return [column[int(place)].as_py() for column in self.columns]

    def filled(self) -> Int[np.ndarray, " N"]:
        """How many cells of each row hold something."""
        return sum(map(is_filled, self.columns), self.overflows.astype(int))


def is_filled(cells: pa.Array) -> Mask:
    return pc.binary_length(cells).to_numpy() > 0


def matches(cells: pa.Array, pattern: str) -> Mask:
    return pc.match_substring_regex(cells, pattern).to_numpy(zero_copy_only=False)


def is_among(cells: pa.Array, choices: Iterable[str]) -> Mask:
    return pc.is_in(cells, pa.array(list(choices), TEXT)).to_numpy(zero_copy_only=False)


def nulled(cells: pa.Array, unwanted: Mask) -> pa.Array:
    return pc.if_else(unwanted, pa.scalar(None, TEXT), cells) if unwanted.any() else cells
