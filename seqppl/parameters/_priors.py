"""Weak priors for the parameters that their own parts give none."""

from collections.abc import Mapping

import numpy as np
from numpyro.distributions import (
    Distribution,
    LogNormal,
    Normal,
    Uniform,
    Wishart,
    constraints,
)

from seqppl.parameters._block_makers import bounds_of
from seqppl.parameters._declaration import SHARPNESS, Parameter, Values
from seqppl.parameters._precision import as_working_dtype


def weak_priors(declared: Mapping[str, Parameter], values: Values) -> dict[str, Distribution]:
    """By path, from the constraints and the size of the starting `values`.

    Each is the same for all of a parameter's entries, so it tells no states apart. A row of
    probabilities gets none, and so has a flat Dirichlet.
    """
    return {
        path: _weak_prior(own, np.asarray(values[path], float))
        for path, own in declared.items()
        if own.constraint is not constraints.simplex and values[path].size
    }


def _weak_prior(declared: Parameter, value: np.ndarray) -> Distribution:
    if declared.constraint is constraints.positive_definite:
        sd = np.sqrt(value.diagonal(0, -2, -1).reshape(-1, value.shape[-1]).mean(0))
        return Wishart(as_working_dtype(len(sd) + 1), scale_tril=as_working_dtype(np.diag(sd)))
    if declared.network:
        return Normal(as_working_dtype(0), as_working_dtype(1))
    lower, upper = bounds_of(declared.constraint, value.shape)
    if not lower.any() and (np.isinf(upper).all() or declared.constraint is SHARPNESS):
        logs = np.log(value[value > 0]) if value.any() else np.zeros(1)
        return LogNormal(as_working_dtype(logs.mean()), as_working_dtype(1.5 + logs.std()))
    if np.isfinite([lower, upper]).all():
        return Uniform(as_working_dtype(lower), as_working_dtype(upper))
    unit = max(1, np.abs(value).max()) if declared.scale is None else np.max(declared.scale)
    return Normal(as_working_dtype(value.mean()), as_working_dtype(2.5 * max(unit, np.ptp(value))))
