"""The engine's recursions as queries on a model and a batch. Most also return the log scales."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from seqppl.chain import _log_space, _paths, _patterns, _smoothing, _viterbi
from seqppl.chain._lanes import path_scores
from seqppl.posterior._chains import Model


def log_scales(model: Model, batch: Any) -> Array:
    return _smoothing.log_scales(model._potentials(batch).lanes())


def log_terms(model: Any, batch: Any) -> Array:
    return model._log_terms(batch)


def marginals(model: Model, batch: Any) -> tuple[Array, Array]:
    expected = _smoothing.expectations(model._potentials(batch).lanes())
    return expected.node, expected.log_scale


def filtered(model: Model, batch: Any) -> tuple[Array, Array]:
    return _smoothing.filtered(model._potentials(batch).lanes(ending=False))


def first_visit(model: Model, batch: Any, state: Int[Array, ""]) -> tuple[Array, Array]:
    return _paths.first_visit(model._potentials(batch).lanes(), state)


def entropies(model: Model, batch: Any) -> tuple[Array, Array]:
    return _paths.entropies(model._potentials(batch).lanes())


def best_path(model: Model, batch: Any) -> Array:
    lanes = model._potentials(batch).lanes()
    narrow = np.min_scalar_type(-lanes.node.shape[1])  # It unpacks faster.
    return _viterbi.viterbi(lanes).astype(narrow)


def best_paths(model: Model, batch: Any, k: int) -> Array:
    paths, exists = _viterbi.k_best(model._potentials(batch).lanes(), k)
    return jnp.where(exists, paths, -1)


def samples(model: Model, batch: Any, seed: UInt32[Array, " 2"], n: int) -> tuple[Array, Array]:
    forward = _log_space.forward(model._potentials(batch).lanes())
    key = jax.random.wrap_key_data(seed, impl="threefry2x32")
    return _paths.sample(forward, key, n), forward.log_scale


def path_terms(model: Model, batch: Any, paths: Int[Array, "T N B"]) -> tuple[Array, Array]:
    """Terms that sum, over each sequence, to the log-probability of its part of each path."""
    lanes = model._potentials(batch).lanes()
    scales = _smoothing.log_scales(lanes)
    return jnp.where(paths < 0, -jnp.inf, path_scores(lanes, paths) - scales[:, None]), scales


def pair_marginals(model: Model, batch: Any) -> tuple[Array, Array]:
    """Of the move into each step."""
    lanes = model._potentials(batch).lanes()
    length, states, width = lanes.node.shape
    edge = lanes.edge[..., None] if lanes.shared else lanes.edge
    edge = jnp.broadcast_to(edge, (length, states, states, width))
    expected = _smoothing.expectations(lanes._replace(edge=edge))
    return expected.edge, expected.log_scale


def rewarded_path(model: Model, batch: Any, reward: Float[Array, "T K B"]) -> Array:
    """The path with the greatest log-probability plus reward."""
    lanes = model._potentials(batch).lanes()
    return _viterbi.viterbi(lanes._replace(node=lanes.node + reward))


def possible_path(model: Model, batch: Any, reward: Float[Array, "T K B"]) -> Array:
    """The path with the greatest reward, of those whose probability is above 0."""
    lanes = model._potentials(batch).lanes()
    node, edge = (jnp.where(x > -jnp.inf, 0, x) for x in (lanes.node, lanes.edge))
    return _viterbi.viterbi(lanes._replace(node=node + reward, edge=edge))


def stays_within(model: Model, batch: Any, allowed: Bool[Array, "T M K B"]) -> tuple[Array, Array]:
    return _patterns.stays_within(model._potentials(batch).lanes(), allowed)


def recent_entries(
    model: Model, batch: Any, state: Int[Array, ""], steps: int
) -> tuple[Array, Array]:
    return _patterns.recent_entries(model._potentials(batch).lanes(), state, steps)


def segment_counts(
    model: Model, batch: Any, counted: Bool[Array, " K"], bins: int
) -> tuple[Array, Array]:
    return _patterns.segment_counts(model._potentials(batch).lanes(), counted, bins)


def discounted_marginals(
    model: Model, batch: Any, price: Float[Array, " K"]
) -> tuple[Array, Array]:
    return _patterns.discounted_marginals(model._potentials(batch).lanes(), price)
