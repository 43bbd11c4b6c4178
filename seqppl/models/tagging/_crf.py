"""The linear-chain conditional random field, and the maximum-entropy Markov model."""

from typing import ClassVar

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl.chain._lanes import Lanes, Potentials
from seqppl.chain._numerics import normalise, or_zero, sum_steps
from seqppl.chain._smoothing import log_normalizer, log_scales
from seqppl.models._batch import Batch, clamped
from seqppl.models.tagging._tagger import Tagger
from seqppl.runtime._arguments import within_memory


class CRF(Tagger):
    """A linear-chain conditional random field: labels given inputs, normalised over whole paths.

    A path scores the `weight` of each step's features in its state, `transition[i, j]` for each
    move, and `initial` and `final` at its ends. The states come from the labels unless given.

    - `allowed` is "BIO", "BILOU", or `[K, K]` with False for a forbidden move.
    - A sparse feature gets a weight for each label that it occurs with `min_count` times or, with
      `all_weights`, for every label.
    - `transition_inputs` picks features that also score the move into their step: True for all, a
      list of names, or a function of the name.
    - `scorer` is an Equinox network from one step's numbers to K scores. With `whole_sequence` it
      is called as `scorer(inputs[T, ...], real[T])`, where `real` is False on padding.
    - `weight[feature][state]` and the other parameters are starting values, and 0 if left out.

    >>> import seqppl as sp
    >>> sentences = [["the", "dog", "barks"], ["a", "cat"]]
    >>> data = sp.Sequences(inputs=sentences, labels=[["DET", "NOUN", "VERB"], ["DET", "NOUN"]])
    >>> fit = sp.fit_gradient(CRF(), data, l2=0.1)
    >>> fit.infer([["the", "owl"]]).best_path()[0].tolist()
    ['DET', 'NOUN']
    """

    def potentials(self, batch: Batch) -> Potentials:
        return clamped(self._scores(batch), batch.labels)

    def step_log_probs(self, batch: Batch) -> Float[Array, "T B"]:
        free = log_scales(self._scores(batch).lanes())
        return log_scales(self.potentials(batch).lanes()) - or_zero(free)

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        if not batch.shared.complete:
            return _partly_labelled(self._scores(batch), batch)
        assert batch.labels is not None
        lanes = self._scores(batch).lanes()
        # Subtracting step by step keeps the digits that the difference of two totals would lose.
        node = lanes.node - _own_scores(lanes, batch.labels)[:, None]
        return -log_normalizer(lanes._replace(node=node, weights=batch.weights))


class MEMM(Tagger):
    """A maximum-entropy Markov model: each label given the one before and its step's inputs.

    It takes the arguments and the parameters of a `CRF`, but normalises at each step. It is
    faster to fit, and suffers from label bias: later inputs cannot revise an earlier choice.

    >>> import seqppl as sp
    >>> data = sp.Sequences(inputs=[["the", "dog"], ["a", "cat"]], labels=[["DET", "NOUN"]] * 2)
    >>> sp.fit_gradient(MEMM(), data).infer([["the", "owl"]]).best_path()[0].tolist()
    ['DET', 'NOUN']
    """

    _locally_normalised: ClassVar[bool] = True

    def potentials(self, batch: Batch) -> Potentials:
        return clamped(self._normalised(batch), batch.labels)

    def step_log_probs(self, batch: Batch) -> Float[Array, "T B"]:
        return log_scales(self.potentials(batch).lanes())

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        if not batch.shared.complete:
            return log_normalizer(self.potentials(batch).lanes()._replace(weights=batch.weights))
        assert batch.labels is not None
        lanes = self._scores(batch).lanes()
        before = jnp.roll(batch.labels, 1, 0).clip(0)
        if lanes.shared:
            moves = _by_lane(lanes)[jnp.arange(before.shape[1]), before].mT
        else:
            moves = jnp.take_along_axis(lanes.edge, before[:, None, None], 1)[:, 0]
        scores = lanes.node + jnp.where(lanes.steps.first[:, None], 0, moves)
        terms = _picked(normalise(scores.swapaxes(0, 1))[0].swapaxes(0, 1), batch.labels)
        return sum_steps(terms if batch.weights is None else terms * batch.weights)

    def _normalised(self, batch: Batch) -> Potentials:
        lanes = self._scores(batch).lanes()
        within_memory("Scoring every move of every step", 4 * lanes.node.size * len(self.initial))
        edge = lanes.node[:, None] + (lanes.edge[..., None] if lanes.shared else lanes.edge)
        edge = jnp.moveaxis(normalise(jnp.moveaxis(edge, 2, 0))[0], 0, 2)
        opening = normalise(lanes.node.swapaxes(0, 1))[0].swapaxes(0, 1)
        node = jnp.where(lanes.steps.first[:, None], opening, 0)
        return Potentials(jnp.zeros_like(self.initial), node, edge, None, lanes.steps)


def _partly_labelled(free: Potentials, batch: Batch) -> Float[Array, ""]:
    """log Z with the known labels clamped, less the free log Z."""
    free = free._replace(node=free.node - lax.stop_gradient(free.node).max(1, keepdims=True))
    known, every = (
        log_normalizer(x.lanes()._replace(weights=batch.weights))
        for x in (clamped(free, batch.labels), free)
    )
    return known - every


def _own_scores(lanes: Lanes, labels: Int[Array, "T B"]) -> Float[Array, "T B"]:
    """What each step adds to the score of the labelled path."""
    t, lane = jnp.arange(len(labels))[:, None], jnp.arange(labels.shape[1])
    before, after = jnp.roll(labels, 1, 0).clip(0), labels.clip(0)
    moves = (
        _by_lane(lanes)[lane, before, after] if lanes.shared else lanes.edge[t, before, after, lane]
    )
    return _picked(lanes.node, labels) + jnp.where(lanes.steps.first, 0, moves)


def _by_lane(lanes: Lanes) -> Float[Array, "B K K"]:
    """A copy of the edge for each lane, so that its gradient is many short sums, not one long."""
    return jnp.broadcast_to(lanes.edge, (lanes.node.shape[2], *lanes.edge.shape))


def _picked(scores: Float[Array, "T K B"], labels: Int[Array, "T B"]) -> Float[Array, "T B"]:
    return jnp.where(labels[:, None] == jnp.arange(scores.shape[1])[:, None], scores, 0).sum(1)
