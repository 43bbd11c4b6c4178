"""New data in the shape of given data, from a `simulate` of the user's own."""

from typing import Any

import jax
import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.models._model import Model
from seqppl.models._rows import input_rows
from seqppl.parameters._overrides import is_overridden


def can_simulate(model: Model) -> bool:
    return is_overridden(model, "simulate")


def simulated_like(model: Model, data: Sequences, rng: np.random.Generator) -> Sequences:
    """`data` with new observations and labels. Each sequence is drawn by itself."""
    layout, inputs, drawn = data.layout, input_rows(model, data), []
    for rows in map(slice, layout.starts.tolist(), layout.ends.tolist()):
        if not (length := rows.stop - rows.start):
            continue
        own = jax.tree.map(lambda x, rows=rows: x[rows], inputs)
        one = model.simulate(length, inputs=own, seed=int(rng.integers(2**31)))
        if not isinstance(one, Sequences) or one.lengths.tolist() != [length]:
            raise TypeError(
                f"{type(model).__name__}.simulate({length}) must return Sequences with one "
                f"sequence of {length} steps, got {one!r:.80}."
            )
        drawn.append(one)
    if not drawn:
        return data
    observations, labels = np.concatenate([x.cells() for x in drawn]), [x._labels for x in drawn]
    known: Any = None if labels[0] is None else np.concatenate(labels)  # type: ignore[arg-type]
    names = (model._fitted_columns or [None])[0]
    channels = data._channels if names in (None, tuple(range(observations.shape[1]))) else names
    return data._with(_observations=observations, _labels=known, _channels=channels)
