"""The start and the transitions as a model holds them: chosen from its arguments, and started."""

import dataclasses
from collections.abc import Hashable
from typing import Any

import jax
import numpy as np
from numpyro.distributions import constraints

from seqppl.parameters import _start
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import require_order
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import compiled_form, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import whole_number
from seqppl.transitions import _first_step
from seqppl.transitions._distribution import StateDistribution, is_built_in
from seqppl.transitions._durations import Durations
from seqppl.transitions._higher_order import HigherOrder
from seqppl.transitions._initial import Initial
from seqppl.transitions._matrix import Matrix
from seqppl.transitions._probabilities import require_one_stationary
from seqppl.transitions._successors import MOST_DENSE_STATES
from seqppl.transitions._transitions import Transitions


def require_state_order(states: tuple[Hashable, ...], **tables: Any) -> None:
    for name, table in tables.items():
        require_order(name, table, states)


def chosen_parts(
    states: tuple[Hashable, ...],
    initial: Any,
    transition: Any,
    final: Any,
    allowed: Any,
    sticky: Any,
    order: Any = 1,
) -> tuple[Initial, Transitions]:
    """The parts that the arguments of `HMM` stand for, checked against each other."""
    require_state_order(
        states, initial=initial, transition=transition, final=final, allowed=allowed
    )
    if isinstance(transition, type) and issubclass(transition, Transitions):
        raise TypeError(f"transition must be a part, not its class: {transition.__name__}().")
    order = whole_number("order", order)
    if isinstance(transition, Transitions):
        if order not in (1, transition.markov_order()):
            raise ValueError(
                f"order is {order}, but transition is a {type(transition).__name__} of order "
                f"{transition.markov_order()}. Leave order out."
            )
        beside = {"final": final, "allowed": allowed, "sticky": sticky or None}
        for name in (name for name, x in beside.items() if x is not None and x is not False):
            raise ValueError(
                f"{name} is a setting of a transition matrix, but transition is a "
                f"{type(transition).__name__}. Give it to the Matrix or Regression itself or, for "
                "transitions of your own, subclass Matrix or build it into potentials."
            )
    elif order == 1:
        transition = Matrix(transition, final=final, allowed=allowed, sticky=sticky)
    elif final is None or final is False:
        transition = HigherOrder(order, transition, allowed=allowed, sticky=sticky)
    else:
        raise ValueError("Transitions of a higher order take no final.")
    _require_plain_if_higher(transition)
    if initial is None and transition.leaves_states_spare:
        # A free start would give each first sojourn a spare state at no cost.
        initial = "stationary"
    initial = initial if isinstance(initial, Initial) else Initial(initial)
    if initial.is_stationary and transition.can_end:
        raise ValueError("A chain that ends has no stationary start. Give initial or leave it out.")
    if transition.reads_time and (transition.can_end or transition.substates > 1):
        raise ValueError("Transitions that read time can have no final and no substates.")
    if transition.can_end and transition.reads_inputs:
        raise ValueError(
            "Transitions that read inputs cannot end: sequences end with their inputs."
        )
    transition = transition.with_state_names(states)
    initial, transition = initial.with_shapes(len(states)), transition.with_shapes(len(states))
    transition.require_valid(None)
    if initial.is_stationary:
        transition = transition.with_stationary_start()
        _require_stationary(transition, initial.at_first_step)
    elif transition.left_to_right and initial.probs is None:
        initial = replace(initial, probs=np.eye(1, len(states))[0])
    return initial, transition


def initial_probs(initial: Initial, transitions: Transitions) -> Any:
    """The first state's probabilities, or None while they have no value."""
    if not initial.is_stationary or (initial.at_first_step and transitions.reads_inputs):
        return initial.probs
    values = values_of(transitions)
    by_inputs = ("weight", "network.weights") if is_built_in(transitions) else ()
    needed = [x for path, x in values.items() if path not in by_inputs]
    if any(x is None for x in needed):
        return None
    if is_traced(transitions):
        return compiled_form(transitions).stationary_start()
    with jax.core.eval_context():
        return np.asarray(compiled_form(transitions).stationary_start())


def starting_values(part: StateDistribution, start: Start) -> Values:
    """All the part's values: those that were given, and the rest from its `init`, checked."""
    given = {path: x for path, x in values_of(part).items() if x is not None}
    inputs = part.input_encoder.rows(start.data) if part.reads_inputs else None
    values = _start.starting_values(part, dataclasses.replace(start, inputs=inputs)) | given
    if is_built_in(part):
        return values
    moved = {
        path: values[path] + 0.1 * np.cos(np.arange(values[path].size)).reshape(values[path].shape)
        for path, declared in part.declarations().items()
        if declared.constraint is constraints.real and path not in given
    }
    # Rows that sum to 1 only at the start, such as logits with no softmax, would spoil the fit.
    for trial in (values, values | moved):
        with_values(part, trial).require_valid(start.data)
    return values


def _require_plain_if_higher(transitions: Transitions) -> None:
    part = transitions.between_visits()
    order = whole_number(f"{type(part).__name__}.markov_order()", part.markov_order())
    if order > 1 and (part is not transitions or part.can_end or part.is_compact):
        raise ValueError("Transitions of a higher order take no durations, final or successors.")


def _require_stationary(transitions: Transitions, at_first_step: bool) -> None:
    if transitions.substates > 1 or isinstance(transitions, Durations):
        raise ValueError(
            "An HSMM's first state begins at the first step. Give initial as probabilities."
        )
    if transitions.num_chain_states() > MOST_DENSE_STATES:
        raise ValueError(
            f"A stationary start is for up to {MOST_DENSE_STATES:,} states. Give initial as "
            "probabilities, or leave it out."
        )
    if transitions.reads_inputs and at_first_step:
        if transitions.reads_time:
            raise ValueError(
                'A first row has no interval before it, so initial cannot be "stationary_at_start".'
            )
        if transitions.num_chain_states() > _first_step.MOST_STATES:
            raise ValueError(
                f'initial="stationary_at_start" is for up to {_first_step.MOST_STATES} states.'
            )
    elif transitions.reads_inputs:
        transitions.constant_matrix()  # The default refuses.
    require_one_stationary(transitions.possible_transitions())
