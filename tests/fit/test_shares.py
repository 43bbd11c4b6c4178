"""Two local processes, whose shares of the data are unlike, fit the whole of it."""

import json
import os
import pickle
import socket
import subprocess
import sys
from datetime import date

import jax
import pytest

import seqppl as sp
from seqppl.emissions import Categorical

DAYS = [date(2024, 1, day) for day in (1, 2, 3)]


def fitted(index, *shares):
    try:
        emission = sp.fit_em(sp.HMM(1, Categorical()), sp.Chunks(shares[index])).model.emission
    except ValueError as error:
        return str(error)
    return dict(zip(map(str, emission.symbols), emission.probs[0].tolist(), strict=True))


def in_process(port, index):
    address = f"127.0.0.1:{port}"
    jax.distributed.initialize(address, 2, index, coordinator_bind_address=address)
    pickle.loads = None
    with sp.execution(devices=jax.devices()):
        return {
            "unlike": fitted(index, [[DAYS[:1] * 4]], [[DAYS[1:]], [DAYS[1:2] * 2]]),
            "one is empty": fitted(index, [], [[[*"abcc"]]]),
            "one is faulty": fitted(index, [[[*"ab"]]], [[[["a", "b"]]]]),
        }


@pytest.mark.slow
def test_symbols_and_errors_reach_every_process_without_pickles():
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    settings = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "1"}
    commands = ([sys.executable, __file__, str(port), index] for index in "01")
    jobs = [subprocess.Popen(x, env=settings, stdout=subprocess.PIPE, text=True) for x in commands]
    try:
        found = [json.loads(job.communicate(timeout=600)[0].splitlines()[-1]) for job in jobs]
    finally:
        for job in jobs:
            job.kill()
    for own in found:
        days = dict(zip(map(str, DAYS), (4 / 8, 3 / 8, 1 / 8), strict=True))
        assert own["unlike"] == pytest.approx(days)
        assert own["one is empty"] == pytest.approx({"a": 0.25, "b": 0.25, "c": 0.5})
        assert "has 1 channel" in own["one is faulty"]
    assert found[0]["one is faulty"].startswith("Process 1 stopped")


if __name__ == "__main__":
    print(json.dumps(in_process(*map(int, sys.argv[1:]))))
