"""A sampler's draws as a `BayesianFit`: sorted, and with a warning for each fault."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._component_labels import switching_notes
from seqppl.fit.bayes._diagnostics import sampling_notes
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._label_switching import sorted_together
from seqppl.fit.bayes._reported import reported, steady_states
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.results._finish import floor_notes
from seqppl.fit.results._staying import prior_notes
from seqppl.fit.task._centring import resolution_notes
from seqppl.fit.task._collapse import collapsed_states
from seqppl.fit.task._sorting import Sorting
from seqppl.fit.task._spare import LEAST_STEPS, spare_last
from seqppl.models._rows import observed_rows
from seqppl.parameters._declaration import Values
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import with_values
from seqppl.posterior import _queries
from seqppl.runtime._arguments import listing, warn

_PROBED = 32
_OFTEN = 0.2


def finish(
    task: BayesianTask,
    draws: Draws,
    method: str,
    stats: Values,
    notes: list[str] | None = None,
    history: Float[np.ndarray, " steps"] | None = None,
) -> BayesianFit:
    if task.symmetric or task.components:
        draws, sorted_by = sorted_together(task, draws)
        draws = replace(draws, spec=replace(draws.spec, sorted_by=sorted_by))
    draws, notes = draws.canonical(), list(notes or ())
    if has_spare_states(task.model):
        draws = _with_occupancy(task, draws, bool(stats))
    if not task.model.conditional:
        medians = {path: np.asarray(np.median(x, (0, 1))) for path, x in draws.samples.items()}
        typical = with_values(task.model, medians)
        notes += typical.fit_warnings(typical.state_names)
        notes += prior_notes(task, typical)
        notes += resolution_notes(typical, task.data, task.declared)
        notes += switching_notes(task, draws) if task.components and stats else []
        collapsed = collapsed_states(task, typical)
        if draws.occupancy is None:
            notes += _empty_state_notes(task, draws) + floor_notes(typical, collapsed)
        else:
            notes += _full_notes(draws.occupancy)
            notes += floor_notes(typical, collapsed & steady_states(draws.occupancy))
    fit = BayesianFit(draws, None if task.chunked else task.data, method, stats, notes, history)
    if stats:
        notes += sampling_notes(lambda: fit._table, reported(draws)[0], stats)
    for note in notes:
        warn(note)
    return fit


def _with_occupancy(task: BayesianTask, draws: Draws, every_draw: bool) -> Draws:
    """With the spare states last. A few draws stand for the rest, unless R-hat needs them all."""
    count = draws.count if every_draw else min(draws.count, _PROBED)
    occupancy = _explained(task, draws, count)[np.arange(draws.count) * count // draws.count]
    occupancy = occupancy.reshape(*draws.shape, -1)
    if task.symmetric:
        present = Sorting(np.arange(occupancy.shape[-1]), draws.spec.sorted_by)
        order, sorted_by = spare_last(present, steady_states(occupancy))
        draws, occupancy = draws.reordered(np.tile(order, (draws.count, 1))), occupancy[..., order]
        draws = replace(draws, spec=replace(draws.spec, sorted_by=sorted_by)).canonical()
    return replace(draws, occupancy=occupancy)


def _full_notes(occupancy: Float[np.ndarray, "chain draw K"]) -> list[str]:
    if (share := (occupancy >= LEAST_STEPS).all(-1).mean()) < _OFTEN:
        return []
    return [
        f"All {occupancy.shape[-1]} states are in use in {share:.0%} of the draws, so the data may "
        "call for more than the model has. Give it more states."
    ]


def _explained(task: BayesianTask, draws: Draws, count: int) -> Float[np.ndarray, "D K"]:
    """The observed steps that each state explains, in so many evenly spaced draws."""
    found, picked = draws.fitted(), np.arange(count) * draws.count // count

    def explained(data: Sequences) -> Float[np.ndarray, "D K"]:
        seen = observed_rows(draws.model, data)
        results = found.chains(data, True).run(_queries.marginals, draws=picked)
        return np.concatenate([x[:, seen].sum(1, dtype=float) for _, (x, _) in results])

    return task.summed(explained)


def _empty_state_notes(task: BayesianTask, draws: Draws) -> list[str]:
    """A state is empty in a draw if it explains less than half an observed step there.

    The mean over the draws would hide that: a spare state wanders over its prior, and so meets
    some of the data in some draws.
    """
    model = draws.model
    if len(model.state_names) == 1:
        return []
    shares = (_explained(task, draws, min(draws.count, _PROBED)) < 0.5).mean(0)
    return [
        f"State {listing([model.state_names[k]])} is empty in {shares[k]:.0%} of the draws: "
        "there it explains none of the data, so its parameters follow their priors. "
        "Use fewer states."
        for k in np.flatnonzero(shares >= _OFTEN)
    ]
