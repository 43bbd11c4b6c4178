"""The sections on the data with its states, on what was decided, and on the forecast."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import partial
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._ids import name_of, position_of
from seqppl.data._runs import runs_frame, runs_of
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.decisions._decision import Decision, StepDecision, TimeDecision
from seqppl.decisions._per_step import CostMatrix, Hamming
from seqppl.drawing._regimes import MOST_CHANNELS
from seqppl.fit.results._fingerprint import is_same_data, size_of
from seqppl.prediction._forecast import Forecast
from seqppl.reporting._page import Block, Omission
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import Subject
from seqppl.reporting._tables import MOST_ROWS, Table, number, table
from seqppl.reporting._words import in_words
from seqppl.runtime._arguments import counted

_SEQUENCES = 4
_LONG = 4000  # Steps.


def states(subject: Subject, decision: Decision | None, asked: Any) -> Iterator[Block]:
    """A decision on the same data draws the states itself."""
    if subject.data is None or (decision and _is_the_data(decision._posterior._data, subject)):
        return
    posterior = subject.posterior
    sentences = ["The coloured bands give each state's probability, given the whole sequence."]
    if subject.data._observations is not None:
        sentences.append("The observations above them are shaded by the most probable path.")
    if subject.data._labels is not None:
        sentences.append("The labels played no part in this inference.")
    yield " ".join(sentences)
    if coverage := subject.coverage(subject.decoded):
        yield f"To keep the report quick, this section covers {coverage}."
    if asked is None:
        shown, positions = posterior, positions_of(subject.decoded, None)
    else:
        shown = subject.posterior_of(positions_of(subject.data, asked))
        positions = list(range(len(shown)))
    subjects = "The data and each state's probability over time"
    yield from _pictures(shown.plot_states, shown._data, positions, subjects)
    yield from _not_drawn(subject.data, len(positions), asked)
    if subject.is_tagger:
        return
    yield "A regime is a run of steps in one state, on the most probable path."
    path = posterior._mixture.best_path()
    yield from _runs(posterior._data, path, posterior.state_names, "state", "regime")


def decided(subject: Subject, decision: Decision, asked: Any) -> Iterator[Block]:
    data = decision._posterior._data
    yield from _costs(decision)
    if data.lengths.max() == 1 and isinstance(decision, StepDecision):
        yield _steps_table(decision.to_frame().drop(columns="step", errors="ignore"))
        return
    if subject.data is not None and not _is_the_data(data, subject):
        yield f"The decision is for other data than the rest of this report: {size_of(data)}."
        asked = None
    positions = positions_of(data, asked)
    yield "Each picture ends with the states' probabilities and, at the bottom, the decision."
    subjects = "The data, the states' probabilities and the decision"
    yield from _pictures(decision.plot, data, positions, subjects)
    yield from _not_drawn(data, len(positions), asked)
    if isinstance(decision, StepDecision):
        yield from _runs(data, decision._codes, decision._names, "action", "run")
        return
    frame = decision.to_frame()
    if isinstance(decision, TimeDecision):
        # These go by position, since a user's column may have taken one of their names.
        *_, action, never, _ = frame.columns
        changes = (~frame[never]).sum()
        yield f"A change is called in {changes:,} of {counted(len(data), 'sequence')}."
        frame[action] = frame[action].astype(str).mask(frame.pop(never), "never")
    else:
        action = frame.columns[-1]
        yield f"The decision raises {counted(len(frame), 'alarm')}."
    if len(frame):
        yield _steps_table(frame.rename(columns={action: "at step"}))


def forecasted(subject: Subject, forecast: Forecast, asked: Any) -> Iterator[Block]:
    if not _is_the_data(forecast._data, subject):
        yield f"The forecast follows other data than the rest: {size_of(forecast._data)}."
        asked = None
    yield (
        "The dashed line marks the end of the data, and the coloured bands give each state's "
        "probability. For numeric observations, grey bands hold 50% and 90% of the forecast."
    )
    future = forecast._future
    positions = positions_of(future, asked)
    yield from _pictures(forecast.plot, future, positions, "The last steps and their forecast")
    yield from _not_drawn(forecast._data, len(positions), asked)
    frame = forecast.to_frame()
    keys = frame.columns[: len(future._id_columns(np.arange(0))) + 2]  # Ids, time and time ahead.
    # The observations come before the states, since a wide table loses its last columns.
    chances = frame.columns[len(keys) :][: len(forecast.posterior.state_names)]
    frame = frame[[*keys, *frame.columns[len(keys) + len(chances) :], *chances]]
    is_single = len(future) == 1 and future._ids is None
    yield table(frame.iloc[:, int(is_single) :], index=False, exact=keys)


def _costs(decision: Decision) -> Iterator[Block]:
    loss, posterior = decision._loss, decision._posterior
    has_matrix = isinstance(loss, CostMatrix) and loss._costs.constant
    sentences = []
    if loss is not None:
        sentences.append(
            "The decision is the action of least expected cost, given the states' probabilities."
        )
        if isinstance(loss, Hamming):
            sentences.append("Each step that is given the wrong state costs 1.")
        elif not has_matrix:
            sentences.append(f"The costs are {shorten(repr(loss), 200, placeholder=' ...)')}.")
        if not decision.exact:
            sentences.append("The action comes from a search, and so may not be the very best.")
    sentences.append(f"The expected cost is {number(decision.expected_cost.sum())} in all.")
    if getattr(posterior._mixture.chains.batch, "labels", None) is not None:
        sentences.append("Each labelled step was held to its label, so it is no test of the model.")
    yield " ".join(sentences)
    if has_matrix:
        yield _cost_table(loss, posterior.state_names)


def _cost_table(loss: Any, states: tuple[Hashable, ...]) -> Table:
    actions, columns = loss._aligned(states)
    index = pd.Index(actions, name="action", tupleize_cols=False)
    costs = pd.DataFrame(loss._costs.parts[0][:, columns], index, name_array(states))
    return table(costs, "The cost of each action in each true state", exact=costs.columns)


def _is_the_data(data: Sequences, subject: Subject) -> bool:
    return data is subject.data or (subject.data is not None and is_same_data(data, subject.data))


def positions_of(data: Sequences, asked: Any) -> list[int]:
    """The sequences that were asked for, or else the longest few, in their own order."""
    if asked is not None:
        if data._ids is None:
            return [position_of(data, position) for position in asked]
        return [position_of(data, 0, id) for id in asked]
    longest = np.argsort(-data.lengths, kind="stable")[:_SEQUENCES]
    return sorted(int(x) for x in longest if data.layout.lengths[x])


def _pictures(
    plot: Callable[[int], Any], data: Sequences, positions: list[int], subjects: str
) -> Iterator[Block]:
    """A plot names its sequence only by an id, so a caption gives the position."""
    if data.lengths[positions].max() > _LONG:
        yield "A sequence is too long to show each step, so its colours sum up stretches of steps."
    for position in positions:
        name = f"sequence {name_of(data, position)}"
        caption = name.capitalize() if data._ids is None and len(data) > 1 else ""
        yield picture(partial(plot, position), f"{subjects}, for {name}.", caption)


def _steps_table(frame: pd.DataFrame) -> Table:
    """Of a decision's frame, in which only the costs may be rounded."""
    frame = frame.rename(columns={"expected_cost": "expected cost"})
    return table(frame, index=False, exact=frame.columns.drop("expected cost", errors="ignore"))


def _not_drawn(data: Sequences, drawn: int, asked: Any) -> Iterator[Omission]:
    if drawn < len(data):
        reason = "The longest are drawn first." if asked is None else "They were not asked for."
        others = counted(len(data) - drawn, "more sequence")
        yield Omission(f"the pictures of {others}", reason)
    if data._observations is not None and (rest := data.channel_names()[MOST_CHANNELS:]):
        yield Omission(f"the pictures of {in_words(rest)}", f"There is room for {MOST_CHANNELS}.")


def _runs(
    data: Sequences, codes: Int[np.ndarray, " N"], names: Sequence[Hashable], what: str, run: str
) -> Iterator[Block]:
    """The totals of each state or action, and then the first runs."""
    layout, labels = data.layout, name_array(tuple(names))
    starts, lengths = runs_of(data, codes)
    steps, runs = (np.bincount(x, minlength=len(names)) for x in (codes, codes[starts]))
    totals = {"steps": steps, "share": steps / layout.size, f"{run}s": runs}
    yield table(pd.DataFrame(totals, pd.Index(labels, name=what, tupleize_cols=False)), "Totals")
    first = starts[:MOST_ROWS]
    frame = runs_frame(data, first, lengths[:MOST_ROWS], {what: labels[codes[first]]})
    if len(data) == 1:
        frame = frame.iloc[:, -4:]  # One sequence needs no id.
    caption = counted(len(starts), run)
    yield table(frame, caption, index=False, total=len(starts), exact=frame.columns)
