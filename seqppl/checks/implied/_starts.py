"""The states that a user names, as starting distributions or as targets."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool
from scipy.sparse import csr_array, eye_array

from seqppl.checks.implied._process import Process, indicator
from seqppl.data._values import state_code
from seqppl.runtime._arguments import non_negative

Names = tuple[Hashable, ...]


class Starts(NamedTuple):
    """`shares` is `[n, K]`, with a distribution in each row, or None for the model's own start."""

    index: pd.Index
    shares: csr_array | None

    @classmethod
    def initial(cls) -> "Starts":
        return cls(names_index(["initial"], "from"), None)

    def rows(self, process: Process, sojourn_starts: csr_array) -> csr_array:
        """The distributions over the process's substates."""
        if self.shares is None:
            return csr_array(process.initial[None])
        return self.shares @ sojourn_starts


def chosen_starts(start: Any, states: Names) -> Starts:
    if isinstance(start, Starts):
        return start
    if start is None:
        return Starts(names_index(states, "from"), eye_array(len(states), format="csr"))
    if isinstance(start, str) and start == "initial" and start not in states:
        return Starts.initial()
    if isinstance(start, Mapping | pd.Series):
        shares = np.zeros((1, len(states)))
        for name, share in start.items():
            shares[0, state_code(name, states)] = non_negative(f"The share of {name!r}", share)
        if abs(shares.sum() - 1) > 2e-3:
            raise ValueError(f"The probabilities in start must sum to 1, not {shares.sum():.6g}.")
        return Starts(names_index(["given"], "from"), csr_array(shares / shares.sum()))
    codes = _codes(start, states)
    return Starts(
        names_index([states[k] for k in codes], "from"), indicator(np.array(codes), len(states))
    )


def marked_states(named: Any, states: Names) -> Bool[np.ndarray, " K"]:
    return np.isin(np.arange(len(states)), _codes(named, states))


def names_index(names: Sequence[Hashable], title: str) -> pd.Index:
    return pd.Index(list(names), name=title, tupleize_cols=False)


def _codes(named: Any, states: Names) -> list[int]:
    """Of one state or several. A tuple is one if it is a state's name."""
    single = isinstance(named, str) or not isinstance(named, Iterable)
    names = [named] if single or (isinstance(named, tuple) and named in states) else list(named)
    if not names:
        raise ValueError("Name at least one state.")
    place = {name: k for k, name in enumerate(states)}
    codes = [
        place[x] if isinstance(x, Hashable) and x in place else state_code(x, states) for x in names
    ]
    return sorted(codes) if isinstance(named, set | frozenset) else list(dict.fromkeys(codes))
