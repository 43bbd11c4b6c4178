"""Heavy tails, positive amounts, proportions and angles. The channels of each are independent."""

import math
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc, gammaln, i0e
from jaxtyping import Array, Float
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._gaussian import LOG_ROOT_TWO_PI, Located, reciprocal
from seqppl.emissions._guesses import guessed
from seqppl.emissions._overrides import Shortcuts, without
from seqppl.emissions._reading import Index, Observed, Rows, Shares, refuse, weighted_mean
from seqppl.emissions._saddle import STIRLING_FROM, log_binomial, log_poisson
from seqppl.parameters._declaration import SHARPNESS, Values, parameter
from seqppl.parameters._paths import replace, with_values
from seqppl.parameters._precision import as_working_dtype

_NODES, _NODE_WEIGHTS = np.polynomial.legendre.leggauss(48)


class StudentT(Located):
    """Numbers with heavy tails: `mean` is the centre, and `df` the degrees of freedom.

    >>> StudentT([0, 5], scale=1, df=4)
    StudentT(mean=[0.0, 5.0], scale=1.0, df=4.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    scale: Float[Array, "K *D"] = parameter(constraints.positive)
    df: Float[Array, "K *D"] = parameter(SHARPNESS)

    def distribution(self) -> Distribution:
        return distributions.StudentT(self.df, self.mean, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "scale": 0.8 * sd, "df": 6}

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        z = jnp.where(jnp.isnan(y), 0, jnp.nan_to_num(y) - self.mean) * reciprocal(self.scale)
        half = self.df / 2
        small, r = jnp.minimum(half, STIRLING_FROM + 1), 1 / jnp.maximum(half, STIRLING_FROM - 1)
        direct = gammaln(small + 0.5) - gammaln(small) - jnp.log(small) / 2
        series = -r * (1 / 8 - r**2 * (1 / 192 - r**2 * (1 / 640 - r**2 * 17 / 14336)))
        constant = jnp.where(half < STIRLING_FROM, direct, series) - jnp.log(self.scale)
        return constant - LOG_ROOT_TWO_PI - (half + 0.5) * jnp.log1p(z**2 / self.df)

    def _mean(self, step: Observed) -> Array:
        return self.mean.reshape(-1)

    def _cdf(self, y: Array, by_step: Any) -> Array:
        z, df = (y - self.mean) / self.scale, jnp.minimum(self.df, 1e5)
        return jnp.where(z < 0, 0, 1) - jnp.where(z < 0, -0.5, 0.5) * betainc(
            df / 2, 0.5, df / (df + z**2)
        )

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        df = distributions.Gamma(as_working_dtype(2), as_working_dtype(0.1))
        return super().default_priors(data) | {"df": df}


class LogNormal(Located):
    """Positive numbers whose log is normal, with mean `loc` and standard deviation `scale`.

    >>> LogNormal([0, 2], scale=0.5)
    LogNormal(loc=[0.0, 2.0], scale=0.5)
    """

    loc: Float[Array, "K *D"] = parameter(constraints.real)
    scale: Float[Array, "K *D"] = parameter(constraints.positive)

    def distribution(self) -> Distribution:
        return distributions.LogNormal(self.loc, self.scale, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"loc": mean, "scale": sd}

    def _is_location_family(self) -> bool:
        return False

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        _require_positive("LogNormal", rows, data)

    def _response(self, data: Sequences, index: Any) -> np.ndarray:
        return np.log(super()._response(data, index))


class Gamma(Family):
    """Positive numbers. `concentration` is the shape, so the sd is `mean / sqrt(concentration)`.

    >>> Gamma([1, 10], concentration=2)
    Gamma(mean=[1.0, 10.0], concentration=2.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.positive)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS)

    _sharp: ClassVar[str] = "concentration"

    def distribution(self) -> Distribution:
        rate = self.concentration / self.mean
        return distributions.Gamma(self.concentration, rate, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": ((mean / sd) ** 2).clip(0.05, 1e5)}

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        y, shape, inverse = (
            jnp.where(y > 0, y, self.mean),
            self.concentration,
            reciprocal(self.mean),
        )
        gap = shape * ((self.mean - y) * inverse)
        return log_poisson(shape, shape * (y * inverse), gap) + jnp.log(shape) - jnp.log(y)

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        _require_positive("Gamma", rows, data)

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return standardised(np.log(self._response(data, index)))


class Proportion(Family):
    """A family whose first field is a probability. A regression also supplies what it leaves."""

    _rest: Array | None = eqx.field(default=None, init=False)

    def _led_by(self, value: Array, rest: Array | None = None) -> Self:
        return replace(with_values(self, {self._first()[0]: value}), _rest=rest)

    def _both(self) -> tuple[Array, Array]:
        p = getattr(self, self._first()[0])
        return p, 1 - p if self._rest is None else self._rest


class Beta(Proportion):
    """Proportions: Beta(`mean * concentration`, `(1 - mean) * concentration`).

    >>> Beta([0.2, 0.8], concentration=10)
    Beta(mean=[0.2, 0.8], concentration=10.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.open_interval(0.0, 1.0))
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS)

    _sharp: ClassVar[str] = "concentration"

    def distribution(self) -> Distribution:
        a, b = (self.concentration * p for p in self._both())
        return distributions.Beta(a, b, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": (mean * (1 - mean) / sd**2 - 1).clip(0.5, 1e5)}

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        y, (p, q) = jnp.where(y > 0, y, 0.5), self._both()
        odds = jnp.log(self.concentration * p * q) - jnp.log(y) - jnp.log1p(-y)
        return log_binomial(self.concentration * p, self.concentration * q, y, 1 - y) + odds

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        reason = (
            "is not strictly between 0 and 1, as Beta needs. ZeroInflated(Beta()) takes 0, "
            "Binomial takes the counts behind a proportion, and Gaussian any number"
        )
        refuse((as_working_dtype(rows) <= 0) | (as_working_dtype(rows) >= 1), rows, data, reason)


class VonMises(Family):
    """Angles in radians. A fitted `mean` lies between -π and π.

    >>> VonMises([0, 3], concentration=2)
    VonMises(mean=[0.0, 3.0], concentration=2.0)
    """

    mean: Float[Array, "K *D"] = parameter(constraints.real)
    concentration: Float[Array, "K *D"] = parameter(SHARPNESS)

    _sharp: ClassVar[str] = "concentration"
    _shortcuts: ClassVar[Shortcuts] = without("_mean", "typical_value", "_features", "_start")

    def distribution(self) -> Distribution:
        return distributions.VonMises(self.mean, self.concentration, validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return {"mean": mean, "concentration": (sd**-2.0).clip(0.05, 1e5)}

    def _log_prob(self, y: Array, by_step: Any = None) -> Array:
        away = 2 * jnp.sin((jnp.nan_to_num(y) - self.mean) / 2) ** 2
        return -self.concentration * away - jnp.log(2 * math.pi * i0e(self.concentration))

    def _mean(self, step: Observed) -> Array:
        angles = self.distribution()
        direction = jnp.stack([jnp.sin(angles.mean), jnp.cos(angles.mean)])
        return ((1 - angles.variance) * direction).reshape(2, -1)

    def typical_value(self, mean: Array) -> Array:
        return jnp.arctan2(*mean)

    def _cdf(self, y: Array, by_step: Any) -> Array:
        """From -π, by quadrature outwards from the mean."""

        def beyond_mean(angle: Array) -> Array:
            offset = _wrapped(angle - self.mean)
            turns = jnp.round((angle - self.mean - offset) / (2 * math.pi))
            reach = 9 / jnp.sqrt(self.concentration)
            end = jnp.clip(offset, -reach, reach)
            density = jnp.exp(self._log_prob(self.mean + end * (_NODES[:, None] + 1) / 2))
            return turns + end / 2 * (_NODE_WEIGHTS[:, None] * density).sum(0)

        return beyond_mean(_wrapped(y)) - beyond_mean(jnp.full_like(y, -math.pi))

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        reason = "is not an angle in radians, as VonMises needs. Convert degrees with numpy.radians"
        refuse(np.abs(rows) > 2 * math.pi + 0.02, rows, data, reason)

    def _response(self, data: Sequences, index: Any) -> np.ndarray:
        """Unwrapped around the mean direction."""
        rows = self.encoded(data).rows
        centre = np.arctan2(np.nansum(np.sin(rows), 0), np.nansum(np.cos(rows), 0))
        return centre + _wrapped(rows[index] - centre)

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        angles = self.encoded(data).rows[index]
        return np.nan_to_num(np.concatenate([np.sin(angles), np.cos(angles)], -1))

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        sin, cos = (
            weighted_mean(f(self.encoded(data).rows[index]), weights) for f in (np.sin, np.cos)
        )
        sd = np.sqrt(-2 * np.log(np.hypot(sin, cos).clip(1e-3, 1 - 1e-6)))
        return self._shaped(guessed(self, np.arctan2(sin, cos), sd), weights.shape[1], data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """This one is nearly flat on the circle."""
        mean = distributions.Normal(as_working_dtype(0), as_working_dtype(math.pi))
        return super().default_priors(data) | {"mean": mean}

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Draws are kept together, around their own mean direction."""
        if "mean" not in values or "mean" in fixed:
            return {}
        mean, draws = values["mean"], tuple(range(batch_axes))
        centre = np.arctan2(np.sin(mean).sum(draws), np.cos(mean).sum(draws))
        return {"mean": centre + _wrapped(mean - centre)}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        """By the distance from 0, since a turn of π may come out as either end of the range."""
        key = super().sort_key()
        return None if key is None else np.abs(_wrapped(key))


def standardised(points: Float[np.ndarray, "*n F"]) -> Float[np.ndarray, "*n F"]:
    """With 0 for what is missing."""
    known = np.ma.masked_invalid(points.reshape(-1, points.shape[-1]))
    centred = known - known.mean(0)
    unit = known.std(0) + 1e-12 * np.abs(known).max(0)  # Rounding is not blown up.
    return (centred / np.ma.where(unit > 0, unit, 1)).filled(0).reshape(points.shape)


def _wrapped(angle: Any) -> Any:
    return (angle + math.pi) % (2 * math.pi) - math.pi


def _require_positive(name: str, rows: Rows, data: Sequences) -> None:
    reason = (
        f"is not above 0, as {name} needs. ZeroInflated({name}()) takes 0, and Gaussian any number"
    )
    refuse(as_working_dtype(rows) < np.finfo(as_working_dtype(0).dtype).tiny, rows, data, reason)
