"""Durations that follow the inputs: what `Durations` does for an `emissions.Regression`."""

from collections.abc import Hashable
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool

from seqppl.data._sample import derived
from seqppl.data._sequences import Sequences
from seqppl.emissions import Regression
from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.emissions.wrappers._field_regression import FieldRegression
from seqppl.emissions.wrappers._links import link_of
from seqppl.parameters._declaration import Values
from seqppl.runtime._arguments import counted, listing, warn
from seqppl.transitions._distribution import StepInputs
from seqppl.transitions._hazards import NOTICEABLE, tail_error
from seqppl.transitions._inputs import InputEncoder, JoinedEncoder
from seqppl.transitions._transitions import Transitions

Duration = Family | Regression

_LONG_SOJOURNS = 0.95  # The quantile of the predicted lengths that `longest` should follow.


def require_duration(duration: Any) -> None:
    if isinstance(duration, FieldRegression):
        raise TypeError(
            "Inputs can drive only the first field of durations. Give the Regression its columns "
            "or its formula, and not a dict."
        )
    driven = isinstance(duration, Regression) and not duration.num_lags()
    family = duration.family if driven else duration
    if (
        not isinstance(family, Family)
        or not family.is_discrete()
        or hasattr(getattr(family, "family", family), "trials")
        or (family.channel_symbols() and (driven or not hasattr(family, "probs")))
    ):
        raise TypeError(
            "duration must be a family of counts, such as Poisson() or NegativeBinomial(), a "
            f"Regression of one, or a Categorical, got {duration!r}."
        )
    if driven and not duration.input_designs():
        raise ValueError("A Regression of durations needs inputs: True, columns or a formula.")


def usual_family(duration: Duration) -> Family:
    """For a regression, the family at the mean of the inputs that it was fitted to, or at 0."""
    return duration.family_at() if isinstance(duration, Regression) else duration


def input_fields(between: Transitions, duration: Duration) -> Values:
    """A step's inputs are those of `between`, and then the durations', less their origin."""
    if not isinstance(duration, Regression):
        return {x: getattr(between, x) for x in ("inputs", "input_encoder", "reads_inputs")}
    encoder = InputEncoder(duration.input_designs()[0], duration.input_origin())
    if between.reads_inputs:
        names = between.input_names, duration.inputs
        encoder = JoinedEncoder.of([between.input_encoder, encoder], names)
    return {"inputs": encoder.design.chosen, "input_encoder": encoder, "reads_inputs": True}


def split(
    between: Transitions, duration: Duration, inputs: StepInputs
) -> tuple[StepInputs, StepInputs]:
    """A step's inputs as those of `between`, and those of the durations."""
    if inputs is None or not isinstance(duration, Regression):
        return inputs, None
    others = len(inputs) - (width := duration.weight.shape[-1])
    if others < 0 or (others > 0) != between.reads_inputs:
        raise ValueError(f"duration.weight has {width} columns, and needs one for each input.")
    return inputs[:others] if others else None, inputs[others:]


def input_centre(duration: Regression) -> dict[Hashable, float]:
    centre = duration.input_centre()
    return {name: centre[i] if centre else 0.0 for i, name in enumerate(duration.inputs)}


def with_ages(data: Sequences, longest: int) -> Sequences:
    """The data of a regression of durations: the inputs, beside each age in turn.

    The ages give its scales and priors. A first step's is missing, as its inputs drive nothing.
    """

    def change(chunk: Sequences) -> Sequences:
        ages = np.arange(chunk.layout.size) % max(longest, 2)
        ages = np.where(chunk.layout.step > 0, ages, np.nan)
        return chunk._with(_observations=ages[:, None], _channels=None)

    return data.cached(("ages", longest), partial(derived, data, change))


def starting_values(duration: Regression, guess: Values, data: Sequences) -> Values:
    """From a `guess` at the family's fields, which then hold at the inputs' means."""
    values, x = dict(guess), duration.input_designs()[0].matrix(data)
    first = values.pop(first_field(duration.family)[0]).reshape(-1, 1)
    level = link_of(duration.family).linearised(first, np.zeros((*first.shape, 1)))[0][:, 0]
    weight = np.zeros((len(level), x.shape[1])) if duration.weight is None else duration.weight
    return values | {"intercept": level - weight @ x.mean(0), "weight": weight}


def require_weights_for(duration: Regression, data: Sequences) -> None:
    if duration.weight is None or not data.layout.size:
        return
    names, width = duration.input_designs()[0].resolved(data).names or (), duration.weight.shape[-1]
    if width != len(names):
        raise ValueError(
            f"duration.weight is for {counted(width, 'input')}, but the durations read "
            f"{len(names)}: {listing(names)}."
        )


def warn_if_outlasted(
    duration: Regression, longest: int, data: Sequences, ending: Bool[np.ndarray, " K"]
) -> None:
    """Warn if the data's inputs make sojourns outlast a `longest` that was chosen without them."""
    x = duration.input_designs()[0].matrix(data)[data.layout.step > 0]
    if not (len(x) and duration.weight.any()):
        return
    effects = x[:: len(x) // 4096 + 1] @ np.asarray(duration.weight, float).T
    # A family's first field may shorten the sojourns.
    for level in (_LONG_SOJOURNS, 1 - _LONG_SOJOURNS):
        eta = duration.intercept + np.quantile(effects, level, axis=0)
        family = duration.family.with_prediction(link_of(duration.family).on_host(eta))
        if (error := np.where(ending, tail_error(family, longest), 0).max()) > NOTICEABLE:
            warn(
                f"At some of these inputs, sojourns outlast longest={longest} so often that the "
                f"geometric durations beyond it misplace {error:.0%} of them. Raise longest."
            )
            return
