"""Maps, plots of a sequence by its id, and histograms of skewed data."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import seqppl as sp
from seqppl.checks._bins import bins_for
from seqppl.drawing._regimes import colour
from seqppl.movement import plot_map, steps_and_angles
from tests.marks import thorough

MODEL = sp.HMM(
    ["slow", "fast"],
    sp.emissions.Gaussian([1, 10], 1),
    initial=[0.5, 0.5],
    transition=[[0.5, 0.5], [0.5, 0.5]],
)
PLACES = {"id": [1] * 4 + [0] * 3, "t": [0, 1, 2, 4, 0, 1, 2], "x": [0, 1, 11, 20, 5, 15, 16]}
FRAME = steps_and_angles(pd.DataFrame(PLACES).assign(y=0), by="id", time="t")


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    plt.close("all")


def read(frame, by="id"):
    return sp.Sequences.from_frame(frame, observations="step", by=by, time="t")


def segments(ax, shade, style="-"):
    """The x at both ends of each step that is drawn so."""
    (line,) = (x for x in ax.lines if x.get_color() == shade and x.get_linestyle() == style)
    return sorted(line.get_xdata().reshape(-1, 3)[:, :2].tolist())


def test_a_map_colours_each_step_by_its_state_however_the_rows_are_listed():
    posterior = MODEL.infer(read(FRAME))
    ax = plot_map(FRAME.sample(frac=1, random_state=0), posterior)
    assert segments(ax, colour(0)) == [[0, 1], [15, 16]]
    assert segments(ax, colour(1)) == [[1, 11], [5, 15]]
    assert segments(ax, "0.5", ":") == [[11, 20]] and ax.get_aspect() == 1
    assert segments(plot_map(FRAME, posterior, id=0), colour(1)) == [[5, 15]]
    assert segments(plot_map(FRAME, by="id", time="t"), colour(1)) == [[5, 15], [15, 16]]
    with pytest.raises(ValueError, match="The frame has no row for sequence 1, step 0"):
        plot_map(FRAME[::-1].reset_index(drop=True), posterior)


def test_a_map_in_degrees_is_to_scale_across_the_antimeridian_and_at_a_pole():
    ax = plot_map(pd.DataFrame({"lon": [179, -179], "lat": [59, 61]}), x="lon", y="lat")
    assert segments(ax, colour(0)) == [[179, 181]]
    assert_allclose(ax.get_aspect(), 2)
    assert ax.xaxis.get_major_formatter()(181) == "179°W"
    ax = plot_map(pd.DataFrame({"x": [90, -90], "y": [89, 88]}), degrees=True)
    assert_allclose(segments(ax, colour(0)), [[1, -2]])


@pytest.mark.parametrize("kind", ["marginals", "states", "decision", thorough("forecast")])
def test_a_plot_takes_a_position_or_an_id(kind):
    posterior = MODEL.infer(data := read(FRAME))
    plot = {
        "marginals": lambda: posterior.plot,
        "states": lambda: posterior.plot_states,
        "decision": lambda: sp.decide(posterior, sp.losses.Hamming()).plot,
        "forecast": lambda: sp.forecast(MODEL, data, 1).plot,
    }[kind]()
    by_position, by_id = np.ravel(plot(0))[0], np.ravel(plot(id=0))[0]
    assert (by_position.get_title("right"), by_id.get_title("right")) == ("id = 1", "id = 0")
    assert by_position.get_xlim()[1] > by_id.get_xlim()[1] + 1.5


def test_ids_may_be_text_or_several_columns_and_errors_list_them():
    named = FRAME.assign(name=FRAME["id"].map({0: "$b$", 1: "a"}), id=FRAME["id"] + 7)
    posterior, pairs = MODEL.infer(read(named, "name")), MODEL.infer(read(named, ["name", "id"]))
    assert posterior.plot("$b$").get_title("right") == r"name = \$b\$"
    assert pairs.span_probability("fast", 0, 1, id=("$b$", 7)) > 0.99
    assert pairs.span_probability("fast", 0, 1, sequence=("a", 8)) < 0.01
    with pytest.raises(ValueError, match=r"No sequence has the id 'c'. The ids are 'a', '\$b"):
        posterior.plot("c")
    with pytest.raises(ValueError, match=r"below 2, got 8\. .* give id=8"):
        MODEL.infer(read(named)).plot(8)
    with pytest.raises(TypeError, match="not both"):
        posterior.plot(1, id="a")


def skewed(kind, size, seed):
    rng = np.random.default_rng(seed)
    lengths = rng.lognormal(0, 2, size)
    return {
        "lengths": lengths * (rng.random(size) < 0.7),
        "counts": np.floor(10 * lengths),
        "outliers": 1000 + rng.standard_cauchy(size),
        "even": rng.gamma(2, size=size),
    }[kind]


@pytest.mark.parametrize(
    ("kind", "chosen"),
    [
        ("lengths", (True, True, False)),
        ("counts", (True, True, False)),
        ("outliers", (False, False, True)),
        ("even", (False, False, False)),
    ],
)
def test_bins_hold_every_value_and_none_holds_most(kind, chosen):
    values = skewed(kind, 1000, 0)
    bins = bins_for(values, skewed(kind, 10_000, 1), 40, None)
    counts = bins.counts(values)
    assert bins[1:] == chosen and counts.sum() == 1000 and counts[bins.zeros :].max() < 400
    assert not bins.zeros or counts[0] == (values == 0).sum()


def test_a_histogram_of_steps_with_zeros_expects_what_the_density_says():
    family = sp.emissions.ZeroInflated(sp.emissions.LogNormal(0, 2), zero=0.3)
    model = sp.HMM(1, family, initial=[1], transition=[[1]])
    report = sp.checks.emission_fit(model, steps := skewed("lengths", 400, 0))
    frame = report.to_frame()
    logs = np.log(frame.index[1:].to_numpy())
    half = (logs[1] - logs[0]) / 2
    mass = stats.norm.cdf(logs + half, 0, 2) - stats.norm.cdf(logs - half, 0, 2)
    assert_allclose(frame["expected"], 400 * np.append(0.3, 0.7 * mass), atol=1.5)
    ax = report.plot()
    assert ax.get_xscale() == "log" and ax.get_xticklabels()[0].get_text() == "0"
    assert_array_equal(sorted(x.get_height() for x in ax.patches), np.sort(frame["observed"]))
    even = sp.checks.emission_fit(model, steps, scale="linear").to_frame()
    assert_allclose(np.diff(even.index[1:], 2), 0, atol=1e-9)
