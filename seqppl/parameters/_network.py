"""A user's Equinox network as one vector of weights, which every fitter can take."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Shaped

from seqppl.parameters._precision import is_traced


def weights_of(network: Any) -> Float[Any, " n"]:
    """All of a network's floating-point arrays, end to end. They may be traced."""
    leaves = [leaf for leaf in jax.tree.leaves(network) if eqx.is_inexact_array(leaf)]
    if is_traced(leaves):
        return jnp.concatenate([leaf.ravel() for leaf in leaves])
    return np.concatenate([np.zeros(0), *(np.asarray(leaf).ravel() for leaf in leaves)])


class Network:
    """All of a network but its weights. `whole` says that it reads a sequence, not a step.

    Two are equal if they differ only in their weights, so that they share compiled code. `start`
    holds the weights that it was made with, or zeros if those were traced.
    """

    def __init__(self, network: Any, whole: bool, name: str = "scorer") -> None:
        if not isinstance(network, eqx.Module) or not callable(network):
            raise TypeError(f"{name} must be a callable Equinox module, got {network!r:.60}.")
        arrays, self._rest = eqx.partition(eqx.nn.inference_mode(network), eqx.is_inexact_array)
        leaves, self._structure = jax.tree.flatten(arrays)
        self._shapes, self.whole = [leaf.shape for leaf in leaves], whole
        size = sum(leaf.size for leaf in leaves)
        self.start = np.zeros(size) if is_traced(leaves) else weights_of(leaves)

    @property
    def shapes(self) -> list[tuple[int, ...]]:
        """Those of the arrays that the weights fill."""
        return self._shapes

    def __hash__(self) -> int:
        return hash((*self._shapes, self.whole))

    def __eq__(self, other: object) -> bool:
        if self is other or not isinstance(other, Network):
            return self is other
        if (self._shapes, self.whole) != (other._shapes, other.whole):
            return False
        if is_traced((self._rest, other._rest)):
            return False
        with jax.ensure_compile_time_eval():
            return bool(eqx.tree_equal(self._rest, other._rest))

    def at(self, weight: Float[Any, " n"]) -> Any:
        """The Equinox module with these weights."""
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
