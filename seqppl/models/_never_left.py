"""The states that the data shows, and never shows being left."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._labels import label_cells, label_codes
from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical, Silent
from seqppl.emissions._reading import read_once
from seqppl.models._hmm import HMM
from seqppl.models._rows import observed_rows
from seqppl.models._states import component_spans
from seqppl.parameters._declaration import SUCCESSOR, Parameter

Summed = Callable[[Callable[[Sequences], Any]], Any]
"""Sums a function over all the parts of the data."""

_RARE = 0.5  # Fewer expected events than this are none.


@dataclass(frozen=True, eq=False)
class Chain:
    """A model, or a component of a mixture. `path` gives the whole model's name for its own."""

    model: HMM
    span: slice
    path: Callable[[str], str]

    @cached_property
    def edges(self) -> dict[str, Parameter]:
        """The parameters of the transitions that have a value for each state."""
        declared = self.model.declarations().items()
        return {self.path(p): x for p, x in declared if x.potential == "edge" and "state" in x.axes}

    @cached_property
    def rows(self) -> dict[str, Parameter]:
        """Those of the `edges` that say which state comes next."""
        return {p: x for p, x in self.edges.items() if {"next_state", SUCCESSOR} & set(x.axes)}

    @cached_property
    def can_leave(self) -> Bool[np.ndarray, " K"]:
        possible = self.model.transitions.between_visits().possible_transitions()
        return np.asarray(possible.sum(1) > possible.diagonal())

    @property
    def has_durations(self) -> bool:
        return self.model.transitions.substates > 1


class NeverLeft(NamedTuple):
    """`state` is a position in the whole model, which has it from `chain`.

    It is the last known state of `ends` sequences. `stays` says whether a later step shows it too.
    """

    state: int
    chain: Chain
    ends: int
    stays: bool

    @property
    def row(self) -> int:
        return self.state - self.chain.span.start

    def index_in(self, path: str) -> tuple[Any, ...]:
        """Where its own values lie in one of the chain's `edges`."""
        return *[slice(None)] * self.chain.edges[path].axes.index("state"), self.row


def knows_states(model: Any, labelled: bool) -> bool:
    """Whether `never_left` could find any, which takes a pass over the data."""
    if not isinstance(model, HMM) or model.node_emission() is None or model.can_end:
        return False
    return labelled or any(
        isinstance(chain.model.emission, Silent) or _by_symbol(chain.model) is not None
        for chain in _chains(model)
    )


def never_left(model: HMM, summed: Summed) -> list[NeverLeft]:
    """The states that labels or observations name, and that could be left but are not.

    Where other steps are hidden, the posterior of the fitted `model` must bear that out.
    """
    chains = _chains(model)
    ends, stays, exits, hidden = summed(partial(_tallies, model, chains))
    found = [
        NeverLeft(int(k), chain, int(ends[k]), bool(stays[k]))
        for chain in chains
        for k in np.arange(len(ends))[chain.span][((ends > 0) & (exits == 0))[chain.span]]
    ]
    found = [x for x in found if x.chain.can_leave[x.row]]
    if not found or not hidden.any():
        return found
    followed, left = summed(partial(_expected, model, [x.state for x in found]))
    each = zip(found, followed, left, strict=True)
    return [x._replace(stays=bool(steps >= _RARE)) for x, steps, gone in each if gone < _RARE]


def _chains(model: HMM) -> list[Chain]:
    pairs = zip(model.component_parts(), component_spans(model), strict=True)
    components = [Chain(child.part, span, child.path) for child, span in pairs]
    return components or [Chain(model, slice(0, len(model.state_names)), str)]


def _tallies(model: HMM, chains: list[Chain], data: Sequences) -> Int[np.ndarray, "4 K"]:
    """What follows each state where it is known: no known state, the same, or another.

    The last row counts the steps that tell something, yet leave the state open.
    """
    count, labels = len(model.state_names), label_codes(model.state_names, data)
    tallies = np.zeros((4, count), int)
    for chain in chains:
        span = chain.span
        if (known := _shown_states(chain.model, data)) is not None:
            known = np.where(known < 0, -1, known + span.start)
        if labels is not None:
            known = labels if known is None else np.where(labels < 0, known, labels)
        if known is None:
            continue
        rows = np.flatnonzero((known >= 0) & _counts(data))
        states, sequences = known[rows], data.layout.sequence[rows]
        same = states == np.roll(states, -1)
        kind = np.where(np.diff(sequences, append=-1) != 0, 0, np.where(same, 1, 2))
        found = np.bincount(kind * count + states, minlength=3 * count).reshape(3, count)
        tallies[:3, span] = found[:, span]
        tallies[3, span] = (known[_telling_rows(model, data)] < 0).sum()
    return tallies


def _counts(data: Sequences) -> Bool[np.ndarray, " N"] | bool:
    return True if (weights := data.step_weights()) is None else weights > 0


def _telling_rows(model: HMM, data: Sequences) -> Bool[np.ndarray, " N"]:
    """Those with an observation or a label."""
    telling = np.zeros(data.layout.size, bool)
    telling[observed_rows(model, data)] = telling[label_cells(data).known_rows] = True
    return telling & _counts(data)


def _shown_states(model: HMM, data: Sequences) -> Int[np.ndarray, " N"] | None:
    """The only state that each observation allows, or -1. None if no observation has just one."""
    if isinstance(model.emission, Silent):
        return _only(model.emission.possible_states(data))
    if (by_symbol := _by_symbol(model)) is None:
        return None
    codes = read_once(model.emission, data).values[:, 0]
    return np.append(by_symbol, -1)[np.where(codes < len(by_symbol), codes, -1).astype(int)]


def _by_symbol(model: HMM) -> Int[np.ndarray, " symbols"] | None:
    emission = model.emission
    if emission.state_symbols() and emission.num_channels() == 1:
        return np.arange(len(model.state_names))
    if type(emission) is not Categorical or np.ndim(emission.probs) != 2:
        return None
    states = _only(np.asarray(emission.probs).T > 0)
    return states if states.max() >= 0 else None


def _only(possible: Bool[np.ndarray, "n K"]) -> Int[np.ndarray, " n"]:
    return np.where(possible.sum(1) == 1, possible.argmax(1), -1)


def _expected(model: HMM, states: list[int], data: Sequences) -> Float[np.ndarray, "2 n"]:
    """Each state's steps that a telling step follows, and a lower bound on its exits."""
    rows = np.flatnonzero(_telling_rows(model, data))
    marginals = model.infer(data, clamp=True)._mixture.marginals()[rows][:, states].astype(float)
    followed = np.diff(data.layout.sequence[rows]) == 0
    falls = (marginals[:-1] - marginals[1:]).clip(0)
    return np.array([followed @ marginals[:-1], followed @ falls])
