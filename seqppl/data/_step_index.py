"""`StepIndex`: which sequence, time and row each step has, whatever the steps hold."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from typing import Any, Self, TypeVar

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float, Int

from seqppl.data import _elapsed, _frames
from seqppl.data._packing import Layout
from seqppl.data._values import to_codes
from seqppl.runtime._devices import own_devices

Value = TypeVar("Value")


class StepIndex(ABC):
    """The base of `Sequences`. Steps lie end to end, and in order of time within each sequence."""

    layout: Layout
    _ids: pd.DataFrame | None
    _times: pd.Series | None
    _weights: Float[np.ndarray, " S"] | None
    _groups: np.ndarray | None
    _cache: dict[Any, Any]
    _listed: Int[np.ndarray, " N"] | None = None
    """Each step's position in its sequence as the user listed it, unless that was by time."""

    @abstractmethod
    def locate(self, row: int, channel: int | None = None) -> str:
        """Where a row lies, in words for an error message."""

    @property
    def lengths(self) -> Int[np.ndarray, " S"]:
        """The number of steps in each sequence."""
        return self.layout.lengths.copy()

    def __len__(self) -> int:
        return len(self.layout.lengths)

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

    def cached(self, key: Hashable, make: Callable[[], Value], version: Any = None) -> Value:
        """Encode and pack once for each way of reading. A new `version` replaces the old."""
        key = key, jax.dtypes.canonicalize_dtype(float)
        entry = self._cache.get(key)
        if entry is None or entry[0] != version:
            with jax.core.eval_context():  # Inside a caller's jit, it would keep a tracer.
                self._cache[key] = entry = version, make()
        return entry[1]

    def _with(self, **changes: Any) -> Self:
        changed = object.__new__(type(self))
        vars(changed).update(vars(self) | changes, _cache={})
        return changed

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_cache": {}}

    # The user's order of the rows.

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

    # Results as frames.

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

    # Other ways to pack the same steps.

    def _placed(self) -> Self:
        """The same data, packed for the devices that are chosen now."""
        old, devices = self.layout, own_devices()
        if old.devices == devices:
            return self
        layout = Layout(old.lengths, old.apart, old.groups)
        return self.cached("placed", lambda: self._with(layout=layout), devices)

    def _apart(self) -> Self:
        """The same data, packed one sequence to a lane."""
        if self.layout.apart:
            return self
        return self.cached("apart", lambda: self._with(layout=Layout(self.lengths, apart=True)))

    def _by_group(self) -> tuple[Self, tuple[Hashable, ...]]:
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
