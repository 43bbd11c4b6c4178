"""The key of a compiled program: a hash of all that its code depends on, found without tracing.

That is possible only for the code of this package and of the libraries below it, which their
versions fix. A user's code may read anything, their data included, so its programs have no key.
"""

import hashlib
import os
import platform
import sys
from collections.abc import Iterator, Mapping, Set
from enum import Enum
from functools import cache, partial, reduce
from itertools import accumulate, takewhile
from pathlib import Path
from types import FunctionType, MethodType, NoneType
from typing import Any

import equinox  # noqa: F401
import jax
import numpy as np
import optax  # noqa: F401
import scipy  # noqa: F401
from numpyro.distributions import Distribution

from seqppl.runtime._arguments import MACHINE_BYTES
from seqppl.runtime._machine import CORES

_VERSIONS = {
    name: sys.modules[name].__version__
    for name in ("equinox", "jax", "jaxlib", "numpy", "numpyro", "optax", "scipy")
}
_KNOWN = {"seqppl", "builtins", "copyreg", "dataclasses", "functools", "typing", *_VERSIONS}


class NoKeyError(Exception):
    """The program depends on something that a key cannot stand for."""


def program_key(program: Any, device: Any) -> tuple[str, list[Any]]:
    """The hash, and the objects met within `program`, in an order that every process shares."""
    if _source_files() != _IMPORTED_FILES:
        raise NoKeyError("The package's files have changed since it was imported.")
    options = {k: v for k, v in jax.config.values.items() if "cache" not in k and "_log" not in k}
    flags = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_F", "EQX_")))
    software = sys.version, _VERSIONS, _IMPORTED_FILES, options, flags
    hardware = (
        _processor(),
        CORES,
        MACHINE_BYTES,
        device.device_kind,
        device.client.platform_version,
    )
    objects: list[Any] = []
    description = "\0".join([repr(software), repr(hardware), *_described(program, objects)])
    return hashlib.sha256(ascii(description).encode()).hexdigest(), objects


def _described(x: Any, objects: list[Any]) -> Iterator[str]:
    objects.append(x)
    if (
        x is None
        or x is NoneType
        or type(x) in (bool, int, float, str, slice)
        or isinstance(x, jax.Device | np.dtype | np.bool_ | np.number)
    ):
        yield repr(x)
    elif name := _published_name(x):
        yield name
    else:
        parts = _parts(x)
        yield f"{type(x).__qualname__} of {len(parts)}"
        for part in parts:
            yield from _described(part, objects)


def _parts(x: Any) -> list[Any]:
    """The simpler things that stand for `x`."""
    if isinstance(x, jax.tree_util.PyTreeDef):
        node, children = x.node_data(), x.children()
        if _is_distribution(x):
            if node[0].tree_flatten is not Distribution.tree_flatten:
                raise NoKeyError(x)
            node = node[0], sorted(zip(node[0].gather_pytree_aux_fields(), node[1], strict=True))
        return [node, *(children[i] for i in _child_order(x))]
    if isinstance(x, type) or _package_of(type(x)) not in _KNOWN:
        raise NoKeyError(x)
    if isinstance(x, bytes) or hasattr(x, "__array__"):  # It would be compiled into the program.
        raise NoKeyError(x)
    if isinstance(x, tuple | list):
        return [type(x), *x]
    if isinstance(x, Mapping):
        return [type(x), *x.items()]
    if isinstance(x, Set):
        return sorted(x, key=repr)
    if isinstance(x, Enum):
        return [type(x), x.name]
    if isinstance(x, partial):
        return [x.func, x.args, x.keywords]
    if isinstance(x, MethodType):
        return [x.__func__, x.__self__]
    if isinstance(x, FunctionType):  # One that another function made, as optax's are.
        if _package_of(x) not in _KNOWN:
            raise NoKeyError(x)
        place = x.__globals__["__name__"], x.__code__.co_qualname, x.__code__.co_code.hex()
        cells = [cell.cell_contents for cell in x.__closure__ or ()]
        return [*place, x.__code__.co_firstlineno, x.__defaults__, x.__kwdefaults__, cells]
    try:
        recipe = x.__reduce_ex__(4)  # What `copy` would make it from.
    except TypeError:
        raise NoKeyError(x) from None
    if isinstance(recipe, str):  # A bare name, as of a user's function under `functools.cache`.
        raise NoKeyError(x)
    return [type(x), recipe]


def leaf_order(structure: Any) -> list[int]:
    """The places of a tree's leaves, in an order that every process shares."""
    if structure.node_data() is None:
        return [0]
    children = structure.children()
    firsts = [0, *accumulate(child.num_leaves for child in children)]
    return [firsts[i] + j for i in _child_order(structure) for j in leaf_order(children[i])]


def _child_order(structure: Any) -> list[int]:
    """NumPyro takes a distribution's fields from a set, whose order differs in each process."""
    places = range(len(structure.children()))
    if not _is_distribution(structure):
        return list(places)
    fields = structure.node_data()[0].gather_pytree_data_fields()
    return sorted(places, key=lambda i: fields[i : i + 1])


def _is_distribution(structure: Any) -> bool:
    node = structure.node_data()
    return node is not None and issubclass(node[0], Distribution)


def _published_name(x: Any) -> str | None:
    """The name under which a known package offers this function or class, if it does."""
    if not hasattr(x, "__qualname__") or _package_of(x) not in _KNOWN:
        return None
    module: Any = sys.modules.get(getattr(x, "__module__", ""))
    found = reduce(
        lambda owner, name: getattr(owner, name, None), x.__qualname__.split("."), module
    )
    if found is not x:
        return None
    if isinstance(x, type) and _is_patched(x):
        raise NoKeyError(x)
    return f"{x.__module__}.{x.__qualname__}"


def _package_of(x: Any) -> str:
    """Where the code was written. `functools.wraps` may give a function another's module."""
    module = x.__globals__.get("__name__") if isinstance(x, FunctionType) else x.__module__
    return str(module).partition(".")[0]


def _is_patched(kind: type) -> bool:
    """Whether the user has put a method of their own into a known class."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    methods = (getattr(member, "__func__", getattr(member, "fget", member)) for member in members)
    packages = {_package_of(x) for x in methods if isinstance(x, FunctionType)}
    unknown = packages - _KNOWN - sys.stdlib_module_names
    return any(not name.startswith("namedtuple_") for name in unknown)


def _source_files(folder: str = os.path.dirname(os.path.dirname(__file__))) -> list[tuple]:
    """The size and time of each, which also tell apart the edits of a clone."""
    found = []
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.endswith(".py"):
            found.append((entry.path, entry.stat().st_size, entry.stat().st_mtime_ns))
        elif entry.is_dir() and entry.name != "__pycache__":
            found += _source_files(entry.path)
    return found


_IMPORTED_FILES = _source_files()


@cache
def _processor() -> str:
    """Machines that share a home folder may not share their instructions."""
    if sys.platform != "linux":
        return repr(platform.uname())
    with Path("/proc/cpuinfo").open() as lines:
        first_core = takewhile(str.strip, lines)
        kinds = "model", "flags", "Features", "CPU", "cpu\t", "isa"
        return "".join(line for line in first_core if line.startswith(kinds))
