"""Replace a file whole or not at all, as far as writing into it would be allowed."""

import errno
import os
import shutil
import stat
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from itertools import count
from pathlib import Path
from typing import IO

if sys.platform != "win32":
    import fcntl


@contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    """Yields a draft, which takes the place of the file at `path` once it is on the disk.

    The draft is never open to more people than the old file. If the process is killed, the next
    write to `path` removes it. A link is followed. Errors name `path`, and never the draft.
    """
    try:
        target = Path(os.path.realpath(path))
        old = _replaceable(path, target)
        with _draft(target, 0o666 if old is None else 0o600) as file:
            if old is not None:
                _copy_access(target, old, file.name)
            yield file
            file.flush()
            os.fsync(file.fileno())
            if sys.platform == "win32":  # It cannot rename an open file.
                file.close()
            os.replace(file.name, target)
        _sync(target.parent)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from None


def require_regular(path: Path) -> os.stat_result:
    """Opening a pipe could wait for ever, and a rename would destroy a pipe or a device."""
    found = path.stat()
    if stat.S_ISDIR(found.st_mode):
        raise IsADirectoryError(f"{path} is a folder. Name a file in it.")
    if not stat.S_ISREG(found.st_mode):
        raise OSError(f"{path} is a pipe, a socket or a device. Name an ordinary file.")
    return found


def _replaceable(path: Path, target: Path) -> os.stat_result | None:
    """The status of the old file, if there is one. A rename alone would ignore its permissions."""
    try:
        old = require_regular(path)
    except FileNotFoundError:
        if not target.parent.is_dir():
            raise FileNotFoundError(f"There is no folder for {path}. Make it first.") from None
        return None
    if not old.st_mode & 0o222:  # The system would let root write all the same.
        raise PermissionError(errno.EACCES, "The file is read-only")
    os.close(os.open(target, os.O_WRONLY))
    return old


@contextmanager
def _draft(target: Path, mode: int) -> Iterator[IO[bytes]]:
    """Under the first name that no other writer holds. A writer keeps its draft locked."""
    for number in count():
        draft = target.with_name(f".{target.name[:48]}.{number}.draft")
        _remove_if_abandoned(draft)
        try:
            file = open(draft, "x+b", opener=partial(os.open, mode=mode))  # noqa: SIM115
        except FileExistsError:
            continue
        try:
            if sys.platform != "win32":
                with suppress(OSError):  # Where there are no locks, no draft counts as abandoned.
                    fcntl.flock(file, fcntl.LOCK_EX)
            if _is_at(file.fileno(), draft):  # Or another writer removed it before it was locked.
                yield file
                return
        finally:
            _discard(file, draft)


def _discard(file: IO[bytes], draft: Path) -> None:
    """After a rename, the name may already be another writer's."""
    if sys.platform != "win32" and _is_at(file.fileno(), draft):
        draft.unlink()
    file.close()
    if sys.platform == "win32":
        _remove_if_abandoned(draft)


def _remove_if_abandoned(draft: Path) -> None:
    with suppress(OSError):
        if sys.platform == "win32":  # It refuses while the file is open.
            draft.unlink()
            return
        descriptor = os.open(draft, os.O_RDWR | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if _is_at(descriptor, draft):
                draft.unlink()
        finally:
            os.close(descriptor)


def _is_at(descriptor: int, path: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(descriptor), path.lstat())
    except FileNotFoundError:
        return False


def _copy_access(target: Path, old: os.stat_result, draft: str) -> None:
    """The owner, the group, the mode and any access list, as far as this user may set them."""
    if sys.platform != "win32":
        for owner, group in ((-1, old.st_gid), (old.st_uid, -1)):
            with suppress(OSError):
                os.chown(draft, owner, group)
    with suppress(OSError):  # Some file systems have no modes, and the draft is private already.
        if os.stat(draft).st_gid == old.st_gid:
            shutil.copystat(target, draft)
        else:  # Another group gets only what everyone had.
            os.chmod(draft, old.st_mode & 0o707 | (old.st_mode & 0o007) << 3)


def _sync(folder: Path) -> None:
    """Until then, a power cut could undo the rename. Not every folder can be opened or synced."""
    try:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:
        if error.errno not in (errno.EACCES, errno.EINVAL, errno.ENOTSUP):
            raise
