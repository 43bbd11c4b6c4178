import gc
import os
from pathlib import Path

import jax
import matplotlib
import pytest

matplotlib.use("agg")


def pytest_configure(config):
    """Small tests spend their time compiling. Set XLA_FLAGS= to test fully optimised code."""
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers already fill the cores.
    if config.option.markexpr != "corpus":
        os.environ.setdefault("XLA_FLAGS", "--xla_backend_optimization_level=0")


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown():
    """Each compiled kernel holds a memory map, and Linux allows a process 65,530 of them."""
    maps = Path("/proc/self/maps")
    if maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def reference_data():
    if "SEQPPL_DATA" not in os.environ:
        pytest.skip("set SEQPPL_DATA to the folder of reference data")
    return Path(os.environ["SEQPPL_DATA"])


@pytest.fixture
def compilations():
    """A list that grows by one entry whenever XLA compiles."""
    seen = []

    def listen(event, seconds, **details):
        if event.endswith("backend_compile_duration"):
            seen.append(details)

    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)
