"""The one kind of file that the package keeps: a ZIP archive of JSON and `.npy` arrays."""

import dataclasses
import json
import math
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import equinox as eqx
import jax
import numpy as np
from numpy.lib import format as npy

from seqppl._replacing import replacing, require_regular
from seqppl._version import __version__
from seqppl.runtime._arguments import within_memory

VERSION = 7
_MANIFEST = "seqppl.json"

Arrays = Mapping[str, np.ndarray]


class UnreadableError(ValueError):
    """A file cannot be read. The message already names the file and the cause."""


def as_path(name: str, path: Any) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise TypeError(f"{name} must be the name of a file, got {path!r:.60}.")
    return Path(path).expanduser()


def is_named(x: Any) -> bool:
    """Whether it is a class or a function, which a file can only name."""
    return callable(x) and hasattr(x, "__name__") and not isinstance(x, eqx.Module)


def is_key(x: Any) -> bool:
    return isinstance(x, jax.Array) and jax.dtypes.issubdtype(x.dtype, jax.dtypes.prng_key)


def on_host(x: Any) -> np.ndarray:
    return np.array(jax.random.key_data(x) if is_key(x) else x)


def attributes_of(x: Any) -> Any:
    """An object's attributes by name, without its cached properties."""
    if isinstance(x, tuple) and hasattr(x, "_asdict"):
        return x._asdict()
    if isinstance(x, eqx.Module):
        return {field.name: getattr(x, field.name) for field in dataclasses.fields(x)}
    if not isinstance(state := x.__getstate__() or {}, dict):
        return state
    return {
        k: v for k, v in state.items() if not isinstance(getattr(type(x), k, 0), cached_property)
    }


def write(path: Path, manifest: dict[str, Any], arrays: Arrays) -> None:
    """The file at `path` stays until its successor is whole and on the disk."""
    with replacing(path) as file:
        pack(file, manifest, arrays)


def read(path: Path) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    require_regular(path)
    with path.open("rb") as file:
        return unpack(file, path)


def pack(file: IO[bytes], manifest: dict[str, Any], arrays: Arrays) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        head = {"version": VERSION, "written_by": _releases()}
        archive.writestr(zipfile.ZipInfo(_MANIFEST), json.dumps(head | manifest, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                npy.write_array(member, array, (1, 0), allow_pickle=False)


def unpack(file: IO[bytes], path: Path | str) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """`path` is what errors call the file."""
    size = file.seek(0, os.SEEK_END)
    file.seek(0)
    with blamed_on(path):
        if file.read(4) != b"PK\x03\x04":
            raise UnreadableError(
                f"{path} is not a seqppl file." if file.tell() else f"{path} is empty."
            )
        with zipfile.ZipFile(file) as archive:
            members = archive.infolist()
            if _MANIFEST not in archive.namelist():
                raise UnreadableError(f"{path} is not a seqppl file: it holds no {_MANIFEST}.")
            declared = sum(x.file_size for x in members)
            too_large = UnreadableError(
                f"{path} declares {declared:,} bytes of contents and is {size:,} bytes long. "
                "The limit is its own length, with nothing compressed."
            )
            if archive.getinfo(_MANIFEST).compress_type:
                raise too_large
            manifest = json.loads(archive.read(_MANIFEST))
            if manifest["version"] not in range(1, VERSION + 1):
                raise UnreadableError(
                    f"{path} is in format {int(manifest['version'])}, and this seqppl reads up to "
                    f"format {VERSION}. Install a newer seqppl."
                )
            if declared > size or any(x.compress_type for x in members):
                raise too_large
            arrays = {}
            for member in members:
                if member.filename != _MANIFEST:
                    with archive.open(member) as stream:
                        arrays[member.filename.removesuffix(".npy")] = _array(stream, member)
    return manifest, arrays


@contextmanager
def blamed_on(path: Path | str, fault: str = "is damaged or cut short") -> Iterator[None]:
    """Whatever a library makes of a bad file, the user is told that the file is bad."""
    try:
        yield
    except (UnreadableError, Warning):
        raise
    except Exception as error:
        cause = f"{type(error).__name__}: {error}"
        raise UnreadableError(f"{path} {fault} ({cause:.300}).") from error


def _releases() -> dict[str, str]:
    """The versions that wrote a file, for a person who inspects it. `load` does not read them."""
    return {"seqppl": __version__} | {x.__name__: x.__version__ for x in (jax, eqx, np)}


def _array(stream: IO[bytes], member: zipfile.ZipInfo) -> np.ndarray:
    """Read an array, once its header is checked: NumPy would allocate whatever that declares."""
    npy.read_magic(stream)
    shape, _, dtype = npy.read_array_header_1_0(stream)
    held = member.file_size - stream.tell()
    if dtype.hasobject or not dtype.itemsize or math.prod(shape) * dtype.itemsize != held:
        raise ValueError(f"{member.filename} declares {shape} of {dtype}, in {held:,} bytes")
    if not held:
        within_memory(member.filename, math.prod(filter(None, shape)))
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)
