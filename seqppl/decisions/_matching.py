"""Match alarms to events, and choose the alarms. `worth` is what a match saves at each offset.

Some best matching never crosses itself, so alarms are taken in order of time. All that matters of
the earlier ones is their best total from the events up to each step of the next one's window.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.data._packing import Layout, round_up

_WIDE = 32  # In a wider window, a survivor for each of its steps would cost too much.
_COUNTS = 4  # The survivors that are kept there instead.


def matching_gains(
    alarms: Int[np.ndarray, " A"], events: Bool[np.ndarray, "T n"], worth: Float[np.ndarray, " W"]
) -> Float[np.ndarray, " n"]:
    """What the best matching saves, in each of n samples."""
    width = len(worth)
    best = np.zeros((width + 1, events.shape[1]))
    for alarm, gap in zip(alarms, np.diff(alarms, prepend=0), strict=True):
        best = best[np.minimum(np.arange(width + 1) + gap, width)]
        matched = np.maximum.accumulate(best[:-1] + _offers(alarm, events, worth))
        best[1:] = np.maximum(best[1:], matched)
    return best[-1]


def overlaps(
    layout: Layout,
    alarms: Bool[np.ndarray, " N"],
    events: Bool[np.ndarray, "N n"],
    worth: np.ndarray,
) -> Float[np.ndarray, "S n"]:
    """By how much each sequence's alarms save less together than each would alone."""
    lost = np.zeros((len(layout.lengths), events.shape[1]))
    for total, flags, own in zip(lost, layout.split(alarms), layout.split(events), strict=True):
        steps = np.flatnonzero(flags)
        close = np.diff(steps) < len(worth)
        if close.any():
            steps = steps[np.append(close, False) | np.append(False, close)]
            alone = sum(_offers(step, own, worth).max(0) for step in steps)
            total += alone - matching_gains(steps, own, worth)
    return lost


def _offers(
    alarm: int, events: Bool[np.ndarray, "T n"], worth: np.ndarray
) -> Float[np.ndarray, "W n"]:
    window = alarm + np.arange(len(worth)) - len(worth) // 2
    inside = (window >= 0) & (window < len(events))
    return (worth * inside)[:, None] * events.take(window, axis=0, mode="clip")


def affordable_samples(useful: int, width: int) -> int:
    """The most that `best_alarms` can search on in a few seconds, with so many useful rows."""
    operations, survivors = (2**32, width) if width <= _WIDE else (2**28, _COUNTS)
    return operations // (max(useful, 32) * survivors * width)


def best_alarms(
    useful: Int[np.ndarray, " M"],
    places: Int[np.ndarray, " N"],
    gains: Float[np.ndarray, " N"],
    worth: Float[np.ndarray, " W"],
    events: Bool[np.ndarray, "N n"] | None,
) -> Int[np.ndarray, " A"]:
    """The rows among `useful` with the greatest total gain, on the time line that `places` gives.

    Without sampled `events`, only alarms whose windows do not overlap, which is exact among those.
    """
    width, spare = len(worth), round_up(len(useful)) - len(useful)
    line = None
    if events is not None:
        line = np.zeros((round_up(int(places[-1]) + width + 1, 2), events.shape[1]), bool)
        line[places + width // 2] = events
    padded = np.pad(gains[useful], (0, spare), constant_values=-np.inf)
    origins, last = jax.device_get(
        _survivors(np.pad(places[useful], (0, spare), "edge"), padded, worth, line)
    )
    chosen = []
    while last >= 0:
        chosen.append(last)
        last = origins[last]
    return useful[chosen[::-1]]


@jax.jit
def _survivors(
    places: Int[Array, " M"],
    gains: Float[Array, " M"],
    worth: Float[Array, " W"],
    line: Array | None,
) -> tuple[Int[Array, " M"], Int[Array, ""]]:
    """Viterbi over "the latest alarm is here". Each survivor carries its matching on the samples.

    Slot 0 holds the best survivor too old to interact, and the others the latest W - 1. A search
    on samples in a wide window keeps only the best for each of the last few numbers of alarms.
    Returns each alarm's best predecessor, and the best last alarm; -1 is none.
    """
    width, samples = len(worth), 0 if line is None else line.shape[1]
    by_count = line is not None and width > _WIDE
    slots = _COUNTS if by_count else width
    far = jnp.full(slots, -width, places.dtype)

    def step(carry: tuple, m: Array) -> tuple[tuple, Array]:
        scores, owners, where, counts, tables = carry
        gaps = places[m] - where
        if line is None:
            lost, table = jnp.where(gaps < width, jnp.inf, 0), tables[0]
            origin = (scores - lost).argmax()
        else:
            offers = worth[:, None] * lax.dynamic_slice_in_dim(line, places[m], width)
            shifted = jax.vmap(lambda x, gap: x[jnp.minimum(jnp.arange(width + 1) + gap, width)])(
                tables, gaps
            )
            lost = (offers.max(0) - jnp.maximum((shifted[:, :-1] + offers).max(1), 0)).mean(1)
            origin = (scores - lost).argmax()
            table = shifted[origin].at[1:].max(lax.cummax(shifted[origin, :-1] + offers))
        score = scores[origin] - lost[origin] + gains[m]
        count = counts[origin] + 1
        if by_count:
            slot = count % slots
            wins = (count > counts[slot]) | (score > scores[slot])
            slot = jnp.where(wins & (score > -jnp.inf), slot, slots)  # Past the end is nowhere.
        else:
            slot = 1 + m % (width - 1)
            retired = jnp.where(scores[slot] > scores[0], slot, 0)
            carry = (*(x.at[0].set(x[retired]) for x in carry[:2]), *carry[2:])
        survivor = score, m, places[m], count, table - table[-1]
        scores, *rest = (
            x.at[slot].set(y, mode="drop") for x, y in zip(carry, survivor, strict=True)
        )
        return (scores - scores.max(), *rest), owners[origin]

    scores = jnp.where(jnp.arange(slots) == 0, 0, -jnp.inf).astype(gains.dtype)
    tables = jnp.zeros((slots, width + 1, samples), gains.dtype)
    start = scores, jnp.full_like(far, -1), far, jnp.zeros_like(far), tables
    (scores, owners, *_), origins = lax.scan(
        step, start, jnp.arange(len(places), dtype=places.dtype)
    )
    return origins, owners[scores.argmax()]
