"""Normal observations with correlated channels, any of which may be missing."""

from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, PRNGKeyArray
from numpyro.distributions import Distribution, MultivariateNormal, Wishart, constraints

from seqppl.chain._numerics import matmul, sum_steps
from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._gaussian import LOG_ROOT_TWO_PI, Located, mean_prior, pooled
from seqppl.emissions._reading import Index, Observed, Rows, Shares, Weights, moments
from seqppl.parameters._declaration import Scales, Values, parameter
from seqppl.parameters._given import require_shape
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import within_memory


class MultivariateGaussian(Located):
    """Normal observations with a full covariance. Missing channels are integrated out exactly.

    `mean` is `[K, channels]` and `covariance` `[K, channels, channels]`, or one matrix that every
    state starts from.

    >>> MultivariateGaussian()
    MultivariateGaussian()
    """

    mean: Float[Array, "K D"] = parameter(constraints.real, "state", "channel")
    covariance: Float[Array, "K D D"] = parameter(
        constraints.positive_definite, "state", "channel", "other_channel"
    )

    _closed_form: ClassVar[bool] = True
    _entrywise: ClassVar[bool] = False
    _pooled: ClassVar[str] = "covariance"

    def distribution(self) -> Distribution:
        return MultivariateNormal(self.mean, self.covariance, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "covariance": sd[..., None] ** 2 * np.eye(sd.shape[1])}

    def _shapes(self, states: int, channels: int | None) -> dict[str, tuple[int, ...]]:
        width = channels or 1
        own = {"mean": (states, width), "covariance": (states, width, width)}
        return super()._shapes(states, channels) | own

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        shapes = self._shapes(states, channels or self.num_channels())
        count = shapes["mean"][1]
        within_memory(f"Each state's covariance of {count:,} channels", 16 * states * count**2)
        require_shape("emission.mean", self.mean, shapes["mean"])
        shape = shapes["covariance"]
        require_shape("emission.covariance", self.covariance, shape, shape[1:])
        others = Family.with_shapes(replace(self, covariance=None), states, count)
        if self.covariance is None:
            return others
        covariance = np.broadcast_to(self.covariance, shape).copy()
        for k, matrix in enumerate(covariance):
            sd = np.sqrt(np.abs(np.diag(matrix))) + 1e-150
            scaled = matrix / np.outer(sd, sd)
            if np.abs(scaled - scaled.T).max() > 1e-5 or np.linalg.eigvalsh(scaled)[0] <= 0:
                raise ValueError(
                    f"emission.covariance[{k}] must be symmetric and positive definite."
                )
        return replace(others, covariance=covariance)

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        """With the P patterns of observed channels, the complete one first, and each step's."""
        seen, layout = ~np.isnan(rows), data._layout
        partial = seen.any(1) & ~seen.all(1)
        found, which = np.unique(seen[partial], axis=0, return_inverse=True)
        patterns = np.ones((round_up(len(found) + 1), rows.shape[1]), bool)
        patterns[1 : len(found) + 1] = found
        pattern = np.zeros(len(rows), np.int32)
        pattern[partial] = which.ravel() + 1
        return Observed(
            layout.pack(rows, np.nan), layout.pack(pattern, 0), jax.device_put(patterns)
        )

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        whiten, constant = self._whitening(observed.shared)
        distance = (_apply(whiten, self._deviations(observed), observed) ** 2).sum(2)
        return jnp.where(
            _any_seen(observed), constant[observed.by_step].swapaxes(1, 2) - distance / 2, 0
        )

    def scores_per_state(self) -> int:
        return 1 if self.mean is None else self.mean.shape[-1]

    def _statistics(self, observed: Observed, weights: Weights) -> tuple[Array, Array, Array]:
        """A missing channel counts at its mean, and with its variance, given those observed."""
        weights = jnp.where(_any_seen(observed), weights, 0)
        total, deviations = sum_steps(weights)[:, None], self._deviations(observed)
        unexplained: Any = 0
        if len(observed.shared) > 1:
            whiten, _ = self._whitening(observed.shared)
            explained = matmul(whiten, self.covariance)
            missing = ~observed.shared[:, None, :, None]
            regression = jnp.where(missing, matmul(explained.mT, whiten), 0)
            deviations = deviations + _apply(regression, deviations, observed)
            left = jnp.where(
                missing & missing.mT, self.covariance - matmul(explained.mT, explained), 0
            )
            shares = jnp.zeros(whiten.shape[:2], weights.dtype)
            shares = shares.at[observed.by_step].add(weights.swapaxes(1, 2))
            unexplained = (shares[..., None, None] * left).sum(0)
        weighted = weights[:, :, None] * deviations
        scatter = jnp.einsum("tkib,tkjb->kij", weighted, deviations, precision="highest")
        return total, sum_steps(weighted), scatter + unexplained

    def _estimate(self, name: str, statistics: tuple[Array, Array, Array], old: Self) -> Array:
        first, second = statistics[1] / statistics[0], statistics[2] / statistics[0][..., None]
        if name == "mean":
            return old.mean + first
        # The rounding that a long move leaves is counted in, since too wide is safe.
        rounding = 8 * jnp.finfo(first.dtype).eps * jax.vmap(jnp.diag)(first**2)
        offset = first - (self.mean - old.mean)
        moved = offset[:, :, None] * offset[:, None] - first[:, :, None] * first[:, None]
        each = (second + second.mT) / 2 + moved + rounding
        return pooled(each, statistics[0][..., None]) if name in self.tied else each

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        noise = jax.random.normal(key, step.values.shape, step.values.dtype)
        return self._bent(self.mean + _coloured(self.covariance, noise), step.values)

    def _mean(self, step: Observed) -> Float[Array, " D"]:
        return self._bent(self.mean, step.values)

    def _bent(self, point: Array, y: Array) -> Float[Array, " D"]:
        """`point` moved along the regression until it agrees with the channels that `y` has."""
        seen = ~jnp.isnan(y)
        inner = jnp.where(seen & seen[:, None], self.covariance, jnp.eye(len(y), dtype=y.dtype))
        return point + matmul(self.covariance, _solved(inner, jnp.where(seen, y - point, 0)))

    def _cdf(self, y: Array, by_step: Any) -> Array:
        return ndtr((y - self.mean) / jnp.sqrt(jnp.diag(self.covariance)))

    def _deviations(self, observed: Observed) -> Float[Array, "T K D B"]:
        y = observed.values[:, None]
        return jnp.where(jnp.isnan(y), 0, y - self.mean[..., None])

    def _whitening(
        self, patterns: Bool[Array, "P D"]
    ) -> tuple[Float[Array, "P K D D"], Float[Array, "P K"]]:
        """For the observed channels: the inverse Cholesky factor, and the log constant."""
        count = len(patterns)
        within_memory(f"{count:,} patterns of missing channels", 2 * count * self.covariance.size)
        both = (patterns[:, :, None] & patterns[:, None])[:, None]
        identity = jnp.eye(patterns.shape[1], dtype=self.covariance.dtype)
        factor = jnp.linalg.cholesky(jnp.where(both, self.covariance, identity))
        inverse = solve_triangular(factor, jnp.broadcast_to(identity, factor.shape), lower=True)
        log_sd = jnp.log(jnp.diagonal(factor, axis1=2, axis2=3)) + LOG_ROOT_TWO_PI
        return jnp.where(both, inverse, 0), -jnp.where(patterns[:, None], log_sd, 0).sum(2)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        rows = self._response(data, index)
        mean, sd = moments(rows, weights, self._spread(data))
        scores = np.nan_to_num((rows - mean[:, None]) / sd[:, None])
        correlation = (scores.mT * (weights / weights.sum(0)).T[:, None]) @ scores
        correlation = np.where(np.eye(rows.shape[1], dtype=bool), 1, 0.9 * correlation)
        return {"mean": mean, "covariance": correlation * sd[:, :, None] * sd[:, None]}

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """This Wishart is flat near 0; an inverse Wishart would rule out narrow states."""
        spread = self._spread(data)
        freedom, scale = as_working_dtype(len(spread.sd) + 1), as_working_dtype(np.diag(spread.sd))
        own = {"mean": mean_prior(spread), "covariance": Wishart(freedom, scale_tril=scale)}
        return Family.default_priors(self, data) | own

    def _widths(self) -> Float[np.ndarray, "K D"]:
        return np.sqrt(np.diagonal(self.covariance, axis1=1, axis2=2))

    def _scales(self, data: Sequences) -> Scales:
        sd = self._widths()
        return Scales({"covariance": self._spread(data).floor}, {"mean": sd, "covariance": sd}, {})


# These two run at every step of every sample. jaxlib's LAPACK calls share out so large a batch
# among the threads that they themselves run on, and two at once can wait for each other for ever.


def _coloured(covariance: Float[Array, "D D"], noise: Float[Array, " D"]) -> Float[Array, " D"]:
    """The Cholesky factor times `noise`, a column at a time."""

    def column(j: Array, carry: tuple[Array, Array]) -> tuple[Array, Array]:
        left, total = carry
        part = jnp.where(jnp.arange(len(noise)) >= j, left[j] / jnp.sqrt(left[j, j]), 0)
        return left - jnp.outer(part, part), total + part * noise[j]

    return jax.lax.fori_loop(0, len(noise), column, (covariance, jnp.zeros_like(noise)))[1]


def _solved(covariance: Float[Array, "D D"], vector: Float[Array, " D"]) -> Float[Array, " D"]:
    """By Gauss-Jordan elimination, which needs no pivoting on a covariance."""

    def eliminate(j: Array, rows: Array) -> Array:
        row = rows[j] / rows[j, j]
        return (rows - jnp.outer(rows[:, j], row)).at[j].set(row)

    rows = jnp.column_stack([covariance, vector])
    return jax.lax.fori_loop(0, len(vector), eliminate, rows)[:, -1]


def _any_seen(observed: Observed) -> Bool[Array, "T 1 B"]:
    return ~jnp.isnan(observed.values).all(1, keepdims=True)


def _apply(
    matrices: Float[Array, "P K D D"], vectors: Float[Array, "T K D B"], observed: Observed
) -> Float[Array, "T K D B"]:
    """Multiply each step's vector by the matrix of its pattern."""
    if len(matrices) == 1:
        return jnp.einsum("kij,tkjb->tkib", matrices[0], vectors, precision="highest")

    @jax.checkpoint
    def one_step(step: tuple[Array, Array]) -> Array:
        return (matrices[step[0]].transpose(1, 2, 3, 0) * step[1][:, None]).sum(2)

    return jax.lax.map(one_step, (observed.by_step, vectors))
