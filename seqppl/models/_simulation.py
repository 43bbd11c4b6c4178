"""Sequences drawn from a model."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from seqppl.data._arguments import at_own_times
from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame, name_array
from seqppl.emissions._lanes import emitted
from seqppl.models._batch import Batch
from seqppl.models._held import timed_parts
from seqppl.models._needed_inputs import require_inputs
from seqppl.models._starting import require_values
from seqppl.parameters._precision import compiled_form
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import generator, whole_number, within_machine, within_memory
from seqppl.transitions._distribution import is_built_in
from seqppl.transitions._jumps import with_exact_times
from seqppl.transitions._matrix import Matrix
from seqppl.transitions._probabilities import draw_lengths, draw_path

_FEWEST_STATES_WALKED = 64  # With fewer, a compiled forward pass is about as quick as a walk.


def simulate(
    model: Any, length: Any, sequences: int | None, inputs: Any, times: Any, seed: int
) -> Sequences:
    """`HMM.simulate`. A path is a draw from the posterior given only the inputs and the length."""
    require_values(model := model.compacted())
    sequences = None if sequences is None else whole_number("sequences", sequences)
    rng = generator(seed)
    if model.reads_time:
        data = model.as_sequences(given_times(length, sequences, inputs, times))
    elif times is not None:
        raise ValueError("This model is in discrete time. Give simulate a length, and no times.")
    elif inputs is None:
        lengths = _lengths(model, length, sequences, rng)
        data = Sequences(labels=[np.zeros(length, np.int8) for length in lengths])
    elif length is not None or sequences is not None:
        raise ValueError("The inputs say how long the sequences are. Give them or a length.")
    else:
        data = model.as_sequences(given_inputs(inputs))
    require_inputs(model, data := emptied(model, data), emitting=True)
    layout, states = data.layout, model.state_names
    model = (model if layout.size else model.matched_to(data)).with_origins(data)
    path = (_walked_path if _is_large_and_plain(model) else _posterior_path)(model, data, rng)
    if model.has_exact_times:
        data, path = with_exact_times(timed_parts(model), data, path, rng)
        layout = data.layout
    observations = model.emission.draw_observations(path, rng, data)
    drawn = Sequences(layout.split(observations), labels=layout.split(name_array(states)[path]))
    return data._with(_observations=drawn._observations, _labels=drawn._labels)


def _posterior_path(model: Any, data: Sequences, rng: np.random.Generator) -> Int[np.ndarray, " N"]:
    """Serves every chain, at the price of a forward pass over all its transitions."""
    batch = Batch(None, None, data.layout.steps, inputs=model.packed_inputs(data))
    states, substates = len(model.state_names), model.substates_per_state()
    chains = PackedChains(compiled_form(model), batch, (), data, states, substates=substates)
    return ChainMixture(chains).sample(1, rng)[:, 0]


def _is_large_and_plain(model: Any) -> bool:
    """Whether the chain has many states and one constant matrix, and its length tells nothing."""
    if model.writes_chain or len(model.state_names) < _FEWEST_STATES_WALKED:
        return False
    return (
        type(model.transitions) is Matrix
        and model.substates_per_state() == 1
        and not (model.can_end or model.transitions.is_compact or model.initial_part.reads_inputs)
    )


def _walked_path(model: Any, data: Sequences, rng: np.random.Generator) -> Int[np.ndarray, " N"]:
    """Ancestral sampling, which reads only one row of the matrix at each step."""
    start, edge, _ = compiled_form(model).transition_potentials()
    return draw_path(np.exp(start, dtype=float), np.exp(edge, dtype=float), data.layout.step, rng)


def given_inputs(inputs: Any) -> Sequences:
    """From `Sequences`, one sequence's frame, or a list with an entry for each sequence."""
    given = Sequences(inputs=[inputs]) if is_frame(inputs) else inputs
    return given if isinstance(given, Sequences) else Sequences(inputs=given)


def given_times(length: Any, sequences: int | None, inputs: Any, times: Any) -> Sequences:
    """One sequence's times may serve for several `sequences`, or for each one of `inputs`."""
    given = None if inputs is None else at_own_times(given_inputs(inputs))
    times = at_own_times(times) if isinstance(times, Sequences) else times
    if isinstance(times, Sequences) and given is None:
        given, times = times, None
    if length is not None or (times is None and given is None):
        raise ValueError("This model reads time, so give simulate times=, and no length.")
    if given is not None and sequences not in (None, len(given)):
        raise ValueError(f"There are inputs or times for {len(given)} sequences, not {sequences}.")
    if times is None:
        return given  # type: ignore[return-value]
    timed = times if isinstance(times, Sequences) else Sequences(times=times)
    count = sequences or len(timed) if given is None else len(given)
    if len(timed) == 1:
        _require_room(count, count * timed.layout.size)
        timed = timed._only(np.zeros(count, int))
    elif len(timed) != count:
        raise ValueError(f"There are times for {len(timed)} sequences, not {count}.")
    if given is None:
        return timed
    for i in np.flatnonzero(given.lengths != timed.lengths)[:1]:
        raise ValueError(
            f"Sequence {i} has {given.lengths[i]} steps of inputs, but {timed.lengths[i]} times."
        )
    return given._with(_times=timed._times, _frequency=None, _filled=False)


def emptied(model: Any, data: Sequences) -> Sequences:
    """The data's lengths and inputs, with every observation of the model's emission missing."""
    nothing = np.broadcast_to(np.nan, (data.layout.size, model.emission.num_channels() or 1))
    within_machine("simulate", 4 * nothing.size)
    return data._with(_observations=nothing, _channels=model.emission.channel_names, _labels=None)


def _lengths(
    model: Any, length: Any, sequences: int | None, rng: np.random.Generator
) -> Int[np.ndarray, " S"]:
    if model.input_designs():
        raise ValueError("This model reads inputs, so give simulate inputs=, and no length.")
    if length is not None:
        lengths = checked_lengths(length, sequences)
    elif model.can_end:
        lengths = drawn_lengths(model, sequences or 1, rng)
    else:
        raise ValueError("Give simulate a length: without final, sequences never end.")
    _require_room(len(lengths), int(lengths.sum()), model.num_chain_states())
    return lengths


def drawn_lengths(
    model: Any, count: int, rng: np.random.Generator, like: Sequences | None = None
) -> Int[np.ndarray, " count"]:
    """For a model with `final`. If its start reads inputs, it takes those of one sequence."""
    _require_room(count, 0)
    if parts := model.component_parts():
        return _mixed_lengths(model, [child.part for child in parts], count, rng, like)
    matrix = model.transitions.rows_by_state(np.asarray(model.transitions.constant_matrix(), float))
    if model.initial_part.reads_inputs:
        starts = compiled_form(model).transition_potentials(model.packed_inputs(like))[0]
        initial = np.exp(starts[0, :, 0])
    elif is_built_in(model.initial_part):
        initial = model.initial
    else:
        initial = np.exp(compiled_form(model).transition_potentials()[0])
    return draw_lengths(
        np.reshape(initial, (len(model.state_names), -1)).sum(1), matrix, count, rng
    )


def _mixed_lengths(
    model: Any, components: list[Any], count: int, rng: np.random.Generator, like: Sequences | None
) -> Int[np.ndarray, " count"]:
    """Each of a mixture's components has its share of the lengths."""
    part = model.initial_part
    inputs = part.input_encoder.rows(like)[0] if part.reads_inputs else None
    shares = np.exp(compiled_form(part).potentials(inputs), dtype=float)
    each = zip(components, rng.multinomial(count, shares / shares.sum()), strict=True)
    return rng.permutation(np.hstack([drawn_lengths(x, n, rng, like) for x, n in each if n]))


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


def replicates(
    chains: PackedChains, count: int, rng: np.random.Generator
) -> tuple[Int[np.ndarray, "n N"], Float[np.ndarray, "n N D"]]:
    """New paths and outcomes for the data's lengths and inputs, `count` times over the draws.

    A conditional model's outcome is its path. An autoregression builds on the data's own lags.
    """
    observed = chains.batch.observed
    width = 1 if observed is None else observed.values.shape[1]
    within_memory(f"{count:,} simulations", count * (128 + 2 * chains.layout.size * (1 + width)))
    draws = np.arange(count) % (chains.draws or 1)
    seeds = rng.integers(2**32, size=(count, 2), dtype=np.uint32)
    parts = [part for _, part in chains.run(_replicate, draws=draws, seeds=seeds, width=width)]
    paths, outcomes = jax.tree.map(lambda *chunks: np.concatenate(chunks), *parts)
    return paths, outcomes + chains.origin


def _replicate(model: Any, batch: Batch, seed: UInt32[Array, " 2"]) -> tuple[Array, Array]:
    blind = batch._replace(observed=None, labels=None)
    paths, cases, _ = _queries.samples_with_cases(model, blind, seed, 1)
    if model.conditional:
        return paths[:, 0], paths
    if (emission := model.node_emission()) is None:
        raise TypeError(
            f"{type(model).__name__} has its own chain or potentials, so its observations cannot "
            "be drawn from an emission. Draw them with its own simulate."
        )
    assert batch.observed is not None
    blank = batch.observed._replace(values=jnp.full_like(batch.observed.values, jnp.nan))
    key = jax.random.wrap_key_data(~seed, impl="threefry2x32")
    return paths[:, 0], emitted(emission, blank, batch.steps.first, cases[:, 0], key)


_replicate.slow_to_compile = True  # type: ignore[attr-defined]
