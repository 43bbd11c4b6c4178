"""A family whose first field is a linear predictor: its distribution and its shapes."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray, PyTree
from numpyro.distributions import constraints

from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family
from seqppl.emissions._fields import first_field
from seqppl.emissions._reading import by_channel
from seqppl.emissions._sort_keys import SortKey, entry_keys, summary_key
from seqppl.emissions._starts import known_sort_key
from seqppl.emissions._steps import (
    one_state,
    step_cdf,
    step_log_prob,
    step_log_tails,
    step_mean,
    step_sample,
)
from seqppl.emissions._tails import Tails
from seqppl.emissions.wrappers._links import link_of
from seqppl.emissions.wrappers._wrapper import Wrapper
from seqppl.parameters._declaration import Parameter, Values, host_only, inline, parameter, static
from seqppl.parameters._given import spread_to
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import replace, values_of, with_values


class Regressors(NamedTuple):
    """A step's inputs, where there is more to them than the regressors `x`.

    `own` are the family's, and `known` says which of an autoregression's lags the data has.
    """

    x: Float[Any, "*steps F"]
    own: PyTree = None
    known: Any = None


class Predicted(Wrapper):
    """A family whose fields depend on the step. A subclass writes the three private methods."""

    def _at(self, inputs: Any) -> tuple[Family, PyTree]:
        """The family at one step, and its own inputs."""
        raise NotImplementedError

    def log_prob(self, y: Float[Array, " D"], inputs: Any) -> Float[Array, " K"]:
        family, own = self._at(inputs)
        return step_log_prob(family, y, own)

    def sample(
        self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any, given: Any = None
    ) -> Float[Array, " D"]:
        family, own = one_state(self, state, keep_axis=True)._at(inputs)
        return step_sample(family, key, 0, own, given)

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any, given: Any = None) -> PyTree:
        return step_mean(*self._at(inputs), given)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " D"], inputs: Any, strict: bool = False) -> Float[Array, "K D"]:
        family, own = self._at(inputs)
        return step_cdf(family, y, own, strict)

    @shortcut("log_prob", "cdf")
    def log_tails(self, y: Float[Array, " D"], inputs: Any = None) -> Tails:
        family, own = self._at(inputs)
        return step_log_tails(family, y, own)

    def _at_centre(self) -> Family:
        """The family with a value for each field that the inputs drive."""
        raise NotImplementedError

    def _holding(self, family: Family, states: int) -> Self:
        """The reverse of `_at_centre`: this emission with the values and shapes of `family`."""
        raise NotImplementedError

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        family = self._at_centre().with_shapes(states, channels or self.num_channels())
        return self._holding(family, states)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return self._at_centre().channel_symbols()


class LinearPredictor(Predicted):
    """The half of `Regression` that reads no data. `_centre` is the fitted regressors' mean."""

    intercept: Float[Array, "K *D"] = parameter(constraints.real, "state", "channel")
    weight: Float[Array, "K *D F"] = parameter(
        constraints.real, "state", "channel", "input", penalised=True
    )
    family: Family = inline()
    tied: tuple[str, ...] = static()
    _centre: tuple[float, ...] | None = host_only()

    def absent_paths(self) -> tuple[str, ...]:
        return (next(iter(values_of(self.family))),)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """The intercept has the axes of the field that it predicts."""
        declared, axes = super().declarations(), first_field(self.family)[1].axes
        for path, more in (("intercept", ()), ("weight", ("input",))):
            unused: Any = partial(self._of_first_category, path)
            unused = (unused if data is None else unused()) if self._has_reference() else None
            own = {"axes": (*axes, *more), "tied": int(path in self.tied), "unused": unused}
            declared[path] = declared[path]._replace(**own)
        return declared

    def _has_reference(self) -> bool:
        given = self.intercept is not None and self.weight is not None
        return given and link_of(self.family).has_reference

    def _of_first_category(self, path: str) -> np.ndarray:
        mask = np.zeros(getattr(self, path).shape, bool)
        mask[:, 0] = True
        return mask

    # The distribution at one step. Its inputs are the regressors `[F]`, or `Regressors`.

    def _at(self, inputs: Any) -> tuple[Family, PyTree]:
        """The family with its first field predicted, and its own inputs."""
        x, own, _ = inputs if isinstance(inputs, Regressors) else Regressors(inputs)
        eta = self.intercept + (self.weight * x).sum(-1)
        return self.family.with_prediction(*link_of(self.family).inverse(eta)), own

    def family_at(self, regressors: Float[Array, " F"] | None = None) -> Family:
        """The family at one step's regressors or, without them, at their mean in a fit's data."""
        return self._at_centre() if regressors is None else self._at(regressors)[0]

    def input_centre(self) -> tuple[float, ...] | None:
        """The regressors' mean in the data that it was fitted to."""
        return self._centre

    def scores_per_state(self) -> int:
        return 1 if self.intercept is None else self.intercept.size // len(self.intercept)

    def min_effective_observations(self) -> Any:
        return super().min_effective_observations() + self.weight.shape[-1]

    # Shapes.

    def _at_centre(self) -> Family:
        """The family at the mean regressors, where those are known."""
        eta = self.intercept
        if eta is None and self.weight is not None and self.weight.ndim > 1:
            eta = np.zeros(self.weight.shape[:-1])
        elif eta is not None and self.weight is not None and self._centre is not None:
            eta = eta + self.weight @ np.array(self._centre)
        first = None if eta is None else link_of(self.family).on_host(eta)
        return with_values(self.family, {self.absent_paths()[0]: first})

    def _holding(self, family: Family, states: int) -> Self:
        """With `family`, whose first field gives the intercept and the weights their shapes."""
        (name,), own = self.absent_paths(), values_of(self)
        intercept, weight = own["intercept"], own["weight"]
        first = values_of(family)[name]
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
        family, names = with_values(family, {name: None}), family.channel_names
        return replace(self, family=family, intercept=intercept, weight=weight, _channels=names)

    def num_channels(self) -> int | None:
        if self.weight is not None and "channel" in first_field(self.family)[1].axes:
            return self.weight.shape[1] if self.weight.ndim > 2 else 1
        return self._at_centre().num_channels()

    # The order of the states.

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        if self.intercept is None:
            return None if self.weight is None else by_channel(self.weight)[:, 0]
        return known_sort_key(self._at_centre())

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        """An intercept counts at the mean regressors, and stays there as a weight changes."""
        if is_overridden(self.family, "sort_key"):
            yield from summary_key(self, None)
            return
        if self.channel_symbols():
            yield from summary_key(self, "intercept")
        values = {path: np.asarray(x, float) for path, x in values_of(self).items()}
        values = self._sheared(values, 1)
        for key in entry_keys(with_values(self, values), self.family.first_angle() and "intercept"):
            assign: Any = key.assign
            yield key._replace(assign=lambda x, put=assign: self._sheared(values | put(x), -1))  # type: ignore[misc]

    def _sheared(self, values: Values, sign: int) -> Values:
        effect = (values["weight"] * np.array(self._centre or 0)).sum(-1)
        return values | {"intercept": values["intercept"] + sign * effect}


def columns_at(design: Design, inputs: Mapping[Hashable, Any], centre: Any) -> np.ndarray:
    """One step's columns. Terms of none of the named `inputs` are at the `centre`, if it is set."""
    for name in (name for name, x in inputs.items() if np.ndim(x)):
        raise ValueError(f"Give the input {name!r} one value.")
    return design.columns_at(inputs, centre)[0]
