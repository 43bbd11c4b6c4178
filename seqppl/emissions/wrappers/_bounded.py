"""The half of `Censored` that reads no data: the distribution of a value known within bounds."""

from typing import Any, ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree

from seqppl.chain._numerics import or_zero, safe_log
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.emissions._reading import Shared, array_module
from seqppl.emissions._steps import (
    draws_whole_numbers,
    one_state,
    state_count,
    step_log_prob,
    step_log_tails,
    step_mean,
    step_sample,
)
from seqppl.emissions._tails import Tails, log_mass, within
from seqppl.emissions.wrappers._censoring import FLAGS, Limit, layers
from seqppl.emissions.wrappers._truncated import Truncated, just_below, open_tails
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import host_only, inline
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace


class Limits(NamedTuple):
    """A step's inputs: the family's `own`, and the limits of detection, which may be `Shared`."""

    own: PyTree = None
    lower: Any = None
    upper: Any = None

    def sides(self) -> list[Any]:
        return [x.value if isinstance(x, Shared) else x for x in (self.lower, self.upper)]


class Bounded(Wrapper):
    """If it is `_revealed`, draws and means are of the true value, within the bounds `given`."""

    family: Emission = inline()
    lower: Limit = host_only()
    upper: Limit = host_only()
    flag: str | None = eqx.field(static=True, default=None)
    interval: bool = False
    _revealed: bool = False

    handles_missing: ClassVar[bool] = True

    def auxiliary_channels(self) -> tuple[int, ...]:
        return (1,) if self.flag or self.interval else ()

    def bound_channels(self) -> tuple[int, ...]:
        return (0, 1) if self.interval else ()

    def _bounds(self, y: Float[Any, "*steps C"], limits: Limits) -> tuple[Any, Any]:
        """The least and the greatest that each true value can be. Both are NaN if it is missing."""
        xp = array_module((y, limits))
        if self.interval:
            return y[..., :1], y[..., 1:]
        if self.flag:
            y, flag = y[..., :1], y[..., 1:]
            below, above = (x is not None and flag == x for x in FLAGS[self.flag])
        else:
            lower, upper = limits.sides()
            below, above = lower is not None and y <= lower, upper is not None and y >= upper
            y = y if lower is None else xp.maximum(y, lower)
            y = y if upper is None else xp.minimum(y, upper)
        return xp.where(below, -np.inf, y), xp.where(above, np.inf, y)

    def _density_points(self, low: Any, high: Any) -> Any:
        """Where the family's density is needed: at exact values and the middles of intervals."""
        xp = array_module((low, high))
        wanted = low == high if self.is_discrete() else xp.isfinite(low) & xp.isfinite(high)
        low, high = (xp.where(wanted, x, 0) for x in (low, high))
        return xp.where(wanted, low + (high - low) / 2, np.nan)

    def _limits(self, inputs: Limits | None) -> Limits:
        """A direct call needs no inputs if the limits are numbers."""
        if inputs is not None:
            return inputs
        return Limits(None, *(x and jnp.asarray(x, float) for x in (self.lower, self.upper)))

    def _tails(self, y: Array, limits: Limits) -> Tails:
        return open_tails(lambda x: step_log_tails(self.family, x, limits.own), y)

    def _below(self, y: Array, limits: Limits) -> Array:
        return just_below(y, draws_whole_numbers(self.family, limits.own))

    def log_prob(self, y: Float[Array, " C"], inputs: Any = None) -> Float[Array, " K"]:
        y, limits = jnp.asarray(y, float), self._limits(inputs)
        low, high = self._bounds(y, limits)
        density = step_log_prob(self.family, self._density_points(low, high), limits.own)
        if self.interval:
            return self._log_interval(low, high, density, limits)
        below, above = low == -jnp.inf, high == jnp.inf
        if self.flag:
            point = jnp.where(above, self._below(low, limits), high)
            lower, upper = self._tails(point, limits)
            valid = jnp.isnan(y[0]) | (y[1] == 0) | below[0] | above[0]
            density = jnp.where(valid, density, -jnp.inf)
        else:  # The tails depend on the limits alone, and so are often the same at every step.
            least, most = (x if x is None else x + jnp.zeros(y.shape) for x in limits.sides())
            lower = 0 if least is None else self._tails(least, limits)[0]  # type: ignore[assignment]
            upper = 0 if most is None else self._tails(self._below(most, limits), limits)[1]  # type: ignore[assignment]
        return density + jnp.where(below, lower, jnp.where(above, upper, 0)).sum(-1)

    def _log_interval(self, low: Array, high: Array, density: Array, limits: Limits) -> Array:
        """A narrow interval's mass is its width times the density, once rounding hides the rest."""
        start, end = self._tails(self._below(low, limits), limits), self._tails(high, limits)
        mass, whole = (x[:, 0] for x in log_mass(start, end))
        if not draws_whole_numbers(self.family, limits.own):
            bounded = jnp.isfinite(low) & jnp.isfinite(high)
            midpoint = density + safe_log(jnp.where(bounded & (low < high), high - low, 0))
            gap = jnp.exp(midpoint - or_zero(whole)) - jnp.exp(mass - or_zero(whole))
            rounding = 16 * jnp.finfo(mass.dtype).eps * (1 + jnp.abs(or_zero(whole)))
            narrow = bounded & (jnp.abs(gap) < rounding) & (mass < whole - 2)
            mass = jnp.where(narrow, midpoint, mass)
        return jnp.where(((low == high) & jnp.isfinite(low)) | jnp.isnan(low), density, mass)

    def _in_columns(self, y: Float[Array, "*K D"]) -> Float[Array, "*K C"]:
        """An exact value, as the data writes one."""
        if not self.auxiliary_channels():
            return y
        return jnp.concatenate([y, y if self.interval else jnp.zeros_like(y)], -1)

    def _between(self, state: Any, low: Array, high: Array, limits: Limits) -> Truncated:
        """A state's distribution, within bounds that are open where they are NaN."""
        by_state = isinstance(layers(self.family)[-1], Family)
        own = one_state(self.family, state, keep_axis=True) if by_state else self.family

        def tails(x: Array) -> Any:
            return tuple(
                side[0 if by_state else state] for side in step_log_tails(own, x, limits.own)
            )

        discrete = draws_whole_numbers(self.family, limits.own)
        low, high = (jnp.ceil(low), jnp.floor(high)) if discrete else (low, high)
        low = jnp.where(jnp.isnan(low), -jnp.inf, low)
        return Truncated(tails, discrete, low, jnp.where(jnp.isnan(high), jnp.inf, high))

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None, given: Any = None
    ) -> Float[Array, " C"]:
        limits = self._limits(inputs)
        if self._revealed and given is not None:
            between = self._between(state, *self._bounds(given, limits), limits)
            return self._in_columns(between.quantile(jax.random.logistic(key, between.low.shape)))
        draw = step_sample(self.family, key, state, limits.own, None)
        return self._in_columns(draw.clip(*limits.sides()))

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any = None, given: Any = None) -> Float[Array, "K C"]:
        limits, states = self._limits(inputs), jnp.arange(state_count(self.family) or 1)
        mean = step_mean(self.family, limits.own, None)
        if self._revealed and given is not None:
            low, high = self._bounds(given, limits)
            within = jax.vmap(lambda k: self._between(k, low, high, limits).mean())(states)
            mean = jnp.where(jnp.isnan(low), mean, within)
        elif not self.auxiliary_channels():
            unknown = jnp.full(mean.shape[1], jnp.nan)
            mean = jax.vmap(
                lambda k: self._between(k, unknown, unknown, limits).mean(*limits.sides())
            )(states)
        return self._in_columns(mean)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " C"], inputs: Any = None, strict: bool = False) -> Array:
        """At the upper bound or, if `strict`, below the lower one."""
        limits = self._limits(inputs)
        low, high = self._bounds(y, limits)
        share = jnp.exp(self._tails(self._below(low, limits) if strict else high, limits)[0])
        return jnp.broadcast_to(share, (len(share), len(y)))

    @shortcut("cdf")
    def log_tails(self, y: Float[Array, " C"], inputs: Any = None) -> Tails:
        """Of what `sample` draws: a value within its limits, or else an exact one."""
        limits = self._limits(inputs)
        if not self.auxiliary_channels():
            lower, upper = limits.sides()
            beyond = lower is not None and y < lower, upper is not None and y >= upper
            return within(step_log_tails(self.family, y, limits.own), *beyond)
        value = step_log_tails(self.family, y[:1], limits.own)
        if self.interval:
            other = step_log_tails(self.family, y[1:], limits.own)
        else:
            other = within(value, y[1] < 0, y[1] >= 0)
        return jnp.hstack([value[0], other[0]]), jnp.hstack([value[1], other[1]])


def revealed(tree: Any) -> Any:
    """With every censored emission in it giving the true values, within the bounds of the data."""

    def is_censored(x: Any) -> bool:
        return isinstance(x, Bounded)

    return jax.tree.map(
        lambda x: replace(x, _revealed=True) if is_censored(x) else x, tree, is_leaf=is_censored
    )
