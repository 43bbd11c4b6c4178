"""The sections on the data with its states, on what was decided, and on the forecast."""

from collections.abc import Hashable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._ids import name_of, position_of
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.decisions._decision import Decision, StepDecision, TimeDecision
from seqppl.drawing._regimes import MOST_CHANNELS
from seqppl.fit.results._fingerprint import is_same_data, size_of
from seqppl.prediction._forecast import Forecast
from seqppl.reporting._page import Block, Omission
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import Subject
from seqppl.reporting._tables import MOST_ROWS, number, table
from seqppl.reporting._words import in_words
from seqppl.runtime._arguments import counted

_SEQUENCES = 4


def states(subject: Subject, decision: Decision | None, asked: Any) -> Iterator[Block]:
    """A decision on the same data draws the states itself."""
    if subject.data is None or _is_on_the_data(decision, subject):
        return
    posterior = subject.posterior
    yield (
        "The coloured bands give each state's probability at each step, given the whole sequence."
        + " The observations above them are shaded by the most probable path of states."
        * (subject.data._observations is not None)
    )
    if coverage := subject.coverage(subject.decoded):
        yield f"To keep the report quick, this section covers {coverage}."
    shown = posterior
    positions = _positions(subject.decoded, None)
    if asked is not None:
        shown = subject.posterior_of(_positions(subject.data, asked))
        positions = list(range(len(shown)))
    for position in positions:
        name = _name(shown._data, position)
        description = f"The observations of {name}, and each state's probability over time."
        yield picture(partial(shown.plot_states, position), description)
    yield from _not_drawn(subject.data, len(positions), asked)
    yield "A regime is a run of steps in one state, on the most probable path."
    path = posterior._mixture.best_path()
    yield from _runs(posterior._data, path, posterior.state_names, "state", "regime")


def decided(subject: Subject, decision: Decision, asked: Any) -> Iterator[Block]:
    data = decision._posterior._data
    yield (
        "The decision is the action of least expected cost, given the states' probabilities. "
        f"Its expected cost is {number(decision.expected_cost.sum())} in all."
        + " It comes from a search, and so may not be the very best."
        * (not decision.exact)
    )
    is_same = _is_on_the_data(decision, subject)
    if subject.data is not None and not is_same:
        yield f"The decision is for other data than the rest of this report: {size_of(data)}."
    positions = _positions(data, asked if is_same or subject.data is None else None)
    if data.lengths.max() > 1:
        yield "Each picture ends with the states' probabilities and, at the bottom, the decision."
        for position in positions:
            description = (
                f"For {_name(data, position)}, the states' probabilities and the decision."
            )
            yield picture(partial(decision.plot, position), description)
        yield from _not_drawn(data, len(positions), asked)
    if isinstance(decision, StepDecision):
        yield from _runs(data, decision._codes, decision._names, "action", "run")
        return
    frame = decision.to_frame()
    if isinstance(decision, TimeDecision):
        changes = f"{(~frame['never']).sum():,} of {counted(len(frame), 'sequence')}"
        yield f"A change is called in {changes}."
        frame["action"] = frame["action"].astype(str).mask(frame.pop("never"), "never")
    else:
        yield f"The decision raises {counted(len(frame), 'alarm')}."
    if len(frame):
        frame = frame.rename(columns={"action": "at step", "expected_cost": "expected cost"})
        yield table(frame, index=False, exact=frame.columns.drop("expected cost", errors="ignore"))


def forecasted(forecast: Forecast, asked: Any) -> Iterator[Block]:
    yield (
        "The dashed line marks the end of the data. Beyond it, the grey bands hold 50% and 90% of "
        "the forecast's probability, and the coloured bands give each state's probability."
    )
    future = forecast._future
    positions = _positions(future, asked)
    for position in positions:
        description = f"The last steps of {_name(future, position)}, and their forecast."
        yield picture(partial(forecast.plot, position), description)
    yield from _not_drawn(forecast._data, len(positions), asked)
    frame = forecast.to_frame()
    keys = frame.columns[: frame.columns.get_loc("ahead") + 1]
    # The observations come before the states, since a wide table loses its last columns.
    chances = frame.columns[len(keys) :][: len(forecast.posterior.state_names)]
    frame = frame[[*keys, *frame.columns[len(keys) + len(chances) :], *chances]]
    is_single = len(future) == 1 and future._ids is None
    yield table(frame.iloc[:, int(is_single) :], index=False, exact=keys)


def _is_on_the_data(decision: Decision | None, subject: Subject) -> bool:
    if decision is None or subject.data is None:
        return False
    own = decision._posterior._data
    return own is subject.data or is_same_data(own, subject.data)


def _positions(data: Sequences, asked: Any) -> list[int]:
    """The sequences that were asked for, or else the longest few, in their own order."""
    if asked is not None:
        if data._ids is None:
            return [position_of(data, position) for position in asked]
        return [position_of(data, 0, id) for id in asked]
    longest = np.argsort(-data.lengths, kind="stable")[:_SEQUENCES]
    return sorted(int(x) for x in longest if data.layout.lengths[x])


def _name(data: Sequences, position: int) -> str:
    is_only = len(data) == 1 and data._ids is None
    return "the sequence" if is_only else f"sequence {name_of(data, position)}"


def _not_drawn(data: Sequences, drawn: int, asked: Any) -> Iterator[Omission]:
    if drawn < len(data):
        which = "longest" if asked is None else "that were asked for"
        others = counted(len(data) - drawn, "more sequence")
        yield Omission(f"the pictures of {others}", f"Those above are the {drawn} {which}.")
    if data._observations is not None and (rest := data.channel_names()[MOST_CHANNELS:]):
        yield Omission(f"the pictures of {in_words(rest)}", f"Each has room for {MOST_CHANNELS}.")


def _runs(
    data: Sequences, codes: Int[np.ndarray, " N"], names: Sequence[Hashable], what: str, run: str
) -> Iterator[Block]:
    """The totals of each state or action, and then the first runs."""
    layout, labels = data.layout, name_array(tuple(names))
    starts = np.flatnonzero((layout.step == 0) | (np.diff(codes, prepend=-1) != 0))
    lengths = np.diff(starts, append=layout.size)
    steps, runs = (np.bincount(x, minlength=len(names)) for x in (codes, codes[starts]))
    totals = {"steps": steps, "share": steps / layout.size, f"{run}s": runs}
    yield table(pd.DataFrame(totals, pd.Index(labels, name=what, tupleize_cols=False)), "Totals")
    first, lengths = starts[:MOST_ROWS], lengths[:MOST_ROWS]
    times = data._in_time(layout.step) if data._times is None else data._times.array
    columns = {"from": times[first], "to": times[first + lengths - 1], "steps": lengths}
    frame = pd.DataFrame(columns | {what: labels[codes[first]]})
    if len(data) > 1:
        frame = pd.concat([pd.DataFrame(data._id_columns(layout.sequence[first])), frame], axis=1)
    caption = counted(len(starts), run)
    yield table(frame, caption, index=False, total=len(starts), exact=frame.columns)
