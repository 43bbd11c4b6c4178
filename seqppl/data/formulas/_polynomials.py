"""Polynomials, harmonics, and variables that are centred or scaled."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from jaxtyping import Float

from seqppl.data.formulas._basis import (
    Basis,
    module_of,
    require_distinct,
    require_number,
    require_whole,
)


@dataclass(frozen=True)
class Polynomial(Basis):
    """`poly(x, degree, raw)`: orthonormal over the data, as in R, or else plain powers.

    `state` has the centres and the squared norms of the three-term recurrence.
    """

    degree: int = 1
    raw: bool = False

    def __post_init__(self) -> None:
        require_whole("degree", self.degree, 1, 20)

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        from formulaic.transforms import poly

        if self.raw:
            return ()
        require_distinct(x, self.degree + 1)
        found: dict[str, Any] = {}
        poly(x, self.degree, _state=found)
        centres = tuple(float(found["alpha"][k]) for k in range(self.degree))
        return centres, tuple(float(found["norms2"][k]) for k in range(self.degree + 1))

    def labels(self) -> list[str]:
        return [str(k + 1) for k in range(self.degree)]

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N C"]:
        xp = module_of(x)
        if self.raw:
            return xp.stack([x ** (k + 1) for k in range(self.degree)], 1)
        centres, norms = self.state[0], np.sqrt(self.state[1])
        found = [xp.zeros_like(x), xp.full_like(x, 1 / norms[0])]
        for k in range(self.degree):
            step = (x - centres[k]) * found[-1] - norms[k] / norms[k - 1] * found[-2]
            found.append(step * (norms[k] / norms[k + 1]))
        return xp.stack(found[2:], 1)


@dataclass(frozen=True)
class Harmonics(Basis):
    """`harmonics(x, period, order)`: the sine and cosine of 2πkx / period, for k up to `order`."""

    period: float
    order: int = 1

    def __post_init__(self) -> None:
        require_number("period", self.period, positive=True)
        require_whole("order", self.order, 1, 200)

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        """At whole numbers, a higher harmonic is a lower one again, or rounding error."""
        if len(x) > 1 and (x % 1 == 0).all() and 2 * self.order >= self.period > 2:
            most = int(np.ceil(self.period / 2)) - 1
            raise ValueError(f"at whole numbers, this period allows an order of {most} at most")
        return ()

    def labels(self) -> list[str]:
        return [f"{wave}{k + 1}" for k in range(self.order) for wave in ("sin", "cos")]

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N C"]:
        xp, orders = module_of(x), np.arange(1, self.order + 1)
        angles = (x % self.period)[:, None] * (2 * np.pi / self.period * orders)
        return xp.stack([xp.sin(angles), xp.cos(angles)], -1).reshape(len(x), 2 * self.order)


@dataclass(frozen=True)
class Centred(Basis):
    """`center(x)`: less its mean. `state` has that, and the unit that it is divided by."""

    is_one_column: ClassVar[bool] = True

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        require_distinct(x, 2)
        return float(x.mean()), 1.0

    def labels(self) -> list[str]:
        return [""]

    def columns(self, x: Float[Any, " N"]) -> Float[Any, "N 1"]:
        return (x[:, None] - self.state[0]) / self.state[1]


@dataclass(frozen=True)
class Scaled(Centred):
    """`scale(x)`: less its mean, and divided by its sample standard deviation."""

    def learn(self, x: Float[np.ndarray, " n"]) -> tuple:
        return super().learn(x)[0], float(x.std(ddof=1))
