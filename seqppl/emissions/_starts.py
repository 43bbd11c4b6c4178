"""Starting values: share some steps out among the states, in a different way for each restart."""

import warnings
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import with_values

_SAMPLE = 4000
_WINDOW = np.arange(-4, 5)


def guess_emission(
    emission: Emission,
    states: int,
    data: Sequences,
    labels: Int[np.ndarray, " N"] | None,
    attempt: int,
    rng: np.random.Generator,
    in_order: bool = False,
) -> Values:
    """Every field of the emission, with the states in the order that suits what is known.

    `in_order` says that each sequence passes through the states from first to last.
    """
    source = emission.encoded(data)
    picked = _subsample(source.seen, rng)
    if labels is not None:
        picked = np.union1d(picked, _subsample(source.seen[labels[source.seen] >= 0], rng))

    def guess(groups: np.ndarray) -> Values:
        weights = np.eye(states)[groups] + 0.1 / len(groups)  # So that no state is empty.
        return emission._start(data, picked, weights, rng)

    if in_order:
        groups = _by_position(data, picked, np.sort(rng.random(states - 1)) if attempt else states)
        return guess(
            groups if labels is None else np.where(labels[picked] < 0, groups, labels[picked])
        )
    groups = _group(emission, states, data, picked, attempt, rng)
    if labels is not None:
        return guess(_follow_labels(groups, labels[picked], states))
    guessed, given = with_values(emission, guess(groups)).sort_key(), emission.sort_key()
    assert guessed is not None
    rank = guessed.argsort().argsort()
    if given is not None:
        return guess(given.argsort()[rank][groups])
    # Masks and priors may want any order of the states, so the later attempts try several.
    return guess(rank[groups] if attempt < 2 else groups)


def guess_moves(
    allowed: Bool[np.ndarray, "K K"], attempt: int, rng: np.random.Generator
) -> Float[np.ndarray, "K K"]:
    """States persist, except in every fourth attempt. A row with no allowed move stays 0."""
    states = len(allowed)
    moves = np.full((states, states), 1 / states)
    if attempt:
        moves = rng.dirichlet(np.full(states, 4.0), states)
    stay = 0.8 if attempt == 0 else 0 if attempt % 4 == 2 else rng.uniform(0.6, 0.95)
    moves = allowed * (stay * np.eye(states) + (1 - stay) * moves)
    return moves / np.maximum(moves.sum(1, keepdims=True), 1e-300)


def _subsample(rows: Int[np.ndarray, " n"], rng: np.random.Generator) -> Int[np.ndarray, " m"]:
    return rows if len(rows) <= _SAMPLE else np.sort(rng.choice(rows, _SAMPLE, replace=False))


def _group(
    emission: Emission,
    states: int,
    data: Sequences,
    picked: Int[np.ndarray, " n"],
    attempt: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, " n"]:
    """By value, by the level and spread around each step, by random centres, or by position."""
    layout = data._layout
    sequence = layout.sequence[picked]
    if attempt == 3:
        return _by_position(data, picked, states)
    if attempt % 2 == 0:
        points = emission._features(data, picked)
    else:
        around = picked + _WINDOW[:, None] * (1 + attempt // 6)
        around = around.clip(layout.starts[sequence], layout.ends[sequence] - 1)
        windows = emission._features(data, around)
        points = np.column_stack([windows.mean(0), windows.std(0)])
    return k_means(points, states, 20 if attempt in (0, 1, 4) else 1, rng)


def _by_position(
    data: Sequences, picked: Int[np.ndarray, " n"], cuts: Any
) -> Int[np.ndarray, " n"]:
    """`cuts` are shares of a sequence's length, or a number of equal parts."""
    step, length = data._layout.step[picked], data._layout.lengths[data._layout.sequence[picked]]
    return np.searchsorted(cuts, step / length) if np.ndim(cuts) else step * cuts // length


def k_means(
    points: Float[np.ndarray, "n F"], groups: int, rounds: int, rng: np.random.Generator
) -> Int[np.ndarray, " n"]:
    from scipy.cluster.vq import kmeans2

    # Repeated and blurred, so that there are always enough different points.
    enough = np.resize(points, (max(len(points), groups), points.shape[1]))
    enough = enough + 1e-6 * rng.standard_normal(enough.shape)
    seeding = "++" if rounds > 1 else "points"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of an empty cluster.
        return kmeans2(enough, groups, rounds, minit=seeding, rng=rng)[1][: len(points)]


def _follow_labels(groups: np.ndarray, labels: np.ndarray, states: int) -> np.ndarray:
    """Give each group the state whose labels it holds most of; a labelled step keeps its own."""
    from scipy.optimize import linear_sum_assignment

    agreement = np.zeros((states, states))
    np.add.at(agreement, (groups[labels >= 0], labels[labels >= 0]), 1)
    return np.where(labels >= 0, labels, linear_sum_assignment(-agreement)[1][groups])
