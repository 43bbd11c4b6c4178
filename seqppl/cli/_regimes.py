"""A decision as the command shows it: regimes to print, a row for each step, and a picture."""

from typing import Any

import numpy as np
import pandas as pd

from seqppl.cli._results import listed
from seqppl.data._runs import runs_frame, runs_of
from seqppl.data._sequences import Sequences
from seqppl.decisions._decision import Decision, Loss, StepDecision
from seqppl.runtime._arguments import counted


def printed(decision: Decision, loss: Loss, data: Sequences) -> str:
    table = _regimes(decision, data) if isinstance(decision, StepDecision) else decision.to_frame()
    if data._ids is None:
        table = table.iloc[:, 1:]
    found = counted(len(table), "regime") if isinstance(decision, StepDecision) else "Change times"
    total = f"expected cost {decision.expected_cost.sum():.3f}" + (
        "" if decision.exact else " (searched)"
    )
    return listed(f"{found} under {loss!r}: {total}", table)


def _regimes(decision: StepDecision, data: Sequences) -> pd.DataFrame:
    """One row for each run of the same action."""
    starts, lengths = runs_of(data, decision._codes)
    columns = {"regime": np.concatenate(decision._actions_in_time())[starts]}
    if decision._step_costs is not None:
        costs = np.add.reduceat(decision._step_costs, starts, dtype=float)
        columns["expected cost"] = costs.round(3)
    return runs_frame(data, starts, lengths, columns)


def steps(decision: Decision, data: Sequences, labels: str | None) -> pd.DataFrame:
    """The table of segments.csv. `labels` is the name of that column."""
    layout = data.layout
    observed = dict(zip(data.channel_names(), data.cells().T, strict=True))
    known: dict[Any, Any] = {} if data._labels is None else {labels: data._labels}
    decided: dict[Any, Any]
    if isinstance(decision, StepDecision):
        decided = {"action": np.concatenate(decision._actions_in_time())}
        if decision._step_costs is not None:
            decided["expected_cost"] = decision._step_costs
    else:
        decided = {"changed": layout.step >= np.array(decision._actions_in_time())[layout.sequence]}
    return data._step_frame(observed, known, *decision._posterior._probability_columns(), decided)


def plot_longest(result: Any, data: Sequences) -> np.ndarray:
    """The plot of a decision or a forecast, for the longest sequence."""
    longest = int(data.lengths.argmax())
    axes = result.plot(longest)
    if data._ids is not None and len(data) > 1:
        name = ", ".join(map(str, data._ids.iloc[longest]))
        title = f"{name}: the longest of {len(data):,} sequences"
        axes[0].set_title(title, loc="right", parse_math=False)
    return axes
