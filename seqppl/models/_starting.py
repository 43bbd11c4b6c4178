"""Starting values for the parameters that a model was not given."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._starts import guess_emission
from seqppl.models._rows import rows_of
from seqppl.models._states import given_value
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import children_of, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing
from seqppl.transitions._assembly import starting_values
from seqppl.transitions._distribution import StateDistribution


def started(model: Any, data: Sequences, attempt: int, rng: np.random.Generator) -> Any:
    """The model with a starting value for each parameter that has none."""
    start, name = Start(len(model._states), data, rng, attempt), type(model).__name__
    lacking = [path for path, value in values_of(model).items() if value is None]
    if model.writes_chain and not lacking:
        return model
    if model._fitted_columns is not None:
        rows = rows_of(model, data)
        start = dataclasses.replace(start, observations=rows.observations, inputs=rows.inputs)  # type: ignore[arg-type]
    guess = model.init(start)
    if not isinstance(guess, Mapping):
        raise TypeError(f"{name}.init must return a dict of values by path, got {guess!r:.60}.")
    values = {path: guess[path] for path in lacking if guess.get(path) is not None}
    if model.writes_chain:
        declared = model.declarations()
        for path, value in values.items():
            values[path] = given_value(f"{name}.init's {path}", value, declared[path], start.states)
        values = starts_of_parts(with_values(model, values), start) | values
    if missing := [path for path in lacking if path not in values]:
        raise ValueError(
            f"There is no starting value for {listing(missing)}. Give it to {name}, or return it "
            "from the method init(self, start)."
        )
    return with_values(model, {path: values[path] for path in lacking})


def starts_of_parts(model: Any, start: Start) -> Values:
    values: Values = {}
    for child in children_of(model):
        part = child.part
        if all(x is not None for x in values_of(part).values()) or not hasattr(part, "init"):
            continue
        if isinstance(part, Emission):
            labels = label_codes(model._states, start.data)
            own = guess_emission(part, start.states, start.data, labels, start.attempt, start.rng)
        elif isinstance(part, StateDistribution):
            own = starting_values(part, start)
        else:
            own = part.init(start)
        values |= child.outward(own)
    return values
