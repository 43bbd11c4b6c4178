"""The checks of a model against its observations, each with a guide to reading it."""

from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from seqppl import checks
from seqppl.checks._observations import value_channels
from seqppl.data._sequences import Sequences
from seqppl.emissions import Observed
from seqppl.emissions._reading import read_once
from seqppl.reporting._implied import MOST_CHAIN_STATES, why_no_dynamics
from seqppl.reporting._page import Block, Heading, Omission, Verdict
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import DRAWS, Subject
from seqppl.reporting._tables import table
from seqppl.reporting._words import in_words

_MOST_CHANNELS, _MOST_SYMBOLS, _MOST_STATES = 4, 60, 12
_FEWEST_SEQUENCES = 10  # For a prevalence.
_SIMULATIONS = 200
_MOST_SIMULATED = 400  # Channels, summed over the checks of one kind.
_TRANSITIONS_PER_CHANNEL = 40  # So many transitions count as one channel.
_TOO_SLOW = "They simulate the model, which is slow with so many states or channels."
_STATISTICS = {"sd": "standard deviation", "least": "minimum", "greatest": "maximum"}


def adequacy(subject: Subject) -> Iterator[Block]:
    checks_of_fit = "the checks against the observations"
    if subject.is_tagger:
        yield Omission(checks_of_fit, "The model is of the labels, and not of the observations.")
        return
    if not subject.has_parts:
        yield Omission(checks_of_fit, "They need an emission, and this model writes its own chain.")
        return
    if subject.data is None:
        yield Omission(checks_of_fit, "They need data.")
        return
    data = subject.checked
    if coverage := subject.coverage(data):
        yield f"To keep the report quick, the checks against the observations read {coverage}."
    if subject.calibrated:
        yield "The checks against the observations are of the model before its calibration."
    emission = subject.model.matched_to(data).emission
    unseen = np.isnan(read_once(emission, data).rows).all(0)
    channels = {name: d for name, d in value_channels(emission, data).items() if not unseen[d]}
    if not channels:
        yield Omission(checks_of_fit, "Every observation is missing.")
        return
    room = _room_for_simulations(subject, data)
    if subject.source_is_prior:
        reason = "They judge a fit. A prior need only be able to produce data like this."
        yield Omission("all but the predictive checks", reason)
        yield from _simulations(subject, data, channels, emission, room)
        return
    if isinstance(emission, Observed):
        reason = "The states themselves are observed, so there is no emission to check."
        yield Omission("the residuals, histograms and simulations", reason)
    else:
        yield from _residuals(subject, data)
        yield from _histograms(subject, data, channels, emission.channel_symbols(), room)
        yield from _simulations(subject, data, channels, emission, room)
    yield from (_prevalence if subject.model.reads_time else _dwell_times)(subject, data)


def _room_for_simulations(subject: Subject, data: Sequences) -> int:
    """How many channels to check. Each check draws every channel, and weighs every transition."""
    work = data.cells().shape[1] + subject.model.num_transitions() // _TRANSITIONS_PER_CHANNEL
    return min(_MOST_CHANNELS, _MOST_SIMULATED // work)


def _residuals(subject: Subject, data: Sequences) -> Iterator[Block]:
    if getattr(subject.model.transitions, "whole_history", False):
        yield Omission("the residuals", "In a whole history, a row is there because of a change.")
        return
    found = checks.residuals(subject.source, data, draws=DRAWS)
    yield Heading("Residuals")
    yield (
        "A pseudo-residual places each observation within its one-step forecast. Under a good "
        "model they are standard normal and independent: the points on the left follow the line, "
        "and the bars on the right stay near the band. A bent curve suggests another family of "
        "distributions. Autocorrelation suggests more states, or a missing input or lag."
    )
    yield picture(found.plot, "A normal QQ plot of the residuals, and their autocorrelation.")
    figures = found._shown.drop(columns="steps").map("{:z.2f}".format).replace("nan", "")
    yield table(found._shown[["steps"]].join(figures))
    if np.isfinite(found.times_counted):
        yield (
            "The last column sums up the autocorrelation at all lags. It says how many times over "
            "the model counts the same evidence, and is about 1 for a good model."
        )
        passed = not found._is_overcounted()
        text = _dependence_in_words(found.times_counted, passed)
        yield _verdict(subject, "Independence of the residuals", text, passed)


def _dependence_in_words(times_counted: float, passed: bool) -> str:
    if passed:
        return "There is no clear sign that the model's errors persist from one step to the next."
    return (
        "The model's errors persist from one step to the next, so it counts the same evidence "
        f"about {times_counted:,.{int(times_counted < 10)}f} times over. Its probabilities and "
        "intervals may be too confident. More states, an input or a lag may help."
    )


def _verdict(subject: Subject, name: str, text: str, passed: bool) -> Verdict:
    """A verdict is repeated at the top of the page, so it says itself if it is of a sample."""
    if coverage := subject.coverage(subject.checked):
        text += f" This check read {coverage}."
    return Verdict(name, text, passed)


def _histograms(
    subject: Subject,
    data: Sequences,
    channels: dict[Hashable, int],
    symbols: dict[int, Any],
    room: int,
) -> Iterator[Block]:
    if not room:
        yield Omission("the histograms", _TOO_SLOW)
        return
    names = [name for name, d in channels.items() if len(symbols.get(d, ())) <= _MOST_SYMBOLS]
    if names:
        yield Heading("Observations against the emissions")
        yield (
            "The bars count the observations. The coloured marks are what each state should "
            "contribute, and the black ones are their sum, which should follow the bars. Look for "
            "a peak or a tail that no state explains."
        )
    for name in names[:room]:
        found = checks.emission_fit(subject.source, data, name, draws=DRAWS)
        yield picture(
            found.plot, f"A histogram of {name}, beside the counts that the model expects."
        )
    if rest := [name for name in channels if name not in names[:room]]:
        reason = f"There is room for {room}, each of at most {_MOST_SYMBOLS} symbols."
        yield Omission(f"the histograms of {in_words(rest)}", reason)


def _simulations(
    subject: Subject, data: Sequences, channels: dict[Hashable, int], emission: Any, room: int
) -> Iterator[Block]:
    if not room:
        yield Omission("the predictive checks", _TOO_SLOW)
        return
    if subject.model.has_exact_times or emission.silent_states():
        reason = "With exact times or silent states, simulated data would have other rows."
        yield Omission("the predictive checks", reason)
        return
    names = [name for name, d in channels.items() if d not in emission.channel_symbols()]
    if not names:
        yield Omission("the predictive checks", "They compare numbers, and the data is of symbols.")
        return
    yield Heading("Predictive checks")
    yield (
        f"The model simulated {_SIMULATIONS} data sets of the same shape as the real one, which "
        "is drawn in black and should look like one of them. The left panel shows the "
        "distribution of the values, and the right one the start of a sequence. The table gives "
        "each statistic's quantiles over the simulations. If the share of them above the observed "
        "value is near 0 or 1, the model seldom makes such data. Even a true model fails up to one "
        "such check in 20."
    )
    for name in names[:room]:
        found = checks.predictive(subject.source, data, name, draws=_SIMULATIONS)
        frame = found.to_frame().rename(_STATISTICS)
        yield picture(found.plot, f"The observed {name}, beside simulations from the model.")
        yield table(frame.rename(columns={"share_above": "share above"}), str(name))
        missed = frame.index[frame["share_above"].isin([0, 1])]
        if len(missed):
            text = f"No simulation from the model reaches the data's {in_words(missed)}."
        else:
            text = "The simulations reach the data's mean, spread, extremes and autocorrelation."
        yield _verdict(subject, f"Predictive check of {name}", text, not len(missed))
    if rest := names[room:]:
        reason = f"There is room for {room}."
        yield Omission(f"the predictive checks of {in_words(rest)}", reason)


def _dwell_times(subject: Subject, data: Sequences) -> Iterator[Block]:
    if len(subject.states) == 1:
        return
    if len(subject.states) > _MOST_STATES or subject.model.num_chain_states() > MOST_CHAIN_STATES:
        yield Omission("the dwell times", "The chain has too many states for one picture.")
        return
    found = checks.dwell_times(subject.source, data)
    yield Heading("Dwell times")
    yield (
        "The lines give the probability that a sojourn in each state lasts so many steps. The dots "
        "are the lengths of the sojourns in the data, as far as the model can tell them, without "
        "each sequence's first and last. Dots that peak away from their line call for a model of "
        "the durations."
    )
    yield picture(
        found.plot, "The lengths of sojourns in each state, in the model and in the data."
    )


def _prevalence(subject: Subject, data: Sequences) -> Iterator[Block]:
    reason = why_no_dynamics(subject)
    if len(data) < _FEWEST_SEQUENCES:
        reason = f"It compares shares of sequences, and needs at least {_FEWEST_SEQUENCES}."
    elif len(subject.states) > _MOST_STATES:
        reason = "The chain has too many states for one picture."
    elif subject.is_bayesian and subject.source.groups:
        reason = "It is for one group at a time, and this fit's parameters vary by group."
    if reason:
        yield Omission("the prevalence", reason)
        return
    found = checks.prevalence(subject.source, data, draws=DRAWS)
    yield Heading("Prevalence")
    yield (
        "Each panel gives the share of the sequences in one state, against the time since they "
        "began. The observed share should follow the expected one. Few sequences remain at late "
        "times, and those that ended in an absorbing state stay counted, so late gaps mean less."
    )
    yield picture(found.plot, "The observed and the expected share of the sequences in each state.")
