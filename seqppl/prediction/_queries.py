"""Queries on a model's emission and its chain together."""

from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree, UInt32

from seqppl.chain import _log_space, _smoothing
from seqppl.chain._edges import is_shared, mapped, values_of, with_values
from seqppl.chain._forward import predict
from seqppl.chain._lanes import Potentials
from seqppl.emissions._lanes import completed, emitted, require_finite, state_cdfs, state_means
from seqppl.emissions._reading import Observed, across
from seqppl.emissions._steps import step_sample
from seqppl.models._batch import Batch
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains

Seed = UInt32[Array, " 2"]


class Resumed(eqx.Module):
    """A model whose sequences continue others: each starts from one `predict` step on `belief`.

    `belief` is the log filtered distribution at the step before, or `-inf` throughout for a
    sequence that starts afresh. The batch's inputs are each step's sequence, and the model's own.
    Unless it `advances`, the belief is at the first step itself.
    """

    model: Any
    belief: Float[Array | np.ndarray, "S K"]
    advances: bool = eqx.field(static=True, default=True)

    @property
    def emission(self) -> Any:
        return self.model.emission

    def unwrapped(self, batch: Batch) -> tuple[Any, Batch]:
        return self.model, batch._replace(inputs=batch.inputs[1])

    def potentials(self, batch: Batch) -> Potentials:
        sequence, inputs = batch.inputs
        chain = self.model.potentials(batch._replace(inputs=inputs))
        edge = chain.edge
        if not self.advances:
            predicted = self.belief[sequence].mT
        elif is_shared(edge):
            predicted = predict(self.belief.T, mapped(lambda x: x[..., None], edge)).T[sequence].mT
        else:
            at_every_step = jax.vmap(lambda belief, x: predict(belief, with_values(edge, x)))
            predicted = at_every_step(self.belief[sequence].mT, values_of(edge))
        fresh = (self.belief == -jnp.inf).all(1)[sequence][:, None]
        start = chain.start[:, None] if chain.start.ndim == 1 else chain.start
        return chain._replace(start=jnp.where(fresh, start, predicted), stop=None)


def beliefs(model: Any, batch: Batch) -> tuple[Float[Array, "T K B"], Array]:
    """The log filtered distribution over the chain's own states."""
    forward = _log_space.forward(model.potentials(batch).lanes(ending=False))
    return forward.log_alpha, forward.log_scale


def observations(
    model: Any, batch: Any, seed: Seed, n: int
) -> tuple[Float[Array, "T n D B"], Array]:
    """Joint draws of whatever is missing."""
    _, cases, scales = _queries.samples_with_cases(model, batch, seed, n)
    return _emitted(model, batch, batch.observed, cases, seed), scales


def replicates(model: Any, batch: Any, seed: Seed, n: int) -> tuple[tuple[Array, Array], Array]:
    """Paths `[T, n, B]`, and fresh observations `[T, n, D, B]` from their states."""
    paths, cases, scales = _queries.samples_with_cases(model, batch, seed, n)
    blank = batch.observed._replace(values=jnp.full_like(batch.observed.values, jnp.nan))
    return (paths, _emitted(model, batch, blank, cases, seed)), scales


replicates.slow_to_compile = True  # type: ignore[attr-defined]


def _emitted(
    model: Any, batch: Batch, given: Observed, paths: Array, seed: Seed
) -> Float[Array, "T n D B"]:
    """For each of the paths of the emission's cases, a draw of whatever is missing in `given`."""
    keys = jax.random.split(jax.random.wrap_key_data(~seed, impl="threefry2x32"), paths.shape[1])
    draw = jax.vmap(emitted, (None, None, None, 1, 0), 1)
    return draw(model.emission, given, batch.steps.first, paths, keys)


def expectations(model: Any, batch: Any, seed: Seed, n: int) -> tuple[PyTree, Array]:
    """Of whatever is missing: over `n` sampled paths or, with 0, over each step's marginals."""
    emission = model.emission

    def fill(step: Observed, shares: Float[Array, " K"]) -> tuple[Array, PyTree]:
        each = state_means(emission, step)
        mean = jax.tree.map(lambda x: jnp.where(shares > 0, x.T * shares, 0).sum(-1).T, each)
        return emission.typical_value(mean), mean

    def given(shares: Float[Array, "T K B"]) -> PyTree:
        return completed(emission, batch.observed, batch.steps.first, fill, shares)

    chain = model.potentials(batch)
    expected = _smoothing.expectations(chain.lanes())
    shares, scales = chain.sum_by_case(expected.node), expected.log_scale
    if not n:
        return given(shares), scales
    paths = _queries.samples_with_cases(model, batch, seed, n)[1]
    each = jax.vmap(given, 1)(jax.nn.one_hot(paths, shares.shape[1], axis=2))
    return jax.tree.map(lambda x: x.mean(0), each), scales


def case_shares(model: Any, batch: Any) -> tuple[tuple[Array, Array], Array]:
    """The marginals of the emission's cases, and those of the states."""
    chain = model.potentials(batch)
    expected = _smoothing.expectations(chain.lanes())
    shares = chain.sum_by_case(expected.node), chain.sum_substates(expected.node)
    return shares, expected.log_scale


def histories(model: Any, batch: Any, seed: Seed, n: int) -> tuple[tuple[Array, Observed], Array]:
    """Sampled cases `[T, n, B]`, and each step's values and inputs along them."""
    emission = model.emission
    _, cases, scales = _queries.samples_with_cases(model, batch, seed, n)

    def fill(step: Observed, case: Array, key: Array) -> tuple[Array, Observed]:
        drawn = step_sample(emission, key, case, step.inputs, step.values)
        return drawn, Observed(jnp.where(jnp.isnan(step.values), drawn, step.values), step.by_step)

    def along(path: Array, key: Array) -> Observed:
        keys = jax.random.split(key, path.shape)
        return completed(emission, batch.observed, batch.steps.first, fill, path, keys)

    keys = jax.random.split(jax.random.wrap_key_data(~seed, impl="threefry2x32"), n)
    return (cases, jax.vmap(along, (1, 0), 1)(cases, keys)), scales


def predictive_cdfs(model: Any, batch: Any) -> tuple[Float[Array, "T 2 D B"], Array]:
    """The probability, given the past, of a value below each observed one, and of none above."""
    log_shares, scales = _queries.predicted(model, batch)
    chain = model.potentials(batch)
    shares = chain.sum_by_case(jnp.exp(log_shares))
    # That there is a reading at all rules out a silent state, and one whose entry is timed exactly.
    exact = getattr(model.transitions, "exact_codes", None) or ()
    if unseen := (*model.emission.silent_states(), *exact):
        seen = ~np.isin(np.arange(shares.shape[1]), unseen)[:, None]
        is_reading = (seen * chain.sum_by_case(1.0 * (chain.node > -jnp.inf))).any(1, keepdims=True)
        shares = seen * shares / jnp.where(is_reading, (seen * shares).sum(1, keepdims=True), 0)

    def mixed(step: Observed, shares: Float[Array, " K"]) -> Array:
        each = state_cdfs(model.emission, step)
        return (each.T * shares).sum(-1).T

    return across(mixed, batch.observed, shares), scales


def pooled_samples(
    chains: PackedChains, query: Callable, n: int, rng: np.random.Generator, width: int = 1
) -> PyTree:
    """The query's `n` samples, `[n, N, ...]`, shared out among the draws of the parameters."""
    count = chains.draws or 1
    per_draw = 1 << max(n // count, 1).bit_length() - 1
    size = min(per_draw, max(2**24 // (chains.layout.cells * width), 1), 1024)
    jobs = -(-n // size)
    draws = rng.permutation(count)[np.arange(jobs) % count]
    seeds, parts = rng.integers(2**32, size=(jobs, 2), dtype=np.uint32), []
    for _, (values, scales) in chains.run(
        query, draws=draws, seeds=seeds, n=size, width=size * width
    ):
        chains.require_possible(scales)
        parts.append(values)

    def joined(*chunks: np.ndarray) -> np.ndarray:
        stacked = np.moveaxis(np.concatenate(chunks), 2, 0)
        samples = stacked.reshape(size * jobs, *stacked.shape[2:])[:n]
        is_path = samples.dtype.kind == "i"
        return samples if is_path else samples + chains.origin

    return jax.tree.map(joined, *parts)


def expected_values(
    chains: PackedChains, emission: Any, paths: int, seed: int
) -> Float[np.ndarray, "N D"]:
    """The expectation of each step over the draws; for a symbol, the most probable one."""
    count, total = chains.draws or 1, None
    seeds = np.random.default_rng(seed).integers(2**32, size=(count, 2), dtype=np.uint32)
    n = -(-paths // count)
    for _, (means, scales) in chains.run(expectations, seeds=seeds, n=n, width=max(n, 1)):
        chains.require_possible(scales)
        part = jax.tree.map(lambda x: x.sum(0, dtype=float) / count, means)
        total = part if total is None else jax.tree.map(np.add, total, part)
    rows = np.asarray(jax.vmap(emission.typical_value)(total))
    return require_finite(rows, emission) + chains.origin
