"""The engine's recursions as queries: functions of a model and a batch, with results in lanes.

Results are about the model's states, with any substates summed out. Most queries also return the
forward pass's log scales, which are `-inf` from where the data becomes impossible.
"""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, UInt32

from seqppl.chain import _log_space, _paths, _patterns, _smoothing, _viterbi
from seqppl.chain._edges import (
    at_target,
    best_source,
    dense,
    mapped,
    pair_axes,
    values_of,
    with_values,
)
from seqppl.chain._lanes import Potentials, at
from seqppl.chain._numerics import normalise
from seqppl.chain._sparse import Sparse


class Model(Protocol):
    def potentials(self, batch: Any) -> Potentials: ...


def log_scales(model: Model, batch: Any) -> Array:
    return _smoothing.log_scales(model.potentials(batch).lanes())


def log_terms(model: Any, batch: Any) -> Array:
    """Terms that sum, over each sequence, to its log-likelihood."""
    return model.step_log_probs(batch)


def emission_scores(model: Model, batch: Any) -> Float[Array, "T K B"]:
    """The node potentials without any labels. A state has the greatest of its substates'.

    A model whose potentials move these scores elsewhere, as a tagger's may, has `node_scores`.
    """
    batch = batch._replace(labels=None)
    chain = model.potentials(batch)
    node = model.node_scores(batch) if hasattr(model, "node_scores") else chain.node
    return node.reshape(len(node), chain.node.shape[1] // chain.substates, -1, node.shape[2]).max(2)


def marginals(model: Model, batch: Any) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    expected = _smoothing.expectations(chain.lanes())
    return chain.sum_substates(expected.node), expected.log_scale


def filtered(model: Model, batch: Any) -> tuple[Array, Array]:
    # An MEMM builds the end into its last transition, so no model is told which step is the last.
    endless = batch._replace(steps=batch.steps._replace(last=~batch.steps.real))
    chain = model.potentials(endless)._replace(steps=batch.steps)
    beliefs, scales = _smoothing.filtered(chain.lanes(ending=False))
    return chain.sum_substates(beliefs), scales


def predicted(model: Model, batch: Any) -> tuple[Array, Array]:
    """log P(each of the chain's own states | the observations before that step)."""
    lanes = model.potentials(batch).lanes(ending=False)
    blind = model.potentials(batch._replace(observed=None)).lanes(ending=False)
    forward = _log_space.forward(lanes)
    prior = _log_space.predictions(forward)
    return normalise((prior + blind.node).swapaxes(0, 1))[0].swapaxes(0, 1), forward.log_scale


def one_step_ahead(model: Any, batch: Any) -> tuple[Array, Array]:
    """P(each state | the steps before), for a chain of any origin."""
    chain = blind = model.potentials(batch)
    if getattr(model, "has_exact_times", False):  # Its edges know of the step that they lead to.
        blind = model.potentials(batch._replace(observed=None, labels=None))
    forward = _log_space.forward(chain.lanes(ending=False))
    lanes = blind._replace(node=jnp.zeros_like(chain.node)).lanes(ending=False)
    prior = _log_space.predictions(forward._replace(lanes=lanes)) + lanes.node
    shares = jnp.exp(normalise(prior.swapaxes(0, 1))[0].swapaxes(0, 1))
    return chain.sum_substates(shares), forward.log_scale


def first_visit(model: Model, batch: Any, state: Int[Array, ""]) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    return _paths.first_visit(chain.lanes(), chain.state_of_substate() == state)


def entropies(model: Model, batch: Any) -> tuple[Array, Array]:
    return _paths.entropies(model.potentials(batch).lanes())


def best_path(model: Model, batch: Any) -> Array:
    chain = model.potentials(batch)
    narrow = np.min_scalar_type(-chain.node.shape[1])  # Narrow integers unpack faster.
    return (_viterbi.viterbi(chain.lanes()) // chain.substates).astype(narrow)


def best_paths(model: Model, batch: Any, k: int) -> Array:
    chain = model.potentials(batch)
    paths, exists = _viterbi.k_best(chain.lanes(), k)
    return jnp.where(exists, paths // chain.substates, -1)


def samples(model: Model, batch: Any, seed: UInt32[Array, " 2"], n: int) -> tuple[Array, Array]:
    paths, _, scales = samples_with_cases(model, batch, seed, n)
    return paths, scales


def samples_with_cases(
    model: Model, batch: Any, seed: UInt32[Array, " 2"], n: int
) -> tuple[Array, Array, Array]:
    """Paths of states, the same as paths of the emission's cases, and the log scales."""
    chain = model.potentials(batch)
    forward = _smoothing.log_forward(chain.lanes())
    paths = _paths.sample(forward, jax.random.wrap_key_data(seed, impl="threefry2x32"), n)
    return paths // chain.substates, chain.cases_of(paths), forward.log_scale


def path_terms(model: Model, batch: Any, paths: Int[Array, "T N B"]) -> tuple[Array, Array]:
    """Terms that sum, over each sequence, to the log-probability of its part of each path."""
    chain = model.potentials(batch)
    scales = _smoothing.log_scales(chain.lanes())
    scores = chain.state_path_scores(paths)
    return jnp.where(paths < 0, -jnp.inf, scores - scales[:, None]), scales


def summed_path_terms(model: Model, batch: Any, paths: Int[Array, "T N B"]) -> tuple[Array, Array]:
    """`path_terms` where the substates are hidden: a forward pass sums over them."""
    chain = model.potentials(batch)
    scales = _log_space.forward(chain.lanes()).log_scale

    def along(path: Int[Array, "T B"]) -> Float[Array, "T B"]:
        node = jnp.where(path[:, None] == chain.state_of_substate()[:, None], chain.node, -jnp.inf)
        return _log_space.forward(chain._replace(node=node).lanes()).log_scale - scales

    return jax.vmap(along, 1, 1)(paths), scales


def pair_marginals(model: Model, batch: Any) -> tuple[Array, Array]:
    """Of the transition into each step."""
    chain = model.potentials(batch)
    lanes = chain.lanes()
    if chain.substates == 1:
        lanes = lanes._replace(edge=lanes.edges_by_step(), edge_index=None)
        expected = _smoothing.expectations(lanes)
        return dense(with_values(lanes.edge, expected.edge), 1, fill=0), expected.log_scale
    # Summed step by step, as the substates' pairs would not fit in memory.
    forward = _log_space.forward(lanes)
    smoothed = jnp.where(lanes.steps.first[:, None], 0, forward.smooth()[0])

    def step(_: None, t: Array) -> tuple[None, Array]:
        later = at_target(lanes.edge, at(smoothed, t))
        pairs = mapped(lambda x: jnp.exp(x) * later, forward.backward_kernel(t - 1))
        return None, chain.sum_pairs(pairs)

    return lanes.scan(step, None)[1], forward.log_scale


def rewarded_path(model: Model, batch: Any, reward: Float[Array, "T K B"]) -> Array:
    """The path with the greatest log-probability plus reward."""
    chain = model.potentials(batch)
    lanes = chain.lanes()
    return (
        _viterbi.viterbi(lanes._replace(node=lanes.node + chain.repeat_substates(reward)))
        // chain.substates
    )


def possible_states(model: Model, batch: Any) -> Bool[Array, "T K B"]:
    """The chain's states that nothing at their own step rules out."""
    lanes = model.potentials(batch).lanes()
    possible = lanes.node > -jnp.inf
    if not lanes.by_step:
        return possible
    if not isinstance(lanes.edge, Sparse):
        return possible & (lanes.edge > -jnp.inf).any(1)
    entered = jax.vmap(lambda x: best_source(with_values(lanes.edge, x))[0])(lanes.edge.values)
    return possible & ((entered > -jnp.inf) | lanes.steps.first[:, None])


def possible_transitions(model: Model, batch: Any) -> Bool[Array, "1 2 *pairs 1"]:
    """Those among the chain's states that are possible at some step, and those at every step.

    For a sparse edge, the flags are those of its `listed_transitions`.
    """
    chain = model.potentials(batch)
    lanes = chain.lanes()
    ever = always = values_of(lanes.edge) > -jnp.inf
    if not lanes.shared:
        possible = values_of(lanes.edges_by_step()) > -jnp.inf
        first = jnp.expand_dims(lanes.steps.first, pair_axes(lanes.edge, 1))
        ever, always = (possible & ~first).any((0, -1)), (possible | first).all((0, -1))
    if chain.histories is not None:
        always &= ~at_target(lanes.edge, _impossible_histories(chain).any((0, 2)))
    return jnp.stack([ever, always])[None, ..., None]


def possible_transitions_by_step(model: Model, batch: Any) -> Bool[Array, "T *pairs B"]:
    chain = model.potentials(batch)
    possible = values_of(chain.lanes().edges_by_step()) > -jnp.inf
    if chain.histories is None:
        return possible
    barred = jax.vmap(lambda x: at_target(chain.edge, x))(_impossible_histories(chain))
    return possible & ~(barred if barred.ndim == possible.ndim else barred[:, None])


def _impossible_histories(chain: Potentials) -> Bool[Array, "T K B"]:
    """Substates that the observation rules out, though not their state. This bars a transition."""
    possible = chain.node > -jnp.inf
    of_state = chain.repeat_substates(chain.sum_substates(possible) > 0)
    return of_state & ~possible & ~chain.steps.first[:, None]


def listed_transitions(model: Model, batch: Any) -> Int[Array, "1 2 E 1"]:
    """The sources and the targets of a sparse edge."""
    edge = model.potentials(batch).edge
    assert isinstance(edge, Sparse)
    return jnp.stack([edge.pattern.source, edge.pattern.target])[None, ..., None]


def stays_within(model: Model, batch: Any, allowed: Bool[Array, "T M K B"]) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    return _patterns.stays_within(chain.lanes(), chain.repeat_substates(allowed, 2))


def recent_entries(
    model: Model, batch: Any, *onsets: Bool[Array, " K"], steps: int
) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    sets = chain.repeat_substates(jnp.stack(onsets), 1)
    return _patterns.recent_entries(chain.lanes(), sets, steps)


def segment_counts(
    model: Model, batch: Any, kind_of: Int[Array, " K"], *onsets: Bool[Array, " K"], bins: int
) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    kind_of, sets = chain.repeat_substates(kind_of, 0), chain.repeat_substates(jnp.stack(onsets), 1)
    return _patterns.segment_counts(chain.lanes(), kind_of, sets, bins)


def discounted_marginals(
    model: Model, batch: Any, price: Float[Array, " K"]
) -> tuple[Array, Array]:
    chain = model.potentials(batch)
    discounted, scales = _patterns.discounted_marginals(
        chain.lanes(), chain.repeat_substates(price, 0)
    )
    return chain.sum_substates(discounted), scales


SMALL_RESULTS = (
    log_scales,
    log_terms,
    best_path,
    entropies,
    first_visit,
    possible_transitions,
    listed_transitions,
)
"""The queries whose results do not grow with steps times states."""

IN_BLOCKS: dict[Any, bool] = dict.fromkeys([log_scales, log_terms, marginals, filtered], False)
"""The queries that take a folded batch, and whether each is about the best path."""
IN_BLOCKS[best_path] = True
