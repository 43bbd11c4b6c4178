"""The transitions of a mixture's components, as checks and decisions ask about them at once."""

from collections.abc import Sequence
from typing import Any, NoReturn

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from seqppl.chain._lanes import Steps
from seqppl.transitions._intervals import Interval
from seqppl.transitions._lanes import ChainInputs

_OF_INPUTS = "input_encoder", "input_design", "input_names", "input_centre"


class ComponentTransitions:
    """Stands where an HMM has its `Transitions`, and refuses whatever differs between the parts."""

    left_to_right = is_compact = False

    def __init__(self, parts: Sequence[Any]) -> None:
        self._parts, self._driven = parts, [part for part in parts if part.reads_inputs]
        self.reads_inputs, self.substates = bool(self._driven), max(x.substates for x in parts)

    def __getattr__(self, name: str) -> Any:
        if name in ("can_end", "reads_time", "time_unit", "reads_evidence", "whole_history"):
            return getattr(self._parts[0], name)
        if name in _OF_INPUTS and self.read_alike():
            return getattr((self._driven or self._parts)[0], name)
        refuse(f"{name} for its transitions")

    def read_alike(self) -> bool:
        """Whether all that read inputs read the same, about the same centre."""
        return len({part.input_encoder for part in self._driven}) <= 1

    def scores_per_state(self) -> int:
        return max(part.scores_per_state() for part in self._parts)

    def joined_inputs(self, each: Sequence[ChainInputs | None], membership: Any) -> Any:
        """A batch's `inputs`, from those of each component and of the membership.

        Where one array serves all, it stands alone as in an HMM. Otherwise there is a tuple.
        """
        moves, starts = zip(*(own or ChainInputs() for own in each), strict=True)
        if self.read_alike():
            moves = moves[int(np.argmax([part.reads_inputs for part in self._parts]))]
        first = membership if all(x is None for x in starts) else (membership, *starts)
        return None if moves is None and first is None else ChainInputs(moves, first)

    def own_inputs(self, inputs: ChainInputs | None) -> tuple[list[ChainInputs], Any]:
        """The reverse of `joined_inputs`."""
        moves, first = inputs or ChainInputs()
        membership, *starts = first if type(first) is tuple else (first, *[None] * len(self._parts))
        moves = moves if type(moves) is tuple else [_own(part, moves) for part in self._parts]
        return list(map(ChainInputs, moves, starts)), membership

    # In continuous time, these are as for `Continuous`.

    @property
    def exact_codes(self) -> tuple[int, ...]:
        each = zip(self._parts, self._spans(), strict=True)
        return tuple(
            span.start + k for x, span in each for k in getattr(x, "exact_codes", None) or ()
        )

    def rates_at(self, inputs: Float[Array, "n F"] | None) -> Float[Array, "K K #n"]:
        blocks = [part.rates_at(_own(part, inputs)) for part in self._parts]
        size = self._spans()[-1].stop
        rates = jnp.zeros((size, size, max(x.shape[2] for x in blocks)), blocks[0].dtype)
        for block, span in zip(blocks, self._spans(), strict=True):
            rates = rates.at[span, span].set(block)
        return rates

    def given_evidence(self, edge: Array, node: Array, intervals: Interval, steps: Steps) -> Array:
        for part, span in zip(self._parts, self._spans(), strict=True):
            own = edge[:, span, span], node[:, span], _own(part, intervals), steps
            edge = edge.at[:, span, span].set(part.given_evidence(*own))
        return edge

    def _spans(self) -> list[slice]:
        ends = np.cumsum([part.num_chain_states() for part in self._parts]).tolist()
        return list(map(slice, [0, *ends], ends))


def _own(part: Any, shared: Any) -> Any:
    """Of the inputs or intervals that the parts share, what this one takes."""
    if part.reads_inputs:
        return shared
    return shared._replace(inputs=None) if isinstance(shared, Interval) else None


def refuse(what: str) -> NoReturn:
    raise AttributeError(
        f"A mixture has no single {what}. Ask each of its components, as in model.components['A']."
    )
