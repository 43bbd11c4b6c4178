"""A mixture's potentials and statistics, from those that each component gives of the same batch."""

from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, PyTree

from seqppl.chain._lanes import Potentials, Steps
from seqppl.chain._numerics import sum_steps
from seqppl.chain._smoothing import Expectations
from seqppl.models._batch import Batch, clamped
from seqppl.models.mixtures import _chain
from seqppl.transitions._lanes import ChainInputs


def transition_potentials(
    model: Any, inputs: ChainInputs | None, steps: Steps | None
) -> tuple[Array, Any, Array | None]:
    pieces = [
        _chain.Piece._make([*x.transition_potentials(own, steps), x.substates_per_state()])
        for x, own in zip(model._components, model.transitions.own_inputs(inputs)[0], strict=True)
    ]
    return _chain.joined(pieces, _log_membership(model, inputs), model._pattern)


def potentials(model: Any, batch: Batch) -> Potentials:
    chains, scored = [], _scored(batch)
    for component, own in _with_batches(model, batch):
        chain = component.potentials(own)
        if scored is not None:
            blind = clamped(chain._replace(node=jnp.zeros_like(chain.node)), own.labels)
            chain = chain._replace(node=jnp.where(scored, chain.node, blind.node))
        chains.append(chain)
    return _chain.joined_chains(chains, _log_membership(model, batch.inputs), model._pattern)


def statistics(model: Any, batch: Batch, expected: Expectations) -> list[PyTree]:
    """The expected number of sequences in each component, and then each component's own."""
    each, first, scored = _with_batches(model, batch), batch.steps.first, _scored(batch)
    pieces = [_chain.piece_of(x.potentials(own._replace(observed=None))) for x, own in each]
    shares = _chain.split(expected, pieces, model._pattern is not None, first)
    sums = [jnp.stack([sum_steps(jnp.where(first, share.node.sum(1), 0)) for share in shares])]
    for (component, own), share in zip(each, shares, strict=True):
        found = component.statistics(own, share)
        if scored is not None:
            emitting = share._replace(node=jnp.where(scored, share.node, 0))
            found |= {"emission": component.statistics(own, emitting)["emission"]}
        sums.append(found)
    return sums


def _scored(batch: Batch) -> Bool[Array, "T 1 B"] | None:
    """The steps whose observations count, if the components' lags differ."""
    scored = batch.observed and batch.observed.by_step.scored
    return None if scored is None else scored[:, None]


def _log_membership(model: Any, inputs: ChainInputs | None) -> Array:
    if (own := model.transitions.own_inputs(inputs)[1]) is None:
        return model.initial_part.potentials(None)
    return jax.vmap(jax.vmap(model.initial_part.potentials, -1, -1))(own)


def _with_batches(model: Any, batch: Batch) -> list[tuple[Any, Batch]]:
    """Each component, with the batch as it reads it. Labels become masks of its own states."""
    observed = batch.observed and model.emission.by_component(batch.observed)
    inputs, labels, batches = model.transitions.own_inputs(batch.inputs)[0], batch.labels, []
    if labels is not None and labels.ndim == 2:
        codes = labels[:, None]
        labels = (codes < 0) | (codes == jnp.arange(model.spans[-1].stop)[:, None])
    for c, span in enumerate(model.spans):
        own = batch._replace(observed=observed and observed[c], inputs=inputs[c])
        batches.append(own if labels is None else own._replace(labels=labels[:, span]))
    return list(zip(model._components, batches, strict=True))
