"""What a report says, against published values and simulations whose truth is known."""

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.drawing import _regimes
from seqppl.reporting import _states, _subject
from seqppl.reporting._adequacy import adequacy
from seqppl.reporting._labels import against_labels
from seqppl.reporting._page import Section, Verdict
from seqppl.reporting._parameters import parameters
from seqppl.runtime._arguments import warn
from tests.reporting.pages import STICKY, Page, poisson

QUAKES = sp.Sequences.from_frame(sp.datasets.earthquakes(), observations="count", time="year")


def page_of(blocks):
    return Page(sp.HTMLReport("", [Section("", list(blocks))], []))


def subject(source, data=None, errors="auto"):
    return _subject.Subject(source, data, None, errors)


def test_a_model_alone_gives_its_stays_and_its_long_run():
    page = Page(sp.report(poisson()))
    found = page.rows_after(["state", "mean stay", "long-run share"], 2)
    assert found == [["calm", "10.0", "0.667"], ["active", "5.00", "0.333"]]
    assert "Left out: the checks against the observations. They need data." in page.text


@pytest.mark.slow
def test_the_earthquakes(tmp_path):
    """The rate and the log-likelihood are Zucchini and MacDonald's, for a free start."""
    comparison = sp.checks.compare([sp.HMM(k, sp.emissions.Poisson()) for k in (1, 2)], QUAKES)
    fit = comparison.fits[2].rename(["calm", "active"])
    decision = sp.decide(fit.infer(QUAKES), sp.losses.CostMatrix([[0, 4], [1, 0]]))
    forecast = sp.forecast(fit, QUAKES, 2)
    page = Page(sp.report(fit, decision=decision, comparison=comparison, forecast=forecast))
    assert "The fit converged" in page.text and "BIC prefers 2 states" in page.text
    assert "from 1900 to 2006" in page.text and "sp." not in page.text
    costs = page.rows_after(["action", "calm", "active"], 2)
    assert costs == [["calm", "0", "4"], ["active", "1", "0"]]
    assert ["2", "5", "-341.9", "693.8", "707.1", "converged"] in page.rows
    estimate, _, lower, upper = map(float, page.row("rate, calm")[:4])
    assert lower < 14.5 < estimate == 15.42 < 16.5 < upper
    runs = page.rows_after(["from", "to", "steps", "action"], 9)
    assert [x[3] for x in runs for _ in range(int(x[2]))] == decision.actions[0].tolist()
    assert page.row("2008")[0] == "2" and len(page.images) == 7

    sp.save(fit, tmp_path / "fit.seqppl")
    loaded = sp.load(tmp_path / "fit.seqppl")
    assert page_of(parameters(subject(loaded, QUAKES))).row("rate, calm") == page.row("rate, calm")
    for data in (None, [[1, 2, 3]]):
        assert "saved without it" in page_of(parameters(subject(loaded, data))).text


@pytest.mark.thorough
def test_a_poor_fit_is_called_so_with_its_warnings():
    with pytest.warns(UserWarning, match="max_iter"):
        fit = sp.fit_em(poisson(rates=(1, 2)), QUAKES, max_iter=1, restarts=1)
    report = sp.report(fit, errors=None)
    assert "✗ Fit. The fit did not converge" in (text := Page(report).text)
    verdict = "No simulation from the model reaches the data's standard deviation"
    assert f"✗ Predictive check of count. {verdict}" in text
    assert len(report.warnings) == 1 and "Warning. The fit reached max_iter" in text


def test_a_warning_of_a_check_reaches_the_page_and_the_caller(monkeypatch):
    def warning(*arguments):
        warn("Odd <data>.")
        yield "A paragraph."

    monkeypatch.setattr("seqppl.reporting._report.adequacy", warning)
    with pytest.warns(UserWarning, match="Odd"):
        assert "Warning. Odd <data>." in Page(sp.report(poisson())).text


def test_the_confusion_counts_the_labelled_steps():
    counts = np.repeat([0, 30], [60, 47])
    labels = ["calm"] * 50 + ["active"] * 47 + [None] * 8 + ["other"] * 2
    page = page_of(against_labels(subject(poisson(), sp.Sequences([counts], labels=[labels]))))
    expected = [["calm", "50", "0"], ["active", "10", "37"]]
    assert page.rows_after(["", "calm", "active"], 2) == expected
    assert "87.9% of 99 labelled steps" in page.text and "At 2 steps" in page.text
    assert "a fair test only if" in page.text


def test_a_decision_gives_its_costs_by_name_and_says_if_it_saw_the_labels():
    data = sp.Sequences([np.repeat([0, 30], [60, 47])], labels=[["calm"] * 60 + ["active"] * 47])
    costs = {"wait": {"active": 0.25, "calm": 0}, "warn": {"active": 0, "calm": 7}}
    for clamp in (False, True):
        decision = sp.decide(poisson().infer(data, clamp=clamp), sp.losses.CostMatrix(costs))
        page = page_of(_states._costs(decision))
        assert page.rows == [
            ["action", "calm", "active"],
            ["wait", "0", "0.25"],
            ["warn", "7", "0"],
        ]
        assert ("held to its label" in page.text) == clamp


def test_a_verdict_on_part_of_the_data_says_so(monkeypatch):
    monkeypatch.setattr(_subject, "_FEWEST_STEPS", 107)
    monkeypatch.setattr(_subject, "_MOST_CHECKED_STEPS", 107)
    blocks = adequacy(subject(poisson(), poisson().simulate(500).observations))
    verdicts = [x.text for x in blocks if isinstance(x, Verdict)]
    assert len(verdicts) == 2 and all("the first 107 of the 500 steps" in x for x in verdicts)


@pytest.mark.parametrize("limit", [0.1, 1000.1])
def test_a_limit_of_detection_is_no_misfit(limit):
    """Nearly every simulation has the limit as its minimum, as the data has."""
    emission = sp.emissions.Censored(sp.emissions.Gaussian([limit, limit + 3], 1), lower=limit)
    model = sp.HMM(2, emission, initial=[1, 0], transition=STICKY)
    values = np.random.default_rng(0).normal(limit, 1, 107).clip(limit)
    assert sp.checks.predictive(model, [values]).to_frame().loc["least", "share_above"] == 0.5


@pytest.mark.thorough
def test_a_prior_is_not_judged_as_a_fit():
    text = Page(sp.report(sp.sample_prior(sp.HMM(2, sp.emissions.Poisson()), QUAKES))).text
    assert "Nothing was fitted" in text and "✓ Predictive check" in text and "✗" not in text


def test_large_data_is_read_in_part():
    long = subject(poisson(), [np.ones(10**6)])
    assert long.decoded is long.data
    assert long.coverage(long.checked) == "the first 20,000 of the 1,000,000 steps"
    many = subject(poisson(), list(np.arange(5000)[:, None].repeat(20, 1)))
    assert many.checked.numbers()[::20, 0].tolist() == list(range(0, 5000, 5))
    assert many.coverage(many.checked).endswith("from 1,000 of the 5,000 sequences")


def test_a_sequence_whose_end_is_evidence_is_never_cut():
    moves = {"initial": [1], "transition": [[0.9]], "final": [0.1]}
    found = subject(sp.HMM(1, sp.emissions.Poisson(1), **moves), [np.ones(9000)] * 5)
    assert found.checked.lengths.tolist() == [9000, 9000]


def test_the_sequences_to_draw_go_by_id():
    frame = pd.DataFrame({"id": np.repeat([7, 5, 0, 1, 2, 3], [1, 2, 3, 2, 2, 2]), "x": 1})
    data = sp.Sequences.from_frame(frame, observations="x", by="id")
    assert _states.positions_of(data, None) == [1, 2, 3, 4]
    assert _states.positions_of(data, [0, 7]) == [2, 0]


def test_a_long_sequence_is_drawn_in_bins_that_keep_its_rare_steps():
    times, values, codes = np.arange(10**6), np.zeros(10**6), np.arange(10**6) % 2
    values[[5, 700_001]], codes[500_000] = (-3, 9), 2
    axes = _regimes.panels(times, "step", {"x": values})
    line = axes[0].lines[0].get_ydata()
    assert len(line) <= 8000 and (line.min(), line.max()) == (-3, 9)
    _regimes.actions(axes[-1], times, codes, "abc", [0, 1, 2])
    cells = axes[-1].collections[0].get_array()
    assert cells.shape[1] <= 800 and cells[2].count() == 1 and cells[0].count() == cells.shape[1]


def test_the_band_of_an_autocorrelation_follows_its_number_of_pairs():
    """Of 25 sequences of 5 steps, 100 pairs lie 1 apart, and 25 lie 4 apart."""
    data = poisson().simulate(5, 25)
    band = sp.checks.residuals(poisson(), data).plot()[1].collections[0].get_paths()[0].vertices
    assert [band[band[:, 0] == x, 1].max() for x in (0.5, 4.5)] == pytest.approx([0.196, 0.392])
