"""Run compiled calls side by side. XLA gives one recursion only one core."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax

CORES = os.cpu_count() or 1


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`."""
    return list(_pool(os.getpid()).map(_as_here(function), *arguments))


@contextmanager
def meanwhile(function: Callable[[], Any]) -> Iterator[None]:
    """Run `function` beside the block, in its own thread so that the block may use the pool."""
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(_as_here(function))
        yield
        done.result()


def _as_here(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under the caller's JAX settings, which may be local to its thread."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*each: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(*each))

    return call


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, and needs its own."""
    return ThreadPoolExecutor(CORES, "seqppl")
