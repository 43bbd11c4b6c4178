"""A user's Equinox network as one vector of weights, which every fitter can take."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped


class Network:
    """All of a network but its weights. `whole` says that it reads a sequence, not a step."""

    def __init__(self, network: Any, whole: bool, name: str = "scorer") -> None:
        if not isinstance(network, eqx.Module) or not callable(network):
            raise TypeError(f"{name} must be a callable Equinox module, got {network!r:.60}.")
        arrays, self._rest = eqx.partition(eqx.nn.inference_mode(network), eqx.is_inexact_array)
        leaves, self._structure = jax.tree.flatten(arrays)
        self._shapes, self.whole = [leaf.shape for leaf in leaves], whole
        self.start = np.concatenate([np.zeros(0), *map(np.ravel, leaves)])

    def at(self, weight: Float[Any, " n"]) -> Any:
        ends = np.cumsum([np.prod(shape, dtype=int) for shape in self._shapes]).tolist()
        parts = jnp.split(jnp.asarray(weight), ends)
        leaves = [part.reshape(shape) for part, shape in zip(parts, self._shapes, strict=False)]
        return eqx.combine(jax.tree.unflatten(self._structure, leaves), self._rest)

    def scores(
        self, weight: Float[Array, " n"], inputs: Shaped[Array, "T *D B"], real: Bool[Array, "T B"]
    ) -> Float[Array, "T K B"]:
        network = self.at(weight)
        # A GPU would keep three digits of each product, too few for L-BFGS and NUTS.
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            if self.whole:
                return jax.vmap(network, -1, -1)(inputs, real)
            return jax.vmap(jax.vmap(network), -1, -1)(inputs)

    def require_scores(self, inputs: Any, real: Any, states: int) -> None:
        shape = jax.eval_shape(self.scores, self.start, inputs, real).shape[1:-1]
        if shape != (states,):
            raise ValueError(
                f"The scorer must give each step {states} scores, one for each state, "
                f"but gives the shape {shape}."
            )
