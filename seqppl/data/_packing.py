"""Ragged sequences packed end to end into lanes, in one of a few shapes."""

import heapq
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int, Shaped

from seqppl.chain._lanes import Steps
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import over_lanes, own_devices
from seqppl.runtime._machine import require_unforked

_MOST_LANES = 1024  # One step of this many lanes still fits in a core's cache.
_FEWEST_STEPS = 128


class Shared(NamedTuple):
    """Among a part's inputs, something that is the same at every step, and so has no lanes."""

    value: Any


class Layout:
    """Converts between rows, `[N, ...]` in the order of the data, and lanes, `[T, ..., B]`.

    With `apart`, each sequence has a lane to itself. With `groups`, no two groups share one.
    The lanes are sharded over the devices that were chosen when the layout was made.
    """

    devices: tuple[Any, ...] = ()

    def __init__(
        self,
        lengths: Int[np.ndarray, " S"],
        apart: bool = False,
        groups: Int[np.ndarray, " S"] | None = None,
    ) -> None:
        self.lengths, self.apart, self.groups = lengths, apart, groups
        self.ends = np.cumsum(lengths)
        self.starts = self.ends - lengths
        self.size, self.devices = int(lengths.sum()), own_devices()

    def __reduce__(self) -> tuple:
        return Layout, (self.lengths, self.apart, self.groups)

    def _rounded(self, lanes: int, bits: int) -> int:
        count = len(self.devices) or 1
        return -(-round_up(max(lanes, 1), bits) // count) * count

    @cached_property
    def sequence(self) -> Int[np.ndarray, " N"]:
        return np.repeat(np.arange(len(self.lengths)), self.lengths)

    @cached_property
    def step(self) -> Int[np.ndarray, " N"]:
        return np.arange(self.size) - self.starts[self.sequence]

    @cached_property
    def _places(self) -> tuple[int, int, Int[np.ndarray, " N"]]:
        """T, B, and each row's place in `[B * T]`. The longest left takes the emptiest lane."""
        # Small data is padded generously, since compiling costs far more than the padding.
        bits = 0 if self.size <= 2**10 else 2 if self.size <= 2**16 else 3
        if self.apart:
            length = round_up(max(int(self.lengths.max(initial=0)), 8), bits)
            return (
                length,
                self._rounded(len(self.lengths), bits),
                self.sequence * length + self.step,
            )
        if self.groups is not None:
            return self._places_by_group(self.groups)
        longest = max(int(self.lengths.max(initial=0)), _FEWEST_STEPS)
        most = _MOST_LANES * (len(self.devices) or 1)
        width = self._rounded(min(round(self.size / longest), most), bits)
        loads = [(0, lane) for lane in range(width)]
        offsets, lanes = np.zeros((2, len(self.lengths)), int)
        for i in np.argsort(-self.lengths, kind="stable").tolist():
            offsets[i], lanes[i] = load, lane = loads[0]
            heapq.heapreplace(loads, (load + int(self.lengths[i]), lane))
        length = round_up(max(max(loads)[0], _FEWEST_STEPS), bits)
        return length, width, (lanes * length + offsets)[self.sequence] + self.step

    def _places_by_group(self, groups: np.ndarray) -> tuple[int, int, Int[np.ndarray, " N"]]:
        """A group opens a new lane when its emptiest has no room."""
        length, width = round_up(max(int(self.lengths.max(initial=0)), 8), 2), 0
        loads: dict[int, list[tuple[int, int]]] = {}
        offsets, lanes = np.zeros((2, len(self.lengths)), int)
        for i in np.argsort(-self.lengths, kind="stable").tolist():
            own, size = loads.setdefault(groups[i], []), int(self.lengths[i])
            if not own or own[0][0] + size > length:
                heapq.heappush(own, (0, width))
                width += 1
            offsets[i], lanes[i] = load, lane = own[0]
            heapq.heapreplace(own, (load + size, lane))
        places = (lanes * length + offsets)[self.sequence] + self.step
        return length, self._rounded(width, 2), places

    @cached_property
    def lane_groups(self) -> Int[np.ndarray, " B"]:
        assert self.groups is not None
        length, width, places = self._places
        groups = np.zeros(width, np.int32)
        groups[places // length] = self.groups[self.sequence]
        return groups

    @cached_property
    def _time_major(self) -> Int[np.ndarray, " N"]:
        length, width, places = self._places
        return places % length * width + places // length

    @cached_property
    def _in_order(self) -> bool:
        """Whether the rows lie in one lane, as they came."""
        return self.width == 1 and bool((self._places[2] == np.arange(self.size)).all())

    @cached_property
    def _slices(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), self.ends.tolist()))

    @cached_property
    def lanes(self) -> Int[np.ndarray, " S"]:
        """The lane that holds each sequence, and 0 for an empty one."""
        lanes, filled = np.zeros(len(self.lengths), int), self.lengths > 0
        lanes[filled] = self._places[2][self.starts[filled]] // self.length
        return lanes

    @property
    def length(self) -> int:
        """T, the number of steps in each lane."""
        return self._places[0]

    @property
    def width(self) -> int:
        """B, the number of lanes."""
        return self._places[1]

    @property
    def cells(self) -> int:
        """T times B."""
        return self._places[0] * self._places[1]

    @cached_property
    def steps(self) -> Steps:
        first, last = self.step == 0, self.step == self.lengths[self.sequence] - 1
        real = np.ones(self.size, bool)
        return Steps(self.pack(first, True), self.pack(last, True), self.pack(real, False))

    def pack(
        self, rows: Shaped[np.ndarray, "N *shape"], padding: Any, lead: bool = False
    ) -> Shaped[Array, "..."]:
        """Rows as `[T, ..., B]` or, with `lead`, as `[..., T, B]`."""
        length, width, places = self._places
        dtype = jax.dtypes.canonicalize_dtype(rows.dtype)
        cells = np.full((width * length, *rows.shape[1:]), padding, dtype)
        cells[places] = rows
        lanes = np.moveaxis(cells.reshape(width, length, *rows.shape[1:]), 0, -1)
        return self.placed(np.moveaxis(lanes, 0, -2) if lead else lanes)

    def placed(self, lanes: Shaped[np.ndarray, "*shape B"]) -> Shaped[Array, "*shape B"]:
        """On the devices, each of which takes some of the lanes."""
        require_unforked()
        lanes = np.ascontiguousarray(lanes, jax.dtypes.canonicalize_dtype(lanes.dtype))
        with jax.core.eval_context():  # Inside a caller's jit, the result would be a tracer.
            return jax.device_put(lanes, over_lanes(self.devices, lanes.ndim))

    def unpack(self, lanes: Shaped[Array, "..."], lead: int = 0) -> Shaped[np.ndarray, "..."]:
        """`[T, ..., B]` as rows. The first `lead` axes, if any, stay in front."""
        if self._in_order:
            return np.array(np.asarray(lanes)[(slice(None),) * lead + (slice(self.size), ..., 0)])
        if lanes.ndim == 2:
            return np.asarray(lanes).take(self._time_major, mode="clip")
        cells = np.asarray(_lane_by_lane(lanes, lead))
        return cells.take(self._places[2], axis=lead, mode="clip")

    def split(self, rows: Shaped[np.ndarray, "N *shape"]) -> list[np.ndarray]:
        return list(map(rows.__getitem__, self._slices))

    def shifted(
        self, rows: Shaped[np.ndarray, " N"], by: int, before: Any, after: Any
    ) -> np.ndarray:
        """For each row, the one `by` steps on, or `before` or `after` outside its sequence."""
        step = self.step + by
        inside = np.where(step < self.lengths[self.sequence], np.roll(rows, -by), after)
        return np.where(step < 0, before, inside)

    def totals(self, rows: Shaped[np.ndarray, "N *shape"]) -> Float[np.ndarray, "S *shape"]:
        """Each sequence's sum, in float64."""
        totals, filled = np.zeros((len(self.lengths), *rows.shape[1:])), self.lengths > 0
        if self.size:
            totals[filled] = np.add.reduceat(rows, self.starts[filled], dtype=float)
        return totals

    def unpack_ends(
        self, lanes: Shaped[Array, "T *shape B"], empty: Any
    ) -> Shaped[np.ndarray, "S *shape"]:
        """The row at each sequence's last step, or `empty` if it has none."""
        last = np.full((len(self.lengths), *lanes.shape[1:-1]), empty, lanes.dtype)
        lane, t = np.divmod(self._places[2][self.ends[self.lengths > 0] - 1], self._places[0])
        last[self.lengths > 0] = np.asarray(lanes)[t, ..., lane]
        return last

    def running(self, rows: Float[np.ndarray, "N *shape"]) -> Float[np.ndarray, "N *shape"]:
        """The sum of each sequence's finite values up to and including each row, in float64."""
        sums = np.cumsum(rows, axis=0, dtype=float)
        first = self.starts[self.sequence]
        return sums - sums[first] + rows[first]


@partial(compiled, static_argnums=1)
def _lane_by_lane(lanes: Array, lead: int) -> Array:
    return jax.lax.collapse(jax.numpy.moveaxis(lanes, -1, lead), lead, lead + 2)


def round_up(size: int, bits: int = 0) -> int:
    """The least of `2 ** bits` sizes per doubling that holds `size`."""
    unit = 1 << max((size - 1).bit_length() - 1 - bits, 0)
    return -(-size // unit) * unit
