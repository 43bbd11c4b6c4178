"""The Markov chain that has given marginals, and otherwise switches as seldom as it can.

From one step to the next, the probability that a state loses goes to the states that gain. That is
the maximal coupling of the two marginals. Besides, each two states exchange `churn` times the
geometric mean of what they keep, as they would under a constant odds ratio, but never more than
independent steps would. That adds the switches that the evidence does not show, and changes no
marginal.
"""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import brentq

from seqppl.calibration._folds import Folds
from seqppl.chain._lanes import Potentials
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch, clamped, require_room
from seqppl.parameters._precision import as_working_dtype
from seqppl.posterior._chains import PackedChains

_CHURNS = 1e-7, 10.0  # From a chain that hardly ever switches unseen to independent steps.
_MOST_PAIRS = 4096  # Of successive labels, for the mean exchange.


class Support(NamedTuple):
    """The first states, the transitions and the last states that are possible."""

    starts: Bool[np.ndarray, " K"]
    moves: Bool[np.ndarray, "K K"]
    ends: Bool[np.ndarray, " K"]


def log_transitions(
    xp: Any,
    before: Float[Any, "*T K B"],
    after: Float[Any, "*T K B"],
    churn: Any,
    allowed: Bool[Any, "K K"],
) -> Float[Any, "*T K K B"]:
    """Between two marginals with no zeros. `xp` is NumPy or its counterpart in JAX."""
    kept, same = xp.minimum(before, after), xp.eye(len(allowed), dtype=bool)[..., None]
    arriving = (after - kept) / xp.maximum((after - kept).sum(-2, keepdims=True), 1e-30)
    moved = (before - kept)[..., :, None, :] * arriving[..., None, :, :]
    products = kept[..., :, None, :] * kept[..., None, :, :]
    exchanged = xp.where(same, 0, products * _exchange_rate(xp, products, churn))
    staying = xp.maximum(kept - exchanged.sum(-2), kept**2)
    pairs = xp.where(same, staying[..., None, :], moved + exchanged)
    return xp.where(allowed[..., None], xp.log(pairs / before[..., None, :]), -np.inf)


class _Coupled(NamedTuple):
    """The batch's inputs are the marginals, and flags for the states that are possible."""

    churn: Float[Array, ""]
    support: Support

    def potentials(self, batch: Batch) -> Potentials:
        (marginals, possible), (starts, moves, ends) = batch.inputs, self.support
        require_room(batch.steps, len(moves), each=len(moves))
        edge = log_transitions(jnp, jnp.roll(marginals, 1, 0), marginals, self.churn, moves)
        start, node, stop = (
            jnp.where(x, 0, -jnp.inf).astype(marginals.dtype) for x in (starts, possible, ends)
        )
        chain = Potentials(start[:, None] + jnp.log(marginals), node, edge, stop, batch.steps)
        return clamped(chain, batch.labels)


def coupled_chains(
    data: Sequences,
    marginals: Float[np.ndarray, "N K"],
    churn: float,
    support: Support,
    possible: Bool[np.ndarray, "N K"],
) -> PackedChains:
    """The chain is conditioned on keeping to the `support`, and to the `possible` states."""
    layout, states = data.layout, marginals.shape[1]
    inputs = layout.pack(marginals.astype(float), 1 / states), layout.pack(possible, True)
    model = _Coupled(as_working_dtype(churn), support)
    return PackedChains(model, Batch(None, None, layout.steps, inputs=inputs), (), data, states)


def fitted_churn(marginals: Float[np.ndarray, "N K"], folds: Folds) -> float:
    """That with which successive labels are expected to differ as often as they do."""
    rows, sequence = np.flatnonzero(folds.scored), folds.layout.sequence
    same = sequence[rows[:-1]] == sequence[rows[1:]]
    first, second = rows[:-1][same], rows[1:][same]
    if not len(first):
        return _CHURNS[1]
    before, after, weights = marginals[first], marginals[second], folds.weights[first]
    kept = np.minimum(before, after).astype(float)
    differ = folds.labels[first] != folds.labels[second]
    unexplained = weights @ (differ - (1 - kept.sum(1))) / weights.sum()
    some = slice(None, None, -(-len(first) // _MOST_PAIRS))
    one, other = np.triu_indices(kept.shape[1], 1)
    products, gaps = kept[some, one] * kept[some, other], (second - first)[some, None]

    def excess(log_churn: float) -> float:
        mixed = 1 - (1 - _exchange_rate(np, products, np.exp(log_churn))) ** gaps
        return np.average(2 * (products * mixed).sum(1), weights=weights[some]) - unexplained

    low, high = np.log(max(_CHURNS[0], 0.1 / (second - first).sum())), np.log(_CHURNS[1])
    if excess(low) >= 0 or excess(high) <= 0:
        return float(np.exp(low if excess(low) >= 0 else high))
    return float(np.exp(brentq(excess, low, high, xtol=0.01)))


def _exchange_rate(xp: Any, products: Any, churn: Any) -> Any:
    """The share of the exchange between two states that independent steps would have."""
    return churn / xp.sqrt(products + churn**2)
