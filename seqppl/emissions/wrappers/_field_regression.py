"""A family in which any fields follow the inputs, each by a regression of its own."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution, Normal

from seqppl.data._arrays import Arrays
from seqppl.data._choice import design_of
from seqppl.data._design import Design
from seqppl.data._moments import Moments, moments_of
from seqppl.data._sequences import Sequences
from seqppl.emissions import _circular
from seqppl.emissions._family import Family, require_family
from seqppl.emissions._fields import first_field, tied_names
from seqppl.emissions._guesses import guessed, ranges, response_spread
from seqppl.emissions._location import with_origin
from seqppl.emissions._reading import Encoded, Index, Shared, Source, read_once
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.wrappers import _regression_starts
from seqppl.emissions.wrappers._field_predictors import FieldInputs, FieldPredictors
from seqppl.emissions.wrappers._line import Line
from seqppl.emissions.wrappers._links import Link
from seqppl.emissions.wrappers._regression_origins import can_pivot
from seqppl.parameters._declaration import Basis, Parameter, Values
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import shown
from seqppl.parameters._origins import (
    Held,
    Origin,
    as_array,
    as_origin,
    origins_for,
    origins_of,
    require_resolved,
)
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing

_TYPICAL = 32  # So many rows of columns show where a model's origins should be.


class FieldRegression(FieldPredictors):
    """What `Regression` builds when `inputs` is a dict, from fields to their columns or formulas.

    The parameters are "<field>.intercept" and "<field>.weight", and the family's other fields.
    """

    def __init__(
        self,
        family: Family | None = None,
        inputs: Any = None,
        *,
        intercept: Any = None,
        weight: Any = None,
        tied: Any = (),
    ) -> None:
        self.family = family = Gaussian() if family is None else family
        require_family("family", family)
        fields, declared = values_of(family), family.declarations()
        chosen = _by_field("inputs", inputs, list(fields))
        designs = {x: design_of(f"inputs[{x!r}]", chosen.get(x)) for x in fields}
        self._names = names = tuple(name for name, x in designs.items() if x.chosen)
        if not names:
            raise ValueError(f"inputs gives no field any inputs. The fields are {listing(fields)}.")
        for name in (x for x in names if fields[x] is not None or declared[x].tied):
            raise ValueError(
                f"A regression predicts {name!r}, so the family must neither give nor tie it. Use "
                f"intercept={{{name!r}: ...}}, or tied=['{name}.intercept', '{name}.weight']."
            )
        intercepts = _by_field("intercept", intercept, list(names))
        weights = _by_field("weight", weight, list(names))
        self._lines = tuple(
            Line(intercepts.get(x), weights.get(x), design=designs[x]) for x in names
        )
        self._angles = tuple(x for x in _circular.angle_fields(family) if x in names)
        paths = [f"{name}.{end}" for name in names for end in ("intercept", "weight")]
        self.tied = tied_names(paths[1::2] if tied is True or tied == "weight" else tied, paths)
        self._each()  # Refuses a field that no link suits.

    def __repr__(self) -> str:
        lines = dict(zip(self._names, self._lines, strict=True))
        inputs = {name: x.design and x.design.argument() for name, x in lines.items()}
        arguments = [repr(self.family), f"inputs={inputs}"]
        for end in ("intercept", "weight"):
            if given := shown({repr(name): getattr(x, end) for name, x in lines.items()}):
                arguments.append(f"{end}={{{', '.join(x.replace('=', ': ', 1) for x in given)}}}")
        return f"Regression({', '.join([*arguments, *shown({'tied': list(self.tied) or None})])})"

    def describe(self) -> str:
        return f"{self.family.describe()} regression of {' and '.join(self._names)}"

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if data is None:
            return declared
        fields = self._at_centre().declarations(data)
        for name, line, link in self._each():
            field, spread = fields.pop(name), line.spread(data)
            intercept, weight = f"{name}.intercept", f"{name}.weight"
            unit = field.scale if field.scale is not None and link.identity else 1
            unit, sd = np.broadcast_to(unit, line.intercept.shape), spread.sd
            centre = spread.mean - as_array(line.input_origin())
            observed = partial(self._observed_moments, line, data)
            basis = Basis(intercept, centre, spread.reach(centre), spread.mixing, observed)
            if link.kind == "circular":  # Its intercept does not move along with its weights.
                basis, sd = basis._replace(intercept=None), np.hypot(sd, spread.mean)
            else:
                basis = basis._replace(limits=_limits(line, link, field))
            fields[intercept] = declared[intercept]._replace(scale=unit)
            fields[weight] = declared[weight]._replace(scale=unit[..., None] / sd, basis=basis)
        return declared | fields

    def _observed_moments(self, line: Line, data: Sequences) -> Moments:
        def rows(part: Sequences) -> Float[np.ndarray, "n F"]:
            return line.design.matrix(part)[read_once(self, part).seen]

        key = "observed moments", line.design, self.encoding_key(data)
        return data.cached(key, lambda: moments_of(data, rows))

    # Reading data.

    def input_designs(self) -> list[Design]:
        return [line.design for line in self._lines] + self.family.input_designs()

    def read(self, data: Source) -> Encoded:
        family = self._at_centre()
        if isinstance(data, Arrays):
            return family.read(data)
        return Encoded(read_once(family, data).values)

    def encode(self, y: Float[Any, "N D"], data: Source) -> FieldInputs:
        columns = [line.columns(name, data) for name, line, _ in self._each()]
        floors = [x.least and Shared(as_working_dtype(np.squeeze(x.least))) for x in self._lines]
        return FieldInputs(columns, floors, self._at_centre().encode(y, data))

    def encoding_key(self, data: Sequences) -> Hashable:
        lines = ((x.design, x.input_origin(), x.least, len(x.inputs)) for x in self._lines)
        return type(self), self._at_centre().encoding_key(data), *lines

    def adapted_to(self, states: int, data: Sequences) -> Self:
        adapted = self._holding(self._at_centre().adapted_to(states, data), states)
        lines = (replace(x, design=resolved(x.design, data, len(x.inputs))) for x in adapted._lines)
        return replace(adapted, _lines=tuple(lines))

    # Origins.

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            return self._centred_for_fit(data, held)
        if is_traced(self) or data is None or not data.layout.size:
            return self
        lacking = (x for line in self._lines for x in line.design.lacking(data))
        if any(len(x.rows) == data.layout.size for x in lacking):
            return self
        origins, centred, every = [], [], data.layout.size // _TYPICAL + 1
        for name, line, link in self._each():
            x = line.columns(name, data)[::every] + as_array(line.input_origin())
            pull = np.abs(line.weight).reshape(-1, x.shape[1]).max(0).clip(1e-300)
            origins.append(None if link.kind == "circular" else origins_for(x, 1 / pull))
            centred.append(replace(line, centre=tuple(x.mean(0))))
        family = replace(self, _lines=tuple(centred))._at_centre().with_origins(data)
        return self._given_origins(as_origin(family.observation_origin()), origins)

    def _centred_for_fit(self, data: Sequences, held: Held) -> Self:
        lines, origins = [], []
        for name, line, link in self._each():
            spread, names = line.spread(data), line.design.resolved(data).names or ()
            spread.warn_if_dependent(names, held.penalties)
            tied = tuple(x for x in ("intercept", "weight") if f"{name}.{x}" in self.tied)
            pivots = link.kind != "circular" and can_pivot(tied, held.under(name))
            if not pivots:
                reason = f"{name}.intercept is measured at inputs of 0"
                require_resolved(names, spread.mean, spread.sd, reason)
            origins.append(origins_of(line.design.matrix(data)) if pivots else None)
            least = self._floor(name, data) if link == Link("log") else None
            lines.append(replace(line, centre=tuple(spread.mean.tolist()), least=least))
        moved, first = replace(self, _lines=tuple(lines)), first_field(self.family)[0]
        prior = held.priors.get(f"{first}.intercept" if first in self._names else first)
        family = moved._at_centre().with_origins(data, Held({}, {first: prior} if prior else {}))
        return moved._given_origins(as_origin(family.observation_origin()), origins)

    def _floor(self, name: str, data: Sequences) -> tuple[float, ...] | None:
        """Without one, a state could shrink onto a single observation."""
        family = self._at_centre()
        spread = response_spread(family, data)
        guess = with_values(family, guessed(family, spread.mean[None], spread.sd[None]))
        floor = guess.declarations(data)[name].floor if name != first_field(family)[0] else None
        return None if floor is None else tuple(np.ravel(floor).tolist())

    def _given_origins(self, observations: Origin, origins: list[Origin]) -> Self:
        first = first_field(self.family)[0]
        lines = tuple(
            line.measured_from(origin, observations if name == first else None)
            for name, line, origin in zip(self._names, self._lines, origins, strict=True)
        )
        return replace(self, family=with_origin(self.family, observations), _lines=lines)

    # Starting values and priors.

    def _first_line(self) -> Line | None:
        """That of the first field, if least squares can start it."""
        name, line, link = self._each()[0]
        return line if name == first_field(self.family)[0] and link.kind != "circular" else None

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        if (line := self._first_line()) is None:
            return self._at_centre().cluster_features(data, index)
        seen, scores = read_once(self, data).seen, partial(_scores, line, data)
        return _regression_starts.cluster_features(self._at_centre(), data, index, seen, scores)

    def init(self, start: Start) -> Values:
        """The first field starts from least squares, and the others do not follow the inputs."""
        family, data, first = self._at_centre(), start.data, self._first_line()
        values = family.init(start)
        if first is not None:
            rows: Any = start.rows, start.weights, partial(_scores, first, data)
            values |= _regression_starts.lines_by_state(family, data, *rows)
        for name, line, link in self._each():
            spread, level = line.spread(data), link.of(values.pop(name))
            weight = np.zeros((*level.shape, len(spread.sd)))
            if line is first:
                level, weight = values.pop("intercept"), values.pop("weight") / spread.sd
            if line.weight is not None:
                weight = np.asarray(line.weight)
            elif line.intercept is not None:  # A slope would carry it away from the data.
                weight = np.where(as_array(line.input_origin()), 0, weight)
            elif f"{name}.weight" in self.tied:
                weight = np.broadcast_to(weight.mean(0), weight.shape)
            effect = replace(line, intercept=0, weight=weight).predictor(link, spread.mean)
            values |= {f"{name}.intercept": level - effect, f"{name}.weight": weight}
        return values

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        family = self._at_centre()
        priors, guesses = family.default_priors(data), ranges(family, response_spread(family, data))
        for name, line, link in self._each():
            priors.pop(name, None)
            guess, unit = guesses[name]
            sd = np.atleast_1d(2.5 * unit if link.identity else 1.5)
            sd = np.full(1, 2.5) if line is self._first_line() and not link.identity else sd
            if link.kind == "circular":
                priors[f"{name}.intercept"] = Normal(*map(as_working_dtype, (0, np.pi)))
            else:
                priors[f"{name}.intercept"] = Normal(link.of(guess[None])[0], as_working_dtype(sd))
            slope = as_working_dtype(sd[:, None] / line.spread(data).sd)
            priors[f"{name}.weight"] = Normal(as_working_dtype(0), slope)
        return priors


def _by_field(argument: str, given: Any, fields: list[str]) -> Any:
    """A gamma's or a Weibull's `concentration` may go by its usual name, "shape"."""
    if not isinstance(given, Mapping | None):
        raise TypeError(f"{argument} must be a dict by field, as inputs is, got {given!r:.60}.")
    other = {} if "shape" in fields else {"shape": "concentration"}
    found = {other.get(name, name): x for name, x in (given or {}).items()}
    for name in (x for x in given or () if other.get(x, x) not in fields):
        raise ValueError(f"{argument} names {name!r}, but the fields are {listing(fields)}.")
    if len(found) < len(given or ()):
        raise ValueError(f"{argument} names 'shape' and 'concentration', which are one field.")
    return found


def _limits(line: Line, link: Link, field: Parameter) -> tuple[Any, Any] | None:
    """The predictor's values beyond which a state has collapsed onto a point."""
    if line.least is None and field.ceiling is None:
        return None
    low = -np.inf if line.least is None else np.log(2 * np.squeeze(line.least))
    return low, np.inf if field.ceiling is None else link.of(np.array(field.ceiling))


def _scores(line: Line, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
    spread = line.spread(data)
    return (line.design.matrix(data)[index] - spread.mean) / spread.sd
