"""Chooses which of a tagger's features to centre, and what holds their intercept.

See `_centring` for the terms.
"""

from collections.abc import Collection, Hashable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro.distributions import Distribution

from seqppl.data._inputs import Inputs, are_indicators
from seqppl.data._sequences import Sequences
from seqppl.models.tagging._centring import (
    INTERCEPT_PATHS,
    UNCENTRED,
    Centring,
    Centrings,
    Features,
    Origin,
    feature_values,
    weight_places,
)
from seqppl.models.tagging._gauge import CHAIN_PATHS, MAX_GAUGE_STATES
from seqppl.models.tagging._structure import Structure
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import FAR, Held
from seqppl.runtime._arguments import listing, warn

_STEP_CURVATURE = 0.2  # About the second derivative of one step's loss in one of its scores.
_NEARLY_CONSTANT = 3  # A feature this many standard deviations from 0 can act as an intercept.
_FAR_UNDER_L1 = 30  # Under L1 a nearer feature is not centred, so that its zeros stay exact.
_PIVOT_CORNER = 0.01  # The width, in scores, over which L1's corner is rounded off for a pivot.
_FAINT = 1e-3  # A spread so small, by itself or as a share of the mean, is worth a warning.


class Numeric(NamedTuple):
    """The features that most steps have. The centre is the mean, or the lower of two values."""

    features: Int[np.ndarray, " F"]
    centre: Float[np.ndarray, " F"]
    sd: Float[np.ndarray, " F"]

    def beyond(self, deviations: float) -> Bool[np.ndarray, " F"]:
        """Those that vary, and lie more than so many standard deviations from 0."""
        return (self.sd > 0) & (np.abs(self.centre) > deviations * self.sd)

    def biases(self) -> Bool[np.ndarray, " F"]:
        """Those that are constant, and not 0."""
        return (self.sd == 0) & (self.centre != 0)

    def offset(self) -> float:
        """The standard deviations from 0 to the farthest that is nearly constant, or else 0."""
        far = self.beyond(_NEARLY_CONSTANT)
        return float(np.abs(self.centre[far] / self.sd[far]).max(initial=0))

    def redundant(
        self, path: str, cells: Int[np.ndarray, "axes n"], fixed: Collection[str]
    ) -> Bool[np.ndarray, " n"]:
        """The weights of constants. If the chain is fixed, one bias is of use as the intercept."""
        constant = self.sd == 0
        if any(name in fixed for name in INTERCEPT_PATHS[path]):
            constant[np.flatnonzero(self.biases())[:1]] = False
        return np.isin(cells[0], self.features[constant])


_NO_NUMERIC = Numeric(np.zeros(0, int), np.zeros(0), np.zeros(0))


def numeric_of(given: Features) -> Numeric:
    dense, sparse = given
    counts = np.bincount(sparse.indices, sparse.data != 0, sparse.shape[1])
    features = np.union1d(np.arange(dense.shape[1]), np.flatnonzero(2 * counts > len(dense)))
    if not len(dense) or not len(features):
        return _NO_NUMERIC
    x = feature_values(given, features)
    low, high = x.min(0), x.max(0)
    centre = np.where(((x == low) | (x == high)).all(0), low, x.mean(0))
    return Numeric(features, centre, np.where(low < high, x.std(0), 0))


def numeric_features(structure: Structure, data: Sequences) -> list[Numeric]:
    """For `weight`, and for `transition_weight`."""

    def measure() -> list[Numeric]:
        return [
            numeric_of(linear.vocabulary.encode(own)) if _has_numbers(own) else _NO_NUMERIC
            for linear, own in zip(structure.linears, structure.linear_inputs(data), strict=True)
        ]

    return data.cached("tagger numeric features", measure, structure)


def origin_for_inference(structure: Structure, data: Sequences) -> Origin | None:
    """If any feature is far from 0, all are centred: a constant may be what cancels it."""

    def centring(own: Numeric) -> Centring:
        far = (np.abs(own.centre) > FAR * own.sd) & (own.centre != 1)
        return _centring(own, own.centre != 0, None, True) if far.any() else Centring()

    nodes, edges = map(centring, numeric_features(structure, data))
    return None if (nodes, edges) == UNCENTRED else Origin((nodes, edges))


def origin_for_fit(
    structure: Structure, data: Sequences, held: Held, locally_normalised: bool
) -> Origin | None:
    """An intercept goes only to entries that are neither fixed nor under a user's prior."""
    formulas = structure.options.formula or structure.options.transition_formula
    if not (formulas or _has_numbers(data._features())):
        return None
    states, centrings = len(structure.states), []
    free = {
        path: path not in held.priors and not np.any(held.fixed.get(path, False) & allowed)
        for path, allowed in zip(CHAIN_PATHS, structure.allowed(), strict=True)
    }
    for (path, chain), linear, numeric in zip(
        INTERCEPT_PATHS.items(), structure.linears, numeric_features(structure, data), strict=True
    ):
        # A pivot needs a free weight for every state or transition. The place -1 stands for none.
        fixed = np.broadcast_to(path in held.priors or held.fixed.get(path, False), linear.size)
        places = weight_places(numeric.features, linear.cells, states)
        can_pivot = np.append(~fixed, False)[places].all(1)
        centring = _for_fit(numeric, all(map(free.get, chain)), can_pivot, held.l1, held.l2)
        _warn_of_unusable(numeric, centring, held, linear.vocabulary.names)
        large_and_penalised = centring.in_chain and held.l2 and numeric.offset()
        if large_and_penalised and all(free.values()) and states <= MAX_GAUGE_STATES:
            unit = min(2 * held.l2 / _STEP_CURVATURE, 1) ** -0.5
            centring = centring._replace(gauge=(unit, locally_normalised))
        if path in held.priors:
            centring = _under_prior(centring, held.priors[path], data.layout.size)
        centrings.append(centring)
    return Origin((centrings[0], centrings[1]))


def l1_corners(structure: Structure, centrings: Centrings) -> Values:
    """`Parameter.corner` by path, for the entries that hold an intercept."""
    corners: Values = {}
    for (path, chain), linear, own in zip(
        INTERCEPT_PATHS.items(), structure.linears, centrings, strict=True
    ):
        if own.in_chain:
            moved = CHAIN_PATHS if own.gauge else chain
            corners |= {name: np.full(structure.forbidden(name).shape, np.inf) for name in moved}
        if own.pivot is not None:
            is_pivot = linear.cells[0] == own.features[own.pivot]
            corners[path] = is_pivot * _PIVOT_CORNER / abs(own.centres[own.pivot])
    return corners


def _has_numbers(inputs: Inputs) -> bool:
    """Whether any feature is more than an indicator."""
    return bool(inputs.width) or not are_indicators(inputs.sparse)


def _for_fit(
    numeric: Numeric, chain_is_free: bool, can_pivot: Bool[np.ndarray, " F"], l1: float, l2: float
) -> Centring:
    """The penalties are per observation."""
    (_, centre, sd), biases = numeric, numeric.biases()
    curvature = (l1 + 2 * l2) / _STEP_CURVATURE
    shifted = numeric.beyond(_FAR_UNDER_L1 if l1 else 0)
    # L1 finds exact zeros only where each of the transitions' weights is a coordinate of the fit.
    in_chain = chain_is_free and not l1
    steady = biases | (shifted & numeric.beyond(_NEARLY_CONSTANT))
    # Under a penalty, two steady features can cancel each other more cheaply than the chain can
    # cancel either. A pivot lets the fit find that.
    needs_pivot = not in_chain or (curvature > 0 and steady.sum() > 1)
    if needs_pivot and shifted.any() and (shifted | biases).sum() > 1:
        # The pivot is the feature that gives an intercept at the least cost in noise and penalty.
        cost = np.where(steady & can_pivot, (not l1) * sd**2 + curvature, np.inf)
        pivot = int(np.argmin(cost / np.where(steady, centre**2, 1)))
        if np.isfinite(cost[pivot]):
            return _centring(numeric, shifted | biases, pivot, in_chain, curvature)
    return _centring(numeric, shifted & in_chain, None, in_chain, curvature)


def _centring(
    numeric: Numeric,
    chosen: Bool[np.ndarray, " F"],
    pivot: int | None,
    in_chain: bool,
    curvature: float = 0.0,
) -> Centring:
    features, centres = (tuple(x[chosen].tolist()) for x in (numeric.features, numeric.centre))
    place = None if pivot is None else int(chosen[:pivot].sum())
    return Centring(features, centres, place, in_chain and bool(features), curvature)


def _under_prior(centring: Centring, prior: Distribution, steps: int) -> Centring:
    """Adds the curvature of a prior on the weights. One without a scale is taken to have 1."""
    scale = np.asarray(getattr(getattr(prior, "base_dist", prior), "scale", 1), float)
    total = (centring.curvature + 1 / (scale**2 * steps * _STEP_CURVATURE)).ravel().tolist()
    return centring._replace(curvature=total[0] if len(total) == 1 else tuple(total))


def _warn_of_unusable(
    numeric: Numeric, centring: Centring, held: Held, names: tuple[Hashable, ...]
) -> None:
    """Warns of the features that the model, as it was asked for, can make next to no use of."""
    features, centre, sd = numeric
    intercept = np.abs(centre)  # The size of the intercept that a weight of 1 calls for.
    has_intercept = centring.in_chain
    if centring.pivot is not None:
        others = np.isin(features, np.delete(centring.features, centring.pivot))
        intercept = intercept / np.where(others, max(abs(centring.centres[centring.pivot]), 1), 1)
        has_intercept |= bool(numeric.biases().any())
    # How large the weight and its intercept must be for the feature to move a score by about 1.
    size = (1 + intercept) / np.where(sd > 0, sd, np.inf)
    too_costly = (size > 1 / _FAINT) & (held.l1 * size + held.l2 * size**2 > _STEP_CURVATURE)
    too_far = numeric.beyond(1 / _FAINT) & (not has_intercept)
    if too_costly.any():
        warn(
            f"The inputs {listing(names[f] for f in features[too_costly])} vary too little to earn "
            "a weight, as the penalty acts in their own units and on the intercept. "
            "Standardise them, or fit without a penalty."
        )
    elif too_far.any() and not centring.curvature:
        warn(
            f"The inputs {listing(names[f] for f in features[too_far])} lie far from 0, and the "
            "model has no free intercept to offset that. Standardise them, or add a bias feature."
        )
