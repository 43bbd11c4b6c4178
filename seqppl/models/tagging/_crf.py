"""The linear-chain conditional random field, and the maximum-entropy Markov model."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from seqppl.chain._lanes import Lanes, Potentials
from seqppl.chain._numerics import normalise, sum_steps
from seqppl.chain._smoothing import log_normalizer, log_scales
from seqppl.models._batch import Batch, clamped
from seqppl.models.tagging._history import labelled_rows, over_histories, with_history
from seqppl.models.tagging._tagger import Tagger
from seqppl.runtime._arguments import within_memory


class CRF(Tagger):
    """A linear-chain conditional random field: labels given inputs, normalised over whole paths.

    A path scores the `weight` of each step's features in its state, `transition[i, j]` where j
    follows i, and `initial` and `final` at its ends. The states come from the labels unless given.

    - With `order=2`, each three labels in a row add `history[i, j, k]`, and likewise for more.
    - `allowed` is a tagging scheme ("BIO", "IOB1", "IOE1", "IOE2", "BILOU", "BMES" or "IO"), or
      `[K, K]` with False for a forbidden transition.
    - A sparse feature gets a weight for each label that it occurs with `min_count` times or, with
      `all_weights`, for every label. A positive `min_total` is CRFsuite's cutoff instead, on the
      sum of the feature's values.
    - `inputs` is a formula, whose columns are then the features in place of the data's own.
    - `transition_inputs` picks features that also score the transition into their step: True for
      all, a list of names, a function of the name, or a formula.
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
        return clamped(self._with_history(self._scores(batch)), batch.labels)

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        if not batch.shared.fully_labelled:
            return super().batch_log_prob(batch)
        assert batch.labels is not None
        chain = self._scores(batch)
        lanes = chain.lanes()
        # Subtracting step by step keeps the digits that the difference of two totals would lose.
        own = _labelled_path_scores(lanes, batch.labels)
        if self.history is not None:
            own += _at_labels(labelled_rows(self.history, batch.labels, batch.steps), batch.labels)
            lanes = self._with_history(chain).lanes()
        return -log_normalizer(
            lanes._replace(node=lanes.node - own[:, None], weights=batch.weights)
        )

    def _with_history(self, chain: Potentials) -> Potentials:
        if (memory := self.histories()) is None:
            return chain
        return over_histories(memory, chain, with_history(jnp.asarray(chain.edge), self.history))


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
        """The potentials are normalised already, so there is no log Z to subtract."""
        return log_scales(self.potentials(batch).lanes())

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        if not batch.shared.fully_labelled:
            return log_normalizer(self.potentials(batch).lanes()._replace(weights=batch.weights))
        # With every label known, each step needs only the transitions out of the label before.
        assert batch.labels is not None
        lanes = self._scores(batch).lanes()
        before = jnp.roll(batch.labels, 1, 0).clip(0)
        if lanes.shared:
            edges = _edge_per_lane(lanes)[jnp.arange(before.shape[1]), before].mT
        else:
            edges = jnp.take_along_axis(_edge(lanes), before[:, None, None], 1)[:, 0]
        if self.history is not None:
            edges += labelled_rows(self.history, batch.labels, batch.steps)
        scores = lanes.node + jnp.where(lanes.steps.first[:, None], 0, edges)
        terms = _at_labels(normalise(scores.swapaxes(0, 1))[0].swapaxes(0, 1), batch.labels)
        return sum_steps(terms if batch.weights is None else terms * batch.weights)

    def _normalised(self, batch: Batch) -> Potentials:
        """log p(label | previous label, inputs) on the edges, and at a first step on the node."""
        lanes = self._scores(batch).lanes()
        within_memory("Scoring every move of every step", 4 * lanes.node.size * len(self.initial))
        edge = lanes.node[:, None] + (_edge(lanes)[..., None] if lanes.shared else _edge(lanes))
        edge = edge if self.history is None else with_history(edge, self.history)
        edge = jnp.moveaxis(normalise(jnp.moveaxis(edge, -2, 0))[0], 0, -2)
        first = normalise(lanes.node.swapaxes(0, 1))[0].swapaxes(0, 1)
        node = jnp.where(lanes.steps.first[:, None], first, 0)
        chain = Potentials(jnp.zeros_like(self.initial), node, edge, None, lanes.steps)
        return over_histories(memory, chain, edge) if (memory := self.histories()) else chain


def _labelled_path_scores(lanes: Lanes, labels: Int[Array, "T B"]) -> Float[Array, "T B"]:
    """What each step adds to the score of the labelled path."""
    t, lane = jnp.arange(len(labels))[:, None], jnp.arange(labels.shape[1])
    before, after = jnp.roll(labels, 1, 0).clip(0), labels.clip(0)
    edges = (
        _edge_per_lane(lanes)[lane, before, after]
        if lanes.shared
        else _edge(lanes)[t, before, after, lane]
    )
    return _at_labels(lanes.node, labels) + jnp.where(lanes.steps.first, 0, edges)


def _edge(lanes: Lanes) -> Float[Array, "K K"] | Float[Array, "T K K B"]:
    """A tagger's edge is always a plain array."""
    return jnp.asarray(lanes.edge)


def _edge_per_lane(lanes: Lanes) -> Float[Array, "B K K"]:
    """A copy for each lane, so that the gradient is many short sums, which round less than one."""
    return jnp.broadcast_to(_edge(lanes), (lanes.node.shape[2], *_edge(lanes).shape))


def _at_labels(scores: Float[Array, "T K B"], labels: Int[Array, "T B"]) -> Float[Array, "T B"]:
    return jnp.where(labels[:, None] == jnp.arange(scores.shape[1])[:, None], scores, 0).sum(1)
