"""`ChangeTime` and `Alarm` in continuous time, against integration on a fine grid."""

import numpy as np
import pytest

import seqppl as sp
from seqppl.losses import ChangeTime
from tests import clinic
from tests.clinic import DATA, FRAME, MODEL, PATIENTS, STATES, on_grid, risks

LOSS = ChangeTime("ill", early=1, late=2)
TRUTH = np.array([0, 0, 0, 1, 0, 1, 0, 2])
LABELLED = clinic.sequences(FRAME.assign(state=np.array(STATES)[TRUTH]), labels="state")


@pytest.mark.parametrize("state", [1, 2])
def test_the_cost_is_per_unit_of_time_from_the_moment_of_the_change(state):
    decision = sp.decide(MODEL.infer(DATA), ChangeTime(STATES[state], early=1, late=2))
    expected = [risks(rows, state, 1, 2) for rows in PATIENTS]
    np.testing.assert_allclose(decision.expected_cost, np.min(expected, 1), atol=5e-3)
    assert decision.actions == [[1, 1], [4, 3]][state - 1]
    assert decision.times == [[0.4, 1.3], [None, 4.2]][state - 1]


def test_more_times_give_more_actions_at_the_same_prices():
    at_once = ChangeTime("ill", early=1, late=1e6)
    grid = MODEL.infer(DATA, at=[0.8, 1.1, 1.6])
    for loss, rises in ((at_once, 1), (LOSS, 0)):
        coarse, fine = (sp.decide(x, loss).expected_cost for x in (MODEL.infer(DATA), grid))
        assert np.allclose(fine, coarse, rtol=1e-4) if rises else (fine < coarse).all()


def test_the_realised_cost_is_that_given_the_labels():
    posterior = MODEL.infer(LABELLED)
    known = np.eye(3)[TRUTH].reshape(2, 4, 3)
    given = [risks(rows, 1, 1, 2, x) for rows, x in zip(PATIENTS, known, strict=True)]
    judged = sp.checks.judge(posterior, LOSS).to_frame()
    assert judged.loc["decision", "realised"] == pytest.approx(np.sum(given, 0)[1], abs=0.01)
    assert judged.loc["constant", "realised"] == pytest.approx(
        np.sum(given, 0)[[0, -1]].min(), abs=0.01
    )
    alarm = sp.Alarm(MODEL, LOSS, runs=LABELLED, level=0)
    assert alarm.expected_cost == pytest.approx(np.mean(given, 0)[0], abs=0.01)


def test_an_alarm_counts_visits_between_its_readings():
    alarm, rows = sp.Alarm(MODEL, LOSS, level=0.6), PATIENTS[1]
    for seen, row in enumerate(rows.itertuples(), 1):
        alarm.update(row.test, {"drug": row.drug}, time=row.years)
        not_yet = on_grid(rows[:seen], np.linspace(1, row.years, 1000), 1)[1][-1].sum()
        assert alarm.probability == pytest.approx(1 - not_yet, abs=2e-3)
    assert (alarm.step, alarm.time) == (2, 3.5)
    decision = alarm.run(DATA)
    assert decision.times == [2.5, 3.5]
    expected = [risks(x, 1, 1, 2)[2] for x in PATIENTS]
    np.testing.assert_allclose(decision.expected_cost, expected, atol=5e-3)


def test_a_path_alone_is_priced_at_its_times():
    assert LOSS(3, ["well", "ill", "well", "ill"], times=[0, 0.5, 2, 4.5]) == 8


def test_what_would_count_rows_is_refused():
    with pytest.raises(ValueError, match="no smoothed form for a model in continuous time"):
        sp.fit_gradient(MODEL, LABELLED, objective=LOSS)
    with pytest.raises(ValueError, match="within counts steps"):
        sp.guarantee(MODEL, LABELLED, LOSS, misses=0.5, within=1)
    with pytest.raises(TypeError, match="horizon counts steps"):
        sp.Alarm(MODEL, LOSS, horizon=10)
    with pytest.raises(TypeError, match="give times= and inputs="):
        sp.Alarm(MODEL, LOSS)


@pytest.mark.thorough
def test_in_a_whole_history_the_change_is_at_its_row():
    rates = sp.transitions.Continuous(clinic.RATE, exact=True)
    model = sp.HMM(STATES, sp.emissions.Observed(), initial=[1, 0, 0], transition=rates)
    data = sp.Sequences([["well", "well", "ill", "well"]], times=[[0, 1, 2.5, 3]])
    decision = sp.decide(model.infer(data), LOSS)
    assert (decision.times, decision.expected_cost[0]) == ([2.5], pytest.approx(0, abs=1e-5))
    assert sp.Alarm(model, LOSS, level=0).run(data).expected_cost[0] == pytest.approx(2.5)
    assert sp.Alarm(model, LOSS, level=1e-9).run(data).times == [2.5]


@pytest.mark.thorough
def test_simulated_costs_hold_on_fresh_runs():
    rates = sp.transitions.Continuous(clinic.RATE, exact=["dead"])
    model = sp.HMM(STATES, MODEL.emission, initial=clinic.INITIAL, transition=rates)
    times = [0, 0.3, 1, 1.2, 2.5, 4, 4.5]
    alarm, fresh = (
        sp.Alarm(model, LOSS, times=times),
        model.simulate(None, 4000, times=times, seed=5),
    )
    priced = sp.Alarm(model, LOSS, runs=fresh, level=alarm.level)
    assert priced.expected_cost == pytest.approx(alarm.expected_cost, abs=4 * priced.standard_error)
    assert priced.expected_cost < sp.Alarm(model, LOSS, runs=fresh).expected_cost * 1.03
    judged = sp.checks.judge(model.infer(fresh), LOSS).to_frame().loc["decision"]
    assert judged["realised"] == pytest.approx(judged["expected"], abs=4 * judged["standard_error"])
    few = model.simulate(None, 300, times=times, seed=6)
    assert sp.guarantee(model, few, LOSS, false_alarms=0.1).error_rate(fresh) < 0.14
    assert "temperature" in " ".join(sp.calibrate(model, few, loss=LOSS).notes)
