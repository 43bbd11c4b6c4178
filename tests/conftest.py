import gc
import itertools
import os
import tempfile
from pathlib import Path

import jax
import matplotlib
import pytest

matplotlib.use("agg")

_FORMS = jax.make_user_context("own")


def quick_compilation():
    """XLA's flags for code that compiles soon and runs slowly, which suits small tests."""
    flags = [
        "--xla_backend_optimization_level=0",
        "--xla_llvm_disable_expensive_passes=true",
        "--xla_cpu_parallel_codegen_split_count=1",
    ]
    if jax.__version_info__ < (0, 11):  # Later versions abort on this flag.
        flags.append("--xla_cpu_use_fusion_emitters=false")
    return " ".join(flags)


def pytest_configure(config):
    """Settings go in the environment, so that workers and subprocesses have them too.

    Set XLA_FLAGS= to test fully optimised code, and JAX_COMPILATION_CACHE_DIR to keep compiled
    code from one run to the next.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers already fill the cores.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share a GPU, too.
    if config.option.markexpr != "corpus":
        os.environ.setdefault("XLA_FLAGS", quick_compilation())

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="seqppl-compiled-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)

    # Tracing makes millions of lasting objects, which Python would search for cycles too often.
    gc.set_threshold(100_000, 50, 100)


_tests_run = itertools.count(1)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """Each compiled kernel holds a memory map, and Linux allows a process 65,530 of them."""
    maps = Path("/proc/self/maps")
    due = next(_tests_run) % 5 == 0 or item.get_closest_marker("slow")
    if due and maps.exists() and maps.read_bytes().count(b"\n") > 40_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture
def x64():
    with jax.enable_x64():
        yield


@pytest.fixture
def gpu_forms(monkeypatch):
    """The library picks the forms that it runs on a GPU, and JAX keeps their code apart."""
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with _FORMS("gpu"):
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
