"""When did it happen: the cost of naming a step too early or too late."""

from collections.abc import Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from seqppl.chain._lanes import Steps
from seqppl.chain._numerics import running_sums
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code, state_codes, to_codes
from seqppl.decisions._decision import Constants, Decision, Loss, TimeDecision
from seqppl.decisions._inputs import StepCosts, finite_costs, in_state
from seqppl.decisions._smoothed import Smoothed, change_time_terms, mean_mistake
from seqppl.decisions._waiting import Waiting, expected_waiting, risks_of, waiting_along
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import whole_number
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import on_cpu
from seqppl.runtime._progress import tracked


class ChangeTime(Loss):
    """Name the first step in `state`, at a cost of `early` or `late` for each step of error.

    The truth is the first step in `state`, even if the chain leaves it again, or the length T if
    there is none. The action is a step from 0 to T. `early` and `late` are numbers, arrays with the
    price of each step that lies between action and truth, or lists of those, one per sequence.

    In their place, `costs[action][truth]` gives any table `[T + 1, T + 1]`: an array, a list with
    one per sequence, or a function of two arrays of steps that broadcasts.

    For a model in continuous time, `early` and `late` are per unit of its time, up to the last row.
    The truth is then the moment of the first entry to `state`, which may lie between rows. The
    action is still a row, whose time is in the decision's `times`; `infer(data, at=...)` adds more
    to choose from. A row's price holds until the next row. A table always goes by rows.

    >>> ChangeTime("bad", early=1, late=5)(3, ["good", "bad", "good", "bad"])
    10.0
    """

    def __init__(
        self, state: Hashable, early: Any = None, late: Any = None, *, costs: Any = None
    ) -> None:
        if not (early is None) == (late is None) == (costs is not None):
            raise TypeError("ChangeTime takes both early and late, or else a table as costs.")
        self._state, self._tables = state, None if costs is None else _Tables(costs)
        early, late = (0, 0) if self._tables else (early, late)
        self._early, self._late = StepCosts("early", early, 0), StepCosts("late", late, 0)
        for prices in (self._early, self._late):
            if any((part < 0).any() for part in prices.parts):
                raise ValueError(f"{prices.name} is a cost, and must not be negative.")

    def __call__(
        self, action: Any, true_path: Any, states: Any = None, *, times: Any = None
    ) -> float:
        """With the rows' `times`, it prices the time to or from the first row in `state`."""
        inside = in_state("true_path", true_path, self._state, states)
        length, truth = len(inside), int(np.append(inside, True).argmax())
        action = whole_number("action", np.asarray(action)[()], 0)
        if action > length:
            raise ValueError(f"action must be a step from 0 to {length}, got {action}.")
        if self._tables:
            return self._tables.cells(0, 1, length, np.array([action]), np.array([truth])).item()
        early, late = self._early.rows([length]), self._late.rows([length])
        if times is not None:
            gaps = np.roll(Sequences(labels=[true_path], times=[times]).elapsed(), -1)
            early, late = early * gaps, late * gaps
        return float(early[action:truth].sum() + late[truth:action].sum())

    def __repr__(self) -> str:
        if self._tables:
            return f"ChangeTime({self._state!r}, costs=<table>)"
        return f"ChangeTime({self._state!r}, early={self._early}, late={self._late})"

    def _decide(self, posterior: Posterior) -> Decision:
        layout = posterior.layout
        state = state_code(self._state, posterior.state_names)
        if self._tables:
            risks = self._tables.risks(posterior.change_time(self._state))
            best = np.array([risk.argmin() for risk in risks], int)
            return TimeDecision(posterior, np.array([risk.min() for risk in risks]), True, best)
        if posterior._is_timed:
            return self._decide_in_time(posterior, state)
        prices = self._early.packed(layout), self._late.packed(layout)
        visits = posterior._mixture.packed(_queries.first_visit, state)
        steps, costs = (
            layout.unpack_ends(x, 0) for x in _best_times(visits, *prices, layout.steps)
        )
        return TimeDecision(posterior, costs.astype(float), True, steps)

    def _decide_in_time(self, posterior: Posterior, state: int) -> Decision:
        layout, waiting = posterior.layout, expected_waiting(posterior._mixture, state)
        risks = risks_of(layout, *self._by_gap(layout, waiting))
        filled, (steps, costs) = layout.lengths > 0, np.zeros((2, len(posterior)))
        best = np.lexsort((risks, layout.sequence))[layout.starts[filled]]
        # Time ends at the last row, so a call there costs what never does. The odds choose.
        early, late = (x.rows(layout.lengths)[best] for x in (self._early, self._late))
        is_last, not_yet = best == layout.ends[filled] - 1, waiting.not_yet[best]
        steps[filled] = layout.step[best] + (is_last & (early * not_yet >= late * (1 - not_yet)))
        costs[filled] = risks[best]
        return TimeDecision(posterior, costs, True, steps)

    def _by_gap(self, layout: Layout, waiting: Waiting) -> tuple[np.ndarray, np.ndarray]:
        """What the gap after each row costs if the call has been made by then, and if not."""
        early, late = self._early.rows(layout.lengths), self._late.rows(layout.lengths)
        return early * waiting.before, late * waiting.after

    def _prices_time(self) -> bool:
        return not self._tables

    def _realised(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " S"]:
        layout = posterior.layout
        steps = np.array([x if isinstance(x, int | np.integer) else -1 for x in actions])
        if self._tables or ((steps < 0) | (steps > layout.lengths)).any():
            return super()._realised(posterior, actions, truths)  # Which names a bad action.
        path, states = np.concatenate(truths), posterior.state_names
        if posterior._is_timed:
            codes = state_codes(*to_codes(path), states)
            waiting = waiting_along(posterior._mixture, state_code(self._state, states), codes)
            called = layout.step >= steps[layout.sequence]
            return layout.totals(np.where(called, *self._by_gap(layout, waiting)))
        inside = in_state("true_path", path, self._state, states)
        changed, called = layout.running(inside) > 0, layout.step >= steps[layout.sequence]
        early, late = self._early.rows(layout.lengths), self._late.rows(layout.lengths)
        return layout.totals(early * (called & ~changed) + late * (changed & ~called))

    def _risks(
        self, posterior: Posterior, changes: list[Float[np.ndarray, " T+1"]]
    ) -> list[Float[np.ndarray, " T+1"]]:
        """The expected cost of every action, given the distribution of each sequence's change."""
        if self._tables:
            return self._tables.risks(changes)
        layout = posterior.layout
        if posterior._is_timed:
            state = state_code(self._state, posterior.state_names)
            waiting = expected_waiting(posterior._mixture, state)
            by_row = layout.split(risks_of(layout, *self._by_gap(layout, waiting)))
            return [np.append(x, x[-1] if len(x) else 0) for x in by_row]
        prices = (layout.split(x.rows(layout.lengths)) for x in (self._early, self._late))
        risks = []
        for chances, early, late in zip(changes, *prices, strict=True):
            waited = np.cumsum(late * chances[:-1].cumsum())
            still_early = np.cumsum(early[::-1] * chances[:0:-1].cumsum())[::-1]
            risks.append(np.append(0, waited) + np.append(still_early, 0))
        return risks

    def _constants(self, posterior: Posterior, labels: Int[np.ndarray, " N"]) -> Constants:
        yield "never", posterior.layout.lengths.tolist()
        yield "at once", [0] * len(posterior)

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        if self._tables:
            raise ValueError(
                "ChangeTime with a table of costs has no smoothed form for fit_gradient. Train for "
                "one with early and late, and then decide with this loss."
            )
        both, state = (self._early, self._late), np.int32(state_code(self._state, states))
        rows = np.stack([x.rows(layout.lengths) for x in both], 1)
        unit = mean_mistake(rows)
        prices = layout.pack(rows / unit, 0) if self._varies_by_step() else rows[:1, :, None] / unit
        return Smoothed(Partial(change_time_terms, state), prices, unit)

    def _trusting(self, path: np.ndarray, states: tuple) -> int:
        return int(np.append(in_state("path", path, self._state, states), True).argmax())

    def _for_sequence(self, index: int) -> Self:
        single = super()._for_sequence(index)
        if self._tables and len(self._tables.parts) > 1:
            single._tables = _Tables(self._tables.parts[index])
        return single


class _Tables:
    def __init__(self, costs: Any) -> None:
        listed = (
            isinstance(costs, list | tuple)
            and len(costs)
            and finite_costs("costs[0]", costs[0]).ndim > 1
        )
        self.parts = [
            x if callable(x) else finite_costs("costs", x) for x in (costs if listed else [costs])
        ]

    def cells(
        self, sequence: int, count: int, length: int, actions: np.ndarray, truths: np.ndarray
    ) -> np.ndarray:
        """Part of the table of one of `count` sequences."""
        if len(self.parts) not in (1, count):
            raise ValueError(
                f"costs has tables for {len(self.parts)} sequences, but is used on {count}."
            )
        table = self.parts[sequence % len(self.parts)]
        if callable(table):
            cells = finite_costs("costs(action, truth)", table(actions[:, None], truths))
            return np.broadcast_to(cells, (len(actions), len(truths)))
        if table.shape != (length + 1, length + 1):
            raise ValueError(
                f"Sequence {sequence} has {length} steps, so counting never, costs must have "
                f"shape ({length + 1}, {length + 1}), got {table.shape}."
            )
        return table[np.ix_(actions, truths)]

    def risks(self, changes: list[np.ndarray]) -> list[Float[np.ndarray, " T+1"]]:
        risks = []
        for i, chances in enumerate(changes):
            truths, length = np.flatnonzero(chances), len(chances) - 1
            blocks = np.array_split(np.arange(length + 1), length * len(truths) // 2**22 + 1)
            parts = (
                self.cells(i, len(changes), length, x, truths) for x in tracked(blocks, "Pricing")
            )
            risks.append(np.concatenate([part @ chances[truths] for part in parts]))
        return risks


@compiled
def _best_times(
    visits: Float[Array, "T 2 B"], early: Array, late: Array, steps: Steps
) -> tuple[Int[Array, "T B"], Float[Array, "T B"]]:
    """At each sequence's last step: the best action, and its expected cost.

    Step t costs `late` if the change has come and the action has not, and `early` the other way
    round. Both sums grow from their small end, so neither cancels.
    """
    changed = running_sums(visits[:, 0], steps.first)
    waited = running_sums(late * changed, steps.first)
    still_early = running_sums(early * visits[:, 1], steps.last, reverse=True)
    after = waited + jnp.where(steps.last, 0, jnp.roll(still_early, -1, 0))  # Acting at t + 1.
    if not on_cpu():
        return _least_so_far(still_early, after, steps.first)

    def step(
        carry: tuple[Array, Array, Array], x: tuple[Array, Array, Array]
    ) -> tuple[tuple, tuple]:
        first, at_once, cost = x
        fresh = jnp.zeros_like(carry[0])
        t, best, least = jax.tree.map(
            lambda a, b: jnp.where(first, a, b), (fresh, fresh, at_once), carry
        )
        best, least = jnp.where(cost < least, t + 1, best), jnp.minimum(cost, least)
        return (t + 1, best, least), (best, least)

    zero = jnp.zeros(after.shape[1], jnp.int32)
    return lax.scan(step, (zero, zero, after[0]), (steps.first, still_early, after))[1]


def _least_so_far(at_once: Array, after: Array, first: Array) -> tuple[Array, Array]:
    """The search of `_best_times` as a tree. A stretch has a length, best step, cost, restart."""

    def join(a: tuple, b: tuple) -> tuple:
        before, later = jnp.where(b[3], 0, a[0]), b[3] | (b[2] < a[2])
        best, least = jnp.where(later, before + b[1], a[1]), jnp.where(later, b[2], a[2])
        return before + b[0], best, least, a[3] | b[3]

    now, ones = first & (at_once <= after), jnp.ones(after.shape, jnp.int32)
    return lax.associative_scan(join, (ones, ones - now, jnp.where(now, at_once, after), first))[
        1:3
    ]
