"""Split-and-merge moves: new starting values, from the rows that a fitted model gives each state.

Two states merge, and the one that this frees takes part of a third (Ueda, Nakano, Ghahramani and
Hinton, 2000). The parts' own `init` turns the new shares of the rows into values.
"""

from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpyro.distributions import constraints
from scipy.sparse import issparse

from seqppl.data._labels import label_constraints, without_labels
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._reading import read_once
from seqppl.emissions._splits import Move, ranked_moves
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.models._starting import started
from seqppl.models._states import component_spans, emitting_states
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._paths import values_of, with_values

Weights = Float[np.ndarray, "n K"]

_FEWEST_STATES, _MOST_STATES = 3, 64  # With two, a move would be just another fresh start.
_SAMPLE, _STRETCH = 8000, 64  # A sample keeps successive rows together, to show the transitions.
_GUESSED = 0.2  # A row of guessed transitions counts as so many steps, so that none starts at 0.


def moved_models(
    model: Model, fitted: Model, data: Sequences, rng: np.random.Generator
) -> Iterator[Model]:
    """A start for each move away from `fitted`, the most promising first.

    `model` is the one that was fitted, and its given values stay. In a mixture, a move changes one
    component, and the others keep their fitted values.
    """
    children = model.component_parts()
    parts = [child.part for child in children] or [model]
    spans = component_spans(model) or [slice(None)]
    if not (movable := [c for c, part in enumerate(parts) if _can_move(part)]):
        return
    marginals = fitted.infer(data, clamp=True)._mixture.marginals()
    known, plain = label_constraints(model.state_names, data), without_labels(data)
    shares = {c: _Shares(parts[c], plain, marginals, known, spans[c]) for c in movable}
    ended: list[Any] = [child.part for child in fitted.component_parts()] or [fitted]
    moves = [(move, c) for c, own in shares.items() for move in own.moves(ended[c].emission)]
    for move, c in sorted(moves, key=lambda x: -x[0].gain):
        values = shares[c].values_after(move, rng)
        yield with_values(fitted, children[c].outward(values) if children else values)


def _can_move(model: Model) -> bool:
    return (
        isinstance(model, HMM)
        and _FEWEST_STATES <= len(emitting_states(model)) <= _MOST_STATES
        and any(x is None for x in values_of(model.emission).values())
    )


class _Shares:
    """Some of the rows that an HMM explains, with each of its states' share of them.

    `marginals` and the labels in `known` are of the whole model, in which its states are `span`.
    """

    def __init__(
        self, model: Any, data: Sequences, marginals: Weights, known: np.ndarray | None, span: slice
    ) -> None:
        rows, counts = read_once(model.emission, data).seen, data.step_weights()
        rows = rows[marginals[rows, span].sum(1) > 0.5]
        rows = rows if counts is None else rows[counts[rows] > 0]
        self._stride = len(rows) // _SAMPLE + 1
        self._rows = rows = rows[np.arange(len(rows)) // _STRETCH % self._stride == 0]
        self._model, self._data, self._weights = model, data, marginals[rows, span].astype(float)
        self._follows = (np.diff(rows) == 1) & (data.layout.step[rows[1:]] > 0)
        self._ruled_out = _ruled_out(known, rows, marginals.shape[1])[:, span]
        possible = model.transitions.between_visits().possible_transitions()
        possible = possible.toarray() if issparse(possible) else possible
        self._forbidden = ~(possible.astype(bool) | np.eye(len(possible), dtype=bool))

    def moves(self, fitted: Emission) -> list[Move]:
        """Only a `fitted` emission knows how many rows a state needs."""
        if not len(self._rows):
            return []
        emission, states = self._model.emission, emitting_states(self._model).tolist()
        points = emission.cluster_features(self._data, self._rows)
        fewest = 2 * max(int(np.min(fitted.min_effective_observations())), 2)
        moves = ranked_moves(points, self._weights.argmax(1), states, fewest)
        return [move._replace(gain=self._stride * move.gain) for move in moves]

    def values_after(self, move: Move, rng: np.random.Generator) -> Values:
        weights = self._placed(move, move.applied(self._weights))
        shares = weights + 1e-3 / len(weights)  # So that no state is empty.
        values = values_of(started(self._model, self._data, 1, rng, self._rows, shares))
        given = values_of(self._model)
        for path, own in self._model.declarations().items():
            is_matrix = own.constraint is constraints.simplex and own.axes == STATE_AXES
            if is_matrix and own.potential == "edge" and given[path] is None:
                values[path] = _near_counts(values[path], self._transitions(weights))
        return values

    def _transitions(self, weights: Weights) -> Float[np.ndarray, "K K"]:
        return weights[:-1][self._follows].T @ weights[1:][self._follows]

    def _placed(self, move: Move, weights: Weights) -> Weights:
        """With the states in the order that least offends the labels and forbidden transitions."""
        if not (self._forbidden.any() or self._ruled_out.any()):
            return weights
        counts, labelled = self._transitions(weights), self._ruled_out.T @ weights

        def offences(order: list[int]) -> float:
            return counts[np.ix_(order, order)][self._forbidden].sum() + labelled[:, order].trace()

        emitting = emitting_states(self._model).tolist()
        return weights[:, min(_orders(move, emitting, weights.shape[1]), key=offences)]


def _orders(move: Move, emitting: list[int], states: int) -> Iterator[list[int]]:
    """The merged state takes either place, and the new one the other or one beside its twin."""
    for swapped, beside, first in product((False, True), repeat=3):
        swap = {move.kept: move.freed, move.freed: move.kept} if swapped else {}
        order = [swap.get(k, k) for k in emitting]
        if beside:
            order.remove(move.freed)
            order.insert(order.index(move.split) + 1, move.freed)
        swap = {move.split: move.freed, move.freed: move.split} if first else {}
        places = dict(zip(emitting, (swap.get(k, k) for k in order), strict=True))
        yield [places.get(k, k) for k in range(states)]


def _ruled_out(known: np.ndarray | None, rows: np.ndarray, states: int) -> Bool[np.ndarray, "n K"]:
    if known is None:
        return np.zeros((len(rows), states), bool)
    own = known[rows]
    return ~own if own.ndim == 2 else (own[:, None] >= 0) & (own[:, None] != np.arange(states))


def _near_counts(guess: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """What is impossible stays so, and each row keeps its total."""
    seen = _GUESSED * guess + np.where(guess > 0, counts, 0)
    return seen * guess.sum(1, keepdims=True) / seen.sum(1, keepdims=True).clip(1e-300)
