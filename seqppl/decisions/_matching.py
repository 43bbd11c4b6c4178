"""Match alarms to events, and choose the alarms. `worth` is what a match saves at each offset.

Some best matching never crosses itself, so alarms are taken in order of time. All that matters of
the earlier ones is their best total from the events up to each step of the next one's window.
"""

from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from seqppl.data._packing import round_up
from seqppl.runtime._compiled import compiled

Totals = Float[np.ndarray, "W+1 n"]
"""In each sample, the most that some alarms save on the events before each step of a window."""


def matching_gains(
    alarms: Int[np.ndarray, " A"], events: Bool[np.ndarray, "T n"], worth: Float[np.ndarray, " W"]
) -> Float[np.ndarray, " n"]:
    """What the best matching saves, in each of n samples."""
    best = np.zeros((len(worth) + 1, events.shape[1]))
    for alarm, gap in zip(alarms, np.diff(alarms, prepend=0), strict=True):
        best = matched(shifted(best, gap), offers_at(alarm, events, worth))
    return best[-1]


def matched_events(
    alarms: Int[np.ndarray, " A"], events: Int[np.ndarray, " E"], worth: Float[np.ndarray, " W"]
) -> Int[np.ndarray, " A"]:
    """Each alarm's position among `events` in the best matching, or -1. Both are sorted steps."""
    radius, savings = len(worth) // 2, worth.tolist()
    lows, highs = np.searchsorted(events, [alarms - radius, alarms + radius + 1]).tolist()
    steps, found = events.tolist(), np.full(len(alarms), -1)
    # best[j] is what the alarms so far can save on the first j events, with its last pair. A pair
    # links to the one before it. The list ends at the last event that any of them reaches.
    best: list[tuple[float, Any]] = [(0.0, None)]
    for i, (alarm, low, high) in enumerate(zip(alarms.tolist(), lows, highs, strict=True)):
        best += best[-1:] * (high + 1 - len(best))
        for j, (saved, pair) in enumerate(best[low:high], low):
            taken = saved + savings[steps[j] - alarm + radius], (i, j, pair)
            best[j + 1] = max(best[j], best[j + 1], taken, key=itemgetter(0))
    pair = best[-1][1]
    while pair is not None:
        i, found[i], pair = pair
    return found


def shifted(totals: Totals, steps: int) -> Totals:
    """For the window of an alarm so many steps later."""
    return totals.take(np.arange(len(totals)) + steps, axis=0, mode="clip")


def matched(totals: Totals, offers: Float[np.ndarray, "W n"]) -> Totals:
    """With one more alarm, which `offers` so much for each step of its window."""
    taken = np.maximum.accumulate(totals[:-1] + offers)
    return np.vstack([totals[:1], np.maximum(totals[1:], taken)])


def overlap(
    alarms: Int[np.ndarray, " A"], events: Bool[np.ndarray, "T n"], worth: Float[np.ndarray, " W"]
) -> Float[np.ndarray, " n"]:
    """By how much the alarms save less together than each would alone."""
    alone = sum(offers_at(alarm, events, worth).max(0) for alarm in alarms)
    return alone - matching_gains(alarms, events, worth)


def offers_at(
    alarm: int, events: Bool[np.ndarray, "T n"], worth: np.ndarray
) -> Float[np.ndarray, "W n"]:
    window = alarm + np.arange(len(worth)) - len(worth) // 2
    inside = (window >= 0) & (window < len(events))
    return (worth * inside)[:, None] * events.take(window, axis=0, mode="clip")


def best_alarms(
    places: Int[np.ndarray, " M"],
    gains: Float[np.ndarray, " M"],
    worth: Float[np.ndarray, " W"],
    events: Bool[np.ndarray, "T n"] | None,
) -> Int[np.ndarray, " A"]:
    """The positions among `places` of the alarms with the greatest total gain.

    Without sampled `events`, only alarms whose windows do not overlap, which is exact among those.
    The events must cover every window.
    """
    padded = (np.pad(x, (0, round_up(len(x)) - len(x))) for x in (places, gains))
    origins, last = jax.device_get(_survivors(*padded, np.int32(len(places)), worth, events))
    chosen = []
    while last >= 0:
        place, kind = divmod(last, origins.shape[1])
        chosen.append(place)
        last = origins[place, kind]
    return np.array(chosen[::-1], int)


@compiled
def _survivors(
    places: Int[Array, " M"],
    gains: Float[Array, " M"],
    count: Int[Array, ""],
    worth: Float[Array, " W"],
    line: Array | None,
) -> tuple[Int[Array, "M kinds"], Int[Array, ""]]:
    """Viterbi over "the latest alarm is here". Each survivor carries its matching on the samples.

    With samples, a place has two survivors. One has the past that is best if no alarm follows, and
    the other the past that is best if later alarms take all the later events. The first slots hold
    the best survivor too old to interact, and the others those of the latest W - 1 places. Returns
    the predecessor of each survivor and the best last one, as flat positions; -1 is none.
    """
    width, samples = len(worth), 0 if line is None else line.shape[1]
    kinds = np.arange(1 if line is None else 2, dtype=np.int32)
    far = jnp.full(width * len(kinds), -width, places.dtype)

    def step(m: Array, carry: tuple) -> tuple:
        scores, owners, where, tables, origins = carry
        gaps = places[m] - where
        if line is None:
            lost, table = jnp.where(gaps < width, jnp.inf, 0), tables[:1]
            origin = (scores - lost).argmax(keepdims=True)
        else:
            offers = worth[:, None] * lax.dynamic_slice_in_dim(line, places[m] - width // 2, width)
            shifted = jax.vmap(lambda x, gap: x[jnp.minimum(jnp.arange(width + 1) + gap, width)])(
                tables, gaps
            )
            taken, half = shifted[:, :-1] + offers, width // 2 + 1
            lost = (offers.max(0) - jnp.maximum(taken.max(1), 0)).mean(1)
            so_far = jnp.maximum(taken[:, :half].max(1), shifted[:, half]).mean(1)
            origin = jnp.stack([scores - lost, scores + so_far]).argmax(1)
            table = shifted[origin].at[:, 1:].max(lax.cummax(shifted[origin, :-1] + offers, 1))
        score = scores[origin] - lost[origin] + gains[m]
        slots = len(kinds) * (1 + m % (width - 1)) + kinds
        retired = jnp.where(scores[slots[0]] > scores[0], slots[0], 0)
        scores = scores.at[0].set(scores[retired]).at[slots].set(score)
        return (
            scores - scores.max(),
            owners.at[0].set(owners[retired]).at[slots].set(len(kinds) * m + kinds),
            where.at[slots].set(places[m]),
            tables.at[slots].set(table - table[:, -1:]),
            origins.at[m].set(owners[origin]),
        )

    scores = jnp.where(jnp.arange(len(far)) == 0, 0, -jnp.inf).astype(gains.dtype)
    tables = jnp.zeros((len(far), width + 1, samples), gains.dtype)
    origins = jnp.zeros((len(places), len(kinds)), places.dtype)
    start = scores, jnp.full_like(far, -1), far, tables, origins
    scores, owners, *_, origins = lax.fori_loop(jnp.int32(0), count, step, start)
    return origins, owners[scores.argmax()]
