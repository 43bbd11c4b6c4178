"""`Backtest`: every forecast of a walk forward, and their scores."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data._frames import tidy
from seqppl.data._ids import position_of
from seqppl.data._sequences import Sequences
from seqppl.models._independent import independent
from seqppl.prediction.backtests._scores import interval_levels, percent
from seqppl.prediction.backtests._windows import Clock
from seqppl.runtime._arguments import as_html, counted, listing, whole_number

_DIGITS = "{:.4g}".format


class Backtest:
    """Forecasts that were each made from the past alone, beside what happened. Made by `backtest`.

    `fits` maps the first time that each fit forecast to that fit, which holds no data.
    """

    def __init__(
        self,
        data: Sequences,
        clock: Clock,
        states: tuple[Hashable, ...],
        forecasts: pd.DataFrame,
        filtered: pd.DataFrame,
        fits: dict[Any, Any],
        coverage: list[float],
    ) -> None:
        """The frames are indexed by the data's rows."""
        self._data, self._clock, self._states = data, clock, states
        self._forecasts, self._filtered, self._coverage = forecasts, filtered, coverage
        self.fits = fits

    def to_frame(self) -> pd.DataFrame:
        """One row for each step and each distance `ahead` from which it was forecast, by time.

        It has the outcome, the states' probabilities, the forecast, its scores and any decision.
        """
        return self._dated(self._forecasts, self._outcomes(self._forecasts.index.to_numpy()))

    def filtered(self) -> pd.DataFrame:
        """Each step's state probabilities as they stood once it was seen, and any decision then."""
        return self._dated(self._filtered, self._outcomes(self._filtered.index.to_numpy()))

    def summary(self) -> pd.DataFrame:
        """The mean of each score at each distance ahead, for the model and for the baseline.

        `standard_error` is that of their difference, as in the test of Diebold and Mariano. Zero
        steps ahead are the decisions on `filtered` probabilities.
        """
        rows = {}
        for ahead, part in [(0, self._filtered), *self._forecasts.groupby("ahead")]:
            for name, own, naive in self._scores(part):
                if (known := ~np.isnan(own)).any():
                    ticks = self._clock.ticks[part.index[known]]
                    with np.errstate(invalid="ignore"):  # A score may be infinite.
                        error = _standard_error((own - naive)[known], ticks, max(ahead - 1, 0))
                    rows[ahead, name] = own[known].mean(), naive[known].mean(), error, known.sum()
        index = pd.MultiIndex.from_tuples(list(rows), names=["ahead", "score"])
        return pd.DataFrame(
            list(rows.values()), index, ["model", "baseline", "standard_error", "steps"]
        )

    def plot(self, sequence: Any = 0, ahead: int = 1, *, id: Any = None) -> np.ndarray:
        """Draw one sequence's forecasts from so many steps `ahead`, and return the Matplotlib axes.

        They show the outcomes within their intervals, the states' probabilities, the running gain
        in log score over the baseline, and the PIT. `sequence` and `id` are as in `Posterior.plot`.
        """
        from seqppl.drawing import _backtests

        data, table = self._data, self._forecasts
        seen = independent(data, np.zeros((data.layout.size, 1)), (0,))
        own = seen._rows_of(position := position_of(data, sequence, id))
        chosen = (table["ahead"] == whole_number("ahead", ahead)) & (table.index >= own.start)
        if not len(table := table[chosen & (table.index < own.stop)]):
            raise ValueError(f"Sequence {position} has no forecast {counted(ahead, 'step')} ahead.")
        rows, channels = slice(table.index[0], table.index[-1] + 1), self._numeric_channels()
        levels, outcomes = interval_levels(self._coverage), seen._channels(rows)
        bands = {x: table[[f"{x}_{percent(q)}" for q in levels]].to_numpy().T for x in channels}
        axes = _backtests.backtest(
            seen._times(rows),
            seen._time_name(),
            outcomes,
            bands,
            [percent(x) for x in reversed(self._coverage)],
            table[[f"p_{state}" for state in self._states]].to_numpy(),
            self._states,
            (table["log_score"] - table["baseline_log_score"]).to_numpy(),
            {x: table[f"{x}_pit"].dropna().to_numpy() for x in channels},
        )
        seen._name_sequence(axes[0], position)
        return axes

    def __repr__(self) -> str:
        return f"{self._title()}\n{self.summary().to_string(float_format=_DIGITS, na_rep='')}"

    def _repr_html_(self) -> str:
        return as_html(self.summary().to_html(float_format=_DIGITS, na_rep=""))

    def _title(self) -> str:
        ticks, times = self._clock.ticks[self._filtered.index], self._clock.times
        fits = counted(len(self.fits), "fit") if self.fits else "the given values"
        return (
            f"Backtest of {counted(len(ticks), 'step')} from {times[ticks.min()]} to "
            f"{times[ticks.max()]}, with {fits} and the states "
            f"{listing(self._states)}"
        )

    def _numeric_channels(self) -> list[Hashable]:
        return [name for name in self._data.channel_names() if f"{name}_pit" in self._forecasts]

    def _outcomes(self, rows: Int[np.ndarray, " N"]) -> dict[Hashable, Any]:
        cells, labels = self._data.cells()[rows].T, self._data._labels
        columns = dict(zip(self._data.channel_names(), cells, strict=True))
        return columns if labels is None else columns | {"label": labels[rows]}

    def _dated(self, table: pd.DataFrame, outcomes: dict[Hashable, Any]) -> pd.DataFrame:
        rows, clock = table.index.to_numpy(), self._clock
        own = {name: column.array for name, column in table.items()}
        first = {name: own.pop(name) for name in ("ahead", "fit") if name in own}
        first["fit"] = clock.times[np.asarray(first["fit"])].array
        when = {clock.times.name: clock.times[clock.ticks[rows]].array}
        ids = self._data._id_columns(self._data.layout.sequence[rows])
        return tidy(ids, when, first, outcomes, own).infer_objects()

    def _scores(self, part: pd.DataFrame) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each score's name, and its values for the model and for the baseline."""

        def pair(name: str) -> tuple[np.ndarray, np.ndarray]:
            naive = part.get(f"baseline_{name}", part[name] * np.nan)
            return part[name].to_numpy(float), naive.to_numpy(float)

        if "log_score" in part:
            yield "log_score", *pair("log_score")
            outcomes = self._outcomes(part.index.to_numpy())
            for name in self._numeric_channels():
                if f"{name}_crps" in part:
                    yield f"{name}_crps", *pair(f"{name}_crps")
                    y = pd.to_numeric(outcomes[name], errors="coerce")
                    y = np.where(part[f"{name}_crps"].isna(), np.nan, y)
                    own, naive = ((x - y) ** 2 for x in pair(f"{name}_mean"))
                    yield f"{name}_squared_error", own, naive
                for share in self._coverage:
                    yield (label := f"{name}_in_{percent(share)}"), *pair(label)
                yield f"{name}_pit", *pair(f"{name}_pit")
        if "cost" in part:
            yield "cost", *pair("cost")


def _standard_error(
    values: Float[np.ndarray, " N"], ticks: Int[np.ndarray, " N"], overlap: int
) -> float:
    """Of their mean, by Newey and West. Sequences may move together, so each time is one sum."""
    sums = np.bincount(np.unique(ticks, return_inverse=True)[1], values - values.mean())
    if len(sums) < 2:
        return np.nan
    lags = min(max(overlap, int(4 * (len(sums) / 100) ** (2 / 9))), len(sums) - 1)
    products = (2 * (1 - k / (lags + 1)) * sums[k:] @ sums[:-k] for k in range(1, lags + 1))
    return float(np.sqrt(np.maximum(sums @ sums + sum(products), 0)) / len(values))
