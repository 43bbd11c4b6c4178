"""Starting values: share some steps out among the states, in a different way for each restart."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._reading import Observed, data_columns, read_once
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import checked
from seqppl.parameters._overrides import is_overridden, noting_absent_inputs
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing

_SAMPLE = 4000
_SAMPLE_OF_MOVES = 32_000  # It takes more rows to see which of two rare states comes first.
_MANY_GROUPS = 256  # The time of k-means++ grows with their square.
_WINDOW = np.arange(-4, 5)


def guess_emission(
    emission: Emission,
    states: int,
    data: Sequences,
    labels: Int[np.ndarray, " N"] | Bool[np.ndarray, "N K"] | None,
    attempt: int,
    rng: np.random.Generator,
    in_order: bool = False,
    one_way: bool = False,
    among: Int[np.ndarray, " n"] | None = None,
    in_use: int | None = None,
) -> Values:
    """A value for each parameter, with the states in the order that suits what is known.

    `labels` are codes, or a mask of the possible states.
    `in_order` says that each sequence passes through the states from first to last, and
    `one_way` that it may skip some, but never goes back. `among` limits the rows that count.
    With `in_use`, only so many states share out the rows, and the others copy them.
    """
    source = read_once(emission, data)
    rows = source.seen if among is None else np.intersect1d(source.seen, among)
    one_way = one_way and not in_order and labels is None and states <= _MANY_GROUPS
    picked = _subsample(rows, rng, _SAMPLE_OF_MOVES if one_way else _SAMPLE)
    possible = None
    if labels is not None and labels.ndim == 2:
        possible, labels = labels, np.where(labels.sum(1) == 1, labels.argmax(1), -1)
    if labels is not None:
        picked = np.union1d(picked, _subsample(source.seen[labels[source.seen] >= 0], rng))

    def guess(groups: np.ndarray) -> Values:
        weights = np.full((len(groups), states), 0.1 / len(groups))  # So that no state is empty.
        weights[np.arange(len(groups)), groups] += 1
        weights = weights[:, np.arange(states) % in_use] if in_use else weights
        return starting_values(emission, Start(states, data, rng, attempt, picked, weights))

    if in_use:
        return guess(_group(emission, in_use, data, picked, attempt // states, rng))
    if in_order:
        groups = _by_position(data, picked, np.sort(rng.random(states - 1)) if attempt else states)
        return guess(
            groups if labels is None else np.where(labels[picked] < 0, groups, labels[picked])
        )
    groups = _group(emission, states, data, picked, attempt, rng)
    if possible is not None:
        return guess(follow_sets(groups, possible[picked], rng))
    if labels is not None:
        return guess(_follow_labels(groups, labels[picked], states))
    if one_way and Emission.sort_key(emission) is None:
        return guess(_by_time(data, picked, groups, states))
    # A subclass's own key may need values that are not given, and both must be of one kind.
    key = Emission.sort_key if is_overridden(emission, "sort_key") else type(emission).sort_key
    first, given = guess(groups), key(emission)
    # Masks and priors may want any order of the states, so the later attempts try several.
    if (given is None and attempt >= 2) or (guessed := key(with_values(emission, first))) is None:
        return first
    rank = guessed.argsort().argsort()
    return guess((rank if given is None else given.argsort()[rank])[groups])


def starting_values(emission: Emission, start: Start) -> Values:
    """`emission.init(start)`. A user's is given the observations of the rows, and is checked."""
    if not is_overridden(emission, "init"):
        return emission.init(start)
    start = _with_observations(emission, start)
    with noting_absent_inputs(emission, "init", start.inputs):
        values, given = emission.init(start), values_of(emission)
    name, wanted = f"{type(emission).__name__}.init", [p for p, x in given.items() if x is None]
    if not isinstance(values, Mapping) or not set(wanted) <= values.keys() <= given.keys():
        found = list(values) if isinstance(values, Mapping) else values
        raise ValueError(
            f"{name} must return a dict with a value for {listing(wanted or given)}, and for "
            f"nothing but parameters, got {found!r:.80}."
        )
    declared, channels = emission.declarations(), len(data_columns(emission, start.data))
    try:
        values = {path: checked(path, x, declared[path].constraint) for path, x in values.items()}
        return values_of(with_values(emission, values).with_shapes(start.states, channels))
    except ValueError as error:
        raise ValueError(f"{name} returned a value that does not suit: {error}") from None


def known_sort_key(emission: Emission) -> Float[np.ndarray, " K"] | None:
    """`sort_key`, but a subclass's own only once every parameter has a value."""
    complete = all(x is not None for x in values_of(emission).values())
    own = complete or not is_overridden(emission, "sort_key")
    return emission.sort_key() if own else Emission.sort_key(emission)


def _with_observations(emission: Emission, start: Start) -> Start:
    """Without the rows that are wholly missing, as those of one column among several may be."""
    source, rows, weights = read_once(emission, start.data), start.rows, start.weights
    assert rows is not None and weights is not None
    if (kept := np.isin(rows, source.seen)).any():
        rows, weights = rows[kept], weights[kept]
    else:
        rows = _subsample(source.seen, start.rng)
        weights = start.rng.dirichlet(np.ones(start.states), len(rows))
    every = Observed.of(source.rows, emission.encode(source.values, start.data))
    own: Any = every.mapped(lambda x: x[rows])
    return replace(start, rows=rows, weights=weights, observations=own.values, inputs=own.inputs)


def _subsample(
    rows: Int[np.ndarray, " n"], rng: np.random.Generator, most: int = _SAMPLE
) -> Int[np.ndarray, " m"]:
    return rows if len(rows) <= most else np.sort(rng.choice(rows, most, replace=False))


def _group(
    emission: Emission,
    states: int,
    data: Sequences,
    picked: Int[np.ndarray, " n"],
    attempt: int,
    rng: np.random.Generator,
) -> Int[np.ndarray, " n"]:
    """Cluster the rows by value, or by the level and spread around them, or split by position."""
    layout = data.layout
    sequence = layout.sequence[picked]
    if attempt == 3:
        return _by_position(data, picked, states)
    if attempt % 2 == 0:
        points = emission.cluster_features(data, picked)
    else:
        around = picked + _WINDOW[:, None] * (1 + attempt // 6)
        around = around.clip(layout.starts[sequence], layout.ends[sequence] - 1)
        windows = emission.cluster_features(data, around)
        points = np.column_stack([windows.mean(0), windows.std(0)])
    return k_means(points, states, 20 if attempt in (0, 1, 4) else 1, rng)


def _by_position(
    data: Sequences, picked: Int[np.ndarray, " n"], cuts: Any
) -> Int[np.ndarray, " n"]:
    """Group the rows by how far along they lie.

    `cuts` are shares of a sequence's length, or a number of equal parts.
    """
    step, length = data.layout.step[picked], data.layout.lengths[data.layout.sequence[picked]]
    return np.searchsorted(cuts, step / length) if np.ndim(cuts) else step * cuts // length


def _by_time(
    data: Sequences, picked: Int[np.ndarray, " n"], groups: Int[np.ndarray, " n"], states: int
) -> Int[np.ndarray, " n"]:
    """The groups, numbered so that each comes after those that lead to it in the sequences."""
    from scipy.sparse.csgraph import shortest_path

    sequence = data.layout.sequence[picked]
    moves = np.zeros((states, states))
    np.add.at(moves, (groups[:-1], groups[1:]), (np.diff(sequence) == 0) & (np.diff(groups) != 0))
    earlier = np.isfinite(shortest_path(moves > 2 * moves.T, unweighted=True)).sum(0)
    entered = (moves.sum(0) + 0.5) / (moves.sum(0) + moves.sum(1) + 1)
    rarity = -np.bincount(groups, minlength=states)  # Of two that end a path, the rarer goes last.
    return np.lexsort([rarity, entered.round(1), earlier]).argsort()[groups]


def k_means(
    points: Float[np.ndarray, "n F"], groups: int, rounds: int, rng: np.random.Generator
) -> Int[np.ndarray, " n"]:
    from scipy.cluster.vq import kmeans2

    if groups > max(len(points), _MANY_GROUPS):
        return rng.permutation(groups)[: len(points)]
    # Repeated and blurred, so that there are always enough different points.
    enough = np.resize(points, (max(len(points), groups), points.shape[1]))
    enough = enough + 1e-6 * rng.standard_normal(enough.shape)
    seeding = "++" if rounds > 1 and groups <= _MANY_GROUPS else "points"
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # Of an empty cluster.
        return kmeans2(enough, groups, rounds, minit=seeding, rng=rng)[1][: len(points)]


def follow_sets(
    groups: Int[np.ndarray, " n"], possible: Bool[np.ndarray, "n K"], rng: np.random.Generator
) -> Int[np.ndarray, " n"]:
    """Each group gets the state that its sets most allow, or another where they rule that out."""
    from scipy.optimize import linear_sum_assignment

    agreement = np.zeros((possible.shape[1],) * 2)
    np.add.at(agreement, groups, possible / possible.sum(1, keepdims=True))
    states = linear_sum_assignment(-agreement)[1][groups]
    other = np.where(possible, rng.random(possible.shape), -1).argmax(1)
    return np.where(possible[np.arange(len(states)), states], states, other)


def _follow_labels(groups: np.ndarray, labels: np.ndarray, states: int) -> np.ndarray:
    """Give each group the state whose labels it holds most of; a labelled step keeps its own."""
    from scipy.optimize import linear_sum_assignment

    if labels.min() >= 0 or states > _SAMPLE:  # With so many, hardly a group holds two rows.
        return np.where(labels >= 0, labels, groups)
    agreement = np.zeros((states, states))
    np.add.at(agreement, (groups[labels >= 0], labels[labels >= 0]), 1)
    return np.where(labels >= 0, labels, linear_sum_assignment(-agreement)[1][groups])
