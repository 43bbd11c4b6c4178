"""A state that the data never leaves stays as it is, whatever its starting values were.

If no step follows a state, the likelihood is flat in that state's row, and a fitter would report
its starting values. So the row is set to stay, and the rest is fitted again with that row fixed.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpyro.distributions import Dirichlet, constraints

from seqppl.fit.results._fit import Fit
from seqppl.fit.results._runs import Run
from seqppl.fit.task._task import Task
from seqppl.models._never_left import NeverLeft, knows_states, never_left
from seqppl.parameters._block_makers import base_distribution
from seqppl.parameters._declaration import RATES, SUCCESSOR, Parameter, Values
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import listing, warn

_MOST_NOTES = 12
_REMEDY = "If it is absorbing, say so with allowed=, or with zeros in its transitions."
_CHOICE = "Confirm that with allowed=, or give starting values for its durations to let it end."


def with_states_staying(
    task: Task, best: Run, finish: Callable[[], Fit], refit: Callable[..., Fit]
) -> Fit:
    """The best run as a `Fit`, by `finish()`, or else by `refit(model, fixed=masks)`."""
    model: Any = best.model
    if best.status == "interrupted" or not knows_states(model, task.labels is not None):
        return finish()
    sorting = task.sorting(model) if task.components else None
    model = task.in_order(model, sorting.order) if sorting else model
    if not (found := never_left(model, task.summed)):
        return finish()
    model = task.original.expanded(model)
    plan = _Plan(task, model)
    for state in found:
        plan.add(state)
    fit = refit(model.with_parameters(plan.values), fixed=plan.fixed) if plan.values else finish()
    if sorting and sorting.sorted_by:  # A second fit finds the components in order already.
        fit = replace(fit, _facts=fit._facts | {"states": sorting.sorted_by})
    notes = tuple(dict.fromkeys([*fit._notes, *plan.notes[:_MOST_NOTES]]))
    return replace(fit, _never_left=tuple(sorted({*fit._never_left, *plan.staying})), _notes=notes)


def prior_notes(task: Task, model: Any) -> list[str]:
    """For a Bayesian fit, in which the prior speaks where the data does not."""
    if not knows_states(model, task.labels is not None):
        return []
    return [
        _note_on(model, x, f"the transitions out of it are only those of the prior. {_REMEDY}")
        for x in never_left(model, task.summed)
        if (not x.stays or x.chain.has_durations) and _is_free(task, x)
    ][:_MOST_NOTES]


class _Plan:
    """A second fit's `values` and `fixed` masks, the states that are `staying`, and `notes`."""

    def __init__(self, task: Task, model: Any) -> None:
        self._task, self._model = task, model
        self._first = values_of(task.original.expanded(task.named(task.first.model)))
        self.values: Values = {}
        self.fixed = {path: np.array(mask) for path, mask in task.original.fixed.items()}
        self.staying: list[int] = []
        self.notes: list[str] = []

    def add(self, state: NeverLeft) -> None:
        if not _is_free(self._task, state):
            return
        rows = state.chain.rows
        staying = {path: self._staying_row(state, path, own) for path, own in rows.items()}
        if any(self._prior_leaves(state, x, staying[x]) for x in rows if not rows[x].penalised):
            if not state.stays:
                self._note(state, "its transitions are those of the prior.")
        elif state.chain.has_durations:
            self._add_durations(state, staying)
        elif state.chain.model.reads_time:
            self._add_rates(state, staying)
        elif state.stays:  # The likelihood itself puts the exits at their floor.
            self.staying.append(state.state)
        elif self._may_stay(state, staying):
            self._hold(state, staying)
            self.staying.append(state.state)
        else:
            self._hold(state, {x: self._row_of(self._first, x, state) for x in rows})
            self._note(state, f"its transitions keep their starting values. {_REMEDY}")

    def _add_rates(self, state: NeverLeft, staying: Values) -> None:
        """A path may pass through the state between two rows, so its rates are never flat."""
        if self._may_stay(state, staying):
            self._hold(state, staying)
            self.staying.append(state.state)
        elif not state.stays:
            self._note(state, f"the data says little of its rates. {_REMEDY}")

    def _add_durations(self, state: NeverLeft, staying: Values) -> None:
        """With durations, only a row of exact zeros lets a state stay for ever.

        That makes an exit impossible in new data, which one unfinished sojourn cannot justify.
        """
        chain, given = state.chain, self._task.given
        durations = [p for p, x in chain.edges.items() if p not in chain.rows and not x.tied]
        # A state with one way out has its row from the model itself, and not from the user.
        chosen = any(
            given[x] is not None and np.count_nonzero(self._row_of(self._first, x, state)) > 1
            for x in staying
        )
        chosen |= any(given[x] is not None or x in self._task.priors for x in durations)
        allowed = chain.model.allowed
        if chosen or state.ends < 2 or not (allowed is None or allowed[state.row, state.row]):
            self._note(state, f"its durations and transitions are not estimates. {_REMEDY}")
            if not chosen:
                warn(self.notes[-1])
            return
        for path, row in staying.items():
            self._set(state, path, row)
        for path in durations:
            self._set(state, path, self._row_of(self._first, path, state))
        self.staying.append(state.state)
        self._note(state, f"it is absorbing, and new data that leaves it is impossible. {_CHOICE}")
        warn(self.notes[-1])

    def _prior_leaves(self, state: NeverLeft, path: str, staying: np.ndarray) -> bool:
        favoured = _favours(self._task.original.priors.get(path), self._first[path].shape)
        exits = (self._row_of(self._first, path, state) > 0) & ~(staying > 0.5)
        return bool((favoured[state.index_in(path)] & exits).any())

    def _may_stay(self, state: NeverLeft, staying: Values) -> bool:
        """Unless staying is forbidden, or the user gave values that say otherwise."""
        for path, row in staying.items():
            first = self._row_of(self._first, path, state)
            if np.isnan(row).any():
                return False
            floor = np.min(row, initial=1, where=row > 0) if row.any() else 0
            if self._task.given[path] is not None and np.abs(first - row).max() > 100 * floor:
                return False
        return True

    def _staying_row(self, state: NeverLeft, path: str, own: Parameter) -> Float[np.ndarray, "*K"]:
        """Each exit has its floor, so that new data may take it. NaN if the state cannot stay."""
        possible = self._row_of(self._first, path, state) > 0
        if own.constraint is RATES:
            return possible * self._task.declared[path].floor
        if own.constraint is not constraints.simplex:
            return np.zeros(possible.shape)
        table = state.chain.model.successors if SUCCESSOR in own.axes else None
        compact = table is not None and table.shape[1] == possible.shape[-1]
        itself = (table[state.row] if compact else np.arange(possible.shape[-1])) == state.row  # type: ignore[index]
        if state.chain.has_durations:
            return 1.0 * itself
        exits = possible & ~itself
        floors = exits * PSEUDOCOUNT / self._task.size / exits.sum(-1, keepdims=True).clip(1)
        row = floors + itself * (1 - floors.sum(-1, keepdims=True))
        return np.where((possible & itself).any(-1, keepdims=True), row, np.nan)

    def _row_of(self, values: Values, path: str, state: NeverLeft) -> Float[np.ndarray, "*K"]:
        return np.asarray(values[path])[state.index_in(path)]

    def _set(self, state: NeverLeft, path: str, row: np.ndarray) -> None:
        if path not in self.values:
            self.values[path] = np.array(values_of(self._model)[path], float)
        self.values[path][state.index_in(path)] = row

    def _hold(self, state: NeverLeft, rows: Values) -> None:
        for path, row in rows.items():
            self._set(state, path, row)
            if path not in self.fixed:
                self.fixed[path] = np.zeros(self.values[path].shape, bool)
            self.fixed[path][state.index_in(path)] = True

    def _note(self, state: NeverLeft, consequence: str) -> None:
        self.notes.append(_note_on(self._model, state, consequence))


def _note_on(model: Any, state: NeverLeft, consequence: str) -> str:
    name = listing([model.state_names[state.state]])
    return f"State {name} is never left in the data, so {consequence}"


def _is_free(task: Task, state: NeverLeft) -> bool:
    """Whether the state's row is a parameter of ours that only this state's exits could inform."""
    model, rows = state.chain.model, state.chain.rows
    if not rows or model.initial_part.is_stationary or has_spare_states(model):
        return False

    def in_row(masks: Values, path: str) -> Any:
        return masks[path][state.index_in(path)] != 0 if path in masks else np.False_

    tied = any(in_row(task.asked_ties, path).any() for path in rows)
    fixed = any(in_row(task.original.fixed, p).all() for p, x in rows.items() if not x.penalised)
    return not (tied or fixed or rows.keys() & (task.custom_paths or ()))


def _favours(prior: Any, shape: tuple[int, ...]) -> Bool[np.ndarray, "*shape"]:
    """The entries that a prior would hold above 0 in a point fit, without any data."""
    if prior is None or not isinstance(prior := base_distribution(prior), Dirichlet):
        return np.broadcast_to(prior is not None, shape)
    return np.broadcast_to(np.asarray(prior.concentration) > 1, shape)
