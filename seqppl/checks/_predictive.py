"""The data beside data sets simulated from a prior or a fit."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._angles import around_own_means, quietest_turn
from seqppl.checks._observations import autocorrelation, observed_channel, with_bounds_drawn
from seqppl.checks._report import Report
from seqppl.data._sequences import Sequences
from seqppl.emissions._circular import wrapped
from seqppl.emissions._lanes import require_finite
from seqppl.emissions._reading import data_columns, read_once
from seqppl.models._fitted import fitted
from seqppl.models._simulation import replicates
from seqppl.runtime._arguments import generator, warn, whole_number


def predictive(
    source: Any, data: Any, channel: Hashable | None = None, *, draws: int = 200, seed: int = 0
) -> Report:
    """Statistics of one channel, by default the first, beside those of `draws` simulated data sets.

    `source` is a prior from `sample_prior`, a fit or a model. `share_above` is the share of the
    simulations that exceed the data, with half of any ties: near 0 or 1, the model cannot make such
    data. `plot()` draws the distributions and the first sequence, on two axes. Angles have the
    circular mean and sd, and their other statistics are measured around that mean.

    >>> import seqppl as sp
    >>> model = sp.HMM(1, sp.emissions.Poisson(2), initial=[1], transition=[[1]])
    >>> predictive(model, [[7, 9, 8, 12]]).to_frame().loc["mean", ["observed", "share_above"]].tolist()
    [9.0, 0.0]
    """  # noqa: E501
    found = fitted(source, draws := whole_number("draws", draws))
    found = found.matched(data := found.model.as_sequences(data))
    if found.model.has_exact_times or found.model.emission.silent_states():
        raise TypeError(
            "With exact times or silent states, simulated data would have other rows than these. "
            "Use checks.prevalence, or compare the data with model.simulate."
        )
    data = with_bounds_drawn(found, data, seed)
    d, name, values = observed_channel(found.model.emission, data, channel)
    rng = generator(seed)
    chains, seen = found.chains(_given(found.model.emission, data)), ~np.isnan(values)
    simulated = replicates(chains, draws, rng)[1]
    drawn = simulated[..., d].astype(float)
    finite = np.isfinite(drawn[:, seen]).all(1)
    drawn = require_finite(np.where(seen, drawn[finite] if finite.any() else drawn, 0))
    if not finite.all():
        warn(
            f"{draws - len(drawn)} of {draws} simulations overflowed, and are left out. The "
            "parameters of an autoregression may be explosive."
        )
    # A limit of detection such as 0.1 comes back rounded to float32, and must still be a tie.
    origin = np.broadcast_to(chains.origin, simulated.shape[-1])[d]
    for extreme in (np.nanmin(values), np.nanmax(values)):
        drawn[np.isclose(drawn - origin, extreme - origin, rtol=1e-6, atol=0)] = extreme
    both = np.where(seen, np.vstack([values, drawn]), np.nan).T
    shown, circular = both, dict[str, np.ndarray]()
    if is_angle := d in found.model.emission.circular_channels():
        shown = wrapped(both, quietest_turn(values[seen]))
        both, circular = around_own_means(both)
    statistics = {
        "mean": np.nanmean(both, 0),
        "sd": np.nanstd(both, 0),
        "least": np.nanmin(both, 0),
        "greatest": np.nanmax(both, 0),
        "lag-1 autocorrelation": np.nan_to_num(autocorrelation(both, data.layout, 1)),
    } | circular
    real, made = np.split(np.array(list(statistics.values())), [1], 1)
    columns = {"observed": real[:, 0]} | {
        f"{q:.0%}": np.quantile(made, q, 1) for q in (0.05, 0.5, 0.95)
    }
    columns["share_above"] = ((made > real) + (made == real) / 2).mean(1)

    def draw(axes: Any) -> Any:
        from seqppl.drawing import _adequacy

        first = data.layout.sequence == data.layout.sequence[seen.argmax()]
        return _adequacy.predictive(axes, name, shown[seen].T, shown[first].T, is_angle)

    return Report(pd.DataFrame(columns, list(statistics)), draw, digits="{:.4g}")


def _given(emission: Any, data: Sequences) -> Sequences:
    """Only the values that an autoregression takes as given, so that it builds on its own draws."""
    if not emission.num_lags():
        return data
    explained = np.zeros(data.cells().shape, bool)
    explained[:, list(data_columns(emission, data))] = ~np.isnan(read_once(emission, data).rows)
    return data._with(_observations=np.where(explained, np.nan, data.cells()))
