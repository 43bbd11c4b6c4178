"""A start that is the stationary distribution of each sequence's first transition matrix."""

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from seqppl.chain._numerics import divide, safe_log
from seqppl.transitions._distribution import step_potentials
from seqppl.transitions._successors import widened
from seqppl.transitions._transitions import Transitions

MOST_STATES = 64


def stationary_starts(
    part: Transitions, inputs: Float[Array, "T F B"], first: Bool[Array, "T B"] | None
) -> Float[Array, "T K B"]:
    """Log-probabilities at every step. Only those at the `first` steps count."""
    if first is not None:  # Other inputs, such as padding, may give an infinite slope.
        t, lane = jnp.unravel_index(first.argmax(), first.shape)
        inputs = jnp.where(first[:, None], inputs, inputs[t, :, lane, None])

    def start(step: Float[Array, " F"]) -> Float[Array, " K"]:
        return safe_log(stationary_by_elimination(step_matrix(part, step)))

    return jax.vmap(jax.vmap(start, -1, -1))(inputs)


def step_matrix(part: Transitions, inputs: Float[Array, " F"]) -> Float[Array, "K K"]:
    """One step's probabilities, with a column for every state."""
    rows = jnp.exp(step_potentials(part, inputs))
    return widened(rows, part.successor_table()) if part.is_compact else rows


def stationary_by_elimination(matrix: Float[Array, "K K"]) -> Float[Array, " K"]:
    """The stationary distribution by the elimination of Grassmann, Taksar and Heyman.

    It never subtracts, and is cheap enough to run at every step.
    """
    index = jnp.arange(len(matrix))

    def eliminate(matrix: Array, last: Array) -> tuple[Array, tuple[Array, Array]]:
        outward, inward = (jnp.where(index < last, x, 0) for x in (matrix[last], matrix[:, last]))
        leaving = outward.sum()
        return matrix + inward[:, None] * divide(outward, leaving), (leaving, inward)

    def restore(shares: Array, state: tuple[Array, Array, Array]) -> tuple[Array, None]:
        last, leaving, inward = state
        # If it never goes back to the states before it, those are transient.
        own = jnp.where(leaving > 0, (shares * inward).sum(), 1)
        shares = jnp.where(index == last, own, shares * leaving)
        return shares / shares.sum(), None

    flows = lax.scan(eliminate, matrix, index, reverse=True)[1]
    return lax.scan(restore, jnp.zeros_like(matrix[0]), (index, *flows))[0]
