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
from seqppl.parameters._precision import is_traced

_LARGEST = 60.0  # Beyond this a wild input would overflow float32, and the fit with it.


class Link(NamedTuple):
    """`kind` is "identity", "log", "logit" or "softmax"."""

    kind: str

    @property
    def identity(self) -> bool:
        return self.kind == "identity"

    @property
    def has_reference(self) -> bool:
        """Whether only differences from the first category count."""
        return self.kind == "softmax"

    def inverse(self, eta: Array) -> tuple[Array, Array | None]:
        """The field and, for a probability, its complement."""
        if self.identity:
            return eta, None
        if self.has_reference:
            return jnp.exp(jnp.maximum(jax.nn.log_softmax(eta), -_LARGEST)), None
        eta = jnp.clip(eta, -_LARGEST, _LARGEST)
        if self.kind == "log":
            return jnp.exp(eta), None
        return jax.nn.sigmoid(eta), jax.nn.sigmoid(-eta)

    def on_host(self, eta: Any) -> Any:
        """The field alone, in NumPy unless it is traced."""
        if self.identity:
            return eta
        if is_traced(eta):
            return self.inverse(eta)[0] if eta.ndim or not self.has_reference else eta
        if self.has_reference:
            return softmax(eta, -1) if eta.ndim else eta
        return (np.exp if self.kind == "log" else expit)(np.clip(eta, -_LARGEST, _LARGEST))

    def linearised(
        self, mean: Float[np.ndarray, "K C"], slope: Float[np.ndarray, "K C F"]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The predictor that gives `mean`, and weights that move it at about `slope`."""
        if self.identity:
            return mean, slope
        proportion = self.kind == "logit"
        eta = logit(mean) if proportion else np.log(mean)
        weight = (slope / (mean * (1 - mean) if proportion else mean)[..., None]).clip(-2, 2)
        return (eta - eta[:, :1], weight - weight[:, :1]) if self.has_reference else (eta, weight)


def link_of(family: Family) -> Link:
    """The link for the family's first field."""
    name, (support, *_) = first_field(family)
    bounds = tuple(getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
    kinds: dict[tuple, str] = {(None, None): "identity", (0, None): "log", (0, 1): "logit"}
    if bounds not in kinds:
        raise TypeError(f"A regression cannot predict {name!r}, which is within {support}.")
    return Link("softmax" if support is constraints.simplex else kinds[bounds])
