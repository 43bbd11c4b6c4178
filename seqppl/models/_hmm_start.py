"""What an HMM takes from the data before a fit: starting values, and its transitions' sizes.

Both may need the best paths of a plainer model, which `build`, the constructor of `HMM`, makes.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Int

from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.emissions._starts import guess_emission
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import prefixed, under, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.transitions import Transitions
from seqppl.transitions._assembly import starting_values

Build = Callable[..., Model]


def hmm_start(model: Any, start: Start, build: Build) -> Values:
    """The emission's start is made once: after the others, or as soon as one asks for a path."""
    count, data = start.states, start.data

    @cache
    def emission() -> Values:
        given = values_of(model.emission)
        if all(value is not None for value in given.values()):
            return given
        labels, in_order = label_codes(model.state_names, data), model.transitions.left_to_right
        guess = guess_emission(
            model.emission, count, data, labels, start.attempt, start.rng, in_order
        )
        return {name: guess[name] if x is None else x for name, x in given.items()}

    def guess_path() -> Int[np.ndarray, " N"]:
        initial, sticky = np.full(count, 1 / count), 0.9 * np.eye(count) + 0.1 / count
        started = with_values(model.emission, emission())
        return _best_path(
            build(model.state_names, started, initial=initial, transition=sticky), data
        )

    values: Values = {}
    for child in model._chain_parts():
        own = starting_values(child.part, dataclasses.replace(start, guess_path=guess_path))
        values |= child.outward(own)
    return values | prefixed("emission", emission())


def sized_transitions(
    model: Any, pilot: Callable[..., Any], fixed: Mapping, priors: Mapping, build: Build
) -> Transitions:
    """The pilot model has the same emission, with what is fixed of it and its priors."""

    def with_simpler(transitions: Transitions, measure: Callable[..., Any]) -> Any:
        initial = model.initial_part.probs
        simpler = build(model.state_names, model.emission, initial=initial, transition=transitions)
        asked = (prefixed("emission", under("emission", dict(x))) for x in (fixed, priors))
        return pilot(simpler, *asked, lambda fitted, data: measure(_best_path(fitted, data), data))

    _, child = model._chain_parts()
    return child.part.sized_for_fit(with_simpler, child.inward(fixed), child.inward(priors))


def _best_path(model: Model, data: Sequences) -> Int[np.ndarray, " N"]:
    return model.infer(data, clamp=True)._mixture.best_path()
