"""The linear part of a tagger: which pairs of a feature and a label have a weight."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.data._inputs import Inputs, are_indicators, ones
from seqppl.data._values import state_code
from seqppl.data._vocabulary import Vocabulary
from seqppl.models.tagging._centring import Centring
from seqppl.parameters._given import checked, require_order


class Linear:
    """Which weights exist. Each belongs to a feature and a state, or a feature and a transition.

    `cells` has a column for each weight: its feature's position in `vocabulary`, and then its
    state, or its previous and next states. The columns are in sorted order.
    """

    def __init__(self, vocabulary: Vocabulary, cells: Int[np.ndarray, "axes n"]) -> None:
        self.vocabulary, self.cells = vocabulary, cells.astype(np.int32)

    def __eq__(self, other: object) -> bool:
        """By value, so that taggers with the same features can share compiled code."""
        return (
            isinstance(other, Linear)
            and self.vocabulary.width == other.vocabulary.width
            and np.array_equal(self.cells, other.cells)
            and self.vocabulary.names == other.vocabulary.names
        )

    def __hash__(self) -> int:
        return hash(self.cells.shape)

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.cells.shape[1]

    def including(
        self, vocabulary: Vocabulary, wanted: Bool[np.ndarray, "F *states"]
    ) -> tuple["Linear", Int[np.ndarray, " n"]]:
        """With the `wanted` weights of a larger vocabulary, and the new places of the old ones.

        A named feature that gets no weight is dropped, so that a saved model does not reveal it.
        """
        old = vocabulary.places(self.vocabulary.names)[self.cells[0]], *self.cells[1:]
        wanted = wanted.copy()
        wanted[old] = True
        flat = np.flatnonzero(wanted)
        kept, features = vocabulary.only(np.asarray(wanted.any(tuple(range(1, wanted.ndim)))))
        if kept is self.vocabulary and len(flat) == len(old[0]):
            return self, np.arange(len(flat))
        shape = max(len(wanted), 1), *wanted.shape[1:]
        cells = np.array(np.unravel_index(flat, shape))
        cells[0] = features[cells[0]]
        return Linear(kept, cells), np.searchsorted(flat, np.ravel_multi_index(old, shape))

    def feature_sizes(self, inputs: Inputs, centring: Centring) -> Float[np.ndarray, " n"]:
        """For each weight, the root mean square of its centred feature where that is not 0.

        It is 0 for a constant that centring has removed, and 1 for any other absent feature.
        """
        if not inputs.width and not centring.features and are_indicators(inputs.sparse):
            return ones(self.size)
        dense, sparse = centring.centred(self.vocabulary.encode(inputs))
        squares, counts = np.zeros((2, sparse.shape[1]))
        if not are_indicators(sparse):
            squares += np.bincount(sparse.indices, sparse.data**2, len(squares))
            counts += np.bincount(sparse.indices, sparse.data != 0, len(squares))
        squares[: dense.shape[1]], counts[: dense.shape[1]] = (dense**2).sum(0), (dense != 0).sum(0)
        absent = np.ones(len(squares))
        absent[list(centring.features)] = 0
        return np.sqrt(np.where(squares > 0, squares / counts.clip(1), absent))[self.cells[0]]

    def reordered(self, order: Int[np.ndarray, " K"]) -> tuple["Linear", Int[np.ndarray, " n"]]:
        """For the states in a new order. Also returns each weight's old place."""
        cells = np.vstack([self.cells[:1], order.argsort()[self.cells[1:]]])
        places = np.lexsort(cells[::-1])
        return Linear(self.vocabulary, cells[:, places]), places

    def labels(self, states: tuple[Hashable, ...]) -> list[np.ndarray]:
        """The names of each weight's feature and states."""
        names = [self.vocabulary.names, *[states] * (len(self.cells) - 1)]
        return [
            np.fromiter(x, object, len(x))[row] for x, row in zip(names, self.cells, strict=True)
        ]

    def frame(self, weight: Float[Any, " n"], states: tuple[Hashable, ...]) -> pd.DataFrame:
        """A row for each weight, with its names."""
        columns = ("feature", "state") if len(self.cells) == 2 else ("feature", "previous", "state")
        named = dict(zip(columns, self.labels(states), strict=True))
        return pd.DataFrame(named | {"weight": np.asarray(weight)})


def no_weights(axes: int) -> Linear:
    """`axes` is 1 for the features of states, and 2 for those of transitions."""
    return Linear(Vocabulary(), np.zeros((1 + axes, 0), int))


def given_weights(weight: Any, states: tuple[Hashable, ...]) -> tuple[Linear, Float[Any, " n"]]:
    """From `weight[feature][state]`: a mapping, a frame, or an array over the inputs' columns."""
    if isinstance(weight, pd.DataFrame):
        weight = weight.to_dict("index")
    if not isinstance(weight, Mapping):
        require_order("weight", weight, states)
        array = checked("weight", weight)
        if array.ndim != 2 or array.shape[1] != len(states):
            raise ValueError(f"weight must have shape (inputs, {len(states)}), got {array.shape}.")
        cells = np.indices(array.shape).reshape(2, -1)
        return Linear(Vocabulary(range(len(array))), cells), array.ravel()
    if not all(isinstance(row, Mapping) for row in weight.values()):
        raise TypeError("weight must map each feature to a mapping from states to numbers.")
    names = sorted(weight, key=str)
    entries = [
        (f, state_code(state, states), value)
        for f, name in enumerate(names)
        for state, value in weight[name].items()
    ]
    entries.sort(key=lambda entry: entry[:2])
    cells = np.array([entry[:2] for entry in entries], int).reshape(-1, 2).T
    return Linear(Vocabulary((), names), cells), checked("weight", [x[2] for x in entries])
