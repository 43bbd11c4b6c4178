"""In continuous time: how much of each gap between two rows passes before a change.

The change is the first entry to a state, which mostly falls between rows. So a gap costs `early`
for the time before it, if the call has been made, and otherwise `late` for the time after it.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.chain import _log_space
from seqppl.chain._lanes import Message, Time, at
from seqppl.data._packing import Layout
from seqppl.models._held import has_rates
from seqppl.models._hmm import HMM
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._mixture import ChainMixture
from seqppl.transitions._within_gaps import gaps_of

Rows = Float[np.ndarray, " N"]


class Waiting(NamedTuple):
    """The expected time `before` and `after` the change, from each row to the next.

    Both are 0 at a sequence's last row. `not_yet` is the chance that it has not come by a row.
    """

    before: Rows
    after: Rows
    not_yet: Rows


def require_rates(model: Any) -> None:
    """Only the rates tell what happens between two rows."""
    if not (isinstance(model, HMM) and has_rates(model)):
        raise TypeError(
            "ChangeTime prices the time between rows, which takes an HMM with the rates of "
            f"transitions.Continuous, and this is {model.describe()}. To price rows instead, give "
            "ChangeTime a table as costs."
        )


def expected_waiting(mixture: ChainMixture, state: int) -> Waiting:
    require_rates(mixture.chains.timed)
    return _by_gap(mixture.chains, mixture.average(_given_evidence, state, width=_width(mixture)))


def waiting_along(mixture: ChainMixture, state: int, path: Int[np.ndarray, " N"]) -> Waiting:
    """Given the true state at each row, or -1. The model says only where in a gap the change fell.

    Where it cannot, as a state is unknown or the step impossible, an entry falls in mid-gap.
    """
    require_rates(mixture.chains.timed)
    packed = mixture.layout.pack(path.astype(np.int32), -1)
    found = mixture.average(_given_path, state, packed, width=_width(mixture))
    return _by_gap(mixture.chains, found)


def risks_of(layout: Layout, early: Rows, late: Rows) -> Rows:
    """The cost of a call at each row, from what the gap after each costs either way."""
    from_here = layout.totals(early)[layout.sequence] - layout.running(early) + early
    return (layout.running(late) - late + from_here).clip(0)


def _width(mixture: ChainMixture) -> int:
    return 4 * mixture.chains.states


def _by_gap(chains: PackedChains, found: Float[np.ndarray, "N 2"]) -> Waiting:
    elapsed = chains.data.elapsed(chains.timed.time_unit)
    share, not_yet = found.astype(float).clip(0, 1).T
    return Waiting(np.roll(share * elapsed, -1), np.roll((1 - share) * elapsed, -1), not_yet)


def _given_evidence(
    model: Any, batch: Any, state: Int[Array, ""]
) -> tuple[Float[Array, "T 2 B"], Array]:
    """The share of the gap into each row that precedes the change, and P(no change by the row)."""
    chain = model.potentials(batch)
    lanes, inside = chain.lanes(), chain.state_of_substate() == state
    avoids, before, _ = gaps_of(model, batch, chain.node).shares(inside)
    forward = _log_space.forward(lanes)

    def step(unvisited: Message, t: Time) -> tuple[Message, Array]:
        # Each is given the state at t, so later evidence has no bearing on it.
        earlier = jnp.exp(forward.backward_kernel(t - 1)) * unvisited[:, None]
        first = at(lanes.steps.first, t)
        unvisited = jnp.where(first, ~inside[:, None], (earlier * at(avoids, t)).sum(0))
        share = jnp.where(first, 0, (earlier * at(before, t)).sum(0))
        return unvisited, jnp.stack([share, unvisited])

    by_state = lanes.scan(step, lanes.zeros())[1]
    return (by_state * forward.smooth()[0][:, None]).sum(2), forward.log_scale


def _given_path(
    model: Any, batch: Any, state: Int[Array, ""], path: Int[Array, "T B"]
) -> tuple[Float[Array, "T 2 B"], Array]:
    """The same, given the states."""
    lanes = model.potentials(batch).lanes()
    codes = jnp.arange(lanes.node.shape[1])
    node = jnp.where((path[:, None] < 0) | (path[:, None] == codes[:, None]), 0.0, -jnp.inf)
    previous = jnp.roll(path, 1, 0)
    pair = jnp.arange(len(path))[:, None], previous, path, jnp.arange(path.shape[1])
    avoids, before, possible = (x[pair] for x in gaps_of(model, batch, node).shares(codes == state))
    known = possible & (previous >= 0) & (path >= 0)
    avoids = jnp.where(known, avoids, path != state)
    before = jnp.where(known, before, jnp.where(path == state, 0.5, 1))

    def step(unvisited: Float[Array, " B"], t: Time) -> tuple[Array, Array]:
        first = at(lanes.steps.first, t)
        share = jnp.where(first, 0, unvisited * at(before, t))
        unvisited = jnp.where(first, at(path, t) != state, unvisited * at(avoids, t))
        return unvisited, jnp.stack([share, unvisited])

    return lanes.scan(step, lanes.zeros()[0])[1], jnp.zeros_like(before)
