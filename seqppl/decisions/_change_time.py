"""When did it happen: the cost of naming a step too early or too late."""

from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl._arguments import whole_number
from seqppl.chain._lanes import Steps
from seqppl.chain._numerics import running_sums
from seqppl.data._values import state_code
from seqppl.decisions._decision import Decision, Loss, TimeDecision
from seqppl.decisions._inputs import StepCosts, in_state
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior


class ChangeTime(Loss):
    """Name the first step in `state`, at a cost of `early` or `late` for each step of error.

    The truth is the first step in `state`, even if the chain leaves it again, or the length T if
    there is none. The action is a step from 0 to T. `early` and `late` are numbers, arrays with the
    price of each step that lies between action and truth, or lists of those, one per sequence.

    >>> ChangeTime("bad", early=1, late=5)(3, ["good", "bad", "good", "bad"])
    10.0
    """

    def __init__(self, state: Hashable, early: Any, late: Any) -> None:
        self._state = state
        self._early, self._late = StepCosts("early", early, 0), StepCosts("late", late, 0)
        for costs in (self._early, self._late):
            if any((part < 0).any() for part in costs.parts):
                raise ValueError(f"{costs.name} is a cost, and must not be negative.")

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        inside = in_state("true_path", true_path, self._state, states)
        length, truth = len(inside), int(np.append(inside, True).argmax())
        action = whole_number("action", np.asarray(action)[()], 0)
        if action > length:
            raise ValueError(f"action must be a step from 0 to {length}, got {action}.")
        early, late = self._early.rows([length]), self._late.rows([length])
        return float(early[action:truth].sum() + late[truth:action].sum())

    def __repr__(self) -> str:
        return f"ChangeTime({self._state!r}, early={self._early}, late={self._late})"

    def _decide(self, posterior: Posterior) -> Decision:
        layout = posterior._layout
        state = state_code(self._state, posterior._states)
        prices = self._early.packed(layout), self._late.packed(layout)
        visits = posterior._mixture.packed(_queries.first_visit, state)
        steps, costs = (
            layout.unpack_ends(x, 0) for x in _best_times(visits, *prices, layout.steps)
        )
        return TimeDecision(posterior, costs.astype(float), True, steps)


@jax.jit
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
