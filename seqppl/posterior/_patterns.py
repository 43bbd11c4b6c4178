"""The posterior of a change time, of a span, and of the number of segments. Exact on mixtures."""

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import round_up
from seqppl.data._segments import Onsets
from seqppl.data._sequences import Sequences
from seqppl.posterior import _queries
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import within_memory

_NEGLIGIBLE = 1e-9


def change_times(
    mixture: ChainMixture, state: int, data: Sequences
) -> list[Float[np.ndarray, " T+1"]]:
    """In the order of the rows of `data`."""
    first, not_yet = mixture.average(_queries.first_visit, state).T
    parts = zip(data._split(first), mixture.layout.split(not_yet), strict=True)
    return [np.append(own, never[-1:] if len(own) else [1]) for own, never in parts]


def stays_within(
    mixture: ChainMixture, allowed: Bool[np.ndarray, "N M K"]
) -> Float[np.ndarray, "S M"]:
    """For each of M masks, the probability that a sequence's path keeps to it."""
    layout = mixture.layout
    kept = mixture.packed(_queries.stays_within, layout.pack(allowed, True), width=allowed.shape[1])
    return layout.unpack_ends(kept, 1).astype(float).clip(0, 1)


def entity_masks(onsets: Onsets, length: int, start: int, stop: int) -> Bool[np.ndarray, "T 4 K"]:
    """Masks with no path in common, for the paths in which an entity runs from `start` to `stop`.

    At each end, either the entity's own tag marks the boundary or its neighbour must not join it.
    """
    masks = np.ones((length, 2, 2, len(onsets.inside)), bool)
    masks[start:stop] = onsets.inside
    masks[start : stop - 1] &= onsets.open
    masks[start + 1 : stop] &= onsets.continues
    masks[start, 0] &= ~onsets.continues
    masks[start, 1] &= onsets.continues
    masks[max(start - 1, 0) : start, 1] = ~onsets.open
    masks[stop - 1, :, 0] &= ~onsets.open
    masks[stop - 1, :, 1] &= onsets.open
    masks[stop : stop + 1, :, 1] = ~onsets.continues
    return masks.reshape(length, 4, -1)


def segment_counts(
    mixture: ChainMixture, kind_of: Int[np.ndarray, " K"], onsets: Onsets
) -> list[np.ndarray]:
    """The distribution of the count, in bins that double until the last holds next to nothing."""
    layout, bins = mixture.layout, _likely_bins(mixture, kind_of, onsets)
    pairs = layout.width * mixture.num_transitions
    while True:
        within_memory(f"Counting up to {bins:,} segments", bins * max(4 * layout.cells, pairs))
        lanes = mixture.packed(_queries.segment_counts, kind_of, *onsets, bins=bins, width=bins)
        counts = layout.unpack_ends(lanes, np.arange(bins) == 0).astype(float)
        if bins > layout.lengths.max(initial=0) or counts[:, -1].max() < _NEGLIGIBLE:
            counts /= counts.sum(1, keepdims=True)
            padded = (
                np.pad(x, (0, max(n + 1 - bins, 0)))[: n + 1]
                for x, n in zip(counts, layout.lengths, strict=True)
            )
            return list(padded)
        bins *= 2


def _likely_bins(mixture: ChainMixture, kind_of: Int[np.ndarray, " K"], onsets: Onsets) -> int:
    """A number of bins that nearly always suffices, so that too large a request is refused early.

    A few sampled paths show how many segments there are, at the cost of one pass.
    """
    layout = mixture.layout
    enough = round_up(max(int(layout.lengths.max(initial=0)) + 1, 16))
    if enough == 16:
        return enough
    paths = mixture.sample(8, np.random.default_rng(0))
    kinds = kind_of[paths]
    apart = (layout.step == 0)[:, None] | (kinds != np.roll(kinds, 1, 0))
    most = layout.totals(onsets.along(paths, apart)).max()
    return min(round_up(int(most + 6 * np.sqrt(most)) + 8), enough)
