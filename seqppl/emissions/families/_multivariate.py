"""Normal observations with correlated channels, any of which may be missing."""

from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.linalg import solve_triangular
from jax.scipy.special import ndtr
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution, MultivariateNormal, Wishart, constraints

from seqppl.chain._numerics import matmul, unanimous
from seqppl.data._arrays import Arrays
from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import field_shapes, widths_of
from seqppl.emissions._guesses import response_spread
from seqppl.emissions._reading import Rows, Shared, Source, array_module, moments
from seqppl.emissions._steps import at_each_step, one_state
from seqppl.emissions._tails import Tails
from seqppl.emissions.families._elimination import cholesky_times, marginal_log_density, solved
from seqppl.emissions.families._incomplete import normal_tails
from seqppl.emissions.families._located import (
    LOG_ROOT_TWO_PI,
    Located,
    least_sd,
    mean_prior,
    pooled,
)
from seqppl.parameters._declaration import Values, parameter
from seqppl.parameters._given import require_positive_definite, require_shape
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import within_memory


class Pattern(NamedTuple):
    """Which channels a step has, as a row of the `table` of all P patterns in the data.

    The first row is the complete pattern. Each pattern's covariance is then factorised only once.
    """

    row: Int[Any, "*steps"]
    table: Shared


def _sd(family: Family, data: Sequences) -> Float[np.ndarray, "K D"]:
    return widths_of(family)


class MultivariateGaussian(Located):
    """Normal observations with a full covariance. Missing channels are integrated out exactly.

    `mean` is `[K, channels]` and `covariance` `[K, channels, channels]`, or one matrix that every
    state starts from.

    >>> MultivariateGaussian()
    MultivariateGaussian()
    """

    mean: Float[Array, "K D"] = parameter(
        constraints.real, "state", "channel", scale=_sd, separable=(0,)
    )
    covariance: Float[Array, "K D D"] = parameter(
        constraints.positive_definite,
        *("state", "channel", "other_channel"),
        floor=least_sd,
        scale=_sd,
        separable=(0,),
    )

    takes_many_steps: ClassVar[bool] = False

    def distribution(self) -> Distribution:
        return MultivariateNormal(self.mean, self.covariance, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "covariance": sd[..., None] ** 2 * np.eye(sd.shape[1])}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        shapes = field_shapes(self, states, channels or self.num_channels())
        count, shape = shapes["mean"][1], shapes["covariance"]
        within_memory(f"Each state's covariance of {count:,} channels", 16 * states * count**2)
        require_shape("emission.mean", self.mean, shapes["mean"])
        require_shape("emission.covariance", self.covariance, shape, shape[1:])
        others = Family.with_shapes(replace(self, covariance=None), states, count)
        if self.covariance is None:
            return others
        covariance = array_module(self.covariance).broadcast_to(self.covariance, shape).copy()
        if not is_traced(covariance):
            require_positive_definite("emission.covariance", covariance)
        return replace(others, covariance=covariance)

    def encode(self, y: Rows, data: Source) -> Pattern | None:
        if isinstance(data, Arrays):
            return None
        seen = ~np.isnan(y)
        partial = seen.any(1) & ~seen.all(1)
        found, which = np.unique(seen[partial], axis=0, return_inverse=True)
        table = np.ones((round_up(len(found) + 1), y.shape[1]), bool)
        table[1 : len(found) + 1] = found
        row = np.zeros(len(y), np.int32)
        row[partial] = which.ravel() + 1
        return Pattern(row, Shared(table))

    # The distribution at one step.

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, " D"], inputs: Any = None) -> Float[Array, " K"]:
        seen = ~jnp.isnan(y)
        deviation = jnp.where(seen, jnp.nan_to_num(y) - self.mean, 0)

        def by_pattern(row: Any, table: Any) -> Array:
            whiten, constant = self._whitening(table)
            distance = (_times(whiten, row, deviation) ** 2).sum(1)
            return jnp.where(seen.any(), constant[row] - distance / 2, 0)

        if inputs is not None:
            return by_pattern(inputs.row, inputs.table.value)
        # The patterns of traced data are not known, so gaps take a factorisation at every step.
        each = jax.checkpoint(jax.vmap(marginal_log_density, (0, 0, None)))
        return jax.lax.cond(
            unanimous(seen.all() | ~seen.any()),
            lambda: by_pattern(0, np.ones((1, len(y)), bool)),
            lambda: each(self.covariance, deviation, seen),
        )

    @shortcut("distribution")
    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None, given: Any = None
    ) -> Float[Array, " D"]:
        own = one_state(self, state)
        noise = jax.random.normal(key, own.mean.shape, float)
        return _conditioned(own.mean + cholesky_times(own.covariance, noise), own.covariance, given)

    @shortcut("distribution", "sample")
    def expected_value(self, inputs: Any = None, given: Any = None) -> Float[Array, "K D"]:
        return jax.vmap(_conditioned, (0, 0, None))(self.mean, self.covariance, given)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        return ndtr((y - self.mean) / jnp.sqrt(jnp.diagonal(self.covariance, axis1=1, axis2=2)))

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        sd = jnp.sqrt(jnp.diagonal(self.covariance, axis1=1, axis2=2))
        return normal_tails((y - self.mean) / sd)

    def scores_per_state(self) -> int:
        return 1 if self.mean is None else self.mean.shape[-1]

    def _whitening(
        self, patterns: Bool[Array, "P D"]
    ) -> tuple[Float[Array, "P K D D"], Float[Array, "P K"]]:
        """For each pattern's channels: the inverse Cholesky factor, and the log constant."""
        count = len(patterns)
        within_memory(f"{count:,} patterns of missing channels", 2 * count * self.covariance.size)
        both = (patterns[:, :, None] & patterns[:, None])[:, None]
        identity = jnp.eye(patterns.shape[1], dtype=float)
        factor = jnp.linalg.cholesky(jnp.where(both, self.covariance, identity))
        inverse = solve_triangular(factor, jnp.broadcast_to(identity, factor.shape), lower=True)
        log_sd = jnp.log(jnp.diagonal(factor, axis1=2, axis2=3)) + LOG_ROOT_TWO_PI
        return jnp.where(both, inverse, 0), -jnp.where(patterns[:, None], log_sd, 0).sum(2)

    # EM.

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> tuple[Array, ...]:
        """The weight, and the first two moments about each state's mean.

        A missing channel counts at its mean, and with its variance, given those that are observed.
        """
        pattern = Pattern(np.zeros((1, 1), int), Shared(~jnp.isnan(y)[None]))
        return self._moments(y[None, None], weights[None, None], pattern, True)

    def total_statistics(self, y: Array, weights: Array, inputs: Any = None) -> tuple[Array, ...]:
        """By one matrix product, so that no outer product is formed for each step."""
        if inputs is None:
            return super().total_statistics(y, weights, inputs)
        return self._moments(y, weights, inputs, len(inputs.table.value) > 1)

    def _moments(
        self, y: Float[Array, "M N D"], weights: Array, pattern: Pattern, has_gaps: bool
    ) -> tuple[Float[Array, "K 1"], Float[Array, "K D"], Float[Array, "K D D"]]:
        weights = jnp.where(jnp.isnan(y).all(-1, keepdims=True), 0, weights)
        deviations = jnp.where(jnp.isnan(y[:, :, None]), 0, y[:, :, None] - self.mean)
        unexplained: Any = 0
        if has_gaps:
            whiten, _ = self._whitening(pattern.table.value)
            missing = ~pattern.table.value[:, None, :, None]
            explained = matmul(whiten, self.covariance)
            slopes = jnp.where(missing, matmul(explained.mT, whiten), 0)
            deviations += at_each_step(
                lambda x, row: _times(slopes, row, x), deviations, pattern.row
            )
            left = self.covariance - matmul(explained.mT, explained)
            shares = jnp.zeros(whiten.shape[:2], weights.dtype).at[pattern.row].add(weights)
            unexplained = (shares[..., None, None] * jnp.where(missing & missing.mT, left, 0)).sum(
                0
            )
        weighted = weights[..., None] * deviations
        scatter = jnp.einsum("mnki,mnkj->kij", weighted, deviations, precision="highest")
        return weights.sum(0).sum(0)[:, None], weighted.sum(0).sum(0), scatter + unexplained

    def m_step(self, statistics: tuple[Array, ...], current: Self) -> Values:
        count = statistics[0]
        first, second = statistics[1] / count, statistics[2] / count[..., None]
        # The rounding that a long move leaves is counted in, since too wide a variance is safe.
        rounding = 8 * jnp.finfo(first.dtype).eps * jax.vmap(jnp.diag)(first**2)
        offset = first - (current.mean - self.mean)
        moved = offset[:, :, None] * offset[:, None] - first[:, :, None] * first[:, None]
        each = (second + second.mT) / 2 + moved + rounding
        covariance = pooled(each, count[..., None]) if "covariance" in self.tied else each
        mean = {} if "mean" in self.tied else {"mean": self.mean + first}
        return mean | {"covariance": covariance}

    # Starting values and priors.

    @shortcut("distribution", "guess")
    def init(self, start: Start) -> Values:
        weights: Any = start.weights
        rows = self.response_values(start.data, start.rows)
        mean, sd = moments(rows, weights, response_spread(self, start.data))
        scores = np.nan_to_num((rows - mean[:, None]) / sd[:, None])
        correlation = (scores.mT * (weights / weights.sum(0)).T[:, None]) @ scores
        correlation = np.where(np.eye(rows.shape[1], dtype=bool), 1, 0.9 * correlation)
        return {"mean": mean, "covariance": correlation * sd[:, :, None] * sd[:, None]}

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """This Wishart is flat near 0; an inverse Wishart would rule out narrow states."""
        spread = response_spread(self, data)
        freedom, scale = as_working_dtype(len(spread.sd) + 1), as_working_dtype(np.diag(spread.sd))
        own = {"mean": mean_prior(spread), "covariance": Wishart(freedom, scale_tril=scale)}
        return Family.default_priors(self, data) | own


def _conditioned(
    point: Float[Array, " D"], covariance: Float[Array, "D D"], given: Float[Array, " D"] | None
) -> Float[Array, " D"]:
    """`point` moved along the regression until it agrees with the channels that `given` has."""
    if given is None:
        return point
    seen = ~jnp.isnan(given)
    inner = jnp.where(seen & seen[:, None], covariance, jnp.eye(len(given), dtype=float))
    return point + matmul(covariance, solved(inner, jnp.where(seen, given - point, 0)))


def _times(
    matrices: Float[Array, "P K D D"], row: Int[Any, ""], vectors: Float[Array, "K D"]
) -> Float[Array, "K D"]:
    """Each state's vector times its matrix for the pattern in `row`."""
    if len(matrices) == 1:
        return jnp.einsum("kij,kj->ki", matrices[0], vectors, precision="highest")

    # One line of the matrices at a time, so that no whole matrix is gathered for every step.
    @jax.checkpoint
    def line(lines: Float[Array, "P K D"]) -> Float[Array, " K"]:
        return (lines[row] * vectors).sum(1)

    return jax.lax.map(line, jnp.moveaxis(matrices, 2, 0)).T
