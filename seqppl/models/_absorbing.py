"""In continuous time, data that no rates could explain is an error, and not -inf.

It leaves an absorbing state, or it is in two states at one time.
"""

from typing import Any

import numpy as np
from jaxtyping import Bool

from seqppl.data._labels import label_constraints
from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical, Silent
from seqppl.emissions._reading import read_once
from seqppl.parameters._precision import is_traced
from seqppl.runtime._arguments import listing
from seqppl.transitions import Continuous
from seqppl.transitions._distribution import is_built_in


def require_absorption(model: Any, data: Sequences, clamp: bool) -> None:
    """Name the first row that rules out an absorbing state which an earlier one must be in.

    So too for one that rules out the states of the row before it, with no time between them.
    """
    part = model.transitions
    if not isinstance(part, Continuous) or not is_built_in(part) or not data.layout.size:
        return
    absorbing, table = ~part.possible_rates().any(1), _states_by_symbol(model.emission)

    def check() -> None:
        possible = _possible_states(model, data, table, clamp)
        # Each row is compared with the latest one before it that must be in an absorbing state.
        rows, layout = np.arange(len(possible)), data.layout
        inside = possible.any(1) & ~(possible & ~absorbing).any(1)
        before = np.roll(np.maximum.accumulate(np.where(inside, rows, -1)), 1)
        follows = (before >= layout.starts[layout.sequence]) & (layout.step > 0)
        if (weights := data.step_weights()) is not None:
            follows &= weights > 0
        for row in np.flatnonzero(follows & ~(possible & possible[before]).any(1))[:1]:
            left = [model.state_names[k] for k in np.flatnonzero(possible[before[row]])]
            raise ValueError(
                f"The data is impossible at {data.locate(row)}: it leaves the absorbing state "
                f"{listing(left)}, which step {layout.step[before[row]]} is in. Correct the row, "
                "or allow a rate out of that state."
            )
        # A stream's first row may hold a reading from before its time.
        if not part.whole_history and data._roles is None:
            _require_time_to_change(part, data, possible)

    reading = model.emission.encoding_key(data), None if table is None else table.tobytes()
    structure = absorbing.tobytes(), part.exact_codes, part.whole_history
    data.cached(("absorbed", structure, reading, model.state_names, clamp), check)


def _require_time_to_change(part: Continuous, data: Sequences, possible: np.ndarray) -> None:
    """Only an entry that is timed exactly may come at the time of the row before."""
    reached = np.roll(possible, 1, 0)
    reached[:, list(part.exact_codes or ())] = True
    repeated = (data.elapsed(part.time_unit) == 0) & (data.layout.step > 0)
    repeated &= possible.any(1) & np.roll(possible.any(1), 1)
    if (weights := data.step_weights()) is not None:
        repeated &= weights > 0
    for row in np.flatnonzero(repeated & ~(possible & reached).any(1))[:1]:
        raise ValueError(
            f"The data is impossible at {data.locate(row)}: the step before has the same time, "
            "and another state. Correct the time, or drop one of the two rows."
        )


def _states_by_symbol(emission: Any) -> Bool[np.ndarray, "symbols K"] | None:
    if type(emission) is Categorical and np.ndim(emission.probs) == 2 and not is_traced(emission):
        return np.asarray(emission.probs).T > 0
    names = emission.state_symbols()
    return np.eye(len(names), dtype=bool) if names and emission.num_channels() == 1 else None


def _possible_states(
    model: Any, data: Sequences, table: np.ndarray | None, clamp: bool
) -> Bool[np.ndarray, "N K"]:
    """As far as the labels, and observations that are symbols or marks, show them."""
    states = np.arange(len(model.state_names))
    possible = np.ones((data.layout.size, len(states)), bool)
    if clamp and (labels := label_constraints(model.state_names, data)) is not None:
        possible = (
            labels if labels.ndim == 2 else (labels[:, None] < 0) | (labels[:, None] == states)
        )
    if isinstance(model.emission, Silent):
        return possible & model.emission.possible_states(data)
    if table is None:
        return possible
    codes = read_once(model.emission, data).values[:, 0]
    known = codes < len(table)
    return possible & (~known[:, None] | table[np.where(known, codes, 0).astype(int)])
