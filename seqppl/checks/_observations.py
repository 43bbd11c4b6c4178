"""Whether the observations look as the model says they should."""

from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from seqppl.checks._angles import circular_ranks
from seqppl.checks._bins import Bins, bins_for
from seqppl.checks._overcounting import COLUMN, Residuals, integrated_autocorrelation_time
from seqppl.checks._report import Report
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.emissions._circular import wrapped, written_as_data
from seqppl.emissions._reading import data_columns, read_once
from seqppl.models._fitted import Fitted, fitted
from seqppl.posterior._mixture import ChainMixture
from seqppl.prediction import _queries
from seqppl.prediction._impute import imputed
from seqppl.runtime._arguments import generator, listing, one_of, whole_number, within_memory

_FARTHEST = 8.0  # A probability nearer to 1 than this is lost in rounding.
_REPLICATES = 200_000


def residuals(
    source: Any, data: Any, *, lags: int = 20, draws: int = 100, seed: int = 0
) -> Residuals:
    """One-step pseudo-residuals: each observation's rank in its forecast, as a normal score.

    Under the model they are standard normal, and independent along each channel. A count or a
    symbol takes a random rank among its ties, and a censored value one within its bounds. An angle
    is ranked from the direction opposite to its forecast's mean. The report prints a summary,
    `to_frame()` has one row per step,
    and `plot()` draws the QQ plot and the autocorrelation up to `lags`, on two axes.

    A row that records an exactly timed death has none, and the others are given that it is not one.

    `times_counted` is their integrated autocorrelation time: how many times over the model counts
    the evidence. It is about 1 for a right model, and does not depend on `lags`.

    >>> import seqppl as sp
    >>> model = sp.HMM(1, sp.emissions.Gaussian(10, 2), initial=[1], transition=[[1]])
    >>> residuals(model, [[10, 14, 9]]).to_frame()["observation"].round(3).tolist()
    [0.0, 2.0, -0.5]
    """
    lags, found = whole_number("lags", lags), fitted(source, draws)
    within_memory(f"{lags:,} lags", 2**10 * lags)
    found = found.matched(data := found.model.as_sequences(data))
    if getattr(found.model.transitions, "whole_history", False):
        raise TypeError(
            "In a whole history a row is there because the state changed, so it has no residual. "
            "Use checks.prevalence."
        )
    with jax.enable_x64():
        emission, mixture = found.model.emission, ChainMixture(found.chains(data))
        lower, upper = mixture.average(_queries.predictive_cdfs).swapaxes(0, 1)
        explained = ~np.isnan(read_once(emission, data).rows)
        # A stream of its own, since the data may have been simulated from the same seed.
        uniforms = generator(seed).spawn(1)[0].random(lower.shape)
        ranks = lower + uniforms * (upper - lower)
        if angles := list(emission.circular_channels()):
            ranks[:, angles] = circular_ranks(mixture, angles, uniforms[:, angles])
    scores = np.where(explained, ndtri(ranks.clip(0, 1)).clip(-_FARTHEST, _FARTHEST), np.nan)
    shown = value_channels(emission, data)
    names = list(shown)
    table = pd.DataFrame(
        scores[:, list(shown.values())], columns=pd.Index(names, tupleize_cols=False)
    )
    correlations = np.array(
        [autocorrelation(table.to_numpy(), data.layout, k + 1) for k in range(lags)]
    )
    summary = {
        "steps": table.count(),
        "mean": table.mean(),
        "sd": table.std(),
        "skew": table.skew(),
    }
    summary |= {"excess kurtosis": table.kurt(), "lag-1 autocorrelation": correlations[0]}
    summary[COLUMN] = [
        integrated_autocorrelation_time(x, data.layout.sequence) for x in table.to_numpy().T
    ]

    def draw(axes: Any) -> Any:
        from seqppl.drawing import _adequacy

        pairs = _fewest_pairs(table.notna().to_numpy(), data.layout, lags)
        return _adequacy.residuals(axes, names, table.to_numpy(), correlations, pairs)

    return Residuals(data._step_frame(dict(table.items())), draw, pd.DataFrame(summary))


def emission_fit(
    source: Any,
    data: Any,
    channel: Hashable | None = None,
    *,
    bins: int = 40,
    scale: str | None = None,
    draws: int = 100,
    seed: int = 0,
) -> Report:
    """A histogram of one channel, by default the first, beside what each state should put in it.

    The expected counts come from fresh observations, drawn for the states and inputs of the data.
    A value that a flag or two bounds censor counts as one draw from within its bounds.

    Where even bins would crowd the data into a few, they are even on a log scale or, failing that,
    the end bins take in the outliers. `scale` insists on "linear" or "log". Exact zeros among
    continuous values, or on a log scale, have their own bin. The frame has each bin's middle.

    >>> import seqppl as sp
    >>> model = sp.HMM(1, sp.emissions.Bernoulli(0.25), initial=[1], transition=[[1]])
    >>> emission_fit(model, [[0, 0, 1, 1]]).to_frame()["expected"].round(1).tolist()
    [3.0, 1.0]
    """
    one_of("scale", scale, (None, "linear", "log"))
    bins, found = whole_number("bins", bins), fitted(source, draws)
    found = found.matched(data := found.model.as_sequences(data))
    emission, states = found.model.emission, found.model.state_names
    within_memory(f"{bins:,} bins", 8 * bins * (len(states) + 3))
    data = with_bounds_drawn(found, data, seed)
    d, name, values = observed_channel(emission, data, channel)
    seen, width = ~np.isnan(values), len(data_columns(emission, data))
    # They are drawn in batches of a power of two, so any other number would waste some.
    n, rng = 2 ** int(np.log2(np.clip(_REPLICATES // len(values), 1, 4096))), generator(seed)
    paths, drawn = _queries.pooled_samples(found.chains(data), _queries.replicates, n, rng, width)
    if d in emission.circular_channels():
        scale = "linear"
        drawn = written_as_data(emission, data, drawn)
        values = written_as_data(emission, data, wrapped(read_once(emission, data).rows))[:, d]
    paths, drawn, values = paths[:, seen], drawn[:, seen, d], values[seen]
    symbols = emission.channel_symbols().get(d)
    if symbols:
        chosen = Bins(np.arange(len(symbols) + 1) - 0.5)
    else:
        chosen = bins_for(values, drawn, bins, scale)
    parts = {f"expected_{x}": chosen.counts(drawn[paths == k]) / n for k, x in enumerate(states)}
    frame = pd.DataFrame(
        {"observed": chosen.counts(values), "expected": sum(parts.values()), **parts},
        pd.Index(symbols or chosen.middles(), name=name, tupleize_cols=False),
    )

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _histograms

        return _histograms.histogram(ax, name, chosen, frame.to_numpy(float).T, states, symbols)

    return Report(frame, draw)


def observed_channel(
    emission: Any, data: Sequences, channel: Hashable | None
) -> tuple[int, Hashable, Float[np.ndarray, " N"]]:
    """Its place among the emission's, its name, and its values. None means the first."""
    names = value_channels(emission, data)
    if channel is not None and channel not in names:
        raise ValueError(f"There is no channel {channel!r}. The channels are {listing(names)}.")
    name = next(iter(names)) if channel is None else channel
    d = names[name]
    if np.isnan(values := read_once(emission, data).rows[:, d]).all():
        raise ValueError(f"Every value of {name!r} is missing.")
    return d, name, values


def with_bounds_drawn(found: Fitted, data: Sequences, seed: int) -> Sequences:
    """With a draw for each value that a column censors, as simulations have no such censoring."""
    if not found.model.emission.auxiliary_channels():
        return data
    return imputed(
        found, data, True, whole_number("seed", seed, 0) + 1, missing=False, censored=True
    )


def value_channels(emission: Any, data: Sequences) -> dict[Hashable, int]:
    """Each channel's place among the emission's, by name, without those that only qualify one."""
    columns, auxiliary = data_columns(emission, data), emission.auxiliary_channels()
    return {data.channel_names()[x]: d for d, x in enumerate(columns) if d not in auxiliary}


def _fewest_pairs(
    seen: Bool[np.ndarray, "N D"], layout: Layout, lags: int
) -> Int[np.ndarray, " L"]:
    """Each lag's pairs of observed steps, in the channel that has fewest but some. It may be 0."""
    fewest = np.zeros(lags, int)
    for lag in range(1, lags + 1):
        later = np.flatnonzero(layout.step >= lag)
        pairs = (seen[later] & seen[later - lag]).sum(0)
        fewest[lag - 1] = pairs[pairs > 0].min(initial=pairs.max())
    return fewest


def autocorrelation(scores: Float[np.ndarray, "N D"], layout: Layout, lag: int) -> np.ndarray:
    """Over the pairs of steps that are both observed, and in one sequence."""
    centred = np.ma.masked_invalid(scores).anom(0)
    later = np.flatnonzero(layout.step >= lag)
    products = centred[later] * centred[later - lag]
    return np.ma.filled(products.sum(0) / products.count(0).clip(1) / (centred**2).mean(0), np.nan)
