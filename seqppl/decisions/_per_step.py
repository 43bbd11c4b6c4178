"""Losses that add up over steps, for which the marginals are enough."""

from collections.abc import Hashable, Mapping
from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax.tree_util import Partial
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._numerics import first_largest, largest, maximum, total
from seqppl.data._packing import Layout
from seqppl.data._values import name_array, recode, state_code
from seqppl.decisions._allowed import Allowed
from seqppl.decisions._decision import Constants, Decision, PathLoss, StepDecision, always
from seqppl.decisions._inputs import (
    StepCosts,
    both_paths,
    end_to_end,
    path_codes,
    require_same_length,
    wrong_steps,
)
from seqppl.decisions._smoothed import Smoothed, cost_matrix_terms, hamming_terms, mean_mistake
from seqppl.parameters._given import distinct_names
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing, plain
from seqppl.runtime._compiled import compiled


class CostMatrix(PathLoss):
    """At each step, `costs[action][truth]`. There may be more actions than states.

    `costs` is an array in the order of the states, a mapping by name, or a frame with a row per
    action and a column per state. An array's first rows are the states as actions, and further
    rows go by their number, unless `actions` names them all. For costs that vary by step, give an
    array `[T, actions, states]`, or a list with one for each sequence.

    The actions form a path that the model finds possible, in which an action that is no state may
    stand in for any. With `only_allowed=False` each step is decided by itself.

    >>> loss = CostMatrix({"go": {"dry": 0, "wet": 9}, "wait": {"dry": 1, "wet": 1}})
    >>> loss(["go", "go", "wait"], ["dry", "wet", "wet"])
    10.0
    """

    _stepwise = True

    def __init__(self, costs: Any, *, actions: Any = None, only_allowed: bool = True) -> None:
        self._only_allowed = bool(only_allowed)
        self._truths: tuple[Hashable, ...] | None = None
        if isinstance(costs, Mapping | pd.DataFrame):
            if actions is not None:
                raise ValueError("These costs name their actions already, so leave out actions.")
            actions, self._truths, costs = _by_name(costs)
        self._costs = StepCosts("costs", costs, 2)
        self._actions = None if actions is None else distinct_names("actions", actions)
        if self._actions and len(self._actions) != self._costs.shape[0]:
            raise ValueError(
                f"costs has {counted(self._costs.shape[0], 'row')}, "
                f"but actions has {counted(len(self._actions), 'name')}."
            )

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        return float(self._by_step(action, true_path, states).sum())

    def __repr__(self) -> str:
        actions = f", actions=[{listing(self._actions)}]" if self._actions else ""
        return f"CostMatrix({self._costs}{actions}{self._freedom()})"

    def _decide(self, posterior: Posterior) -> Decision:
        names, columns = self._aligned(posterior.state_names)
        layout = posterior.layout
        arguments = posterior._mixture.packed_marginals, self._costs.packed(layout), columns
        stands_for = _stands_for(names, posterior.state_names)
        allowed = Allowed(posterior, self._only_allowed and not stands_for.all())
        lanes = _cheapest(*arguments)
        if not allowed.surely_holds(lanes[0], stands_for):
            # Viterbi over the states, each at the price of the cheapest action that stands for it.
            choices, savings = _stand_ins(_risks(*arguments), stands_for)
            lanes = _along(allowed.best(savings), choices, savings)
        codes, costs = map(layout.unpack, lanes)
        return StepDecision(posterior, layout.totals(costs), True, codes, names, costs)

    def _realised_by_step(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " N"]:
        joined = end_to_end(actions, truths)
        return self._by_step(*joined, posterior.state_names, posterior.layout.lengths)

    def _constants(self, posterior: Posterior, labels: Int[np.ndarray, " N"]) -> Constants:
        names, columns = self._aligned(posterior.state_names)
        rows = np.flatnonzero(labels >= 0)
        truths = columns[labels[rows]]
        if self._costs.constant:
            totals = self._costs.parts[0] @ np.bincount(truths, minlength=len(columns))
        else:
            totals = self._costs.rows(posterior.layout.lengths)[rows, :, truths].sum(0)
        yield always(posterior, names[totals.argmin()])

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        columns = self._aligned(states)[1]
        costs = self._costs.packed(layout)[:, :, columns]
        unit = mean_mistake(costs - costs.min(1, keepdims=True))
        return Smoothed(Partial(cost_matrix_terms), costs / unit, unit)

    def _by_step(
        self, action: Any, true_path: Any, states: Any, lengths: np.ndarray | None = None
    ) -> Float[np.ndarray, " N"]:
        """The costs along one path, or along several of these `lengths` laid end to end."""
        hint = " Pass states, the list of names in order." if states is None else ""
        default = self._truths or range(self._costs.shape[1])
        states = tuple(map(plain, default if states is None else states))
        names, columns = self._aligned(states)
        taken = path_codes("action", action, names, hint)
        truth = path_codes("true_path", true_path, states, hint)
        require_same_length(taken, truth)
        costs = self._costs.rows([len(truth)] if lengths is None else lengths)
        return costs[np.arange(len(truth)), taken, columns[truth]]

    def _trusting(self, path: np.ndarray, states: tuple) -> np.ndarray:
        names, columns = self._aligned(states)
        if set(states) <= set(names):
            return path
        truths = columns[path_codes("path", path, states)]
        return name_array(names)[
            self._costs.rows([len(path)])[np.arange(len(path)), :, truths].argmin(1)
        ]

    def _aligned(self, states: tuple) -> tuple[tuple[Hashable, ...], Int[np.ndarray, " K"]]:
        """The names of the actions, and the column of the costs that belongs to each state."""
        rows, width = self._costs.shape
        columns = np.arange(len(states))
        if self._truths is not None:
            if set(self._actions or ()) == set(states) != set(self._truths):
                raise ValueError(
                    f"The costs give {listing(self._truths)} as the true states, but those are "
                    f"{listing(states)}. The action comes first: in a frame, it is the row."
                )
            owners = [state_code(truth, states) for truth in self._truths]
            if missing := [state for k, state in enumerate(states) if k not in owners]:
                raise ValueError(f"The costs say nothing about the true state {listing(missing)}.")
            columns = np.argsort(owners)
        if width != len(states) or (self._actions is None and rows < width):
            raise ValueError(
                f"With {counted(len(states), 'state')}, costs[action][truth] must have shape "
                f"({len(states)} or more, {len(states)}), got {self._costs.shape}. "
                "For fewer actions than states, name them with actions."
            )
        extra = tuple(range(width, rows))
        if self._actions is None and set(extra) & set(states):
            raise ValueError(
                "The extra actions' numbers clash with the states. Name all the actions."
            )
        return self._actions or states + extra, columns


class Hamming(PathLoss):
    """1 for each step whose state is wrong.

    Its action is the possible path with the most steps right, in expectation. With
    `only_allowed=False` it is each step's most probable state, even by way of a forbidden move.

    >>> Hamming()(["a", "b", "b"], ["a", "a", "b"])
    1.0
    """

    _stepwise = True

    def __init__(self, *, only_allowed: bool = True) -> None:
        self._only_allowed = bool(only_allowed)

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        taken, truth, _ = both_paths(action, true_path, states)
        return float((taken != truth).sum())

    def __repr__(self) -> str:
        return f"Hamming({self._freedom().removeprefix(', ')})"

    def _decide(self, posterior: Posterior) -> Decision:
        layout, marginals = posterior.layout, posterior._mixture.packed_marginals
        allowed, lanes = Allowed(posterior, self._only_allowed), _errors(marginals, None)
        if not allowed.surely_holds(lanes[0]):
            lanes = _errors(marginals, allowed.best(marginals))
        codes, costs = map(layout.unpack, lanes)
        return StepDecision(posterior, layout.totals(costs), True, codes, step_costs=costs)

    def _realised_by_step(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " N"]:
        return wrong_steps(actions, truths, posterior.state_names).astype(float)

    def _constants(self, posterior: Posterior, labels: Int[np.ndarray, " N"]) -> Constants:
        yield always(posterior, posterior.state_names[np.bincount(labels[labels >= 0]).argmax()])

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        return Smoothed(Partial(hamming_terms), None, 1)


def _by_name(costs: Any) -> tuple[list[Hashable], tuple[Hashable, ...] | None, list[list[Any]]]:
    """Actions, true states if they are named, and rows."""
    if isinstance(costs, pd.DataFrame):
        truths = distinct_names("The columns of costs", costs.columns)
        return list(costs.index), truths, costs.to_numpy().tolist()
    rows = list(costs.values())
    if not rows or not all(isinstance(row, Mapping | pd.Series) for row in rows):
        return list(costs), None, rows
    truths = tuple(dict.fromkeys(plain(truth) for row in rows for truth in dict(row)))
    for action, row in costs.items():
        if missing := [truth for truth in truths if truth not in row]:
            raise ValueError(
                f"costs[{action!r}] has no cost for the true state {listing(missing)}."
            )
    return list(costs), truths, [[row[truth] for truth in truths] for row in rows]


@compiled
def _risks(
    marginals: Float[Array, "T K B"], costs: Float[Array, "#T A K #B"], columns: Int[Array, " K"]
) -> Float[Array, "T A B"]:
    """The expected cost of each action at each step."""
    costs = costs[:, :, columns]
    if len(costs) == 1 and len(columns) > 8:
        return jnp.einsum("ak,tkb->tab", costs[0, ..., 0], marginals, precision="highest")
    return reduce(jnp.add, (costs[:, :, k] * marginals[:, k, None] for k in range(len(columns))))


@partial(compiled, brief_below=2**12)
def _cheapest(
    marginals: Array, costs: Array, columns: Array
) -> tuple[Int[Array, "T B"], Float[Array, "T B"]]:
    savings = -_risks(marginals, costs, columns).swapaxes(0, 1)
    return first_largest(savings), 0 - maximum(savings)


@partial(compiled, brief_below=2**12)
def _errors(
    marginals: Float[Array, "T K B"], path: Int[Array, "T B"] | None
) -> tuple[Int[Array, "T B"], Float[Array, "T B"]]:
    """The path, by default of the likeliest states, and the chance that each step is wrong."""
    path = first_largest(marginals.swapaxes(0, 1)) if path is None else path
    others = path != jnp.arange(marginals.shape[1])[:, None, None]
    return path, total(jnp.where(others, marginals.swapaxes(0, 1), 0))


def _stands_for(actions: tuple, states: tuple) -> Bool[np.ndarray, "A K"]:
    """An action that is no state stands for any, and any stands for a state that has none."""
    codes = recode(np.arange(len(actions), dtype=np.int32), actions, states)[:, None]
    own = (codes < 0) | (codes == np.arange(len(states)))
    return own | ~own.any(0)


@compiled
def _along(path: Int[Array, "T B"], choices: Array, savings: Array) -> tuple[Array, Array]:
    action, saving = (jnp.take_along_axis(x, path[:, None], 1)[:, 0] for x in (choices, savings))
    return action, 0 - saving


@compiled
def _stand_ins(risks: Float[Array, "T A B"], stands_for: Bool[Array, "A K"]) -> tuple[Array, Array]:
    def offer(action: Any) -> Float[Array, "T K B"]:
        return jnp.where(stands_for[action, :, None], -risks[:, action, None], -jnp.inf)

    return first_largest(jax.vmap(offer)(jnp.arange(len(stands_for)))), largest(
        offer, len(stands_for)
    )
