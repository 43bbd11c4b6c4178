import gc
import itertools
import os
import sys
import tempfile
from importlib import import_module
from pathlib import Path
from random import Random

import jax
import matplotlib
import pytest

matplotlib.use("agg")

_FORMS = jax.make_user_context("own")


# Tests that trace the same functions go to the same worker. The longest group starts first.
GROUPS = {
    "fitters": ("fit/", "cli/", "test_estimators"),
    "models": ("models/", "prediction/", "checks/", "test_properties"),
    "decisions": ("decisions/", "posterior/"),
    "engine": ("chain/", "graphs/", "test_distributions"),
    "sensors": ("sensors/",),
}

# These hold programs and saved files to their promises, so `--share` never leaves them out.
PROMISES = ("test_manual", "test_extending", "storage/test_format", "published/")


def pytest_addoption(parser):
    parser.addoption("--sample", type=int, help="run only this many of the thorough cases")
    parser.addoption("--share", type=float, default=1, help="run about this share of the slow ones")
    parser.addoption("--sample-seed", type=int, default=0, help="picks the cases of both")


def pytest_configure(config):
    """Small tests spend their time compiling, so they compile cheaply and only once in a run.

    Set XLA_FLAGS= to test fully optimised code, and JAX_COMPILATION_CACHE_DIR to keep compiled
    code from one run to the next. Workers and subprocesses get all this from the environment.
    """
    os.environ.setdefault("OMP_NUM_THREADS", "1")  # The workers already fill the cores.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # They share a GPU, too.
    if "XLA_FLAGS" not in os.environ and not config.option.markexpr.startswith("corpus"):
        flags = ["parallel_codegen_split_count=1"]
        if jax.__version_info__ < (0, 11):  # XLA aborts on a flag that it no longer has.
            flags += ["use_fusion_emitters=false", "experimental_ynn_fusion_type="]
        os.environ["XLA_FLAGS"] = " ".join(f"--xla_cpu_{flag}" for flag in flags)
        set_option("jax_disable_most_optimizations", True)

    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        folder = tempfile.TemporaryDirectory(prefix="seqppl-compiled-")
        config.add_cleanup(folder.cleanup)
        set_option("jax_compilation_cache_dir", folder.name)
    os.environ.setdefault("SEQPPL_CACHE", os.environ["JAX_COMPILATION_CACHE_DIR"])
    set_option("jax_persistent_cache_min_compile_time_secs", 0)
    set_option("jax_traceback_in_locations_limit", 0)

    # Enumeration needs tiny data, which must here take the kernels that real data takes.
    import_module("seqppl.runtime._compiled")._BRIEF_ON = ()

    # Tracing makes millions of lasting objects, which Python would search for cycles too often.
    gc.set_threshold(100_000, 50, 100)


def set_option(name, value):
    jax.config.update(name, value)
    os.environ[name.upper()] = str(value)


def not_sampled(items, option):
    """Each case draws its own lot, so a new case displaces at most one other."""

    def lot(item):
        return Random(f"{option.sample_seed} {item.nodeid}").random()

    thorough = sorted((x for x in items if x.get_closest_marker("thorough")), key=lot)
    slow = {x for x in items if x.get_closest_marker("slow")}.difference(thorough)
    optional = (x for x in slow if not x.nodeid.removeprefix("tests/").startswith(PROMISES))
    beyond = [] if option.sample is None else thorough[option.sample :]
    return {*beyond, *(x for x in optional if lot(x) >= option.share)}


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    left_out = not_sampled(items, config.option)
    config.hook.pytest_deselected(items=list(left_out))
    items[:] = [item for item in items if item not in left_out]

    places = {}
    for item in items:
        path = item.nodeid.removeprefix("tests/").split("::")[0]
        group = next((name for name, parts in GROUPS.items() if path.startswith(parts)), path)
        places[item] = list(GROUPS).index(group) if group in GROUPS else len(GROUPS)
        is_long = any(map(item.get_closest_marker, ("slow", "thorough", "corpus")))
        item.add_marker(pytest.mark.xdist_group(path if is_long else group))
    items.sort(key=places.get)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """What a test marked `optimised` compiles, in its fixtures too, is compiled to run fast."""
    quick = jax.config.read("jax_disable_most_optimizations")
    set_option("jax_disable_most_optimizations", quick and not item.get_closest_marker("optimised"))
    try:
        return (yield)
    finally:
        set_option("jax_disable_most_optimizations", quick)


_tests_run = itertools.count(1)


@pytest.hookimpl(trylast=True)
def pytest_runtest_teardown(item):
    """Each compiled kernel holds a memory map, and Linux allows a process 65,530 of them."""
    maps = Path("/proc/self/maps")
    due = next(_tests_run) % 5 == 0 or any(map(item.get_closest_marker, ("slow", "thorough")))
    if due and maps.exists() and maps.read_bytes().count(b"\n") > 52_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def patched_code_is_not_kept(request):
    """A program's key knows the package's files, and not what a test has put in their place."""
    if "monkeypatch" in request.fixturenames:
        request.getfixturevalue("monkeypatch").setenv("SEQPPL_CACHE", "off")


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
