"""Conformal risk control (Angelopoulos, Bates, Fisch, Lei and Schuster) for a share of errors.

A rule has one threshold, and raising it only ever removes errors. Sequence i has `counts[i]`
chances to err, and its loss is its errors less `share` times that count. An expected loss of at
most 0 means that, pooled over many sequences, errors are at most that share of the chances.
"""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.runtime._arguments import counted, non_negative

_ROUNDING = 1e-9  # So that 19 runs suffice for 0.05, as they do in exact arithmetic.


def checked_share(name: str, share: Any) -> float:
    if not 0 < non_negative(name, share) < 1:
        raise ValueError(f"{name} is a share between 0 and 1, as 0.05 is. Got {share}.")
    return float(share)


def allowed_errors(counts: Int[np.ndarray, " S"], share: float, noun: str) -> int:
    """The most errors on the held-out sequences at which the promise holds for a new one.

    The finite-sample correction makes room for a new sequence that gets every chance wrong. One
    with more chances than any held-out sequence is scaled down to the largest count. To keep the
    sequences exchangeable, the proof scales the largest of all n + 1 to the second largest, and
    that takes more room only for a share above a half. `noun` names the chances, in the plural.
    """
    if not counts.sum():
        raise ValueError(f"The held-out data has no {noun}, so it can promise nothing about them.")
    second, most = np.sort(np.append(counts, 0))[-2:]
    room = (1 - share) * most + max(2 * share - 1, 0) * (most - second)
    allowed = int(np.floor(share * counts.sum() - room + _ROUNDING))
    if allowed < 0:
        needed = int(np.ceil(room / share / counts.mean() - _ROUNDING))
        amount = f"at least {needed:,} labelled sequences"
        if (counts != most).any():
            amount = f"about {needed:,} labelled sequences like these"
        raise ValueError(
            f"To promise a share of at most {share:g} of the {noun} takes {amount}, and the "
            f"held-out data has {counted(len(counts), 'sequence')}. Add more, allow a larger "
            "share, or cut long sequences into parts that are nearly independent, such as days."
        )
    return allowed


def least_threshold(clearing: Float[np.ndarray, " E"], allowed: int) -> float:
    """The least that leaves only so many errors, each of which goes at its `clearing` value."""
    return float(np.sort(clearing)[-allowed - 1]) if allowed < len(clearing) else -np.inf
