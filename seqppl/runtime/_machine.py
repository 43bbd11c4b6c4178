"""What this process may use: its cores, its memory and, unless it was forked, JAX."""

import ctypes
import os
import sys
import traceback
from pathlib import Path
from typing import Any

import jax
import joblib

CORES = joblib.cpu_count()
"""Those that the process's affinity and its container's quota allow."""

_LIMIT_FILES = {"": ("", "memory.max"), "memory": ("memory", "memory.limit_in_bytes")}
"""By the controller that Linux names, in versions 2 and 1 of cgroups: the folder and the file."""

_started_at_fork = _forked = False


def usable_bytes(root: Path = Path("/")) -> int:
    """The machine's memory or, if less, the limit of a container or a batch job. 0 if unknown."""
    if not hasattr(os, "sysconf"):
        return 0
    limits = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")]
    for line in _text(root / "proc/self/cgroup").splitlines():
        _, controller, group = line.split(":", 2)
        if controller in _LIMIT_FILES:
            folder, name = _LIMIT_FILES[controller]
            own = Path(group.lstrip("/"))
            # A limit holds for all the groups below it. A container sees its own group at the top.
            found = (_text(root / "sys/fs/cgroup" / folder / x / name) for x in (own, *own.parents))
            limits += map(int, filter(str.isdigit, found))
    return min(limits)


def _text(path: Path) -> str:
    return path.read_text().strip() if os.access(path, os.R_OK) else ""


def return_freed_memory() -> None:
    """glibc keeps what a thread has freed for that thread alone. Other systems need no call."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(ctypes.c_size_t(0))


def require_unforked() -> None:
    """A forked child inherits none of JAX's threads, and would wait for them for ever."""
    if _forked:
        raise RuntimeError(
            "This process was forked after JAX had started, and JAX cannot run in it. Start "
            'workers with multiprocessing.get_context("spawn"), or with joblib.'
        )


def _jax_has_started() -> bool:
    """JAX has no function that says so, but from then on it refuses a change of this option."""
    option = "jax_num_cpu_devices"
    count = jax.config.values[option]
    try:
        jax.config.update(option, abs(count) + 1)
    except RuntimeError:
        return True
    jax.config.update(option, count)
    return False


def _before_fork() -> None:
    global _started_at_fork
    _started_at_fork = _jax_has_started()


def _in_child() -> None:
    global _forked
    if _started_at_fork and not _forked:
        _forked = True
        jax.monitoring.register_scalar_listener(_before_compiling)


def _before_compiling(*event: Any, **details: Any) -> None:
    """This stops all that the package has yet to compile. Compiled code needs its own check."""
    modules = (frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(None))
    if any(name.startswith("seqppl.") and name != __name__ for name in modules):
        require_unforked()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_child=_in_child)
