"""What the families whose first field is a probability share."""

from typing import Self

import equinox as eqx
from jaxtyping import Array

from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.parameters._paths import replace


class Proportion(Family):
    """A regression also supplies 1 - p, which float32 would round to 0 under a large logit."""

    _complement: Array | None = eqx.field(default=None, init=False)

    def with_prediction(self, value: Array, complement: Array | None = None) -> Self:
        return replace(super().with_prediction(value), _complement=complement)

    def _p_and_q(self) -> tuple[Array, Array]:
        p = getattr(self, first_field(self)[0])
        return p, 1 - p if self._complement is None else self._complement
