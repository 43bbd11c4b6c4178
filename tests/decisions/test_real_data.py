import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from tests.decisions import costs

pytestmark = pytest.mark.corpus


def test_office_arrivals_and_asymmetric_costs(reference_data):
    def read(name):
        frame = pd.read_csv(reference_data / "occupancy" / name)
        return sp.Sequences.from_frame(frame, observations="Light", labels="Occupancy", time="date")

    fit = sp.fit_em(
        sp.HMM(2, sp.emissions.Gaussian(), initial="stationary"), read("datatraining.txt")
    )
    data = read("datatest2.txt")
    posterior, truths = fit.infer(data), np.array(data.labels)
    arrivals = sp.losses.Events(1, miss=5, false_alarm=1, tolerance=10, timing=0.1)
    assert arrivals([], truths[0]) == 5 * (24 + truths[0, 0])
    table = np.array([[0, 10], [1, 0]])
    for loss, cost, idle in [
        (arrivals, costs.events(1, 5, 1, 10, 0.1), np.array([])),
        (sp.losses.CostMatrix(table), lambda a, z: table[a, z].sum(1), 0 * truths[0]),
    ]:
        decision = sp.decide(posterior, loss)
        realised = sp.checks.judge(posterior, loss, decision).to_frame()["realised"]["decision"]
        assert realised == pytest.approx(cost(decision.actions[0], truths)[0])
        assert realised < cost(idle, truths)[0]


@pytest.mark.slow
def test_an_alarm_streams_through_real_gaps_as_the_filter_does(reference_data):
    frame = pd.read_csv(reference_data / "nab" / "ambient_temperature_system_failure.csv")
    (values,) = sp.Sequences.from_frame(frame, observations="value", time="timestamp").observations
    assert np.isnan(values[:900]).any()
    emission = sp.emissions.Gaussian(values[:200].mean(), [3, 9])
    model = sp.HMM(2, emission, initial=[1, 0], transition=[[0.999, 0.001], [0, 1]])
    alarm = sp.Alarm(model, sp.losses.ChangeTime(1, early=1, late=5), horizon=1000)
    filtered = model.infer(values).filtered()[0][:, 1]
    for value, probability in zip(values[:900], filtered, strict=False):
        alarm.update(value)
        assert alarm.probability == pytest.approx(probability, abs=1e-4)
    assert alarm.run(values).actions == [(filtered >= alarm.level).argmax()]
