"""The smallest repair: divide the scores by one temperature, and keep the source's own chain."""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.calibration._folds import Folds
from seqppl.chain._edges import mapped
from seqppl.chain._lanes import Potentials
from seqppl.models._batch import Batch, clamped
from seqppl.parameters._precision import as_working_dtype
from seqppl.posterior._chains import PackedChains

_LOWEST_SCORE = -30.0  # A classifier's probability of 0 means only that it saw no such example.
_HOTTEST = 20  # As a power of 2.


@dataclass(frozen=True, eq=False)
class Temperature:
    """Divides a model's emission scores by `value`, and all the scores of a tagger.

    A classifier has no chain, so it gets the `shares` and the `transition` matrix of the labels.
    Its probabilities, divided by the shares, then serve as emission scores: a hybrid HMM.
    """

    value: float
    shares: Float[np.ndarray, " K"] | None = None
    transition: Float[np.ndarray, "K K"] | None = None

    @classmethod
    def for_classifier(cls, folds: Folds, without: int | None = None) -> Self:
        """Each row gets one more transition, at the shares. So scattered labels give no memory."""
        labels, weights = folds.labels_without(without), folds.relative_weights
        shares = np.bincount(labels[labels >= 0], weights[labels >= 0], len(folds.states)) + 0.5
        shares, counts = shares / shares.sum(), folds.transition_counts(without)
        counts += shares
        return cls(1.0, shares, counts / counts.sum(1, keepdims=True))

    def at(self, value: float) -> Self:
        return replace(self, value=float(value))

    def chains(self, source: PackedChains) -> PackedChains:
        weight = as_working_dtype(np.full(source.draws or (), 1 / self.value))
        if self.shares is None or self.transition is None:
            whole = getattr(source.model, "conditional", False)
            model: Any = _Tempered(source.model, weight, weight if whole else None)
        else:
            logs = (as_working_dtype(np.log(x)) for x in (self.shares, self.transition))
            model = _Hybrid(weight, *logs)
        settings = {field.name: getattr(source, field.name) for field in fields(PackedChains)}
        return PackedChains(**settings | {"model": model})


class _Tempered(NamedTuple):
    model: Any
    node_weight: Float[Array, ""]
    edge_weight: Float[Array, ""] | None

    def unwrapped(self, batch: Any) -> tuple[Any, Any]:
        return self.model, batch

    def potentials(self, batch: Any) -> Potentials:
        chain = self.model.potentials(batch)
        chain = chain._replace(node=self.node_weight * chain.node)
        if (weight := self.edge_weight) is None:
            return chain
        return chain._replace(
            start=weight * chain.start,
            edge=mapped(lambda x: weight * x, chain.edge),
            stop=None if chain.stop is None else weight * chain.stop,
        )


class _Hybrid(NamedTuple):
    """The batch's inputs are a classifier's log-probabilities."""

    weight: Float[Array, ""]
    log_shares: Float[Array, " K"]
    log_transition: Float[Array, "K K"]

    def potentials(self, batch: Batch) -> Potentials:
        node = self.weight * (jnp.maximum(batch.inputs, _LOWEST_SCORE) - self.log_shares[:, None])
        chain = Potentials(self.log_shares, node, self.log_transition, None, batch.steps)
        return clamped(chain, batch.labels)


def best_temperatures(
    log_losses: Callable[[float], Float[np.ndarray, " folds"]],
) -> tuple[float, Float[np.ndarray, " folds"]]:
    """The temperature of least log loss over all the folds, and for each fold over the others.

    The search goes by factors of 16 while that gains, and then halves its step four times. It needs
    no gradient, so it suits every kind of chain.
    """
    tried = {0.0: log_losses(1.0)}

    def gains(place: float) -> bool:
        if place not in tried and place <= _HOTTEST:
            tried[place] = log_losses(2**place)
        return place in tried and tried[place].sum() < tried[best].sum() * (1 - 1e-6)

    best = 0.0
    while gains(best + 4):
        best += 4
    for size in (2, 1, 0.5, 0.25):
        best = next((x for x in (best + size, best - size) if gains(x)), best)
    places, losses = np.array(list(tried)), np.array(list(tried.values()))
    return 2**best, 2 ** places[(losses.sum(1, keepdims=True) - losses).argmin(0)]
