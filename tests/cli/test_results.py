"""The folder of results: the report, what a failure leaves, and what is never overwritten."""

import os
from pathlib import Path

import pandas as pd
import pytest

import seqppl as sp
from seqppl.cli import _job, main
from tests.cli.files import table, written

FILES = {"model.seqppl", "segments.csv", "segments.png", "forecast.csv", "forecast.png"}


@pytest.mark.slow
def test_the_report_holds_the_whole_job_and_names_stay_text(segment, apply):
    name = r"=<i>$\n_$"
    table().rename(columns={"x": name}).replace({"São": "<b>"}).to_csv("<u>.csv", index=False)
    segment(
        f"'<u>.csv' --by site --time day --observe '{name}' --states 1-2 --forecast 2 --out out"
    )
    assert set(os.listdir("out")) == FILES | {"comparison.csv", "report.html"}
    assert f"'{name}_mean" in written("forecast")
    page = Path("out/report.html").read_text("utf-8")
    for expected in ("Choice of model", "Forecast", "Checks", "&lt;u&gt;.csv", "over 2 may win"):
        assert expected in page
    assert not any(x in page for x in ("<u>", "<i>$", 'src="http'))
    apply("out/model.seqppl '<u>.csv' --out new")
    assert set(os.listdir("new")) == {"segments.csv", "segments.png", "report.html"}


def test_a_late_failure_loses_neither_the_fit_nor_the_other_results(segment, monkeypatch):
    def fail(*_, **__):
        raise RuntimeError("no room")

    monkeypatch.setattr(_job, "save_figure", fail)
    monkeypatch.setattr(sp, "forecast", fail)
    errors = segment("--forecast 2 --out out --no-report", status=1)
    assert "out/segments.png: RuntimeError('no room')" in errors and "the forecast" in errors
    assert set(os.listdir("out")) == {"model.seqppl", "segments.csv"}
    assert sp.load("out/model.seqppl").log_likelihood == pytest.approx(-341.879, abs=2e-3)


def test_an_extra_that_fails_does_not_fail_the_job(segment, monkeypatch):
    monkeypatch.setitem(vars(sp), "report", lambda *_, **__: 1 / 0)
    with monkeypatch.context() as patch:
        patch.setattr(sp, "save", lambda *_, **__: 1 / 0)
        segment("--out out")
        assert set(os.listdir("out")) == {"segments.csv", "segments.png"}
        segment("--save m", status=1)
    segment("--out out")
    monkeypatch.setattr(sp, "save", lambda *_, **__: 1 / 0)
    assert "out/model.seqppl" in segment("--out out", status=1)  # The earlier model is still there.


def test_an_earlier_runs_results_do_not_pass_for_new_ones(segment, apply, capsys):
    segment("--states 1-2 --forecast 2 --out out --no-report")
    sp.report(sp.load("out/model.seqppl").model).save("out/report.html")
    sp.datasets.earthquakes().to_csv("new.csv", index=False)
    apply("out/model.seqppl new.csv --out out --no-report")
    latest = {"model.seqppl", "segments.csv", "segments.png"}
    assert set(os.listdir("out")) == latest | {"comparison.csv"}
    segment("--out out --no-report")
    assert set(os.listdir("out")) == latest
    assert main(["segment", "--out", "out", "--no-report", "--save", "m"]) == 0
    assert "out/model.seqppl is from an earlier run" in capsys.readouterr().err


def test_the_users_own_files_are_neither_removed_nor_replaced_by_extras(segment):
    for name in ("forecast.csv", "forecast.png", "comparison.csv", "report.html"):
        Path(name).write_text("day,mine\n")
    sp.save([1, 2], "model.seqppl")
    before = {path: path.read_bytes() for path in Path().iterdir()}
    segment("--out .")
    assert {path: path.read_bytes() for path in before} == before and len(
        written(folder=".")
    ) == 107


def test_a_failed_calibration_leaves_the_fit_and_no_decisions(segment, sites, monkeypatch):
    monkeypatch.setitem(vars(sp), "calibrate", lambda *_, **__: 1 / 0)
    flags = f"{sites} --observe faint --labels word --calibrate --out out"
    assert "Could not make the calibration" in segment(flags, status=1)
    assert os.listdir("out") == ["model.seqppl"]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("segments.csv --out .", "--out would overwrite segments.csv"),
        ("link.csv --out .", "--out would overwrite link.csv"),
        ("segments.csv --save segments.csv", "--save would overwrite segments.csv"),
        ("--save segments.csv", "--save replaces only a saved model, but segments.csv is not"),
        ("--out out --save out/segments.png", "--save would overwrite out/segments.png"),
        ("--save .", "is a folder"),
        ("--out segments.csv", "must be a folder"),
    ],
)
def test_no_input_is_overwritten(refused, flags, message):
    Path("segments.csv").write_text("y\n1\n2\n")
    os.link("segments.csv", "link.csv")
    assert message in refused(flags)
    assert pd.read_csv("segments.csv").y.tolist() == [1, 2]
