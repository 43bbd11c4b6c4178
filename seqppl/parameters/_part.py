"""`Part`: what models, emissions and transitions share."""

import inspect
from collections.abc import Callable, Hashable, Mapping
from dataclasses import MISSING, Field
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import numpy as np
from jaxtyping import Array, Float, PyTree
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, Values, parameter
from seqppl.parameters._given import (
    checked,
    checked_value,
    checked_values,
    require_ties,
    summing_to_one,
)
from seqppl.parameters._network import Network, weights_of
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import (
    QuickModule,
    as_listed,
    children_in,
    children_of,
    fields_of,
    values_of,
    with_children,
    with_values,
)
from seqppl.parameters._unconstrained import unconstrained


class Part(QuickModule):
    """A model, or a part of one. By default each method gathers from the parts that it holds."""

    last_paths: ClassVar[tuple[str, ...]] = ()
    """The paths that are listed after all the others, in this order."""

    required_methods: ClassVar[dict[str, str]] = {}
    """What a subclass of the class that sets this must define, each with the form that it takes."""

    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = {}
    """Each method that a subclass may write for speed, and the methods that it then bypasses."""

    leaves_states_spare: ClassVar[bool] = False
    """Whether its prior is meant to leave states unused, so that an empty one is no fault."""

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "shortcuts" not in vars(cls):  # The class that lists them has the general methods.
            for name in cls.shortcuts.keys() & vars(cls).keys():
                setattr(cls, name, shortcut(*cls.shortcuts[name], called=name)(vars(cls)[name]))
        # A plain number or string is a setting, which compiled code may branch on.
        for name, kind in inspect.get_annotations(cls).items():
            default = vars(cls).get(name, MISSING)
            is_setting = getattr(kind, "__name__", kind) in ("bool", "int", "float", "str")
            if is_setting and not isinstance(default, Field):
                setattr(cls, name, eqx.field(static=True, default=default))

    def __check_init__(self) -> None:
        """Each parameter becomes a checked array, and each plain network a part."""
        base = next(x for x in type(self).__mro__ if "required_methods" in vars(x))
        for name, form in self.required_methods.items():
            if getattr(type(self), name) is getattr(base, name):
                raise TypeError(f"{type(self).__name__} must define {name}{form}.")
        for field, value in list(fields_of(self)):
            if field.parameter:
                vars(self)[field.name] = checked(field.path, value, field.parameter.constraint)
            elif not field.metadata.get("static"):
                vars(self)[field.name] = jax.tree.map(_as_part, value, is_leaf=_is_module)

    def parameters(self) -> Values:
        """The values by path, such as "emission.rate". One that has no value yet is None."""
        return values_of(self)

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        """A copy with some parameters replaced, by path. Concrete values are checked."""
        changed = with_values(self, checked_values(self, values))
        require_ties(changed)
        states = len(getattr(self, "states", ()))
        return changed.with_shapes(states) if states else changed

    def unconstrained(
        self, fixed: Any = None, tied: Any = None
    ) -> tuple[Float[Array, " n"], Callable[[Any], Self]]:
        """The free parameters as one unconstrained vector, and the function that goes back.

        `fixed` and `tied` are as in `fit_em`. A probability of 0 stays 0.

        >>> import seqppl as sp
        >>> model = sp.HMM(2, sp.emissions.Poisson([2, 10]), initial=[1, 0],
        ...                transition=[[0.9, 0.1], [0.2, 0.8]])
        >>> vector, constrained = model.unconstrained(fixed=["transition"])
        >>> vector.shape, constrained(0 * vector).emission
        ((2,), Poisson(rate=[1.0, 1.0]))
        """
        return unconstrained(self, fixed, tied)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """What a fitter must know of each parameter, by path.

        With `data`, every parameter must have a value. Without it there is no `basis`, `floor` and
        `scale` may be left out, and `unused` and `allowed` may be functions of no arguments.
        """
        declared: dict[str, Parameter] = {}
        for field, value in fields_of(self, static=False):
            if field.parameter:
                declared[field.path] = self._resolved(field.parameter, data)
            for child in children_in(self, field, value):
                own = child.part.declarations(data)
                declared |= child.outward({p: x.under(child.path) for p, x in own.items()})
        return as_listed(self, declared)

    def with_shapes(self, states: int) -> Self:
        """The part for so many states, with each given value checked and at its full shape."""
        declared, changes = self.declarations(), {}
        joined = {path for own, x in declared.items() if x.joins for path in (own, x.joins)}
        for field, value in fields_of(self, static=False):
            if field.parameter and value is not None:
                name, own = f"{type(self).__name__}'s {field.path}", field.parameter
                own = own._replace(axes=declared.get(field.path, own).axes)
                value = checked_value(name, value, own, states)
                is_row = own.constraint is constraints.simplex and field.path not in joined
                changes[field.name] = summing_to_one(name, value) if is_row else value
        return with_children(self, lambda child: child.part.with_shapes(states), **changes)

    def m_step(self, statistics: PyTree, current: Self) -> Values:
        """By path, the best value of each parameter that has a closed form.

        `self` took the statistics, and `current` holds the newest values of the other parameters.
        For a row of probabilities, return the expected counts. EM takes gradient steps for the
        parameters that are left out.
        """
        return {}

    def default_priors(self, data: Sequences) -> Values:
        """Weak priors by path, for a Bayesian fit. A parameter left out gets one from its size."""
        priors: Values = {}
        for child in children_of(self):
            priors |= child.outward(child.part.default_priors(data))
        return priors

    def log_prior(self) -> Float[Array, ""] | float:
        """Traced. The log density of the `joint` parameters, given the part's others.

        It holds in every fitter, which adds those of all the parts.
        """
        return 0.0

    def sample_prior(self, rng: np.random.Generator) -> Values:
        """The `joint` parameters by name, drawn from `log_prior`. Values have an axis of draws."""
        raise NotImplementedError

    def sampler_start(self) -> Values:
        """Of a part with a `log_prior`: any values that a sampler needs in place of a mode's."""
        return {}

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        """For a summary: by path, the declaration and value of what follows from the parameters."""
        found = (x.outward(x.part.derived_parameters()) for x in children_of(self))
        return {path: x for own in found for path, x in own.items()}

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
        return {}

    def path_of(self, path: str) -> str:
        """The name by which this part shows the path of one that it holds."""
        return path

    def absent_paths(self) -> tuple[str, ...]:
        """The declared parameters that this instance does without."""
        return ()

    def _resolved(self, declared: Parameter, data: Sequences | None) -> Parameter:
        if data is None:
            unused = declared.unused
            return (
                declared._replace(unused=partial(unused, self, None))
                if callable(unused)
                else declared
            )
        given = {name: getattr(declared, name) for name in ("floor", "scale", "unused")}
        found = {k: x(self, data) if callable(x) else x for k, x in given.items() if x is not None}
        arrays: Values = {name: np.asarray(x) for name, x in found.items()}
        return declared._replace(**arrays)


class NetworkPart(Part):
    """An Equinox module in a field of a part, whose weights are then the parameter `weights`.

    It is called as the module is, and `module` is the module itself.
    """

    weights: Float[Array, " n"] = parameter(constraints.real, penalised=True, network=True)
    network: Network = eqx.field(static=True, kw_only=True)

    @property
    def module(self) -> Any:
        return self.network.at(self.weights)

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        with jax.default_matmul_precision(jax.default_matmul_precision.value or "highest"):
            return self.module(*arguments, **options)


def _is_module(value: Any) -> bool:
    return isinstance(value, eqx.Module)


def _as_part(value: Any) -> Any:
    if isinstance(value, Part) or not _is_module(value):
        return value
    return NetworkPart(weights_of(value), network=Network(value, False, "A module in a part"))
