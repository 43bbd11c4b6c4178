"""What the chain implies: stays, the long run, absorption and the effects of the inputs."""

from collections.abc import Callable, Hashable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks._effects import emission_parameters, emission_readers, mean_stays
from seqppl.checks.implied._curve import Curve
from seqppl.checks.implied._dynamics import Dynamics, dynamics
from seqppl.checks.implied._edges import chain_readers
from seqppl.checks.implied._quantity import Quantity
from seqppl.checks.implied._variables import Reader, Variables
from seqppl.models._held import has_rates
from seqppl.prediction._membership import membership
from seqppl.reporting._page import Block, Heading, Omission
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import DRAWS, Subject
from seqppl.reporting._tables import table, with_intervals
from seqppl.reporting._words import in_words

MOST_CHAIN_STATES = 1000
# For intervals, a quantity is worked out again under each draw, and a curve at each point too.
_MOST_TRANSITIONS_FOR_INTERVALS, _MOST_TRANSITIONS_FOR_BANDS = 1000, 150
_MOST_STATES_DRAWN, _MOST_INPUTS, _MOST_LEVELS = 12, 4, 20


def implied(subject: Subject) -> Iterator[Block]:
    if not subject.has_parts:
        return
    model = subject.model
    if model.component_parts() and subject.data is not None:
        yield from _clusters(subject)
    if model.num_chain_states() > MOST_CHAIN_STATES:
        reason = f"They are slow to compute for a chain of {model.num_chain_states():,} states."
        yield Omission("the stays and the long run", reason)
    elif reason := why_no_dynamics(subject):
        yield Omission("the stays and the long run", reason)
    elif len(subject.states) > 1 or model.can_end:
        is_small = model.num_transitions() <= _MOST_TRANSITIONS_FOR_INTERVALS
        course = dynamics(
            subject.source,
            errors=_errors(subject, is_small),
            draws=200 if is_small else 10,
            data=subject.data_for_intervals,
        )
        yield from _course(subject, course)
        if model.transitions.reads_inputs:
            yield from _effects(subject, course)
    # A smooth's coefficients say nothing to a reader, so its curve is drawn.
    if subject.has_smooths and (readers := emission_readers(model)):
        yield Heading("The effects of the inputs on the observations")
        yield from _curves(subject, readers, emission_parameters, "fitted parameters")


def _errors(subject: Subject, is_affordable: bool) -> Any:
    """What gives a quantity its intervals. A Bayesian fit's draws do so by default."""
    if not is_affordable:
        return None
    return "auto" if subject.is_bayesian else subject.errors


def why_no_dynamics(subject: Subject) -> str:
    """It is empty if the chain's probabilities or rates can be read."""
    model = subject.model
    if model.reads_time and not all(map(has_rates, _components(model))):
        return "The model's transitions in continuous time have no rates to read."
    if subject.data is None and any(x.centre is None for x in chain_readers(model)):
        return "They depend on the inputs, whose usual values only the data can tell."
    return ""


def _course(subject: Subject, course: Dynamics) -> Iterator[Block]:
    unit, uncertainty = course._unit, course._uncertainty
    in_unit = "" if unit == "time" else f", in {unit}"
    sentences = [
        f"The mean stay is the expected length of one sojourn in a state{in_unit}.",
        "The long-run share is the part of all time that the chain would spend there.",
    ]
    columns = {"mean stay": course.mean_stay(), "long-run share": course.long_run()}
    times = course.time_to() if course._absorbing.any() else None
    if times is not None and np.isfinite(times.to_frame()["time"][~course._absorbing]).any():
        ends = in_words(np.array(course.states, object)[course._absorbing])
        sentences.append(f"The chain never leaves {ends}; the last column is the time until then.")
        columns["time to absorption"] = times
    if subject.is_bayesian and subject.source.groups:
        sentences.append("Both follow from the shared parameters, and not from any one group's.")
    if uncertainty.is_posterior:
        sentences.append(f"The figures are means over {uncertainty.found.count:,} draws.")
    if uncertainty.has_intervals:
        sentences.append(f"In brackets are {_intervals_in_words(subject)}.")
    if held := course._scenario.held_in_words():
        sentences.append(f"The inputs are held at {held}.")
    yield " ".join(sentences)
    index = pd.Index(course.states, name="state", tupleize_cols=False)
    yield table(pd.DataFrame({name: _cells(x) for name, x in columns.items()}, index))
    if 1 < course._absorbing.sum() < len(index) and not course._model.component_parts():
        yield table(_frame(course.absorption()), "The probability of ending in each state")
    is_drawn = len(subject.states) <= _MOST_STATES_DRAWN
    if is_drawn and ("time to absorption" in columns or course._continuous):
        yield "The curves give each state's probability over time, from the model's own start."
        yield picture(course.plot, "Each state's probability over time.")


def _effects(subject: Subject, course: Dynamics) -> Iterator[Block]:
    model = subject.model
    yield Heading("The effects of the inputs")
    if all(hasattr(x.transitions, "hazard_ratio") for x in _components(model)):
        ratios = course.hazard_ratios()
        yield (
            "A hazard ratio is the factor on a transition's rate for one unit more of an input. "
            "A ratio of 1 means no effect."
        )
        yield table(_frame(ratios))
        if ratios.to_frame().size <= 30:
            yield picture(ratios.plot, "Each transition's hazard ratios.")
    else:
        readers = chain_readers(model, with_start=False)
        yield from _curves(subject, readers, mean_stays, "mean stay")


def _curves(
    subject: Subject, readers: list[Reader], check: Callable[..., Curve], quantity: str
) -> Iterator[Block]:
    """`check` gives each state's `quantity` against one input of the `readers`."""
    if subject.data is None or len(subject.states) > _MOST_STATES_DRAWN:
        yield Omission("the curves", f"They need data, and at most {_MOST_STATES_DRAWN} states.")
        return
    designs = [reader.design.resolved(subject.data) for reader in readers]
    names = list(dict.fromkeys(name for design in designs for name in design.variables))
    variables = Variables(readers, subject.data)
    errors = _errors(subject, subject.model.num_transitions() <= _MOST_TRANSITIONS_FOR_BANDS)
    yield (
        f"Each picture gives the {quantity} in each state, if one input kept a value throughout "
        "and the others kept their usual ones."
    )
    if errors is not None:
        yield f"Around the estimates are {_intervals_in_words(subject)}."
    for name in names[:_MOST_INPUTS]:
        if reason := _why_no_curve(variables, name):
            yield Omission(f"the curve of {name}", reason)
        else:
            curve = check(subject.source, subject.data, name, errors=errors)
            yield picture(curve.plot, f"Each state's {quantity} against {name}.")
    if rest := names[_MOST_INPUTS:]:
        yield Omission(f"the curves of {in_words(rest)}", f"There is room for {_MOST_INPUTS}.")


def _intervals_in_words(subject: Subject) -> str:
    return "90% credible intervals" if subject.is_bayesian else "95% confidence intervals"


def _why_no_curve(variables: Variables, name: Hashable) -> str:
    """An input cannot vary by itself if it follows from another, as a square does."""
    try:
        grid = variables.grid(name, None)
        variables.scenario(None, name, grid)
    except ValueError as refusal:
        return str(refusal)
    is_crowded = variables.is_factor(name) and len(grid) > _MOST_LEVELS
    return f"It has {len(grid):,} levels." if is_crowded else ""


def _components(model: Any) -> list[Any]:
    return [child.part for child in model.component_parts()] or [model]


def _clusters(subject: Subject) -> Iterator[Block]:
    data = subject.decoded
    if not data.lengths.all():
        data = data._only(np.flatnonzero(data.lengths))
    found = membership(subject.source, data, draws=DRAWS)
    yield (
        "Each sequence follows one of the mixture's components throughout. The table counts the "
        "sequences by their likeliest component, and gives their mean probability of each."
    )
    if coverage := subject.coverage(subject.decoded):
        yield f"To keep the report quick, it covers {coverage}."
    yield table(found._summary())
    yield picture(found.plot, "Each sequence's probability of following each component.")


def _cells(quantity: Quantity) -> list[str]:
    estimates, band = quantity.to_frame().to_numpy(), quantity._values.band
    return with_intervals(estimates, *((estimates, estimates) if band is None else band))


def _frame(quantity: Quantity) -> pd.DataFrame:
    frame = quantity.to_frame()
    return pd.DataFrame(np.reshape(_cells(quantity), frame.shape), frame.index, frame.columns)
