"""Covariances with ties on single entries, and coordinates under which they stay valid.

A variance's coordinate is the log of its standard deviation. The coordinates of the other entries
give a direction Z away from the identity, and the correlations are I + t Z. The factor t solves
t (1 - log det(I + t Z) / 2) = 1, so it is near 1 while Z is small, and stops short of a singular
matrix however large Z is. Matrices that share such an entry share t, and sum their log
determinants.

This map is smooth and one to one. For two channels it is much like Fisher's z.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.sparse.csgraph import connected_components

from seqppl.parameters._blocks import Covariances, Tensor, masked_log_prob
from seqppl.parameters._precision import as_working_dtype

Matrices = Float[Array, "*K D D"]


class TiedCovariances(Covariances):
    """`leader` is the flat place of the entry whose coordinate each entry takes.

    `group` numbers the matrices that share a factor t. `counted` leaves out of the prior a matrix
    that repeats another whole.
    """

    leader: Int[Tensor, "*K D D"]
    group: Int[Tensor, "*K"]
    counted: Bool[Tensor, "*K 1 1"]

    def _natural(self, raw: Array) -> tuple[Array, Array]:
        eye, raw = np.eye(raw.shape[-1], dtype=bool), raw.ravel()[self.leader]
        logs = jnp.log(self.unit) + raw.diagonal(0, -2, -1)
        own, shared = self._log_sizes(logs)
        direction = jnp.where(eye, 0, raw * jnp.exp(shared - own))
        factor = self._factors(direction)
        t = factor[self.group][..., None, None]
        value = jnp.exp(shared) * jnp.where(eye, 1, t * raw)
        # Along Z itself the map is slower than t, which the group's coordinates share out here.
        excess = jnp.linalg.inv(eye + t * direction).trace(0, -2, -1) - len(eye)
        leads = self._scatter(jnp.ones(len(self.index), raw.dtype))
        count = self._by_group((leads * ~eye).sum((-2, -1))).clip(1)
        radial = (jnp.log1p(factor * self._by_group(excess) / 2) / count)[self.group]
        terms = shared + jnp.where(eye, 0, jnp.log(t) - radial[..., None, None])
        return value + eye * self._least(value)[..., None], leads * terms

    def _raw(self, value: Array) -> Array:
        eye = np.eye(value.shape[-1], dtype=bool)
        lifted = self._raised(value, 1.1) - eye * self._least(value)[..., None]
        logs = jnp.log(lifted.diagonal(0, -2, -1)) / 2
        own, shared = self._log_sizes(logs)
        stretch = self._stretch(lifted / jnp.exp(own))[self.group][..., None, None]
        variances = (logs - jnp.log(self.unit))[..., None]
        return jnp.where(eye, variances, stretch * lifted / jnp.exp(shared))

    def log_prior(self, value: Array) -> Float[Array, ""]:
        return masked_log_prob(self.prior, value, self.free & self.counted)

    def _log_sizes(self, logs: Float[Array, "*K D"]) -> tuple[Matrices, Matrices]:
        """For each entry, the sum of its two log standard deviations, and its tie's mean of it."""
        own = logs[..., None] + logs[..., None, :]
        totals = jnp.zeros(own.size, own.dtype).at[self.leader]
        return own, totals.add(own)[self.leader] / totals.add(1)[self.leader]

    def _by_group(self, x: Float[Array, "*K"]) -> Float[Array, " G"]:
        return jnp.zeros(self.group.size, x.dtype).at[self.group].add(x)

    def _stretch(self, correlations: Matrices) -> Float[Array, " G"]:
        """1 / t, as the correlations give it."""
        halves = jnp.log(jnp.linalg.cholesky(correlations).diagonal(0, -2, -1)).sum(-1)
        return 1 - self._by_group(halves)

    def _factors(self, direction: Matrices) -> Float[Array, " G"]:
        """Each group's t, by bisection. Its derivatives come from the equation that it solves."""
        precision, eye = np.finfo(direction.dtype), np.eye(direction.shape[-1])
        spectrum = jnp.linalg.eigvalsh(jax.lax.stop_gradient(direction))
        margin = 10 * len(eye) * precision.eps  # Rounding must leave the correlations valid.

        def residual(t: Array) -> Array:
            return t * self._stretch(t[self.group][..., None, None] * direction + eye) - 1

        def halved(_: int, ends: tuple[Array, Array]) -> tuple[Array, Array]:
            t = (ends[0] + ends[1]) / 2
            logs = jnp.log((1 + t[self.group][..., None] * spectrum).clip(margin)).sum(-1)
            low = t * (1 - self._by_group(logs) / 2) < 1
            return jnp.where(low, t, ends[0]), jnp.where(low, ends[1], t)

        ones = jnp.ones(self.group.size, direction.dtype)
        most = 1 / ones.at[self.group].max(-spectrum[..., 0] / (1 - margin))
        root = jax.lax.fori_loop(0, precision.nmant + 8, halved, (0 * ones, most))[0]
        return jax.lax.custom_root(residual, root, lambda _, t: t, lambda slope, y: y / slope(ones))


def with_tied_entries(block: Covariances, labels: Int[np.ndarray, "*K D D"]) -> TiedCovariances:
    """Each tie starts from its entries' mean, with the correlations shrunk if they must be."""
    shape, size = labels.shape, labels.shape[-1]
    places, eye = np.arange(labels.size).reshape(shape), np.eye(size, dtype=bool)
    keys = np.where(labels > 0, -labels, np.minimum(places, places.mT))
    _, first, which = np.unique(keys, return_index=True, return_inverse=True)
    leader = first[which].reshape(shape)

    def mean(x: Tensor) -> np.ndarray:
        sums = np.bincount(leader.ravel(), np.broadcast_to(x, shape).ravel())
        return sums[leader] / np.bincount(leader.ravel())[leader]

    start = mean(np.asarray(block.start, float))
    while (np.linalg.eigvalsh(start)[..., 0] <= 0).any():
        start = np.where(eye | ~np.asarray(block.free), start, 0.7 * start)
    floor, unit = (mean(x[..., None]).diagonal(0, -2, -1) for x in (block.floor, block.unit))
    flat = leader.reshape(-1, size, size)
    links = np.zeros((len(flat), len(flat)), bool)
    links[np.arange(len(flat))[:, None], flat[:, ~eye] // size**2] = True
    distinct = np.unique(flat.reshape(len(flat), -1), axis=0, return_index=True)[1]
    return TiedCovariances(
        start=as_working_dtype(start),
        free=block.free,
        index=np.flatnonzero((leader == places) & block.free),
        floor=as_working_dtype(floor),
        unit=as_working_dtype(unit),
        prior=block.prior,
        leader=leader,
        group=connected_components(links, directed=False)[1].reshape(shape[:-2]).astype(int),
        counted=np.isin(np.arange(len(flat)), distinct).reshape(*shape[:-2], 1, 1),
    )
