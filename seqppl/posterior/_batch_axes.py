"""Split a batch of log-potentials into sequences, each with its draws of the parameters."""

from typing import Any, NamedTuple

import numpy as np

from seqppl.chain._chain import Chain, stacked_chain
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import one_of


class BatchAxes(NamedTuple):
    """Each array begins with every axis of `shape`, if only at size 1.

    `potentials` are the start, node, edge and stop. `observations` are those that gave the nodes,
    if they are known. The first `mapped` axes come from `jax.vmap`.
    """

    potentials: list[Any]
    length: np.ndarray | None
    observations: np.ndarray | None
    shape: tuple[int, ...]
    mapped: int

    def chains(self, axes: tuple[str, ...]) -> list[Chain]:
        """`axes` says "sequences" or "draws" of each axis. If it is empty, the values must tell."""
        axes = axes or tuple(map(self._meaning, range(len(self.shape))))
        if len(axes) != len(self.shape):
            raise ValueError(
                f"The batch has shape {self.shape}. Name each of its axes, got {axes}."
            )
        for name in axes:
            one_of("Each axis", name, ("sequences", "draws"))
        sequences = [axis for axis, name in enumerate(axes) if name == "sequences"]
        draws = (-1,) if "draws" in axes else ()

        def part(x: np.ndarray | None, index: tuple[int, ...]) -> np.ndarray | None:
            if x is None:
                return None
            end = x.shape[len(self.shape) :]
            whole = np.moveaxis(np.broadcast_to(x, self.shape + end), sequences, range(len(index)))
            return whole[index].reshape(draws + end)

        arrays = [*(x if x is None else as_working_dtype(x) for x in self.potentials), self.length]
        each = np.ndindex(*(self.shape[axis] for axis in sequences))
        return [stacked_chain(*(part(x, index) for x in arrays)) for index in each]

    def _meaning(self, axis: int) -> str:
        def varies(x: Any) -> bool:
            if x is None or x.shape[axis] == 1:
                return False
            first = x.take([0], axis)
            return not ((x == first) | (np.isnan(x) & np.isnan(first))).all()

        if self.shape[axis] <= 1 or varies(self.length) or varies(self.observations):
            return "sequences"
        if self.observations is not None:
            if varies((self.potentials[1] == 0).all(-1)):  # A mask hides different steps.
                return "sequences"
            # vmap repeats what it does not map, so there a repeat is no sign of several sequences.
            mapped, differ = axis < self.mapped, any(map(varies, self.potentials))
            repeated = not mapped and self.observations.shape[axis] > 1
            if repeated and not differ:
                return "sequences"
            if not repeated and (differ or not mapped):
                return "draws"
        example = ", ".join(f'"{x}"' for x in ["draws"] * (len(self.shape) - 1) + ["sequences"])
        raise ValueError(
            f"Axis {axis} of the batch {self.shape} may run over sequences or over draws of the "
            f'parameters. Say "sequences" or "draws" of each axis, as in paths.chains({example}), '
            "and pass that on."
        )
