"""Run compiled calls side by side. XLA gives one recursion only one core."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from functools import cache, partial
from typing import Any

import jax

from seqppl.runtime._devices import chosen_devices, fast_path_only, time_scan
from seqppl.runtime._machine import CORES, require_unforked

_SETTINGS: list[tuple[Any, Callable[[], Any]]] = [
    (jax.disable_jit, partial(getattr, jax.config, "jax_disable_jit")),
    (jax.transfer_guard, partial(getattr, jax.config, "jax_transfer_guard")),
    *(
        (x, partial(getattr, x, "value"))
        for x in (time_scan, chosen_devices, fast_path_only, *vars(jax).values())
        if isinstance(x, type(time_scan) | type(jax.enable_x64))
    ),
]
"""Each option that is a context manager, such as `jax.debug_nans`, and how to read its value."""


def settings() -> tuple[Any, ...]:
    """The values that this thread has for the options that a `with` block can change."""
    return tuple([read() for _, read in _SETTINGS])


def in_threads(function: Callable[..., Any], *arguments: Iterable[Any]) -> list[Any]:
    """`map`. The caller's thread takes its turns too, as it is awake already."""
    require_unforked()
    calls = deque(enumerate(zip(*arguments, strict=True)))
    results: list[Any] = [None] * len(calls)

    def work() -> None:
        while True:
            try:
                index, each = calls.popleft()
            except IndexError:
                return
            results[index] = jax.block_until_ready(function(*each))

    def help_if_alike(options: dict[str, Any]) -> None:
        # An option that cannot be carried to this thread leaves all the work to the caller's.
        if jax.config.values == options:
            work()

    helpers = []
    if (count := min(CORES, len(calls)) - 1) > 0:
        task, options = as_here(help_if_alike), jax.config.values
        helpers = [_pool(os.getpid()).submit(task, options) for _ in range(count)]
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
    """Under the caller's settings of JAX and NumPy, which may be local to its thread."""
    values, variables = settings(), copy_context()

    def call(*each: Any) -> Any:
        with ExitStack() as stack:
            for (setting, read), value in zip(_SETTINGS, values, strict=True):
                if read() != value:
                    stack.enter_context(setting(value))
            return jax.block_until_ready(variables.copy().run(function, *each))

    return call


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """A forked process inherits no threads, and needs its own."""
    return ThreadPoolExecutor(CORES, "seqppl")
