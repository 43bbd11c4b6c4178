"""A column of labels: to name and fit the states, to hold rows, and to calibrate."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from tests.cli.files import NAMES, TRUTH, figure, sequences, table, written

QUIET = "--out out --no-report"


def test_whole_labels_give_each_state_its_own_mean(segment, sites):
    text = segment(f"{sites} --observe faint --labels word {QUIET}")
    model, means = sp.load("out/model.seqppl").model, table().groupby("word")["faint"].mean()
    assert model.states == ["dry", "wet"]
    assert_allclose(model.emission.mean.ravel(), means, atol=1e-4)
    assert_array_equal(written().word, NAMES[TRUTH])
    wrong = (written().action != NAMES[TRUTH]).sum()
    assert wrong and f" {wrong} " in text[text.index("\ndecision") :].splitlines()[1]


def test_partial_labels_as_pandas_writes_them(segment, sites):
    """The state 2 is the lower one, so only the labels can have named it."""
    frame = table().assign(code=np.where(np.arange(100) % 3, np.nan, 2 - TRUTH))
    frame.loc[30, "code"] = 2
    frame.to_csv("sites.csv", index=False)
    assert ",2.0\n" in frame.to_csv()
    text = segment(f"{sites} --observe faint --labels code --clamp {QUIET}")
    data = sequences(frame, "faint", labels="code")
    fit = sp.fit_em(sp.HMM([1, 2], sp.emissions.Gaussian()), data)
    assert figure(text, "log-likelihood") == pytest.approx(fit.log_likelihood, abs=1e-3)
    assert_allclose(written().p_1, fit.infer(data, clamp=True).to_frame().p_1, atol=1e-4)
    assert written().action[30] == 2


@pytest.mark.parametrize(
    ("flags", "states"),
    [
        ("--labels word --states 2", ["dry", "wet"]),
        ("--labels word --states wet,flood,dry", ["wet", "flood", "dry"]),
        ("--labels on --states 1,0", [1, 0]),
        ("--labels on --states 3", [0, 1, 2]),
        ("--labels pain --set bad=mild,severe", ["mild", "none", "severe"]),
    ],
)
def test_the_states_that_labels_name(asked, sites, flags, states):
    assert asked(f"{sites} --observe x {flags}")[0].states == states


def test_a_further_action_is_not_taken_for_the_state_of_its_number(segment, sites):
    table().assign(code=TRUTH + 1).to_csv("sites.csv", index=False)
    segment(f"{sites} --observe faint --labels code --costs '0,1;1,0;.1,.1' {QUIET}")
    in_doubt = written().p_1.between(0.1, 0.9)
    assert in_doubt.any() and ((written().action == "action 2") == in_doubt).all()


@pytest.mark.slow
def test_a_calibration_is_that_of_python_and_stays_with_the_model(segment, apply, sites):
    """A reading that is given six times counts six times, until the calibration undoes that."""
    copies = list("abcdef")
    frames = [x.assign(**dict.fromkeys(copies, x["faint"])) for x in (table(), table(1))]
    frames[0].to_csv("sites.csv", index=False)
    frames[1].drop(columns="word").to_csv("new.csv", index=False)
    flags = f"--observe {' --observe '.join(copies)} --labels word --calibrate --costs '0,3;1,0'"
    assert "repair" in segment(f"{sites} {flags} --save m")
    apply(f"m new.csv {QUIET}")

    old, new = (sequences(x, copies, labels="word") for x in frames)
    model, loss = sp.HMM(2, sp.emissions.Gaussian()), sp.losses.CostMatrix([[0, 3], [1, 0]])
    posterior = sp.calibrate(model, old, loss=loss).infer(new)
    assert_allclose(written().p_wet, posterior.to_frame().p_wet, atol=1e-3)
    assert np.abs(written().p_wet - posterior.uncalibrated.to_frame().p_wet).max() > 0.05
    assert isinstance(sp.load("m").source, sp.Fit)


@pytest.mark.slow
def test_a_saved_model_is_calibrated_on_other_rows(apply, sites):
    stay = {"initial": [0.5, 0.5], "transition": [[0.95, 0.05], [0.05, 0.95]]}
    too_sure = sp.HMM(["dry", "wet"], sp.emissions.Gaussian([0, 1.5], 0.3), **stay)
    sp.save(too_sure, "m")
    apply(f"m {sites} --observe faint --labels word --calibrate {QUIET}")
    data = sequences(table(), "faint", labels="word")
    expected = sp.calibrate(too_sure, data, loss=sp.losses.Hamming())
    assert sp.load("out/model.seqppl").repair == expected.repair != "untouched"
    pd.testing.assert_series_equal(
        written().p_wet, expected.infer(data).to_frame().p_wet, check_dtype=False, atol=1e-4
    )
    first = written()
    apply("out/model.seqppl sites.csv --out again --no-report")
    pd.testing.assert_frame_equal(written(folder="again"), first)
