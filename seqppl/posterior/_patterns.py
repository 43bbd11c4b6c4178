"""The posterior of a change time, of a span, and of the number of segments. Exact on mixtures."""

import numpy as np
from jaxtyping import Bool, Float

from seqppl._arguments import within_memory
from seqppl.posterior import _queries
from seqppl.posterior._mixture import Mixture

_NEGLIGIBLE = 1e-9


def change_times(mixture: Mixture, state: int) -> list[Float[np.ndarray, " T+1"]]:
    visits = mixture.layout.split(mixture.average(_queries.first_visit, state))
    return [np.append(part[:, 0], part[-1, 1] if len(part) else 1) for part in visits]


def stays_within(mixture: Mixture, allowed: Bool[np.ndarray, "N M K"]) -> Float[np.ndarray, "S M"]:
    """For each of M masks, the probability that a sequence's path keeps to it."""
    layout = mixture.layout
    kept = mixture.packed(_queries.stays_within, layout.pack(allowed, True), width=allowed.shape[1])
    return layout.unpack_ends(kept, 1).astype(float).clip(0, 1)


def segment_counts(mixture: Mixture, counted: Bool[np.ndarray, " K"]) -> list[np.ndarray]:
    """Counts as far as needed: until all larger ones together are negligible."""
    layout, bins = mixture.layout, 16
    while True:
        within_memory(f"Counting up to {bins:,} segments", 4 * bins * layout.cells)
        lanes = mixture.packed(_queries.segment_counts, counted, bins=bins, width=bins)
        counts = layout.unpack_ends(lanes, np.arange(bins) == 0).astype(float)
        if bins > layout.lengths.max(initial=0) or counts[:, -1].max() < _NEGLIGIBLE:
            counts /= counts.sum(1, keepdims=True)
            padded = (
                np.pad(x, (0, max(n + 1 - bins, 0)))[: n + 1]
                for x, n in zip(counts, layout.lengths, strict=True)
            )
            return list(padded)
        bins *= 4
