"""Starting values for the parameters that a model was not given."""

import dataclasses
from typing import Any

import numpy as np

from seqppl.data._labels import label_constraints
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._starts import guess_emission
from seqppl.models._rows import rows_of
from seqppl.parameters._declaration import Values
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import children_of, values_of, with_values
from seqppl.parameters._precision import require_precision
from seqppl.parameters._start import Start, starting_values
from seqppl.runtime._arguments import listing


def started(
    model: Any,
    data: Sequences,
    attempt: int,
    rng: np.random.Generator,
    rows: Any = None,
    weights: Any = None,
) -> Any:
    """The model with a starting value for each parameter that has none.

    With `rows`, an HMM's emission starts from only those, and with `weights` from those shares.
    """
    start = Start(len(model.state_names), data, rng, attempt, rows, weights)
    given, others = values_of(model), None
    if model._fitted_columns is not None:
        observations, inputs, *_ = rows_of(model, data)
        start = dataclasses.replace(start, observations=observations, inputs=inputs)
        others = starts_of_parts(model, start) if is_overridden(model, "init") else None
    guess = starting_values(model, start, others=others)
    return with_values(model, {path: guess[path] for path, x in given.items() if x is None})


def require_values(model: Any) -> None:
    """Refuse a model that lacks a value, or has one too extreme for the working precision."""
    if missing := [path for path, value in values_of(model).items() if value is None]:
        fitter = "fit_gradient" if model.conditional else "fit_em"
        raise ValueError(
            f"The model has no value for {listing(missing)}. Fit it first, as in "
            f"{fitter}(model, data).model, or give every parameter."
        )
    require_precision(model)


def starts_of_parts(model: Any, start: Start) -> Values:
    """For the emissions and transitions that a model of the user's own holds."""
    values: Values = {}
    for child in children_of(model):
        part = child.part
        if all(x is not None for x in values_of(part).values()):
            continue
        if isinstance(part, Emission):
            labels = label_constraints(model.state_names, start.data)
            own = guess_emission(part, start.states, start.data, labels, start.attempt, start.rng)
        else:
            reads = getattr(part, "input_encoder", None)
            own = starting_values(
                part, dataclasses.replace(start, inputs=reads and reads.rows(start.data))
            )
        values |= child.outward(own)
    return values
