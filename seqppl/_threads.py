"""Run compiled calls side by side. XLA gives one recursion only one core."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any

import jax

CORES = os.cpu_count() or 1


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`, under the caller's JAX settings, which may be local to its thread."""
    x64, device = jax.enable_x64.value, jax.default_device.value

    def call(*each: Any) -> Any:
        with jax.enable_x64(x64), jax.default_device(device):
            return jax.block_until_ready(function(*each))

    return list(_pool(os.getpid()).map(call, *arguments))


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, and needs its own."""
    return ThreadPoolExecutor(CORES, "seqppl")
