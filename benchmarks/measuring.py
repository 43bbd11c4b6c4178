"""Timing, memory and fresh processes, for all the benchmarks."""

import multiprocessing
import os
import resource
import signal
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch


def timed(call, seconds=2.0, calls=4):
    """The answer, the first call's time, and the best of the later ones."""
    times = []
    while len(times) < calls or sum(times[1:]) < seconds:
        start = time.perf_counter()
        answer = call()
        times.append(time.perf_counter() - start)
    return answer, times[0], min(times[1:] or times)


def peak_megabytes():
    """Of the process's resident memory. Linux's `ru_maxrss` would start from the parent's."""
    if sys.platform != "linux":
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**10


def device():
    import jax

    return jax.devices()[0].device_kind


def isolated(function, *arguments, x64=False):
    """Call it for the first time ever: in a new process, with nothing compiled yet."""
    return in_new_processes(1, function, *arguments, x64=x64)[0]


def in_new_processes(count, function, *arguments, x64=False):
    """Its results in that many processes in turn, which share a cache that starts empty."""
    spawn, results = multiprocessing.get_context("spawn"), []
    with tempfile.TemporaryDirectory() as cache:
        settings = {"JAX_ENABLE_X64": str(int(x64)), "PYTHONWARNINGS": "ignore"}
        for _ in range(count):
            with (
                patch.dict(os.environ, settings, SEQPPL_CACHE=cache),
                ProcessPoolExecutor(1, spawn) as pool,
            ):
                results.append(pool.submit(function, *arguments).result())
    return results


@contextmanager
def time_limit(seconds):
    def stop(*_):
        raise TimeoutError

    signal.signal(signal.SIGALRM, stop)
    signal.alarm(seconds)
    try:
        yield
    finally:
        signal.alarm(0)


def table(*headings, left=1):
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * left}{'--:|' * (len(headings) - left)}")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def figure(x):
    """To two or three digits."""
    return f"{x:,.0f}" if x >= 20 else f"{x:.1f}" if x >= 1 else f"{x:.2f}"
