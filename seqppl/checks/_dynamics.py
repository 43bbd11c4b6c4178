"""What a model's transitions imply: where it spends its time, and for how long at a visit."""

import math
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.chain._sparse import Sparse
from seqppl.checks._report import Report
from seqppl.data._arguments import as_sequences
from seqppl.data._sequences import Sequences
from seqppl.models._fitted import Fitted, fitted, transitions_by_draw
from seqppl.parameters._precision import compiled_form
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.transitions import _probabilities as _transitions

_DRAWS = 200
_POINTS = 60
_BAND = 0.05, 0.95


def stationary(source: Any, inputs: Mapping[Hashable, Any] | None = None) -> Report:
    """Each state's share of the steps in the long run, and its mean dwell time in steps.

    The transitions' inputs are held at the values in `inputs`, or else at an IOHMM's `centre`.
    A Bayesian fit gives posterior means and 90% intervals.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.4, 0.6]])
    >>> stationary(model).to_frame().round(3).values.tolist()
    [[0.8, 10.0], [0.2, 2.5]]
    """
    found = fitted(source, _DRAWS)
    states, moves = found.model.state_names, _moves(found, [inputs or {}])[:, 0]
    if found.model.can_end:
        raise ValueError("A chain that ends has no stationary distribution. See dwell_times.")
    stay = _staying(moves)
    steps = np.cumprod(np.concatenate([np.ones_like(stay[..., :1]), stay[..., :-1]], -1), -1)
    with np.errstate(divide="ignore"):  # From the last age on, the dwell time is geometric.
        steps[..., -1] /= np.where(steps[..., -1] > 0, 1 - stay[..., -1], 1)
    # A state's ages, each weighted by the steps that a visit spends at it, make a plain chain.
    weights = np.where(np.isinf(steps[..., -1:]), np.isinf(steps), steps)
    matrices = np.einsum("dka,dkaj->dkj", weights / weights.sum(-1, keepdims=True), moves)
    _transitions.require_one_stationary(matrices[0] > 0)
    with jax.enable_x64():
        shares = np.asarray(jax.vmap(_transitions.stationary)(matrices))
    columns = {}
    for name, x in {"probability": shares, "mean_dwell": steps.sum(-1)}.items():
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
    data = None if data is None else as_sequences(data)
    states, stay = found.model.state_names, _staying(_moves(found, [inputs or {}], data)[:, 0])
    ages = max(5000, stay.shape[2]) if longest is None else whole_number("longest", longest)
    within_memory(f"longest={longest}", 4 * (longest or 1) * stay[..., 0].size)
    stay = stay[..., np.minimum(np.arange(ages), stay.shape[2] - 1)]
    outlasts = np.cumprod(stay, -1).mean(0)
    if longest is None:
        longest = int((outlasts[outlasts[:, -1] < 1] > 0.01).sum(1).max(initial=4)) + 1
    expected, observed = -np.diff(outlasts, prepend=1)[:, :longest], None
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
    the next state, once a visit ends. A Bayesian fit adds 90% intervals.
    """
    data = as_sequences(data)
    found = fitted(source, _DRAWS).matched(data)
    model, states = found.model, found.model.state_names
    if not model.transitions.reads_inputs:
        raise TypeError("No input drives this model's transitions. Use an IOHMM.")
    design = model.transitions.input_design
    grid: Any = design.levels(input)
    if not (levelled := bool(grid)):
        x = design.matrix(data)[:, _place(model.transitions.input_names, input)]
        grid = np.linspace(x.min(), x.max(), _POINTS)
    settings = [{**(inputs or {}), input: value} for value in grid]
    matrices = _between_states(_moves(found, settings, data))
    rows = pd.MultiIndex.from_product([grid, states, states], names=[input, "from", "to"])
    frame = pd.DataFrame({"probability": matrices.mean(0).ravel()}, rows)
    band = np.quantile(matrices, _BAND, axis=0) if found.count > 1 else None
    if band is not None:
        frame[[f"{q:.0%}" for q in _BAND]] = band.reshape(2, -1).T

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.transitions(ax, input, grid, states, matrices.mean(0), band, levelled)

    return Report(frame.reset_index(allow_duplicates=True), draw)


def _place(names: list[Hashable], name: Hashable) -> int:
    if name not in names:
        raise ValueError(f"{name!r} does not drive the transitions. These do: {listing(names)}.")
    return names.index(name)


def _moves(
    found: Fitted, settings: Sequence[Mapping[Hashable, Any]], data: Sequences | None = None
) -> Float[np.ndarray, "D n K ages K"]:
    """Under each draw and setting of the inputs: from each age of each state, to each state."""
    model = found.model
    states, ages = len(model.state_names), model.substates_per_state()
    shape = found.count, len(settings), states, ages, states
    within_memory(f"A check of the transitions among {states:,} states", 4 * math.prod(shape))
    with jax.enable_x64():
        draws, inputs = compiled_form(found.stacked().draws), None
        if model.transitions.reads_inputs:
            rows = np.array([_input_row(model.transitions, x, data) for x in settings])
            inputs = model.transition_inputs_at(rows)
        elif settings[0]:
            raise ValueError("No input drives this model's transitions. Leave inputs out.")
        edge = jax.device_get(transitions_by_draw(draws, inputs)[1])
    if not isinstance(edge, Sparse):
        return np.exp(edge).reshape(*shape, ages).sum(-1)
    moves = np.zeros((*shape[:2], states * ages, states))
    places: Any = ..., edge.pattern.source[0], edge.pattern.target[0] // ages
    np.add.at(moves, places, np.exp(edge.values).reshape(*shape[:2], -1))
    return moves.reshape(shape)


def _input_row(part: Any, setting: Mapping[Hashable, Any], data: Sequences | None) -> np.ndarray:
    """The columns that the transitions read: from `setting`, their centre, or the data's means."""
    design, names, held = part.input_design, part.input_names, part.input_centre
    if not held and data is not None:
        design = design.resolved(data)
        names = list(design.names)
        held = dict(zip(names, design.matrix(data).mean(0), strict=True))
    names = names or list(setting)
    row = np.array([held.get(name, np.nan) for name in names], float)
    for name, value in setting.items():
        if not (levels := design.levels(name)):
            row[_place(names, name)] = value
        elif str(value) in levels:
            places = [names.index(f"{name}:{level}") for level in levels[1:]]
            row[places] = [level == str(value) for level in levels[1:]]
        else:
            raise ValueError(f"The levels of {name!r} are {listing(levels)}, got {value!r}.")
    if not names or np.isnan(row).any():
        missing = listing(x for x, value in zip(names, row, strict=True) if np.isnan(value))
        raise ValueError(f"Give inputs= a value for {missing or 'each input'}, to hold it at.")
    return row


def _between_states(moves: Float[np.ndarray, "D n K ages K"]) -> Float[np.ndarray, "D n K K"]:
    """With durations, the state that follows each visit. One that is never left stays."""
    if moves.shape[-2] == 1:
        return moves[..., 0, :]
    same = np.eye(moves.shape[-1])
    leaving = moves.sum(-2) * (1 - same)
    leaving = np.where(leaving.any(-1, keepdims=True), leaving, same)
    return leaving / leaving.sum(-1, keepdims=True)


def _staying(moves: Float[np.ndarray, "D K ages K"]) -> Float[np.ndarray, "D K ages"]:
    """The probability of staying, at each age of each state. The last stands for all later ages."""
    return np.einsum("dkak->dka", moves)


def _visits(found: Fitted, data: Any, longest: int, seed: int) -> Float[np.ndarray, "K longest"]:
    chains = found.chains(data)
    layout, counts = chains.layout, np.zeros((chains.states, longest + 1))
    for path in ChainMixture(chains).sample(32, np.random.default_rng(seed)).T:
        begins = np.flatnonzero((layout.step == 0) | (path != np.roll(path, 1)))
        whole = (layout.step[begins[:-1]] > 0) & (layout.step[begins[1:]] > 0)
        lengths = np.minimum(np.diff(begins), longest + 1)
        np.add.at(counts, (path[begins[:-1]][whole], lengths[whole] - 1), 1)
    return counts[:, :-1] / np.maximum(counts.sum(1, keepdims=True), 1)
