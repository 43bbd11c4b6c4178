"""A file as bytes or as text, unpacked if it is compressed."""

import bz2
import gzip
import io
import lzma
import unicodedata
import zipfile
import zlib
from os import PathLike
from pathlib import Path, PurePath

from seqppl.runtime._arguments import listing

_DECOMPRESS = {".gz": gzip.decompress, ".bz2": bz2.decompress, ".xz": lzma.decompress}
_DAMAGED = OSError, EOFError, ValueError, RuntimeError, zlib.error, lzma.LZMAError


def read_text(path: str | PathLike, encoding: str, option: str) -> str:
    """`option` shows how to name an encoding."""
    return normalised(decoded(unpacked(path)[0], path, encoding, option))


def normalised(text: str) -> str:
    """With one kind of line end, accents composed, and no byte-order marks."""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # Joined files have several.


def unpacked(path: str | PathLike) -> tuple[bytes, str]:
    """The content, and the extension that it has once unpacked: `.csv` for `levels.CSV.gz`."""
    path = Path(path).expanduser()
    content, extension = path.read_bytes(), path.suffix.lower()
    if extension != ".zip" and extension not in _DECOMPRESS:
        return content, extension
    try:
        if extension != ".zip":
            return _DECOMPRESS[extension](content), PurePath(path.stem).suffix.lower()
        archive = zipfile.ZipFile(io.BytesIO(content))
        names = [name for name in archive.namelist() if not _is_incidental(name)]
        if len(names) == 1:
            return archive.read(names[0]), PurePath(names[0]).suffix.lower()
    except (*_DAMAGED, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} cannot be unpacked as a {extension} file ({error}).") from None
    raise ValueError(
        f"{path} must hold one file, but holds {listing(names) or 'none'}. Unpack it first."
    )


def _is_incidental(name: str) -> bool:
    """A folder, or a hidden file such as macOS adds to an archive."""
    return name.endswith("/") or PurePath(name).name.startswith(".")


def decoded(content: bytes, path: str | PathLike, encoding: str, option: str) -> str:
    try:
        return content.decode(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8, or "
            f"name its encoding, such as {option}."
        ) from None
    except LookupError:
        raise ValueError(f"{encoding!r} is not a known encoding. Try {option}.") from None
