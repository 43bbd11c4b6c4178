"""Observed against expected prevalence: the share of the sequences in each state, over time."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.checks._report import Report
from seqppl.checks.implied._cohort import expected_shares, time_since_start
from seqppl.checks.implied._edges import ENDED, edges_of
from seqppl.checks.implied._limits import absorbing_states
from seqppl.checks.implied._times import as_labels, checked_times, even_times, time_name
from seqppl.checks.implied._uncertainty import Uncertain, Uncertainty
from seqppl.data._labels import label_cells
from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical
from seqppl.emissions._reading import read_once
from seqppl.fit.results._fit import Fit
from seqppl.models._fitted import Fitted
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import counted, one_of, within_machine

_POINTS = 26


def prevalence(
    source: Any,
    data: Any,
    times: Any = None,
    *,
    between: str = "last",
    follow_up: Any = None,
    readings: bool | None = None,
    draws: int = 100,
    level: float | None = None,
    errors: Any = None,
) -> Report:
    """The share of the sequences in each state, observed and expected, at `times` since each began.

    A sequence is at risk until it is last seen. One that ends in an absorbing state, as by a death,
    stays counted: for ever, or until `follow_up`, which is one time or one for each sequence.
    `between` says whether a sequence counts in the state at which it was "last" seen, or at the
    "nearest" time. The expected shares follow from the first states and, if the transitions read
    any, from the inputs of those at risk.

    Hidden states count by their posterior probabilities. `readings=True` compares the symbols of a
    `Categorical` instead. That is the default if they are the states' names, which may be misread.

    A Bayesian fit adds intervals at `level` to the expected shares, and so does a point fit that is
    given `errors`, as in `Fit.intervals`.

    >>> import seqppl as sp
    >>> model = sp.HMM(["well", "dead"], sp.emissions.Observed(), initial=[1, 0],
    ...                transition=[[0.75, 0.25], [0, 1]])
    >>> table = prevalence(model, [["well", "dead"], ["well"] * 3, ["well"]]).to_frame()
    >>> table[["at_risk", "observed_dead", "expected_dead"]].round(2).values.tolist()
    [[3.0, 0.0, 0.0], [2.0, 0.5, 0.25], [2.0, 0.5, 0.44]]
    """
    one_of("between", between, ("last", "nearest"))
    errors = "auto" if errors is None and not isinstance(source, Fit) else errors
    uncertainty = Uncertainty(source, errors, level, data, "prevalence", draws)
    found, data = uncertainty.found, uncertainty.data
    if found.by_group is not None:
        raise ValueError("This fit's parameters vary by group. Check one, with fit.group(name).")
    model, layout = found.model, data.layout
    readings, when = _compares_readings(model, readings), time_since_start(model, data)
    visits, names, shown = _readings(model, data) if readings else _states(model, data)
    if not len(visits):
        raise ValueError("Nothing is observed in this data, so it has no prevalence.")
    if times is None:
        times = even_times(when[visits].max(), _POINTS, model.reads_time)
    times = np.unique(checked_times("times", times, model))
    limits = _limits_of_follow_up(follow_up, model, len(data))

    marginals = np.asarray(ChainMixture(found.chains(data, clamp=True)).marginals(), float)
    marginals /= marginals.sum(1, keepdims=True)
    weights = np.ones(layout.size) if data.step_weights() is None else data.step_weights()
    sequence, time, states = layout.sequence[visits], when[visits], marginals[visits]
    shown = (states if shown is None else shown) * weights[visits, None]
    if model.can_end:
        sequence, time, shown = _with_endings(data, weights, sequence, time, shown)
        names, dead = (*names, ENDED), np.ones(len(time))
    else:
        dead = states @ _deaths(found, data, sequence, states, follow_up is not None)
    history = _History(sequence, time, dead, limits[sequence])
    counts = history.counts(times, shown, between)

    first = np.zeros((len(data), marginals.shape[1]))
    first[layout.lengths > 0] = (marginals * weights[:, None])[layout.step == 0]

    def expected(models: Fitted) -> Float[np.ndarray, "D H names"]:
        at_risk = partial(history.at_risk, times, len(data))
        shares = expected_shares(models, data, first, times, at_risk)
        return shares @ _reading_tables(models) if readings else shares

    return _report(model, times, names, counts, uncertainty.of(expected))


def _compares_readings(model: Any, readings: bool | None) -> bool:
    has_symbols = isinstance(model.emission, Categorical)
    if readings and not has_symbols:
        raise TypeError(f"readings=True needs a Categorical, not {model.emission.describe()}.")
    if readings is None and has_symbols:
        return set(model.emission.channel_symbols()[0]) <= set(model.state_names)
    return bool(readings)


Visits = tuple[Int[np.ndarray, " V"], tuple[Hashable, ...], Float[np.ndarray, "V names"] | None]
"""The rows at which something is seen, what is counted, and what each row shows if it is known."""


def _states(model: Any, data: Sequences) -> Visits:
    rows = np.union1d(read_once(model.emission, data).seen, label_cells(data).known_rows)
    return rows.astype(int), tuple(model.state_names), None


def _readings(model: Any, data: Sequences) -> Visits:
    encoded, symbols = read_once(model.emission, data), model.emission.channel_symbols()[0]
    return encoded.seen, symbols, 1.0 * (encoded.rows[encoded.seen] == np.arange(len(symbols)))


def _reading_tables(found: Fitted) -> Float[np.ndarray, "D K V"]:
    """The probability of each reading in each state. An ending is read as itself."""
    tables = np.array([model.emission.expected_value() for model in found.each()], float)
    if found.model.can_end:
        tables = np.pad(tables, ((0, 0), (0, 1), (0, 1)))
        tables[:, -1, -1] = 1
    return tables


def _limits_of_follow_up(follow_up: Any, model: Any, count: int) -> Float[np.ndarray, " S"]:
    if follow_up is None:
        return np.full(count, np.inf)
    limits = checked_times("follow_up", follow_up, model)
    if len(limits) not in (1, count):
        raise ValueError(
            f"follow_up must be one time, or one for each of {counted(count, 'sequence')}, "
            f"got {len(limits)}."
        )
    return np.broadcast_to(limits, count)


def _are_last(sequence: Int[np.ndarray, " V"]) -> Bool[np.ndarray, " V"]:
    return np.diff(sequence, append=-1) != 0


def _deaths(
    found: Fitted, data: Sequences, sequence: np.ndarray, states: np.ndarray, every: bool
) -> Bool[np.ndarray, " K"]:
    """The absorbing states that end a sequence: most who reach them are not seen there again.

    Where sequences go on in such a state, they end for other reasons, and to keep counting only
    those that had reached it would overstate its share.
    """
    absorbing = np.all([absorbing_states(x) for x in edges_of(found, [None], data).processes()], 0)
    last = _are_last(sequence)
    again = states[np.roll(last, -1) & ~last].sum(0)
    return absorbing & (every | (again < states[last].sum(0) / 2))


def _with_endings(
    data: Sequences, weights: np.ndarray, sequence: np.ndarray, time: np.ndarray, shown: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """With a further visit, to a further state, at the step after each sequence's last."""
    ends = np.flatnonzero(_are_last(data.layout.sequence))
    ended = np.pad(weights[ends, None], ((0, 0), (shown.shape[1], 0)))
    sequence = np.append(sequence, data.layout.sequence[ends])
    time, order = np.append(time, data.layout.step[ends] + 1), np.argsort(sequence, kind="stable")
    return sequence[order], time[order], np.vstack([np.pad(shown, ((0, 0), (0, 1))), ended])[order]


class _History(NamedTuple):
    """Each visit's sequence and time. Of a last visit, the share `dead` counts until `limit`."""

    sequence: Int[np.ndarray, " V"]
    time: Float[np.ndarray, " V"]
    dead: Float[np.ndarray, " V"]
    limit: Float[np.ndarray, " V"]

    def counts(
        self, times: Float[np.ndarray, " H"], shown: Float[np.ndarray, "V names"], between: str
    ) -> Float[np.ndarray, "H names"]:
        """Each visit counts over a stretch of the times, which ends where the next begins."""
        last = _are_last(self.sequence)
        following = np.where(last, self.time, np.roll(self.time, -1))
        if between == "last":
            stop = np.where(last, self._after(times, self.time), self._from(times, following))
        else:
            stop = self._after(times, (self.time + following) / 2)
        begin = np.where(np.roll(last, 1), self._from(times, self.time), np.roll(stop, 1))
        changes = np.zeros((len(times) + 1, shown.shape[1]))
        kept = (shown * self.dead[:, None])[last]
        np.add.at(changes, begin, shown)
        np.add.at(changes, stop, -shown)
        np.add.at(changes, stop[last], kept)
        np.add.at(changes, np.maximum(stop, self._after(times, self.limit))[last], -kept)
        counts = changes.cumsum(0)[:-1]
        return np.where(counts > 1e-12 * shown.sum(), counts, 0)

    def at_risk(self, times: Float[np.ndarray, " H"], sequences: int) -> Float[np.ndarray, "H B"]:
        within_machine(f"{len(times):,} times", 8 * len(times) * sequences)
        last, place = _are_last(self.sequence), np.arange(len(times))[:, None]
        begun = place >= self._from(times, self.time[np.roll(last, 1)])
        later = self.dead[last] * (place < self._after(times, self.limit[last]))
        risk = np.zeros((len(times), sequences))
        risk[:, self.sequence[last]] = np.where(
            place < self._after(times, self.time[last]), begun, later
        )
        return risk

    # A visit's time is a sum of gaps, and so may miss a round time by a little.

    def _from(self, times: np.ndarray, moments: np.ndarray) -> np.ndarray:
        return times.searchsorted(moments - 1e-9 * self.time.max())

    def _after(self, times: np.ndarray, moments: np.ndarray) -> np.ndarray:
        return times.searchsorted(moments + 1e-9 * self.time.max(), "right")


def _report(
    model: Any,
    times: np.ndarray,
    names: tuple[Hashable, ...],
    counts: Float[np.ndarray, "H names"],
    expected: Uncertain,
) -> Report:
    at_risk, band = counts.sum(1), expected.band
    observed, means = counts / np.where(at_risk > 0, at_risk, np.nan)[:, None], expected.estimate
    columns = {"at_risk": at_risk}
    for k, name in enumerate(names):
        columns |= {f"observed_{name}": observed[:, k], f"expected_{name}": means[:, k]}
    index = pd.Index(as_labels(times, model.reads_time), name="time")
    shown = pd.DataFrame(columns, index).round(3)
    if band is not None:
        for name, ends in zip(names, np.moveaxis(band, -1, 0), strict=True):
            pairs = zip(expected.uncertainty.headings(), ends, strict=True)
            columns |= {f"expected_{name}_{heading}": end for heading, end in pairs}

    def draw(axes: Any) -> Any:
        from seqppl.drawing import _implied

        return _implied.prevalence(axes, times, names, observed, means, band, time_name(model))

    return Report(pd.DataFrame(columns, index), draw, shown, "{:.7g}")
