"""`Sequences`: the data that every model reads."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, TypeVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data import _chronology, _elapsed, _entries, _frames
from seqppl.data._filling import filled_inputs, refusal
from seqppl.data._frequency import Frequency, own_frequency
from seqppl.data._inputs import Inputs, read_inputs
from seqppl.data._levels import Levels, levels_of
from seqppl.data._missing import MissingInput, StepRoles, missing_inputs, with_stand_ins
from seqppl.data._packing import Layout
from seqppl.data._per_sequence import checked_groups, checked_weights, one_each
from seqppl.data._sets import with_named_sets
from seqppl.data._values import to_array, to_codes, to_numbers, to_pandas
from seqppl.runtime._arguments import counted, one_of, plain, warn
from seqppl.runtime._devices import own_devices

Value = TypeVar("Value")

OWN_TIMES = "at own times"
"""The key under which data caches itself, as a model in continuous time has read it."""


class Sequences:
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
    _listed: Int[np.ndarray, " N"] | None = None
    """Each step's position in its sequence as the user listed it, unless that was by time."""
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
        self._ids: pd.DataFrame | None = None
        self._times: pd.Series | None = None
        self._groups = None if groups is None else checked_groups(groups, len(self))
        self._rows: np.ndarray | None = None
        self._cache: dict[Any, Any] = {}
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
        With `gaps="fill"` the times must lie on a regular grid, and each time that is skipped
        becomes a step with nothing observed. With `gaps="ignore"` each row is one step. A model
        refuses uneven or repeated times when it reads them, unless it is in continuous time: that
        takes each row at its own time, and fills nothing.

        >>> frame = pd.DataFrame({"year": [2003, 2000, 2001], "count": [7, 4, 5]})
        >>> Sequences.from_frame(frame, observations="count", time="year").observations
        [array([ 4.,  5., nan,  7.])]
        """
        one_of("gaps", gaps, ("fill", "ignore"))
        frame = to_pandas(frame)
        seen = _frames.select(frame, observations, "observations")
        driving = _frames.select(frame, inputs, "inputs")
        known = _frames.select_one(frame, labels, "labels")
        groups = _frames.select_one(frame, group, "group")
        ids, times = _frames.select(frame, by, "by"), _frames.select_one(frame, time, "time")
        ordered = _frames.steps_of(frame, ids, times, gaps == "fill")
        layout = Layout(ordered.lengths)

        def whole(columns: pd.DataFrame | None) -> list[np.ndarray] | None:
            return None if columns is None else [to_array(ordered.take(columns))]

        steps = None if driving is None or seen is not None or known is not None else ordered.source
        data = cls(whole(seen), None if steps is None else [steps], whole(known), sets=sets)
        data.layout = layout
        if driving is not None:
            data._inputs = read_inputs([ordered.take(driving)], layout)
        data._channels = None if seen is None else tuple(seen.columns)
        data._levels = None if seen is None else levels_of([seen])
        data._ids, data._times = ordered.ids, ordered.times
        data._listed, data._frequency = ordered.listed, ordered.frequency
        data._refusal, data._warning = ordered.refusal, ordered.warning
        data._filled = bool((ordered.source < 0).any())
        data._rows = np.append(frame.index.to_numpy(object), [None])[ordered.source]
        if groups is not None:
            data._groups = one_each(data, groups, "group", ordered.source)
        if (amounts := _frames.select_one(frame, weights, "weights")) is not None:
            each = one_each(data, amounts, "weight", ordered.source)
            data._weights = checked_weights(each, len(data))
        data._fill(fill_inputs)
        return data

    @property
    def lengths(self) -> Int[np.ndarray, " S"]:
        """The number of steps in each sequence."""
        return self.layout.lengths.copy()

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

    def __len__(self) -> int:
        return len(self.layout.lengths)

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

    def _row_order(self) -> Int[np.ndarray, " N"]:
        """The steps, in the order in which the user listed them."""
        layout = self.layout
        return np.lexsort((layout.step if self._listed is None else self._listed, layout.sequence))

    def _as_listed(self, steps: np.ndarray) -> np.ndarray:
        """A value for each step, in the user's order. Inside, steps are always in order of time."""
        return steps if self._listed is None else steps[self._row_order()]

    def _in_time(self, rows: np.ndarray) -> np.ndarray:
        """The reverse of `_as_listed`."""
        return rows if self._listed is None else rows[self._row_order().argsort()]

    def _split(self, steps: np.ndarray) -> list[np.ndarray]:
        """A result for the user: by sequence, and as listed."""
        return self.layout.split(self._as_listed(steps))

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

    def step_weights(self) -> Float[np.ndarray, " N"] | None:
        """Each row's weight, which is its sequence's."""
        return None if self._weights is None else self._weights[self.layout.sequence]

    def elapsed(self, unit: Any = None) -> Float[np.ndarray, " N"]:
        """Each row's time since the one before, or 0 for a first. Dates need a `unit`."""

        def make() -> Float[np.ndarray, " N"]:
            found = _elapsed.elapsed_times(self._times, self.layout, unit, self.locate)
            found.flags.writeable = False
            return found

        return self.cached(("elapsed", unit), make)

    def _with(self, **changes: Any) -> "Sequences":
        changed = object.__new__(type(self))
        vars(changed).update(vars(self) | changes, _cache={})
        return changed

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

    def _placed(self) -> "Sequences":
        """The same data, packed for the devices that are chosen now."""
        old, devices = self.layout, own_devices()
        if old.devices == devices:
            return self
        layout = Layout(old.lengths, old.apart, old.groups)
        return self.cached("placed", lambda: self._with(layout=layout), devices)

    def _apart(self) -> "Sequences":
        """The same data, packed one sequence to a lane."""
        if self.layout.apart:
            return self
        return self.cached("apart", lambda: self._with(layout=Layout(self.lengths, apart=True)))

    def _by_group(self) -> tuple["Sequences", tuple[Hashable, ...]]:
        """The same data, packed so that a lane holds one group; and the groups' names."""
        if self._groups is None:
            raise ValueError(
                "Parameters vary by group, and the data has no groups. Give from_frame group=, or "
                "Sequences groups=."
            )
        codes, names = to_codes(self._groups)
        if self.layout.groups is not None:
            return self, names
        layout = Layout(self.lengths, groups=codes)
        return self.cached("by group", lambda: self._with(layout=layout)), names

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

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

    def cached(self, key: Hashable, make: Callable[[], Value], version: Any = None) -> Value:
        """Encode and pack once for each way of reading. A new `version` replaces the old."""
        key = key, jax.dtypes.canonicalize_dtype(float)
        entry = self._cache.get(key)
        if entry is None or entry[0] != version:
            with jax.core.eval_context():  # Inside a caller's jit, it would keep a tracer.
                self._cache[key] = entry = version, make()
        return entry[1]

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

    def _sequence_frame(self, *columns: dict[Hashable, Any]) -> pd.DataFrame:
        """A tidy frame with one row per sequence."""
        return _frames.tidy(self._id_columns(np.arange(len(self))), *columns)

    def _step_frame(self, *columns: dict[Hashable, Any]) -> pd.DataFrame:
        """A tidy frame with one row per step, as listed."""
        times = self._times
        when = {"step": self._in_time(self.layout.step)} if times is None else {times.name: times}
        frame = _frames.tidy(self._id_columns(self.layout.sequence), when, *columns)
        if self._listed is None:
            return frame
        return frame.take(self._row_order()).reset_index(drop=True)

    def _id_columns(self, sequences: Int[np.ndarray, " N"]) -> dict[Hashable, Any]:
        if self._ids is None:
            return {"sequence": sequences}
        return dict(self._ids.iloc[sequences].reset_index(drop=True).items())
