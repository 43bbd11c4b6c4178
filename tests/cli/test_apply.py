"""Saving a fit, and applying it to another file."""

import zipfile
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from tests.cli.files import NAMES, TRUTH, sequences, table, written

QUIET = "--out out --no-report"
CHAIN = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.1, 0.9]]}
NEW = table(1).replace({"site": {"São": "new"}})


@pytest.fixture
def saved(segment, sites):
    """The model m, and the file new.csv, whose columns are in another order."""
    segment(f"{sites} --observe faint --labels word --costs '0,20;1,0' --save m")
    NEW.drop(columns="word").iloc[:, ::-1].to_csv("new.csv", index=False)


@pytest.fixture
def with_inputs(command):
    """The model m, from Python. It has two named columns, symbols as text, and two inputs."""
    frame = table().assign(grade=lambda x: x["grade"].astype(str))
    parts = {
        "x": sp.emissions.Regression(intercept=[0, 10], weight=[[0, 1], [0, 1]]),
        "grade": sp.emissions.Categorical([[0.4, 0.4, 0.1, 0.1], [0.1, 0.1, 0.4, 0.4]]),
    }
    data = sequences(frame, ["x", "grade"], inputs=["heat", "crew"])
    model = sp.HMM(2, sp.emissions.PerColumn(parts), **CHAIN).matched_to(data)
    sp.save(model := model.with_parameters({"emission.x.scale": 9}), "m")
    return model, frame


def test_the_columns_and_the_decision_are_remembered(apply, saved):
    text = apply(f"m new.csv {QUIET}")
    assert "--by site --time day --labels word --costs '0,20;1,0'" in text
    posterior = sp.load("m").infer(sequences(NEW, "faint"))
    cautious = sp.decide(posterior, sp.losses.CostMatrix([[0, 20], [1, 0]])).to_frame().action
    assert " ".join(written()) == "site day faint p_dry p_wet action expected_cost"
    assert_allclose(written().p_wet, posterior.to_frame().p_wet, atol=1e-6)
    assert_array_equal(written().action, cautious)
    apply(f"m new.csv --hamming {QUIET}")
    assert_array_equal(written().action, NAMES[(written().p_wet > 0.5).astype(int)])
    assert (written().action != cautious).any()


def test_new_labels_judge_the_decisions_and_do_not_change_them(apply, saved):
    NEW.to_csv("checked.csv", index=False)
    unlabelled, labelled = apply("m new.csv"), apply("m checked.csv")
    assert labelled.startswith(unlabelled) and "Costs on the labels\n" in labelled


def test_the_file_is_an_ordinary_fit_without_its_data(saved):
    fit = sp.fit_em(sp.HMM(2, sp.emissions.Gaussian()), sequences(table(), "faint", labels="word"))
    assert type(sp.load("m")) is sp.Fit and sp.load("m").log_likelihood == fit.log_likelihood
    assert not any(x in zipfile.ZipFile("m").read("seqppl.json") for x in (b"north", b"2024-0"))
    with np.load("m") as arrays:
        assert max(np.size(arrays[name]) for name in arrays) < 40


def test_remembered_flags_can_be_changed_and_undone(apply, saved):
    rows = NEW.iloc[:60].rename(columns={"faint": "level"})
    rows[["level"]].to_csv("plain.csv", index=False)
    apply(f"m plain.csv --by '' --time '' --observe level --change wet --save m2 {QUIET}")
    assert " ".join(written()) == "sequence step level p_dry p_wet changed"
    assert "early=1.0, late=4.0" in apply("m2 plain.csv --late 4")


def test_a_format_of_dates_is_remembered(segment, apply, saved):
    NEW.to_csv("old.csv", index=False, date_format="%y%d%m")
    segment(
        "old.csv --by site --time day --time-format %y%d%m --observe faint --labels word --save m"
    )
    assert "2024-02-29" in apply("m old.csv")
    assert "saved with --time-format %y%d%m" in apply("m new.csv", status=2)
    assert "2024-02-29" in apply("m new.csv --time-format ''")


def test_a_model_from_python_finds_its_columns(apply, with_inputs):
    """This file's crews are all 007, and its grades look like numbers. Both are text."""
    model, frame = with_inputs
    new = frame.assign(crew="007")
    new.rename(columns={"x": "level"}).to_csv("new.csv", index=False)
    apply(f"m new.csv --by site --time day --observe grade --observe level {QUIET}")
    expected = model.infer(sequences(new, ["x", "grade"], inputs=["heat", "crew"])).to_frame()
    assert_allclose(written().p_1, expected.p_1, atol=1e-6)


@pytest.mark.thorough
@pytest.mark.filterwarnings("ignore::UserWarning")  # So small a fit is a poor one.
@pytest.mark.parametrize("fit", [partial(sp.fit_svi, steps=50), partial(sp.fit_em, restarts=1)])
def test_a_mixture_of_chains_from_python(apply, sites, fit):
    model = sp.MixtureOf(sp.HMM(2, sp.emissions.Ordinal()), 2)
    sp.save(fitted := fit(model, data := sequences(table(), "grade")), "m")
    apply(f"m {sites} --forecast 1 {QUIET}")
    expected = fitted.infer(data).to_frame().filter(like="p_")
    assert_allclose(written()[expected.columns], expected, atol=1e-5)


def test_a_model_with_no_names_reads_the_only_column(apply):
    sp.save(sp.HMM(2, sp.emissions.Gaussian([0, 10], 1), **CHAIN), "m", metadata={"flags": 3})
    table()[["x"]].to_csv("x.csv", index=False)
    apply(f"m x.csv {QUIET}")
    assert_array_equal(written().action, TRUTH)


@pytest.mark.parametrize(
    ("change", "flags", "message"),
    [
        (lambda x: x.drop(columns="faint"), "", "no column 'faint' for the model m"),
        (lambda x: x.drop(columns="site"), "", "saved with --by site"),
        (lambda x: x.assign(faint="high"), "", "'high' at row 2 of column 'faint'"),
        (lambda x: x.assign(word="damp"), "", "The label 'damp'"),
        (
            lambda x: x.assign(day=pd.date_range("2025", periods=100, freq="h")),
            "",
            "01:00:00 apart",
        ),
        (lambda x: x.drop(columns="word"), "--calibrate", "no column 'word' for --labels"),
        (lambda x: x, "--observe x --observe y", "m observes 1 column, 'faint', but"),
        (lambda x: x, "--save m", "--save would overwrite m"),
        (lambda x: x, "--costs 0,1,2", "--costs: "),
    ],
)
def test_a_file_that_does_not_match(apply, saved, change, flags, message):
    change(NEW).to_csv("new.csv", index=False)
    assert message in apply(f"m new.csv {flags}", status=2)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="heat"), "no column 'heat' for the inputs of the model m"),
        (lambda x: x.assign(heat="hot"), "'hot' at row 2 of column 'heat'"),
        (lambda x: x.assign(crew="7"), "'crew:7'"),
        (lambda x: x.assign(grade="9"), "new.csv does not suit m: "),
        (lambda x: x.assign(grade="9"), "Correct it, or leave its cell empty."),
    ],
)
def test_inputs_and_symbols_that_do_not_match(apply, with_inputs, change, message):
    change(with_inputs[1]).to_csv("new.csv", index=False)
    assert message in apply("m new.csv --by site --time day", status=2)


def test_a_file_that_holds_no_fitted_model(apply, sites):
    assert "sites.csv is not a seqppl file" in apply("sites.csv sites.csv", status=2)
    sp.save(sp.CRF(), "m")
    assert "holds a CRF" in apply("m sites.csv", status=2)
    sp.save(sp.HMM(2, sp.emissions.Gaussian()), "m")
    assert "no value" in apply("m sites.csv", status=2)
