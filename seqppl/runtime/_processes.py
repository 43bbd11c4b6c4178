"""Exchange values among the processes of one `jax.distributed` job.

A message has the form of a saved file, JSON and arrays, so no code comes with it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np
from jax.experimental import multihost_utils

from seqppl.runtime._devices import several_processes

Value = TypeVar("Value")
_PAGE = 2**12  # Messages are padded to whole pages, so that few sizes compile.

_to_bytes: Callable[[Any], bytes]
_from_bytes: Callable[[bytes], Any]


def use_format(to_bytes: Callable[[Any], bytes], from_bytes: Callable[[bytes], Any]) -> None:
    """The saved format knows every layer of the package, so it is handed down to this one."""
    global _to_bytes, _from_bytes
    _to_bytes, _from_bytes = to_bytes, from_bytes


def from_all(work: Callable[[], Value]) -> list[Value]:
    """Each process's result, in their order. If one fails, all do, and none is left waiting."""
    if not several_processes():
        return [work()]
    try:
        message = _to_bytes([work(), None])
    except Exception as error:
        _exchange(_to_bytes([None, f"{type(error).__name__}: {error}"]))
        raise
    results = list(map(_from_bytes, _exchange(message)))
    for index, (_, failure) in enumerate(results):
        if failure is not None:
            raise ValueError(f"Process {index} stopped with {failure}")
    return [value for value, _ in results]


def _exchange(message: bytes) -> list[bytes]:
    sizes = multihost_utils.process_allgather(np.array(divmod(len(message), _PAGE), np.int32))
    lengths = [pages * _PAGE + rest for pages, rest in sizes.tolist()]
    padded = np.frombuffer(message.ljust(-(-max(lengths) // _PAGE) * _PAGE, b"\0"), np.uint8)
    rows = multihost_utils.process_allgather(padded)
    return [row[:length].tobytes() for row, length in zip(rows, lengths, strict=True)]
