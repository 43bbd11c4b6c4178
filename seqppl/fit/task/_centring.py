"""A fit works on values that are measured from the model's origins, and reports the user's."""

from collections.abc import Mapping

import numpy as np
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.fit.task._axes import may_emit
from seqppl.models._model import Model
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import as_working_dtype, centred, uncentred

_MAGNIFIED = 2.0**40
_COARSE = 0.5  # Rounding by this share of an sd adds about 1% to it.


def in_user_units(model: Model, values: Values, fixed: Values) -> Values:
    """A fitter's values or draws, moved back. `model` has the origins and the given values."""
    given, moved = values_of(model), uncentred(model, values)
    if all(moved[path] is x for path, x in values.items()):
        exact = _with_fixed(values, given, fixed)
        return {path: exact[path].astype(x.dtype, copy=False) for path, x in values.items()}
    # Far from 0, even the rounding of a fixed weight would move the intercept.
    values = _with_fixed(values, centred(model, given), fixed)
    return _with_fixed(uncentred(model, values), given, fixed)


def change_between(model: Model, before: Values, after: Values) -> Values:
    """From one set of centred values to another, in the user's units.

    The change is magnified while it is carried across, or a large origin would round it away.
    """
    zero = {path: np.zeros(x.shape) for path, x in before.items()}
    far = uncentred(model, {path: _MAGNIFIED * (after[path] - x) for path, x in before.items()})
    return {path: (far[path] - x) / _MAGNIFIED for path, x in uncentred(model, zero).items()}


def resolution_notes(model: Model, data: Sequences, declared: Mapping[str, Parameter]) -> list[str]:
    """Of a fitted model that has narrow states so far apart that no one origin suits them all."""
    locations = [
        path
        for path, own in declared.items()
        if may_emit(own) and own.scale is not None and own.constraint is constraints.real
    ]
    if not locations:
        return []
    limits, fitted = np.finfo(as_working_dtype(0).dtype), model.declarations(data)
    values = centred(model, values_of(model))
    return [
        f"{path} spans too many of a state's standard deviations for {limits.dtype} to resolve, "
        "so the spreads are unreliable. Switch JAX to float64."
        for path in locations
        if (np.abs(values[path]) * limits.eps > _COARSE * fitted[path].scale).any()
    ]


def _with_fixed(values: Values, given: Values, fixed: Values) -> Values:
    return values | {
        path: np.where(mask, given[path], values[path]) for path, mask in fixed.items()
    }
