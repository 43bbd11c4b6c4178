"""A smooth map onto the positive v with `counts @ v = mass`, which generalises the softmax.

Given any logs θ, it is `log v = θ + counts' λ / w`, where w holds the column sums of `counts`, and
the multipliers λ make every row's sum right. That is the nearest such v in relative entropy, so it
exists, is unique, and is smooth in θ. If no two rows share a column it is a softmax in each row.
Otherwise Newton's method finds it, and the derivative follows from the implicit function theorem.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

_MOST_STEPS = 100

Counts = Float[Any, "R C"]
"""How often each value occurs in each row. The rows are linearly independent."""
Mass = Float[Any, " R"]
Logs = Float[Any, " C"]


def rescaled(counts: Counts, mass: Mass, logs: Logs, xp: Any = jnp) -> Logs:
    """One step of iterative scaling. It is the whole map if no two rows share a column."""
    terms = xp.where(counts > 0, logs, -np.inf)
    top = terms.max(1) if xp is np else lax.stop_gradient(terms).max(1)
    excess = top + xp.log((counts * xp.exp(terms - top[:, None])).sum(1) / mass)
    return logs - (counts * excess[:, None]).sum(0) / counts.sum(0)


@jax.custom_jvp
def projected(counts: Counts, mass: Mass, logs: Logs) -> Logs:
    def step(carry: tuple) -> tuple:
        return _improved(counts, mass, carry[0], jnp), carry[1] + 1

    def goes_on(carry: tuple) -> Array:
        return ~_is_solved(counts, mass, carry[0], jnp) & (carry[1] < _MOST_STEPS)

    return lax.while_loop(goes_on, step, (logs, np.int32(0)))[0]


@projected.defjvp
def _projected_jvp(primals: tuple, tangents: tuple) -> tuple[Logs, Logs]:
    (counts, *_), change = primals, tangents[2]
    values = jnp.exp(logs := projected(*primals))
    return logs, change - _correction(counts, values, (counts * values * change).sum(1), jnp)


def projected_on_host(counts: Counts, mass: Mass, logs: Logs) -> Logs:
    for _ in range(_MOST_STEPS):
        if _is_solved(counts, mass, logs, np):
            break
        logs = _improved(counts, mass, logs, np)
    return logs


def log_determinant(counts: Counts, logs: Logs) -> Float[Array, ""]:
    """The map's log Jacobian is the sum of the logs less this, up to a constant."""
    return 2 * jnp.log(jnp.linalg.cholesky(_hessian(counts, jnp.exp(logs), jnp)).diagonal()).sum()


def conflicting_rows(counts: Counts, mass: Mass) -> Int[np.ndarray, " n"]:
    """Those whose sums no positive values can meet together. These rows may be dependent."""
    from scipy.optimize import linprog

    misses = counts @ np.linalg.lstsq(counts, mass)[0] - mass
    if np.abs(misses).max() > 1e-6:
        return np.flatnonzero(np.abs(misses) > 1e-7)
    # Each value is t plus something that is not negative, and t is made as large as it can be.
    size, matrix = counts.shape[1], np.column_stack([counts, counts.sum(1)])
    bounds = [(0, None)] * size + [(None, None)]
    best = linprog(-np.eye(1, size + 1, size)[0], A_eq=matrix, b_eq=mass + misses, bounds=bounds)
    return np.flatnonzero((np.abs(best.eqlin.marginals) > 1e-9) & (best.x[-1] < 1e-9))


def _improved(counts: Counts, mass: Mass, logs: Logs, xp: Any) -> Logs:
    """Scaling prevents overflow. Newton's step is then damped so that it always gains."""
    values = xp.exp(logs := rescaled(counts, mass, logs, xp))
    move = _correction(counts, values, (counts * values).sum(1) - mass, xp)
    size = xp.maximum(xp.abs(move).max(), 1e-20)
    return logs - move * (xp.log1p(size) / size)


def _is_solved(counts: Counts, mass: Mass, logs: Logs, xp: Any) -> Any:
    sums = (counts * xp.exp(xp.minimum(logs, 1))).sum(1)
    return (xp.abs(sums - mass) <= 4 * np.finfo(logs.dtype).eps * mass).all()


def _correction(counts: Counts, values: Logs, excess: Mass, xp: Any) -> Logs:
    """The change of the logs, by the multipliers alone, that adds `excess` to the rows' sums."""
    multipliers = xp.linalg.solve(_hessian(counts, values, xp), excess)
    return (counts * multipliers[:, None]).sum(0) / counts.sum(0)


def _hessian(counts: Counts, values: Logs, xp: Any) -> Float[Any, "R R"]:
    """With a trace more on its diagonal, as two rows may be filled by the one value they share."""
    options = {} if xp is np else {"precision": "highest"}
    matrix = xp.matmul(counts * (values / counts.sum(0)), counts.T, **options)
    return matrix + xp.diag(4 * np.finfo(matrix.dtype).eps * matrix.diagonal() + 1e-30)
