"""A state that the data never leaves stays, and its starting values leave no trace in the fit."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from numpyro.distributions import Dirichlet

import seqppl as sp
from seqppl.emissions import Gaussian, Observed, Poisson
from seqppl.transitions import Continuous
from tests.marks import slow, thorough

STATES = ["well", "ill", "dead"]
PATHS = [["well", "well", "ill", "dead"], ["ill", "well", "ill", "ill", "dead"]] * 4
PATHS += [["well", "well", "well", "dead"], ["well", "ill", "well"]]
ABSORBING = np.array([[1, 1, 1], [1, 1, 1], [0, 0, 1]], bool)
RNG = np.random.default_rng(0)
READINGS = [[RNG.normal(5 * STATES.index(x)) for x in path] for path in PATHS]
INPUTS = [pd.DataFrame({"x": RNG.normal(size=len(path))}) for path in PATHS]
TIMES = [np.cumsum([1 - 0.8 * (x == "dead") for x in path]) for path in PATHS]
LABELLED = sp.Sequences(READINGS, labels=PATHS)
COUNTED = np.array([[6, 9, 1], [5, 4, 8], [0, 0, 1]])
COUNTED = COUNTED / COUNTED.sum(1, keepdims=True)


def fitted(model, data, fitter=sp.fit_em, **options):
    return fitter(model, data, progress=False, **options)


def partly(keeps):
    labels = [[x if keeps(t, x) else None for t, x in enumerate(path)] for path in PATHS]
    return sp.Sequences(READINGS, labels=labels)


@pytest.fixture(scope="module")
def fit():
    return fitted(sp.HMM(STATES, Gaussian()), LABELLED)


def test_the_row_stays_and_is_not_counted(fit):
    assert_allclose(fit.model.transition, COUNTED, atol=1e-4)
    free = 2 + 2 * 2 + 2 * 3
    assert fit.aic == pytest.approx(2 * free - 2 * fit.log_likelihood)
    assert "'dead', which the data never leaves" in str(fit.summary())


def test_new_data_may_still_leave(fit):
    revived = sp.Sequences([[10.0, 0.0]], labels=[["dead", "well"]])
    assert np.isfinite(fit.model.log_likelihood(revived))


def test_forecasts_and_simulations_stay(fit):
    table = sp.forecast(fit, [[5.0, 10.0]], 3).to_frame()
    assert_allclose(table["p_dead"], 1, atol=1e-3)
    for path in fit.model.simulate(20, 5).labels:
        assert (np.diff(1 * (path == "dead")) >= 0).all()


def test_dynamics_take_it_as_absorbing_in_any_order_and_after_saving(fit, tmp_path):
    sp.save(fit.reorder(["dead", "well", "ill"]).rename({"dead": "gone"}), tmp_path / "fit")
    loaded = sp.load(tmp_path / "fit")
    assert "'gone', which" in str(loaded.summary())
    times = sp.dynamics(loaded, errors=None).time_to().to_frame()["time"]
    expected = np.linalg.solve(np.eye(2) - COUNTED[:2, :2], np.ones(2))
    assert_allclose(times[["well", "ill"]], expected, 1e-3)


def test_dwell_times_do_not_wait_for_it_to_end(fit):
    table = sp.checks.dwell_times(fit).to_frame()
    assert len(table) == np.ceil(np.log(0.01) / np.log(COUNTED[0, 0]))
    assert_allclose(table["p_dead"], 0, atol=1e-12)


def test_the_model_alone_points_to_the_fit(fit):
    with pytest.raises(ValueError, match="give the fit and not"):
        sp.dynamics(fit.model).time_to()


@pytest.mark.slow
def test_the_row_has_no_interval(fit):
    assert np.isinf(
        sp.dynamics(fit).mean_stay().intervals().loc["dead", ["lower", "upper"]].tolist()
    ).all()
    table = fit.intervals()
    assert (table["note"].filter(like="transition[dead") == "fixed").all()
    assert table["standard_error"].filter(like="transition[ill").notna().all()


@pytest.mark.parametrize("rest", [0, slow(2)], ids=["seen once", "seen to stay"])
def test_two_final_states_share_the_long_run_by_the_chance_of_reaching_each(rest):
    paths = [["open", "open", *[end] * (1 + rest)] for end in ["repaid"] * 3 + ["lost"]]
    found = fitted(sp.HMM(["open", "repaid", "lost"], Observed()), paths)
    shares = sp.checks.stationary(found, errors=None).to_frame()["probability"]
    assert_allclose(shares, [0, 0.75, 0.25], atol=1e-3)


PADDED = [[*path, None, None] for path in PATHS]
CASES = {
    "gradient": (Gaussian(), LABELLED, {"fitter": sp.fit_gradient}),
    "partly labelled": (Gaussian(), partly(lambda t, x: t == 0 or x == "dead"), {"restarts": 1}),
    "padded with missing steps": (Observed(), PADDED, {}),
    "chunks": (Observed(), sp.Chunks([sp.Sequences(PATHS[:5]), sp.Sequences(PATHS[5:])]), {}),
    "a prior on staying": (
        Observed(),
        PATHS,
        {"priors": {"transition": Dirichlet(1 + np.eye(3) / 20)}},
    ),
    "a flat prior": (Observed(), PATHS, {"priors": {"transition": Dirichlet(np.ones(3))}}),
}


@pytest.mark.parametrize(
    "name", [slow("partly labelled"), *map(thorough, sorted(CASES.keys() - {"partly labelled"}))]
)
def test_other_data_and_fitters(name):
    emission, data, options = CASES[name]
    found = fitted(sp.HMM(STATES, emission), data, **options)
    assert_allclose(found.model.transition, COUNTED, atol=0.01)
    assert found._never_left == (2,)


@pytest.mark.slow
def test_a_state_that_hidden_steps_leave_is_not_absorbing():
    last_only = [[None] * (len(path) - 1) + path[-1:] for path in PATHS]
    model = sp.HMM(STATES, Gaussian([0, 5, 10], 1))
    found = fitted(model, sp.Sequences(READINGS, labels=last_only))
    assert_allclose(found.model.transition, COUNTED, atol=0.01)
    assert found._never_left == (2,)


def semi_markov(**options):
    return sp.HSMM(STATES, Observed(), Poisson(), longest=8, **options)


def in_time(allowed=None):
    return sp.HMM(STATES, Observed(), transition=Continuous(allowed=allowed))


MODELS = {
    "continuous time": (in_time, sp.Sequences(PATHS, times=TIMES)),
    "durations": (semi_markov, PATHS),
    "durations, seen to stay": (semi_markov, [x + x[-1:] for x in PATHS]),
    "inputs": (lambda **x: sp.IOHMM(STATES, Observed(), **x), sp.Sequences(PATHS, INPUTS)),
    "second order": (lambda **x: sp.HMM(STATES, Observed(), order=2, **x), PATHS),
    "mixture": (lambda **x: sp.MixtureOf(sp.HMM(STATES, Observed(), **x), 2), PATHS),
}


@pytest.mark.parametrize(
    "name", [slow(x) if x == "continuous time" else thorough(x) for x in MODELS]
)
def test_the_fit_is_that_of_a_model_told_that_the_state_is_absorbing(name):
    make, data = MODELS[name]
    says = pytest.warns(UserWarning, match="'dead' is never left.*leaves it is impossible")
    with says if make is semi_markov else nullcontext():
        found = fitted(make(), data)
    told = fitted(make(allowed=ABSORBING), data)
    assert found.log_likelihood == pytest.approx(told.log_likelihood, abs=0.02)
    if name != "second order":  # That still counts the histories in which the dead came back.
        assert found.aic == pytest.approx(told.aic, abs=0.05)
    ours, theirs = (sp.dynamics(x, errors=None).time_to(start="initial") for x in (found, told))
    assert_allclose(ours.to_frame(), theirs.to_frame(), 0.02)


GIVEN = [[0.8, 0.1, 0.1], [0.1, 0.8, 0.1], [0.3, 0.2, 0.5]]


def test_a_given_row_is_kept_and_not_counted(fit):
    found = fitted(sp.HMM(STATES, Gaussian(), transition=GIVEN), LABELLED)
    assert_allclose(found.model.transition, [*COUNTED[:2], GIVEN[2]], atol=1e-4)
    assert found.aic == pytest.approx(fit.aic, abs=1e-3)
    assert "'dead' is never left in the data, so its transitions keep" in str(found.summary())


def test_a_fixed_row_is_kept():
    fixed = {"transition": np.array([False, False, True])}
    found = fitted(sp.HMM(STATES, Gaussian(), transition=GIVEN), LABELLED, fixed=fixed)
    assert_allclose(found.model.transition[2], GIVEN[2], atol=1e-6)
    assert "never" not in str(found.summary())


def test_a_prior_speaks_where_the_data_does_not():
    priors = {"transition": Dirichlet(np.array([2.0, 3, 4]))}
    found = fitted(sp.HMM(STATES, Gaussian()), LABELLED, priors=priors)
    assert_allclose(found.model.transition[2], np.array([1, 2, 3]) / 6, atol=1e-4)
    assert "those of the prior" in str(found.summary())


@pytest.mark.thorough
def test_a_bayesian_fit_says_that_the_row_is_its_priors():
    with pytest.warns(UserWarning) as caught:
        fitted(sp.HMM(STATES, Observed()), PATHS, sp.fit_svi)
    assert any("'dead' is never left" in str(x.message) for x in caught)


@pytest.mark.thorough
def test_one_unfinished_sojourn_does_not_make_a_state_absorbing():
    with pytest.warns(UserWarning, match="'dead' is never left.*not estimates"):
        found = fitted(semi_markov(), [["well", "well", "ill", "well", "ill", "ill", "dead"]])
    assert found.model.transition[2, 2] == 0


@pytest.mark.slow
def test_a_state_that_is_never_seen_takes_no_share_of_the_long_run():
    with pytest.warns(UserWarning, match="'dead' is empty"):
        found = fitted(sp.HMM(STATES, Observed()), [path[:-1] for path in PATHS])
    assert sp.checks.stationary(found, errors=None).to_frame()["probability"]["dead"] < 1e-3
