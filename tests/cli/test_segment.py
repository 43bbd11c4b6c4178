"""Regimes: what is printed, written and drawn."""

import io
import re
import sys
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.cli import _fitting, main
from tests.cli.files import TRUTH, figure, written
from tests.cli.files import table as whole_table


@pytest.fixture
def gappy(tmp_path):
    """The rows are in reverse, and the fifth day is left out."""
    rows = whole_table().drop(4).sort_values(["site", "day"], ascending=[True, False])
    rows.to_csv(tmp_path / "sites.csv", index=False)
    return "sites.csv --by site --time day"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [("", -341.879), ("--stationary", -342.318), ("--fitter gradient --seed 1", -341.879)],
)
def test_earthquakes_reach_the_published_likelihoods(segment, flags, expected):
    assert figure(segment(flags), "log-likelihood") == pytest.approx(expected, abs=2e-3)


def test_the_text_the_table_and_the_picture_agree(segment):
    text, figures = segment("--states calm,active --out out --no-report"), plt.get_fignums()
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
    segment("--out out --no-report")
    assert plt.get_fignums() == figures


def test_costs_have_a_row_per_action(segment):
    segment("--costs '0,5; 1,0; .3,.3' --out out --no-report")
    table = written()
    risks = table[["p_0", "p_1"]].to_numpy() @ np.array([[0, 5], [1, 0], [0.3, 0.3]]).T
    assert_array_equal(table.action, risks.argmin(1))
    assert set(table.action) == {0, 1, 2}


def test_states_keep_the_names_that_were_typed(segment):
    segment("--states 1.0,2 --costs '0,5; 1,0; .3,.3' --out out --no-report")
    assert {"p_1.0", "p_2"} < set(written())


def test_a_skipped_day_is_a_missing_step(segment, gappy):
    text = segment(
        f"{gappy} --observe count --family Poisson --whole-sequence --out out --no-report"
    )
    table = written()
    assert_array_equal(table.action, TRUTH)
    assert table.iloc[4, :2].tolist() == ["$north_", "2024-01-05"] and pd.isna(table.iloc[4, 2])
    assert "5 regimes" in text and re.search(r"São 2024-01-11 2024-02-09 +30 +1", text)


def test_change_times_are_on_the_files_own_dates(segment, gappy):
    text = segment(
        f"{gappy} --observe x --states low,high --change high --late 5 --out out --no-report"
    )
    assert "early=1.0, late=5.0" in text
    assert re.search(r"north_ 2024-01-21 +20 +False", text)
    assert re.search(r"São 2024-01-11 +10 +False", text)
    assert_array_equal(written().changed, np.repeat([0, 1, 0, 1], [20, 40, 10, 30]))


def test_names_are_written_as_text_and_numbers_as_numbers(segment, gappy):
    frame = pd.read_csv("sites.csv").rename(columns={"y": "@y"})
    frame.replace({"site": {"$north_": r"=$\n_$", "São": "-7"}}).to_csv("sites.csv")
    segment(f"{gappy} --observe @y --states=-low,+high --out out --no-report")
    table = written()
    assert table["site"].unique().tolist() == [r"'=$\n_$", "-7"]
    assert table["action"].tolist() == np.array(["'+high", "'-low"])[TRUTH].tolist()
    assert sorted(table["'@y"].dropna()) == sorted(frame["@y"])


@pytest.mark.slow
def test_nuts(segment, monkeypatch):
    assert _fitting.FITTERS["nuts"] is sp.fit_nuts
    short = partial(sp.fit_nuts, chains=1, warmup=100, draws=100)
    monkeypatch.setitem(_fitting.FITTERS, "nuts", short)
    assert "NUTS" in segment("--fitter nuts --out out --no-report")
    actions = written().set_index("year").action
    assert actions.loc[1940:1950].eq(1).all() and actions.loc[1982:].eq(0).all()


def test_warnings_are_lines_on_standard_error(tmp_path, capsys):
    counts = sp.datasets.earthquakes()["count"].to_csv(index=False)
    (tmp_path / "counts.csv").write_text(counts.replace("14\n", "\n14\n", 1))
    assert main(["segment", str(tmp_path / "counts.csv"), "--family", "poisson"]) == 0
    assert "warning: Line 3 is blank" in capsys.readouterr().err


def test_an_ascii_terminal_still_gets_the_text(segment, gappy, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", terminal := io.TextIOWrapper(io.BytesIO(), "ascii"))
        segment(f"{gappy} --observe x")
    terminal.flush()
    assert rb"S\xe3o" in terminal.buffer.getvalue()
