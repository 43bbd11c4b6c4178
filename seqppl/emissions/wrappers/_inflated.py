"""Extra zeros."""

from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution, ZeroInflatedDistribution, constraints

from seqppl.chain._numerics import normalise, safe_log
from seqppl.data._sequences import Sequences
from seqppl.emissions._channels import aligned, channel_sum
from seqppl.emissions._family import Family, require_family
from seqppl.emissions._fields import example_distribution, in_field_shapes, is_joint, tied_names
from seqppl.emissions._location import with_origin
from seqppl.emissions._reading import (
    Index,
    Rows,
    Source,
    array_module,
    by_channel,
    column_names,
    read_once,
    weighted_mean,
)
from seqppl.emissions._sort_keys import SortKey, summary_key
from seqppl.emissions._steps import (
    handles_missing,
    one_state,
    step_cdf,
    step_log_prob,
    step_log_tails,
    step_mean,
    step_sample,
)
from seqppl.emissions._tails import Tails, log_weighted_sum
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import Parameter, Values, inline, parameter
from seqppl.parameters._given import shown
from seqppl.parameters._origins import Held, require_resolved
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace
from seqppl.parameters._start import Start


class ZeroInflated(Wrapper, Family):
    """0 with probability `zero`, and otherwise a draw from `family`, in independent channels.

    A family of counts may draw a 0 too. Its fields keep their names, as in `"emission.rate"`.

    >>> from seqppl.emissions import Poisson
    >>> ZeroInflated(Poisson([2, 10]), zero=0.3).rate.tolist()
    [2.0, 10.0]
    """

    family: Family = inline()
    zero: Float[Array, "K *D"] = parameter(constraints.unit_interval)

    is_location: ClassVar[bool] = False
    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        family = self.family
        require_family("family", family)
        has_no_zero = family.channel_symbols() or family.is_circular
        if has_no_zero or isinstance(family, ZeroInflated) or is_joint(family):
            raise TypeError(f"{family.describe()} has no zero-inflated form.")
        self.family = with_origin(family, None)  # Its zeros must stay where they are.
        self.tied = ("zero",) if self.tied is True else tied_names(self.tied, ["zero"])

    def __repr__(self) -> str:
        arguments = shown({"zero": self.zero, "tied": list(self.tied) or None})
        return f"ZeroInflated({', '.join([repr(self.family), *arguments])})"

    def describe(self) -> str:
        return f"zero-inflated {self.family.describe()}"

    def distribution(self) -> Distribution:
        return ZeroInflatedDistribution(self.family.distribution(), gate=self.zero)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        return self.family.guess(mean, sd) | {"zero": 0.2}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations()
        return declared if data is None else declared | self._inner().declarations(_nonzero(data))

    # The distribution at one step. The family is called on each channel by itself.

    def with_prediction(self, value: Array, complement: Array | None = None) -> Self:
        return replace(self, family=self.family.with_prediction(value, complement))

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        """The family's inputs for each channel, along a second axis."""
        each = [self.family.encode(y[:, d : d + 1], data) for d in range(y.shape[1])]
        return jax.tree.map(lambda *x: array_module(x).stack(x, 1), *each)

    @shortcut("distribution")
    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        def of_channel(family: Family, y: Array, inputs: Any) -> Array:
            terms = step_log_prob(family, y[..., None], inputs)
            return terms.mT if y.ndim else terms[:, None]  # As `aligned` lays them out.

        # The family's term is dropped at these, but its gradient must be finite there.
        discrete, stand_in = self.is_discrete(), jnp.nan
        dropped = jnp.isnan(y) if discrete else jnp.isnan(y) | (y == 0)
        if not handles_missing(self.family):
            stand_in = 0 if discrete else example_distribution(self.family).support.feasible_like(y)
        wide = jax.tree.map(lambda x: by_channel(x) + jnp.zeros(y.shape[-1]), self.family)
        each = jax.vmap(of_channel, (1, -1, y.ndim - 1), -2)
        own = each(wide, jnp.where(dropped, stand_in, y), inputs)
        zero, y = aligned(self.zero, y)
        drawn = safe_log(1 - zero) + own
        extra = jnp.broadcast_to(safe_log(zero), drawn.shape)
        at_zero = normalise(jnp.stack([extra, drawn]))[1] if discrete else extra
        return channel_sum(jnp.where(y == 0, at_zero, drawn), y)

    @shortcut("distribution")
    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        first, second = jax.random.split(key)
        draw = step_sample(self.family, second, state, _of_any_channel(inputs), None)
        gate = jax.random.bernoulli(first, one_state(self, state).zero, draw.shape)
        return jnp.where(gate, 0, draw)

    @shortcut("distribution", "sample", "mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K D"]:
        return (1 - by_channel(self.zero)) * step_mean(self.family, _of_any_channel(inputs), None)

    @shortcut("distribution", "sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        zero, drawn = (
            by_channel(self.zero),
            step_cdf(self.family, y, _of_any_channel(inputs), strict),
        )
        return zero * (y > 0 if strict else y >= 0) + (1 - zero) * jnp.nan_to_num(drawn)

    @shortcut("distribution", "log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        zero, sides = by_channel(self.zero), step_log_tails(self.family, y, _of_any_channel(inputs))
        log_shares = safe_log(jnp.stack([zero, 1 - zero]))
        lower, upper = (
            log_weighted_sum(log_shares, jnp.stack([jnp.where(has_zero, 0 * zero, -jnp.inf), x]), 0)
            for has_zero, x in zip((y >= 0, y < 0), sides, strict=True)
        )
        return lower, upper

    # On the host, the family reads the data without its zeros.

    def _inner(self) -> Family:
        return replace(self.family, _channels=self.channel_names)

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._inner().encoding_key(data)

    @shortcut("distribution")
    def check_support(self, rows: Rows, data: Sequences) -> None:
        self.family.check_support(np.where(rows == 0, np.nan, rows), data)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            names = column_names(self, data)
            spread = read_once(self._inner(), _nonzero(data)).spread
            require_resolved(names, spread.mean, spread.sd, "its zeros must stay where they are")
        return self

    def response_values(self, data: Sequences, index: Any) -> np.ndarray:
        return self._inner().response_values(_nonzero(data), index)

    @shortcut("distribution")
    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        zeros = read_once(self, data).rows[index] == 0
        return np.concatenate([self._inner().cluster_features(_nonzero(data), index), zeros], -1)

    @shortcut("distribution", "guess")
    def init(self, start: Start) -> Values:
        rows = read_once(self, start.data).rows[start.rows]
        zero = weighted_mean(np.where(np.isnan(rows), rows, rows == 0), start.weights)  # type: ignore[arg-type]
        zero = (0.7 * zero + 0.3 * zero.mean(0)).clip(0.01, 0.95)
        return super().init(start) | in_field_shapes(self, {"zero": zero}, start.states, start.data)

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return super().default_priors(data) | self._inner().default_priors(_nonzero(data))

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        yield from summary_key(self, next(iter(self.declarations())))
        yield from super().sort_keys()


def _nonzero(data: Sequences) -> Sequences:
    """The data with its zeros missing."""

    def make() -> Sequences:
        rows = data.numbers()
        return data._with(_observations=np.where(rows == 0, np.nan, rows))

    return data.cached("not zero", make)


def _of_any_channel(inputs: PyTree) -> PyTree:
    """Channels differ only in what follows from their observations, which predictions ignore."""
    return jax.tree.map(lambda x: x[0], inputs)
