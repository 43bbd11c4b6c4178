"""Several components in each state."""

from collections.abc import Hashable
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import normalise, safe_log, sum_steps
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Wrapper
from seqppl.emissions._family import Family, require_family
from seqppl.emissions._reading import Index, Observed, Rows, Shares, Weights
from seqppl.emissions._starts import k_means
from seqppl.parameters._declaration import Parameter, Scales, Values, inline, parameter, static
from seqppl.parameters._given import checked, require_shape, shown, summing_to_one
from seqppl.parameters._origins import Held
from seqppl.parameters._paths import replace, values_of, with_values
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

    def __init__(self, family: Family, components: int, share: Any = None) -> None:
        require_family("family", family)
        self.family, self.components = family, whole_number("components", components)
        within_memory(f"A mixture of {components:,} components", 64 * self.components**2)
        self.share = checked("share", share, constraints.simplex)

    def __repr__(self) -> str:
        parts = [repr(self.family), str(self.components), *shown({"share": self.share})]
        return f"Mixture({', '.join(parts)})"

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        if path == "share":
            return declared
        if isinstance(declared.separable, tuple):
            declared = declared._replace(separable=(0, 1))
        return declared._replace(
            axes=("state", "component", *declared.axes[1:]), tied=2 * declared.tied
        )

    def _flat(self) -> Family:
        """The family with a state for each component of each state."""
        values, declared = values_of(self.family), self.family.declarations()
        for name, x in values.items():
            if x is not None and x.ndim > 2 * (
                declared[name].constraint is constraints.positive_definite
            ):
                if x.shape[1:2] != (self.components,):
                    raise ValueError(
                        f"emission.{name} must have an axis of states and one of "
                        f"{self.components} components, got the shape {x.shape}."
                    )
                values[name] = x.reshape(-1, *x.shape[2:])
        return with_values(self.family, values)

    def _grouped(self, x: Any) -> Any:
        return x.reshape(-1, self.components, *x.shape[1:])

    def _log_joint(self, observed: Observed) -> Float[Array, "M T K B"]:
        density = self._flat()._log_density(observed)
        density = density.reshape(len(density), *self.share.shape, -1)
        return jnp.moveaxis(density + safe_log(self.share)[..., None], 2, 0)

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        return jnp.where(_blank(observed), 0, normalise(self._log_joint(observed))[1])

    def scores_per_state(self) -> int:
        return self.components * self.family.scores_per_state()

    def _statistics(self, observed: Observed, weights: Weights) -> tuple[Array, Any]:
        owed = jnp.exp(normalise(self._log_joint(observed))[0])
        owed = jnp.moveaxis(owed * jnp.where(_blank(observed), 0, weights), 0, 2)
        return sum_steps(owed), self._flat()._statistics(observed, jax.lax.collapse(owed, 1, 3))

    def _estimate(self, name: str, statistics: tuple[Array, Any], old: Self) -> Array:
        if name == "share":
            return statistics[0]
        return self._grouped(self._flat()._estimate(name, statistics[1], old._flat()))

    def _log_shares(self, step: Observed) -> Float[Array, " M"]:
        """Given the channels that the step has."""
        density = self.family._log_density(step.mapped(lambda x: x[None, ..., None]))
        return normalise(safe_log(self.share) + density[0, :, 0])[0]

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        first, second = jax.random.split(key)
        chosen = jax.random.categorical(first, self._log_shares(step))
        return jax.tree.map(lambda x: x[chosen], self.family)._sample(second, step)

    def _mean(self, step: Observed) -> Array:
        means = jax.vmap(lambda family: family._mean(step))(self.family)
        return (means.T * jnp.exp(self._log_shares(step))).sum(-1).T

    def typical_value(self, mean: Array) -> Array:
        return self.family.typical_value(mean)

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        each = jax.vmap(lambda family: family._cumulative(step))(self.family)
        return (self.share[:, None, None] * each).sum(0)

    def _holding(self, flat: Family, states: int) -> Self:
        require_shape("emission.share", self.share, (states, self.components))
        share = None if self.share is None else summing_to_one("emission.share", self.share)
        grouped = {name: self._grouped(x) for name, x in values_of(flat).items() if x is not None}
        return replace(
            self, family=with_values(flat, grouped), share=share, _channels=flat._channels
        )

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        count = states * self.components
        within_memory(f"A start for {count:,} components", 2**14 * count)
        return self._holding(self._flat().with_shapes(count, channels), states)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        return self._holding(self._flat().adapted_to(states * self.components, data), states)

    def with_origins(self, data: Sequences | None) -> Self:
        return self._with_origin_of(self._flat().with_origins(data))

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        return self._with_origin_of(self._flat().with_origins_for_fit(data, held))

    def _with_origin_of(self, flat: Family) -> Self:
        return replace(self, family=replace(self.family, _origin=flat._origin))

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return self.family.observation_origin()

    def _has_estimate(self, name: str, free: np.ndarray) -> bool:
        return name == "share" or self.family._has_estimate(name, free.reshape(-1, *free.shape[2:]))

    def num_channels(self) -> int | None:
        return self._flat().num_channels()

    def input_designs(self) -> list[Design]:
        return self.family.input_designs()

    def encoding_key(self, data: Sequences) -> Hashable:
        return self._flat().encoding_key(data)

    def _encode(self, data: Sequences) -> Rows:
        return self._flat()._encode(data)

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        return self._flat()._pack(rows, data)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return self._flat().channel_symbols()

    def is_discrete(self) -> bool:
        return self.family.is_discrete()

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return self._flat()._features(data, index)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        """Each state's rows are clustered again."""
        points, parts = self._features(data, index), np.zeros(len(index), int)
        for state in np.unique(owners := weights.argmax(1)):
            parts[owners == state] = k_means(points[owners == state], self.components, 10, rng)
        shares = weights[:, :, None] * (np.eye(self.components)[parts][:, None] + 0.1 / len(index))
        values = self._flat()._start(data, index, shares.reshape(len(index), -1), rng)
        share = 0.9 * shares.sum(0) / shares.sum((0, 2))[:, None] + 0.1 / self.components
        return {name: self._grouped(x) for name, x in values.items()} | {"share": share}

    def _scales(self, data: Sequences) -> Scales:
        floors, units, _ = self._flat()._scales(data)
        count = self.share.size
        for name, unit in units.items():
            if np.ndim(unit) > 1 or np.shape(unit) == getattr(self._flat(), name).shape == (count,):
                units[name] = self._grouped(unit)
        return Scales(floors, units, {})

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return self._flat().default_priors(data)

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        if (key := self._flat().sort_key()) is None:
            return None
        # Shares in float32 do not quite sum to 1, which would swamp means that are far from 0.
        shares = None if self.share is None else np.asarray(self.share, float)
        return np.average(self._grouped(np.asarray(key, float)), 1, shares)

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Components are sorted as states are, unless the user's values or priors number them."""
        values = values | self.family.canonical_form(values, batch_axes, user_given, fixed)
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

    def collapsed_states(self) -> Any:
        return self._grouped(np.broadcast_to(self._flat().collapsed_states(), self.share.size)).any(
            1
        )

    def min_effective_observations(self) -> Any:
        return self._flat().min_effective_observations() / np.maximum(np.min(self.share, 1), 1e-12)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self._flat().axis_names() | {"component": tuple(range(self.components))}

    def describe(self) -> str:
        return f"{self.family.describe()} mixture of {self.components}"


def _blank(observed: Observed) -> Array:
    return jnp.isnan(observed.values).all(1, keepdims=True)
