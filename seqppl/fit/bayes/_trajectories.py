"""Iterations of one chain of NUTS, on NumPyro's trees: the sampler's only compiled program.

It holds the density's gradient once, and serves the start, the warm-up and the draws alike. The
host gives it the mass matrix and the random numbers, which would take long to compile.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int, UInt32
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy

from seqppl.chain._numerics import matmul
from seqppl.fit.bayes._diagnostics import MAX_TREE_DEPTH
from seqppl.fit.bayes._target import Target
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import prefixed
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._compiled import compiled

MOST_ITERATIONS = 50
"""Of one call."""

Scale = Float[np.ndarray, " n"] | Float[np.ndarray, "n n"]
"""A square root L of the inverse mass matrix L L', or its diagonal."""


class Point(NamedTuple):
    """The `potential` is the negative log density at the `position`."""

    position: Float[np.ndarray, " n"]
    potential: Float[np.ndarray, ""]
    gradient: Float[np.ndarray, " n"]


class Tuning(NamedTuple):
    """After iteration i, the log step size moves by `gains[i]` times the acceptance's excess."""

    scale: Scale
    step_size: float
    gains: Float[np.ndarray, " count"]
    target_accept: float
    max_depth: int


class Iterations(NamedTuple):
    """The `points` and `records` have a row for each. `step_size` is that for the next."""

    points: Point
    records: Values
    step_size: Float[np.ndarray, ""]

    def last(self) -> Point:
        return Point(*(x[-1] for x in self.points))


def iterations(
    target: Target, point: Point, tuning: Tuning, rng: np.random.Generator
) -> Iterations:
    """One for each of the tuning's gains."""
    count = len(tuning.gains)
    momenta = as_working_dtype(rng.standard_normal((MOST_ITERATIONS, target.size)))
    keys = rng.integers(2**32, size=(MOST_ITERATIONS, 2), dtype=np.uint32)
    padded = tuning._replace(gains=np.resize(tuning.gains, MOST_ITERATIONS))
    point, padded = jax.tree.map(as_working_dtype, (point, padded))
    rows, values, step_size = jax.device_get(_advance(target, point, padded, momenta, keys, count))
    position, gradient, rest = np.split(rows[:count], [target.size, 2 * target.size], axis=1)
    potential, diverging, energy, n_steps, acceptance, step_sizes = rest.T
    stats = {
        "acceptance_rate": acceptance,
        "diverging": diverging > 0,
        "energy": energy,
        "lp": -potential,
        "n_steps": n_steps.astype(jax.dtypes.canonicalize_dtype(int)),
        "step_size": step_sizes,
    }
    records = prefixed("sample", {path: x[:count] for path, x in values.items()})
    return Iterations(
        Point(position, potential, gradient), records | prefixed("stat", stats), step_size
    )


def evaluated(target: Target, position: Float[np.ndarray, " n"], scale: Scale) -> Point | None:
    """The point at `position`, or None if the density or its gradient is not finite there.

    That takes one leap of no length, from a potential so high that any other is accepted.
    """
    unknown = Point(position, np.array(1e30), np.zeros_like(position))
    in_place = Tuning(scale, step_size=0, gains=np.zeros(1), target_accept=0, max_depth=1)
    found = iterations(target, unknown, in_place, np.random.default_rng(0))
    return None if found.records["stat.diverging"][0] else found.last()


def _leapfrog(
    target: Target, scale: Scale, step_size: Array, _: Any, state: IntegratorState
) -> IntegratorState:
    """The momentum is kept times L', so that it is standard normal and the tree needs no mass."""
    times: Any = matmul if scale.ndim == 2 else jnp.multiply
    position, momentum, _, gradient = state
    momentum -= step_size / 2 * times(gradient, scale)
    position += step_size * times(scale, momentum)
    potential, gradient = jax.value_and_grad(lambda u: -target.log_density(u))(position)
    momentum -= step_size / 2 * times(gradient, scale)
    return IntegratorState(position, momentum, potential, gradient)


@partial(compiled, one_core=True)
def _advance(
    target: Target,
    point: Point,
    tuning: Tuning,
    momenta: Float[Array, "most n"],
    keys: UInt32[Array, "most 2"],
    count: Int[Array, ""],
) -> tuple[Float[Array, "most columns"], Values, Float[Array, ""]]:
    """The numbers of an iteration are one row, since each further array is a kernel to compile."""

    def iteration(i: Array, carry: tuple) -> tuple:
        point, step_size, rows = carry
        tree = build_tree(
            partial(_leapfrog, target, tuning.scale),
            euclidean_kinetic_energy,
            IntegratorState(point.position, momenta[i], point.potential, point.gradient),
            jnp.ones_like(point.position),
            step_size,
            jax.random.wrap_key_data(keys[i], impl="threefry2x32"),
            max_tree_depth=(tuning.max_depth, MAX_TREE_DEPTH),
        )
        point = Point(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad)
        acceptance = tree.sum_accept_probs / tree.num_proposals
        stats = tree.diverging, tree.z_proposal_energy, tree.num_proposals, acceptance, step_size
        row = jnp.hstack([point.position, point.gradient, point.potential, *stats])
        step_size *= jnp.exp(tuning.gains[i] * (acceptance - tuning.target_accept))
        return point, step_size, rows.at[i].set(row)

    size = target.size
    start = point, tuning.step_size, jnp.zeros((MOST_ITERATIONS, 2 * size + 6), momenta.dtype)
    _, step_size, rows = lax.fori_loop(0, count, iteration, start)
    return rows, jax.vmap(target.values)(rows[:, :size]), step_size
