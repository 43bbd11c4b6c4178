"""What a model's transitions imply: where it spends its time, and how long each sojourn lasts."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.sparse import block_diag

from seqppl.checks._effects import require_endless
from seqppl.checks._report import Report
from seqppl.checks.implied import _laws, _limits
from seqppl.checks.implied._edges import chain_readers, edges_of
from seqppl.checks.implied._process import Process
from seqppl.checks.implied._quantity import Annotated
from seqppl.checks.implied._uncertainty import DRAWS, Uncertainty, held_data
from seqppl.checks.implied._variables import Variables
from seqppl.models._fitted import Fitted, fitted
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import whole_number, within_memory

_LONGEST = 5000


def stationary(
    source: Any,
    inputs: Mapping[Hashable, Any] | None = None,
    *,
    level: float | None = None,
    errors: Any = "auto",
    data: Any = None,
) -> Report:
    """Each state's share of the time in the long run, and its mean dwell time.

    If several sets of states cannot be left, the shares are those from the model's start.
    The other arguments are those of `sp.dynamics`. A fit adds intervals.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.4, 0.6]])
    >>> stationary(model).to_frame().round(3).values.tolist()
    [[0.8, 10.0], [0.2, 2.5]]
    """
    uncertainty = Uncertainty(source, errors, level, data, "stationary")
    require_endless(model := uncertainty.found.model)
    scenario = Variables(chain_readers(model), uncertainty.data).scenario(inputs)
    edges = partial(edges_of, settings=scenario.settings(), data=uncertainty.data)
    shares = uncertainty.of(lambda x: _laws.long_run_shares(edges(x), x.progress)[:, 0])
    stays = uncertainty.of(lambda x: _laws.mean_stays(edges(x), x.progress)[:, 0])
    columns = shares.columns("probability", "probability_")
    columns |= stays.columns("mean_dwell", "mean_dwell_")
    frame = pd.DataFrame(columns, pd.Index(model.state_names, name="state", tupleize_cols=False))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.shares(ax, model.state_names, shares.estimate, shares.band)

    held = scenario.held_in_words()
    return Annotated(frame, draw).with_remarks(f"Held: {held}." * bool(held), uncertainty.lacking)


def dwell_times(
    source: Any,
    data: Any = None,
    *,
    inputs: Mapping[Hashable, Any] | None = None,
    longest: int | None = None,
    seed: int = 0,
) -> Report:
    """The probability that a sojourn in each state lasts each number of steps, up to `longest`.

    With `data`, also the share of its sojourns that do, in paths drawn from the posterior; a
    sequence's first and last sojourns are left out. `inputs` is as in `stationary`; an input that
    has no centre is held at its mean in `data`.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.5, 0.5], [0.4, 0.6]])
    >>> dwell_times(model, longest=3).to_frame()["p_0"].round(3).tolist()
    [0.5, 0.25, 0.125]
    """
    found = fitted(source, DRAWS)
    if found.model.reads_time:
        raise TypeError(
            "dwell_times counts steps, and this model is in continuous time, where dwell times "
            "are exponential. See sp.dynamics(fit).mean_stay(), and checks.prevalence for the data."
        )
    data = None if data is None else found.model.as_sequences(data)
    states, longest = (
        found.model.state_names,
        None if longest is None else whole_number("longest", longest),
    )
    within_memory(f"longest={longest}", 4 * (longest or 1) * found.count * len(states))
    known = held_data(source) if data is None else data
    settings = Variables(chain_readers(found.model), known).scenario(inputs).settings()
    outlasts = _outlasting(edges_of(found, settings, data).processes(), longest)[: len(states)]
    expected, observed = -np.diff(outlasts, prepend=1), None
    columns = {f"p_{state}": x for state, x in zip(states, expected, strict=True)}
    if data is not None:
        observed = _sojourns(found, data, expected.shape[1], whole_number("seed", seed, 0))
        columns |= {f"observed_{state}": x for state, x in zip(states, observed, strict=True)}

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.dwell_times(ax, states, expected, observed)

    return Report(
        pd.DataFrame(columns, pd.RangeIndex(1, expected.shape[1] + 1, name="steps")), draw
    )


def _outlasting(processes: list[Process], longest: int | None) -> Float[np.ndarray, "K longest"]:
    """The probability that a sojourn lasts more than each number of steps, averaged over the draws.

    By default it goes on until that is below 1% for every state that can be left.
    """
    within = block_diag([x.within_states.T for x in processes], "csr")
    alive = np.concatenate([_limits.sojourn_starts(x).sum(0) for x in processes])
    state = np.tile(processes[0].state, len(processes))
    left = ~np.all([_limits.absorbing_states(x) for x in processes], 0)
    found: list[np.ndarray] = []
    while len(found) < (longest or _LONGEST):
        alive = within @ alive
        found.append(np.bincount(state, alive) / len(processes))
        if longest is None and (found[-1][left] <= 0.01).all() and (left.any() or len(found) > 4):
            break
    return np.array(found).T


def _sojourns(found: Fitted, data: Any, longest: int, seed: int) -> Float[np.ndarray, "K longest"]:
    chains = found.chains(data)
    layout, counts = chains.layout, np.zeros((chains.states, longest + 1))
    for path in ChainMixture(chains).sample(32, np.random.default_rng(seed)).T:
        begins = np.flatnonzero((layout.step == 0) | (path != np.roll(path, 1)))
        whole = (layout.step[begins[:-1]] > 0) & (layout.step[begins[1:]] > 0)
        lengths = np.minimum(np.diff(begins), longest + 1)
        np.add.at(counts, (path[begins[:-1]][whole], lengths[whole] - 1), 1)
    return counts[:, :-1] / np.maximum(counts.sum(1, keepdims=True), 1)
