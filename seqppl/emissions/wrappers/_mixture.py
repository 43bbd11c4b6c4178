"""Several components in each state."""

from collections.abc import Hashable, Iterator
from dataclasses import replace as replace_fields
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import normalise, safe_log
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family, require_family
from seqppl.emissions._fields import first_field
from seqppl.emissions._location import SEE_OBSERVATIONS
from seqppl.emissions._reading import Encoded, Index, Source
from seqppl.emissions._sort_keys import SortKey, entry_keys, summary_key
from seqppl.emissions._starts import k_means, known_sort_key, starting_values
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
from seqppl.parameters._declaration import Parameter, Values, inline, parameter, static
from seqppl.parameters._given import require_shape, shown, summing_to_one
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import whole_number, within_memory


class Mixture(Wrapper):
    """Each state draws from one of `components` copies of `family`, with probabilities `share`.

    The family's fields keep their names, and gain a second axis: a Gaussian's `mean` is
    `[K, components]`, or `[K, components, channels]`. A tied field is the same in all of them.

    >>> from seqppl.emissions import Gaussian
    >>> Mixture(Gaussian(), 3)
    Mixture(Gaussian(), 3)
    """

    family: Family = inline()
    share: Float[Array, "K M"] = parameter(
        constraints.simplex, "state", "component", separable=True
    )
    components: int = static()

    takes_many_steps: ClassVar[bool] = True

    def __init__(self, family: Family, components: int, share: Any = None) -> None:
        require_family("family", family)
        self.family, self.components = family, whole_number("components", components)
        within_memory(f"A mixture of {components:,} components", 64 * self.components**2)
        self.share = share

    def __repr__(self) -> str:
        parts = [repr(self.family), str(self.components), *shown({"share": self.share})]
        return f"Mixture({', '.join(parts)})"

    def describe(self) -> str:
        return f"{self.family.describe()} mixture of {self.components}"

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared, family = super().declarations(), self.family if data is None else self._flat()
        for name, own in family.declarations(data).items():
            for key in () if data is None else ("floor", "scale", "unused"):
                x, shape = getattr(own, key), values_of(family)[name].shape
                if np.shape(x) == shape or (np.ndim(x) > 1 and len(x) == shape[0]):
                    own = own._replace(**{key: self._grouped(x)})
            if isinstance(own.separable, tuple):
                separable = (0, 1) * (0 in own.separable) + tuple(x + 1 for x in own.separable if x)
                own = own._replace(separable=separable)
            axes = ("state", "component", *own.axes[1:])
            declared[name] = own._replace(axes=axes, tied=2 * own.tied)
        return declared

    def _flat(self) -> Family:
        """The family with a state for each component of each state."""
        values, declared = values_of(self.family), self.family.declarations()
        for name, x in values.items():
            shared_axes = 2 * (declared[name].constraint is constraints.positive_definite)
            if x is not None and x.ndim > shared_axes:
                if x.shape[1:2] != (self.components,):
                    raise ValueError(
                        f"emission.{name} must have an axis of states and one of "
                        f"{self.components} components, got the shape {x.shape}."
                    )
                values[name] = x.reshape(-1, *x.shape[2:])
        return with_values(self.family, values)

    def _grouped(self, x: Any) -> Any:
        """From the flat family's axis of states to those of states and components."""
        return x.reshape(-1, self.components, *x.shape[1:])

    # The distribution at one step.

    def _responsibilities(
        self, y: Float[Array, "*steps D"], inputs: Any
    ) -> tuple[Float[Array, "*steps K M"], Float[Array, "*steps K"]]:
        """Each component's log-probability given `y`, and the log-density of `y`."""
        densities = step_log_prob(self._flat(), y, inputs)
        joint = densities.reshape(*y.shape[:-1], *self.share.shape) + safe_log(self.share)
        if y.ndim == 1:
            log_shares, total = normalise(joint.T)
            return log_shares.T, total
        log_shares, total = normalise(joint.transpose(3, 0, 2, 1))  # A long axis last is fastest.
        return log_shares.transpose(1, 3, 2, 0), total.mT

    def _log_shares(self, inputs: Any, given: Float[Array, " D"] | None) -> Float[Array, "K M"]:
        if given is None or not handles_missing(self.family):
            return safe_log(self.share)
        return self._responsibilities(given, inputs)[0]

    def log_prob(self, y: Float[Array, "*steps D"], inputs: Any = None) -> Float[Array, "*steps K"]:
        return jnp.where(
            jnp.isnan(y).all(-1, keepdims=True), 0, self._responsibilities(y, inputs)[1]
        )

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None, given: Any = None
    ) -> Float[Array, " D"]:
        own, (first, second) = one_state(self, state, keep_axis=True), jax.random.split(key)
        component = jax.random.categorical(first, own._log_shares(inputs, given)[0])
        return step_sample(own._flat(), second, component, inputs, given)

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any = None, given: Any = None) -> Array:
        means = self._grouped(step_mean(self._flat(), inputs, given))
        return (means.T * jnp.exp(self._log_shares(inputs, given)).T).sum(-2).T

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any = None, strict: bool = False) -> Array:
        each = self._grouped(step_cdf(self._flat(), y, inputs, strict))
        return (self.share[..., None] * each).sum(1)

    @shortcut("log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        log_shares, sides = safe_log(self.share)[..., None], step_log_tails(self._flat(), y, inputs)
        lower, upper = (log_weighted_sum(log_shares, self._grouped(x), 1) for x in sides)
        return lower, upper

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> tuple[Array, PyTree]:
        """The expected count of each component, and the family's statistics under those weights."""
        counts = weights[:, None] * self._observed_shares(y, inputs)
        return counts, self._flat().statistics(y, counts.reshape(-1), inputs)

    def total_statistics(self, y: Array, weights: Array, inputs: Any = None) -> tuple[Array, Any]:
        counts = weights[..., None] * self._observed_shares(y, inputs)
        own = self._flat().total_statistics(y, jax.lax.collapse(counts, 2), inputs)
        return counts.sum(0).sum(0), own

    def _observed_shares(self, y: Float[Array, "*steps D"], inputs: Any) -> Array:
        missing = jnp.isnan(y).all(-1)[..., None, None]
        return jnp.where(missing, 0, jnp.exp(self._responsibilities(y, inputs)[0]))

    def m_step(self, statistics: tuple[Array, PyTree], current: Self) -> Values:
        values = self._flat().m_step(statistics[1], current._flat())
        return {name: self._grouped(x) for name, x in values.items()} | {"share": statistics[0]}

    def scores_per_state(self) -> int:
        return self.components * self.family.scores_per_state()

    # Reading data.

    def read(self, data: Source) -> Encoded:
        return self._flat().read(data)

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        return self._flat().encode(y, data)

    def encoding_key(self, data: Sequences) -> Hashable:
        return type(self), self._flat().encoding_key(data)

    def num_channels(self) -> int | None:
        return self._flat().num_channels()

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return self._flat().channel_symbols()

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self._flat().axis_names() | {"component": tuple(range(self.components))}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        count = states * self.components
        within_memory(f"A start for {count:,} components", 2**14 * count)
        return self._holding(self._flat().with_shapes(count, channels), states)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        return self._holding(self._flat().adapted_to(states * self.components, data), states)

    def _holding(self, flat: Family, states: int) -> Self:
        require_shape("emission.share", self.share, (states, self.components))
        share = None if self.share is None else summing_to_one("emission.share", self.share)
        grouped = {name: self._grouped(x) for name, x in values_of(flat).items() if x is not None}
        family = with_values(flat, grouped)
        return replace(self, family=family, share=share, _channels=flat.channel_names)

    @shortcut(*SEE_OBSERVATIONS)
    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        flat = self._flat().with_origins(data, held)
        return replace(self, family=with_values(flat, values_of(self.family)))

    # Starting values, priors, and the order of the states.

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return self._flat().cluster_features(data, index)

    def init(self, start: Start) -> Values:
        """Each state's rows are clustered again, into its components."""
        weights: Any = start.weights
        points, count = self.cluster_features(start.data, start.rows), len(weights)  # type: ignore[arg-type]
        parts = np.zeros(count, int)
        for state in np.unique(owners := weights.argmax(1)):
            own = owners == state
            parts[own] = k_means(points[own], self.components, 10, start.rng)
        shares = weights[:, :, None] * (np.eye(self.components)[parts][:, None] + 0.1 / count)
        flat = replace_fields(start, states=shares[0].size, weights=shares.reshape(count, -1))
        values = {name: self._grouped(x) for name, x in starting_values(self._flat(), flat).items()}
        share = 0.9 * shares.sum(0) / shares.sum((0, 2))[:, None] + 0.1 / self.components
        return values | {"share": share}

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return self._flat().default_priors(data)

    def min_effective_observations(self) -> Any:
        return self._flat().min_effective_observations() / np.maximum(np.min(self.share, 1), 1e-12)

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        if (key := known_sort_key(self._flat())) is None:
            return None
        # Shares in float32 do not quite sum to 1, which would swamp means that are far from 0.
        shares = None if self.share is None else np.asarray(self.share, float)
        return np.average(self._grouped(np.asarray(key, float)), 1, shares)

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        first = first_field(self.family)[0]
        yield from summary_key(self, first)
        yield from entry_keys(self, self.family.first_angle())

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Components are sorted as states are, unless the user's values or priors number them."""
        values = values | super().canonical_form(values, batch_axes, user_given, fixed)
        if user_given:
            return values
        flat = {name: x.reshape(-1, *x.shape[batch_axes + 2 :]) for name, x in values.items()}
        key = np.reshape(with_values(self.family, flat).sort_key(), values["share"].shape)  # type: ignore[arg-type]
        order = key.argsort(-1, kind="stable")
        return {
            name: np.take_along_axis(
                x, order.reshape(order.shape + (1,) * (x.ndim - order.ndim)), batch_axes + 1
            )
            for name, x in values.items()
        }
