"""`Sequences`: the data that every model reads."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data import _chronology, _elapsed, _entries
from seqppl.data._filling import filled_inputs, refusal
from seqppl.data._frequency import Frequency, own_frequency
from seqppl.data._from_frame import Columns, read_frame
from seqppl.data._inputs import Inputs, read_inputs
from seqppl.data._levels import Levels, levels_of
from seqppl.data._missing import MissingInput, StepRoles, missing_inputs, with_stand_ins
from seqppl.data._packing import Layout
from seqppl.data._per_sequence import checked_groups, checked_weights
from seqppl.data._sets import with_named_sets
from seqppl.data._step_index import StepIndex
from seqppl.data._values import to_numbers, to_pandas
from seqppl.runtime._arguments import counted, one_of, plain, warn

OWN_TIMES = "at own times"
"""The key under which data caches itself, as a model in continuous time has read it."""


class Sequences(StepIndex):
    """Sequences of any lengths, with observations, inputs and labels, or some of these.

    Each argument is a list with one entry per sequence; a bare array or Series is one sequence.
    Observations are `[T]` or `[T, channels]`, numbers or symbols, and NaN or None is missing.
    Labels are states, and any null is unknown. Inputs are arrays, sparse matrices, or per step a
    dict or a list of strings. `weights` says how much each sequence counts in a fit, and `groups`
    whose parameters it shares. The data is copied.

    An input may be missing at the steps where it drives nothing. For the others, `fill_inputs` is
    "previous" or "interpolate", which work within each sequence, or a dict that gives columns one
    of those, a value, or a function of the times.

    A label may be a set of states, and so may an observation for `emissions.Observed`. `sets` gives
    them names, as in `{"alive": [1, 2, 3]}`: in the labels or, without any, in the observations.

    A pandas index of dates puts the steps in order of time. Results keep the order of the rows.
    A model in continuous time reads that index, or else `times`: numbers or dates that never fall.

    >>> Sequences([[1.0, float("nan"), 3.0], [4.0]], labels=[["low", None, "high"], None])
    Sequences(2 sequences, 4 steps, 1 channel, 1 value missing, 2 steps labelled)
    """

    _earlier: np.ndarray | None = None
    """`[S, n, channels]`: the observations before each sequence, if it continues another."""
    _levels: Levels | None = None
    """Those of the observations that were ordered categoricals."""
    _frequency: Frequency | None = None
    """That of the index which gave the times."""
    _refusal: str | None = None
    """Why the rows are not even steps. It is raised for any reader but a model that reads time."""
    _warning: str | None = None
    """What those same readers are told of the gaps that were filled."""
    _filled = False
    """Whether steps that are no row of the frame fill gaps. A model that reads time drops them."""
    _timed = False
    """Whether it is as a model that reads time takes it, so that the times are part of the data."""
    _roles: StepRoles | None = None
    """Where inputs are needed, if these are steps of a stream or a forecast."""
    _interpolated = False
    """Whether an input was filled in from later steps, which a backtest refuses."""
    _shows_missing = False
    """Whether its reader takes missing features as they are, as some classifiers do."""

    def __init__(
        self,
        observations: Any = None,
        inputs: Any = None,
        labels: Any = None,
        *,
        times: Any = None,
        weights: Any = None,
        groups: Any = None,
        sets: Any = None,
        fill_inputs: Any = None,
    ) -> None:
        arguments = {"observations": observations, "inputs": inputs, "labels": labels}
        flat = isinstance(times, list | tuple) and len(times) and np.ndim(times[0]) == 0
        arguments["times"] = [times] if flat else times
        given = {k: _entries.entries_of(k, v) for k, v in arguments.items() if v is not None}
        self.layout = Layout(_entries.common_lengths(given))
        _entries.check_alignment(given)
        self._observations: np.ndarray | None = None
        self._channels: tuple[Hashable, ...] | None = None
        self._labels: np.ndarray | None = None
        self._inputs = read_inputs(given["inputs"], self.layout) if "inputs" in given else None
        self._weights = None if weights is None else checked_weights(weights, len(self))
        self._ids = None
        self._times = None
        self._groups = None if groups is None else checked_groups(groups, len(self))
        self._rows: np.ndarray | None = None
        self._cache = {}
        if "observations" in given:
            self._observations, self._channels = _entries.join_observations(given["observations"])
            self._levels = levels_of(given["observations"])
            self._times = _entries.join_indexes(given["observations"])
            self._frequency = own_frequency(
                [getattr(x, "index", None) for x in given["observations"]]
            )
        if "labels" in given:
            self._labels = _entries.join_labels(given["labels"], self.lengths)
        if sets is not None and self._labels is not None:
            self._labels = with_named_sets(self._labels, sets)
        elif sets is not None:
            self._observations = with_named_sets(self._observations, sets)
        if "times" in given:
            self._times, self._frequency = _elapsed.joined_times(given["times"], self.layout), None
        elif (order := _chronology.order_of_entries(given, self.layout)) is not None:
            vars(self).update(self._taken(order), _listed=self.layout.step[order])
        self._fill(fill_inputs)
        self._protect()

    @classmethod
    def from_frame(
        cls,
        frame: Any,
        *,
        observations: Any = None,
        inputs: Any = None,
        labels: Any = None,
        by: Any = None,
        time: Any = None,
        group: Any = None,
        weights: Any = None,
        gaps: str = "fill",
        sets: Any = None,
        fill_inputs: Any = None,
    ) -> "Sequences":
        """Read a pandas or Polars frame with one row per step. The arguments are column names.

        `by` tells sequences apart; they keep the order in which they first appear. `time` orders
        the steps. `group` says whose parameters a sequence shares, and `weights` how much it counts
        in a fit. `sets` and `fill_inputs` are as in `Sequences`, and the second also serves gaps.
        With `gaps="fill"` the times must lie on a regular grid or a calendar, such as business
        days, and each time that is skipped becomes a step with nothing observed. With
        `gaps="ignore"` each row is one step. A model refuses uneven or repeated times when it reads
        them, unless it is in continuous time: that takes each row at its own time.

        >>> frame = pd.DataFrame({"year": [2003, 2000, 2001], "count": [7, 4, 5]})
        >>> Sequences.from_frame(frame, observations="count", time="year").observations
        [array([ 4.,  5., nan,  7.])]
        """
        one_of("gaps", gaps, ("fill", "ignore"))
        columns = Columns(observations, inputs, labels, by, time, group, weights)
        data = read_frame(cls, to_pandas(frame), columns, gaps == "fill", sets)
        data._fill(fill_inputs)
        return data

    @property
    def observations(self) -> list[np.ndarray] | None:
        """One array per sequence: `[T]` for one channel, and `[T, channels]` for several."""
        if (rows := self._observations) is None:
            return None
        self._warn_of_spacing()
        return self._split(rows[:, 0] if rows.shape[1] == 1 else rows)

    @property
    def labels(self) -> list[np.ndarray] | None:
        """One array per sequence, null where the label is unknown."""
        if self._labels is None:
            return None
        self._warn_of_spacing()
        return self._split(self._labels)

    @property
    def inputs(self) -> list[list[dict[Hashable, float]]] | None:
        """One list per sequence, with each step's features by name."""
        if self._inputs is None:
            return None
        self._warn_of_spacing()
        inputs = self._inputs if self._listed is None else self._inputs.rows(self._row_order())
        return self.layout.split(inputs.as_dicts())  # type: ignore[arg-type, return-value]

    def to_frame(self) -> pd.DataFrame:
        """One row per step: ids, time, observations and label."""
        columns: dict[Hashable, Any] = {}
        if self._observations is not None:
            columns.update(zip(self.channel_names(), self._observations.T, strict=True))
        labels: Any = {} if self._labels is None else {"label": self._labels.copy()}
        return self._step_frame(columns, labels)

    def __repr__(self) -> str:
        facts = [counted(len(self), "sequence"), counted(self.layout.size, "step")]
        if self._refusal:
            facts[-1] += " at uneven times"
        if self._observations is not None:
            facts.append(counted(self._observations.shape[1], "channel"))
            if missing := pd.isna(self._observations).sum():
                facts.append(f"{counted(missing, 'value')} missing")
        if self._inputs is not None:
            absent = sum(len(x.rows) for x in self.missing_inputs())
            facts.append("with inputs" + f" ({absent:,} missing)" * bool(absent))
        if self._labels is not None:
            facts.append(f"{counted(pd.notna(self._labels).sum(), 'step')} labelled")
        return f"Sequences({', '.join(facts)})"

    def _warn_of_spacing(self) -> None:
        """Plain arrays lose the times, so whatever reads them next takes them for even steps."""
        if self._warning:
            warn(self._warning)
            self._warning = None
        elif self._refusal and not self._timed and OWN_TIMES not in (x[0] for x in self._cache):
            warn(f"These arrays are the rows as they stand, and not even steps. {self._refusal}")

    def cells(self) -> np.ndarray:
        """The observations as rows `[N, channels]`, which may hold symbols."""
        if self._observations is None:
            raise ValueError("This model needs observations, and the data has none.")
        return self._observations

    def _features(self, missing: bool = False) -> Inputs:
        """For a reader that needs every input at every step, unless it takes `missing` ones."""
        if self._inputs is None:
            raise ValueError(
                "This model needs inputs, and the data has none. Give Sequences inputs=, or make "
                "them from the observations with seqppl.features.extract."
            )
        for absent in () if missing or self._shows_missing else self.missing_inputs()[:1]:
            raise ValueError(
                refusal(self, absent, absent.mask(self.layout.size), "this model needs")
            )
        return self._inputs

    def missing_inputs(self) -> list[MissingInput]:
        """Each input that is missing somewhere, with its `name` and those `rows`."""
        if (inputs := self._inputs) is None:
            return []
        return self.cached("missing inputs", lambda: missing_inputs(inputs))

    def _with_stand_ins(self) -> Inputs:
        """The inputs, with values that must never count in place of the missing ones."""
        lacking = self.missing_inputs()
        return self.cached("stand-ins", lambda: with_stand_ins(self._features(True), lacking))

    def _fill(self, rule: Any) -> None:
        if rule is not None:
            for missing in self.missing_inputs():
                own = rule.get(missing.name) if isinstance(rule, Mapping) else rule
                if isinstance(own, str) and own == "interpolate":
                    self._interpolated = True
            self._inputs, self._cache = filled_inputs(self, rule), {}

    def _only(self, sequences: Int[np.ndarray, " n"], lengths: Any = None) -> "Sequences":
        """Some of the sequences, cut to `lengths` if these are given."""
        layout = Layout(self.lengths[sequences] if lengths is None else lengths)
        rows = self.layout.starts[sequences][layout.sequence] + layout.step
        parts = {
            k: x.take(sequences, 0)
            for k in ("_weights", "_groups")
            if (x := getattr(self, k)) is not None
        }
        ids = None if self._ids is None else self._ids.take(sequences).reset_index(drop=True)
        return self._with(layout=layout, _ids=ids, **parts, **self._taken(rows))

    def _taken(self, rows: Int[np.ndarray, " n"]) -> dict[str, Any]:
        """The attributes that have a value for each step, at these rows."""
        names = "_observations", "_labels", "_rows", "_listed"
        parts = {k: x.take(rows, 0) for k in names if (x := getattr(self, k)) is not None}
        times = None if self._times is None else self._times.take(rows).reset_index(drop=True)
        return parts | {"_times": times, "_inputs": self._inputs and self._inputs.rows(rows)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._protect()

    def _protect(self) -> None:
        """What is cached would not follow a change to these."""
        for cells in (self._observations, self._labels):
            if cells is not None:
                cells.flags.writeable = False

    def channel_names(self) -> tuple[Hashable, ...]:
        """The names of the observations' columns. Unnamed ones are numbered."""
        count = self.cells().shape[1]
        numbered = tuple(f"observation_{d}" for d in range(count))
        return self._channels or (("observation",) if count == 1 else numbered)

    def levels(self, column: int) -> tuple[Hashable, ...] | None:
        """If that column of the observations was an ordered categorical, its categories."""
        return self._levels[column] if column < len(self._levels or ()) else None  # type: ignore[index]

    def numbers(self) -> Float[np.ndarray, "N D"]:
        """The observations as rows of numbers, with NaN where they are missing."""
        advice = "A missing value is NaN or blank; for symbols, use the Categorical family."
        columns = [
            to_numbers(column, lambda row, d=d: self.locate(row, d), advice)  # type: ignore[misc]
            for d, column in enumerate(self.cells().T)
        ]
        return np.stack(columns, axis=1)

    def locate(self, row: int, channel: int | None = None) -> str:
        """Where a row lies, in words for an error message."""
        sequence, step = self.layout.sequence[row], self.layout.step[row]
        ids = [sequence] if self._ids is None else self._ids.iloc[sequence]
        details = [] if self._times is None else [f"{self._times.name} {self._times.iloc[row]}"]
        if self._rows is not None and self._rows[row] is not None:
            details.append(f"row {self._rows[row]}")
        if channel is not None and (self._channels or self.cells().shape[1] > 1):
            details.append(f"column {self._channels[channel] if self._channels else channel!r}")
        place = f"sequence {', '.join(repr(plain(x)) for x in ids)}, step {step}"
        return place + (f" ({', '.join(details)})" if details else "")
