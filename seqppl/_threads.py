"""Run compiled calls side by side. XLA gives one recursion only one core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any

import jax

from seqppl._devices import chosen_devices, time_scan

CORES = os.cpu_count() or 1
_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors.
}


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`. The caller's thread takes its turns too, as it is awake already."""
    calls, run = deque(enumerate(zip(*arguments, strict=True))), as_here(function)
    results: list[Any] = [None] * len(calls)

    def work() -> None:
        while True:
            try:
                index, each = calls.popleft()
            except IndexError:
                return
            results[index] = run(*each)

    helpers = [_pool(os.getpid()).submit(work) for _ in range(min(CORES, len(calls)) - 1)]
    try:
        work()
    finally:
        calls.clear()
        for helper in helpers:
            helper.cancel() or helper.result()
    return results


@contextmanager
def meanwhile(function: Callable[[], Any]) -> Iterator[None]:
    """Run `function` beside the block, in its own thread so that the block may use the pool."""
    with ThreadPoolExecutor(1) as thread:
        done = thread.submit(as_here(function))
        yield
        done.result()


def as_here(function: Callable[..., Any]) -> Callable[..., Any]:
    """Under the caller's JAX settings, which may be local to its thread."""
    x64, device = jax.enable_x64.value, jax.default_device.value
    scan, devices = time_scan.value, chosen_devices.value

    def call(*each: Any) -> Any:
        with (
            jax.enable_x64(x64),
            jax.default_device(device),
            time_scan(scan),
            chosen_devices(devices),
        ):
            return jax.block_until_ready(function(*each))

    return call


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, and needs its own."""
    return ThreadPoolExecutor(CORES, "seqppl")


def for_threads(function: Callable[..., Any], static: tuple[int, ...] = ()) -> Callable[..., Any]:
    """`jax.jit` for calls that each have one core: XLA must not share them out again."""
    jitted = cache(lambda: jax.jit(function, static_argnums=static, compiler_options=_one_core()))
    return lambda *arguments: jitted()(*arguments)


@cache
def _one_core() -> dict[str, Any]:
    """XLA does not promise to keep an option, and these only add speed."""
    try:
        jax.jit(lambda: None, compiler_options=_ONE_CORE).lower().compile()
    except jax.errors.JaxRuntimeError:
        return {}
    return _ONE_CORE
