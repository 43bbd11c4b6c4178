"""Starting values of a regression, from least squares."""

from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.emissions._continuous import standardised
from seqppl.emissions._guesses import guessed
from seqppl.emissions._links import least_squares
from seqppl.emissions._reading import Index, Shares, moments
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import as_array

if TYPE_CHECKING:
    from seqppl.emissions._regression import Regression

_SAMPLE = 4000


def features(regression: "Regression", data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
    """The family's, and the ways in which each row pulls on one regression for all."""
    family, seen = regression._plain(), regression.encoded(data).seen
    seen = seen[:: len(seen) // _SAMPLE + 1]
    z = _scores(regression, data, index)
    level, slope, _ = least_squares(
        _scores(regression, data, seen), family._response(data, seen), np.ones((len(seen), 1))
    )
    error = standardised(family._response(data, index) - level[0] - z @ slope[0].T)
    pull = (error[..., :4, None] * z[..., None, :16]).reshape(*index.shape, -1)
    return np.concatenate(
        [family._features(data, index) / 2, error, pull / np.sqrt(z.shape[-1])], -1
    )


def start(regression: "Regression", data: Sequences, index: Index, weights: Shares) -> Values:
    """Least squares in each state, carried through the link's slope."""
    family, shape, link = regression._plain(), regression._shape(data), regression._link()
    response, spread, first = (
        family._response(data, index),
        family._spread(data),
        family._first()[0],
    )
    level, slope, sd = least_squares(_scores(regression, data, index), response, weights)
    mean = level if link.identity else moments(response, weights, spread)[0]
    values = guessed(family, mean, np.maximum(sd, 100 * spread.floor))
    intercept, weight = link.linearised(values[first], slope)
    values = family._shaped(values, weights.shape[1], data)
    lead = values.pop(first).shape
    weight = (weight / shape.sd).reshape(*lead, -1)
    if regression.weight is not None:
        weight = np.asarray(regression.weight)
    elif "weight" in regression.tied:
        weight = np.broadcast_to(weight.mean(0), weight.shape)
    if regression.weight is None and regression.intercept is not None:
        # A slope on an input far from 0 would carry the given intercept far from the data.
        weight = np.where(as_array(regression._origin), 0, weight)
    return values | {"intercept": intercept.reshape(lead) - weight @ shape.mean, "weight": weight}


def _scores(regression: "Regression", data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
    shape = regression._shape(data)
    return (regression._regressors(data)[index] - shape.mean) / shape.sd
