"""One kind of parameter each: its free entries as unconstrained numbers, its prior, its update."""

from abc import abstractmethod
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Distribution, biject_to, constraints

from seqppl.chain._numerics import matmul, normalise, or_zero
from seqppl.parameters._paths import QuickModule

Tensor = Array | np.ndarray
_RARE = 1e-12
_LOG_LEAST = -69.0  # About 1e-30.


class Block(QuickModule):
    """`index` picks the coordinates from a raw array; `start` holds the entries that are fixed."""

    start: Float[Array, "*shape"]
    free: Bool[Tensor, "*shape"]
    index: Int[Tensor, " n"]

    @abstractmethod
    def _natural(self, raw: Array) -> tuple[Array, Array]:
        """The value, and terms of the log Jacobian in the shape of the value."""

    @abstractmethod
    def _raw(self, value: Array) -> Array: ...

    @abstractmethod
    def _best(self, estimate: Array) -> Array:
        """The closest value that the block can take, or NaN."""

    @abstractmethod
    def log_prior(self, value: Array) -> Float[Array, ""]: ...

    @abstractmethod
    def shifted(self, value: Array, shift: Array) -> Array:
        """A group's value: `value`, moved on a scale that has no bounds."""

    def constrain(self, u: Float[Array, " n"]) -> Array:
        return jnp.where(self.free, self._natural(self._scatter(u))[0], self.start)

    def unconstrain(self, value: Array) -> Float[Array, " n"]:
        return self._raw(value).ravel()[self.index]

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        """The prior as a density of the unconstrained coordinates."""
        jacobian = jnp.where(self.free, self._natural(self._scatter(u))[1], 0).sum()
        return self.log_prior(self.constrain(u)) + jacobian

    def update(self, estimate: Array, old: Array) -> Array:
        """EM's step. Whatever the data says nothing about keeps its old value."""
        best = self._best(estimate)
        return jnp.where(self.free & jnp.isfinite(best), best, old)

    def at_floor(self, value: np.ndarray) -> Bool[np.ndarray, "*shape"]:
        """For each entry, whether it is a scale that lies near its floor."""
        return np.zeros(np.shape(value), bool)

    def _scatter(self, u: Array) -> Array:
        if len(u) == self.start.size:
            return u.reshape(self.start.shape)
        return jnp.zeros(self.start.size, u.dtype).at[self.index].set(u).reshape(self.start.shape)


class Rows(Block):
    """Probabilities. The free entries of a row share the mass that the others leave.

    Their coordinates are log ratios to the entry that starts largest, and their prior is Dirichlet.
    """

    reference: Int[Tensor, "*rows 1"]
    concentration: Float[Array, "*shape"]
    log_constant: Float[Array, ""]

    def _mass(self) -> Array:
        return jnp.where(self.free, self.start, 0).sum(-1, keepdims=True)

    def _natural(self, raw: Array) -> tuple[Array, Array]:
        log_share = normalise(jnp.where(self.free, raw, -jnp.inf).T)[0].T
        # A sparse prior's draws would underflow to 0, which is impossible.
        share = jnp.where(self.free, jnp.exp(jnp.maximum(log_share, _LOG_LEAST)), 0)
        return self._mass() * share, or_zero(log_share)

    def shifted(self, value: Array, shift: Array) -> Array:
        return jnp.where(self.free, self._natural(self._raw(value) + shift)[0], value)

    def _raw(self, value: Array) -> Array:
        logs = jnp.log(jnp.maximum(value, _RARE))
        return logs - jnp.take_along_axis(logs, self.reference, axis=-1)

    def _best(self, estimate: Array) -> Array:
        counts = jnp.where(self.free, jnp.maximum(estimate + (self.concentration - 1), 0), 0)
        return self._mass() * (counts / counts.sum(-1, keepdims=True))

    def log_prior(self, value: Array) -> Float[Array, ""]:
        """Below a concentration of 1 the density has no maximum, so it is held level near 0."""
        share = jnp.where(self.free, value, 1) / jnp.where(self.free, self._mass(), 1)
        return (
            self.log_constant
            + ((self.concentration - 1) * jnp.log(jnp.maximum(share, _RARE))).sum()
        )

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        return self.log_constant + (self.concentration * self._natural(self._scatter(u))[1]).sum()


class Entries(Block):
    """Numbers, each between its own bounds. `floored` says that `lower` is a floor on a scale.

    `mixing` holds a matrix and its inverse, which turn coordinates along the last axis into the
    weights of correlated inputs.
    """

    lower: Float[Array, "*shape"] | None
    upper: Float[Array, "*shape"] | None
    unit: Float[Array, "*shape"]
    prior: Distribution | None
    floored: Bool[Tensor, "*shape"]
    mixing: Float[Array, "2 F F"] | None

    def _transform(self) -> Any:
        if self.upper is None:
            real = self.lower is None
            return biject_to(constraints.real if real else constraints.greater_than(self.lower))
        if self.lower is None:
            return biject_to(constraints.less_than(self.upper))
        return biject_to(constraints.interval(self.lower, self.upper))

    def _natural(self, raw: Array) -> tuple[Array, Array]:
        raw = raw if self.mixing is None else matmul(raw, self.mixing[0])
        value = self._transform()(raw * self.unit)
        return value, self._transform().log_abs_det_jacobian(raw * self.unit, value)

    def shifted(self, value: Array, shift: Array) -> Array:
        transform = self._transform()
        inside = jnp.where(self.free, value, transform(jnp.zeros_like(value)))
        return jnp.where(self.free, transform(transform.inv(inside) + shift), value)

    def _raw(self, value: Array) -> Array:
        raw = self._transform().inv(value)
        raw = jnp.where(jnp.isfinite(raw), raw, jnp.where(raw > 0, 15, -30)) / self.unit
        return raw if self.mixing is None else matmul(raw, self.mixing[1])

    def _best(self, estimate: Array) -> Array:
        return jnp.clip(estimate, self.lower, self.upper)

    def log_prior(self, value: Array) -> Float[Array, ""]:
        return masked_log_prob(self.prior, value, self.free)

    def at_floor(self, value: np.ndarray) -> Bool[np.ndarray, "*shape"]:
        if self.lower is None:
            return super().at_floor(value)
        return np.asarray(self.free & self.floored & (value < 2 * self.lower))


class Covariances(Block):
    """`unit L L' unit`, for a triangular L, plus a floor on the diagonal.

    The floor is `floor ** 2` and a trace of each variance, without which channels that move
    together would leave no Cholesky factor in finite precision.
    """

    floor: Float[Array, "*K D"]
    unit: Float[Array, "*K D"]
    prior: Distribution | None

    def _least(self, value: Any) -> Any:
        trace = 100 * np.finfo(self.start.dtype).eps
        return self.floor**2 + trace * abs(value.diagonal(0, -2, -1))

    def _natural(self, raw: Array) -> tuple[Array, Array]:
        size = raw.shape[-1]
        diagonal = np.eye(size, dtype=bool)
        factor = self.unit[..., None] * jnp.where(diagonal, jnp.exp(raw * diagonal), raw)
        value = matmul(factor, factor.mT)
        powers = np.diag(size + 1 - np.arange(size))
        return value + diagonal * self._least(value)[..., None], raw * powers

    def shifted(self, value: Array, shift: Array) -> Array:
        """Each channel's log standard deviation moves, and the correlations stay."""
        return value * jnp.exp(shift[..., None] + shift[..., None, :])

    def _raw(self, value: Array) -> Array:
        diagonal = np.eye(value.shape[-1], dtype=bool)
        lifted = self._raised(value, 1.1) - diagonal * self._least(value)[..., None]
        factor = jnp.linalg.cholesky(lifted) / self.unit[..., None]
        return jnp.where(diagonal, jnp.log(jnp.where(diagonal, factor, 1)), factor)

    def _best(self, estimate: Array) -> Array:
        return self._raised(estimate, 1)

    def _raised(self, value: Array, level: float) -> Array:
        """`value` with no direction's variance below `level` times the floor."""
        sd = jnp.sqrt(self._least(value))
        spectrum, directions = jnp.linalg.eigh(value / sd[..., None] / sd[..., None, :])
        lift = sd[..., None] * directions * jnp.sqrt(jnp.maximum(level - spectrum, 0))[..., None, :]
        return value + matmul(lift, lift.mT)

    def log_prior(self, value: Array) -> Float[Array, ""]:
        return masked_log_prob(self.prior, value, self.free)

    def at_floor(self, value: np.ndarray) -> Bool[np.ndarray, "*shape"]:
        sd = np.sqrt(self._least(value))
        narrowest = np.linalg.eigvalsh(value / sd[..., None] / sd[..., None, :])[..., 0]
        return np.asarray(self.free) & (narrowest < 4)[..., None, None]


class Tied(QuickModule):
    """A parameter that every state shares. `block` holds one state's part of it."""

    block: Block
    shape: tuple[int, ...] = eqx.field(static=True)

    @property
    def index(self) -> Int[Tensor, " n"]:
        return self.block.index

    @property
    def start(self) -> np.ndarray:
        return np.broadcast_to(self.block.start, self.shape)

    def constrain(self, u: Float[Array, " n"]) -> Array:
        return jnp.broadcast_to(self.block.constrain(u), self.shape)

    def unconstrain(self, value: Array) -> Float[Array, " n"]:
        return self.block.unconstrain(self._one(value))

    def log_prior(self, value: Array) -> Float[Array, ""]:
        return self.block.log_prior(self._one(value))

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        return self.block.log_density(u)

    def shifted(self, value: Array, shift: Array) -> Array:
        return jnp.broadcast_to(self.block.shifted(self._one(value), shift), self.shape)

    def update(self, estimate: Array, old: Array) -> Array:
        return jnp.broadcast_to(self.block.update(self._one(estimate), self._one(old)), self.shape)

    def at_floor(self, value: np.ndarray) -> Bool[np.ndarray, "*shape"]:
        return np.broadcast_to(self.block.at_floor(self._one(value)), value.shape)

    def _one(self, value: Any) -> Any:
        return value[tuple(map(slice, self.block.start.shape))]


def untied(block: Block | Tied) -> Block:
    return block.block if isinstance(block, Tied) else block


def masked_log_prob(prior: Distribution | None, value: Array, free: Tensor) -> Float[Array, ""]:
    if prior is None:
        return jnp.zeros((), value.dtype)
    counts = free.any(tuple(range(-prior.event_dim, 0)))
    if prior.event_dim == 0:  # A fixed entry may lie outside the support.
        value = jnp.where(free, value, prior.support.feasible_like(value))
    return jnp.where(counts, prior.log_prob(value), 0).sum()
