"""Forecasts, imputation and the streaming filter, against matrix powers and the batch posterior."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl import emissions as em
from tests.marks import slow, thorough
from tests.models.families import CASES, COVARIANCES, MOVES, with_gaps
from tests.models.test_durations import small_case
from tests.models.test_iohmm import driven

MODEL = sp.HMM(["low", "high"], em.Gaussian([0, 4], [1, 2]), **MOVES)


def test_a_forecast_is_the_filter_times_powers_of_the_transitions():
    y = [[0.3, 4.2, 5.0], [], [0.1, np.nan]]
    ahead = sp.forecast(MODEL, y, 3, samples=20_000)
    moves, mean, scale = MODEL.transition, MODEL.emission.mean, MODEL.emission.scale
    for i, filtered in enumerate(MODEL.infer(y).filtered()):
        first = filtered[-1] @ moves if len(filtered) else MODEL.initial
        shares = np.array([first @ np.linalg.matrix_power(moves, h) for h in range(3)])
        assert_allclose(ahead.posterior.marginals()[i], shares, atol=1e-5)
        assert_allclose(ahead.mean()[i], shares @ mean, atol=1e-4)
        levels = (stats.norm.cdf(ahead.quantile(0.9)[i][:, None], mean, scale) * shares).sum(1)
        assert_allclose(levels, 0.9, atol=0.01)
    decision = sp.decide(ahead.posterior, sp.losses.Hamming())
    assert decision.actions[0].tolist() == ["high"] * 3
    assert decision.to_frame()["step"].tolist() == [3, 4, 5, 0, 1, 2, 2, 3, 4]


@pytest.mark.parametrize("kind", ["inputs", slow("durations")])
def test_a_forecast_is_the_posterior_of_missing_steps(kind):
    rng = np.random.default_rng(0)
    model = driven(rng) if kind == "inputs" else small_case().models[0]
    y, x = [rng.normal(1, 1, n) for n in (4, 1)], [rng.normal(size=(n + 3, 3)) for n in (4, 1)]
    whole = sp.Sequences([np.append(part, [np.nan] * 3) for part in y], x)
    future = [part[-3:] for part in x] if kind == "inputs" else None
    ahead = sp.forecast(model, sp.Sequences(y, [part[:-3] for part in x]), 3, inputs=future)
    for i in range(2):
        assert_allclose(
            ahead.posterior.marginals()[i], model.infer(whole).marginals()[i][-3:], atol=1e-5
        )
        assert_allclose(ahead.mean()[i], sp.impute(model, whole).observations[i][-3:], atol=1e-4)


@pytest.mark.parametrize("missing", [0, 2])
def test_an_autoregression_goes_on_from_its_last_whole_observations(missing):
    family = em.Autoregressive(2, em.Gaussian(scale=1), intercept=1, weight=[[0.6, 0.3]])
    model = sp.HMM(1, family, initial=[1], transition=[[1]])
    means, effects = [-4.0, 30.0], [0.0, 1.0]
    for _ in range(3 + missing):
        means.append(1 + 0.6 * means[-1] + 0.3 * means[-2])
        effects.append(0.6 * effects[-1] + 0.3 * effects[-2])
    ahead = sp.forecast(model, [[9.0, -4, 30] + [np.nan] * missing, [100.0, 50]], 3, samples=8000)
    assert_allclose(ahead.mean()[0], means[-3:], rtol=1e-5)
    assert_allclose(ahead.samples()[0].var(0), np.cumsum(np.square(effects))[-4:-1], rtol=0.06)
    assert ahead.mean()[1][0] == pytest.approx(61)


def test_the_frame_has_the_users_ids_and_the_next_times():
    months = pd.to_datetime(["2024-11-30", "2024-12-31"] * 2)
    frame = pd.DataFrame(
        {
            "site": list("bbaa"),
            "month": months,
            "y": [0.0, 1, 4, 5],
            "sky": ["dry", "wet"] * 2,
            "x": 1.0,
        }
    )
    level = em.Regression(em.Gaussian(scale=1), "x", intercept=0, weight=[[1], [1]])
    model = sp.HMM(2, em.PerColumn({"sky": em.Categorical([[0.9, 0.1]] * 2), "y": level}), **MOVES)
    data = sp.Sequences.from_frame(
        frame, observations=["y", "sky"], inputs="x", by="site", time="month"
    )
    plan = pd.DataFrame(
        {
            "site": list("aabb"),
            "month": ["2025-02-28", "2025-01-31"] * 2,
            "x": [4, 3, 2, 1],
            "note": None,
        }
    )
    ahead = sp.forecast(model, data, inputs=plan)
    table = ahead.to_frame([0.5])
    assert list(table) == [
        "site",
        "month",
        "ahead",
        "p_0",
        "p_1",
        "sky_p_dry",
        "sky_p_wet",
        "y_mean",
        "y_50%",
    ]
    assert table["month"].astype(str).tolist() == ["2025-01-31", "2025-02-28"] * 2
    assert_allclose(table["y_mean"], [1, 2, 3, 4], atol=1e-5)
    assert_allclose(table["sky_p_dry"], 0.9, atol=0.03)
    assert ahead.mean()[0][0].tolist() == [pytest.approx(1), "dry"]
    assert_allclose(sp.forecast(model, data, 2, inputs={"x": 7}).to_frame()["y_mean"], 7, atol=1e-5)
    assert len(ahead.plot(1)) == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["regression", thorough("vector_autoregression"), thorough("student")],
)
@pytest.mark.optimised
def test_ninety_percent_intervals_of_a_fitted_model_cover_ninety_percent(name):
    case = CASES[name]
    fit = sp.fit_em(sp.HMM(2, case.blank), case.simulate([500] * 10), restarts=3)
    data = case.simulate([25] * 1500, seed=1)
    past = sp.Sequences(
        [y[:20] for y in data.observations], data.inputs and [x[:20] for x in data.inputs]
    )
    ahead = sp.forecast(
        fit, past, 5, inputs=data.inputs and [x[20:] for x in data.inputs], samples=1000
    )
    low, high = np.array(ahead.quantile([0.05, 0.95])).swapaxes(0, 1)
    truth = np.array(data.observations)[:, 20:]
    assert_allclose(((low < truth) & (truth < high)).mean(0), 0.9, atol=0.025)


def test_a_missing_channel_follows_the_others_and_the_state():
    model = CASES["full"].model()
    y = np.array([[0.2, 0.1], [1.5, np.nan], [np.nan, np.nan]])
    shares, mean = model.infer(y).marginals()[0], model.emission.mean
    given = mean[:, 1] + COVARIANCES[:, 1, 0] / COVARIANCES[:, 0, 0] * (1.5 - mean[:, 0])
    assert_allclose(
        sp.impute(model, y).observations[0],
        [y[0], [1.5, shares[1] @ given], shares[2] @ mean],
        atol=1e-5,
    )
    draws = np.array(sp.impute(model, [y] * 4000, sample=True).observations)[:, 1, 1]
    left = COVARIANCES[:, 1, 1] - COVARIANCES[:, 1, 0] ** 2 / COVARIANCES[:, 0, 0]
    assert (
        stats.kstest(
            draws, lambda x: stats.norm.cdf(x[:, None], given, left**0.5) @ shares[1]
        ).pvalue
        > 1e-3
    )


def test_a_missing_symbol_is_the_likeliest():
    model = sp.HMM(2, em.Categorical([[0.9, 0.1], [0.1, 0.9]]), **MOVES)
    filled = sp.impute(model, [["dry", None, "dry"], ["wet", "wet", None]]).observations
    assert [x.tolist() for x in filled] == [["dry"] * 3, ["wet"] * 3]


@pytest.mark.parametrize("kind", [slow("inputs"), "durations", slow("vector_autoregression")])
def test_the_stream_equals_the_batch_and_its_lag_the_smoother(kind):
    rng = np.random.default_rng(0)
    model = {"inputs": driven(rng), "durations": small_case().models[0]}.get(kind) or CASES[
        kind
    ].model()
    x = rng.normal(size=(9, 3))
    y = with_gaps(model.simulate(inputs=x), 0.15, seed=3).observations[0]
    assert np.isnan(y).any()
    stream, data = sp.Filter(model, lag=2), sp.Sequences([y], [x])
    for t, expected in enumerate(model.infer(data).filtered()[0]):
        assert_allclose(stream.update(y[t], x[t]), expected, atol=1e-5)
        smoothed = model.infer(sp.Sequences([y[: t + 1]], [x[: t + 1]])).marginals()[0]
        assert (
            stream.lagged is None
            if t < 2
            else np.allclose(stream.lagged, smoothed[t - 2], atol=1e-5)
        )
    assert stream.log_likelihood == pytest.approx(model.log_likelihood(data), rel=1e-5)
    assert sp.decide(stream.posterior, sp.losses.Hamming()).actions[0][0] == stream.lagged.argmax()


def test_the_stream_keeps_nothing_that_grows_and_compiles_once(compilations):
    stream = sp.Filter(MODEL, lag=3)
    stream.update(0.0)
    compilations.clear()
    for y in np.linspace(0, 5, 50):
        before = stream.update(y)
    assert not compilations and len(stream._back) == 3
    with pytest.raises(ValueError, match="at step 51"):
        stream.update(np.inf)
    assert_array_equal(stream.probabilities, before)


@pytest.mark.slow
def test_a_stream_of_one_draw_follows_that_draw():
    fit = sp.sample_prior(sp.HMM(2, em.Gaussian()), y := np.array([0.3, 2.0, -1.0]), draws=4)
    stream = sp.Filter(fit, draws=1)
    assert_allclose([stream.update(x) for x in y], fit.infer([y], draws=1).filtered()[0], atol=1e-5)


def test_an_unknown_lag_takes_nothing_from_another_sequence():
    emission = em.Autoregressive(1, em.Gaussian(scale=1), intercept=[1], weight=[[0.5]])
    model = sp.HMM(1, emission, initial=[1], transition=[[1]])
    for company in ([], [[100.0, 101, 102]]):
        filled = sp.impute(model, [[np.nan, 2, 6, 3], *company]).observations[0]
        assert filled[0] == pytest.approx(1 + 0.5 * (2 + 6) / 2)
        assert sp.forecast(model, [[], *company], 1).mean()[0] == pytest.approx([1 / (1 - 0.5)])


def test_a_forecast_needs_no_history_and_no_sequences():
    moves = {"initial": [0.25, 0.75], "transition": np.eye(2)}
    emission = em.Regression(em.Gaussian(scale=1), intercept=[0, 4], weight=[[1, 0], [1, 10]])
    model = sp.IOHMM(2, emission, transition_weight=np.zeros((2, 2, 2)), **moves)
    ahead = sp.forecast(model, sp.Sequences([[]], [[]]), inputs=[np.array([[2.0, 1]])])
    assert ahead.mean()[0] == pytest.approx([0.25 * 2 + 0.75 * 16])
    assert model.log_likelihood(model.simulate(inputs=[[]])) == 0
    assert sp.forecast(MODEL, sp.Sequences([]), 2).mean() == []


def test_what_is_filtered_never_sees_the_future():
    model = CASES["autoregression"].model()
    y = model.simulate(20).observations[0]
    for query in (
        lambda y: model.infer(y).filtered()[0],
        lambda y: sp.checks.residuals(model, y).to_frame(),
    ):
        assert_allclose(np.asarray(query(np.append(y, 50)))[:20], query(y), atol=1e-6)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: sp.forecast(MODEL, [[1.0]]), "how many steps"),
        (lambda: sp.forecast(MODEL, [[1.0]], 2, inputs=[[1, 2]]), "reads no inputs"),
        (lambda: sp.forecast(MODEL, [[1.0]], 2).quantile(95), "between 0 and 1"),
        (lambda: sp.forecast(sp.HMM(2, em.Gaussian()), [[1.0]], 2), "Fit it first"),
        (lambda: sp.forecast(sp.CRF(), [[1.0]], 2), "such as an HMM"),
        (
            lambda: sp.forecast(CASES["regression"].model(), CASES["regression"].simulate([3]), 2),
            "steps ahead",
        ),
        (
            lambda: sp.forecast(
                CASES["regression"].model(), CASES["regression"].simulate([3]), 2, inputs={"x": [1]}
            ),
            "inputs for 1 step",
        ),
        (lambda: sp.Filter(CASES["regression"].model()).update(1.0), "reads inputs"),
        (lambda: sp.Filter(MODEL, lag=1).posterior, "before 2 readings"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()


def test_a_decision_about_the_future_has_no_empty_panel_and_whole_years():
    frame = pd.DataFrame({"year": [2004, 2005, 2006], "y": [0.3, 4.2, 5.0]})
    data = sp.Sequences.from_frame(frame, observations="y", time="year")
    axes = sp.decide(sp.forecast(MODEL, data, 3).posterior, sp.losses.Hamming()).plot()
    assert [ax.get_ylabel() for ax in axes] == ["probability", "decision"]
    assert (axes[-1].get_xticks() % 1 == 0).all()
