"""A hash of a fitter's arguments, the same in every process, to match a checkpoint to its fit.

Our own objects go by the names and keys that a saved file gives them, which outlive any renaming.
An installed package's functions and classes go by their names. The user's own go by their code
and by every value that it reads. So does a function that another has made, which is how optax
keeps an optimiser's rates, flags and schedules.
"""

import dis
import hashlib
import os
import site
import sys
import sysconfig
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import fields, is_dataclass
from functools import cached_property, partial, reduce
from numbers import Number
from pathlib import Path
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import jax
import jax.numpy as jnp
import pandas as pd
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import Constraint
from numpyro.distributions.transforms import Transform
from numpyro.distributions.util import lazy_property
from scipy.sparse import csr_array

from seqppl._archive import attributes_of, is_named, on_host
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter

_PACKAGES = *site.getsitepackages(), site.getusersitepackages(), Path(__file__).parents[2]
_INSTALLED = (
    *(f"{x}{os.sep}" for x in (*_PACKAGES, sysconfig.get_path("stdlib"))),
    "<frozen ",
)

_identity_of: Callable[[Any], tuple[str, dict[str, Any]] | None]


def use_schemas(identity_of: Callable[[Any], tuple[str, dict[str, Any]] | None]) -> None:
    """The schemas know every layer of the package, so they are handed down to this one."""
    global _identity_of
    _identity_of = identity_of


def digest(identity: Any) -> str:
    """The SHA-256 of any nest of objects, and of the precision that JAX works in."""
    found = hashlib.sha256(str(jnp.result_type(float)).encode())
    for piece in _pieces(identity):
        found.update(piece if isinstance(piece, bytes) else ascii(piece).encode())
    return found.hexdigest()


def _pieces(identity: Any) -> Iterator[str | bytes]:
    """The text and bytes to hash, depth first.

    An object that could hold itself is described once, and after that goes by its number.
    """
    waiting = [identity]
    seen: dict[int, tuple[int, Any]] = {}
    while waiting:
        x = waiting.pop()
        if x is None or isinstance(x, str | Number | bytes):
            yield x if isinstance(x, bytes) else str(x)
        elif isinstance(x, ModuleType) or _is_published(x):
            yield x.__name__
        elif hasattr(x, "__array__") and not isinstance(x, type):
            cells = on_host(x)
            yield str(cells.shape)
            yield "\0".join(map(str, cells.flat)) if cells.dtype == object else cells.tobytes()
            waiting += x.axes if isinstance(x, pd.Series | pd.DataFrame) else ()
        elif id(x) in seen:
            yield f"as {seen[id(x)][0]}"
        else:
            if not isinstance(x, tuple | Set | Distribution) and not _is_ours(x):
                seen[id(x)] = len(seen), x  # It is kept, so that no other takes its id.
            waiting += reversed(_parts(x))


def _parts(x: Any) -> list[Any]:
    """The simpler things that stand for `x` in the hash."""
    own_class = [] if _is_installed(type(x)) else [type(x)]
    if isinstance(x, Parameter):  # A later release may declare more.
        defaults = x._field_defaults
        return [{k: v for k, v in x._asdict().items() if v is not defaults.get(k)}]
    if not isinstance(x, Sequences | Distribution) and (saved := _identity_of(x)):
        name, keys = saved
        if isinstance(x, tuple):
            return [f"{len(keys)} items", *keys.values(), *own_class]
        return [name, keys, *own_class]
    if isinstance(x, Mapping):
        return [f"{len(x)} items", *sorted(x.items(), key=lambda item: str(item[0]))]
    if isinstance(x, tuple | list | Set):
        return [f"{len(x)} items", *(sorted(x, key=str) if isinstance(x, Set) else x), *own_class]
    if isinstance(x, type):
        return _of_class(x)
    if isinstance(x, FunctionType):
        return _of_function(x)
    if isinstance(x, CodeType):  # Without its file and lines, which change as a cell runs again.
        return [x.co_name, x.co_code, x.co_consts, x.co_names]
    return [type(x).__name__, _contents(x), *own_class]


def _of_function(function: FunctionType) -> list[Any]:
    """Its code, defaults and closure. A function of the user's adds the globals that it reads."""
    cells = [cell.cell_contents for cell in function.__closure__ or () if cell != CellType()]
    parts = [function.__code__, function.__defaults__, function.__kwdefaults__, cells]
    if function.__code__.co_filename.startswith(_INSTALLED):
        return parts
    read = _loaded_by(function.__code__, ("LOAD_GLOBAL", "LOAD_NAME"), function.__globals__)
    values, modules = [*cells, *read.values()], set()
    for x in values:  # It grows by what is read from the user's own modules, as `settings.RATE`.
        if isinstance(x, ModuleType) and not _is_installed(x) and x not in modules:
            modules.add(x)
            values += _loaded_by(function.__code__, ("LOAD_ATTR", "LOAD_METHOD"), vars(x)).values()
    return [*parts, values[len(cells) :]]


def _loaded_by(
    code: CodeType, operations: tuple[str, ...], space: dict[str, Any]
) -> dict[str, Any]:
    """The values in a namespace that the code, or code within it, loads by these operations."""
    names = (x.argval for x in dis.get_instructions(code) if x.opname in operations)
    found = {name: space[name] for name in names if name in space}
    for inner in code.co_consts:
        found |= _loaded_by(inner, operations, space) if isinstance(inner, CodeType) else {}
    return found


def _of_class(kind: type) -> list[Any]:
    """The user's own part of a class: not what it inherits, nor what our base classes put in it.

    Most special names are Python's bookkeeping, and `__init__` shows in the attributes.
    """
    inherited = {name for base in kind.__mro__ if _in_package(base) for name in vars(base)}
    body = {
        name: member
        for name, member in vars(kind).items()
        if not name.startswith(("__", "_abc_")) or name in ("__call__", "__getitem__")
        if not (name in inherited and _in_package(member))
    }
    if not is_dataclass(kind):
        return [kind.__name__, kind.__bases__, body, None]
    ours = [base for base in kind.__mro__ if _in_package(base) and is_dataclass(base)]
    of_ours = [field for base in ours for field in fields(base)]
    declarations = [field.metadata for field in fields(kind) if field not in of_ours]
    return [kind.__name__, kind.__bases__, body, declarations]


def _contents(x: Any) -> Any:
    """What an object holds, where no schema says so. Times count only if they are read."""
    if isinstance(x, Sequences):
        cells = x._observations, x._channels, x._earlier, x._inputs, x._labels
        times = [x.elapsed("day")] if x._timed else []
        return *cells, x.lengths, x._weights, x._groups, *times
    if isinstance(x, csr_array):
        return x.data, x.indices.astype(int), x.indptr.astype(int)
    if isinstance(x, partial):
        return x.func, x.args, x.keywords
    if isinstance(x, MethodType):
        return x.__func__, x.__self__
    if isinstance(x, property | cached_property):
        return x.fget if isinstance(x, property) else x.func
    if isinstance(x, Distribution) and _is_installed(type(x)):
        names = sorted(x.gather_pytree_data_fields())  # Their own order varies by process.
        given = (k for k in names if not isinstance(getattr(type(x), k, None), lazy_property))
        return [vars(x).get(name) for name in given]
    if isinstance(x, Transform | Constraint):
        return x.tree_flatten()
    if isinstance(x, jax.tree_util.PyTreeDef):
        return jax.tree.unflatten(x, [None] * x.num_leaves)
    if is_dataclass(x) or _is_ours(x):
        if not isinstance(held := attributes_of(x), dict):
            return held
        # A later release may add a field that is off by default.
        return {k: v for k, v in held.items() if v is not None and v is not False}
    if hasattr(x, "__wrapped__"):  # As by `jax.jit`, or by `jax.custom_jvp` with its derivative.
        return x.__wrapped__, [v for v in vars(x).values() if isinstance(v, FunctionType)]
    try:
        state = x.__reduce_ex__(4)  # What `copy` would make it from.
    except Exception:  # A file, a lock or the like, each of which refuses in its own way.
        return None
    return state if isinstance(state, str) else (state[:3], [list(v or ()) for v in state[3:5]])


def _is_published(x: Any) -> bool:
    """Whether it is a function or class that an installed package offers under its own name."""
    if not is_named(x) or not _is_installed(x):
        return False
    path = getattr(x, "__qualname__", x.__name__).split(".")
    found = reduce(lambda owner, name: getattr(owner, name, None), path, _module_of(x))
    return found is x or isinstance(x, type)


def _is_installed(x: Any) -> bool:
    """Whether it comes from a package or the standard library, and not from the user's own code."""
    module = x if isinstance(x, ModuleType) else _module_of(x)
    if module is None or module is sys.modules.get("__main__"):
        return False
    file = str(getattr(module, "__file__", None))
    return module.__name__ in sys.builtin_module_names or file.startswith(_INSTALLED)


def _module_of(x: Any) -> Any:
    return sys.modules.get(getattr(x, "__module__", None) or type(x).__module__)


def _is_ours(x: Any) -> bool:
    return _in_package(type(x))


def _in_package(definition: Any) -> bool:
    return str(getattr(definition, "__module__", "")).startswith("seqppl.")
