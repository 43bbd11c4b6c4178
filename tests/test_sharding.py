"""Several CPU devices, and two processes over loopback, against one device."""

import json
import os
import socket
import subprocess
import sys
from functools import cache

import jax
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from tests import sharded_jobs

alone = cache(sharded_jobs.results)


def run(devices, *arguments):
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(devices)}
    command = [sys.executable, sharded_jobs.__file__]
    jobs = [
        subprocess.Popen([*command, *map(str, x)], env=settings, stdout=subprocess.PIPE, text=True)
        for x in arguments
    ]
    try:
        return [json.loads(job.communicate(timeout=900)[0].splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()


def assert_as_alone(found, *names):
    for name in names:
        assert_allclose(found[name], alone()[name], rtol=5e-5, atol=1e-4, err_msg=name)


@pytest.mark.slow
def test_three_devices_give_the_result_of_one():
    (found,) = run(3, [])
    assert found["devices"] == found["chains' devices"] == 3
    assert_as_alone(found, "em", "guessed", "gradient", "crf", "marginals", "path", "costs")
    assert_allclose(found["rates"], [15.4, 26.0], atol=0.6)  # Zucchini and MacDonald's estimates.


@pytest.mark.slow
def test_two_processes_with_a_share_each_give_the_result_of_one():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    first, second = run(2, [port, 0], [port, 1])
    assert first["em"] == second["em"] and first["devices"] == 2
    assert_as_alone(first, "em", "guessed", "gradient", "crf")
    assert_as_alone(second, "crf", "marginals", "path", "costs")
    assert first["error"] == second["error"]
    assert "-1 at sequence 0, step 3 in chunk 0 of process 1" in first["error"]


@pytest.mark.parametrize("devices", [[], 2, "cpu", "twice"])
def test_devices_are_checked(devices):
    devices = jax.devices()[:1] * 2 if devices == "twice" else devices
    with (
        pytest.raises((ValueError, TypeError), match="devices must"),
        sp.execution(devices=devices),
    ):
        pass
