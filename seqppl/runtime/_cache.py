"""The folder of compiled programs: private, bounded, and harmless when it fails."""

import hashlib
import os
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_cache_path

MAX_BYTES = 2**28
_SUFFIX = ".program"
_OFF = ("off", "0", "false", "no")


def folder() -> Path | None:
    """Where programs are kept, or None if the user has switched that off."""
    chosen = os.environ.get("SEQPPL_CACHE", "")
    if chosen.lower() in _OFF:
        return None
    return Path(os.path.expanduser(chosen or user_cache_path("seqppl")), "programs")


def read(place: Path, key: str) -> bytes | None:
    """What `write` kept under this key, if it is whole and nobody else could have changed it."""
    path = place / f"{key}{_SUFFIX}"
    try:
        with path.open("rb") as file:
            if not _is_private(os.fstat(file.fileno())):
                return None
            checksum, contents = file.read(hashlib.sha256().digest_size), file.read()
    except OSError:
        return None
    with suppress(OSError):
        os.utime(path)  # The programs that were used longest ago are removed first.
    return contents if checksum == _checksum(key, contents) else None


def write(place: Path, key: str, contents: bytes) -> None:
    """Another process sees the whole file or none. A failure leaves the program unkept."""
    with suppress(OSError):
        place.mkdir(0o700, parents=True, exist_ok=True)
        if len(contents) > MAX_BYTES // 4 or not _is_private(place.stat()):
            return
        try:
            with tempfile.NamedTemporaryFile(suffix=_SUFFIX, dir=place, delete=False) as draft:
                draft.write(_checksum(key, contents) + contents)
            os.replace(draft.name, place / f"{key}{_SUFFIX}")
        finally:
            _prune(place)


def _prune(place: Path) -> None:
    """Keep the latest programs that fit. An abandoned draft ages like any of them."""
    files = []
    for path in place.glob(f"*{_SUFFIX}"):
        with suppress(FileNotFoundError):  # Another process may be pruning too.
            status = path.stat()
            files.append((status.st_mtime_ns, status.st_size, path))
    used = 0
    for _, size, path in sorted(files, reverse=True):
        used += size
        if used > MAX_BYTES:
            path.unlink(missing_ok=True)


def _checksum(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _is_private(status: os.stat_result) -> bool:
    """Windows has no such modes, and guards a user's cache folder itself."""
    return os.name == "nt" or (status.st_uid == os.getuid() and not status.st_mode & 0o077)
