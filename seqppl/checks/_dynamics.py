"""What a model's moves come to: where it spends its time, for how long, and as an input changes."""

from collections.abc import Hashable, Mapping
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks._report import Report
from seqppl.data._sequences import as_sequences
from seqppl.models._fitted import Fitted, fitted, moves_of
from seqppl.models._iohmm import IOHMM, Driving
from seqppl.parameters._precision import compiled_form
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.transitions import _probabilities as _transitions

_DRAWS = 200
_POINTS = 60
_BAND = 0.05, 0.95


def stationary(source: Any, inputs: Mapping[Hashable, Any] | None = None) -> Report:
    """Each state's share of the steps in the long run, and its mean dwell time in steps.

    An IOHMM's inputs are held at its `centre`, but for those in `inputs`. A Bayesian fit gives
    posterior means and 90% intervals.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.4, 0.6]])
    >>> stationary(model).to_frame().round(3).values.tolist()
    [[0.8, 10.0], [0.2, 2.5]]
    """
    found = fitted(source, _DRAWS)
    states, substates, moves = (
        found.model._states,
        found.model.substates_per_state(),
        _held(found, inputs),
    )
    if found.model.final is not None:
        raise ValueError("A chain that ends has no stationary distribution. See dwell_times.")
    _transitions.require_one_stationary(moves[0] > 0)
    with jax.enable_x64():
        shares = np.asarray(jax.vmap(_transitions.stationary)(moves))
    stay = _staying(moves, substates)
    reached = np.cumprod(np.concatenate([np.ones_like(stay[..., :1]), stay[..., :-1]], -1), -1)
    with np.errstate(divide="ignore"):
        dwell = reached[..., :-1].sum(-1) + reached[..., -1] / np.where(
            reached[..., -1] > 0, 1 - stay[..., -1], 1
        )
    columns = {}
    for name, x in {
        "probability": shares.reshape(len(moves), -1, substates).sum(2),
        "mean_dwell": dwell,
    }.items():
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
    sequence's first and last visits are left out. `inputs` is as in `stationary`.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=[1, 0],
    ...                transition=[[0.5, 0.5], [0.4, 0.6]])
    >>> dwell_times(model, longest=3).to_frame()["p_0"].round(3).tolist()
    [0.5, 0.25, 0.125]
    """
    found = fitted(source, _DRAWS)
    states, stay = (
        found.model._states,
        _staying(_held(found, inputs), found.model.substates_per_state()),
    )
    within_memory(
        f"longest={longest}", 4 * whole_number("longest", longest or 1) * stay[..., 0].size
    )
    stay = stay[
        ...,
        np.minimum(
            np.arange(5000 if longest is None else whole_number("longest", longest)),
            stay.shape[2] - 1,
        ),
    ]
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
    """An IOHMM's probability of each move, as `input` runs over its range or levels in `data`.

    The other inputs are held as in `stationary`. A Bayesian fit adds 90% intervals.
    """
    data = as_sequences(data)
    found = fitted(source, _DRAWS).matched(data)
    model, states = found.model, found.model._states
    if not isinstance(model, IOHMM) or model.transition_weight is None:
        raise TypeError("No input drives this model's transitions. Use an IOHMM.")
    design = model._drivers[0].design
    grid: Any = design.levels(input)
    if not (levelled := bool(grid)):
        x = design.matrix(data)[:, _place(model, input)]
        grid = np.linspace(x.min(), x.max(), _POINTS)
    moves = _moves(found, [{**(inputs or {}), input: value} for value in grid])
    rows = pd.MultiIndex.from_product([grid, states, states], names=[input, "from", "to"])
    frame = pd.DataFrame({"probability": moves.mean(0).ravel()}, rows)
    band = np.quantile(moves, _BAND, axis=0) if found.count > 1 else None
    if band is not None:
        frame[[f"{q:.0%}" for q in _BAND]] = band.reshape(2, -1).T

    def draw(ax: Any) -> Any:
        from seqppl.drawing import _adequacy

        return _adequacy.transitions(ax, input, grid, states, moves.mean(0), band, levelled)

    return Report(frame.reset_index(allow_duplicates=True), draw)


def _place(model: IOHMM, name: Hashable) -> int:
    if name not in (names := model.transition_inputs):
        raise ValueError(f"{name!r} does not drive the transitions. These do: {listing(names)}.")
    return names.index(name)


def _held(found: Fitted, inputs: Mapping[Hashable, Any] | None) -> Float[np.ndarray, "D K K"]:
    return _moves(found, [inputs or {}])[:, 0]


def _moves(found: Fitted, settings: list[Mapping[Hashable, Any]]) -> Float[np.ndarray, "D n K K"]:
    """Under each draw, at each setting of the inputs."""
    model = found.model
    with jax.enable_x64():
        draws = compiled_form(found.stacked().draws)
        if not isinstance(model, IOHMM) or model.transition_weight is None:
            if settings[0]:
                raise ValueError("No input drives this model's transitions. Leave inputs out.")
            return np.exp(np.asarray(moves_of(draws)[1]))[:, None]
        driver, names = model._drivers[0], model.transition_inputs
        x = np.tile([model.centre[name] for name in names], (len(settings), 1))
        for row, setting in zip(x, settings, strict=True):
            for name, value in setting.items():
                if not (levels := driver.design.levels(name)):
                    row[_place(model, name)] = value
                    continue
                if str(value) not in levels:
                    raise ValueError(
                        f"The levels of {name!r} are {listing(levels)}, got {value!r}."
                    )
                row[[names.index(f"{name}:{level}") for level in levels[1:]]] = [
                    level == str(value) for level in levels[1:]
                ]
        return np.exp(
            np.asarray(moves_of(draws, Driving(driver.standardised(x)[..., None], None))[1])
        )[..., 0]


def _staying(
    moves: Float[np.ndarray, "D K K"], substates: int
) -> Float[np.ndarray, "D states substates"]:
    """At each age of each state. The last age stands for all later ones."""
    own = np.arange(moves.shape[1]).reshape(-1, substates)
    return moves[:, own, np.minimum(own + 1, own[:, -1:])]


def _visits(found: Fitted, data: Any, longest: int, seed: int) -> Float[np.ndarray, "K longest"]:
    chains = found.chains(data)
    layout, counts = chains.layout, np.zeros((chains.states, longest + 1))
    for path in ChainMixture(chains).sample(32, np.random.default_rng(seed)).T:
        begins = np.flatnonzero((layout.step == 0) | (path != np.roll(path, 1)))
        whole = (layout.step[begins[:-1]] > 0) & (layout.step[begins[1:]] > 0)
        lengths = np.minimum(np.diff(begins), longest + 1)
        np.add.at(counts, (path[begins[:-1]][whole], lengths[whole] - 1), 1)
    return counts[:, :-1] / np.maximum(counts.sum(1, keepdims=True), 1)
