"""A tagger's numeric features, measured from their centres so that float32 keeps their digits.

The centres add a constant, the level, to the score of each state or move. Compiled code holds the
level in one place, where the user's values spread it over large terms that cancel. That place is
the chain, `initial` and `transition`, if they are free. Otherwise it is the weight of a pivot: a
feature that is nearly constant, such as a bias. Either way the model is the same.
"""

from collections.abc import Hashable
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution
from scipy.sparse import csr_array

from seqppl.models.tagging._gauge import CHAIN, Gauge
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import FAR, Held
from seqppl.runtime._arguments import listing, warn

Features = tuple[Float[np.ndarray, "N D"], csr_array]
"""As `Vocabulary.encode` gives them."""

PATHS = {"weight": ("initial", "transition"), "transition_weight": ("transition",)}
"""Each path of weights, and the paths of the chain that can take its level."""

CURVATURE = 0.2  # About that of one step's loss in one of its scores.
NEARLY_CONSTANT = 3  # A feature this many standard deviations from 0 acts as an intercept.
_FAR_UNDER_L1 = 30  # A nearer feature keeps its own coordinates under L1, and so its exact zeros.
_PIVOT_CORNER = 0.01  # In scores.
_FAINT = 1e-3  # A spread so small, by itself or as a share of the mean, is worth a warning.


class Columns(NamedTuple):
    """The features that most steps have. A column of two values is centred on the lower."""

    features: Int[np.ndarray, " F"]
    centre: Float[np.ndarray, " F"]
    sd: Float[np.ndarray, " F"]

    def beyond(self, deviations: float) -> Bool[np.ndarray, " F"]:
        """Those that vary, and lie so many standard deviations from 0."""
        return (self.sd > 0) & (np.abs(self.centre) > deviations * self.sd)

    def offset(self) -> float:
        far = self.beyond(NEARLY_CONSTANT)
        return np.abs(self.centre[far] / self.sd[far]).max(initial=0)


NO_COLUMNS = Columns(np.zeros(0, int), np.zeros(0), np.zeros(0))


class Centring(NamedTuple):
    """`features` are places in the vocabulary, and `pivot` is a place among them.

    `absorbed` says that the chain takes the level. `stiffness` is the curvature that a penalty or
    a prior gives the weights, as a multiple of what the data gives an indicator's. `gauge` holds
    the arguments of `gauge_of`, if the chain's free directions need units of their own.
    """

    features: tuple[int, ...] = ()
    centres: tuple[float, ...] = ()
    pivot: int | None = None
    absorbed: bool = False
    stiffness: float | tuple[float, ...] = 0.0
    gauge: tuple[float, bool] | None = None

    def ratios(self) -> Float[np.ndarray, " F"]:
        """What a feature's weight adds to the pivot's or, without one, to the level."""
        centres = np.array(self.centres)
        if self.pivot is None:
            return centres
        return np.where(np.arange(len(centres)) == self.pivot, 0, centres / centres[self.pivot])

    def under_prior(self, prior: Distribution, steps: int) -> "Centring":
        """With the curvature of a prior on the weights. One without a scale is taken to have 1."""
        scale = np.asarray(getattr(getattr(prior, "base_dist", prior), "scale", 1), float)
        total = (self.stiffness + 1 / (scale**2 * steps * CURVATURE)).ravel().tolist()
        return self._replace(stiffness=total[0] if len(total) == 1 else tuple(total))

    def applied(self, given: Features) -> Features:
        if not self.features:
            return given
        (dense, sparse), features = given, np.array(self.features)
        moved = _values(given, features) - self.centres
        if self.pivot is not None:
            moved -= np.outer(moved[:, self.pivot], self.ratios())
            if not self.absorbed:
                moved[:, self.pivot] += self.centres[self.pivot]
        narrow = features < dense.shape[1]
        dense = dense.copy()
        dense[:, features[narrow]] = moved[:, narrow]
        return dense, _replaced(sparse, features[~narrow], moved[:, ~narrow])

    def units(self, sizes: Float[np.ndarray, " n"], cells: np.ndarray, states: int) -> np.ndarray:
        """For each weight, the step that changes the objective as an indicator's step of 1 does."""
        reach = np.zeros(len(self.features))  # Squared, how far that moves the other parameters.
        if self.absorbed:
            reach += np.square(self.centres) * (states + 1 if len(cells) == 2 else 1)
        if self.pivot is not None:
            reach = np.where(np.arange(len(reach)) == self.pivot, reach, self.ratios() ** 2)
        moves = np.ones(max((cells[0].max(initial=0), *self.features)) + 1)
        moves[list(self.features)] += reach
        steep = np.maximum(sizes, np.sqrt(np.minimum(self.stiffness, 1) * moves[cells[0]]))
        return 1 / np.where(steep > 0, steep, 1)

    def level(self, cells: np.ndarray, legal: dict[str, np.ndarray]) -> "Level":
        """`legal` holds the masks of the entries that count, for the paths that take the level."""
        entries = _entries(np.array(self.features), cells, len(legal["transition"]))
        ratios = np.where(entries >= 0, self.ratios()[:, None], 0)
        pivot = None if self.pivot is None else entries[self.pivot]
        centre = np.array(1.0 if self.pivot is None else self.centres[self.pivot])
        return Level(entries.clip(0), ratios, pivot, centre, legal if self.absorbed else {})


class Level(NamedTuple):
    """A `Centring` as arrays over the features, and the states or moves."""

    entries: Int[Any, "F C"]
    ratios: Float[Any, "F C"]
    pivot: Int[Any, " C"] | None
    pivot_centre: Float[Any, ""]
    chain: dict[str, Bool[Any, "..."]]

    def shifted(self, values: Values, path: str, sign: int) -> Values:
        """Centred values from the user's or, with -1, back. They may be traced, or be draws."""
        weight, moved = values[path], {}
        level = (weight[..., self.entries] * self.ratios).sum(-2)
        if self.pivot is not None:
            old = weight[..., self.pivot]
            new = old + sign * level
            level = self.pivot_centre * (new if sign > 0 else old)
            if isinstance(weight, jax.core.Tracer):
                moved[path] = weight.at[..., self.pivot].set(new)
            else:
                moved[path] = np.array(weight, float)
                moved[path][..., self.pivot] = new
        for name, legal in self.chain.items():
            shape = (-1, len(legal)) if legal.ndim == 2 else (len(legal),)
            own = level.reshape(*level.shape[:-1], *shape)
            moved[name] = values[name] + sign * own * legal
        return moved


class Coordinates(NamedTuple):
    """The whole map between the user's values and a fit's. `levels` go by the weights' path."""

    levels: dict[str, Level]
    gauge: Gauge | None = None

    def shifted(self, values: Values, sign: int) -> Values:
        """Those of `values` that it changes."""
        moved = self.gauge.shifted(values, sign) if self.gauge and sign < 0 else {}
        for path, level in self.levels.items():
            moved |= level.shifted(values | moved, path, sign)
        return moved | (self.gauge.shifted(values | moved, sign) if self.gauge and sign > 0 else {})

    def rounded_corners(self, values: Values, width: float) -> Values:
        """By path: `width` for the chain's entries that it moves, a small one for a pivot's."""
        chain = CHAIN if self.gauge else [x for level in self.levels.values() for x in level.chain]
        widths = {path: np.full(values[path].shape, width) for path in chain}
        for path, level in self.levels.items():
            if level.pivot is not None:
                widths[path] = np.zeros(values[path].shape)
                widths[path][np.asarray(level.pivot)] = _PIVOT_CORNER / abs(level.pivot_centre)
        return widths


def columns_of(given: Features) -> Columns:
    dense, sparse = given
    counts = np.bincount(sparse.indices, sparse.data != 0, sparse.shape[1])
    features = np.union1d(np.arange(dense.shape[1]), np.flatnonzero(2 * counts > len(dense)))
    if not len(dense) or not len(features):
        return NO_COLUMNS
    x = _values(given, features)
    low, high = x.min(0), x.max(0)
    centre = np.where(((x == low) | (x == high)).all(0), low, x.mean(0))
    return Columns(features, centre, np.where(low < high, x.std(0), 0))


def for_inference(columns: Columns) -> Centring:
    """A constant may cancel a far feature, so it moves into the chain too."""
    large = (np.abs(columns.centre) > FAR * columns.sd) & (columns.centre != 1)
    return _centring(columns, columns.centre != 0, None, True) if large.any() else Centring()


def for_fit(
    columns: Columns, absorbed: bool, can_pivot: Bool[np.ndarray, " F"], l1: float, l2: float
) -> Centring:
    """`absorbed` says that the chain is free. The penalties are per observation."""
    _, centre, sd = columns
    stiffness, constant = (l1 + 2 * l2) / CURVATURE, (sd == 0) & (centre != 0)
    varying = columns.beyond(_FAR_UNDER_L1 if l1 else 0)
    absorbed = absorbed and not l1  # It would take the transitions' corners off their axes.
    steady = constant | (varying & columns.beyond(NEARLY_CONSTANT))
    # Under a penalty the levels of several features cancel cheaply, which a pivot lets a fit find.
    needs_pivot = not absorbed or (stiffness > 0 and steady.sum() > 1)
    if needs_pivot and varying.any() and (varying | constant).sum() > 1:
        # The pivot is the feature that gives a level at the least cost in misfit and penalty.
        cost = np.where(steady & can_pivot, (not l1) * sd**2 + stiffness, np.inf)
        pivot = int(np.argmin(cost / np.where(steady, centre**2, 1)))
        if np.isfinite(cost[pivot]):
            return _centring(columns, varying | constant, pivot, absorbed)._replace(
                stiffness=stiffness
            )
    return _centring(columns, varying & absorbed, None, absorbed)._replace(stiffness=stiffness)


def with_every_weight(
    features: Int[np.ndarray, " F"], cells: np.ndarray, states: int, fixed: Any
) -> Bool[np.ndarray, " F"]:
    """Whether each feature has a free weight for every state or move."""
    free = np.append(~np.broadcast_to(fixed, cells.shape[1]), False)
    return free[_entries(features, cells, states)].all(1)


def warn_of_unused(
    columns: Columns, centring: Centring, held: Held, names: tuple[Hashable, ...]
) -> None:
    """Of features that the model, as it was asked for, can make next to no use of."""
    features, centre, sd = columns
    intercept, offset = np.abs(centre), centring.absorbed  # What a weight of 1 calls for.
    if centring.pivot is not None:
        others = np.isin(features, np.delete(centring.features, centring.pivot))
        intercept = intercept / np.where(others, max(abs(centring.centres[centring.pivot]), 1), 1)
        offset |= bool(((sd == 0) & (centre != 0)).any())
    size = (1 + intercept) / np.where(sd > 0, sd, np.inf)  # Of the weights, for a unit of score.
    smothered = (size > 1 / _FAINT) & (held.l1 * size + held.l2 * size**2 > CURVATURE)
    stranded = columns.beyond(1 / _FAINT) & (not offset)
    if smothered.any():
        warn(
            f"The inputs {listing(names[f] for f in features[smothered])} vary too little to earn "
            "a weight, as the penalty acts in their own units and on the intercept. "
            "Standardise them, or fit without a penalty."
        )
    elif stranded.any() and not centring.stiffness:
        warn(
            f"The inputs {listing(names[f] for f in features[stranded])} lie far from 0, and the "
            "model has no free intercept to offset that. Standardise them, or add a bias feature."
        )


def _centring(columns: Columns, moved: np.ndarray, pivot: int | None, absorbed: bool) -> Centring:
    features, centres = (tuple(x[moved].tolist()) for x in (columns.features, columns.centre))
    place = None if pivot is None else int(moved[:pivot].sum())
    return Centring(features, centres, place, absorbed and bool(features))


def _entries(features: np.ndarray, cells: np.ndarray, states: int) -> Int[np.ndarray, "F C"]:
    """Where each feature's weight for each state or move lies, or -1 if it has none."""
    shape = (states,) * (len(cells) - 1)
    entries = np.full((len(features), np.prod(shape)), -1, np.int32)
    own = np.flatnonzero(np.isin(cells[0], features))
    columns = np.ravel_multi_index(tuple(cells[1:, own]), shape)
    entries[np.searchsorted(features, cells[0, own]), columns] = own
    return entries


def _values(given: Features, features: Int[np.ndarray, " F"]) -> Float[np.ndarray, "N F"]:
    dense, sparse = given
    narrow = features < dense.shape[1]
    if narrow.all():
        return dense[:, features]
    return np.hstack([dense[:, features[narrow]], sparse[:, features[~narrow]].toarray()])


def _replaced(sparse: csr_array, features: np.ndarray, values: np.ndarray) -> csr_array:
    """With new `values` in the columns of `features`."""
    if not len(features):
        return sparse
    kept = np.where(np.isin(sparse.indices, features), 0, sparse.data)
    starts = np.arange(len(values) + 1) * len(features)
    new = csr_array((values.ravel(), np.tile(features, len(values)), starts), sparse.shape)
    return csr_array((kept, sparse.indices, sparse.indptr), sparse.shape) + new
