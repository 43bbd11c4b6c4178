"""A test of a model against a larger one, such as K states against K + 1, by simulation."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks._report import Report
from seqppl.fit.bootstrap._refitting import (
    fitter_of,
    quietly,
    refitted,
    require_point_fit,
    warn_of_unconverged,
)
from seqppl.fit.bootstrap._replicates import replicated
from seqppl.fit.results._errors import as_fitted
from seqppl.fit.results._fit import Fit
from seqppl.models._model import Model
from seqppl.models._rows import observed_rows
from seqppl.runtime._arguments import generator, whole_number
from seqppl.runtime._progress import tracked


class LikelihoodRatio(Report):
    """A `Report` with the `p_value`, the data's `statistic`, and the `replicates` of it.

    `larger` is the larger model's fit to the data.
    """

    p_value: float
    statistic: float
    replicates: Float[np.ndarray, " R"]
    larger: Fit


def likelihood_ratio(
    fit: Fit,
    larger: Model,
    replicates: int = 99,
    *,
    seed: int = 0,
    data: Any = None,
    progress: bool = True,
    fitter: Callable[..., Fit] | None = None,
    **options: Any,
) -> LikelihoodRatio:
    """Test `fit` against a `larger` model, such as one with a state more, by parametric bootstrap.

    The statistic is twice the gain in log-likelihood. Between numbers of states it is not
    chi-squared, so both models are fitted to `replicates` of the data that are simulated from
    `fit`. A small p-value speaks for the larger model, and the least is 1 / (replicates + 1).

    `larger` is fitted in one way to the data and to each replicate: by `fitter`, which by default
    is the one that made `fit`, with `options` such as `restarts` or `fixed`. A fit that was saved
    without its `data` must be given the same again.

    >>> import seqppl as sp
    >>> fit = sp.fit_em(sp.HMM(1, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> likelihood_ratio(fit, sp.HMM(2, sp.emissions.Poisson()), 19, restarts=2).p_value
    0.05
    """
    require_point_fit(fit)
    if not isinstance(larger, Model):
        raise TypeError(
            f"larger must be a model that is still to be fitted, got {type(larger).__name__}. The "
            "test is fair only if the data and the replicates are fitted from like starts."
        )
    count, rng = whole_number("replicates", replicates), generator(seed)
    model, arguments, _ = as_fitted(fit, data, "likelihood_ratio")
    data, fitter = arguments.data, fitter or fitter_of(fit)
    _require_comparable(model, larger, data)
    larger = larger.matched_to(data)  # A replicate may lack one of the data's symbols.
    observed = fitter(larger, data, progress=progress, seed=seed, **options)
    require_point_fit(observed)
    if observed._size <= fit._size:
        raise ValueError(
            f"larger must have more free parameters than the fit's {fit._size:g}, and has "
            f"{observed._size:g}. Give the fit of the smaller model first."
        )
    new, gains, statuses = replicated(model, data, rng), [], []
    for _ in tracked(range(count), "Bootstrap", progress):
        small = refitted(fit, model, arguments, replicate := next(new))
        large = quietly(fitter, larger, replicate, seed=int(rng.integers(2**31)), **options)
        gains.append(large.log_likelihood - small.log_likelihood)
        statuses.append(small.status)  # With a state too many, slow convergence is the rule.
    warn_of_unconverged(statuses, "the p-value may be too large")
    # A gain below 0 means only that the larger model found nothing better.
    simulated = 2 * np.maximum(gains, 0)
    statistic = 2 * max(observed.log_likelihood - fit.log_likelihood, 0)
    p_value = float((1 + (simulated >= statistic).sum()) / (1 + count))
    row = {
        "log_likelihood": fit.log_likelihood,
        "larger": observed.log_likelihood,
        "statistic": statistic,
        "replicates": count,
        "p_value": p_value,
    }

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _effects

        return _effects.null_distribution(ax, simulated, statistic, p_value)

    report = LikelihoodRatio(pd.DataFrame([row], [""]), draw, digits="{:.6g}")
    vars(report).update(p_value=p_value, statistic=statistic, replicates=simulated, larger=observed)
    return report


def _require_comparable(model: Model, larger: Model, data: Any) -> None:
    kinds = [(x.conditional, x.reads_time, getattr(x, "can_end", False)) for x in (model, larger)]
    if kinds[0] != kinds[1] or not np.array_equal(
        observed_rows(model, data), observed_rows(larger.matched_to(data), data)
    ):
        raise ValueError(
            "The two models do not give the likelihood of the same things. They must agree in "
            "their lags, in having final, and in reading time."
        )
