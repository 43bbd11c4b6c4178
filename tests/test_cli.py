import io
import re
import runpy
import shlex
import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.cli import _segment, main

TRUTH = np.repeat([0, 1, 0, 0, 1], [20, 25, 15, 10, 30])


@pytest.fixture
def segment(capsys, tmp_path, monkeypatch):
    """Run the command in an empty folder. Gives its output, or its errors if it should fail."""
    monkeypatch.chdir(tmp_path)

    def segment(flags="", status=0):
        assert main(["segment", *shlex.split(flags)]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return segment


@pytest.fixture
def sites(tmp_path):
    """Two sites with the regimes in TRUTH, rows in reverse, and the fifth day left out."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "site": ["$north_"] * 60 + ["São"] * 40,
            "day": [*pd.date_range("2024", periods=60), *pd.date_range("2024", periods=40)],
            "x": rng.normal(10 * TRUTH).round(2),
            "y": rng.normal(-8 * TRUTH).round(2),
            "count": rng.poisson(2 + 40 * TRUTH),
            "word": np.array(["dry", "wet"])[TRUTH],
        }
    )
    frame.drop(4).sort_values(["site", "day"], ascending=[True, False]).to_csv(
        tmp_path / "sites.csv", index=False
    )
    return "sites.csv --by site --time day"


def figure(text, name):
    return float(re.search(rf"{name} +(-?[\d.]+)", text)[1])


def written():
    return pd.read_csv("out/segments.csv")


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", -341.879), ("--stationary", -342.318), ("--fitter gradient --seed 1", -341.879)],
)
def test_earthquakes_reach_the_published_likelihoods(segment, flags, expected):
    assert figure(segment(flags), "log-likelihood") == pytest.approx(expected, abs=2e-3)


def test_the_report_the_table_and_the_picture_agree(segment):
    text, figures = segment("--states calm,active --out out"), plt.get_fignums()
    table = written()
    assert " ".join(table) == "sequence year count p_calm p_active action expected_cost"
    assert table[["year", "count"]].equals(sp.datasets.earthquakes())
    assert_allclose(table.p_calm + table.p_active, 1, atol=1e-5)
    assert_array_equal(table.action == "active", table.p_active > 0.5)
    assert_allclose(table.expected_cost, np.minimum(table.p_calm, table.p_active), atol=1e-6)
    assert figure(text, "expected cost") == pytest.approx(table.expected_cost.sum(), abs=1e-3)
    runs = re.findall(r"^ (\d{4}) (\d{4}) +(\d+) +(\w+)", text, re.MULTILINE)
    assert runs[0] == ("1900", "1904", "5", "calm")
    assert [name for *_, n, name in runs for _ in range(int(n))] == table.action.tolist()
    assert plt.imread("out/segments.png").std() > 0.1
    segment("--out out")
    assert plt.get_fignums() == figures


def test_costs_have_a_row_per_action(segment):
    segment("--costs '0,5; 1,0; .3,.3' --out out")
    table = written()
    risks = table[["p_0", "p_1"]].to_numpy() @ np.array([[0, 5], [1, 0], [0.3, 0.3]]).T
    assert_array_equal(table.action, risks.argmin(1))
    assert set(table.action) == {0, 1, 2}


@pytest.mark.parametrize(
    "flags",
    [
        "--observe x",
        "--observe x --observe y --family multivariate",
        "--observe count --family Poisson --whole-sequence",
        "--observe word --family categorical",
    ],
)
@pytest.mark.slow
def test_each_family_finds_the_regimes(segment, sites, flags):
    text = segment(f"{sites} {flags} --out out")
    table = written()
    assert_array_equal(table.action, TRUTH)
    assert table.iloc[4, :2].tolist() == ["$north_", "2024-01-05"] and pd.isna(table.iloc[4, 2])
    assert "5 regimes" in text and re.search(r"São 2024-01-11 2024-02-09 +30 +1", text)


def test_change_times_are_on_the_files_own_dates(segment, sites):
    text = segment(f"{sites} --observe x --states low,high --change high --late 5 --out out")
    assert "early=1.0, late=5.0" in text
    assert re.search(r"north_ 2024-01-21 +20 +False", text)
    assert re.search(r"São 2024-01-11 +10 +False", text)
    assert_array_equal(written().changed, np.repeat([0, 1, 0, 1], [20, 40, 10, 30]))


def test_names_are_written_as_text_and_numbers_as_numbers(segment, sites):
    frame = pd.read_csv("sites.csv").rename(columns={"y": "@y"})
    frame.replace({"site": {"$north_": r"=$\n_$", "São": "-7"}}).to_csv("sites.csv")
    segment(f"{sites} --observe @y --states=-low,+high --out out")
    table = written()
    assert table["site"].unique().tolist() == [r"'=$\n_$", "-7"]
    assert table["action"].tolist() == np.array(["'+high", "'-low"])[TRUTH].tolist()
    assert sorted(table["'@y"].dropna()) == sorted(frame["@y"])


@pytest.mark.slow
def test_nuts(segment, monkeypatch):
    assert _segment.FITTERS["nuts"] is sp.fit_nuts
    short = partial(sp.fit_nuts, chains=1, warmup=100, draws=100)
    monkeypatch.setitem(_segment.FITTERS, "nuts", short)
    assert "NUTS" in segment("--fitter nuts --out out")
    actions = written().set_index("year").action
    assert actions.loc[1940:1950].eq(1).all() and actions.loc[1982:].eq(0).all()


def test_warnings_are_lines_on_standard_error(tmp_path, capsys):
    counts = sp.datasets.earthquakes()["count"].to_csv(index=False)
    (tmp_path / "counts.csv").write_text(counts.replace("14\n", "\n14\n", 1))
    assert main(["segment", str(tmp_path / "counts.csv"), "--family", "poisson"]) == 0
    assert "warning: Line 3 is blank" in capsys.readouterr().err


def test_an_ascii_terminal_still_gets_the_report(segment, sites, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        segment(f"{sites} --observe x")
    terminal.flush()
    assert rb"S\xe3o" in terminal.buffer.getvalue()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent.csv", "No such file"),
        ("--observe size", "no column 'size'"),
        ("--states 0", "at least 1"),
        ("--states 2.5", "--states must be a count or names"),
        ("--states a,a", "different names"),
        ("--states 100000", "107 steps cannot show 100,000 states"),
        ("--costs 0,1;1", "--costs must be rows of equal length"),
        ("--costs 0,1,1;1,0,1", "With 2 states"),
        ("--change storm", "--change must be one of the states: 0, 1"),
        ("--late 5", "need --change"),
        ("--out sites.csv", "must be a folder"),
        ("sites.csv --observe word", "'dry' at row 2 of column 'word' is not a number"),
        ("sites.csv --observe x --family poisson", "is not a count"),
        ("sites.csv --observe word --observe site --family categorical", "one --observe column"),
        ("sites.csv --observe x --time day", "--by"),
    ],
)
def test_bad_input_is_one_line_and_status_2(segment, sites, flags, message):
    error = segment(flags, status=2)
    assert error.startswith("seqppl: error: ") and error.count("\n") == 1
    assert message in error


def test_the_input_is_never_overwritten(segment, tmp_path):
    (tmp_path / "segments.csv").write_text("y\n1\n2\n")
    assert "would overwrite" in segment("segments.csv --out .", status=2)
    assert (tmp_path / "segments.csv").read_text() == "y\n1\n2\n"


@pytest.mark.parametrize("flags", ["--whole-sequence --change 1", "--encoding x", "--family x"])
def test_bad_flags(segment, flags):
    with pytest.raises(SystemExit, match="2"):
        segment(flags)


def test_it_runs_as_a_module(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["seqppl", "segment", "--help"])
    with pytest.raises(SystemExit, match="0"):
        runpy.run_module("seqppl", run_name="__main__")
    assert "%d/%m/%Y" in capsys.readouterr().out


@pytest.mark.corpus
def test_response_times_reach_the_published_likelihood(reference_data, segment):
    text = segment(f"{shlex.quote(str(reference_data / 'speed' / 'speed.csv'))} --observe rt")
    assert figure(text, "log-likelihood") == pytest.approx(-88.73, abs=0.01)
