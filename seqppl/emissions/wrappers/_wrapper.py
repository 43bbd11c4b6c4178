"""What the emissions that are built on one family share."""

from typing import Any, ClassVar

import numpy as np
from jaxtyping import Array, Float, PyTree

from seqppl.data._design import Design
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.emissions._steps import handles_missing
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import values_of


class Composite(Emission):
    """An emission that is built on others."""

    # It takes no `inputs=` for itself, and its parts tell the number of states.
    inputs: ClassVar[Any] = None  # type: ignore[misc]
    _design: ClassVar[Any] = None  # type: ignore[misc]
    _state_count: ClassVar[Any] = None  # type: ignore[misc]

    def __check_init__(self) -> None:
        for name in ("distribution", "guess"):
            if hasattr(type(self), name) and not isinstance(self, Family):
                raise TypeError(
                    f"{type(self).__name__} is built on families, and would never call its own "
                    f"{name}(). Override that in the family that it is given."
                )


class Wrapper(Composite):
    """It holds a `family`, whose parameters go by their own names."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "family" or name not in (values := values_of(self)):
            raise AttributeError(f"{type(self).__name__} has no attribute {name!r}.")
        return values[name]

    @property
    def handles_missing(self) -> bool:
        return handles_missing(self.family)

    @shortcut("sample", "mean")
    def typical_value(self, mean: PyTree) -> Float[Array, " D"]:
        return self.family.typical_value(mean)

    @shortcut("distribution")
    def is_discrete(self) -> bool:
        return self.family.is_discrete()

    def circular_channels(self) -> tuple[int, ...]:
        is_circular = getattr(self.family, "is_circular", False)
        return tuple(range(self.num_channels() or 1)) if is_circular else ()

    def input_designs(self) -> list[Design]:
        return self.family.input_designs()

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return self.family.observation_origin()
