"""Centres a tagger's numeric features, so that float32 keeps their digits.

A feature x with a weight w adds w·x to a score. If x lies near a large centre c, as a Unix time
does, an intercept must cancel w·c, and rounding loses what is left. So compiled code scores
w·(x - c), and the host adds w·c to the intercept in float64. The model stays the same.

A tagger has no parameter called an intercept, but two things can act as one:

- The chain. Adding to `initial[k]` and to `transition[:, k]` adds to state k at every step.
- A pivot, which is a feature that is nearly constant, such as a bias. With its value p and centre
  d, x becomes x - (c/d)·p, and the pivot's weight gains (c/d)·w.

Both may be used at once: the pivot collects the intercept, and passes it on to the chain.
`_centring_choice` decides which to use.
"""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from seqppl.models.tagging._gauge import Gauge
from seqppl.parameters._declaration import Values
from seqppl.parameters._precision import is_traced

Features = tuple[Float[np.ndarray, "N D"], csr_array]
"""The dense and the sparse features, as `Vocabulary.encode` gives them."""

INTERCEPT_PATHS = {"weight": ("initial", "transition"), "transition_weight": ("transition",)}
"""For each path of feature weights, the paths of the chain that can hold its intercept."""


class Centring(NamedTuple):
    """How the features of one path of weights are centred.

    `features` are positions in the vocabulary, and `pivot` is a position among them. `in_chain`
    says that the chain holds the intercept. `curvature` is what a penalty or a prior gives the
    weights, relative to what the data gives an indicator's weight. `gauge` holds the last two
    arguments of `gauge_of`, if the fit rescales the gauge.
    """

    features: tuple[int, ...] = ()
    centres: tuple[float, ...] = ()
    pivot: int | None = None
    in_chain: bool = False
    curvature: float | tuple[float, ...] = 0.0
    gauge: tuple[float, bool] | None = None

    def ratios(self) -> Float[np.ndarray, " F"]:
        """What a weight of 1 on each feature adds to the pivot's weight, or else to the chain."""
        centres = np.array(self.centres)
        if self.pivot is None:
            return centres
        return np.where(np.arange(len(centres)) == self.pivot, 0, centres / centres[self.pivot])

    def centred(self, given: Features) -> Features:
        """The features as compiled code reads them."""
        if not self.features:
            return given
        (dense, sparse), features = given, np.array(self.features)
        values = feature_values(given, features) - self.centres
        if self.pivot is not None:
            values -= np.outer(values[:, self.pivot], self.ratios())
            if not self.in_chain:
                values[:, self.pivot] += self.centres[self.pivot]
        is_dense = features < dense.shape[1]
        dense = dense.copy()
        dense[:, features[is_dense]] = values[:, is_dense]
        return dense, _with_columns(sparse, features[~is_dense], values[:, ~is_dense])

    def step_sizes(
        self, sizes: Float[np.ndarray, " n"], cells: Int[np.ndarray, "axes n"], states: int
    ) -> Float[np.ndarray, " n"]:
        """For each weight, the step that changes the objective as an indicator's step of 1 does.

        The likelihood curves by the `sizes` of the features. The penalty curves by how far the
        step moves the user's parameters: the weight itself, and the intercept that follows it.
        """
        if not self.features and (sizes == 1).all():
            return sizes
        followers = np.zeros(len(self.features))  # The sum of their squared changes.
        if self.in_chain:
            followers += np.square(self.centres) * (states + 1 if len(cells) == 2 else 1)
        if self.pivot is not None:
            is_pivot = np.arange(len(followers)) == self.pivot
            followers = np.where(is_pivot, followers, self.ratios() ** 2)
        squares = np.ones(max((cells[0].max(initial=0), *self.features)) + 1)
        squares[list(self.features)] += followers
        steepness = np.maximum(sizes, np.sqrt(np.minimum(self.curvature, 1) * squares[cells[0]]))
        return 1 / np.where(steepness > 0, steepness, 1)

    def intercept_shift(
        self, cells: Int[np.ndarray, "axes n"], allowed: dict[str, np.ndarray]
    ) -> "InterceptShift":
        """`allowed` masks the entries of the chain's paths that could hold the intercept."""
        places = weight_places(np.array(self.features), cells, len(allowed["transition"]))
        ratios = np.where(places >= 0, self.ratios()[:, None], 0)
        pivot = None if self.pivot is None else places[self.pivot]
        centre = np.array(1.0 if self.pivot is None else self.centres[self.pivot])
        chain = allowed if self.in_chain else {}
        return InterceptShift(places.clip(0), ratios, pivot, centre, chain)


Centrings = tuple[Centring, Centring]
"""For `weight`, and for `transition_weight`."""

UNCENTRED = Centring(), Centring()


@dataclass(frozen=True)
class Origin:
    """A tagger's centrings.

    They change nothing but rounding, so any two compare equal. Taggers that were fitted to
    different data then share compiled code, and can be stacked for `vmap`.
    """

    centrings: Centrings = field(compare=False)


class InterceptShift(NamedTuple):
    """What a `Centring` does to the parameters, as arrays that compiled code can take.

    `places` and `pivot` index the weights, for each of C states or transitions. `chain` holds the
    masks of the chain's entries that take the intercept.
    """

    places: Int[Any, "F C"]
    ratios: Float[Any, "F C"]
    pivot: Int[Any, " C"] | None
    pivot_centre: Float[Any, ""]
    chain: dict[str, Bool[Any, "..."]]

    def apply(self, values: Values, path: str, sign: int) -> Values:
        """Adds the centres' effect to the intercept or, with a `sign` of -1, takes it away."""
        weight = values[path]
        changed: Values = {}
        effect = (weight[..., self.places] * self.ratios).sum(-2)
        if self.pivot is not None:
            old = weight[..., self.pivot]
            new = old + sign * effect
            effect = self.pivot_centre * (new if sign > 0 else old)
            if is_traced(new):
                changed[path] = jnp.asarray(weight).at[..., self.pivot].set(new)
            else:
                changed[path] = np.array(weight, float)
                changed[path][..., self.pivot] = new
        for name, allowed in self.chain.items():
            shape = (-1, len(allowed)) if allowed.ndim == 2 else (len(allowed),)
            changed[name] = (
                values[name] + sign * effect.reshape(*effect.shape[:-1], *shape) * allowed
            )
        return changed

    def held_by_chain(self, weight: Float[Any, " n"]) -> Float[Any, " C"]:
        """The part of each score that centring has moved to the chain. `weight` is centred."""
        if self.pivot is None:
            return bool(self.chain) * (weight[self.places] * self.ratios).sum(0)
        return bool(self.chain) * self.pivot_centre * weight[self.pivot]


class Coordinates(NamedTuple):
    """The whole linear map from the user's values to the centred ones that a fit works on."""

    shifts: dict[str, InterceptShift]
    gauge: Gauge | None = None

    def apply(self, values: Values, sign: int) -> Values:
        """Those of `values` that the map or, with a `sign` of -1, its inverse changes.

        They may be traced, or have leading axes of draws.
        """
        changed = self.gauge.apply(values, sign) if self.gauge and sign < 0 else {}
        for path, shift in self.shifts.items():
            changed |= shift.apply(values | changed, path, sign)
        if self.gauge and sign > 0:
            changed |= self.gauge.apply(values | changed, sign)
        return changed


def weight_places(
    features: Int[np.ndarray, " F"], cells: Int[np.ndarray, "axes n"], states: int
) -> Int[np.ndarray, "F C"]:
    """The index of each feature's weight for each state or transition, or -1 if it has none."""
    shape = (states,) * (len(cells) - 1)
    places = np.full((len(features), np.prod(shape)), -1, np.int32)
    own = np.flatnonzero(np.isin(cells[0], features))
    columns = np.ravel_multi_index(tuple(cells[1:, own]), shape)
    places[np.searchsorted(features, cells[0, own]), columns] = own
    return places


def feature_values(given: Features, features: Int[np.ndarray, " F"]) -> Float[np.ndarray, "N F"]:
    """Some of the features, given in rising order, as a dense matrix."""
    dense, sparse = given
    is_dense = features < dense.shape[1]
    if is_dense.all():
        return dense[:, features]
    return np.hstack([dense[:, features[is_dense]], sparse[:, features[~is_dense]].toarray()])


def _with_columns(
    sparse: csr_array, columns: Int[np.ndarray, " F"], values: Float[np.ndarray, "N F"]
) -> csr_array:
    if not len(columns):
        return sparse
    kept = np.where(np.isin(sparse.indices, columns), 0, sparse.data)
    starts = np.arange(len(values) + 1) * len(columns)
    new = csr_array((values.ravel(), np.tile(columns, len(values)), starts), sparse.shape)
    return csr_array((kept, sparse.indices, sparse.indptr), sparse.shape) + new
