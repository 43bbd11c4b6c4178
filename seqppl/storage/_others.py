"""Classes and functions that are not ours: those trusted by name, and those that the user passes.

A file names no module to import. Its names are only looked up in the tables here.
"""

import dataclasses
import inspect
import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpyro import distributions
from numpyro.distributions import Distribution, constraints, transforms

from seqppl._archive import attributes_of
from seqppl.fit.bayes._nuts import fit_nuts
from seqppl.fit.bayes._svi import fit_svi
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient

BUILT = Distribution, transforms.Transform, constraints.Constraint
"""These are saved as their constructors' arguments, which change less than their attributes."""

_ELEMENTWISE = ("abs", "cos", "exp", "log", "log1p", "sin", "sqrt", "square", "tanh")
_IN_LAYERS = ("max", "mean", "float32", "float64")


def _public(module: Any, wanted: Callable[[Any], bool]) -> dict[str, Any]:
    return {name: x for name, x in vars(module).items() if name[0] != "_" and wanted(x)}


def _subclass(*bases: type) -> Callable[[Any], bool]:
    return lambda x: isinstance(x, type) and issubclass(x, bases)


def _jax() -> dict[str, Any]:
    own = {name: getattr(jnp, name) for name in (*_ELEMENTWISE, *_IN_LAYERS)}
    return _public(jax.nn, callable) | own | {"lax.max": jax.lax.max, "lax.add": jax.lax.add}


def _equinox() -> dict[str, Any]:
    usual = inspect.signature(eqx.nn.MLP.__init__).parameters
    defaults = {f"MLP.{name}": usual[name].default for name in ("activation", "final_activation")}
    return _public(eqx.nn, _subclass(eqx.Module)) | defaults


def _numpyro() -> dict[str, Any]:
    limits = _public(constraints, lambda x: isinstance(x, constraints.Constraint))
    for module in (constraints, transforms, distributions):
        limits |= _public(module, _subclass(*BUILT))
    return limits


def _sklearn() -> dict[str, Any]:
    """Its estimators, and the classes that they keep their fitted state in."""
    from sklearn.utils import all_estimators

    estimators = dict(all_estimators())  # Which imports every module.
    modules = [x for name, x in list(sys.modules.items()) if name.startswith("sklearn.")]
    parts = {
        f"{x.__module__.removeprefix('sklearn.')}.{x.__name__}": x
        for module in modules
        for x in vars(module).values()
        if isinstance(x, type) and x.__module__.startswith("sklearn.")
    }
    return estimators | parts


_LIBRARIES: dict[str, Callable[[], dict[str, Any]]] = {
    "seqppl": lambda: {x.__name__: x for x in (fit_em, fit_gradient, fit_nuts, fit_svi)},
    "python": lambda: {x.__name__: x for x in (bool, int, float, str)},
    "numpy": lambda: {x.__name__: x for x in (np.int32, np.int64, np.float32, np.float64)},
    "jax": _jax,
    "equinox": _equinox,
    "numpyro": _numpyro,
    "sklearn": _sklearn,
}


@cache
def _trusted(library: str) -> dict[str, Any]:
    return _LIBRARIES[library]()


def trusted_name(thing: Any) -> str | None:
    """The name that a file gives a library's class or function, such as "jax.relu"."""
    from_sklearn = str(getattr(thing, "__module__", "")).startswith("sklearn.")
    for library in ["sklearn"] if from_sklearn else list(_LIBRARIES)[:-1]:
        for name, known in _trusted(library).items():
            if known is thing:
                return f"{library}.{name}"
    return None


def trusted(name: str) -> Any:
    """The class or function that `trusted_name` names so, or None."""
    library, _, rest = name.partition(".")
    return _trusted(library).get(rest) if library in _LIBRARIES else None


def defaults_of(kind: type) -> dict[str, Any]:
    """The simple defaults of an Equinox module's fields, such as a release gives to a new one."""
    given = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    names = (field.name for field in dataclasses.fields(kind) if field.name in given)
    return {x: given[x].default for x in names if isinstance(given[x].default, int | str | None)}


def state_of(x: Any) -> Any:
    """What a file keeps of an object: its attributes, or else the arguments that built it."""
    return _arguments_of(x) if isinstance(x, BUILT) else attributes_of(x)


def _arguments_of(built: Any) -> dict[str, Any]:
    """The arguments that would make a NumPyro distribution, transform or constraint again."""
    found, derivable = {}, getattr(built, "arg_constraints", ())
    for name, parameter in inspect.signature(type(built)).parameters.items():
        attribute = "base_dist" if name == "base_distribution" else name
        spare = name in derivable and name not in (*vars(built), "scale_tril")
        if name == "validate_args" or (spare and parameter.default is not parameter.empty):
            continue
        if not hasattr(built, attribute):
            raise TypeError(f"A {type(built).__name__} cannot be saved, as it keeps no {name!r}.")
        found[name] = getattr(built, attribute)
    if "scale_tril" in found:  # The other matrices are ways to give this one.
        return {name: x for name, x in found.items() if not name.endswith("_matrix")}
    return found
