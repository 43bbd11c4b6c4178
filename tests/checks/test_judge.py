"""The rules that `judge` compares, its intervals, and labels that are partly known."""

import numpy as np
import pandas as pd
import pytest
from scipy.signal import lfilter

import seqppl as sp
from seqppl import checks, losses
from seqppl.checks._bootstrap import blocks_of
from seqppl.checks._truth import Truth
from tests.checks.test_checks import DATA, MODEL, asymmetric

ON = np.array(DATA.labels) == "on"
EVENTS = losses.Events("on", miss=4, false_alarm=1, tolerance=2, timing=0.25)


@pytest.fixture(scope="module")
def posterior():
    return MODEL.infer(DATA)


def on_paths(loss, *actions):
    return min(sum(loss(x, path, MODEL.states) for path in DATA.labels) for x in actions)


@pytest.mark.parametrize(
    ("loss", "options", "name"),
    [
        (asymmetric(6, 1), None, "always 'on'"),
        (losses.CostMatrix(np.tile([[0, 1], [1, 0]], (12, 1, 1))), None, "always 'off'"),
        (
            losses.CostMatrix({"off": [0, 5], "on": [2, 0], "<ask>": [0.8, 0.8]}),
            [[x] * 12 for x in ("off", "on", "<ask>")],
            "always '<ask>'",
        ),
        (losses.Hamming(), None, "always 'off'"),
        (losses.WholeSequence(), None, "always 'off'"),
        (losses.Blend(0.3), None, "always 'off'"),
        (losses.Pairwise(3, 2, costs=np.arange(16)[::-1].reshape(2, 2, 2, 2)), None, "always 'on'"),
        (losses.FScore("on"), None, "always 'on'"),
        (EVENTS, [[]], "no alarm"),
        (losses.ChangeTime("on", 1, 5), [0, 12], "at once"),
        (losses.ChangeTime("on", 5, 1), [0, 12], "never"),
    ],
)
def test_the_constant_is_the_best_in_hindsight(posterior, loss, options, name):
    described, costs = Truth(posterior, loss).best_constant()
    assert described == name
    assert costs.total == pytest.approx(on_paths(loss, *options or [["off"] * 12, ["on"] * 12]))


def test_an_events_cost_falls_where_it_arises(posterior):
    path = np.array(["off"] * 12)
    path[[1, 4, 11]] = "on"
    expected = np.zeros(12)
    expected[[0, 1, 4, 7, 11]] = 1, 0, 0.25, 1, 4  # The next sequence's first alarm is no help.
    found = EVENTS._realised_by_step(posterior, [[0, 1, 3, 7]] * 300, [path] * 300)
    assert found.tolist() == expected.tolist() * 300


def test_many_sequences_give_about_the_normal_interval(posterior):
    report = checks.judge(posterior, asymmetric(4, 1))
    ours = np.array(posterior.marginals())[..., 1] > 0.2
    extra = (~ON).sum(1) - (4 * (ON & ~ours) + (ours & ~ON)).sum(1)
    row, margin = report.to_frame().loc["constant"], 1.96 * extra.std() * np.sqrt(len(extra))
    assert row["difference"] == extra.sum()
    assert [row["lower"], row["upper"]] == pytest.approx(
        [extra.sum() - margin, extra.sum() + margin], abs=0.2 * margin
    )
    assert "constant: always 'on'; 95% interval from 300 sequences." in repr(report)
    again, other = (checks.judge(posterior, asymmetric(4, 1), seed=x).to_frame() for x in (0, 1))
    assert again.equals(report.to_frame()) and not other.equals(again)


def test_one_long_sequence_is_cut_into_blocks_or_says_why_not():
    long = MODEL.infer(MODEL.simulate(1000, seed=2))
    for loss in (asymmetric(4, 1), losses.Events("on", miss=4, false_alarm=1)):
        report = checks.judge(long, loss)
        row = report.to_frame().loc["constant"]
        assert 0 < row["lower"] < row["difference"] < row["upper"]
        assert "blocks of" in report.notes["constant"]
    report = checks.judge(long, losses.ChangeTime("on", 1, 5))
    assert report.to_frame()["lower"].isna().all()
    assert "no interval" in report.notes["constant"]
    ramp = np.arange(1000.0)
    assert "room for 1" in blocks_of(ramp.sum(keepdims=True), ramp, np.array([1000])).shortage
    rare = blocks_of(np.arange(40) == 3, None, np.ones(40, int))
    assert rare.margins(0.95, np.random.default_rng(0)) is None


def coverage(persistence, sequences, steps, trials, offset=0.0):
    """Of the true mean, where errors come in bursts: whenever an autoregression is above 1."""
    rng, lengths, covered = np.random.default_rng(0), np.full(sequences, steps), []
    for _ in range(trials):
        noise = rng.normal(size=(sequences, steps))
        noise[:, 1:] *= np.sqrt(1 - persistence**2)
        level = lfilter([1], [1, -persistence], noise) + offset * rng.normal(size=(sequences, 1))
        errors = (level > np.hypot(1, offset)) - 0.158655
        blocks = blocks_of(errors.sum(1), errors.ravel(), lengths)
        if not blocks.shortage and (margins := blocks.margins(0.95, rng)):
            covered.append(margins[0] <= -errors.sum() <= margins[1])
    return np.mean(covered), len(covered) / trials


@pytest.mark.parametrize("case", [(0, 1, 2000), (0.98, 1, 10_000), (0.9, 12, 300)])
def test_intervals_cover_the_truth_when_errors_are_autocorrelated(case):
    covered, given = coverage(*case, trials=200)
    assert given > 0.95
    assert 0.9 <= covered <= 0.99


def test_step_losses_count_the_labelled_steps_in_any_order_of_rows(posterior):
    known = np.random.default_rng(0).random(ON.shape) < 0.4
    dates = pd.date_range("2024-01-01", periods=12)
    data = sp.Sequences(
        [pd.Series(x, dates)[::-1] for x in DATA.observations],
        labels=[pd.Series(x, dates)[::-1] for x in np.where(known, DATA.labels, None)],
    )
    report = checks.judge(MODEL.infer(data), asymmetric(4, 1))
    chance = np.array(posterior.marginals())[..., 1]
    ours = report.to_frame().loc["decision"]
    assert ours["realised"] == np.where(chance > 0.2, ~ON, 4 * ON)[known].sum()
    assert ours["expected"] == pytest.approx(np.minimum(4 * chance, 1 - chance)[known].sum())
    assert f"{known.sum():,} of 3,600" in report.notes["decision"]


def test_any_loss_leaves_out_the_sequences_with_no_label(posterior):
    loss = losses.ChangeTime("on", 1, 5)
    data = sp.Sequences(DATA.observations, labels=DATA.labels[:100] + [None] * 200)
    decision = sp.decide(posterior, loss)
    ours = checks.judge(MODEL.infer(data), loss).to_frame().loc["decision"]
    assert ours["realised"] == sum(map(loss, decision.actions[:100], DATA.labels))
    assert ours["expected"] == pytest.approx(decision.expected_cost[:100].sum())


def test_a_calibrated_posterior_is_also_judged_against_its_source(posterior):
    source = MODEL.with_parameters({"emission.scale": [0.3, 0.3]}).infer(DATA)

    class Repaired(sp.Posterior):
        uncalibrated = source

    repaired = Repaired(posterior._mixture.chains, posterior.state_names)
    realised = checks.judge(repaired, losses.Hamming()).to_frame()["realised"]
    assert realised["uncalibrated Viterbi"] == (np.array(source.best_path()) != DATA.labels).sum()
    assert realised["uncalibrated Viterbi"] != realised["Viterbi"]
