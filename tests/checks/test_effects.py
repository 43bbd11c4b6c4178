"""Curves against an input, on its own scale, and the intervals of what a chain implies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit, logit
from scipy.stats import norm

import seqppl as sp
from seqppl import checks
from seqppl.emissions import Gamma, Gaussian, Observed, PerColumn, Poisson, Regression
from seqppl.transitions import Continuous

STICKY = [[0.9, 0.1], [0.2, 0.8]]
RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {"x": RNG.normal(1, 1, 480), "z": RNG.normal(2, 1, 480), "hour": np.arange(480) % 24}
).assign(
    y=1.0,
    day=RNG.choice([*"abc"], 480),
    x2=lambda f: (f["x"] ** 2).round(4),
    xz=lambda f: f["x"] * f["z"],
    log=lambda f: np.log(f["x"] + 4),
    sin=lambda f: np.sin(np.pi * f["hour"] / 12),
    cos=lambda f: np.cos(np.pi * f["hour"] / 12),
    late=lambda f: 1.0 * (f["hour"] > 17),
    b=lambda f: 1.0 * (f["day"] == "b"),
    c=lambda f: 1.0 * (f["day"] == "c"),
)
DATA = sp.Sequences.from_frame(FRAME, observations="y", inputs=[*FRAME.columns.drop("y")])


def driven(inputs, slopes, emission=None):
    """The log odds of leaving the first state rise by `slopes`, and those of the second fall."""
    weight = np.array([[0, 1], [-1, 0]])[..., None] * np.array(slopes, float)
    part = sp.transitions.Regression(STICKY, weight=weight, inputs=inputs)
    return sp.HMM(2, emission or Gaussian([0, 4], 1), initial=[1, 0], transition=part)


def effect(report):
    rows = report.to_frame().query("`from` == 0 and to == 1")
    return rows.iloc[:, 0].to_numpy(), logit(rows["probability"].to_numpy()) - logit(0.1)


def wave(hour):
    return np.sin(np.pi * hour / 12) + 2 * np.cos(np.pi * hour / 12)


@pytest.mark.parametrize(
    ("inputs", "name", "held", "expected"),
    [
        (["x", "x2"], "x", None, lambda x: x + 2 * x**2),
        ("~ x + I(x**2)", "x", None, lambda x: x + 2 * x**2),
        ("~ x + x2", "x", None, lambda x: x + 2 * x**2),
        (["x", "log"], "x", None, lambda x: x + 2 * np.log(x + 4)),
        (["z", "xz"], "z", {"x": 0.3}, lambda z: z + 0.6 * z),
        ("~ x + x:z", "x", None, lambda x: x + 2 * x * FRAME["z"].mean()),
        (["sin", "cos"], "hour", None, wave),
        ("~ sin(np.pi * hour / 12) + cos(np.pi * hour / 12)", "hour", None, wave),
        (["hour", "late"], "hour", None, lambda x: x + 2 * (x > 17.5)),
        (["b", "c"], "b", None, lambda b: b),
        (["x", "z"], "x", {"z": 3}, lambda x: x + 6),
    ],
)
def test_all_that_follows_from_an_input_moves_with_it(inputs, name, held, expected):
    report = checks.transitions(driven(inputs, [0.1, 0.2]), DATA, name, inputs=held)
    x, found = effect(report)
    assert_allclose([x[0], x[-1]], FRAME[name].agg(["min", "max"]), 1e-6)
    assert_allclose(10 * found, expected(x), atol=2e-3)


def test_what_is_held_and_what_follows_is_stated():
    model = driven(["x", "z", "xz"], [1, 1, 1])
    report = checks.transitions(model, DATA, "x", inputs={"z": 2}, values=[0, 1])
    assert (report.held, report.followers) == ({"z": 2}, ["xz"])
    assert "Held: z = 2." in repr(report) and report.plot().get_title("right") == "at z = 2"
    assert_allclose(effect(report)[1], [2, 5])
    found = sp.dynamics(model, {"x": 1, "z": 2}, data=DATA)
    assert_allclose(found.probabilities(1).to_frame().iloc[0, 1], expit(logit(0.1) + 5))
    assert "xz = 2" in repr(found)


def test_columns_that_cannot_move_alone_are_refused_with_advice_that_works():
    for inputs, name in ((["sin", "cos"], "cos"), (["x", "x2"], "x2")):
        with pytest.raises(ValueError, match=f"'{name}' and '{inputs[0]}' are tied"):
            checks.transitions(driven(inputs, [1, 1]), DATA, name)
    with pytest.raises(ValueError, match="are tied"):
        sp.dynamics(driven(["x", "z", "xz"], [1, 1, 1]), {"xz": 1}, data=DATA)
    x, found = effect(
        checks.transitions(driven(["sin", "cos"], [1, 1]), DATA, "cos", inputs={"sin": 0})
    )
    assert_allclose(found, x, atol=1e-9)
    with pytest.warns(UserWarning, match="'x2' follows from 'x' in the data, but is held still"):
        checks.transitions(driven(["x", "x2"], [1, 1]), DATA, "x", inputs={"x2": 1})
    with pytest.raises(ValueError, match="beyond its own range"):
        checks.transitions(driven(["x", "log"], [1, 1]), DATA, "x", values=[50])
    with pytest.warns(UserWarning, match="'slope2' stays at its centre"):
        sp.dynamics(driven(["slope", "slope2"], [1, 1]), {"slope": 1})


def test_a_factor_gets_a_point_for_each_level():
    report = checks.transitions(driven("~ day", [1, 2]), DATA, "day")
    levels, found = effect(report)
    assert levels.tolist() == [*"abc"]
    assert_allclose(found, [0, 1, 2], atol=1e-9)
    assert [x.get_text() for x in report.plot().get_xticklabels()] == [*"abc"]


def test_a_factor_of_numbers_is_held_at_its_commonest_level():
    frame = FRAME.assign(herd=np.where(FRAME["hour"] > 2, 7, 3))
    data = sp.Sequences.from_frame(frame, observations="y", inputs=["x", "herd"])
    report = checks.transitions(driven("~ x + C(herd)", [1, 2]), data, "x", values=[0])
    assert report.held == {"herd": "7"}
    assert_allclose(effect(report)[1], 2, atol=1e-6)


def test_shares_and_stays_have_their_closed_forms():
    model, hours = driven(["sin", "cos"], [1, 2]), np.arange(24)
    up, down = expit(logit(0.1) + wave(hours)), expit(logit(0.2) - wave(hours))
    shares = checks.stationary_shares(model, DATA, "hour", values=hours).to_frame()
    assert_allclose(shares["probability"][1::2], up / (up + down), atol=1e-5)
    stays = checks.mean_stays(model, DATA, "hour", values=hours)
    assert_allclose(stays.to_frame()["mean_stay"], 1 / np.c_[up, down].ravel(), 1e-4)
    unseen = DATA._with(_observations=np.full((480, 1), np.nan))
    last_day = model.infer(unseen).marginals()[0][-24:]
    periodic = checks.periodic_shares(model, DATA, "hour")
    assert_allclose(periodic.to_frame()["probability"], last_day.ravel(), atol=1e-4)
    assert np.abs(last_day.ravel() - shares["probability"]).max() > 0.2
    assert len(periodic.plot().lines) == len(stays.plot().lines) == 2
    days = sp.Sequences.from_frame(
        FRAME.assign(id=FRAME.index // 24), observations="y", inputs=["hour", "sin", "cos"], by="id"
    )
    assert_allclose(checks.periodic_shares(model, days, "hour").to_frame(), periodic.to_frame())
    with pytest.raises(ValueError, match="in one cycle"):
        checks.periodic_shares(driven(["x"], [1]), DATA, "x")


def test_an_emissions_parameters_follow_their_links():
    step = Regression(
        Gamma(),
        {"mean": "~ x + I(x**2)", "concentration": ["z"]},
        intercept={"mean": [0, 1], "concentration": 0},
        weight={"mean": [[1, -0.5], [0, 0.1]], "concentration": [[1], [1]]},
    )
    count = Regression(Poisson(), ["x", "z"], intercept=[0, 1], weight=[[0.5, 1], [0, 1]])
    model = sp.HMM(2, PerColumn({"y": step, "n": count}), initial=[1, 0], transition=STICKY)
    data = sp.Sequences.from_frame(FRAME.assign(n=1), observations=["y", "n"], inputs=["x", "z"])
    report = checks.emission_parameters(model, data, "x", inputs={"z": -1}, values=[2])
    table = report.to_frame().set_index(["parameter", "state"])["value"]
    assert table.index.tolist() == [(x, k) for x in ("y.mean", "n.rate") for k in (0, 1)]
    assert_allclose(np.log(table), [0, 1.4, 0, 0], atol=1e-6)
    assert [ax.get_ylabel() for ax in report.plot()] == ["y.mean", "n.rate"]


@pytest.fixture(scope="module")
def markov():
    """With the states in plain sight, each row of the transitions is a logistic regression."""
    paths = driven(["x"], [0.8]).simulate(inputs=DATA).labels[0]
    data = sp.Sequences.from_frame(FRAME.assign(y=paths), observations="y", inputs="x")
    return sp.fit_gradient(sp.IOHMM(2, Observed()), data, tol=1e-10), data, paths


def test_bands_are_those_of_a_logistic_regression(markov, tmp_path):
    import statsmodels.api as sm

    fit, data, paths = markov
    rows = np.flatnonzero(paths[:-1] == 0) + 1
    peer = sm.Logit(paths[rows], sm.add_constant(FRAME["x"].to_numpy()[rows])).fit(disp=0)
    report = checks.transitions(fit, data, "x")
    found = report.to_frame().query("`from` == 0 and to == 1")
    expected = peer.get_prediction(sm.add_constant(found["x"].to_numpy())).conf_int()
    assert_allclose(found[["2.5%", "97.5%"]], expected, 0.025)
    assert len(report.plot().collections) == 2
    stay = sp.dynamics(fit, {"x": found["x"].iloc[0]}).mean_stay()
    assert_allclose(stay.intervals().loc[0, ["upper", "lower"]].tolist(), 1 / expected[0], 0.025)
    assert "95% intervals" in repr(stay)
    sp.save(fit, tmp_path / "fit.seqppl")
    loaded = sp.load(tmp_path / "fit.seqppl")
    assert checks.transitions(loaded, data, "x").to_frame().equals(report.to_frame())
    assert "Give it as data=" in repr(checks.stationary(loaded))
    assert (
        checks.stationary(loaded, data=data, level=0.5).to_frame().columns[1] == "probability_25%"
    )
    assert checks.stationary(fit, errors=None).to_frame().shape == (2, 2)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_probability_that_rounds_to_1_is_not_called_certain():
    """The input tells the states apart, so its weights have no finite optimum."""
    data = sp.Sequences.from_frame(FRAME.eval("y = 1 * (x > 1)"), observations="y", inputs="x")
    fit = sp.fit_gradient(sp.IOHMM(2, Observed()), data, tol=1e-10)
    table = checks.transitions(fit, data, "x", values=[0.9, 1.1]).to_frame()
    rounded = table[table["probability"] == 1]
    assert set(rounded["note"]) == {"not identified"} and rounded["2.5%"].isna().all()


@pytest.mark.thorough
def test_hazard_ratios_are_those_of_exponential_lifetimes():
    rng, treated = np.random.default_rng(0), np.arange(200) % 2
    lives = rng.exponential(1 / np.where(treated, 0.5, 1))
    frame = pd.DataFrame({"id": np.arange(200).repeat(2), "time": np.c_[0 * lives, lives].ravel()})
    frame = frame.assign(state=["alive", "dead"] * 200, treated=treated.repeat(2))
    data = sp.Sequences.from_frame(
        frame, observations="state", inputs="treated", by="id", time="time"
    )
    part = Continuous([[0, 1], [0, 0]], inputs=True, exact=["dead"])
    model = sp.HMM(["alive", "dead"], Observed(), initial=[1, 0], transition=part)
    found = sp.dynamics(sp.fit_gradient(model, data, tol=1e-10)).hazard_ratios()
    ratio = lives[treated == 0].sum() / lives[treated == 1].sum()
    expected = ratio * np.exp(norm.ppf([0.5, 0.025, 0.975]) * np.sqrt(2 / 100))
    row = found.intervals().loc["alive", "dead", "treated"]
    assert_allclose(row[["estimate", "lower", "upper"]].tolist(), expected, 5e-3)
    assert found.plot().get_xscale() == "log"
