"""Where a regression measures its observations and its regressors from."""

from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.emissions._family import Family
from seqppl.emissions._fields import widths_of
from seqppl.emissions._location import origin_for
from seqppl.emissions._reading import by_channel
from seqppl.emissions.wrappers._links import link_of
from seqppl.parameters._origins import Held, Origin, origins_for


def origins_for_lines(
    family: Family, intercept: Any, weight: Any, x: Float[np.ndarray, "n F"]
) -> tuple[Origin, Origin]:
    """Those of the observations and of the regressors, of which `x` has some typical rows.

    Rounding a regressor, or a prediction, must move no state by much of its width.
    """
    intercept = by_channel(intercept)
    weight = np.asarray(weight, float).reshape(*intercept.shape, -1)
    observations, widths = None, np.ones((1, 1))
    if link_of(family).identity:
        widths, centres = widths_of(family), intercept + np.einsum("kdf,nf->nkd", weight, x)
        each = np.broadcast_to(widths, centres.shape).reshape(-1, centres.shape[-1])
        observations = origin_for(family, centres.reshape(each.shape), each)
    pull = (np.abs(weight) / widths[..., None]).max((0, 1))
    return observations, origins_for(x, 1 / pull.clip(1e-300))


def intercept_near(
    usual: np.ndarray, reach: np.ndarray, intercept: Any, weight: Any, before: Any, mean: Any
) -> Any:
    """The intercept, moved to the data's `usual` level if every line misses that by `reach`.

    `before` is the mean of the regressors that the lines were fitted to, and `mean` is the data's.
    """
    weight = np.asarray(weight, float)
    if not (np.abs(intercept + weight @ mean - usual) > reach).all(0).any():
        return intercept
    levels = intercept + weight @ np.array(before), np.asarray(intercept, float)
    level = min(levels, key=lambda x: np.ptp(x, axis=0).max())
    gap = usual - level.mean(0)
    return level + gap * (np.abs(gap) > reach) - weight @ mean


def can_pivot(tied: tuple[str, ...], held: Held) -> bool:
    """Whether the same model results if the intercept is measured at other inputs than 0."""
    if "intercept" in held.priors or tied == ("intercept",):
        return False
    fixed = held.fixed.get("intercept", np.False_)
    if fixed.any() and {"intercept", "weight"} & set(held.tied):
        return False
    return not fixed.any() or ("weight" in held.fixed and bool(held.fixed["weight"][fixed].all()))
