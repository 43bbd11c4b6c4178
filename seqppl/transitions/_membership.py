"""`MembershipLogit`: the probability that a sequence follows each of a mixture's components."""

from typing import Self

from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.data._choice import design_of
from seqppl.data._design import Shape, shape_of
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, parameter
from seqppl.parameters._given import checked, require_shape, summing_to_one
from seqppl.transitions._initial import Initial
from seqppl.transitions._inputs import InputEncoder


class MembershipLogit(Initial):
    """An initial distribution over components in place of states, and so read at the first step."""

    probs: Float[Array, " C"] = parameter(constraints.simplex, "component", separable=True)
    weight: Float[Array, "C F"] = parameter(
        constraints.real, "component", "membership_input", penalised=True, poolable=False
    )

    _role = "membership"  # type: ignore[assignment]

    def __post_init__(self) -> None:
        self.probs = checked("membership", self.probs, constraints.simplex)
        self.weight = checked("membership_weight", self.weight)
        if self.weight is not None and not design_of("inputs", self.inputs).chosen:
            raise ValueError("membership_weight needs inputs: True, columns or a formula.")

    def with_shapes(self, states: int) -> Self:
        require_shape("membership", self.probs, (states,))
        if self.probs is not None:
            summing_to_one("membership", self.probs)
        return super().with_shapes(states)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        return {path: own._replace(potential="start") for path, own in declared.items()}

    def _spread(self, data: Sequences) -> Shape:
        """Of the first steps alone, so that each sequence counts once, whatever comes later."""
        return shape_of(InputEncoder(self.input_design.resolved(data)).moments(data, True))
