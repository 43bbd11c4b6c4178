"""The posterior of a change time, of a span, and of the number of segments. Exact on mixtures."""

import numpy as np
from jaxtyping import Bool, Float

from seqppl.data._packing import round_up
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


def segment_counts(
    mixture: ChainMixture, counted: Bool[np.ndarray, " K"], anew: bool
) -> list[np.ndarray]:
    """The distribution of the count, in bins that double until the last holds next to nothing."""
    layout, bins = mixture.layout, _likely_bins(mixture, counted, anew)
    pairs = layout.width * mixture.num_transitions
    while True:
        within_memory(f"Counting up to {bins:,} segments", bins * max(4 * layout.cells, pairs))
        lanes = mixture.packed(_queries.segment_counts, counted, anew, bins=bins, width=bins)
        counts = layout.unpack_ends(lanes, np.arange(bins) == 0).astype(float)
        if bins > layout.lengths.max(initial=0) or counts[:, -1].max() < _NEGLIGIBLE:
            counts /= counts.sum(1, keepdims=True)
            padded = (
                np.pad(x, (0, max(n + 1 - bins, 0)))[: n + 1]
                for x, n in zip(counts, layout.lengths, strict=True)
            )
            return list(padded)
        bins *= 2


def _likely_bins(mixture: ChainMixture, counted: Bool[np.ndarray, " K"], anew: bool) -> int:
    """A number of bins that nearly always suffices, so that too large a request is refused early.

    A few sampled paths show how many segments there are, at the cost of one pass.
    """
    layout = mixture.layout
    enough = round_up(max(int(layout.lengths.max(initial=0)) + 1, 16))
    if enough == 16:
        return enough
    paths = mixture.sample(8, np.random.default_rng(0))
    opens = (anew | (layout.step == 0))[:, None] | (paths != np.roll(paths, 1, 0))
    most = layout.totals(opens & counted[paths]).max()
    return min(round_up(int(most + 6 * np.sqrt(most)) + 8), enough)
