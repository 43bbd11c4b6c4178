import numpy as np
import pytest
from scipy.stats import norm

import seqppl as sp
from seqppl.losses import ChangeTime
from tests.decisions.costs import first_steps
from tests.posteriors import paths_of, random_model

pytestmark = pytest.mark.optimised

HAZARD, SHIFT, EARLY, LATE = 0.02, 1.0, 1, 4
MODEL = sp.HMM(
    ["ok", "failed"],
    sp.emissions.Gaussian([0, SHIFT], 1),
    initial=[1, 0],
    transition=[[1 - HAZARD, HAZARD], [0, 1]],
)
LOSS = ChangeTime("failed", EARLY, LATE)


@pytest.fixture(scope="module")
def alarm():
    return sp.Alarm(MODEL, LOSS, horizon=400)


def value_iteration():
    """Shiryaev's problem on a grid: the best level, and its cost."""
    p, y = np.linspace(0, 1, 1001), np.linspace(-6, 7, 131)
    prior = (p + (1 - p) * HAZARD)[:, None]
    joint = prior * norm.pdf(y, SHIFT) + (1 - prior) * norm.pdf(y)
    after, weights = prior * norm.pdf(y, SHIFT) / joint, joint / joint.sum(1, keepdims=True)
    value = stop = EARLY * (1 - p) / HAZARD
    for _ in range(400):
        wait = LATE * p + (weights * np.interp(after, p, value)).sum(1)
        value = np.minimum(stop, wait)
    return p[(stop <= wait).argmax()], value[0]


@pytest.mark.slow
def test_the_level_is_that_of_value_iteration_and_beats_the_cost_ratio(alarm):
    level, cost = value_iteration()
    assert alarm.level == pytest.approx(level, abs=0.06)
    assert alarm.expected_cost == pytest.approx(cost, abs=4 * alarm.standard_error + 0.01 * cost)
    myopic = sp.Alarm(MODEL, LOSS, horizon=400, level=EARLY / (EARLY + LATE))
    assert myopic.expected_cost > 1.15 * alarm.expected_cost


@pytest.mark.slow
def test_realised_cost_matches_the_forecast(alarm):
    data = MODEL.simulate(400, 4000, seed=1)
    decision = alarm.run(data)
    gaps = np.array(decision.actions) - first_steps(np.array(data.labels), "failed")
    realised = np.where(gaps < 0, -EARLY * gaps, LATE * gaps)
    for forecast in (alarm.expected_cost, decision.expected_cost.mean()):
        assert realised.mean() == pytest.approx(forecast, abs=4 * realised.std() / np.sqrt(4000))


def test_streaming_equals_batch_and_ignores_the_future(alarm, compilations):
    y = np.random.default_rng(0).normal(np.repeat([0, 1.5], [40, 30]))
    y[[3, 41]] = np.nan
    (step,) = alarm.run(y).actions
    assert 30 < step < 60 and alarm.run(np.append(y[: step + 1], -50)).actions == [step]
    alarm.reset()
    rung = [alarm.update(x) for x in y[:2]]
    compilations.clear()
    rung += [alarm.update(x) for x in y[2:]]
    assert rung == [t >= step for t in range(70)] and alarm.step == step
    assert not compilations


@pytest.mark.slow
def test_a_state_that_was_left_still_counts_as_changed():
    model, y = random_model(np.random.default_rng(1), 3, spread=2), [0.1, 3.5, -0.3, 0.2, 1.9]
    alarm = sp.Alarm(model, ChangeTime(2, 1, 1), horizon=20)
    for t, reading in enumerate(y):
        alarm.update({"y": reading})
        past = paths_of(model, y[: t + 1])
        assert alarm.probability == pytest.approx(past.probs @ (past.paths == 2).any(1), abs=1e-5)


def test_a_bad_reading_is_named_and_changes_nothing(alarm):
    alarm.reset()
    alarm.update(0.0), alarm.update(1.0)
    before = alarm.probability
    for reading, message in [
        (np.inf, "step 2 is infinite"),
        ([1, 2], "1 channel"),
        ("high", "not a number"),
    ]:
        with pytest.raises(ValueError, match=message):
            alarm.update(reading)
    assert alarm.probability == before
    alarm.update(None)
    assert alarm.probability == pytest.approx(before + (1 - before) * HAZARD, abs=1e-6)


@pytest.mark.slow
def test_prices_by_step_and_a_model_that_ends():
    model = sp.HMM(
        2, MODEL.emission, initial=[1, 0], transition=[[0.9, 0.05], [0, 0.9]], final=True
    )
    early, late = np.linspace(3, 1, 150), np.linspace(1, 6, 150)
    alarm = sp.Alarm(model, ChangeTime(1, early, late))
    assert alarm.horizon == 150
    data = model.simulate(sequences=3000, seed=1)
    steps = sp.Alarm(model, ChangeTime(1, 1, 1), horizon=150, level=alarm.level).run(data).actions
    changes = [np.append(path, 1).argmax() for path in data.labels]
    realised = np.array(
        [early[a:t].sum() + late[t:a].sum() for a, t in zip(steps, changes, strict=True)]
    )
    assert realised.mean() == pytest.approx(
        alarm.expected_cost, abs=4 * realised.std() / np.sqrt(3000)
    )


@pytest.mark.slow
def test_a_bayesian_fit_reweighs_its_draws():
    counts = sp.datasets.earthquakes()["count"]
    fit = sp.fit_nuts(sp.HMM(2, sp.emissions.Poisson()), counts, progress=False)
    alarm = sp.Alarm(fit, ChangeTime(1, 1, 2), draws=8, horizon=30)
    for reading in counts[:5]:
        alarm.update(reading)
    never = fit.infer(counts[:5], reweight=True, draws=8).change_time(1)[0][-1]
    assert alarm.probability == pytest.approx(1 - never, abs=1e-5)
    assert alarm.run(counts).actions == [5]


def test_bad_arguments_are_refused():
    with pytest.raises(TypeError, match="ChangeTime"):
        sp.Alarm(MODEL, sp.losses.Hamming())
    with pytest.raises(TypeError, match="model or a fit"):
        sp.Alarm(MODEL.infer([[0.0]]), LOSS)
    with pytest.raises(ValueError, match="probability"):
        sp.Alarm(MODEL, LOSS, level=80)
