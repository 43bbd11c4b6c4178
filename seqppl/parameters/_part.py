"""`Part`: what models, emissions and transitions share."""

from collections.abc import Hashable, Mapping
from typing import TYPE_CHECKING, Any, Self

import equinox as eqx
import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._given import checked_values
from seqppl.parameters._paths import children_in, children_of, fields_of, values_of, with_values


class Part(eqx.Module):
    """A model, or a part of one. By default each method gathers from the parts that it holds."""

    def parameters(self) -> Values:
        """The values by path, such as "emission.rate". One that has no value yet is None."""
        return values_of(self)

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """A copy with some parameters replaced, by path. Concrete values are checked."""
        return with_values(self, checked_values(self, values))

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """What a fitter must know of each parameter, by path.

        `floor`, `scale`, `unused`, `allowed` and `basis` hold only where `data` is given, and then
        every parameter must have a value.
        """
        declared: dict[str, Parameter] = {}
        for field, value in fields_of(self):
            if field.parameter:
                declared[field.path] = self._resolved(field.parameter, data)
            for child in children_in(self, field, value):
                own = child.part.declarations(data)
                declared |= child.outward({p: x.under(child.path) for p, x in own.items()})
        absent, amend = self.absent_paths(), getattr(self, "_declared", lambda _, x: x)
        return {path: amend(path, x) for path, x in declared.items() if path not in absent}

    def default_priors(self, data: Sequences) -> Values:
        """Weak priors by path, for a Bayesian fit. A parameter left out gets one from its size."""
        priors: Values = {}
        for child in children_of(self):
            priors |= child.outward(child.part.default_priors(data))
        return priors

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        """The names along each axis, for summaries. An axis that is left out is numbered."""
        return {k: x for child in children_of(self) for k, x in child.part.axis_names().items()}

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Some of `values` in the usual one of the forms that mean the same, as angles within ±π.

        `user_given` has the paths with a given value or prior, and `batch_axes` counts leading
        axes of draws.
        """
        usual: Values = {}
        for child in children_of(self):
            given, held = (set(child.inward(dict.fromkeys(x))) for x in (user_given, fixed))
            own = child.part.canonical_form(child.inward(values), batch_axes, given, held)
            usual |= child.outward(own)
        return usual

    def fit_warnings(self, states: tuple[Hashable, ...]) -> list[str]:
        """What a user should be told of these values, if a fit ends at them."""
        return [note for child in children_of(self) for note in child.part.fit_warnings(states)]

    def describe(self) -> str:
        """A few words for a summary."""
        return type(self).__name__

    def from_origins(self, values: Values, sign: int) -> Values:
        """Those of `values` that the part's origins change: centred or, with -1, moved back.

        They go by the part's own paths, and may have leading axes of draws.
        """
        return {} if vars(self).get("_origin") is None else self._shifted(values, sign)  # type: ignore[attr-defined]

    def path_of(self, path: str) -> str:
        """The name by which this part shows the path of one that it holds."""
        return path

    def absent_paths(self) -> tuple[str, ...]:
        """The declared parameters that this instance does without."""
        return vars(self).get("_unused", ())

    def _resolved(self, declared: Parameter, data: Sequences | None) -> Parameter:
        if data is None:
            return declared
        given = {name: getattr(declared, name) for name in ("floor", "scale", "unused")}
        found = {k: x(self, data) if callable(x) else x for k, x in given.items() if x is not None}
        arrays: Values = {name: np.asarray(x) for name, x in found.items()}
        return declared._replace(**arrays)

    # Equinox makes each method a pytree when it is looked up, which takes longer than most calls.
    if not TYPE_CHECKING:
        __getattribute__ = object.__getattribute__
