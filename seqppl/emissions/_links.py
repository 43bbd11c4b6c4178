"""From a linear predictor to a field, by the field's constraint."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints
from scipy.special import expit, logit, softmax

from seqppl.emissions._reading import Rows, Shares
from seqppl.parameters._declaration import Parameter

_LARGEST = 60.0  # Beyond this a wild input would overflow float32, and the fit with it.


class Link(NamedTuple):
    kind: str

    @property
    def identity(self) -> bool:
        return self.kind == "identity"

    @property
    def referenced(self) -> bool:
        """Whether only differences from the first category count."""
        return self.kind == "softmax"

    def inverse(self, eta: Array) -> tuple[Array, Array | None]:
        """The field and, for a probability, what it leaves."""
        if self.identity:
            return eta, None
        if self.referenced:
            return jnp.exp(jnp.maximum(jax.nn.log_softmax(eta), -_LARGEST)), None
        eta = jnp.clip(eta, -_LARGEST, _LARGEST)
        if self.kind == "log":
            return jnp.exp(eta), None
        return jax.nn.sigmoid(eta), jax.nn.sigmoid(-eta)

    def on_host(self, eta: Any) -> np.ndarray:
        if self.identity:
            return eta
        if self.referenced:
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
        return (eta - eta[:, :1], weight - weight[:, :1]) if self.referenced else (eta, weight)


def link_of(name: str, declared: Parameter) -> Link:
    support = declared.constraint
    bounds = tuple(getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
    kinds: dict[tuple, str] = {(None, None): "identity", (0, None): "log", (0, 1): "logit"}
    if bounds not in kinds:
        raise TypeError(f"A regression cannot predict {name!r}, which is within {support}.")
    return Link("softmax" if support is constraints.simplex else kinds[bounds])


def least_squares(
    z: Float[np.ndarray, "n F"], response: Rows, weights: Shares
) -> tuple[Float[np.ndarray, "K C"], Float[np.ndarray, "K C F"], Float[np.ndarray, "K C"]]:
    """For each state and channel: the level at z = 0, the slopes, and the sd of what is left."""
    z = np.column_stack([np.ones(len(z)), z])
    found = np.zeros((weights.shape[1], response.shape[1], z.shape[1] + 1))
    for state, channel in np.ndindex(found.shape[:2]):
        y = response[:, channel]
        w, y = weights[:, state] * ~np.isnan(y), np.nan_to_num(y)
        mean = w @ y / max(w.sum(), 1e-300)
        fitted = np.linalg.solve((z.T * w) @ z + 1e-3 * np.eye(z.shape[1]), (z.T * w) @ (y - mean))
        sd = np.sqrt(
            w @ (y - mean - z @ fitted) ** 2 / max(w.sum() - z.shape[1], w.sum() / 4, 1e-300)
        )
        found[state, channel] = mean + fitted[0], *fitted[1:], sd
    return found[..., 0], found[..., 1:-1], found[..., -1]
