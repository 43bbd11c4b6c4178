"""Shifting or rescaling a column only shifts or rescales the results, in float32."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpyro import distributions as dist
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from seqppl.emissions._reading import read_once
from seqppl.parameters._paths import with_values
from tests.models.families import Laplace

FAR, UNIX = 1e9, 1.7e9
MOVES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
THOROUGH = [pytest.mark.slow, pytest.mark.thorough]
QUICK = {"restarts": 1, "progress": False}
PATH = np.arange(120) // 20 % 2
X, NOISE, OTHER = np.random.default_rng(0).normal(size=(3, 120))
Y = 8 * PATH + NOISE
PAIR = np.column_stack([Y, OTHER + NOISE])
LINES = np.where(PATH, 12 + 2 * X, -X) + NOISE / 2


def alone(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


def timed(y, start=UNIX, **options):
    return sp.Sequences([y], [pd.DataFrame({"t": start + 10 * X})], **options)


def lines(shift=FAR, start=UNIX):
    """The regression that made `LINES`."""
    slopes = np.array([-0.1, 0.2])
    intercept = shift + np.array([0, 12]) - slopes * start
    return em.Regression(em.Gaussian(scale=0.5), intercept=intercept, weight=slopes[:, None])


@cache
def far_fit():
    return sp.fit_em(sp.HMM(2, em.Gaussian()), Y + FAR, **QUICK)


@cache
def timed_fit():
    return sp.fit_em(sp.HMM(2, em.Regression()), timed(LINES + FAR), **QUICK)


# Given models


@pytest.mark.parametrize(
    ("emission", "density"),
    [
        (em.Gaussian(FAR + 1, 2), stats.norm(1, 2).logpdf),
        (em.StudentT(FAR + 1, 2, 4), stats.t(4, 1, 2).logpdf),
        (Laplace(FAR + 1, 2), stats.laplace(1, 2).logpdf),
        (
            em.Mixture(em.Gaussian([[FAR, FAR + 8]], 1), 2, [[0.5, 0.5]]),
            lambda y: np.log(stats.norm.pdf(y) / 2 + stats.norm.pdf(y - 8) / 2),
        ),
    ],
    ids=["gaussian", "student", "own", "mixture"],
)
def test_a_given_model_scores_far_readings(emission, density):
    assert alone(emission).log_likelihood(Y + FAR) == pytest.approx(density(Y).sum(), abs=0.01)


def test_each_column_has_its_own_origin():
    covariance, shift = np.array([[9, 1], [1, 2]]), np.array([FAR, -3 * FAR])
    joint = alone(em.MultivariateGaussian([shift + 1], covariance))
    expected = stats.multivariate_normal([1, 1], covariance).logpdf(PAIR).sum()
    assert joint.log_likelihood(PAIR + shift) == pytest.approx(expected, abs=0.01)
    apart = alone(em.PerColumn({0: em.Poisson(1), 1: em.Gaussian(FAR, 3)}))
    expected = stats.poisson(1).logpmf(PATH).sum() + stats.norm(0, 3).logpdf(Y).sum()
    assert apart.log_likelihood(np.c_[PATH, Y + FAR]) == pytest.approx(expected, abs=0.01)


def test_a_family_that_changes_its_shape_as_it_moves_is_not_moved():
    class Proportional(Laplace):
        def distribution(self):
            return dist.Laplace(self.loc, self.scale * abs(self.loc))

    expected = stats.laplace(1000, 2).logpdf(1000 + Y).sum()
    assert alone(Proportional(1000, 0.002)).log_likelihood(1000 + Y) == pytest.approx(
        expected, 1e-4
    )


def test_an_origin_does_not_cost_a_narrow_state_near_0_its_digits():
    y = np.where(PATH | (X > 0), 1e6 + 1000 * NOISE, 1e-3 + 1e-4 * NOISE)
    fitted = sp.fit_em(sp.HMM(2, em.Gaussian([1e-3, 1e6], [1e-4, 1e3])), y, **QUICK).model
    assert fitted.emission.mean[0] == pytest.approx(y[y < 1].mean(), 1e-4)


def test_a_given_regression_on_unix_time_scores_and_filters():
    model, near = sp.HMM(2, lines(), **MOVES), sp.HMM(2, lines(0, 0), **MOVES)
    expected = near.log_likelihood(timed(LINES, 0))
    assert model.log_likelihood(timed(LINES + FAR)) == pytest.approx(expected, abs=0.01)
    stream = sp.Filter(model)
    for y, x in zip(LINES + FAR, UNIX + 10 * X, strict=True):
        stream.update(y, [x])
    assert stream.log_likelihood == pytest.approx(expected, abs=0.01)


def test_simulations_keep_their_noise():
    y = alone(em.Gaussian(FAR, 2)).simulate(128).observations[0]
    assert stats.kstest(y - FAR, stats.norm(0, 2).cdf).pvalue > 0.01


def test_an_autoregression_that_was_never_fitted_starts_at_its_own_level():
    def drawn(level):
        emission = em.Autoregressive(1, em.Gaussian(scale=1), intercept=level / 2, weight=[[0.5]])
        return alone(emission).simulate(20).observations[0] - level

    np.testing.assert_allclose(drawn(FAR), drawn(0), atol=1e-4)


# Point fits


def test_em_finds_the_means_and_spreads_of_far_readings():
    emission = far_fit().model.emission
    np.testing.assert_allclose(
        emission.mean - FAR, [Y[PATH == k].mean() for k in (0, 1)], atol=1e-3
    )
    np.testing.assert_allclose(emission.scale, [Y[PATH == k].std() for k in (0, 1)], atol=1e-3)


def test_em_finds_each_regimes_least_squares_line_on_unix_time():
    emission = timed_fit().model.emission
    for k in (0, 1):
        slope, level = np.polyfit(10 * X[PATH == k], LINES[PATH == k], 1)
        assert emission.weight[k, 0] == pytest.approx(slope, abs=1e-4)
        at_start = emission.intercept[k] + emission.weight[k, 0] * UNIX
        assert at_start - FAR == pytest.approx(level, abs=1e-3)


def test_what_is_fixed_comes_back_exactly():
    given, data = lines(), timed(LINES + FAR)
    first = np.array([True, False])
    fixed = {"emission.intercept": first, "emission.weight": first}
    fit = sp.fit_em(sp.HMM(2, given), data, fixed=fixed, **QUICK)
    assert fit.model.emission.intercept[0] == given.intercept[0]
    assert fit.model.emission.weight[0] == given.weight[0]
    assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood, abs=0.01)
    assert fit.log_likelihood > timed_fit().log_likelihood - 4


@pytest.mark.parametrize(
    "make",
    [
        pytest.param(lambda c: dist.Normal(c + 3, 0.1), marks=pytest.mark.slow),
        pytest.param(lambda c: dist.Uniform(c + 5, c + 6), marks=THOROUGH),
        pytest.param(lambda c: dist.TruncatedNormal(c + 3, 0.1, low=c), marks=THOROUGH),
    ],
)
def test_a_prior_moves_with_the_readings(make):
    def mode(c):
        fit = sp.fit_em(sp.HMM(1, em.Gaussian()), Y + c, priors={"emission.mean": make(c)}, **QUICK)
        return fit.model.emission.mean.item() - c

    assert mode(FAR) == pytest.approx(mode(0.0), abs=2e-3)


@pytest.mark.parametrize(
    ("emission", "y", "priors", "reason"),
    [
        (em.Gamma(), Y + FAR, None, "Gamma changes its shape"),
        (em.ZeroInflated(em.Gaussian()), PATH * (Y + FAR), None, "its zeros must stay"),
        (em.Gaussian(), Y + FAR, {"emission.mean": dist.HalfNormal(1e10)}, "only a prior with"),
        (em.Regression(tied="intercept"), Y, None, "'t' varies by .* measured at inputs of 0"),
    ],
    ids=["gamma", "inflated", "prior", "tied"],
)
def test_a_column_that_cannot_be_moved_or_resolved_is_refused(emission, y, priors, reason):
    with pytest.raises(ValueError, match=reason):
        sp.fit_em(sp.HMM(2, emission), timed(y), priors=priors)


def test_far_mixtures_are_sorted_by_their_means():
    share = np.array([[0.1, 0.9], [0.6, 0.4]], np.float32)
    means = np.array([[6, 8], [0, 2]])
    fitted = with_values(em.Mixture(em.Gaussian(means + FAR, 1), 2), {"share": share})
    np.testing.assert_allclose(fitted.sort_key() - FAR, [7.8, 0.8], atol=1e-5)


def test_a_saved_fit_keeps_its_digits(tmp_path):
    sp.save(timed_fit(), tmp_path / "fit.seqppl")
    again = sp.load(tmp_path / "fit.seqppl").model.log_likelihood(timed(LINES + FAR))
    assert again == pytest.approx(timed_fit().log_likelihood, abs=0.01)


@pytest.mark.slow
def test_standard_errors_are_those_of_least_squares():
    errors = timed_fit().intervals()["standard_error"]
    t = 10 * X[PATH == 0]
    slope = timed_fit().model.emission.scale[0] / t.std() / len(t) ** 0.5
    assert errors["emission.weight[0, t]"] == pytest.approx(slope, 0.01)
    assert errors["emission.intercept[0]"] == pytest.approx(slope * UNIX, 0.01)


@pytest.mark.slow
def test_predictions_and_checks_are_in_the_users_units():
    fit, gappy = far_fit(), np.where(np.arange(120) == 110, np.nan, Y + FAR)
    mean, scale = fit.model.emission.mean[1], fit.model.emission.scale[1]
    ahead = sp.forecast(fit, gappy, 1)
    expected = fit.model.transition[1].astype(float) @ (fit.model.emission.mean - FAR)
    assert ahead.mean()[0].item() - FAR == pytest.approx(expected, abs=1e-3)
    assert ahead.quantile(0.5)[0].item() == pytest.approx(mean, abs=0.2)
    assert sp.impute(fit, gappy).observations[0][110] == pytest.approx(mean, abs=0.05)
    assert sp.checks.residuals(fit, gappy).to_frame()["observation"].std() < 1.2
    table = sp.checks.predictive(fit, gappy, draws=50).to_frame()
    assert table.loc["greatest", "50%"] == pytest.approx(mean + 2.3 * scale, abs=0.5)


def shifted(emission, y, model=sp.HMM, **options):
    return pytest.param(lambda: model(2, emission, **options), y, id=repr(emission)[:30])


@pytest.mark.thorough
@pytest.mark.slow
@pytest.mark.parametrize("fitter", [sp.fit_em, sp.fit_gradient])
@pytest.mark.parametrize(
    ("model", "y"),
    [
        shifted(em.Gaussian(tied=True), Y),
        shifted(em.StudentT(df=4), Y),
        shifted(Laplace(), Y),
        shifted(em.MultivariateGaussian(), PAIR),
        shifted(em.Mixture(em.Gaussian(tied=True), 2), Y + 3 * (X > 0)),
        shifted(em.PerColumn({0: em.Gaussian(), 1: em.Regression()}), PAIR),
        shifted(em.Regression(), LINES),
        shifted(em.Autoregressive(1), PAIR),
        shifted(em.Gaussian(), Y, sp.IOHMM),
        shifted(em.Gaussian(), Y, sp.HSMM, duration=em.Poisson(), longest=32),
    ],
)
def test_every_continuous_model_fits_alike_in_any_units(model, y, fitter):
    def level(unit, shift):
        inputs = pd.DataFrame({"t": (1.7 * shift + X) / unit**0.25})
        data = sp.Sequences([unit * (y + shift)], [inputs])
        fit = fitter(model(), data, **QUICK)
        assert fit.model.log_likelihood(data) == pytest.approx(fit.log_likelihood, abs=0.01)
        return fit.log_likelihood + read_once(fit.model.emission, data).counts.sum() * np.log(unit)

    others = [level(*units) for units in [(1, FAR), (1e-12, FAR), (1e12, 0)]]
    np.testing.assert_allclose(others, level(1, 0), atol=0.1)


@pytest.mark.slow
@pytest.mark.parametrize("unit", [1e-27, 1e27])
def test_a_gradient_survives_units_whose_square_overflows(unit):
    fit = sp.fit_gradient(sp.HMM(1, em.Gaussian(unit, unit)), unit * Y, **QUICK)
    assert fit.model.emission.scale.item() / unit == pytest.approx(Y.std(), 1e-3)
    with pytest.raises(ValueError, match="too extreme for a Laplace"):
        sp.fit_gradient(sp.HMM(1, Laplace()), unit * Y)


def test_narrow_states_that_no_one_origin_resolves_are_reported():
    with pytest.warns(UserWarning, match="emission.mean spans too many"):
        sp.fit_em(sp.HMM(2, em.Gaussian()), 3e7 * PATH + NOISE, **QUICK)


@pytest.mark.slow
def test_chunks_share_one_origin():
    chunks = sp.Chunks([[Y[:60] + FAR], [Y[60:] + FAR]])
    mean = sp.fit_em(sp.HMM(2, em.Gaussian()), chunks, **QUICK).model.emission.mean
    np.testing.assert_allclose(mean - FAR, far_fit().model.emission.mean - FAR, atol=1e-3)


@pytest.mark.slow
def test_an_iohmm_with_starting_weights_fits_on_unix_time():
    def weight(start):
        model = sp.IOHMM(2, em.Gaussian(), transition_weight=np.zeros((2, 2, 1)))
        return sp.fit_em(model, timed(Y, start), **QUICK).model.transition_weight

    np.testing.assert_allclose(weight(UNIX), weight(0), atol=2e-3)


# Draws


def test_default_priors_and_their_draws_are_in_the_users_units():
    model = sp.HMM(1, em.Gaussian())
    prior = sp.default_priors(model, Y + FAR)["emission.mean"]
    assert prior.loc.item() - FAR == pytest.approx(Y.mean())
    draws = sp.sample_prior(model, Y + FAR, progress=False).samples["emission.mean"].ravel()
    assert stats.kstest(draws - FAR, stats.norm(Y.mean(), 2.5 * Y.std()).cdf).pvalue > 0.01


@pytest.mark.slow
def test_nuts_gives_the_posterior_of_a_far_mean():
    y, model = NOISE + FAR, sp.HMM(1, em.Gaussian(scale=1))
    options = {"fixed": "emission.scale", "chains": 2, "warmup": 200, "progress": False}
    fit = sp.fit_nuts(model, y, **options)
    draws = fit.samples["emission.mean"] - FAR
    assert draws.mean() == pytest.approx(NOISE.mean(), abs=0.02)
    assert draws.std() == pytest.approx(120**-0.5, 0.15)
    assert (fit.simulate(draws=1)[0].observations[0] - FAR).std() == pytest.approx(1, abs=0.25)


@pytest.mark.slow
def test_pooled_slopes_on_unix_time_are_each_groups_own():
    slopes = np.array([0.1, 0.2, 0.4])
    inputs = pd.DataFrame({"t": UNIX + 10 * X[:40]})
    y = FAR + slopes[:, None] * 10 * (X[:40] - X[:40].mean()) + NOISE.reshape(3, 40) / 4
    data = sp.Sequences(list(y), [inputs] * 3, groups=list("abc"))
    model = sp.HMM(1, em.Regression())
    fit = sp.fit_svi(model, data, pooled=["emission.weight"], draws=64, progress=False)
    found = fit.samples["group.emission.weight"].mean((0, 1)).ravel()
    np.testing.assert_allclose(found, slopes, atol=0.02)
    drawn = np.array(fit.simulate(draws=1)[0].observations)
    assert (drawn - y).std() < 0.6
    new = fit.new_group().samples
    at_mean = new["emission.intercept"] + new["emission.weight"][..., 0] * inputs["t"].mean()
    np.testing.assert_allclose(at_mean - FAR, 0, atol=0.2)
