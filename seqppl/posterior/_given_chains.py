"""A user's `Chain`s, packed into lanes as a model's are."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int

from seqppl.chain._chain import Chain, check_chain
from seqppl.chain._lanes import Potentials, Steps
from seqppl.data._arguments import as_sequences
from seqppl.data._packing import Layout, round_up
from seqppl.data._sequences import Sequences
from seqppl.posterior._chains import PackedChains
from seqppl.runtime._arguments import counted, within_machine


class _Batch(NamedTuple):
    steps: Steps
    edge_index: Int[Array, "T B"] | None
    labels: None = None


class _LogPotentials(eqx.Module):
    """Takes the place of a model."""

    start: Float[Array, " K"] | Float[Array, "T K B"]
    node: Float[Array, "T K B"]
    edge: Float[Array, "K K"] | Float[Array, "G K K"]
    stop: Float[Array, "T K B"] | None
    substates: int = eqx.field(static=True)

    def potentials(self, batch: _Batch) -> Potentials:
        chain = self.start, self.node, self.edge, self.stop
        return Potentials(*chain, batch.steps, self.substates, batch.edge_index)


@dataclass(frozen=True)
class _GivenChains(PackedChains):
    def possible_transitions(self) -> tuple[Bool[np.ndarray, "G K K"], np.ndarray | None]:
        """Given draws need not have the same zeros, so a transition is possible if it is in any."""
        possible: Any = np.asarray(self.model.edge) > -np.inf  # type: ignore[attr-defined]
        possible = possible if self.draws is None else possible.any(0)
        if self.batch.edge_index is None:
            return possible[None], None
        return possible, self.layout.unpack(self.batch.edge_index)


def is_chain(value: Any) -> bool:
    """Whether it is a `Chain`, or gives some as a `LabelPath` does."""
    return isinstance(value, Chain) or callable(getattr(type(value), "chains", None))


def packed_chains(given: Any, data: Any) -> PackedChains:
    """`given` and `data` are the arguments of `Posterior.from_chains`."""
    chains = _checked(given)
    draws = len(chains[0].node) if chains[0].node.ndim == 3 else None
    if draws is None:
        chains = jax.tree.map(lambda x: x[None], chains)
    lengths = np.array([x.node.shape[1] if x.length is None else x.length[0] for x in chains], int)
    data = _sequences(lengths, data)
    layout, (count, _, states) = data.layout, chains[0].node.shape
    within_machine("These chains", count * layout.cells * states)

    def packed(rows: Float[np.ndarray, "D N K"]) -> np.ndarray:
        return np.moveaxis(np.asarray(layout.pack(rows.swapaxes(0, 1), 0)), 1, 0)

    node = np.concatenate([x.node[:, :n] for x, n in zip(chains, lengths, strict=True)], 1)
    starts = np.stack([x.start for x in chains], 1)
    start = starts[:, 0] if (starts == starts[:, :1]).all() else packed(starts[:, layout.sequence])
    stop = None
    if any(x.stop is not None for x in chains):
        stops = [np.zeros_like(x.start) if x.stop is None else x.stop for x in chains]
        stop = packed(np.stack(stops, 1)[:, layout.sequence])
    edge, edge_index = _edge_table(chains, layout)
    substates = chains[0].substates
    model = _LogPotentials(start, packed(node), edge, stop, substates)  # type: ignore[arg-type]
    return _GivenChains(
        model if draws else jax.device_put(jax.tree.map(lambda x: x[0], model)),
        _Batch(layout.steps, edge_index),
        (),
        data,
        states // substates,
        draws,
        substates=substates,
        hidden_substates=substates > 1 and not all(map(_substates_follow_states, chains)),
    )


def _checked(given: Any) -> list[Chain]:
    """One `Chain` of NumPy arrays for each sequence."""
    listed = list(given) if isinstance(given, list | tuple) else [given]
    for item in listed:
        if not is_chain(item):
            raise TypeError(f"Expected a Chain for each sequence, got {type(item).__name__}.")
    if any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(listed)):
        raise TypeError(
            "Posteriors and decisions need concrete values. Return the Chain from jit, grad or "
            "vmap, and use it outside."
        )
    chains = [x for item in listed for x in ([item] if isinstance(item, Chain) else item.chains())]
    if not chains:
        raise ValueError("Give a Chain for at least one sequence.")
    chains = jax.tree.map(np.asarray, chains)
    for i, chain in enumerate(chains):
        try:
            check_chain(chain)
            _require_one_sequence(chain)
        except ValueError as error:
            raise ValueError(f"The chain of sequence {i}: {error}") from None
        if _size(chain) != _size(chains[0]):
            raise ValueError(
                f"All chains must have the same states and draws, but that of sequence 0 has "
                f"{_size(chains[0])}, and that of sequence {i} has {_size(chain)}."
            )
    return chains


def _require_one_sequence(chain: Chain) -> None:
    advice = "If the first axis runs over sequences, give chain.unstack(), which is a list of them."
    if chain.node.ndim > 3 or not len(chain.start):
        raise ValueError(
            f"node must have shape (steps, states) or (draws, steps, states), with at least one "
            f"draw, got {chain.node.shape}. {advice}"
        )
    if chain.length is not None and np.ptp(chain.length):
        raise ValueError(f"Its leading axis holds draws, but their lengths differ. {advice}")


def _size(chain: Chain) -> str:
    *draws, states = chain.start.shape
    substates = f" of {chain.substates} substates" if chain.substates > 1 else ""
    shown = counted(draws[0], "draw") if draws else "no axis of draws"
    return f"{counted(states // chain.substates, 'state')}{substates} and {shown}"


def _sequences(lengths: Int[np.ndarray, " S"], data: Any) -> Sequences:
    if data is None:
        return Sequences(labels=[[None]])._with(layout=Layout(lengths), _labels=None)
    # The chains say what a step is. Those of a model in continuous time have one for each row.
    by_row = isinstance(data, Sequences) and (data._refusal or data.layout.size > lengths.sum())
    data = as_sequences(data, reads_time=bool(by_row))
    if len(data) != len(lengths):
        raise ValueError(
            f"data has {counted(len(data), 'sequence')}, and there are chains for {len(lengths)}."
        )
    for i in np.flatnonzero(data.lengths != lengths)[:1]:
        raise ValueError(
            f"Sequence {i} has {counted(data.lengths[i], 'step')} in data, and {lengths[i]} in "
            "its chain."
        )
    return data


def _edge_table(chains: list[Chain], layout: Layout) -> tuple[np.ndarray, Int[Array, "T B"] | None]:
    """The one edge `[D, K, K]` that all share, or else a table `[D, G, K, K]` and each step's row.

    The table has a row for each sequence with a shared edge, and for each step of the others.
    """
    first = np.asarray(chains[0].edge)
    if first.ndim == 3 and all(np.array_equal(x.edge, first) for x in chains):
        return first, None
    parts = [
        x.edge[:, None] if x.edge.ndim == 3 else x.edge[:, : max(n - 1, 0)]
        for x, n in zip(chains, layout.lengths, strict=True)
    ]
    sizes, by_step = np.array([x.shape[1] for x in parts]), [x.edge.ndim == 4 for x in chains]
    index = (np.cumsum(sizes) - sizes)[layout.sequence]
    index += np.array(by_step)[layout.sequence] * (layout.step - 1)
    # Rounding the size up saves compiling again for each new one.
    spare = round_up(max(int(sizes.sum()), 1), 2) - sizes.sum()
    padding = np.zeros((len(first), spare, *first.shape[-2:]), first.dtype)
    return np.concatenate([*parts, padding], 1), layout.pack(index.clip(0, None), 0)


def _substates_follow_states(chain: Chain) -> bool:
    """Whether the start, and each substate, can reach only one substate of any state.

    It is so for ages and for histories. Then a path of states determines the substates.
    """
    reached = (x.reshape(-1, chain.substates) > -np.inf for x in (chain.start, chain.edge))
    return all((x.sum(1) <= 1).all() for x in reached)
