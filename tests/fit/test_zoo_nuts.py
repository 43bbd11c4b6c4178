"""NUTS on the models beyond the plain HMM, and what is predicted from its draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson
from seqppl.parameters._paths import values_of
from tests.fit.cases import COUNTS, short_nuts
from tests.models.families import CASES, with_gaps
from tests.models.test_iohmm import from_frame, study

pytestmark = [pytest.mark.thorough, pytest.mark.optimised]


def assert_covers(fit, true):
    """The truth is within four posterior standard deviations."""
    for path, value in true.items():
        draws = fit.samples[path]
        assert (np.abs(draws.mean((0, 1)) - value) <= 4 * draws.std((0, 1)) + 1e-6).all(), path


@pytest.mark.parametrize(
    "name",
    ["per_column", "mixture_full_tied", "softmax", "inflated_regression", "vector_autoregression"],
)
def test_the_posterior_covers_the_emission(name):
    case = CASES[name]
    fit = short_nuts(sp.HMM(2, case.blank), with_gaps(case.simulate([200] * 5), 0.05))
    assert_covers(fit, values_of(case.model()))
    assert set(fit.to_arviz().posterior.data_vars) == set(values_of(case.model()))


def test_an_iohmms_posterior_is_near_its_wald_intervals():
    data = from_frame(study(100, 10)[0], inputs=["heat", "day"])
    model = sp.IOHMM(2, Gaussian())
    bayes, table = short_nuts(model, data), sp.fit_em(model, data).intervals().dropna()
    summary = bayes.summary().to_frame().loc[table.index].filter(like="weight", axis=0)
    assert_allclose(summary["sd"], table["standard_error"][summary.index], rtol=0.2)
    curve = sp.checks.transitions(bayes, data, "heat").to_frame()
    assert ((curve["5%"] < curve["probability"]) & (curve["probability"] < curve["95%"])).all()
    hot, cold = (
        sp.forecast(bayes, data, 3, inputs={"heat": x, "day": "mon"}) for x in (2200, 1800)
    )
    assert (np.array(hot.mean()) > np.array(cold.mean())).all()


def test_the_posterior_covers_the_durations():
    true = sp.HSMM(2, Gaussian([0, 3], 1), Poisson([5, 2]), initial=[0.5, 0.5], longest=12)
    fit = short_nuts(
        sp.HSMM(2, Gaussian(), Poisson(), longest=12), true.simulate(100, 4).observations
    )
    assert_covers(fit, values_of(true))
    assert fit.to_arviz().log_likelihood["observation"].shape == (2, 500, 400)


def test_predictions_average_over_the_draws():
    fit = short_nuts(sp.HMM(2, Poisson()), COUNTS)
    models = list(fit._fitted(8).each())
    each = [sp.forecast(model, COUNTS, 2).mean()[0] for model in models]
    assert_allclose(sp.forecast(fit, COUNTS, 2, draws=8).mean()[0], np.mean(each, 0), rtol=1e-5)
    stream = sp.Filter(fit, draws=8)
    expected = fit.infer(COUNTS[:20], reweight=True, draws=8).filtered()[0]
    assert_allclose([stream.update(y) for y in COUNTS[:20]], expected, atol=1e-4)
    long_run = sp.checks.stationary(fit).to_frame()
    assert (long_run["probability_5%"] < long_run["probability"]).all()
    assert abs(sp.checks.residuals(fit, COUNTS).to_frame()["observation"].mean()) < 0.2
