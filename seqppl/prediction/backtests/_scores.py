"""The columns of a backtest's frame that describe and score the forecasts of the observations."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.emissions._circular import wrapped
from seqppl.prediction._values import described
from seqppl.prediction.backtests import _baseline
from seqppl.prediction.backtests._origins import Forecasts


def interval_levels(coverage: Sequence[float]) -> Float[np.ndarray, " L"]:
    """The ends of each central interval and the median, rising."""
    halves = np.divide(coverage, 2)
    return np.unique(np.concatenate([0.5 - halves, [0.5], 0.5 + halves]).round(12))


def percent(share: float) -> str:
    return f"{100 * share:g}%"


def scored(
    made: Forecasts,
    names: Sequence[Hashable],
    past: Float[np.ndarray, "M D"],
    coverage: Sequence[float],
    rng: np.random.Generator,
) -> dict[Hashable, Any]:
    """`past` has the fitted window's observations, for the baseline."""
    predictive, emission = made.predictive, made.predictive.ahead.emission
    levels, y = interval_levels(coverage), np.where(made.censored, np.nan, made.outcomes)
    columns = described(predictive, names, made.mean, levels)
    unscored = {*emission.channel_symbols(), *emission.auxiliary_channels()}
    if numbers := [d for d in range(len(names)) if d not in unscored]:
        angles = list(emission.circular_channels())
        y[:, angles] = wrapped(y[:, angles], made.mean[:, angles])
        low, high = predictive.cdf(y, strict=True), predictive.cdf(y)
        pit = low + rng.random(y.shape) * (high - low) * (predictive.discrete | (high - low > 1e-5))
        on_line = np.isin(range(len(names)), [d for d in numbers if d not in angles])
        crps = predictive.crps(np.where(on_line & made.defined[:, None], y, np.nan))
    for d in numbers:
        name, quantiles = names[d], predictive.quantile(levels)[..., d]
        columns |= {f"{name}_pit": pit[:, d]} | _coverage(f"{name}", coverage, quantiles, y[:, d])
        if on_line[d]:
            ordered = np.sort(past[~np.isnan(past[:, d]), d])
            ordered = ordered if len(ordered) else np.array([np.nan])
            naive = np.quantile(ordered, levels, method="inverted_cdf")
            columns |= {
                f"{name}_crps": crps[:, d],
                f"baseline_{name}_mean": np.full(len(y), ordered.mean()),
                f"baseline_{name}_crps": _baseline.crps(ordered, y[:, d]),
            } | _coverage(f"baseline_{name}", coverage, naive, y[:, d])
    seen = ~np.isnan(made.outcomes).all(1)
    naive = _baseline.log_scores(emission, predictive.discrete, past, made.outcomes)
    columns["log_score"] = np.where(seen, predictive.ahead.log_density(made.outcomes), np.nan)
    columns["baseline_log_score"] = np.where(seen, naive, np.nan)
    return {name: np.where(made.defined, x, np.nan) for name, x in columns.items()}


def _coverage(
    name: str, coverage: Sequence[float], quantiles: np.ndarray, y: Float[np.ndarray, " N"]
) -> dict[Hashable, Any]:
    """1 where an interval holds the outcome, 0 where it does not, and NaN where there is none."""
    columns: dict[Hashable, Any] = {}
    for i, share in enumerate(sorted(coverage, reverse=True)):
        inside = (quantiles[i] <= y) & (y <= quantiles[-1 - i])
        columns[f"{name}_in_{percent(share)}"] = np.where(np.isnan(y), np.nan, inside)
    return dict(reversed(columns.items()))
