"""`save` and `load`."""

import io
from collections.abc import Iterable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from seqppl import _archive
from seqppl._replacing import replacing
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.checkpoints import _digest
from seqppl.fit.results._fit import Fit
from seqppl.parameters._part import Part
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import listing
from seqppl.storage import schemas
from seqppl.storage._reader import Reader
from seqppl.storage._writer import Writer


def save(obj: Any, path: str | PathLike, *, data: bool = False) -> None:
    """Write a model, fit, filter, alarm, learner, monitor or data, or a list or dict of these.

    The file holds JSON and arrays, and no pickle. It is read back before it replaces any file at
    `path`, so a failure leaves the old one. A read-only file is not replaced.

    A fit leaves out the data that it was fitted to, unless `data` is True. Once loaded, it takes
    that data as an argument of `intervals`, `simulate` and `to_arviz`. A pooled fit keeps the
    names of its groups, which label its parameters.

    >>> import tempfile
    >>> import seqppl as sp
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save(sp.HMM(2, sp.emissions.Poisson([2, 10])), f"{folder}/counts.seqppl")
    ...     load(f"{folder}/counts.seqppl")
    HMM([0, 1], Poisson(rate=[2.0, 10.0]))
    """
    path = _archive.as_path("path, which comes after the object,", path)
    if not isinstance(data, bool | np.bool_):
        raise TypeError(f"data must be True or False, got {data!r:.60}.")
    writer = Writer(_parameters(obj), bool(data))
    manifest = {"object": writer.node(obj), "needs": sorted(writer.own)}
    with replacing(path) as draft:
        _archive.pack(draft, manifest, writer.arrays)
        try:
            _built(*_archive.unpack(draft, path), writer.own, path)
        except ValueError as error:
            raise ValueError(
                f"Nothing was saved to {path}, as it would not load again: "
                f"{error.__cause__ or error}"
            ) from error


def load(path: str | PathLike, *, classes: Iterable[Any] = ()) -> Any:
    """What `save` wrote, in this release or any earlier one. No code comes from the file.

    `classes` lists the classes and functions of your own that it names, such as an emission
    family or a network. A damaged, foreign or newer file raises `ValueError`.
    """
    path = _archive.as_path("path", path)
    given = list(classes) if isinstance(classes, Iterable) else [classes]
    if not all(callable(x) and hasattr(x, "__name__") for x in given):
        raise TypeError(f"classes must be a list of classes and functions, got {classes!r:.60}.")
    return _built(*_archive.read(path), {x.__name__: x for x in given}, path)


def to_bytes(obj: Any) -> bytes:
    """The file that `save` would write, for another process."""
    writer, file = Writer({}, False), io.BytesIO()
    _archive.pack(file, {"object": writer.node(obj), "needs": sorted(writer.own)}, writer.arrays)
    return file.getvalue()


def from_bytes(raw: bytes) -> Any:
    name = "Another process's message"
    return _built(*_archive.unpack(io.BytesIO(raw), name), {}, name)


def identity_of(x: Any) -> tuple[str, dict[str, Any]] | None:
    """The name and the keys that a file gives an object, for a checkpoint's digest.

    A key at its default is left out, so that a class may gain one and keep its digest. The result
    is None for an object that has no schema.
    """
    if (schema := schemas.inherited_schema(type(x))) is None:
        return None
    if not isinstance(_archive.attributes_of(x), dict):
        return None
    name = schema.name if schemas.own_schema(type(x)) else type(x).__name__
    if isinstance(x, tuple):
        return name, schema.to_keys(x)
    keys, defaults = schema.to_keys(x).items(), schema.all_defaults
    return name, {key: value for key, value in keys if not _is_default(value, defaults.get(key))}


def _is_default(value: Any, default: Any) -> bool:
    if value is None or value is False:
        return not default
    return type(value) is type(default) and value == default


def _built(
    manifest: dict[str, Any], arrays: _archive.Arrays, own: dict[str, Any], path: Path | str
) -> Any:
    if "checkpoint" in manifest:
        raise ValueError(f"{path} is a checkpoint. Give it to the same fit again, as checkpoint=.")
    with _archive.blamed_on(path, "is whole, but what it holds cannot be built here"):
        if missing := [name for name in manifest["needs"] if name not in own]:
            raise _archive.UnreadableError(
                f"{path} was saved with {listing(missing)} of your own, and holds no code. "
                "Define the same again, and pass each: load(path, classes=[...])."
            )
        return Reader(arrays, own, manifest["version"]).value(manifest["object"])


def _parameters(obj: Any) -> _archive.Arrays:
    if isinstance(obj, BayesianFit):
        return obj._draws.samples
    model = obj.model if isinstance(obj, Fit) else obj
    return values_of(model) if isinstance(model, Part) else {}


_digest.use_schemas(identity_of)
