"""Exchange values among the processes of one `jax.distributed` job."""

import pickle
from collections.abc import Callable
from typing import TypeVar

import numpy as np
from jax.experimental import multihost_utils

from seqppl._devices import several_processes

Value = TypeVar("Value")
_PAGE = 2**12  # Messages are whole pages long, so that few sizes compile.


def from_all(work: Callable[[], Value]) -> list[Value]:
    """Each process's result, in their order. If one fails, all do, and none is left waiting."""
    if not several_processes():
        return [work()]
    try:
        message = pickle.dumps((work(), None))
    except Exception as error:
        _exchange(pickle.dumps((None, f"{type(error).__name__}: {error}")))
        raise
    results = [pickle.loads(x) for x in _exchange(message)]
    for index, (_, failure) in enumerate(results):
        if failure is not None:
            raise ValueError(f"Process {index} stopped with {failure}")
    return [value for value, _ in results]


def _exchange(message: bytes) -> list[bytes]:
    pages = multihost_utils.process_allgather(np.int32(-(-len(message) // _PAGE))).max()
    padded = np.frombuffer(message.ljust(int(pages) * _PAGE, b"\0"), np.uint8)
    return [row.tobytes() for row in multihost_utils.process_allgather(padded)]
