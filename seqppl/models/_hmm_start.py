"""What an HMM takes from the data before a fit: origins, starting values, and sizes.

Some need the best paths of a plainer model, which `build`, the constructor of `HMM`, makes.
"""

import dataclasses
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

import numpy as np
from jaxtyping import Int
from scipy.sparse import eye_array

from seqppl.data._labels import label_constraints
from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical, Ordinal
from seqppl.emissions._starts import guess_emission
from seqppl.emissions._starts import starting_values as emission_values
from seqppl.models._model import Model
from seqppl.models._needed_inputs import require_inputs
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import is_ours
from seqppl.parameters._paths import prefixed, replace, under, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, warn
from seqppl.transitions import Transitions
from seqppl.transitions._assembly import starting_values
from seqppl.transitions._successors import or_staying

Build = Callable[..., Model]


def hmm_start(model: Any, start: Start, build: Build) -> Values:
    """The emission's start is made once: after the others, or as soon as one asks for a path."""
    count, data = start.states, start.data
    start = dataclasses.replace(start, in_use=_in_use(model, start))

    @cache
    def emission() -> Values:
        given = values_of(model.emission)
        if all(value is not None for value in given.values()):
            return given
        shared_out = start.weights is not None
        guess = emission_values(model.emission, start) if shared_out else _guessed(model, start)
        return {name: guess[name] if x is None else x for name, x in given.items()}

    def guess_path() -> Int[np.ndarray, " N"]:
        initial, sticky = np.full(count, 1 / count), _sticky(model.transitions.between_visits())
        started = with_values(model.emission, emission())
        plainer = build(model.state_names, started, initial=initial, transition=sticky)
        return _best_path(plainer, _row_by_row(data))

    if model.has_exact_times and not start.attempt:
        _warn_unless_recorded(model, data)
    values: Values = {}
    for child in model._chain_parts():
        own = starting_values(
            child.part, dataclasses.replace(start, rows=None, weights=None, guess_path=guess_path)
        )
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


def at_origins_for_fit(model: Any, data: Sequences, held: Held) -> Any:
    """With the origins that suit the data, as far as what is `held` allows."""
    require_inputs(model, data)  # Before any warning about the values that remain.
    emission, parts = model.emission.with_origins(data, held.under("emission")), []
    for child in reversed(model._chain_parts()):
        fixed, priors = child.inward(held.fixed), child.inward(held.priors)
        if model.initial_part.is_stationary:  # It depends on every value, as a prior would.
            priors = dict.fromkeys(values_of(child.part)) | priors
        tied = child.inward(dict.fromkeys(held.tied))
        own = held._replace(fixed=fixed, priors=priors, tied=tied)
        parts.append(child.part.with_origins_for_fit(data, own))
    return replace(model, emission=emission, transitions=parts[0], initial_part=parts[1])


def _guessed(model: Any, start: Start) -> Values:
    """The emission's values, from a new way to share the rows out among the states."""
    labels = label_constraints(model.state_names, start.data)
    order = model.transitions.left_to_right, _is_one_way(model.transitions.between_visits())
    known = start.states, start.data, labels, start.attempt, start.rng
    return guess_emission(model.emission, *known, *order, start.rows, start.in_use)


def _is_one_way(part: Transitions) -> bool:
    source, target = part.possible_transitions().nonzero()
    return bool((source <= target).all() and (source < target).any())


def _in_use(model: Any, start: Start) -> int | None:
    """Where states may be spare, the attempts try each number of them, a wide range first.

    All are in use if labels or given values say what the states are.
    """
    if not model.transitions.leaves_states_spare:
        return None
    given = [x for x in values_of(model.emission).values() if np.ndim(x)]
    labels = label_constraints(model.state_names, start.data)
    if labels is not None or any((x != x[0]).any() for x in given):
        return None
    spread = np.geomspace(min(2, start.states), start.states, 5).round().astype(int).tolist()
    return [*dict.fromkeys([*spread, *range(1, start.states)])][start.attempt % start.states]


def _sticky(part: Transitions) -> Any:
    """A matrix under which states persist. For a compact part, it is as sparse as that is."""
    count = part._num_states
    if not part.is_compact:
        return 0.9 * np.eye(count) + 0.1 / count
    possible = or_staying(part.possible_transitions())
    return 0.9 * eye_array(count) + possible.multiply(0.1 / possible.sum(1)[:, None])


def _warn_unless_recorded(model: Any, data: Sequences) -> None:
    """A density gives every state some weight, so by itself it can never show a death."""
    emission = model.emission
    may_rule_out = (
        emission.channel_symbols()
        or getattr(emission, "family", emission).is_discrete()
        or getattr(emission, "marks", ())
    ) and not _shares_every_symbol(emission, model.transitions.exact_codes or ())
    if model.transitions.whole_history or may_rule_out or data._labels is not None:
        return
    if is_ours(type(emission)) and len(emission.independent_parts()) == 1:
        warn(
            f"No row can record an entry to {listing(model.transitions.exact)}, so exact changes "
            "nothing. Label those rows, give their code to emissions.Silent, or give a Categorical "
            "a symbol whose probability is 0 in every other state."
        )


def _shares_every_symbol(emission: Any, exact: tuple[int, ...]) -> bool:
    """Whether it has a table of symbols, none of which rules out all the states but `exact`."""
    if not isinstance(emission, Categorical):
        return isinstance(emission, Ordinal)
    return emission.probs is None or bool(np.delete(emission.probs, exact, 0).any(0).all())


def _row_by_row(data: Sequences) -> Sequences:
    """With each row as one step, whatever its time."""
    if not data._timed:
        return data
    return data.cached("row by row", lambda: data._with(_refusal=None, _timed=False))


def _best_path(model: Model, data: Sequences) -> Int[np.ndarray, " N"]:
    return model.infer(data, clamp=True)._mixture.best_path()
