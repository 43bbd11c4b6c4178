"""The engine's recursions as queries on a model and a batch. Most also return the log scales."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int, UInt32

from seqppl.chain import _log_space, _paths, _smoothing, _viterbi
from seqppl.chain._lanes import path_scores
from seqppl.posterior._chains import Model


def log_scales(model: Model, batch: Any) -> Array:
    return _smoothing.log_scales(model._potentials(batch).lanes())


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
    return _viterbi.viterbi(lanes).astype(
        np.min_scalar_type(-lanes.node.shape[1])
    )  # Unpacks faster.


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
