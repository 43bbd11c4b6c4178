"""The contracts of an emission and of transitions, each checked within an HMM."""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy.integrate import trapezoid
from scipy.stats import kstest

from seqppl.checks._observations import residuals
from seqppl.emissions import Gaussian
from seqppl.emissions._emission import Emission
from seqppl.models._hmm import HMM
from seqppl.models._rows import outcomes, symbolic_columns
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._part import Part
from seqppl.prediction._impute import impute
from seqppl.testing._model import CHECKS, Subject, run
from seqppl.transitions import Transitions

_GRID = 120


def check_emission(
    emission: Emission, data: Any = None, *, states: int | None = None, skip: Collection[str] = ()
) -> None:
    """Raise an error that names the method at fault, unless `emission` keeps its contract.

    Every parameter needs a value. `data` is needed if it reads inputs, and `states` if no parameter
    has an axis of them. It takes the checks of `check_model`, and "density", "mean" and "cdf".
    """
    if not isinstance(emission, Emission):
        raise TypeError(f"emission must be an instance of an Emission, got {emission!r:.60}.")
    count = _num_states(emission, states)
    uniform = np.full(count, 1 / count)
    model = HMM(count, emission, initial=uniform, transition=0.7 * np.eye(count) + 0.3 * uniform)
    subject = Subject(model, data, type(emission).__name__, "log_prob")
    run(subject, (*CHECKS, density, mean, cdf), skip)


def check_transitions(
    transitions: Transitions,
    data: Any = None,
    *,
    states: int | None = None,
    skip: Collection[str] = (),
) -> None:
    """Raise an error that names the method at fault, unless `transitions` keeps its contract.

    The arguments are as in `check_emission`, and the checks those of `check_model`. Of `data`, only
    the lengths, inputs and times are used.
    """
    if not isinstance(transitions, Transitions):
        raise TypeError(f"transitions must be an instance of Transitions, got {transitions!r:.60}.")
    count = _num_states(transitions, states)
    values: Values = {"mean": 3 * np.arange(count), "scale": 1}
    emission, uniform = Gaussian(**values), np.full(count, 1 / count)
    model = HMM(count, emission, initial=uniform, transition=transitions)
    if data is not None:
        given = model.as_sequences(data)
        inputs = given._with(_observations=None, _channels=None)
        data = model.simulate(inputs=inputs) if model.input_designs() or model.reads_time else None
    # Among many states, some have so few steps that their scales would fall to the floor.
    fixed = ["emission.scale"]
    run(Subject(model, data, type(transitions).__name__, "potentials", fixed), CHECKS, skip)


def density(subject: Subject) -> None:
    """Between two quantiles of one channel's samples, the density adds up to their share."""
    model, drawn = subject.model, _drawn(subject)
    remembers = model.node_emission().num_lags() or model.node_emission().num_state_lags()
    if drawn is None or drawn.ndim > 1 or model.input_designs() or remembers:
        return
    labels = np.concatenate([x for data in subject.replicates for x in data.labels or ()])
    for state in range(len(model.states)):
        own = drawn[labels == state]
        if (own % 1 == 0).all():
            grid = np.unique(np.resize(own, _GRID))
            share = np.isin(own, grid).mean()
            mass = np.exp(model.chain(np.resize(grid, _GRID)).node[: len(grid), state]).sum()
        else:  # Distinct values leave out an atom, such as one at 0.
            grid = np.quantile(np.unique(own), np.linspace(0.3, 0.9, _GRID))
            inner = own[(own > grid[0]) & (own < grid[-1])]
            share = len(np.unique(inner)) / len(own)
            mass = trapezoid(np.exp(model.chain(grid).node[:, state]), grid)
        subject.require(
            abs(mass - share) < 0.02 + 3 / np.sqrt(len(own)),
            f"adds up to {mass:.2f} where state {state} has {share:.2f} of its samples.",
        )


def mean(subject: Subject) -> None:
    """Each state's mean is that of its samples, at the inputs of the data."""
    drawn, emission = _drawn(subject), subject.model.node_emission()
    # The mean of an angle is a direction, and not an average.
    if drawn is None or emission.num_lags() or emission.circular_channels():
        return
    gaps = []
    for data in subject.replicates:
        blank = data._with(_observations=np.full(data.cells().shape, np.nan))
        filled = impute(subject.model, blank).observations
        gaps.append((np.concatenate(data.observations) - np.concatenate(filled)).mean(0))  # type: ignore[arg-type]
    allowed = 6 * np.std(gaps, 0) / np.sqrt(len(gaps)) + 0.1 * drawn.std(0)
    subject.require(np.abs(np.mean(gaps, 0)) <= allowed, "differs from that of samples.", "mean")


def cdf(subject: Subject) -> None:
    """The pseudo-residuals of its own samples are standard normal."""
    frames = [residuals(subject.model, data).to_frame() for data in subject.replicates[:8]]
    channels = outcomes(subject.model, subject.data).shape[1]
    channels -= len(subject.model.node_emission().auxiliary_channels())
    scores = np.concatenate([frame.iloc[:, -channels:].to_numpy(float) for frame in frames])
    for column in scores.T:
        p = kstest(column[~np.isnan(column)], "norm").pvalue
        subject.require(p > 1e-6, "disagrees with the samples.", "cdf")


def _drawn(subject: Subject) -> np.ndarray | None:
    """All the replicates' observations, unless they hold symbols."""
    if symbolic_columns(subject.model, subject.data):
        return None
    return np.concatenate([x for data in subject.replicates for x in data.observations or ()])


def _num_states(part: Part, states: int | None) -> int:
    values = part.parameters()
    if missing := [path for path, value in values.items() if value is None]:
        raise ValueError(f"Give {type(part).__name__} a value for {missing[0]!r}, to check it at.")
    for path, declared in part.declarations().items():
        if states is None and values[path].ndim and {*declared.axes[:1]} & {*STATE_AXES}:
            states = len(values[path])
    if states is None:
        raise ValueError(f"No parameter of {type(part).__name__} counts the states. Give states=.")
    return states
