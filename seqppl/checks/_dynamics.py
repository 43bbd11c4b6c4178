"""What a model's transitions imply: where it spends its time, and for how long at a visit."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.sparse import block_diag, csr_array

from seqppl.checks._report import Report
from seqppl.checks.implied import _limits
from seqppl.checks.implied._edges import components_of, edges_of
from seqppl.checks.implied._process import Process
from seqppl.checks.implied._settings import place_of, reads
from seqppl.models._fitted import Fitted, fitted
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.runtime._progress import tracked

_DRAWS = 200
_POINTS = 60
_LONGEST = 5000
_BAND = 0.05, 0.95


def stationary(source: Any, inputs: Mapping[Hashable, Any] | None = None) -> Report:
    """Each state's share of the time in the long run, and its mean dwell time.

    If several sets of states cannot be left, the shares are those from the model's start.
    The transitions' inputs are held at the values in `inputs`, or else at an IOHMM's `centre`.
    A Bayesian fit gives posterior means and 90% intervals.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.4, 0.6]])
    >>> stationary(model).to_frame().round(3).values.tolist()
    [[0.8, 10.0], [0.2, 2.5]]
    """
    found = fitted(source, _DRAWS)
    if found.model.can_end:
        raise ValueError(
            "A chain that ends has no stationary distribution. See dwell_times, or sp.dynamics."
        )
    states, shares, stays = found.model.state_names, [], []
    for process in tracked(edges_of(found, [inputs]).processes(), "Deriving", found.progress):
        shares.append(_limits.long_run_shares(process, csr_array(process.initial[None]))[0])
        stays.append(_limits.mean_stay(process, _limits.visit_starts(process)))
    columns = {}
    for name, x in {"probability": np.array(shares), "mean_dwell": np.array(stays)}.items():
        columns[name] = x.mean(0)
        if found.count > 1:
            columns |= {f"{name}_{q:.0%}": np.quantile(x, q, 0, method="nearest") for q in _BAND}
    frame = pd.DataFrame(columns, pd.Index(states, name="state", tupleize_cols=False))

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.shares(ax, states, columns["probability"])

    return Report(frame, draw)


def dwell_times(
    source: Any,
    data: Any = None,
    *,
    inputs: Mapping[Hashable, Any] | None = None,
    longest: int | None = None,
    seed: int = 0,
) -> Report:
    """The probability that a visit to each state lasts each number of steps, up to `longest`.

    With `data`, also the share of its visits that do, in paths drawn from the posterior; a
    sequence's first and last visits are left out. `inputs` is as in `stationary`; an input that
    has no centre is held at its mean in `data`.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.5, 0.5], [0.4, 0.6]])
    >>> dwell_times(model, longest=3).to_frame()["p_0"].round(3).tolist()
    [0.5, 0.25, 0.125]
    """
    found = fitted(source, _DRAWS)
    if found.model.reads_time:
        raise TypeError(
            "dwell_times counts steps, and this model is in continuous time, where visits' lengths "
            "are exponential. See sp.dynamics(fit).mean_stay(), and checks.prevalence for the data."
        )
    data = None if data is None else found.model.as_sequences(data)
    states, longest = (
        found.model.state_names,
        None if longest is None else whole_number("longest", longest),
    )
    within_memory(f"longest={longest}", 4 * (longest or 1) * found.count * len(states))
    outlasts = _outlasting(edges_of(found, [inputs], data).processes(), longest)[: len(states)]
    expected, observed = -np.diff(outlasts, prepend=1), None
    columns = {f"p_{state}": x for state, x in zip(states, expected, strict=True)}
    if data is not None:
        observed = _visits(found, data, expected.shape[1], whole_number("seed", seed, 0))
        columns |= {f"observed_{state}": x for state, x in zip(states, observed, strict=True)}

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.dwell_times(ax, states, expected, observed)

    return Report(
        pd.DataFrame(columns, pd.RangeIndex(1, expected.shape[1] + 1, name="steps")), draw
    )


def transitions(
    source: Any, data: Any, input: Hashable, *, inputs: Mapping[Hashable, Any] | None = None
) -> Report:
    """The probability of each transition, as `input` runs over its range or levels in `data`.

    The other inputs are held as in `dwell_times`. With durations, these are the probabilities of
    the next state, once a visit ends. In continuous time they are rates. A Bayesian fit adds 90%
    intervals.
    """
    found = fitted(source, _DRAWS)
    found = found.matched(data := found.model.as_sequences(data))
    model, states = found.model, found.model.state_names
    parts = [x.model.transitions for x in components_of(found)]
    if not (driven := [part for part in parts if part.reads_inputs]):
        raise TypeError("No input drives this model's transitions. Use an IOHMM.")
    if any(part.markov_order() > 1 for part in parts):
        raise TypeError(
            "Transitions of a higher order depend on earlier states, so they have no one curve. "
            "See sp.dynamics(fit, inputs)."
        )
    part = next((x for x in driven if reads(x, input)), driven[0])
    design = part.input_design
    grid: Any = design.levels(input)
    if not (levelled := bool(grid)):
        x = design.matrix(data)[:, place_of(part.input_names, input)]
        grid = np.linspace(x.min(), x.max(), _POINTS)
    settings = [{**(inputs or {}), input: value} for value in grid]
    matrices = _next_states(found, edges_of(found, settings, data).between_states())
    rows = pd.MultiIndex.from_product([grid, states, states], names=[input, "from", "to"])
    measure = "rate" if model.reads_time else "probability"
    frame = pd.DataFrame({measure: matrices.mean(0).ravel()}, rows)
    band = np.quantile(matrices, _BAND, axis=0) if found.count > 1 else None
    if band is not None:
        frame[[f"{q:.0%}" for q in _BAND]] = band.reshape(2, -1).T

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.transitions(
            ax, input, grid, states, matrices.mean(0), band, levelled, measure
        )

    return Report(frame.reset_index(allow_duplicates=True), draw)


def _outlasting(processes: list[Process], longest: int | None) -> Float[np.ndarray, "K longest"]:
    """The probability that a visit lasts more than each number of steps, averaged over the draws.

    By default it goes on until that is below 1% for every state that can be left.
    """
    within = block_diag([x.within_states.T for x in processes], "csr")
    alive = np.concatenate([_limits.visit_starts(x).sum(0) for x in processes])
    state = np.tile(processes[0].state, len(processes))
    left = ~np.all([_limits.absorbing_states(x) for x in processes], 0)
    found: list[np.ndarray] = []
    while len(found) < (longest or _LONGEST):
        alive = within @ alive
        found.append(np.bincount(state, alive) / len(processes))
        if longest is None and (found[-1][left] <= 0.01).all() and (left.any() or len(found) > 4):
            break
    return np.array(found).T


def _next_states(
    found: Fitted, summed: Float[np.ndarray, "D n K K"]
) -> Float[np.ndarray, "D n K K"]:
    """With durations, the state that follows each visit. One that is never left stays."""
    if found.model.reads_time:
        return summed
    models, same = [x.model for x in components_of(found)], np.eye(summed.shape[-1])
    lasting = np.concatenate([[x.transitions.substates > 1] * len(x.state_names) for x in models])
    summed = summed * (1 - same * lasting)
    summed = np.where(summed.any(-1, keepdims=True), summed, same)
    return summed / summed.sum(-1, keepdims=True)


def _visits(found: Fitted, data: Any, longest: int, seed: int) -> Float[np.ndarray, "K longest"]:
    chains = found.chains(data)
    layout, counts = chains.layout, np.zeros((chains.states, longest + 1))
    for path in ChainMixture(chains).sample(32, np.random.default_rng(seed)).T:
        begins = np.flatnonzero((layout.step == 0) | (path != np.roll(path, 1)))
        whole = (layout.step[begins[:-1]] > 0) & (layout.step[begins[1:]] > 0)
        lengths = np.minimum(np.diff(begins), longest + 1)
        np.add.at(counts, (path[begins[:-1]][whole], lengths[whole] - 1), 1)
    return counts[:, :-1] / np.maximum(counts.sum(1, keepdims=True), 1)
