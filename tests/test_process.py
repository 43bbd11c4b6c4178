"""The package as a guest in a process: its log, its cores and memory, its threads and its forks."""

import io
import json
import os
import subprocess
import sys
import threading
from itertools import count

import jax
import numpy as np
import pytest
import tqdm.std

from seqppl.runtime import _arguments, _threads
from seqppl.runtime._machine import usable_bytes
from seqppl.runtime._progress import counting


class Terminal(io.StringIO):
    def isatty(self):
        return True


class Notebook(io.StringIO):
    __module__ = "ipykernel.iostream"


def shown(stream, seconds, monkeypatch):
    """What work of so many seconds writes, by a clock of its own."""
    now = 0

    def work():
        nonlocal now
        for now in range(1, seconds + 1):  # noqa: B007
            yield

    monkeypatch.setattr(tqdm.std, "time", lambda: now)
    monkeypatch.setattr(sys, "stderr", stream)
    assert len(list(counting(work(), "Reading", " chunks"))) == seconds
    return stream and stream.getvalue()


def test_a_log_gets_one_plain_line_a_minute(monkeypatch):
    assert shown(io.StringIO(), 50, monkeypatch) == ""
    text = shown(io.StringIO(), 200, monkeypatch)
    assert "\r" not in text
    lines = [line.partition(" [")[0] for line in text.splitlines()]
    assert lines == [f"Reading: {done} chunks" for done in (60, 120, 180)]


@pytest.mark.parametrize("screen", [Terminal, Notebook])
def test_a_screen_gets_a_bar_that_is_redrawn(screen, monkeypatch):
    text = shown(screen(), 10, monkeypatch)
    assert "\rReading: 5 chunks" in text and "\n" not in text


def test_work_goes_on_without_a_stream(monkeypatch):
    assert shown(None, 100, monkeypatch) is None


@pytest.mark.skipif(not hasattr(os, "sysconf"), reason="needs POSIX")
@pytest.mark.parametrize(
    ("groups", "files"),
    [
        ("0::/", {"memory.max": "5000\n"}),
        ("0::/job/step", {"job/memory.max": "5000\n", "job/step/memory.max": "max\n"}),
        ("0::/job/step", {"job/memory.max": "9000\n", "job/step/memory.max": "5000\n"}),
        ("5:cpu:/\n4:memory:/docker/a1", {"memory/memory.limit_in_bytes": "5000\n"}),
    ],
    ids=["container", "batch job", "step of a job", "cgroups 1"],
)
def test_memory_is_the_least_limit_on_the_process(groups, files, tmp_path):
    assert usable_bytes(tmp_path) == os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    files = {f"sys/fs/cgroup/{name}": text for name, text in files.items()}
    for name, text in (files | {"proc/self/cgroup": groups}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    assert usable_bytes(tmp_path) == 5000


def test_a_small_container_refuses_what_it_could_not_hold(monkeypatch):
    monkeypatch.setattr(_arguments, "MACHINE_BYTES", 2**30)
    for check in (_arguments.within_memory, _arguments.within_machine):
        check("This", 2**27)
        with pytest.raises(ValueError, match="limit is 268,435,456"):
            check("This", 2**29)


def test_worker_threads_have_the_settings_of_their_caller(monkeypatch):
    monkeypatch.setattr(_threads, "CORES", 2)
    both = threading.Barrier(2, timeout=20)

    def settings(_):
        both.wait()  # So each thread takes one call.
        return jax.config.values | np.geterr()

    with (
        jax.enable_x64(),
        jax.default_device(jax.devices()[0]),
        jax.default_matmul_precision("bfloat16"),
        jax.debug_nans(),
        jax.disable_jit(),
        jax.numpy_rank_promotion("warn"),
        jax.transfer_guard("log"),
        np.errstate(over="ignore"),
    ):
        assert _threads.in_threads(settings, range(2)) == [jax.config.values | np.geterr()] * 2
    assert _threads.in_threads(settings, range(2)) == [jax.config.values | np.geterr()] * 2


def test_a_setting_that_cannot_be_carried_keeps_the_work_in_its_thread(monkeypatch):
    monkeypatch.setattr(_threads, "CORES", 2)
    monkeypatch.setattr(_threads, "_SETTINGS", [])
    helped, calls = threading.Event(), count()

    def precision(_):
        helped.set() if next(calls) else helped.wait(0.2)
        return jax.default_matmul_precision.value

    with jax.default_matmul_precision("bfloat16"):
        assert _threads.in_threads(precision, range(2)) == ["bfloat16"] * 2


FORKING = """
import json, os, signal
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])
import numpy as np
import seqppl as sp
from seqppl.runtime._machine import CORES

def in_child(work):
    if not (child := os.fork()):
        signal.alarm(120)
        try:
            work()
        except RuntimeError as error:
            os._exit(2 if "spawn" in str(error) else 1)
        os._exit(0)
    return {0: "ran", 2: "refused"}.get(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

def model(initial=(0.5, 0.5)):
    return sp.HMM(2, sp.emissions.Poisson([1, 5]), initial=initial, transition=[[0.9, 0.1]] * 2)

data = sp.Sequences(np.arange(20))
found = {"cores": CORES, "early": in_child(lambda: model().log_likelihood(data))}
model().log_likelihood(data)
found["compiled"] = in_child(lambda: model().log_likelihood(data))
found["fit"] = in_child(lambda: sp.fit_em(model(), data))
found["not compiled"] = in_child(lambda: model("stationary").initial)
found["reading"] = in_child(lambda: sp.Sequences([[1, 2]]).to_frame())
print(json.dumps(found))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="forks, and sets the affinity")
def test_a_child_that_is_forked_after_jax_began_is_refused_on_one_core():
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, check=True)
    assert json.loads(done.stdout) == {
        "cores": 1,
        "early": "ran",
        "compiled": "refused",
        "fit": "refused",
        "not compiled": "refused",
        "reading": "ran",
    }
