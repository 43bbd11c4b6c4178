"""Forecasts of states and observations."""

import math
from collections.abc import Callable, Hashable, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._ids import position_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._circular import mean_direction, wrapped, written_as_data
from seqppl.emissions._encoding import decode
from seqppl.emissions._reading import data_columns
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._inference import require_time, with_times
from seqppl.models._provenance import warn_unless_likelihood
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.prediction._ahead import Ahead, beliefs_at, restarts, resumed_chains
from seqppl.prediction._future import continued, future_of, inputs_or_first
from seqppl.prediction._predictive import Predictive
from seqppl.prediction._times_ahead import even_times, time_ahead, timed_future, up_to_future
from seqppl.prediction._values import asked_values, checked_levels, described
from seqppl.runtime._arguments import counted, whole_number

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
    Results are exact where the emission allows, and otherwise come from `samples` joint draws. A
    Bayesian fit takes part with `draws` of its draws.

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
    future = steps_ahead(found.model, data, steps, at, after, inputs)
    return Forecast(
        found, data, future, whole_number("samples", samples), whole_number("seed", seed, 0)
    )


def steps_ahead(
    model: Any,
    data: Sequences,
    steps: int | None = None,
    at: Any = None,
    after: Any = None,
    inputs: Any = None,
) -> Sequences:
    """The times and inputs that `forecast`'s arguments stand for. The model need not be fitted."""
    if at is not None or after is not None:
        require_time(model, "after" if at is None else "at")
    if model.reads_time:
        return timed_future(model, data, steps, at, after, inputs)
    inputs = inputs_or_first(model, data, steps, inputs)
    return future_of(data, steps, inputs, model.input_designs())


class Forecast:
    """The distribution of the steps ahead. Made by `forecast`.

    `posterior` is over their states, and `decide` takes it. The queries are of the observations,
    and give one entry per sequence: `[steps]`, or `[steps, channels]` for several.
    """

    def __init__(
        self, found: Fitted, data: Sequences, future: Sequences, samples: int, seed: int
    ) -> None:
        self._fitted, self._data, self._future = found, data, future
        self._samples, self._seed = samples, seed
        self._emission = found.model.emission
        self._columns = list(data_columns(self._emission, data))
        self._names = [data.channel_names()[d] for d in self._columns]
        origin = self._origin()
        self._chains = self._resumed(data.lengths)
        self.posterior = Posterior(self._chains, found.model.state_names)
        simulated = self._resumed(origin) if (origin < data.lengths).any() else self._chains
        layout = simulated.layout
        wanted = layout.step >= (layout.lengths - future.lengths)[layout.sequence]
        self._ahead = Ahead(found, simulated, wanted, samples, seed)

    @property
    def exact(self) -> list[np.ndarray]:
        """For each step, whether its cdf, quantiles and expected shortfall involve no sampling.

        They do where the emission has no formula for its cdf, and where an autoregression builds
        on values that are not known. Over the draws of a Bayesian fit, they count as exact.
        """
        return self._split(self._predictive.exact[:, None], 0)

    def mean(self) -> list[np.ndarray]:
        """Exact, but sampled where an autoregression lacks lags. For symbols, the most probable."""
        return self._split(decode(self._emission, self._mean, drawn=False), 0)

    def quantile(self, q: Any) -> list[np.ndarray]:
        """For one level, or with a first axis for a list of them.

        Those of an angle lie within half a turn of its mean, and so may pass the end of its range.
        """
        return self._split(decode(self._emission, self._quantile(q)), np.ndim(q))

    def expected_shortfall(self, q: Any) -> list[np.ndarray]:
        """The mean of the lowest share `q` of outcomes or, for `q` above 0.5, the highest 1 - `q`.

        So it lies beyond `quantile(q)`, and has the same shape. It is infinite if the mean is.
        """
        for d in self._emission.channel_symbols():
            raise TypeError(f"{self._names[d]!r} holds symbols, which have no expected shortfall.")
        found = np.array([self._predictive.expected_shortfall(x) for x in checked_levels(q)])
        return self._split(found.reshape(*np.shape(q), *found.shape[1:]), np.ndim(q))

    def cdf(self, y: Any) -> list[np.ndarray]:
        """Each channel's P(Y <= y). That of an angle counts from half a turn before its mean.

        `y` broadcasts against a sequence's `[steps]` or `[steps, channels]`, and may have further
        axes in front. It may also be a list with an array for each sequence.
        """
        found = self._at_values(y, self._predictive.cdf)
        return self._split(found, found.ndim - 2)

    def log_density(self, y: Any) -> list[np.ndarray]:
        """At each step by itself, the log of the joint density or probability of its channels.

        `y` is as for `cdf`. A channel that is NaN is left out, which gives the others' margin.
        """
        if self._emission.num_required_lags():
            for row in np.flatnonzero(self._predictive.undefined)[:1]:
                raise ValueError(
                    f"The forecast has no density at {self._future.locate(row)}, as too few "
                    "observations come before it to serve as lags."
                )
        found = self._at_values(y, self._ahead.log_density)
        return self._split(found[..., None], found.ndim - 1)

    def density(self, y: Any) -> list[np.ndarray]:
        """The exponential of `log_density`."""
        return [np.exp(x) for x in self.log_density(y)]

    def samples(self) -> list[np.ndarray]:
        """Joint draws of all the steps ahead, with a first axis of samples."""
        drawn = written_as_data(self._emission, self._data, self._ahead.samples)
        return self._split(decode(self._emission, drawn), 1)

    def to_frame(self, quantiles: Sequence[float] = (0.05, 0.5, 0.95)) -> pd.DataFrame:
        """One row per step: `p_<state>`, and each channel's mean and quantiles, as `count_5%`.

        A channel of symbols has the probability of each instead, as `weather_p_rain`.
        """
        columns = described(self._predictive, self._names, self._mean, checked_levels(quantiles))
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

    def _dated(self, times: pd.Series) -> "Forecast":
        """The same forecast in discrete time, with these `times` for its steps."""
        future = self._future._with(_times=times.reset_index(drop=True))
        return Forecast(self._fitted, self._data, future, self._samples, self._seed)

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
        """The step at which each sequence's simulation begins: as a rule, its end."""
        layout, steps = self._data.layout, restarts(self._data, self._emission.num_required_lags())
        return np.where(layout.lengths > 0, np.append(steps, 0)[layout.ends - 1], 0)

    def _resumed(self, origin: Int[np.ndarray, " S"]) -> PackedChains:
        """The chains of the steps from `origin` on, which continue from the filter there."""
        data, model = self._data, self._fitted.model
        resumed = continued(model, data, self._future, origin)
        if model.reads_time:  # The filter itself crosses the gap to the first time ahead.
            data, origin = up_to_future(data, self._future, model.time_unit), origin + 1
        rows = np.where(origin > 0, data.layout.starts + origin - 1, -1)
        return resumed_chains(self._fitted, resumed, beliefs_at(self._fitted, data, rows))

    @cached_property
    def _mean(self) -> Float[np.ndarray, "N D"]:
        return written_as_data(self._emission, self._data, self._ahead.mean)

    @cached_property
    def _predictive(self) -> Predictive:
        return Predictive(self._ahead, self._mean if self._emission.circular_channels() else None)

    def _quantile(self, q: Any) -> np.ndarray:
        found = self._predictive.quantile(checked_levels(q))
        return found.reshape(*np.shape(q), *found.shape[1:])

    def _at_values(self, y: Any, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """`function` of the rows that `y` stands for, along any axes that it has in front."""
        rows = asked_values(y, self._future.lengths, self._emission, self._columns)
        found = np.array(
            [function(x) for x in rows.reshape(math.prod(rows.shape[:-2]), *rows.shape[-2:])]
        )
        return found.reshape(*rows.shape[:-2], *found.shape[1:])

    def _split(self, rows: np.ndarray, axis: int) -> list[np.ndarray]:
        """With the channels in the order of the data."""
        rows = rows[..., 0] if rows.shape[-1] == 1 else rows[..., np.argsort(self._columns)]
        return np.split(rows, self._future.layout.ends[:-1], axis) if len(self._future) else []
