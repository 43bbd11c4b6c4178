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
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.results._fit import floor_notes
from seqppl.fit.task._centring import resolution_notes
from seqppl.models._rows import observed_rows
from seqppl.parameters._declaration import Values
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
    if not task.model.conditional:
        medians = {path: np.asarray(np.median(x, (0, 1))) for path, x in draws.samples.items()}
        typical = with_values(task.model, medians)
        notes += typical.fit_warnings(typical.state_names)
        notes += resolution_notes(typical, task.data, task.declared)
        notes += _empty_state_notes(task, draws)
        notes += switching_notes(task, draws) if task.components and stats else []
        notes += floor_notes(typical, task.collapsed_states(typical))
    fit = BayesianFit(draws, None if task.chunked else task.data, method, stats, notes, history)
    if stats:
        notes += sampling_notes(lambda: fit._table, draws.side_by_side(), stats)
    for note in notes:
        warn(note)
    return fit


def _empty_state_notes(task: BayesianTask, draws: Draws) -> list[str]:
    """A state is empty in a draw if it explains less than half an observed step there.

    The mean over the draws would hide that: a spare state wanders over its prior, and so meets
    some of the data in some draws.
    """
    model = draws.model
    if len(model.state_names) == 1:
        return []
    found, count = draws.fitted(), min(draws.count, _PROBED)
    picked = np.arange(count) * draws.count // count

    def explained(data: Sequences) -> Float[np.ndarray, "D K"]:
        seen = observed_rows(model, data)
        results = found.chains(data, True).run(_queries.marginals, draws=picked)
        return np.concatenate([x[:, seen].sum(1, dtype=float) for _, (x, _) in results])

    shares = (task.summed(explained) < 0.5).mean(0)
    return [
        f"State {listing([model.state_names[k]])} is empty in {shares[k]:.0%} of the draws: "
        "there it explains none of the data, so its parameters follow their priors. "
        "Use fewer states."
        for k in np.flatnonzero(shares >= _OFTEN)
    ]
