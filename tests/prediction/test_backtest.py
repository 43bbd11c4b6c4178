"""The walk-forward backtest, against fits and forecasts by hand, and against changed futures."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal
from scipy import integrate, stats

import seqppl as sp
from seqppl import emissions as em
from tests.marks import thorough
from tests.models.families import MOVES

TRUTH = sp.HMM(["low", "high"], em.Gaussian([0, 4], [1, 2]), **MOVES)
BLANK = sp.HMM(["low", "high"], em.Gaussian())
COSTS = sp.losses.CostMatrix({"rest": {"low": 0, "high": 3}, "act": {"low": 1, "high": 1}})
DAYS = pd.date_range("2024-01-01", periods=60)


def panel():
    """Two sites with gaps, of which one opens and closes early."""
    drawn, rng = TRUTH.simulate([60, 45], seed=1), np.random.default_rng(0)
    frame = drawn.to_frame().rename(columns={"sequence": "site", "observation": "y"})
    frame["day"] = DAYS[frame["step"] + 10 * frame["site"]]
    frame["x"], frame["kind"] = rng.normal(size=105), rng.choice(["b", "c"], 105)
    frame["sky"] = np.where(frame["y"] + rng.normal(size=105) > 2, "wet", "dry")
    frame.loc[[20, 41, 42, 92], "y"] = np.nan
    return frame


def read(frame, observations="y", **columns):
    return sp.Sequences.from_frame(
        frame, observations=observations, by="site", time="day", **columns
    )


def test_it_is_a_fit_to_the_window_and_a_forecast_from_each_step():
    frame = panel()
    result = sp.backtest(
        BLANK, read(frame[::-1]), start="2024-02-10", every=12, window=35, horizon=2, warm=False
    )
    assert list(result.fits) == [DAYS[40], DAYS[52]]
    table = result.to_frame().set_index(["site", "day", "ahead"])
    assert len(table) == 20 + 19 + 15 + 14
    for fitted, origin in [(40, 40), (40, 43), (52, 53)]:
        window = frame[frame["day"] >= DAYS[fitted - 35]]
        fit = sp.fit_em(BLANK, read(window[window["day"] < DAYS[fitted]]))
        ahead = sp.forecast(fit, read(window[window["day"] < DAYS[origin]]), 2)
        by_hand = ahead.to_frame().set_index(["site", "day", "ahead"])
        assert_allclose(table.loc[by_hand.index, by_hand.columns], by_hand, atol=0.01)
        own = result.fits[DAYS[fitted]].infer(read(window)).to_frame("filtered")
        found, own = (
            x[x["day"] == DAYS[origin]].sort_values("site") for x in (result.filtered(), own)
        )
        assert_allclose(found["p_high"], own["p_high"], atol=1e-5)


def test_the_scores_are_those_of_scipy():
    y = TRUTH.simulate(40, seed=2).observations[0].copy()
    y[[32, 35]] = np.nan, 30
    loss = {"hold": lambda y: np.maximum(y - 1, 0) + 2 * (y > 3), "insure": lambda y: 1.5}
    result = sp.backtest(TRUTH, y, start=30, every=None, fitter=None, loss=loss)
    table, states = result.to_frame(), stats.norm([0, 4], [1, 2])
    assert table.loc[2, ["log_score", "observation_crps", "cost"]].isna().all()
    assert_allclose(table[["p_low", "p_high"]], TRUTH.infer(y).predicted()[0][30:], atol=1e-6)
    total = TRUTH.log_likelihood(y) - TRUTH.log_likelihood(y[:30])
    assert table["log_score"].sum() == pytest.approx(total, abs=1e-3)
    for _, row in table.loc[[0, 5, 6, 9]].iterrows():
        shares, seen = row[["p_low", "p_high"]].to_numpy(float), row["observation"]
        below = integrate.quad(lambda x, p=shares: (p @ states.cdf(x)) ** 2, -20, seen)[0]
        above = integrate.quad(lambda x, p=shares: (p @ states.sf(x)) ** 2, seen, 40)[0]
        assert row["observation_crps"] == pytest.approx(below + above, rel=2e-5)
        assert row["observation_pit"] == pytest.approx(shares @ states.cdf(seen), abs=1e-6)
        assert row["observation_in_90%"] == (0.05 < row["observation_pit"] < 0.95)
        hold = integrate.quad(lambda x, p=shares: p @ states.sf(x), 1, 40)[0]
        hold += 2 * shares @ states.sf(3)
        assert row["expected_cost"] == pytest.approx(min(hold, 1.5), rel=1e-3)
        assert row["cost"] == (loss["hold"](seen) if hold < 1.5 else 1.5)
        naive = np.abs(y[:30] - seen).mean() - np.abs(y[:30, None] - y[:30]).mean() / 2
        assert row["baseline_observation_crps"] == pytest.approx(naive)
        naive = stats.norm.logpdf(seen, y[:30].mean(), y[:30].std())
        assert row["baseline_log_score"] == pytest.approx(naive)
    summary = result.summary().loc[1]
    assert summary.loc["log_score", ["model", "steps"]].tolist() == pytest.approx(
        [total / 9, 9], 1e-4
    )
    assert len(result.plot()) == 4


def test_the_crps_of_counts_is_a_sum():
    model, y = sp.HMM(2, em.Poisson([2, 900]), **MOVES), np.array([1, 880, 0, 3, 950])
    table = sp.backtest(model, y, start=1, every=None, fitter=None).to_frame()
    counts = np.arange(1500)
    cdfs = table[["p_0", "p_1"]].to_numpy() @ stats.poisson.cdf(counts, [[2], [900]])
    expected = ((cdfs - (counts >= y[1:, None])) ** 2).sum(1)
    assert_allclose(table["observation_crps"], expected, 1e-4)
    low, high = (np.column_stack([np.zeros(4), cdfs])[range(4), y[1:] + k] for k in (0, 1))
    assert table["observation_pit"].between(low, high, "neither").all()


CURVED = em.Regression(em.Gaussian(), "~ bs(x, df=4) + kind")
BOTH = em.PerColumn({"y": em.Regression(em.Gaussian(), ["x", "kind"]), "sky": em.Categorical()})


@pytest.mark.parametrize(
    ("model", "columns", "options"),
    [
        (BLANK, {}, {}),
        thorough(sp.HMM(BLANK.states, CURVED), {"inputs": ["x", "kind"]}, {}),
        thorough(
            sp.HMM(BLANK.states, BOTH), {"observations": ["y", "sky"], "inputs": ["x", "kind"]}, {}
        ),
        thorough(sp.HMM(BLANK.states, em.Autoregressive(1)), {}, {"window": 30, "samples": 64}),
        thorough(sp.HSMM(BLANK.states, em.Gaussian(), em.Poisson()), {}, {}),
        thorough(BLANK, {}, {"fitter": sp.fit_svi, "options": {"steps": 200}, "draws": 8}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_changed_future_leaves_the_past_as_it_was(model, columns, options):
    frame, changed = panel(), panel()
    later = changed["day"] >= DAYS[46]
    changed.loc[later, "y"] = 30 - 3 * changed["y"]
    changed.loc[later, "label"] = "low"
    # Inputs are known as far ahead as the forecasts go.
    changed.loc[changed["day"] > DAYS[47], "x"] += 5
    changed.loc[changed["day"] > DAYS[50], ["kind", "sky"]] = "c", "dry"
    settings = {"start": DAYS[36], "every": 8, "horizon": 2, "loss": COSTS} | options
    one, other = (
        sp.backtest(model, read(x, labels="label", **columns), **settings) for x in (frame, changed)
    )
    for get in (sp.Backtest.to_frame, sp.Backtest.filtered):
        before = get(one)["day"] < DAYS[46]
        assert_frame_equal(get(one)[before], get(other)[before], check_exact=True)
    table, moved = one.to_frame(), other.to_frame()
    unseen = table["day"] - pd.to_timedelta(table["ahead"], "D") < DAYS[46]
    for name in ("p_high", "y_mean", "y_5%", "expected_cost"):
        assert_array_equal(table[name][unseen], moved[name][unseen])
        assert not table[name][~unseen].equals(moved[name][~unseen])


def test_a_fitter_sees_no_symbol_level_or_label_of_the_future():
    frame, seen = panel(), []
    frame.loc[frame["day"] > DAYS[50], ["kind", "sky"]] = "a", "snow"

    def fitter(model, past):
        seen.append((model.adapted_to(past).axis_names(), past.to_frame()))
        raise ValueError("Seen enough.")

    data = read(frame, ["y", "sky"], inputs=["x", "kind"], labels="label")
    with pytest.raises(ValueError, match="Seen enough") as raised:
        sp.backtest(sp.HMM(2, BOTH), data, start=40, fitter=fitter, use_labels=False)
    assert "before 2024-02-10" in raised.value.__notes__[0]
    ((names, past),) = seen
    alone = read(frame[frame["day"] < DAYS[40]], ["y", "sky"], inputs=["x", "kind"])
    assert_frame_equal(past, alone.to_frame())
    assert names == sp.HMM(2, BOTH).adapted_to(alone).axis_names()
    assert "kind:c" in str(names) and "kind:b" not in str(names) and "snow" not in str(names)


def test_states_keep_their_names_when_a_fitter_swaps_them():
    calls = []

    def fitter(model, past):
        calls.append(fit := sp.fit_em(model, past, restarts=2))
        return fit if len(calls) % 2 else fit.reorder(["high", "low"]).rename(["low", "high"])

    result = sp.backtest(BLANK, read(panel()), start=40, every=7, fitter=fitter, warm=False)
    for fit in result.fits.values():
        assert fit.model.states == ["low", "high"] and np.diff(fit.model.emission.mean) > 2


def test_refits_start_warm_and_compile_nothing(compilations):
    y, starts = TRUTH.simulate(100, seed=3).observations[0], []

    def fitter(model, past):
        starts.append((len(compilations), model.emission.mean))
        return sp.fit_em(model, past)

    result = sp.backtest(BLANK, y, start=71, every=4, fitter=fitter)
    counts, means = zip(*starts, strict=True)
    assert len(counts) == 8 and counts[1] == len(compilations) and means[0] is None
    assert_allclose(means[1:], [fit.model.emission.mean for fit in result.fits.values()][:-1])


def test_decisions_are_judged_against_the_labels():
    frame = panel()
    frame.loc[50, "label"] = None
    data = read(frame, labels="label")
    result = sp.backtest(TRUTH, data, start=40, every=None, fitter=None, loss=COSTS)
    past = frame[frame["day"] < DAYS[40]]
    assert (past["label"] == "high").mean() > 1 / 3
    for ahead, table in enumerate([result.filtered(), result.to_frame()]):
        acts = table["p_high"] > 1 / 3
        assert table["action"].tolist() == np.where(acts, "act", "rest").tolist()
        costs = np.where(acts, 1, 3 * (table["label"] == "high"))[table["label"].notna()]
        found = result.summary().loc[(ahead, "cost"), ["model", "baseline", "steps"]]
        assert found.tolist() == pytest.approx([costs.mean(), 1, 34])


def test_what_cannot_be_done_honestly_is_refused(tmp_path):
    frame = panel()
    data = read(frame)
    frame.loc[3, "x"] = np.nan
    for model, given, options, message in [
        (sp.fit_em(BLANK, data), data, {}, "may have seen the future"),
        (sp.CRF(2), data, {}, "CRF has no such parts"),
        (sp.HMM(2, em.Gaussian(), final=True), data, {}, "`final` cannot"),
        (BLANK, read(frame, inputs="x", fill_inputs="interpolate"), {}, "interpolated"),
        (BLANK, data, {"start": "2030"}, "runs from 2024-01-01"),
        (BLANK, data, {"start": "soon"}, "start must be a time"),
        (BLANK, data, {"coverage": [90]}, "between 0 and 1"),
        (BLANK, data, {"loss": COSTS}, "has no labels"),
        (BLANK, data, {"loss": sp.losses.Custom(len)}, "one step at a time"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            sp.backtest(model, given, **options)
    with pytest.warns(UserWarning, match="seems to come from a fit"):
        result = sp.backtest(sp.fit_em(BLANK, data).model, data, start=40, every=None)
    with pytest.raises(TypeError, match="A Backtest cannot be saved"):
        sp.save(result, tmp_path / "result.seqppl")


@pytest.mark.thorough
@pytest.mark.parametrize("kind", ["timed", "mixture", "hamilton", "symbols"])
def test_the_log_scores_add_up_to_the_likelihood(kind):
    frame, model, columns = panel(), TRUTH, {}
    if kind == "timed":
        rates = sp.transitions.Continuous([[0, 0.1], [0.2, 0]], unit="day")
        model = sp.HMM(2, TRUTH.emission, initial=[0.5, 0.5], transition=rates)
        frame = frame.sample(frac=0.7, random_state=0)
    elif kind == "mixture":
        other = sp.HMM(2, em.Gaussian([1, 3], 2), **MOVES)
        model = sp.MixtureOf({"one": TRUTH, "other": other}, membership=[0.4, 0.6])
    elif kind == "hamilton":
        family = em.Autoregressive(2, em.Gaussian([0, 3], 2), form="hamilton", weight=[0.5, -0.2])
        model = sp.HMM(2, family, **MOVES)
        frame = frame.fillna(1.0)  # The likelihood would skip the steps after a gap.
    else:
        family = em.Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["dry", "wet"])
        model, columns = sp.HMM(2, family, **MOVES), {"observations": "sky"}
    data, past = (read(x, **columns) for x in (frame, frame[frame["day"] < DAYS[8]]))
    result = sp.backtest(model, data, start=DAYS[8], every=30, horizon=2, fitter=None, samples=64)
    total = result.to_frame().query("ahead == 1")["log_score"].sum()
    assert total == pytest.approx(model.log_likelihood(data) - model.log_likelihood(past), abs=1e-3)
    assert result.plot(1, ahead=2).size
