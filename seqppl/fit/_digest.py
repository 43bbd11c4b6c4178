"""A hash of a fitter's arguments, the same in every process, to match a checkpoint to its fit."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import is_dataclass
from functools import partial
from numbers import Number, Real
from types import CellType, FunctionType
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution
from scipy.sparse import csr_array

from seqppl._archive import attributes_of, is_named, on_host


def digest(identity: Any) -> str:
    found = hashlib.sha256(str(jnp.result_type(float)).encode())
    for piece in _pieces(identity):
        found.update(piece if isinstance(piece, bytes) else ascii(piece).encode())
    return found.hexdigest()


def settings_of(optimizer: Any) -> set[float]:
    """An optax optimiser keeps its rates and other numbers only in its functions' closures."""
    numbers, waiting, seen = set(), [optimizer], {}
    while waiting:
        if id(x := waiting.pop()) in seen:
            continue
        seen[id(x)] = x
        if isinstance(x, Real) and not isinstance(x, bool):
            numbers.add(float(x))
        elif isinstance(x, np.ndarray | jax.Array) and not x.ndim:
            waiting.append(on_host(x).tolist())
        elif isinstance(x, FunctionType):
            waiting += [cell.cell_contents for cell in x.__closure__ or () if cell != CellType()]
        elif isinstance(x, tuple | list | dict):
            waiting += x.values() if isinstance(x, dict) else x
    return numbers - {-1, 0, 1}  # These are also signs and counters, which vary with its version.


def _pieces(x: Any) -> Iterator[str | bytes]:
    if x is None or isinstance(x, str | Number):
        yield str(x)
    elif isinstance(x, tuple | list | Set):
        yield f"{len(x)} items"
        for item in sorted(x, key=str) if isinstance(x, Set) else x:
            yield from _pieces(item)
    elif isinstance(x, Mapping):
        yield from _pieces(sorted(x.items(), key=lambda item: str(item[0])))
    elif is_named(x):
        yield x.__name__
    elif hasattr(x, "__array__"):
        cells = on_host(x)
        yield str(cells.shape)
        yield "\0".join(map(str, cells.flat)) if cells.dtype == object else cells.tobytes()
    else:
        yield type(x).__name__
        yield from _pieces(_contents(x))


def _contents(x: Any) -> Any:
    if isinstance(x, csr_array):
        return x.data, x.indices.astype(int), x.indptr.astype(int)
    if isinstance(x, partial):
        return x.func, x.args, x.keywords
    if isinstance(x, Distribution):
        return jax.tree.leaves(x, lambda part: part is not x and isinstance(part, Distribution))
    if is_dataclass(x) or type(x).__module__.startswith("seqppl."):
        if not isinstance(held := attributes_of(x), dict):
            return held
        # A later release may add a field that is off by default.
        return {k: v for k, v in held.items() if v is not None and v is not False}
    return None if isinstance(x, jax.tree_util.PyTreeDef) else re.sub(r" at 0x\w+", "", str(x))
