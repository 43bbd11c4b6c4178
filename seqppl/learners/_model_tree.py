"""The M5' model tree."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from sklearn.base import RegressorMixin

from seqppl.learners._splits import Test, cuts, moments, squared_error
from seqppl.learners._table import Indicators, Readable, Table, Targets
from seqppl.runtime._arguments import counted, non_negative, whole_number
from seqppl.runtime._progress import progress_bar

_DEEPEST = 100
Rows = Int[np.ndarray, " n"]


@dataclass
class _Node:
    """`error` is the estimated absolute error, and `size` counts the subtree's parameters."""

    rows: int
    weights: Float[np.ndarray, " W+1"]
    error: float
    size: int
    test: Test | None = None
    children: list["_Node"] = field(default_factory=list)


class ModelTree(RegressorMixin, Readable):
    """A regression tree with a linear model in each leaf: M5'. Print it to read it.

    A node is not split below `min_rows` rows, or `min_deviation` of the target's standard
    deviation. With `prune`, a node's own model replaces its subtree where it is estimated to err
    no more. `smoothing` is the weight, in rows, that each model on the way to the root has in a
    leaf's. `n_leaves_` counts the leaves.

    >>> x = np.linspace(-1, 1, 400)
    >>> tree = ModelTree(smoothing=0).fit(x[:, None], np.abs(x))
    >>> tree.predict([[-0.5], [0.5]]).round(2).tolist()
    [0.5, 0.5]
    """

    def __init__(
        self,
        min_rows: int = 4,
        *,
        min_deviation: float = 0.05,
        prune: bool = True,
        smoothing: float = 15.0,
        progress: bool = True,
    ) -> None:
        self.min_rows, self.min_deviation = min_rows, min_deviation
        self.prune, self.smoothing, self.progress = prune, smoothing, progress

    def predict(self, X: Any) -> Targets:
        table = self._table(X)
        design, found = self._design(table), np.zeros(len(table))
        waiting = [(self._root, np.arange(len(table)))]
        while waiting:
            node, rows = waiting.pop()
            if node.test is None:
                found[rows] = design[rows] @ node.weights
            elif len(rows):
                passed = node.test(table[rows])
                waiting += zip(node.children, (rows[passed], rows[~passed]), strict=True)
        return found

    def _fit(self, table: Table, y: Targets) -> None:
        fewest = whole_number("min_rows", self.min_rows, 2)
        flat = non_negative("min_deviation", self.min_deviation) * y.std()
        smoothing, rounding = non_negative("smoothing", self.smoothing), 1e-7 * y.std()
        orders = {d: _by_mean(table[:, d], y, len(own)) for d, own in self._levels.items()}
        groups = {d: [order[i:] for i in range(1, len(order))] for d, order in orders.items()}
        self._columns = Indicators(table, self._levels, groups)
        design, ranked = self._design(table), table.copy()
        for d, order in orders.items():
            known = ~np.isnan(table[:, d])
            ranked[known, d] = np.argsort(order)[table[known, d].astype(int)]
        first = np.searchsorted([d for d, _ in self._columns.terms], range(table.shape[1]))

        def grow(rows: Rows, depth: int) -> tuple[_Node, set[int]]:
            """A subtree, and the terms that were tested in it before it was pruned."""
            own, test, terms, children = y[rows], None, set[int](), []
            if len(rows) >= fewest and own.std() > flat and depth < _DEEPEST:
                test = _best_split(ranked[rows], own, orders)
            if test is None:
                bar.update(len(rows))
            else:
                passed = test(table[rows])
                terms.add(1 + first[test.column] + (len(test.members) - 1 if test.members else 0))
                for part in (rows[passed], rows[~passed]):
                    child, below = grow(part, depth + 1)
                    children.append(child)
                    terms |= below
            node = _linear(design[rows], own, sorted(terms), rounding)
            size = 1 + sum(child.size for child in children)
            error = sum(x.rows * x.error for x in children) / len(rows)
            if children and (not self.prune or _inflated(error, size, node.rows) < _risk(node)):
                node = _Node(len(rows), node.weights, error, size, test, children)
            return node, terms

        with progress_bar("Growing", len(y), "row", self.progress) as bar:
            self._root = grow(np.arange(len(y)), 0)[0]
        self._gappy = np.isnan(table).any(0)
        _smooth(self._root, 1, np.zeros(design.shape[1]), smoothing)
        self.n_leaves_ = sum(node.test is None for node in _nodes(self._root))

    def _design(self, table: Table) -> Float[np.ndarray, "N W+1"]:
        return np.column_stack([np.ones(len(table)), self._columns.standard(table)])

    def _text(self, names: list[str]) -> str:
        leaves: list[_Node] = []

        def lines(node: _Node, heading: str, depth: int) -> Iterator[str]:
            if node.test is None:
                leaves.append(node)
                yield f"{heading} model {len(leaves)} ({counted(node.rows, 'row')})".strip()
                return
            yield from [heading] * bool(heading)
            tests = node.test, node.test.opposite(self._levels)
            for test, child in zip(tests, node.children, strict=True):
                gaps = " or a gap" if test.gaps_pass and self._gappy[test.column] else ""
                asked = f"{'|   ' * depth}{test.text(names, self._levels)}{gaps}:"
                yield from lines(child, asked, depth + 1)

        parts = ["\n".join(lines(self._root, "", 0))]
        for i, leaf in enumerate(leaves, 1):
            terms = self._columns.equation(*self._columns.unscaled(leaf.weights), names)
            parts.append("\n    ".join([f"model {i}:", *terms]))
        return "\n\n".join(parts)


def _by_mean(codes: Targets, y: Targets, count: int) -> list[int]:
    known = ~np.isnan(codes)
    sums, rows = (np.bincount(codes[known].astype(int), x, count) for x in (y[known], None))
    return np.argsort(sums / rows, kind="stable").tolist()


def _best_split(ranked: Table, y: Targets, orders: dict[int, list[int]]) -> Test | None:
    """Where the standard deviation falls most. Nominal columns hold their levels' ranks."""
    found = cuts(ranked, moments(y))

    def deviation(sums: np.ndarray) -> np.ndarray:
        """Times the rows, so that a gain is already weighted by the share that have the value."""
        return np.sqrt(squared_error(sums) * sums[..., 0])

    gain = deviation(found.below + found.above) - deviation(found.below) - deviation(found.above)
    for d in orders:  # Many levels can fit anything.
        gain[:, d] *= np.exp(7 * min(1 - found.real[:, d].sum(), 0) / len(y))
    sides = np.minimum(found.below[..., 0], found.above[..., 0])
    known = found.below[..., 0] + found.above[..., 0]
    # Left to itself the search peels off a few extreme rows at a time.
    gain = np.where(found.real & (sides >= np.maximum(known // 5, 2)), gain, 0)
    i, d = map(int, np.unravel_index(gain.argmax(), gain.shape))
    if gain[i, d] <= 0:
        return None
    low, high, gaps = found.below[i, d], found.above[i, d], np.isnan(ranked[:, d])
    gaps_pass = low[0] >= high[0]
    if gaps.any():
        own = y[gaps].mean() - y.mean()
        gaps_pass = abs(own - low[1] / low[0]) <= abs(own - high[1] / high[0])
    members = tuple(orders[d][: int(found.values[i, d]) + 1]) if d in orders else None
    return Test(d, found.point(i, d), members, gaps_pass=bool(gaps_pass))


def _inflated(error: Any, size: int, rows: int) -> Any:
    """The error to expect on new rows, from that on the rows which `size` parameters fitted."""
    return error * (rows + 2 * size) / (rows - size) if rows > size else np.inf + error


def _risk(node: _Node) -> float:
    return _inflated(node.error, node.size, node.rows)


def _linear(
    design: Float[np.ndarray, "n W+1"], y: Targets, terms: list[int], rounding: float
) -> _Node:
    """Least squares, less one term at a time for as long as the estimated error falls."""
    weights, rows, middle = np.zeros(design.shape[1]), len(y), design[:, terms].mean(0)
    x, centred, kept = design[:, terms] - middle, y - y.mean(), np.ones(len(terms), bool)
    gram = x.T @ x
    inverse = np.linalg.inv(gram + np.diag(1e-8 * gram.diagonal() + 1e-12))
    slopes = inverse @ (x.T @ centred)
    error = max(np.abs(x @ slopes - centred).mean(), rounding)
    while size := int(kept.sum()):
        # Column j holds the least-squares slopes without term j.
        without = slopes[:, None] - inverse[:, kept] * slopes[kept] / inverse.diagonal()[kept]
        errors = np.maximum(np.abs(x @ without - centred[:, None]).mean(0), rounding)
        best = errors.argmin()
        if _inflated(errors[best], size, rows) > _inflated(error, size + 1, rows):
            break
        j = np.flatnonzero(kept)[best]
        inverse = inverse - np.outer(inverse[j], inverse[j]) / inverse[j, j]
        kept[j], error = False, errors[best]
        slopes = without[:, best] * kept
    weights[terms], weights[0] = slopes, y.mean() - middle @ slopes
    return _Node(rows, weights, error, 1 + int(kept.sum()))


def _smooth(node: _Node, share: float, inherited: np.ndarray, smoothing: float) -> None:
    """Blend the models above each leaf into its own, so that a printed leaf is what predicts."""
    for child in node.children:
        kept = child.rows / (child.rows + smoothing)
        _smooth(child, share * kept, inherited + share * (1 - kept) * node.weights, smoothing)
    node.weights = inherited + share * node.weights


def _nodes(node: _Node) -> Iterator[_Node]:
    yield node
    for child in node.children:
        yield from _nodes(child)
