"""What a Bayesian fit reports and diagnoses: the entries that mean something, and are identified.

Auxiliary parameters give way to those that are derived from them. A spare state draws its
parameters from their prior, and is any of several, so its entries are left out.
"""

from functools import partial

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpyro.distributions import constraints

from seqppl.fit.bayes._draws import Draws
from seqppl.fit.results._entries import axes_by_path, entries
from seqppl.fit.task._spare import LEAST_STEPS
from seqppl.models._model import Model
from seqppl.parameters._declaration import STATE_AXES, Parameter, Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype, compiled_form
from seqppl.runtime._compiled import compiled

_NEARLY_ALWAYS = 0.95
STEPS = "steps_in_state"


def steady_states(occupancy: Float[np.ndarray, "chain draw K"]) -> Bool[np.ndarray, " K"]:
    """Those that are in use in nearly every draw."""
    return (occupancy >= LEAST_STEPS).mean((0, 1)) >= _NEARLY_ALWAYS


def derived(draws: Draws) -> Values:
    """`[chain, draw, ...]` by path, if the model has auxiliary parameters."""
    model = draws.model
    if not any(x.auxiliary for x in model.declarations().values()):
        return {}
    flat = {p: as_working_dtype(x) for p, x in draws.flat().items() if p in values_of(model)}
    found = _each_derived(compiled_form(model), flat)
    return {path: np.array(x).reshape(*draws.shape, *x.shape[1:]) for path, x in found.items()}


def reported(draws: Draws) -> tuple[Float[np.ndarray, "chain draw entry"], pd.Index]:
    model, declared = draws.model, draws.model.declarations()
    shown = {
        p: x for p, x in draws.samples.items() if not (p in declared and declared[p].auxiliary)
    }
    if more := derived(draws):
        declared |= {path: own for path, (own, _) in model.derived_parameters().items()}
        shown |= more
    if draws.occupancy is not None:
        declared[STEPS] = Parameter(constraints.nonnegative, ("state",))
        shown = {STEPS: draws.occupancy} | shown
    first = {path: x[0, 0, ...] for path, x in shown.items()}
    names = entries(model, first, draws.groups, declared).index
    values = np.concatenate([x.reshape(*draws.shape, -1) for x in shown.values()], 2)
    if draws.occupancy is None:
        return values, names
    steady, kept = steady_states(draws.occupancy), []
    for path, axes in axes_by_path(declared, first).items():
        places = zip(axes, np.indices(first[path].shape), strict=True)
        flags = [steady[place] for axis, place in places if axis in STATE_AXES]
        kept.append(np.all([np.ones(first[path].shape, bool), *flags], 0))
    keep = np.concatenate(kept, None)
    return values[..., keep], names[keep]


@compiled
@partial(jax.vmap, in_axes=(None, 0))
def _each_derived(model: Model, values: Values) -> Values:
    return {path: x for path, (_, x) in with_values(model, values).derived_parameters().items()}
