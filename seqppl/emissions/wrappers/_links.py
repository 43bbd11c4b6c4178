"""From a linear predictor to a field, by the field's constraint."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints
from scipy.special import expit, logit, softmax

from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.parameters._declaration import SHARPNESS
from seqppl.parameters._precision import is_traced

_LARGEST = 60.0  # Beyond this a wild input would overflow float32, and the fit with it.
_UNBOUNDED = "identity", "circular"


class Link(NamedTuple):
    """`kind` is "identity", "log", "logit", "softmax" or "circular".

    A log is of the distance above `lower`, and a logit of the share of the way from there to
    `upper`. A circular link bends the inputs' effect, which `Line` does, and then changes nothing.
    """

    kind: str
    lower: float = 0
    upper: float | None = None

    @property
    def identity(self) -> bool:
        return self.kind == "identity"

    @property
    def has_reference(self) -> bool:
        """Whether only differences from the first category count."""
        return self.kind == "softmax"

    def inverse(self, eta: Array) -> tuple[Array, Array | None]:
        """The field and, for a probability, its complement."""
        if self.kind in _UNBOUNDED:
            return eta, None
        if self.has_reference:
            return jnp.exp(jnp.maximum(jax.nn.log_softmax(eta), -_LARGEST)), None
        eta = jnp.clip(eta, -_LARGEST, self._largest())
        if self.kind == "log":
            return self._stretched(jnp.exp(eta)), None
        if (self.lower, self.upper) != (0, 1):
            return self._stretched(jax.nn.sigmoid(eta)), None
        return jax.nn.sigmoid(eta), jax.nn.sigmoid(-eta)

    def on_host(self, eta: Any) -> Any:
        """The field alone, in NumPy unless it is traced."""
        if self.kind in _UNBOUNDED:
            return eta
        if is_traced(eta):
            return self.inverse(eta)[0] if eta.ndim or not self.has_reference else eta
        if self.has_reference:
            return softmax(eta, -1) if eta.ndim else eta
        eta = np.clip(eta, -_LARGEST, self._largest())
        return self._stretched(np.exp(eta) if self.kind == "log" else expit(eta))

    def of(self, field: np.ndarray) -> np.ndarray:
        """The predictor that gives `field`."""
        if self.kind in _UNBOUNDED:
            return field
        if self.kind == "logit":
            return logit((field - self.lower) / self._width())
        eta = np.log(field - self.lower)
        return eta - eta[:, :1] if self.has_reference else eta

    def _width(self) -> float:
        return self.upper - self.lower if self.kind == "logit" and self.upper is not None else 1

    def _largest(self) -> float:
        return float(np.log(self.upper)) if self.kind == "log" and self.upper else _LARGEST

    def _stretched(self, x: Any) -> Any:
        return x if (self.lower, self._width()) == (0, 1) else self.lower + self._width() * x

    def linearised(
        self, mean: Float[np.ndarray, "K C"], slope: Float[np.ndarray, "K C F"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The predictor that gives `mean`, and weights that move it at about `slope`."""
        if self.identity:
            return mean, slope
        above = mean - self.lower
        rate = above * (1 - above / self._width()) if self.kind == "logit" else above
        weight = (slope / rate[..., None]).clip(-2, 2)
        return self.of(mean), weight - weight[:, :1] if self.has_reference else weight


def link_of(family: Family, name: str | None = None) -> Link:
    """The link for one of the family's fields, by default the first."""
    name = name or first_field(family)[0]
    support = family.declarations()[name].constraint
    bounds: list[Any] = [getattr(support, end, None) for end in ("lower_bound", "upper_bound")]
    lower, upper = bounds
    if support is constraints.simplex:
        return Link("softmax")
    if support is SHARPNESS:
        return Link("log", 0, upper)
    if not (np.ndim(lower) or np.ndim(upper) or support.event_dim > 1):
        if lower is not None:
            return Link("log", lower) if upper is None else Link("logit", lower, upper)
        if upper is None:
            return Link("identity")
    raise TypeError(f"A regression cannot predict {name!r}, which is within {support}.")
