"""Linear algebra on one small covariance, by loops that may run at every step.

jaxlib's LAPACK calls share out so large a batch among the threads that they themselves run on, and
two at once can wait for each other for ever.
"""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from seqppl.emissions.families._located import LOG_ROOT_TWO_PI


def cholesky_times(covariance: Float[Array, "D D"], noise: Float[Array, " D"]) -> Array:
    """The Cholesky factor times `noise`, a column at a time."""

    def column(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left, total = carry
        part = jnp.where(jnp.arange(len(noise)) >= j, left[j] / jnp.sqrt(left[j, j]), 0)
        return left - jnp.outer(part, part), total + part * noise[j]

    return jax.lax.fori_loop(0, len(noise), column, (covariance, jnp.zeros_like(noise)))[1]


def solved(covariance: Float[Array, "D D"], vector: Float[Array, " D"]) -> Float[Array, " D"]:
    """By Gauss-Jordan elimination, which needs no pivoting on a covariance."""

    def eliminate(j: Array, rows: Array) -> Array:
        row = rows[j] / rows[j, j]
        return (rows - jnp.outer(rows[:, j], row)).at[j].set(row)

    rows = jnp.column_stack([covariance, vector])
    return jax.lax.fori_loop(0, len(vector), eliminate, rows)[:, -1]


def marginal_log_density(
    covariance: Float[Array, "D D"], deviation: Float[Array, " D"], seen: Bool[Array, " D"]
) -> Float[Array, ""]:
    """The normal log-density of the channels that are seen, each given those before it."""

    @jax.checkpoint
    def condition(carry: tuple[Array, Array], j: Array) -> tuple[tuple[Array, Array], Array]:
        left, residual = carry
        sd = jnp.sqrt(left[j, j])
        part, z = jnp.where(seen[j], left[j] / sd, 0), residual[j] / sd
        term = jnp.where(seen[j], -(z**2) / 2 - jnp.log(sd) - LOG_ROOT_TWO_PI, 0)
        later = jnp.where(jnp.arange(len(seen)) > j, part, 0)
        return (left - jnp.outer(later, later), residual - later * z), term

    symmetric = (covariance + covariance.T) / 2
    return jax.lax.scan(condition, (symmetric, deviation), jnp.arange(len(seen)))[1].sum()
