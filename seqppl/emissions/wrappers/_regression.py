"""A family whose first field follows the inputs."""

from collections.abc import Hashable, Iterator, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float, PyTree
from numpyro.distributions import Distribution, Normal

from seqppl.data._arrays import Arrays
from seqppl.data._choice import design_of
from seqppl.data._design import Design, Shape, shape_of
from seqppl.data._moments import moments_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family, require_family
from seqppl.emissions._fields import first_field, tied_names
from seqppl.emissions._guesses import guessed, ranges, response_spread
from seqppl.emissions._location import SEE_OBSERVATIONS, with_origin
from seqppl.emissions._reading import (
    Encoded,
    Index,
    Source,
    array_module,
    column_names,
    read_once,
)
from seqppl.emissions._sort_keys import SortKey
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.wrappers import _regression_starts
from seqppl.emissions.wrappers._field_regression import FieldRegression
from seqppl.emissions.wrappers._links import link_of
from seqppl.emissions.wrappers._predictor import LinearPredictor, Regressors, columns_at
from seqppl.emissions.wrappers._regression_origins import (
    can_pivot,
    intercept_near,
    origins_for_lines,
)
from seqppl.parameters._declaration import Basis, Parameter, Values, host_only
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import shown
from seqppl.parameters._origins import (
    FAR,
    Held,
    Origin,
    as_array,
    as_origin,
    origins_of,
    require_moderate,
    require_resolved,
)
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, listing, within_memory

_TYPICAL = 32  # So many rows of regressors show where a model's origins should be.
_LOG_LINK = 0.6  # The share of the exponents that a log link covers: up to 1e23 in float32.


class _ByInputs(type(LinearPredictor)):  # type: ignore[misc]
    """A regression of several fields has other parameters, and so is a class of its own."""

    def __call__(cls, *arguments: Any, **options: Any) -> Any:
        inputs = options.get("inputs", arguments[1] if len(arguments) > 1 else None)
        if cls is Regression and isinstance(inputs, Mapping):
            return FieldRegression(*arguments, **options)
        return super().__call__(*arguments, **options)


class Regression(LinearPredictor, metaclass=_ByInputs):
    """`family`, by default a Gaussian, whose first field is `intercept + weight @ inputs`.

    The link is a log for a positive field, a logit for a probability, and a softmax for a
    `Categorical` or `Multinomial`, whose first category has weights of 0. `inputs` names the
    columns, or is a formula, or True for all. `weight` is `[K, inputs]`, with an axis of channels
    or symbols between these if the field has one. `tied="weight"` gives all states the same slopes.

    To predict any of the fields, make `inputs` a dict by field, and `intercept` and `weight` too.
    The paths are then such as "mean.intercept" and "scale.weight".

    >>> from seqppl.emissions import Bernoulli
    >>> Regression(Bernoulli(), ["contrast"])
    Regression(Bernoulli(), inputs=['contrast'])
    >>> list(Regression(inputs={"scale": "~ harmonics(hour, period=24)"}).parameters())
    ['mean', 'scale.intercept', 'scale.weight']
    """

    _design: Design = host_only()  # type: ignore[misc]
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
        first, _ = first_field(family)
        if values_of(family)[first] is not None or first in family.tied:
            raise ValueError(f"A regression predicts {first!r}. Give or tie intercept instead.")
        self.family, self._design = family, design_of("inputs", inputs)
        self.intercept, self.weight = intercept, weight
        self.tied = tied_names(tied, ["intercept", "weight"])
        link_of(family)  # Refuses a field that no link suits.

    @property
    def inputs(self) -> list[Hashable]:
        """The names along the last axis of `weight`."""
        return list(self.axis_names()["input"])

    def __repr__(self) -> str:
        return self._shown(repr(self.family))

    def _shown(self, *leading: str) -> str:
        arguments = {"inputs": self._design.argument(), "intercept": self.intercept}
        arguments |= {"weight": self.weight, "tied": list(self.tied) or None}
        return f"{type(self).__name__}({', '.join([*leading, *shown(arguments)])})"

    def describe(self) -> str:
        return f"{self.family.describe()} regression"

    def family_at(self, regressors: Any = None) -> Family:
        """The family at one step's regressors or, without them, at their mean in a fit's data.

        A dict gives some inputs a value, by name, and leaves the rest at their means.
        """
        if not isinstance(regressors, Mapping):
            return super().family_at(regressors)
        if self.num_lags():
            raise TypeError("An autoregression needs its lags too, so give it an array.")
        for name in regressors.keys() - set(known := self._design.variables):
            raise ValueError(f"There is no input {name!r}. The inputs are {listing(known)}.")
        point = columns_at(self._design, regressors, self._centre)
        return replace(self, _centre=tuple(point))._at_centre()

    def field_inputs(self) -> dict[str, tuple[Design, Any]]:
        """For each predicted field, its inputs and their columns' mean in a fit's data, if any."""
        return {self.absent_paths()[0]: (self._design, self._centre)}

    def field_at(self, name: str, columns: Float[np.ndarray, "n F"]) -> Float[np.ndarray, "n K *D"]:
        """The predicted field at each row of its columns, on the host."""
        effect = np.einsum("...f,nf->n...", self.weight, columns)
        return link_of(self.family).on_host(self.intercept + effect)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if data is None:
            return declared
        own, shape = self._at_centre().declarations(data), self._shape(data)
        unit = own.pop(self.absent_paths()[0]).scale
        unit = unit if unit is not None and link_of(self.family).identity else 1
        unit = np.broadcast_to(unit, self.intercept.shape)
        centre = shape.mean - as_array(self._origin)
        observed = partial(moments_of, data, self._observed_regressors)
        basis = Basis("intercept", centre, shape.reach(centre), shape.mixing, observed)
        own["intercept"] = declared["intercept"]._replace(scale=unit)
        own["weight"] = declared["weight"]._replace(scale=unit[..., None] / shape.sd, basis=basis)
        return declared | own

    # The regressors. An autoregression adds its lags to these.

    def _regressors(self, data: Sequences) -> Float[np.ndarray, "N F"]:
        return self._design.matrix(data)

    def _regressors_key(self, data: Sequences) -> Hashable:
        """Everything but the data that `_regressors` depends on."""
        return self._design

    def _traced_regressors(self, y: Float[Any, "T D"], arrays: Arrays) -> Float[Any, "T F"]:
        return arrays.columns(self._design)

    def _mean_regressors(self, data: Sequences) -> Float[np.ndarray, " F"]:
        return self._shape(data).mean

    def _regressor_names(self, data: Sequences) -> tuple[Hashable, ...]:
        return self._design.resolved(data).names or ()

    def _input_count(self) -> int:
        return 0 if self.weight is None else self.weight.shape[-1]

    def _observed_regressors(self, data: Sequences) -> Float[np.ndarray, "n F"]:
        return self._regressors(data)[read_once(self, data).seen]

    def _shape(self, data: Sequences) -> Shape:
        """The means, sds and correlations of the regressors."""
        count = len(self._regressor_names(data))
        within_memory(f"A regression on {count:,} inputs", 16 * count**2)
        key = "shape", self._regressors_key(data)
        return data.cached(key, lambda: shape_of(moments_of(data, self._known_regressors)))

    def _known_regressors(self, data: Sequences) -> Float[np.ndarray, "n F"]:
        return self._design.known_rows(data, self._regressors(data))

    def _scores(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        shape = self._shape(data)
        return (self._regressors(data)[index] - shape.mean) / shape.sd

    def _require_weights_for(self, names: tuple[Hashable, ...]) -> None:
        if self.weight is not None and (width := self.weight.shape[-1]) != len(names):
            raise ValueError(
                f"emission.weight is for {counted(width, 'input')}, but there "
                f"{'is' if len(names) == 1 else 'are'} {len(names)}: {listing(names)}."
            )

    # Reading data.

    def input_designs(self) -> list[Design]:
        return [self._design] * bool(self._design.chosen) + self.family.input_designs()

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return self._at_centre().axis_names() | {"input": self._design.labels(self._input_count())}

    def read(self, data: Source) -> Encoded:
        family = self._at_centre()
        if isinstance(data, Arrays):
            return family.read(data)
        return Encoded(read_once(family, data).values)

    def encode(self, y: Float[Any, "N D"], data: Source) -> PyTree:
        if isinstance(data, Arrays):
            x = self._traced_regressors(y, data)
            self._require_weights_for(tuple(range(x.shape[1])))
        else:
            x = self._regressors(data)
        x, own = x - as_array(self._origin), self._at_centre().encode(y, data)
        return x if own is None else Regressors(x, own)

    def encoding_key(self, data: Sequences) -> Hashable:
        self._require_weights_for(self._regressor_names(data))
        family = self._at_centre().encoding_key(data)
        return type(self), family, self._regressors_key(data), self._origin

    def adapted_to(self, states: int, data: Sequences) -> Self:
        adapted = self._holding(self._at_centre().adapted_to(states, data), states)
        return replace(adapted, _design=resolved(self._design, data, self._input_count()))

    # Origins.

    def input_origin(self) -> Origin:
        """What is subtracted from the regressors before compiled code sees them."""
        return self._origin

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            return self._centred_for_fit(data, held)
        keeps = is_traced(self) or is_overridden(self, *SEE_OBSERVATIONS)
        if keeps or data is None or not data.layout.size:
            return self
        self._require_weights_for(self._regressor_names(data))
        if any(len(x.rows) == data.layout.size for x in self._design.lacking(data)):
            return self
        every, key = data.layout.size // _TYPICAL + 1, ("typical", self._regressors_key(data))
        x = data.cached(key, lambda: self._regressors(data)[::every].copy())
        origins = origins_for_lines(self.family, self.intercept, self.weight, x)
        return self._given_origins(*origins, data)

    def _centred_for_fit(self, data: Sequences, held: Held) -> Self:
        moved, regressors = self._moved_to(data, held), None
        moved._shape(data).warn_if_dependent(self._regressor_names(data), held.penalties)
        if is_overridden(self, *SEE_OBSERVATIONS):
            return Emission.with_origins(moved, data, held)
        if can_pivot(self.tied, held):
            regressors = origins_of(moved._regressors(data))
        else:
            names, shape = self._regressor_names(data), moved._shape(data)
            reason = "an intercept that is fixed, tied or given a prior is measured at inputs of 0"
            require_resolved(names, shape.mean, shape.sd, reason)
            if self.num_lags():  # Observations become lags, and so must share their origin.
                return moved._given_origins(None, None, data)
        family, prior = moved._at_centre(), held.priors.get("intercept")
        if link_of(family).kind == "log":  # The link is clipped.
            columns, sizes = column_names(family, data), response_spread(family, data).mean
            require_moderate(columns, sizes, _LOG_LINK, "regression with a log link")
        own = Held({}, {} if prior is None else {self.absent_paths()[0]: prior})
        observations = as_origin(family.with_origins(data, own).observation_origin())
        return moved._given_origins(observations, regressors, data)

    def _moved_to(self, data: Sequences, held: Held) -> Self:
        """Centred on this data. Given lines that all miss it by far start from its level."""
        mean = self._mean_regressors(data)
        moved = replace(self, _centre=tuple(mean))
        stays = "intercept" in (*held.fixed, *held.priors, *self.tied)
        if stays or self.intercept is None or self.weight is None:
            return moved
        usual, reach = moved.default_priors(data)["intercept"].loc, FAR * moved._unit(data)
        before = self._centre or mean
        intercept = intercept_near(usual, reach, self.intercept, self.weight, before, mean)
        return replace(moved, intercept=intercept)

    def _given_origins(self, observations: Origin, regressors: Origin, data: Sequences) -> Self:
        if observations and not regressors:
            regressors = (0.0,) * len(self._regressor_names(data))
        family = with_origin(self.family, observations)
        unchanged = family is self.family and regressors == self._origin
        return self if unchanged else replace(self, family=family, _origin=regressors)

    def from_origins(self, values: Values, sign: int) -> Values:
        """The weights come in float64 too, as they are to be multiplied by large inputs."""
        if self._origin is None or values.get("intercept") is None or values.get("weight") is None:
            return {}
        weight = array_module(values["weight"]).asarray(values["weight"], float)
        change = weight @ np.array(self._origin) - self.observation_origin()
        return {"intercept": values["intercept"] + sign * change, "weight": weight}

    # Starting values, priors, and the order of the states.

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        seen, scores = read_once(self, data).seen, partial(self._scores, data)
        return _regression_starts.cluster_features(self._at_centre(), data, index, seen, scores)

    def init(self, start: Start) -> Values:
        data, shape = start.data, self._shape(start.data)
        rows: Any = start.rows, start.weights, partial(self._scores, data)
        values = _regression_starts.lines_by_state(self._at_centre(), data, *rows)
        weight = values["weight"] / shape.sd if self.weight is None else np.asarray(self.weight)
        if self.weight is None and "weight" in self.tied:
            weight = np.broadcast_to(weight.mean(0), weight.shape)
        if self.weight is None and self.intercept is not None:
            # A slope on an input far from 0 would carry the given intercept far from the data.
            weight = np.where(as_array(self._origin), 0, weight)
        return values | {"intercept": values["intercept"] - weight @ shape.mean, "weight": weight}

    def _unit(self, data: Sequences) -> Float[np.ndarray, " #D"]:
        """The size of the linear predictor."""
        if not link_of(self.family).identity:
            return np.ones(1)
        family = self._at_centre()
        return ranges(family, response_spread(family, data))[self.absent_paths()[0]][1]

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        family, (name,), unit = self._at_centre(), self.absent_paths(), 2.5 * self._unit(data)
        priors, spread = family.default_priors(data), response_spread(family, data)
        priors.pop(name, None)
        first = guessed(family, spread.mean[None], spread.sd[None])[name]
        centre = link_of(family).linearised(first, np.zeros((*first.shape, 1)))[0][0]
        slope = as_working_dtype(unit[:, None] / self._shape(data).sd)
        intercept = Normal(centre, as_working_dtype(unit))
        return priors | {"intercept": intercept, "weight": Normal(as_working_dtype(0), slope)}

    def sort_keys(self) -> Iterator[SortKey]:
        for key in super().sort_keys():
            is_intercept = key.path == "intercept" and key.assign
            yield key._replace(slopes=partial(self._slopes, key.entry)) if is_intercept else key

    def _slopes(self, entry: tuple[int, ...], data: Sequences) -> Float[np.ndarray, "K F"]:
        weight: Any = np.asarray(self.weight, float)
        return weight[:, *entry] * self._shape(data).sd
