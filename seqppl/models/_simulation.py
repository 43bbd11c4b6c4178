"""Sequences drawn from a model."""

from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame, name_array
from seqppl.emissions._emission import emitted
from seqppl.models._batch import Batch
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import compiled_form
from seqppl.posterior import _queries
from seqppl.posterior._chains import Chains
from seqppl.posterior._mixture import Mixture
from seqppl.runtime._arguments import whole_number, within_machine, within_memory
from seqppl.transitions._probabilities import draw_lengths

if TYPE_CHECKING:
    from seqppl.models._hmm import HMM


def checked_lengths(length: Any, sequences: int | None) -> Int[np.ndarray, " S"]:
    if np.ndim(length) == 0:
        length = whole_number("length", length, 0)
        _require_room(sequences or 1, length * (sequences or 1))
        return np.full(sequences or 1, length)
    if sequences not in (None, len(length)):
        raise ValueError(f"There are {len(length)} lengths for {sequences} sequences.")
    lengths = [whole_number("Each length", x, 0) for x in length]
    _require_room(len(lengths), sum(lengths))
    return np.array(lengths, int)


def _require_room(sequences: int, steps: int, each: int = 0) -> None:
    within_machine("simulate", 128 * sequences + steps * max(each, 16))


def blank(
    model: "HMM", length: Any, sequences: int | None, inputs: Any, rng: np.random.Generator
) -> Sequences:
    """The sequences to draw, with nothing observed."""
    if inputs is not None:
        if length is not None or sequences is not None:
            raise ValueError("The inputs say how long the sequences are. Give them or a length.")
        given = Sequences(inputs=[inputs]) if is_frame(inputs) else inputs
        data = given if isinstance(given, Sequences) else Sequences(inputs=given)
    else:
        if model.input_designs():
            raise ValueError("This model reads inputs, so give simulate inputs=, and no length.")
        if length is not None:
            lengths = checked_lengths(length, sequences)
        elif model.final is not None:
            _require_room(sequences or 1, 0)
            lengths = draw_lengths(
                model.initial, np.asarray(model.transition, float), sequences or 1, rng
            )
        else:
            raise ValueError("Give simulate a length: without final, sequences never end.")
        _require_room(len(lengths), int(lengths.sum()), model.num_chain_states())
        data = Sequences(labels=[np.zeros(length, np.int8) for length in lengths])
    return emptied(model, data)


def emptied(model: "HMM", data: Sequences) -> Sequences:
    nothing = np.broadcast_to(np.nan, (data._layout.size, model.emission.num_channels() or 1))
    within_machine("simulate", 4 * nothing.size)
    return data._with(_observations=nothing, _channels=model.emission.channel_names, _labels=None)


def simulate(model: "HMM", data: Sequences, rng: np.random.Generator) -> Sequences:
    """A path is a sample of the posterior given nothing but the inputs and the length."""
    layout, states = data._layout, model._states
    model = model if layout.size else model.matched_to(data)
    model = replace(model, emission=model.emission.with_origins(data))
    model._reading(data)  # Checks the inputs against the weights.
    batch = Batch(None, None, layout.steps, inputs=model._driving(data))
    chains = Chains(
        compiled_form(model), batch, (), data, len(states), depth=model.substates_per_state()
    )
    path = Mixture(chains).sample(1, rng)[:, 0]
    observations = model.emission.draw_observations(path, rng, data)
    drawn = Sequences(layout.split(observations), labels=layout.split(name_array(states)[path]))
    return data._with(_observations=drawn._observations, _labels=drawn._labels)


def replicates(
    chains: Chains, count: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, "n N"], Float[np.ndarray, "n N D"]]:
    """New paths and outcomes for the data's lengths and inputs, `count` times over the draws.

    A tagger's outcome is its path. An autoregression builds on the data's own lags.
    """
    observed = chains.batch.observed
    width = 1 if observed is None else observed.values.shape[1]
    within_memory(f"{count:,} simulations", count * (128 + 2 * chains.layout.size * (1 + width)))
    draws = np.arange(count) % (chains.draws or 1)
    seeds = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    parts = [part for _, part in chains.run(_replicate, draws=draws, own=seeds, width=width)]
    paths, outcomes = jax.tree.map(lambda *chunks: np.concatenate(chunks), *parts)
    return paths, outcomes + chains.origin


def _replicate(model: Any, batch: Batch, seed: UInt32[Array, " 2"]) -> tuple[Array, Array]:
    paths, _ = _queries.samples(model, batch._replace(observed=None, labels=None), seed, 1)
    if batch.observed is None:
        return paths[:, 0], paths
    blank = batch.observed._replace(values=jnp.full_like(batch.observed.values, jnp.nan))
    key = jax.random.wrap_key_data(~seed, impl="threefry2x32")
    return paths[:, 0], emitted(model.emission, blank, batch.steps.first, paths[:, 0], key)
