"""Choose an HSMM's `longest` for the data, from the visits that a plain HMM finds in it."""

import warnings
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.data._chunks import Chunks
from seqppl.data._sequences import Sequences
from seqppl.emissions._categorical import Categorical
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._baum_welch import run_em
from seqppl.fit.results._fit import best_of
from seqppl.fit.task._task import Task, fixed_masks
from seqppl.models._hmm import HMM
from seqppl.models._hsmm import HSMM, counting, runs_of
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.transitions._hazards import MOST_SUBSTATES, lengths_to_try, too_long

_STARTS = 4
_MARGIN = 1.15  # The HSMM may find visits somewhat longer than the HMM did.
_LISTED_MARGIN = 1.5  # A `Categorical` has no tail, so later data must fit within it too.
_TOLERANCE = 0.01

Visits = Float[np.ndarray, "2 K length"]
"""How many visits last each length from 1: those that end, and those that outlast a sequence."""


def with_room(model: Any, data: Any, fixed: Any, priors: Any, progress: bool) -> tuple[Any, Any]:
    """The model with a `longest` that suits the data, and the data, which is converted once."""
    if not isinstance(model, HSMM) or not model._may_grow or model._lasting().all():
        return model, data
    fixed, priors = fixed_masks(fixed), priors if isinstance(priors, Mapping) else {}
    given = values_of(model.duration)
    held = {k: x for k, x in given.items() if x is not None and fixed.get(f"duration.{k}") is True}
    listed = isinstance(model.duration, Categorical)
    if listed and (shape := getattr(priors.get("duration.probs"), "event_shape", None)):
        return model._with_longest(shape[-1]), data
    if held.keys() == given.keys():
        return model, data
    data = data if isinstance(data, Chunks) else model.as_sequences(data)
    visits = _visits_found(model, data, fixed, priors, progress)
    visits[:, model._lasting()] = 0
    seen, count = 1 + np.flatnonzero(visits.any((0, 1))).max(initial=0), len(model._states)
    if listed:
        wanted = max(min(_LISTED_MARGIN * seen, MOST_SUBSTATES // count), seen)
        longest = next((x for x in lengths_to_try(count) if x >= wanted), None)
    else:
        guess = replace(model, duration=_guessed(model, visits, held))
        longest = guess._enough_ages(_TOLERANCE, visits[0].any(1))
    if longest is None:
        raise too_long(count, f"The data's visits, which reach at least {seen:,} steps,")
    return model._with_longest(longest), data


def _visits_found(
    model: HSMM, data: Any, fixed: Mapping, priors: Mapping, progress: bool
) -> Visits:
    count, own = len(model._states), {f"emission.{name}" for name in values_of(model.emission)}
    moves = model._possible() if model.transition is None else np.asarray(model.transition) > 0
    allowed = moves | np.eye(count, dtype=bool)
    plain = HMM(model._states, model.emission, initial=model._initial, allowed=allowed)
    fixed, priors = ({p: x for p, x in asked.items() if p in own} for asked in (fixed, priors))
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # The real fit warns.
        task = Task(
            replace(plain, _in_order=model._in_order), data, fixed, priors, 0, False, progress
        )
    starts, run = min(task.restarts(None), _STARTS), partial(run_em, task, max_iter=100, tol=1e-5)
    best = best_of(task, "Measuring visits", starts, progress, Checkpointer(), run)[0].model

    def visits(data: Sequences) -> Visits:
        found = np.zeros((2, count, 2 * MOST_SUBSTATES // count))
        states, lengths, cut = runs_of(best, data)
        np.add.at(found, (cut.astype(int), states, np.minimum(lengths, found.shape[2]) - 1), 1)
        return found

    return task.summed(visits)


def _guessed(model: HSMM, visits: Visits, held: Values) -> Any:
    """A visit that outlasts its sequence counts only if it is already longer than usual."""
    (ended, cut), lengths = visits, np.arange(1, visits.shape[2] + 1)
    usual = ended @ lengths / ended.sum(1).clip(1)
    stretched = np.round(_MARGIN * (lengths - 1)).astype(int)
    weights = (ended + cut * (lengths > usual[:, None])).T + 1e-12
    ages, rng = counting(0, int(stretched[-1]) + 1), np.random.default_rng(0)
    start = Start(weights.shape[1], ages, rng, 0, stretched, weights)
    return with_values(model.duration, model.duration.init(start) | held)
