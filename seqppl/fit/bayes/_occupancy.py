"""The states that a Bayesian fit's data does not need."""

import numpy as np
from jaxtyping import Float

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.task._task import Task
from seqppl.posterior import _queries
from seqppl.runtime._arguments import listing

_PROBED = 32
_OFTEN = 0.2


def empty_state_notes(task: Task, draws: Draws) -> list[str]:
    """A state is empty in a draw if it explains less than half an observed step there.

    The mean over the draws would hide that: a spare state wanders over its prior, and so meets
    some of the data in some draws.
    """
    model = draws.model
    if len(model._states) == 1:
        return []
    found, count = draws.fitted(), min(draws.count, _PROBED)
    picked = np.arange(count) * draws.count // count

    def explained(data: Sequences) -> Float[np.ndarray, "D K"]:
        seen = model.observed_rows(data)
        results = found.chains(data, True).run(_queries.marginals, draws=picked)
        return np.concatenate([x[:, seen].sum(1, dtype=float) for _, (x, _) in results])

    shares = (task.summed(explained) < 0.5).mean(0)
    return [
        f"State {listing([model._states[k]])} is empty in {shares[k]:.0%} of the draws: there it "
        "explains none of the data, so its parameters follow their priors. Use fewer states."
        for k in np.flatnonzero(shares >= _OFTEN)
    ]
