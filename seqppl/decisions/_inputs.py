"""Checks on what losses are given: costs, actions and paths."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code, state_codes, to_array, to_codes
from seqppl.runtime._arguments import counted, listing, plain

_LARGEST = 1e30  # Sums of such costs still fit in float32.


def finite_costs(name: str, costs: Any) -> Float[np.ndarray, "..."]:
    try:
        array = np.array(costs, dtype=float)
    except (TypeError, ValueError):
        raise ValueError(
            f"{name} must be numbers in rows of equal length, got {costs!r:.80}."
        ) from None
    if not (np.abs(array) < _LARGEST).all():
        place = np.argwhere(~(np.abs(np.atleast_1d(array)) < _LARGEST))[0][: array.ndim].tolist()
        found = str(array[tuple(place)]).replace("nan", "NaN")
        raise ValueError(
            f"{name}{place or ''} is {found}, but a cost must be finite, and below 1e30."
        )
    return array


class StepCosts:
    """Costs of `ndim` axes: constant, one per step, or a list of those by sequence."""

    def __init__(self, name: str, costs: Any, ndim: int) -> None:
        self.name = name
        listed = isinstance(costs, list | tuple) and len(costs) > 0
        self.by_sequence = listed and finite_costs(f"{name}[0]", costs[0]).ndim == ndim + 1
        if self.by_sequence:
            self.parts = [finite_costs(f"{name}[{i}]", part) for i, part in enumerate(costs)]
        else:
            self.parts = [finite_costs(name, costs)]
        first = self.parts[0]
        self.constant = first.ndim == ndim
        self.shape = first.shape[first.ndim - ndim :]
        if first.ndim - ndim not in (0, 1) or any(
            x.shape[1:] != first.shape[1:] for x in self.parts
        ):
            one = "a matrix [action][truth]" if ndim else "a number"
            raise ValueError(
                f"{name} must be {one}, one for each step, or a list of those by "
                f"sequence, but has shape {listing(dict.fromkeys(x.shape for x in self.parts))}."
            )

    def rows(self, lengths: Sequence[int] | np.ndarray) -> Float[np.ndarray, "N *shape"]:
        if self.constant:
            return np.broadcast_to(self.parts[0], (int(np.sum(lengths)), *self.shape))
        if self.by_sequence and len(self.parts) != len(lengths):
            raise ValueError(
                f"{self.name} has costs for {counted(len(self.parts), 'sequence')}, "
                f"but is used on {len(lengths)}."
            )
        parts = self.parts if self.by_sequence else self.parts * len(lengths)
        for i, (part, length) in enumerate(zip(parts, lengths, strict=True)):
            if len(part) != length:
                raise ValueError(
                    f"{self.name} has costs for {counted(len(part), 'step')}, but sequence {i} has "
                    f"{length}. For unequal lengths, give a list with an array for each sequence."
                )
        return np.concatenate([np.zeros((0, *self.shape)), *parts])

    def only(self, sequence: int) -> "StepCosts":
        return (
            StepCosts(self.name, self.parts[sequence], len(self.shape))
            if self.by_sequence
            else self
        )

    def in_time(self, data: Sequences) -> "StepCosts":
        """Costs that are given by the rows of `data`, by its steps instead."""
        if self.constant:
            return self
        by_step = data._in_time(self.rows(data.layout.lengths))
        return StepCosts(self.name, data.layout.split(by_step), len(self.shape))

    def packed(self, layout: Layout) -> Any:
        """`[T, ..., B]`, with T and B of size 1 if the costs are constant."""
        return (
            self.parts[0][None, ..., None]
            if self.constant
            else layout.pack(self.rows(layout.lengths), 0)
        )

    def __repr__(self) -> str:
        return repr(self.parts[0].tolist()) if self.constant else "<by step>"


def price(name: str, value: Any) -> float:
    cost = finite_costs(name, value)
    if cost.ndim or cost < 0:
        raise ValueError(f"{name} must be one number, and not negative, got {value!r:.60}.")
    return float(cost)


def require_unmarked(states: Sequence[Hashable], marked: Sequence[int] | np.ndarray) -> None:
    if len(marked) >= len(states):
        raise ValueError("This loss needs another state, for the steps that it does not mark.")


def with_names(names: Sequence[Hashable], states: Any, *paths: Any) -> tuple[Hashable, ...]:
    """`states` or, without them, `names` and whatever else the paths hold."""
    if states is None:
        held = (name for path in paths for name in to_codes(as_path("A path", path))[1])
        states = dict.fromkeys([*names, *held])
    return tuple(map(plain, states))


def as_path(name: str, path: Any) -> np.ndarray:
    array = to_array(path)
    if array.ndim != 1 or any(np.ndim(x) for x in array[:1]):
        raise ValueError(
            f"{name} must be one sequence's path, of shape (steps,), got {array.shape}."
        )
    for step in np.flatnonzero(pd.isna(array))[:1]:
        raise ValueError(f"{name} is null at step {step}, so the cost is unknown.")
    return array


def path_codes(
    name: str, path: Any, names: Sequence[Hashable], hint: str = ""
) -> Int[np.ndarray, " T"]:
    array = as_path(name, path)
    codes = state_codes(*to_codes(array), names)
    for step in np.flatnonzero(codes < 0)[:1]:
        raise ValueError(
            f"{name} holds {plain(array[step])!r} at step {step}, which is not one of "
            f"{listing(names)}.{hint}"
        )
    return codes


def both_paths(
    action: Any, true_path: Any, states: Any
) -> tuple[Int[np.ndarray, " T"], Int[np.ndarray, " T"], tuple]:
    """The two as codes, and the names behind them: `states`, or else those that occur."""
    taken, truth = as_path("action", action), as_path("true_path", true_path)
    require_same_length(taken, truth)
    if states is None:
        _require_same_kind(*(to_codes(path)[1] for path in (taken, truth)))
        states = to_codes(np.concatenate([taken.astype(object), truth.astype(object)]))[1]
    states = tuple(map(plain, states))
    return path_codes("action", taken, states), path_codes("true_path", truth, states), states


def end_to_end(actions: list[Any], truths: list[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """All the sequences' actions as one path, and all their true paths as another."""
    for action, truth in zip(actions, truths, strict=True):
        if np.shape(action) != truth.shape:
            require_same_length(as_path("action", np.asarray(action)), truth)
    return np.concatenate(actions), np.concatenate(truths)


def wrong_steps(
    actions: list[Any], truths: list[np.ndarray], states: Any
) -> Bool[np.ndarray, " N"]:
    taken, truth, _ = both_paths(*end_to_end(actions, truths), states)
    return taken != truth


def in_state(name: str, path: Any, state: Hashable, states: Any) -> Bool[np.ndarray, " T"]:
    if states is not None:
        states = tuple(map(plain, states))
        return path_codes(name, path, states) == state_code(state, states)
    codes, found = to_codes(as_path(name, path))
    _require_same_kind(found, [state])
    return codes == (found.index(state) if state in found else -1)


def require_same_length(action: np.ndarray, truth: np.ndarray) -> None:
    if len(action) != len(truth):
        raise ValueError(
            f"action has {counted(len(action), 'step')}, but true_path has {len(truth)}."
        )


def _require_same_kind(some: Sequence[Hashable], others: Sequence[Hashable]) -> None:
    kinds = [{isinstance(name, str) for name in names} for names in (some, others)]
    if all(kinds) and not kinds[0] & kinds[1]:
        raise ValueError(
            f"Names cannot be compared with numbers ({listing(some)} with {listing(others)}). "
            "Pass states, the list of names in order."
        )
