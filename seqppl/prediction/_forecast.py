"""Forecasts of states and observations."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._ids import position_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._circular import mean_direction, wrapped, written_as_data
from seqppl.emissions._encoding import decode
from seqppl.emissions._lanes import require_finite
from seqppl.emissions._reading import data_columns
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._inference import require_time, with_times
from seqppl.models._provenance import warn_unless_likelihood
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.prediction import _queries
from seqppl.prediction._future import continued, future_of, inputs_or_first
from seqppl.prediction._times_ahead import even_times, time_ahead, timed_future, up_to_future
from seqppl.runtime._arguments import counted, whole_number, within_memory

_FAN = 0.05, 0.25, 0.5, 0.75, 0.95


def forecast(
    source: Any,
    data: Any,
    steps: int | None = None,
    *,
    at: Any = None,
    after: Any = None,
    inputs: Any = None,
    samples: int = 2000,
    draws: int = 500,
    seed: int = 0,
) -> "Forecast":
    """The `steps` after the end of each sequence of `data`. `source` is a model or a fit.

    A model that reads inputs needs those of the steps ahead: a frame, which is split by the data's
    ids if it has them, a dict of columns or of constants, or anything that `Sequences` takes.
    Quantiles come from `samples` joint draws. A Bayesian fit takes part with `draws` of its draws.

    In continuous time, give the times as `at`, or as `after`: how long after each sequence's last
    row, in the model's unit or as durations. Either may be a list with those of each sequence, and
    `steps` stands for whole units. A row's inputs hold until the next, by default the last known.

    >>> import seqppl as sp
    >>> data = sp.Sequences.from_frame(sp.datasets.earthquakes(), observations="count", time="year")
    >>> fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), data)
    >>> forecast(fit, data, 2).to_frame()[["year", "count_mean"]].round().values.tolist()
    [[2007.0, 16.0], [2008.0, 17.0]]
    """
    found = fitted(source, draws)
    found = found.matched(data := found.model.as_sequences(data))
    warn_unless_likelihood(source)
    if at is not None or after is not None:
        require_time(found.model, "after" if at is None else "at")
    if found.model.reads_time:
        future = timed_future(found.model, data, steps, at, after, inputs)
    else:
        inputs = inputs_or_first(found.model, data, steps, inputs)
        future = future_of(data, steps, inputs, found.model.input_designs())
    return Forecast(
        found, data, future, whole_number("samples", samples), whole_number("seed", seed, 0)
    )


class Forecast:
    """The distribution of the steps ahead. Made by `forecast`.

    `posterior` is over their states, and `decide` takes it. The queries are of the observations,
    and give one entry per sequence: `[steps]`, or `[steps, channels]` for several.
    """

    def __init__(
        self, found: Fitted, data: Sequences, future: Sequences, samples: int, seed: int
    ) -> None:
        self._fitted, self._data, self._future = found, data, future
        self._emission, self._count, self._seed = found.model.emission, samples, seed
        self._columns = list(data_columns(self._emission, data))
        self._names = [data.channel_names()[d] for d in self._columns]
        origin = self._origin()
        self._chains = self._resumed(data.lengths)
        self.posterior = Posterior(self._chains, found.model.state_names)
        self._simulated = self._resumed(origin) if (origin < data.lengths).any() else self._chains
        layout = self._simulated.layout
        self._ahead = layout.step >= (layout.lengths - future.lengths)[layout.sequence]

    def mean(self) -> list[np.ndarray]:
        """Exact, or by sampling for an autoregression. For symbols, the most probable one."""
        return self._split(decode(self._emission, self._mean, drawn=False), 0)

    def quantile(self, q: Any) -> list[np.ndarray]:
        """For one level, or with a first axis for a list of them.

        Those of an angle lie within half a turn of its mean, and so may pass the end of its range.
        """
        return self._split(decode(self._emission, self._quantile(q)), np.ndim(q))

    def samples(self) -> list[np.ndarray]:
        """Joint draws of all the steps ahead, with a first axis of samples."""
        return self._split(decode(self._emission, self._samples), 1)

    def to_frame(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """One row per step: `p_<state>`, and each channel's mean and quantiles, as `count_5%`.

        A channel of symbols has the probability of each instead, as `weather_p_rain`.
        """
        columns: dict[Hashable, Any] = {}
        levels, symbols = self._quantile(list(quantiles)), self._emission.channel_symbols()
        for d, name in enumerate(self._names):
            for code, symbol in enumerate(symbols.get(d, ())):
                columns[f"{name}_p_{symbol}"] = (self._samples[..., d] == code).mean(0)
            if d not in (*symbols, *self._emission.auxiliary_channels()):
                columns[f"{name}_mean"] = self._mean[:, d]
                columns |= {
                    f"{name}_{100 * q:g}%": x[:, d] for q, x in zip(quantiles, levels, strict=True)
                }
        ahead: dict[Hashable, Any] = {"ahead": self._future.layout.step + 1}
        if (model := self._fitted.model).reads_time:
            ahead["ahead"] = time_ahead(self._data, self._future, model.time_unit)
        return self._future._step_frame(ahead, *self.posterior._probability_columns(), columns)

    def plot(self, sequence: Any = 0, history: int | None = None, *, id: Any = None) -> np.ndarray:
        """Draw a fan for each channel after the last `history` steps, above the states' chances.

        `sequence` and `id` pick the sequence, as in `Posterior.plot`. Returns the Matplotlib axes.
        """
        from seqppl.drawing import _fans

        rows = self.posterior._rows_of(sequence := position_of(self._data, sequence, id))
        default = max(3 * (rows.stop - rows.start), 50)
        shown = default if history is None else whole_number("history", history, 0)
        seen, past = self._history(sequence, shown)
        layout = seen.layout
        times = layout.step[past] if self.posterior._time_name() == "step" else seen._times(past)
        symbols, channels = self._emission.channel_symbols(), seen._channels(past)
        fans = {
            name: (channels[name], self._quantile(_FAN)[:, rows, d])
            for d, name in enumerate(self._names)
            if d not in (*symbols, *self._emission.auxiliary_channels())
        }
        for d in self._emission.circular_channels():  # All on one turn, around the forecast.
            (history_angles, levels), mean = fans[self._names[d]], self._mean[rows, d]
            centre = wrapped(mean_direction(mean), mean[0])
            fans[self._names[d]] = (
                wrapped(history_angles, centre),
                levels + wrapped(mean, centre) - mean,
            )
        states = np.vstack(
            [seen._mixture.marginals()[past], self.posterior._mixture.marginals()[rows]]
        )
        axes = _fans.forecast(
            times,
            self.posterior._times(rows),
            self.posterior._time_name(),
            fans,
            states,
            seen.states,
            self._fitted.model.reads_time,
            seen._angles(),
        )
        self.posterior._name_sequence(axes[0], sequence)
        return axes

    def __repr__(self) -> str:
        ahead = counted(
            int(self._future.lengths.max(initial=0)), "time" if self.posterior._is_timed else "step"
        )
        return f"Forecast({counted(len(self._future), 'sequence')}, {ahead} ahead)"

    def _history(self, sequence: int, shown: int) -> tuple[Posterior, slice]:
        """The posterior and its rows to draw. In continuous time, many lie between the data's."""
        data, model = self._data, self._fitted.model
        end = data.layout.ends[sequence]
        start = max(data.layout.starts[sequence], end - max(shown, model.reads_time))
        if model.reads_time:
            grid = even_times(data, start, end, model.time_unit)
            hidden = start - data.layout.starts[sequence]
            data = with_times(model, data._only(np.array([sequence])), grid)
            start, end = hidden, data.layout.size
        return Posterior(self._fitted.chains(data), model.state_names), slice(start, end)

    def _origin(self) -> Int[np.ndarray, " S"]:
        """The step at which each sequence's simulation begins: as a rule, its end.

        An autoregression begins after its last complete lags, and draws what is missing since.
        """
        layout, memory = self._data.layout, self._emission.num_required_lags()
        if not memory:
            return layout.lengths
        gaps = np.flatnonzero(pd.isna(self._data.cells()).any(1))
        latest = np.full(layout.size, -1)
        latest[gaps] = gaps
        run = np.minimum(np.arange(layout.size) - np.maximum.accumulate(latest), layout.step + 1)
        origin = np.zeros(len(layout.lengths), int)
        np.maximum.at(origin, layout.sequence, np.where(run >= memory, layout.step + 1, 0))
        return origin

    def _resumed(self, origin: Int[np.ndarray, " S"]) -> PackedChains:
        """The chains of the steps from `origin` on, which continue from the filter there."""
        data, timed = self._data, self._fitted.model.reads_time
        resumed = continued(self._fitted.model, data, self._future, origin)
        if timed:  # The filter itself crosses the gap to the first time ahead.
            data, origin = (
                up_to_future(data, self._future, self._fitted.model.time_unit),
                origin + 1,
            )
        past, layout = self._fitted.chains(data), data.layout
        count, states = self._fitted.count, self._fitted.model.num_chain_states()
        each = max(3 * count * states, self._fitted.model.num_transitions())
        within_memory("This forecast", len(origin) * each + states * layout.size)
        belief = np.full((count, max(len(origin), 1), states), -np.inf)
        for draws, (beliefs, scales) in past.run(_queries.beliefs):
            past.require_possible(scales)
            belief[draws[:, None], np.flatnonzero(origin)] = beliefs[
                :, (layout.starts + origin - 1)[origin > 0]
            ]
        chains = self._fitted.chains(resumed)
        belief = (belief if chains.draws else belief[0]).astype(scales.dtype)
        model = _queries.Resumed(chains.model, belief, not timed)
        inputs = chains.layout.pack(chains.layout.sequence, 0), chains.batch.inputs
        batch = chains.batch._replace(inputs=inputs)
        return replace(
            chains, model=model, batch=batch, tiles=(), hidden_substates=chains.substates > 1
        )

    @cached_property
    def _mean(self) -> Float[np.ndarray, "N D"]:
        most = min(self._count, max(2**24 // self._simulated.layout.cells, 64))
        paths = most if self._emission.num_lags() else 0
        mean = _queries.expected_values(self._simulated, self._emission, paths, self._seed)
        return written_as_data(self._emission, self._data, mean[self._ahead])

    @cached_property
    def _samples(self) -> Float[np.ndarray, "n N D"]:
        width = len(self._names)
        within_memory(f"{self._count:,} samples", 2 * self._count * len(self._ahead) * width)
        rng = np.random.default_rng(self._seed)
        drawn = _queries.pooled_samples(
            self._simulated, _queries.observations, self._count, rng, width
        )
        drawn = require_finite(drawn[:, self._ahead], self._emission)
        return written_as_data(self._emission, self._data, drawn)

    def _quantile(self, q: Any) -> np.ndarray:
        if not all(0 < level < 1 for level in np.ravel(q)):
            raise ValueError(f"A quantile's level is between 0 and 1, as 0.95 is. Got {q!r}.")
        samples = self._samples
        if angles := list(self._emission.circular_channels()):
            samples = samples.copy()
            samples[..., angles] = wrapped(samples[..., angles], self._mean[:, angles])
        quantile = np.nanquantile if self._emission.silent_states() else np.quantile
        with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # All are silent.
            return quantile(samples, q, axis=0, method="inverted_cdf")

    def _split(self, rows: np.ndarray, axis: int) -> list[np.ndarray]:
        """With the channels in the order of the data."""
        rows = rows[..., 0] if rows.shape[-1] == 1 else rows[..., np.argsort(self._columns)]
        return np.split(rows, self._future.layout.ends[:-1], axis) if len(self._future) else []
