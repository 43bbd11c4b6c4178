"""`save`, `load` and `load_metadata`."""

import io
import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from seqppl import _archive
from seqppl._replacing import replacing
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.results._fit import Fit
from seqppl.parameters._part import Part
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import listing
from seqppl.storage._reader import Reader
from seqppl.storage._writer import Writer


def save(
    obj: Any,
    path: str | PathLike,
    *,
    data: bool = False,
    metadata: Mapping[str, Any] | None = None,
) -> None:
    """Write a model, fit, filter, alarm, learner, monitor or data, or a list or dict of these.

    The file holds JSON and arrays, and no pickle. It is read back before it replaces any file at
    `path`, so a failure leaves the old one. A read-only file is not replaced.

    A fit leaves out the data that it was fitted to, unless `data` is True. Once loaded, it takes
    that data as an argument of `intervals`, `simulate` and `to_arviz`. A pooled fit keeps the
    names of its groups, which label its parameters.

    `metadata` is a dict of plain JSON values to keep beside the object, such as where the data came
    from. `load` ignores it, and `load_metadata` returns it.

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
    writer = Writer(_named_arrays(obj), bool(data))
    manifest = {"object": writer.node(obj), "needs": sorted(writer.own)}
    if metadata is not None:
        manifest["metadata"] = _checked_metadata(metadata)
    with replacing(path) as draft:
        _archive.pack(draft, manifest, writer.arrays)
        try:
            _load_object(*_archive.unpack(draft, path), writer.own, path)
        except ValueError as error:
            raise ValueError(
                f"Nothing was saved to {path}, as it would not load again: "
                f"{error.__cause__ or error}"
            ) from error


def load(path: str | PathLike, *, classes: Iterable[Any] = ()) -> Any:
    """What `save` wrote, in this release or any earlier one. No code comes from the file.

    `classes` lists the classes and functions of your own that it names, such as an emission, a
    model or a network. A damaged, foreign or newer file raises `ValueError`.
    """
    path = _archive.as_path("path", path)
    given = list(classes) if isinstance(classes, Iterable) else [classes]
    if not all(callable(x) and hasattr(x, "__name__") for x in given):
        raise TypeError(f"classes must be a list of classes and functions, got {classes!r:.60}.")
    return _load_object(*_archive.read(path), {x.__name__: x for x in given}, path)


def load_metadata(path: str | PathLike) -> dict[str, Any]:
    """The `metadata` that `save` was given, or an empty dict. The object itself is not built.

    >>> import tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     save([1, 2], f"{folder}/list.seqppl", metadata={"survey": "spring", "sites": 12})
    ...     load_metadata(f"{folder}/list.seqppl")
    {'survey': 'spring', 'sites': 12}
    """
    path = _archive.as_path("path", path)
    manifest, _ = _archive.read(path)
    with _archive.blamed_on(path):
        return _checked_metadata(manifest.get("metadata", {}))


def to_bytes(obj: Any) -> bytes:
    """The file that `save` would write, for another process."""
    writer, file = Writer({}, False), io.BytesIO()
    _archive.pack(file, {"object": writer.node(obj), "needs": sorted(writer.own)}, writer.arrays)
    return file.getvalue()


def from_bytes(raw: bytes) -> Any:
    """The object that `to_bytes` was given."""
    name = "Another process's message"
    return _load_object(*_archive.unpack(io.BytesIO(raw), name), {}, name)


def _load_object(
    manifest: dict[str, Any], arrays: _archive.Arrays, own: dict[str, Any], path: Path | str
) -> Any:
    """The object that a file holds. `own` has the user's classes and functions, by name."""
    if "checkpoint" in manifest:
        raise ValueError(f"{path} is a checkpoint. Give it to the same fit again, as checkpoint=.")
    with _archive.blamed_on(path, "is whole, but what it holds cannot be built here"):
        if missing := [name for name in manifest["needs"] if name not in own]:
            raise _archive.UnreadableError(
                f"{path} was saved with {listing(missing)} of your own, and holds no code. "
                "Define the same again, and pass each: load(path, classes=[...])."
            )
        return Reader(arrays, own, manifest["version"]).value(manifest["object"])


def _checked_metadata(metadata: Any) -> dict[str, Any]:
    """Whatever JSON would change, such as a tuple or a key that is a number, is refused."""
    try:
        copy = json.loads(json.dumps(dict(metadata), allow_nan=False))
    except (TypeError, ValueError):
        copy = None
    if copy is None or copy != metadata:
        raise TypeError(
            "metadata must be a dict whose keys are text, and whose values are text, finite "
            f"numbers, booleans, None, or lists and dicts of these. Got {metadata!r:.80}."
        )
    return copy


def _named_arrays(obj: Any) -> _archive.Arrays:
    """The arrays that the file names by their paths, so that NumPy alone can read them."""
    if isinstance(obj, BayesianFit):
        return obj._draws.samples
    model = obj.model if isinstance(obj, Fit) else obj
    return values_of(model) if isinstance(model, Part) else {}
