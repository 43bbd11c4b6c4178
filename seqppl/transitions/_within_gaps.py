"""What a chain in continuous time does between two rows: does it visit a state, and how soon?

Each answer is a block of the exponential of a larger chain, which has two copies of the states.
All are the logs of weights `[T, K, K, B]`, from the state at one row to that at the next.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqppl.chain._lanes import Steps
from seqppl.transitions._exponential import exponential
from seqppl.transitions._intervals import Interval

Edges = Float[Array, "T K K B"]
Rates = Float[Array, "K K #n"]


class Gaps(NamedTuple):
    """A `Continuous` part, with a batch's intervals. `node` shows the exact entries."""

    part: Any
    intervals: Interval
    node: Float[Array, "T K B"]
    steps: Steps

    def visits(self, inside: Bool[Array, " K"]) -> tuple[Edges, Edges]:
        """The paths that keep out of `inside` until the row, and those that do not."""
        rates = self._rates()
        entering = jnp.where(inside[:, None], rates, 0)
        doubled = _joined([[rates - entering, entering], [jnp.zeros_like(rates), rates]])
        logs, size = self._exponential(doubled), len(inside)
        avoiding, visiting = logs[:, :size, :size], logs[:, :size, size:]
        # Where the evidence settles the whole gap, as in a whole history, nothing lies between.
        settled = self._recorded(jnp.full_like(visiting, -jnp.inf)) > -jnp.inf
        return self._recorded(avoiding), jnp.where(settled, -jnp.inf, self._recorded(visiting))

    def shares(self, inside: Bool[Array, " K"]) -> tuple[Array, Array, Bool[Array, "T K K B"]]:
        """Given both ends: the chance of no visit, and the expected share of the gap before one.

        Third comes whether those ends are possible. The time before a visit is the integral over
        s of exp(R s) exp(Q (t - s)), where R is Q outside `inside`. So let the first copy lose what
        enters, and leak into the second at a slow, even rate, at which that one leaks away too.
        """
        rates, elapsed, size = self._rates(), self.intervals.elapsed, len(inside)
        leak = 1 / jnp.where(elapsed.max() > 0, elapsed.max(), 1)
        entering, none = jnp.where(inside[:, None], rates, 0), jnp.zeros_like(rates)
        across, away = none + leak * jnp.eye(size)[..., None], none[:, :1] + leak
        blocks = [
            [rates - entering, across, entering.sum(1, keepdims=True)],
            [none, rates, away],
            [none[:1], none[:1], none[:1, :1]],
        ]
        logs, span = self._exponential(_joined(blocks)), (leak * elapsed)[:, None, None]
        every, avoiding = logs[:, size:-1, size:-1], logs[:, :size, :size]
        before = jnp.where(span > 0, logs[:, :size, size:-1] - jnp.log(span), every)
        every, avoiding, before = map(self._recorded, (every, avoiding, before))
        possible, outside = every > -jnp.inf, ~inside[:, None, None]

        def share(logs: Edges, counts: Array) -> Array:
            return jnp.where(possible & counts, jnp.exp(jnp.minimum(logs - every, 0)), 0)

        return share(avoiding, outside & ~inside[:, None]), share(before, outside), possible

    def _rates(self) -> Rates:
        if (inputs := self.intervals.inputs) is None:
            return self.part.rates_at(None)
        return self.part.rates_at(jax.lax.collapse(inputs.swapaxes(1, 2), 0, 2))

    def _exponential(self, rates: Rates) -> Edges:
        elapsed = self.intervals.elapsed
        logs = exponential(rates, elapsed.ravel(), True)
        return jnp.moveaxis(logs.reshape(*logs.shape[:2], *elapsed.shape), 2, 0)

    def _recorded(self, edge: Edges) -> Edges:
        if not self.part.reads_evidence:
            return edge
        return self.part.given_evidence(edge, self.node, self.intervals, self.steps)


def gaps_of(model: Any, batch: Any, node: Float[Array, "T K B"]) -> Gaps:
    """Of an HMM, or of a model that wraps one and has `unwrapped(batch)` to give it."""
    while hasattr(model, "unwrapped"):
        model, batch = model.unwrapped(batch)
    return Gaps(model.transitions, batch.inputs.transition, node, batch.steps)


def _joined(blocks: list[list[Array]]) -> Array:
    return jnp.concatenate([jnp.concatenate(row, 1) for row in blocks])
