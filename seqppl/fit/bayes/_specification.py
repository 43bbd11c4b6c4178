"""The model and priors that some draws are of, without any of the data."""

from collections.abc import Hashable
from dataclasses import dataclass

from seqppl.fit.bayes._pooling import Pool
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._space import Space


@dataclass(frozen=True, eq=False)
class Specification:
    """`start` has a value for every parameter, which stands wherever `space` leaves it fixed.

    `symmetric` says that nothing tells the states apart, and `permutable` that they can be put in
    another order. `user_given` has the paths that were given a value or a prior. `sorted_by` says
    what decided the order of the states. If they were reordered later, `order` has each one's
    fitted position, by which `start`, `space` and `pool` still go.
    """

    model: Model
    start: Values
    space: Space
    pool: Pool | None
    pooled: list[str]
    groups: tuple[Hashable, ...]
    symmetric: bool
    user_given: set[str]
    fixed: set[str]
    sorted_by: str | None = None
    order: tuple[int, ...] | None = None
    permutable: bool = True

    def entries(self) -> int:
        """The numbers in one draw, roughly."""
        varying = sum(self.start[path].size for path in self.pooled)
        return sum(x.size for x in self.start.values()) + (1 + len(self.groups)) * varying
