"""Where a regression measures its observations and its regressors from."""

from typing import TYPE_CHECKING, TypeVar

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import by_channel
from seqppl.parameters._origins import (
    FAR,
    Held,
    Origin,
    origins_for,
    origins_of,
    require_moderate,
    require_resolved,
)
from seqppl.parameters._paths import replace

if TYPE_CHECKING:
    from seqppl.emissions._regression import Regression

AnyRegression = TypeVar("AnyRegression", bound="Regression")

_TYPICAL = 32  # So many rows of regressors show where a model's origins should be.
_LOG_LINK = 0.6  # Up to 1e23 in float32.


def by_values(regression: "Regression", data: Sequences) -> tuple[Origin, Origin]:
    """Rounding a regressor, or a prediction, must move no state by much of its width."""
    every, key = data._layout.size // _TYPICAL + 1, ("typical", regression._regressors_key(data))
    x = data._cached(key, lambda: regression._regressors(data)[::every].copy())
    intercept = by_channel(regression.intercept)
    weight = np.asarray(regression.weight, float).reshape(*intercept.shape, -1)
    observations, widths = None, np.ones((1, 1))
    if regression._link().identity:
        widths = regression.family._widths()
        centres = intercept + np.einsum("kdf,nf->nkd", weight, x)
        each = np.broadcast_to(widths, centres.shape).reshape(-1, centres.shape[-1])
        observations = regression.family._centred_on(centres.reshape(each.shape), each)._origin
    pull = (np.abs(weight) / widths[..., None]).max((0, 1))
    return observations, origins_for(x, 1 / pull.clip(1e-300))


def moved_to(regression: AnyRegression, data: Sequences, held: Held) -> AnyRegression:
    """Centred on this data. Given lines that all miss it by far start from its level instead."""
    before, mean = np.array(regression._centre), regression._mean_regressors(data)
    model = replace(regression, _centre=tuple(mean))
    stays = "intercept" in (*held.fixed, *held.priors, *model.tied)
    if stays or model.intercept is None or model.weight is None:
        return model
    weight, usual = np.asarray(model.weight, float), model.default_priors(data)["intercept"].loc
    reach = FAR * model._unit(data)
    if not (np.abs(model.intercept + weight @ mean - usual) > reach).all(0).any():
        return model
    levels = model.intercept + weight @ before, np.asarray(model.intercept, float)
    level = min(levels, key=lambda x: np.ptp(x, axis=0).max())
    gap = usual - level.mean(0)
    return replace(model, intercept=level + gap * (np.abs(gap) > reach) - weight @ mean)


def for_fit(regression: "Regression", data: Sequences, held: Held) -> tuple[Origin, Origin]:
    inputs = None
    if _can_pivot(regression, held):
        inputs = origins_of(regression._regressors(data))
    else:
        shape = regression._shape(data)
        reason = "an intercept that is fixed, tied or given a prior is measured at inputs of 0"
        require_resolved(regression._names(data), shape.mean, shape.sd, reason)
        if regression.num_lags():  # Observations become lags, and so must share their origin.
            return None, None
    family, prior = regression._plain(), held.priors.get("intercept")
    if regression._link().kind == "log":  # The link is clipped.
        sizes = family._spread(data).mean
        require_moderate(family._column_names(data), sizes, _LOG_LINK, "regression with a log link")
    own = Held({}, {} if prior is None else {family._first()[0]: prior})
    return family.with_origins_for_fit(data, own)._origin, inputs


def _can_pivot(regression: "Regression", held: Held) -> bool:
    """Whether the same model results if the intercept is measured at other inputs than 0."""
    if "intercept" in held.priors or regression.tied == ("intercept",):
        return False
    fixed = held.fixed.get("intercept", np.False_)
    return not fixed.any() or ("weight" in held.fixed and bool(held.fixed["weight"][fixed].all()))
