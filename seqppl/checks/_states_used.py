"""How many of a model's states the data uses."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._report import Report
from seqppl.models._fitted import fitted
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import generator, non_negative, whole_number
from seqppl.runtime._progress import tracked

_AT_ONCE = 2**24  # The steps of sampled paths that are held at a time.


def states_used(
    source: Any, data: Any, *, least_share: float = 0, draws: int = 1000, seed: int = 0
) -> Report:
    """The posterior probability of each number of states that the paths through `data` use.

    Each of `draws` takes one draw of a Bayesian fit's parameters, and under it one path for every
    sequence that agrees with any labels. A state is used if these paths together spend a step in
    it, and at least the share `least_share` of all steps. A model or a point fit has only its own
    parameters, so it is too sure of the count.

    >>> import seqppl as sp
    >>> model = sp.HMM(3, sp.emissions.Gaussian([0, 10, 20], 1), initial=[0.4, 0.3, 0.3],
    ...                transition=np.full((3, 3), 1 / 3))
    >>> states_used(model, [[0.1, 9.8, 10.3, -0.4]]).to_frame()["probability"].tolist()
    [0.0, 1.0, 0.0]
    """
    if non_negative("least_share", least_share) >= 1:
        raise ValueError(f"least_share must be below 1, as 0.01 is. Got {least_share}.")
    draws, rng = whole_number("draws", draws), generator(seed)
    found = fitted(source, draws, chains_only=True)
    data, states = found.model.as_sequences(data), len(found.model.state_names)
    weights = data.step_weights()
    weights = np.ones(data.layout.size) if weights is None else np.asarray(weights, float)
    if not weights.any():
        raise ValueError("The data has no steps, so it uses no states.")
    mixture, counts = ChainMixture(found.chains(data, True)), []
    batches = np.array_split(np.arange(draws), min(-(-draws * len(weights) // _AT_ONCE), draws))
    for batch in tracked(batches, "Drawing paths", found.progress):
        for path in mixture.sample(len(batch), rng).T:
            steps = np.bincount(path, weights, states)
            counts.append(np.count_nonzero((steps > 0) & (steps >= least_share * weights.sum())))
    least = min(1, *counts)
    shares = np.bincount(counts, minlength=states + 1)[least:] / draws
    frame = pd.DataFrame({"probability": shares}, pd.RangeIndex(least, states + 1, name="states"))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _state_counts

        return _state_counts.states_used(ax, frame.index.to_numpy(), shares, least_share)

    return Report(frame, draw, digits="{:.3f}")
