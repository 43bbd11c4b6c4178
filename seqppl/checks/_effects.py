"""How a model's transitions, shares, stays and emission vary with one input, on its own scale."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.checks.implied import _laws
from seqppl.checks.implied._curve import Along, Curve
from seqppl.checks.implied._edges import Edges, chain_readers, components_of, edges_of
from seqppl.checks.implied._uncertainty import Uncertainty
from seqppl.checks.implied._variables import Reader
from seqppl.emissions._emission import Emission
from seqppl.fit.task._axes import axes_of, labels_along
from seqppl.models._fitted import Fitted
from seqppl.models._states import emitting_states
from seqppl.parameters._paths import children_of
from seqppl.runtime._progress import tracked

Inputs = Mapping[Hashable, Any] | None


def transitions(
    source: Any,
    data: Any,
    input: Hashable,
    *,
    inputs: Inputs = None,
    values: Any = None,
    level: float | None = None,
    errors: Any = "auto",
) -> Curve:
    """The probability of each transition, as `input` runs over its range or levels in `data`.

    Every term of a formula that reads `input` moves with it, and so does any column that the data
    shows to be a function of it. Other inputs are held at their values in `inputs`, or else at
    their means. `values` chooses the points. With durations, these are the probabilities of the
    next state, once a sojourn ends. In continuous time they are rates.

    A fit adds intervals at `level`: by default 95% for a point fit, from its `errors` as in
    `Fit.intervals`, and 90% for a Bayesian one. `errors=None` leaves them out.
    """
    uncertainty = Uncertainty(source, errors, level, data, "transitions")
    model = uncertainty.found.model
    if any(x.model.transitions.markov_order() > 1 for x in components_of(uncertainty.found)):
        raise TypeError(
            "Transitions of a higher order depend on earlier states, so they have no one curve. "
            "See stationary_shares, or sp.dynamics(fit, inputs)."
        )
    along = Along(uncertainty, _driven(uncertainty.found, False), input, inputs, values)
    keys = pd.MultiIndex.from_product([model.state_names] * 2, names=["from", "to"])
    quantity = uncertainty.of(lambda x: _next_states(x, _edges(x, along).between_states()))
    return along.curve(quantity, keys, "rate" if model.reads_time else "probability", "transitions")


def stationary_shares(
    source: Any,
    data: Any,
    input: Hashable,
    *,
    inputs: Inputs = None,
    values: Any = None,
    level: float | None = None,
    errors: Any = "auto",
) -> Curve:
    """Each state's share of the long run, if `input` stayed at each value for ever.

    For an input that goes round, such as the hour, see `periodic_shares`. The arguments are those
    of `transitions`.
    """
    uncertainty = Uncertainty(source, errors, level, data, "stationary_shares")
    require_endless(uncertainty.found.model)
    along = Along(uncertainty, _driven(uncertainty.found, True), input, inputs, values)
    return _by_state(along, _laws.long_run_shares, "probability", "stationary probability")


def periodic_shares(
    source: Any,
    data: Any,
    input: Hashable,
    *,
    inputs: Inputs = None,
    values: Any = None,
    level: float | None = None,
    errors: Any = "auto",
) -> Curve:
    """Each state's probability at each step of a cycle, such as the hours, once it has settled.

    The chain lags behind its transitions, so this is not each hour's own stationary distribution.
    `values` has the input at each step of one cycle, in order. By default those are its values in
    `data`, which must step through them. The other arguments are those of `transitions`.
    """
    uncertainty = Uncertainty(source, errors, level, data, "periodic_shares")
    require_endless(model := uncertainty.found.model)
    if model.reads_time:
        raise TypeError(
            "periodic_shares is for a cycle of steps, and this model is in continuous time. See "
            "stationary_shares."
        )
    along = Along(uncertainty, _driven(uncertainty.found, False), input, inputs, values, True)
    return _by_state(along, _laws.periodic_shares, "probability", "probability of the state")


def mean_stays(
    source: Any,
    data: Any,
    input: Hashable,
    *,
    inputs: Inputs = None,
    values: Any = None,
    level: float | None = None,
    errors: Any = "auto",
) -> Curve:
    """The expected length of a sojourn in each state, if `input` stayed at each value throughout.

    The arguments are those of `transitions`.
    """
    uncertainty = Uncertainty(source, errors, level, data, "mean_stays")
    along = Along(uncertainty, _driven(uncertainty.found, False), input, inputs, values)
    return _by_state(along, _laws.mean_stays, "mean_stay", "mean stay")


def emission_parameters(
    source: Any,
    data: Any,
    input: Hashable,
    *,
    inputs: Inputs = None,
    values: Any = None,
    level: float | None = None,
    errors: Any = "auto",
) -> Curve:
    """Each parameter of the emission that `input` drives, in each state and in its own units.

    The arguments are those of `transitions`.
    """
    uncertainty = Uncertainty(source, errors, level, data, "emission_parameters")
    parts = [part for _, _, part in _regressions(uncertainty.found.model)]
    if not parts:
        raise TypeError(
            "This model's emission has no Regression whose parameters follow from the inputs alone."
        )
    along = Along(uncertainty, emission_readers(uncertainty.found.model), input, inputs, values)
    setting = along.scenario.values
    for name in (name for name in setting if not along.variables.reads(name)):
        raise along.variables.not_driving(name)

    def columns(design: Any, centre: Any) -> Float[np.ndarray, "n F"]:
        rest = design.known_rows(uncertainty.data).mean(0) if centre is None else centre
        return np.broadcast_to(x := design.columns_at(setting, rest), (len(along.grid), x.shape[1]))

    moved = {name for name, x in setting.items() if x.ndim}
    points = [
        {name: columns(*x) for name, x in part.field_inputs().items() if moved & {*x[0].variables}}
        for part in parts
    ]
    keys = pd.MultiIndex.from_tuples(
        [key for key, _ in _predictions(uncertainty.found.model, points)],
        names=["parameter", "state"],
    )

    def under_each(found: Fitted) -> Float[np.ndarray, "D n M"]:
        models = tracked([*found.each()], "Deriving", found.progress)
        return np.array([[x for _, x in _predictions(model, points)] for model in models]).mT

    return along.curve(uncertainty.of(under_each), keys, "value", "parameters")


def emission_readers(model: Any) -> list[Reader]:
    """The inputs of each parameter that `emission_parameters` can draw."""
    return [Reader(*x) for *_, part in _regressions(model) for x in part.field_inputs().values()]


def require_endless(model: Any) -> None:
    if model.can_end:
        raise ValueError(
            "A chain that ends has no stationary distribution. See dwell_times, or sp.dynamics."
        )


def _driven(found: Fitted, with_start: bool) -> list[Reader]:
    if not (readers := chain_readers(found.model, with_start)):
        raise TypeError("No input drives this model's transitions. Use an IOHMM.")
    return readers


def _edges(found: Fitted, along: Along) -> Edges:
    return edges_of(found, along.scenario.settings(), along.uncertainty.data)


def _by_state(along: Along, law: Callable[..., np.ndarray], measure: str, label: str) -> Curve:
    states = along.uncertainty.found.model.state_names
    quantity = along.uncertainty.of(lambda x: law(_edges(x, along), x.progress)[..., : len(states)])
    keys = pd.MultiIndex.from_product([pd.Index(states, tupleize_cols=False)], names=["state"])
    return along.curve(quantity, keys, measure, "by_state", label)


def _next_states(
    found: Fitted, summed: Float[np.ndarray, "D n S S"]
) -> Float[np.ndarray, "D n K K"]:
    """With durations, the state that follows each sojourn. One that is never left stays."""
    states = len(found.model.state_names)
    if found.model.reads_time:
        return summed
    models, same = [x.model for x in components_of(found)], np.eye(summed.shape[-1])
    lasting = np.concatenate([[x.transitions.substates > 1] * len(x.state_names) for x in models])
    summed = summed * (1 - same * np.append(lasting, [False] * (len(same) - states)))
    summed = np.where(summed.any(-1, keepdims=True), summed, same)
    return (summed / summed.sum(-1, keepdims=True))[..., :states, :states]


def _regressions(model: Any) -> Iterator[tuple[str, Sequence[Hashable], Any]]:
    """Each part of the emission that predicts fields: its paths' prefix, and its states."""

    def within(part: Emission, prefix: str) -> Iterator[tuple[str, Any]]:
        if hasattr(part, "field_inputs") and not part.num_lags():
            yield prefix, part
        for child in children_of(part):
            if isinstance(child.part, Emission):
                yield from within(child.part, prefix + child.prefix)

    first = 0
    for own in [child.part for child in model.component_parts()] or [model]:
        states = [model.state_names[first + k] for k in emitting_states(own)]
        yield from ((prefix, states, part) for prefix, part in within(own.emission, ""))
        first += len(own.state_names)


def _predictions(model: Any, points: list[dict]) -> Iterator[tuple[tuple, Float[np.ndarray, " n"]]]:
    """For each entry of the fields that move: its name and its state, and its curve."""
    for (prefix, states, part), own in zip(_regressions(model), points, strict=True):
        for name, columns in own.items():
            field = part.field_at(name, columns)
            axes = axes_of(name, part.family.declarations()[name], field.ndim - 1)[1:]
            sizes, names = field.shape[2:], part.axis_names() if axes else {}
            labels = [labels_along(names, *x) for x in zip(axes, sizes, strict=True)]
            for place in np.ndindex(sizes):
                entry = ", ".join(str(x[i]) for x, i in zip(labels, place, strict=True))
                title = f"{prefix}{name}[{entry}]" if entry else prefix + name
                yield from (((title, x), field[:, k, *place]) for k, x in enumerate(states))
