"""Starting values of a regression, from least squares."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field, in_field_shapes
from seqppl.emissions._guesses import guessed, response_spread
from seqppl.emissions._reading import Index, Rows, Shares, moments, standardised
from seqppl.emissions.wrappers._links import link_of
from seqppl.parameters._declaration import Values

_SAMPLE = 4000

Scores = Callable[[Index], Float[np.ndarray, "*n F"]]
"""The standardised regressors of some rows."""


def cluster_features(
    family: Family, data: Sequences, index: Index, seen: Index, scores: Scores
) -> Float[np.ndarray, "*n F"]:
    """The family's features, each row's residual from one common line, and its pull on it."""
    seen, z = seen[:: len(seen) // _SAMPLE + 1], scores(index)
    response, equal = family.response_values(data, seen), np.ones((len(seen), 1))
    level, slope, _ = _least_squares(scores(seen), response, equal)
    error = standardised(family.response_values(data, index) - level[0] - z @ slope[0].T)
    pull = (error[..., :4, None] * z[..., None, :16]).reshape(*index.shape, -1)
    own = family.cluster_features(data, index)
    return np.concatenate([own / 2, error, pull / np.sqrt(z.shape[-1])], -1)


def lines_by_state(
    family: Family, data: Sequences, index: Index, weights: Shares, scores: Scores
) -> Values:
    """The family's other fields, and an intercept and weights for the standardised regressors."""
    first, link = first_field(family)[0], link_of(family)
    response, spread = family.response_values(data, index), response_spread(family, data)
    level, slope, sd = _least_squares(scores(index), response, weights)
    mean = level if link.identity else moments(response, weights, spread)[0]
    values = guessed(family, mean, np.maximum(sd, 100 * spread.floor))
    if link.kind == "log":  # A rate falls as the mean rises.
        higher = guessed(family, 1.01 * mean, np.maximum(sd, 100 * spread.floor))[first]
        slope = (
            slope
            * np.where(higher < values[first], -values[first] / mean.clip(1e-300), 1)[..., None]
        )
    intercept, weight = link.linearised(values[first], slope)
    values = in_field_shapes(family, values, weights.shape[1], data)
    shape = values.pop(first).shape
    return values | {"intercept": intercept.reshape(shape), "weight": weight.reshape(*shape, -1)}


def _least_squares(
    z: Float[np.ndarray, "n F"], response: Rows, weights: Shares
) -> tuple[Float[np.ndarray, "K C"], Float[np.ndarray, "K C F"], Float[np.ndarray, "K C"]]:
    """For each state and channel: the level at z = 0, the slopes, and the sd of what is left."""
    z = np.column_stack([np.ones(len(z)), z])
    found = np.zeros((weights.shape[1], response.shape[1], z.shape[1] + 1))
    for state, channel in np.ndindex(found.shape[:2]):
        y = response[:, channel]
        w, y = weights[:, state] * ~np.isnan(y), np.nan_to_num(y)
        mean = w @ y / max(w.sum(), 1e-300)
        fitted = np.linalg.solve((z.T * w) @ z + 1e-3 * np.eye(z.shape[1]), (z.T * w) @ (y - mean))
        sd = np.sqrt(
            w @ (y - mean - z @ fitted) ** 2 / max(w.sum() - z.shape[1], w.sum() / 4, 1e-300)
        )
        found[state, channel] = mean + fitted[0], *fitted[1:], sd
    return found[..., 0], found[..., 1:-1], found[..., -1]
