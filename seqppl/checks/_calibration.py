"""Whether states are true as often as their probabilities say."""

from collections.abc import Hashable
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._report import Report, true_codes
from seqppl.data._values import state_code
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import whole_number


def calibration(posterior: Posterior, state: Hashable | None = None, *, bins: int = 10) -> Report:
    """The mean probability of `state` against its frequency, on the labelled steps in each bin.

    Without `state`, all states are pooled. Expected costs can be trusted as far as the two agree.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 4]), initial=[0.5, 0.5],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> calibration(model.infer(model.simulate(100)), 1).to_frame().columns.tolist()
    ['predicted', 'observed', 'count']
    """
    truth, bins = true_codes(posterior), whole_number("bins", bins)
    states = posterior.state_names
    columns = np.arange(len(states)) if state is None else np.array([state_code(state, states)])
    chances = posterior._mixture.marginals()[truth != -1][:, columns].ravel().astype(float)
    cases = pd.DataFrame(
        {"predicted": chances, "observed": (truth[truth != -1, None] == columns).ravel()}
    )
    groups = cases.groupby(
        pd.Index((chances * bins).astype(int).clip(0, bins - 1) / bins, name="from")
    )
    frame = groups.mean().assign(count=groups.size())

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _checks

        return _checks.calibration(ax, state, *frame.to_numpy(float).T)

    return Report(frame, draw)
