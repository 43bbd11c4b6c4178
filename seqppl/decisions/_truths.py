"""Weighted paths that stand for the posterior in a search."""

from collections import Counter

import numpy as np
from jaxtyping import Float, Int

from seqppl.posterior._mixture import ChainMixture

Truths = tuple[Int[np.ndarray, "m T"], Float[np.ndarray, " m"]]
_BLOCK = 128


def weighted_truths(mixture: ChainMixture, samples: Int[np.ndarray, "N n"]) -> list[Truths]:
    """At most n different paths for each sequence, and weights that sum to 1.

    A sequence with no more than n paths gets them all, at their probabilities. Any other gets those
    sampled, of which the commonest weigh their probability over their chance of being drawn at all.
    That takes the sampling noise out of the paths that matter most.
    """
    count, states = samples.shape[1], mixture.chains.states
    parts = mixture.layout.split(samples)
    complete = [len(part) * np.log(states) <= np.log(count) for part in parts]
    found = [
        _all_paths(states, len(part)) if whole else _tallied(part.T)
        for part, whole in zip(parts, complete, strict=True)
    ]
    heads = [
        paths if whole else paths[: _BLOCK * (len(paths) < count)]
        for (paths, _), whole in zip(found, complete, strict=True)
    ]
    for (_, weights), p, whole in zip(found, _probabilities(mixture, heads), complete, strict=True):
        drawn = -np.expm1(count * np.log1p(-p.clip(1e-300, 1 - 1e-12)))
        weights[: len(p)] = p if whole else p / drawn
    return [(paths[weights > 0], weights[weights > 0] / weights.sum()) for paths, weights in found]


def _all_paths(states: int, length: int) -> Truths:
    paths = np.arange(states**length)[:, None] // states ** np.arange(length) % states
    return paths.astype(np.int32), np.zeros(len(paths))


def _tallied(samples: Int[np.ndarray, "n T"]) -> Truths:
    tally = Counter(path.tobytes() for path in samples).most_common()
    paths = np.stack([np.frombuffer(path, samples.dtype) for path, _ in tally])
    return paths, np.array([n / len(samples) for _, n in tally])


def _probabilities(mixture: ChainMixture, paths: list[Int[np.ndarray, "m T"]]) -> list[np.ndarray]:
    blocks = [np.zeros((len(paths), 0))]
    for start in range(0, max(map(len, paths), default=0), _BLOCK):
        block = np.full((mixture.layout.size, _BLOCK), -1, np.int32)
        for target, own in zip(mixture.layout.split(block), paths, strict=True):
            target[:, : len(own[start : start + _BLOCK])] = own[start : start + _BLOCK].T
        blocks.append(np.exp(mixture.log_probs(block)))
    return [row[: len(own)] for row, own in zip(np.hstack(blocks), paths, strict=True)]
