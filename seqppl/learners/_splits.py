"""Tests of one column, and the sums on each side of every cut that it allows."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.learners._table import Levels, Table, among


class Test(NamedTuple):
    """Passed by the levels in `members`, or else by numbers on one side of `cut`."""

    column: int
    cut: float = 0.0
    members: tuple[int, ...] | None = None
    above: bool = False
    gaps_pass: bool = False

    def __call__(self, table: Table) -> Bool[np.ndarray, " N"]:
        cells = table[:, self.column]
        if self.members is not None:
            passed = np.isin(cells, self.members)
        else:
            passed = cells > self.cut if self.above else cells <= self.cut
        return np.where(np.isnan(cells), self.gaps_pass, passed)

    def opposite(self, levels: Levels) -> "Test":
        every = range(len(levels.get(self.column, ())))
        others = self.members and tuple(i for i in every if i not in self.members)
        return Test(self.column, self.cut, others, not self.above, not self.gaps_pass)

    def text(self, names: list[str], levels: Levels) -> str:
        if self.members is not None:
            return among(names[self.column], levels[self.column], self.members)
        return f"{names[self.column]} {'>' if self.above else '<='} {self.cut:.15g}"


class Cuts(NamedTuple):
    """Cut i of a column lies between its `values` i and i + 1, which are sorted with gaps last."""

    values: Table
    below: Float[np.ndarray, "N-1 D S"]
    above: Float[np.ndarray, "N-1 D S"]
    real: Bool[np.ndarray, "N-1 D"]

    def point(self, i: Int[np.ndarray, ""] | int, column: int) -> float:
        """The middle, in the fewest digits that keep it near there, so that it prints exactly."""
        low, high = self.values[i, column], self.values[i + 1, column]
        middle = low / 2 + high / 2
        short = (float(f"{middle:.{digits}g}") for digits in range(1, 16))
        return next((x for x in short if abs(x - middle) <= (high - low) / 10), float(low))


def cuts(table: Table, amounts: Float[np.ndarray, "N S"]) -> Cuts:
    """Rows with a gap count on neither side."""
    order = np.argsort(table, 0)
    values = np.take_along_axis(table, order, 0)
    sums = np.cumsum(amounts[order] * ~np.isnan(values)[..., None], 0)
    return Cuts(values, sums[:-1], sums[-1] - sums[:-1], values[1:] > values[:-1])


def moments(y: Float[np.ndarray, " N"]) -> Float[np.ndarray, "N 3"]:
    """Amounts whose sums give a count, a mean and a variance."""
    return np.vander(y - y.mean(), 3, increasing=True)


def squared_error(sums: Float[np.ndarray, "*shape 3"]) -> Float[np.ndarray, "*shape"]:
    return np.maximum(sums[..., 2] - sums[..., 1] ** 2 / np.maximum(sums[..., 0], 1), 0)
