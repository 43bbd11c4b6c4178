"""Input columns that the data shows to be functions of others, and which must move with them."""

from collections.abc import Callable, Hashable, Mapping
from functools import cache
from itertools import combinations, product

import numpy as np
from jaxtyping import Float
from numpy.polynomial import Chebyshev

from seqppl.runtime._arguments import listing

Column = Float[np.ndarray, " N"]
Rule = Callable[..., np.ndarray]

_ROWS = 1000  # So many are enough to show a relation.
_ROUNDING = 2e-3  # The share of its sd by which a column may miss its rule, after a trip by text.
_FEWEST = 8  # With fewer distinct values, any shape could be chance.
_HIGHEST, _HIGHEST_BEYOND = 20, 4  # The degree of a polynomial, and of one that may be extended.
_MOST_FOR_PAIRS = 40


class Relations:
    """Among the numeric inputs in `table`, which has no missing values."""

    def __init__(self, table: Mapping[Hashable, Column]) -> None:
        size = len(next(iter(table.values())))
        ends = [pick(x) for x in table.values() for pick in (np.argmin, np.argmax)]
        rows = np.union1d(np.random.default_rng(0).choice(size, min(size, _ROWS), False), ends)
        self._table = {name: x[rows].astype(float) for name, x in table.items() if np.ptp(x)}
        self._function = cache(lambda x, y: _function_of(self._table[x], self._table[y]))
        self._products = cache(self._products_of)

    def completed(
        self,
        given: Mapping[Hashable, np.ndarray],
        usual: Mapping[Hashable, float],
        strict: bool = True,
    ) -> tuple[dict[Hashable, np.ndarray], list[Hashable]]:
        """The `given` values with all that follow from them, and the names of those that do.

        The other factor of a product is held at its `usual` value, and other dummies at 0. Unless
        it is `strict`, a value that the data does not show is NaN.
        """
        known, followers = dict(given), []
        while step := self._next(known):
            name, parents, rule = step
            known |= {x: np.array(usual[x]) for x in parents if x not in known}
            known[name] = rule(*(known[x] for x in parents))
            if strict and not np.isfinite(known[name]).all():
                raise ValueError(
                    f"{name!r} follows from {listing(parents)}, but the data does not show how "
                    f"beyond its own range. Give {name!r} a value in inputs= too, or use a formula."
                )
            followers += [name] * bool(parents)
        return known, followers

    def require_free(self, known: Mapping[Hashable, np.ndarray]) -> None:
        """Refuse to leave at its usual value an input that cannot stay while the `known` change."""
        for name, other in product(*self._split(known)):
            factors = self._table if len(self._table) <= _MOST_FOR_PAIRS else ()
            if (
                self._function(other, name)
                or _lie_on_a_conic(self._table[name], self._table[other])
                or any(name in self._products(other, x) for x in factors)
            ):
                raise ValueError(
                    f"In the data {name!r} and {other!r} are tied to each other, so one cannot "
                    "change while the other stays at its mean. Name the variable that they are "
                    "made of instead, such as the hour for its sine and cosine: it must be among "
                    "the data's inputs, though the model need not read it. Or fit with a formula, "
                    f"or hold {other!r} where you want it, with inputs={{{other!r}: ...}}."
                )

    def _split(self, known: Mapping) -> tuple[list[Hashable], list[Hashable]]:
        return [x for x in known if x in self._table], [x for x in self._table if x not in known]

    def _next(self, known: Mapping) -> tuple[Hashable, tuple, Rule] | None:
        """The surest of the rules that lead from what is known to an input that is not."""
        have, lack = self._split(known)
        for x, y in product(have, lack):
            if rule := self._function(x, y):
                return y, (x,), rule
        for pair in combinations(have, 2):
            for y in (y for y in self._products(*pair) if y in lack):
                return y, pair, self._products(*pair)[y]
        for x, y in product(have, lack):
            if _are_dummies(self._table[x], self._table[y]):
                return y, (), lambda: np.array(0.0)
        for pair in product(have, lack):
            for y in (y for y in self._products(*pair) if y in lack):
                return y, pair, self._products(*pair)[y]
        return None

    def _products_of(self, one: Hashable, other: Hashable) -> dict[Hashable, Rule]:
        """The inputs that are the product of these two, however those were centred or scaled."""
        names = [name for name in self._table if name not in (one, other)]
        a, b = self._table[one], self._table[other]

        def terms(x: np.ndarray, y: np.ndarray) -> np.ndarray:
            x, y = (x - a.mean()) / a.std(), (y - b.mean()) / b.std()
            return np.stack(np.broadcast_arrays(1.0, x, y, x * y), -1)

        if one == other or not names:
            return {}
        targets = np.column_stack([self._table[name] for name in names])
        weights, _, rank, _ = np.linalg.lstsq(terms(a, b), targets, rcond=1e-6)
        misses = np.abs(terms(a, b) @ weights - targets).max(0) / targets.std(0)
        # Over few distinct pairs anything fits, so there only the very product counts.
        varied = _distinct_pairs(a, b) >= _FEWEST and rank == 4
        return {
            name: lambda x, y, own=own: terms(x, y) @ own
            for name, own, miss in zip(names, weights.T, misses, strict=True)
            if miss < 5 * _ROUNDING and varied
        } | {x: np.multiply for x in names if not varied and np.allclose(self._table[x], a * b)}


def _function_of(x: Column, y: Column) -> Rule | None:
    """The rule by which y follows x, if it is a power, smooth, monotone or a threshold.

    It gives NaN where the data does not show it.
    """
    for power in (n for n in (2, 3) if np.allclose(y, x**n, 1e-6, 0)):
        return lambda at: at**power
    xs, places = np.unique(x, return_inverse=True)
    ys = np.bincount(places, y) / np.bincount(places)
    if np.abs(ys[places] - y).max() > 5 * _ROUNDING * y.std():
        return None
    steps = np.diff(ys)
    if len(np.unique(y)) == 2:
        ys = y[np.unique(x, return_index=True)[1]]
        fewest = min(np.unique(ys, return_counts=True)[1])
        if len(xs) < 12 or fewest < 4 or np.count_nonzero(np.diff(ys)) > 2:
            return None
        return lambda at: ys[np.searchsorted((xs[1:] + xs[:-1]) / 2, at)]
    degrees = range(1, min(2 * (len(xs) - 1) // 3, _HIGHEST) + 1)
    curves = [Chebyshev.fit(xs, ys, n, full=True)[0] for n in degrees]
    misses = np.array([np.abs(curve(xs) - ys).max() for curve in curves]) / y.std()
    rising = steps * np.sign(ys[-1] - ys[0])
    monotone = len(xs) >= _FEWEST and (rising >= 0).all() and (rising > 0).mean() > 0.9
    close = [*np.flatnonzero(misses < 1e-6), *np.flatnonzero(misses < _ROUNDING)]
    if low := [i for i in close if degrees[i] <= _HIGHEST_BEYOND]:
        return curves[low[0]]
    if not (close or monotone):
        return None
    from scipy.interpolate import PchipInterpolator

    between = PchipInterpolator(xs, ys) if monotone and misses.min() > 1e-6 else curves[close[0]]
    return lambda at: np.where((xs[0] <= at) & (at <= xs[-1]), between(at), np.nan)


def _are_dummies(a: Column, b: Column) -> bool:
    """Whether they mark two levels of one factor."""
    return bool(np.isin([a, b], (0, 1)).all() and not (a * b).any())


def _lie_on_a_conic(a: Column, b: Column) -> bool:
    """As a sine and its cosine do, or a dose and whether any was given."""
    binary = [len(np.unique(x)) == 2 for x in (a, b)]
    a, b = ((x - x.mean()) / x.std() for x in (a, b))
    kept = ((np.abs(a) < 4) | binary[0]) & ((np.abs(b) < 4) | binary[1])  # Outliers fit anything.
    if _distinct_pairs(a := a[kept], b := b[kept]) < _FEWEST:
        return False
    terms = [np.ones(len(a)), a, b, a * b]
    terms += [x**2 for x in (a, b) if len(np.unique(x)) > 2]
    if min(np.ptp(a), np.ptp(b)) == 0:
        return False
    sizes = np.linalg.svd([x / np.linalg.norm(x) for x in terms], compute_uv=False)
    return bool(sizes[-1] < _ROUNDING / 4)


def _distinct_pairs(a: Column, b: Column) -> int:
    return len(np.unique(a + 1j * b))
