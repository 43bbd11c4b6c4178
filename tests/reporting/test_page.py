"""The page as a file and in a notebook, and users' text within it."""

import os
from functools import cache

import matplotlib
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.reporting._tables import number, table
from tests.reporting.pages import Page, poisson

STATES = ["<script>alert(1)</script>", "$x$ & {{ 7*7 }} 状态"]
CHANNEL, ID, TITLE = '<img src="x"> $\\alpha$', "</td>$1_$", '{% raw %} <b>"Ω"</b> &amp;'


@cache
def awkward():
    model = poisson(STATES)
    counts = model.simulate(107).observations[0]
    frame = pd.DataFrame({CHANNEL: counts, "who\x01": ID, "when": range(107)})
    data = sp.Sequences.from_frame(frame, observations=CHANNEL, by="who\x01", time="when")
    settings = {"text.usetex": True, "svg.fonttype": "path"}
    with matplotlib.rc_context(settings):
        before = dict(matplotlib.rcParams)
        report = sp.report(model, data, title=TITLE, notes=[f"Look at {STATES[0]}."])
        return report, before == dict(matplotlib.rcParams), plt.get_fignums()


def test_users_text_stays_text_in_the_page():
    page = Page(awkward()[0])
    for text in (*STATES, CHANNEL, TITLE, f"Warning. Look at {STATES[0]}."):
        assert text in page.text
    assert ["", *STATES] in page.rows
    assert any(ID in image["alt"] for image in page.images)
    assert "script" not in {tag for tag, _ in page.tags}


def test_users_text_stays_text_in_the_pictures():
    drawings = Page(awkward()[0]).drawings()
    assert {*STATES, CHANNEL, f"who  = {ID}"} <= set(drawings[0].itertext())
    assert not any(x.tag.endswith("script") for drawing in drawings for x in drawing.iter())


def test_the_page_needs_no_other_file_and_describes_its_pictures():
    page = Page(report := awkward()[0])
    elements = [own for _, own in page.tags]
    elements += [x.attrib for drawing in page.drawings() for x in drawing.iter()]
    links = [x for own in elements for key, x in own.items() if key.endswith(("src", "href"))]
    assert links and all(link.startswith(("data:", "#")) for link in links)
    assert "url(" not in report.html and "@import" not in report.html
    assert len(page.images) == 5 and all(len(image["alt"]) > 20 for image in page.images)
    assert f"seqppl {sp.__version__}" in page.text


def test_matplotlib_is_left_as_it_was():
    assert awkward()[1:] == (True, [])


def test_a_notebook_gets_the_page_in_a_frame_of_its_own():
    [(tag, attributes)] = Page(awkward()[0]._repr_html_()).tags
    assert (tag, attributes["sandbox"], attributes["title"]) == ("iframe", "", TITLE)
    inner = Page(attributes["srcdoc"])
    assert inner.rows == Page(awkward()[0]).rows and "a" not in {tag for tag, _ in inner.tags}


def test_a_failed_save_leaves_the_old_file(tmp_path, monkeypatch):
    report, path = awkward()[0], tmp_path / "report.html"
    report.save(path)
    assert path.read_text("utf-8") == report.html

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"report\.html"):
        sp.HTMLReport("Another", [], []).save(str(path))
    assert path.read_text("utf-8") == report.html and list(tmp_path.iterdir()) == [path]


def test_a_table_says_what_it_cuts_and_keeps_times_exact():
    found = table(pd.DataFrame(np.ones((1000, 50))))
    assert (len(found.rows), len(found.rows[0])) == (30, 13)
    assert "30 of 1,000 rows and the first 12 of 50 columns" in found.remark
    days = pd.date_range("2024-03-01", periods=2, tz="Europe/Paris")
    frame = pd.DataFrame({"year": [2003, 2004], "day": days, "pascal": [101325.31, 101325.42]})
    assert table(frame, index=False, exact=["year"]).rows[0] == (
        "2003",
        "2024-03-01",
        "101,325.31",
    )
    numbers = [number(x) for x in (0.99996, 123456.7, 2e-7, np.inf, np.nan)]
    assert numbers == ["1.000", "123,457", "2.000e-07", "∞", ""]


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"fit": "model.seqppl"}, TypeError, "of a model, a fit"),
        ({"fit": sp.HMM(2, sp.emissions.Poisson())}, ValueError, "Fit it first"),
        ({"decision": sp.losses.Hamming()}, TypeError, "result of sp.decide"),
        ({"forecast": 5}, TypeError, "result of sp.forecast"),
        ({"data": pd.DataFrame({"x": [1]})}, TypeError, "from_frame"),
        ({"data": [[1, 2]], "sequences": [3]}, ValueError, "position below 1"),
        ({"sequences": "ann"}, TypeError, "list of ids"),
        ({"errors": "sandwich"}, TypeError, "fit_em"),
    ],
)
def test_bad_arguments_are_refused(arguments, error, message):
    with pytest.raises(error, match=message):
        sp.report(**{"fit": poisson()} | arguments)
