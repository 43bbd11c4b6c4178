"""Choosing the number of states."""

import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.cli import main
from tests.cli.files import figure, written

COUNTS = sp.datasets.earthquakes()["count"]


def test_bic_and_aic_choose_as_in_the_textbook(segment):
    """The figures are those of Zucchini, MacDonald and Langrock, for a stationary start."""
    text = segment("--states 1-3 --stationary --out out --no-report")
    assert "BIC chooses 3 states" in text and "HMM, 3 states" in text
    assert written("comparison")["states"].tolist() == [1, 2, 3]
    assert_allclose(written("comparison")["bic"], [788.5, 703.3, 701.0], atol=0.05)
    assert sp.load("out/model.seqppl").log_likelihood == pytest.approx(-329.460, abs=2e-3)
    assert "BIC chooses 2 states" in segment("--states 2-3")
    assert "AIC chooses 3 states" in segment("--states 2-3 --criterion aic")


def test_the_model_that_wins_on_held_out_steps_is_fitted_to_all(segment):
    text = segment("--states 1-2 --criterion held-out --held-out 0.3 --out out --no-report")
    models = [sp.HMM(k, sp.emissions.Poisson()) for k in (1, 2)]
    expected = sp.checks.compare(models, COUNTS, held_out=0.3).to_frame()["held_out"]
    assert_allclose(written("comparison")["held_out"], expected, atol=1e-3)
    assert figure(text, "\nlog-likelihood") == pytest.approx(-341.879, abs=2e-3)


def test_a_choice_at_the_end_of_the_range_draws_a_warning(capsys):
    assert main(["segment", "--states", "1-2"]) == 0
    assert "One with over 2 may win" in capsys.readouterr().err
