"""A family whose first field follows the inputs, or the observations before it."""

from collections.abc import Hashable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import Distribution, Normal, constraints

from seqppl.data._design import Design, Shape, design_of, shape_of
from seqppl.data._moments import moments_of
from seqppl.data._sequences import Sequences
from seqppl.emissions import _regression_origins, _regression_starts
from seqppl.emissions._emission import Wrapper
from seqppl.emissions._family import Family, require_family, tied_names
from seqppl.emissions._gaussian import Gaussian
from seqppl.emissions._guesses import guessed, ranges
from seqppl.emissions._links import Link, link_of
from seqppl.emissions._reading import (
    Index,
    Observed,
    Rows,
    Shares,
    across,
    by_channel,
)
from seqppl.parameters._declaration import (
    Basis,
    Parameter,
    Scales,
    Values,
    host_only,
    inline,
    parameter,
    static,
)
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import checked, shown, spread_to
from seqppl.parameters._origins import (
    Held,
    Origin,
    as_array,
)
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import counted, listing, within_memory


class Driven(NamedTuple):
    """What a regression packs for each step: its regressors, and what the family packs."""

    x: Float[Array, "T F B"]
    own: Any
    known: Any = None


class Regression(Wrapper):
    """`family`, by default a Gaussian, whose first field is `intercept + weight @ inputs`.

    The link is a log for a positive field, a logit for a probability, and a softmax for a
    `Categorical` or `Multinomial`, whose first category has weights of 0. `inputs` names the
    columns, or is True for all. `weight` is `[K, inputs]`, with an axis of channels or symbols
    between these if the field has one. `tied="weight"` gives all states the same slopes.

    >>> from seqppl.emissions import Bernoulli
    >>> Regression(Bernoulli(), ["contrast"])
    Regression(Bernoulli(), inputs=['contrast'])
    """

    intercept: Float[Array, "K *D"] = parameter(constraints.real, "state", "channel")
    weight: Float[Array, "K *D F"] = parameter(
        constraints.real, "state", "channel", "input", penalised=True
    )
    family: Family = inline()
    tied: tuple[str, ...] = static()
    _unused: tuple[str, ...] = static()
    _design: Design = host_only()
    _centre: tuple[float, ...] | None = host_only()
    _origin: Origin = host_only()
    """Of the regressors. The family holds that of the observations; if it has one, so has this."""

    def __init__(
        self,
        family: Family | None = None,
        inputs: Any = True,
        *,
        intercept: Any = None,
        weight: Any = None,
        tied: Any = (),
    ) -> None:
        family = Gaussian() if family is None else family
        require_family("family", family)
        first, _ = family._first()
        if values_of(family)[first] is not None or first in family.tied:
            raise ValueError(f"A regression predicts {first!r}. Give or tie intercept instead.")
        self.family, self._unused, self._design = family, (first,), design_of("inputs", inputs)
        self.intercept, self.weight = checked("intercept", intercept), checked("weight", weight)
        self.tied = tied_names(tied, ["intercept", "weight"])
        self._link()

    @property
    def inputs(self) -> list[Hashable]:
        """The names along the last axis of `weight`."""
        return list(self.axis_names()["input"])

    def __repr__(self) -> str:
        arguments = {"inputs": self._design.argument(), "intercept": self.intercept}
        arguments |= {"weight": self.weight, "tied": list(self.tied) or None}
        return f"{type(self).__name__}({', '.join([*self._leading(), *shown(arguments)])})"

    def _leading(self) -> list[str]:
        return [repr(self.family)]

    def _link(self) -> Link:
        return link_of(*self.family._first())

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        if path not in ("intercept", "weight"):
            return declared
        axes = (*self.family._first()[1].axes, *declared.axes[2:])
        return declared._replace(axes=axes, tied=int(path in self.tied))

    # Compiled.

    def _at(self, x: Float[Array, " F"]) -> Family:
        return self.family._led_by(
            *self._link().inverse(self.intercept + (self.weight * x).sum(-1))
        )

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        def density(step: Observed) -> Float[Array, " K"]:
            alone = _own(step).mapped(lambda x: x[None, ..., None])
            return self._at(step.by_step.x)._log_density(alone)[0, :, 0]

        return across(density, observed)

    def scores_per_state(self) -> int:
        return 1 if self.intercept is None else self.intercept.size // len(self.intercept)

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " D"]:
        return self._at(step.by_step.x)._sample(key, _own(step))

    def _mean(self, step: Observed) -> Array:
        return self._at(step.by_step.x)._mean(_own(step))

    def typical_value(self, mean: Array) -> Array:
        return self.family.typical_value(mean)

    def _cumulative(self, step: Observed) -> Float[Array, "2 D"]:
        return self._at(step.by_step.x)._cumulative(_own(step))

    # On the host.

    def _plain(self) -> Family:
        """The family at the mean inputs, where they are known."""
        eta = self.intercept
        if eta is None and self.weight is not None and self.weight.ndim > 1:
            eta = np.zeros(self.weight.shape[:-1])
        elif eta is not None and self.weight is not None and self._centre is not None:
            eta = eta + self.weight @ np.array(self._centre)
        first = None if eta is None else self._link().on_host(eta)
        return with_values(self.family, {self._unused[0]: first})

    def _holding(self, family: Family, states: int) -> Self:
        first = values_of(family)[self._unused[0]]
        intercept, weight = (values_of(self)[name] for name in ("intercept", "weight"))
        if intercept is not None:
            intercept = spread_to("emission.intercept", intercept, first.shape)
        if weight is not None:
            if (
                first is None
                or weight.shape[:-1] not in (first.shape, first.shape[:1])
                or (weight.ndim == 2 and first.size > states)
            ):
                lead = (states,) if first is None else first.shape
                raise ValueError(
                    f"emission.weight must have the shape {lead} and then an axis of inputs, "
                    f"got {weight.shape}."
                )
            weight = weight.reshape(*first.shape, -1)
        family = with_values(family, {self._unused[0]: None})
        return replace(
            self, family=family, intercept=intercept, weight=weight, _channels=family._channels
        )

    def num_channels(self) -> int | None:
        if self.weight is not None and "channel" in self.family._first()[1].axes:
            return self.weight.shape[1] if self.weight.ndim > 2 else 1
        return self._plain().num_channels()

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        return self._holding(
            self._plain().with_shapes(states, channels or self.num_channels()), states
        )

    def adapted_to(self, states: int, data: Sequences) -> Self:
        adapted = self._holding(self._plain().adapted_to(states, data), states)
        adapted = replace(adapted, _design=resolved(self._design, data, self._input_count()))
        return replace(adapted, _centre=self._centre or tuple(adapted._mean_regressors(data)))

    def _input_count(self) -> int:
        return 0 if self.weight is None else self.weight.shape[-1]

    def _mean_regressors(self, data: Sequences) -> Float[np.ndarray, " F"]:
        return self._shape(data).mean

    def _regressors(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        return self._design.matrix(data)

    def _shape(self, data: Sequences) -> Shape:
        count = len(self._names(data))
        within_memory(f"A regression on {count:,} inputs", 16 * count**2)
        key = "shape", self._regressors_key(data)
        return data._cached(key, lambda: shape_of(moments_of(data, self._regressors)))

    def _acting(self, data: Sequences) -> Float[np.ndarray, "n F"]:
        """The regressors of the steps that are observed."""
        return self._regressors(data)[self.encoded(data).seen]

    def _regressors_key(self, data: Sequences) -> Hashable:
        """Everything but the data that `_regressors` depends on."""
        return self._design

    def with_origins(self, data: Sequences | None) -> Self:
        if data is None or not data._layout.size:
            return self
        self._require_inputs(data)
        return self._given_origins(*_regression_origins.by_values(self, data), data)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        moved = _regression_origins.moved_to(self, data, held)
        return moved._given_origins(*_regression_origins.for_fit(moved, data, held), data)

    def _given_origins(self, observations: Origin, inputs: Origin, data: Sequences) -> Self:
        if not (observations or inputs or self._origin or self.family._origin):
            return self
        if observations and not inputs:
            inputs = (0.0,) * len(self._names(data))
        return replace(self, family=replace(self.family, _origin=observations), _origin=inputs)

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return self.family.observation_origin()

    def _shifted(self, values: Values, sign: int) -> Values:
        """The weights come in float64 too, as they are to be multiplied by large inputs."""
        if values.get("intercept") is None or values.get("weight") is None:
            return {}
        weight = np.asarray(values["weight"], float)
        change = weight @ np.array(self._origin) - self.observation_origin()
        return {"intercept": values["intercept"] + sign * change, "weight": weight}

    def require_fittable(self, data: Sequences) -> None:
        super().require_fittable(data)
        self._shape(data).warn_if_dependent(self._names(data))

    def input_designs(self) -> list[Design]:
        return [self._design] * bool(self._design.chosen) + self.family.input_designs()

    def _require_inputs(self, data: Sequences) -> None:
        width = None if self.weight is None else self.weight.shape[-1]
        if width not in (None, len(names := self._names(data))):
            raise ValueError(
                f"emission.weight is for {counted(width or 0, 'input')}, but there "
                f"{'is' if len(names) == 1 else 'are'} {len(names)}: {listing(names)}."
            )

    def encoding_key(self, data: Sequences) -> Hashable:
        self._require_inputs(data)
        return (
            type(self),
            self._plain().encoding_key(data),
            self._regressors_key(data),
            self._origin,
        )

    def _names(self, data: Sequences) -> tuple[Hashable, ...]:
        return self._design.resolved(data).names or ()

    def _encode(self, data: Sequences) -> Rows:
        return self._plain().encoded(data).rows

    def _pack(self, rows: Rows, data: Sequences) -> Observed:
        own = self._plain().encoded(data).observed
        x = self._regressors(data) - as_array(self._origin)
        return own._replace(by_step=Driven(data._layout.pack(x, 0), own.by_step))

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return self._plain().channel_symbols()

    def is_discrete(self) -> bool:
        return self.family.is_discrete()

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        return _regression_starts.features(self, data, index)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        return _regression_starts.start(self, data, index, weights)

    def _unit(self, data: Sequences) -> Float[np.ndarray, " #D"]:
        """The size of the linear predictor."""
        if not self._link().identity:
            return np.ones(1)
        family = self._plain()
        return ranges(family, family._spread(data))[self._unused[0]][1]

    def _scales(self, data: Sequences) -> Scales:
        (floors, units, _), shape = self._plain()._scales(data), self._shape(data)
        unit = units.pop(self._unused[0], 1)
        unit = np.broadcast_to(unit if self._link().identity else 1, self.intercept.shape)
        units |= {"intercept": unit, "weight": unit[..., None] / shape.sd}
        centre = shape.mean - as_array(self._origin)
        acting = partial(moments_of, data, self._acting)
        basis = Basis("intercept", centre, shape.reach(centre), shape.mixing, acting)
        return Scales(floors, units, {"weight": basis})

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        family, unit = self._plain(), 2.5 * self._unit(data)
        priors, spread = family.default_priors(data), family._spread(data)
        priors.pop(self._unused[0], None)
        first = guessed(family, spread.mean[None], spread.sd[None])[self._unused[0]]
        centre = self._link().linearised(first, np.zeros((*first.shape, 1)))[0][0]
        return priors | {
            "intercept": Normal(centre, as_working_dtype(unit)),
            "weight": Normal(
                as_working_dtype(0), as_working_dtype(unit[:, None] / self._shape(data).sd)
            ),
        }

    def unused_entries(self) -> dict[str, np.ndarray]:
        if not self._link().referenced or self.intercept is None or self.weight is None:
            return {}
        first = np.broadcast_to(np.arange(self.intercept.shape[1]) == 0, self.intercept.shape)
        return {"intercept": first, "weight": np.broadcast_to(first[..., None], self.weight.shape)}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        if self.intercept is None:
            return None if self.weight is None else by_channel(self.weight)[:, 0]
        return self._plain().sort_key()

    def collapsed_states(self) -> Any:
        return self.family.collapsed_states()

    def min_effective_observations(self) -> Any:
        return super().min_effective_observations() + self.weight.shape[-1]

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self._plain().axis_names() | {"input": self._known_names()}

    def _known_names(self) -> tuple[Hashable, ...]:
        return self._design.labels(self._input_count())

    def describe(self) -> str:
        return f"{self.family.describe()} regression"


def _own(step: Observed) -> Observed:
    return step._replace(by_step=step.by_step.own)
