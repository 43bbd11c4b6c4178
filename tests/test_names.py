"""Users' names stay text in pictures and in HTML."""

import io
from html import unescape

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text
from sklearn.linear_model import Ridge

import seqppl as sp
from seqppl.drawing import _adequacy, _fans
from seqppl.graphs import Graph

STATES = [r"_$\low$", "<b>$5 & $6"]
CHANNEL, TIME, INPUT = r"_$\y^$", r"$\t$", r"_$x_$"
MODEL = sp.HMM(
    STATES, sp.emissions.Poisson([2, 9]), initial=[0.5, 0.5], transition=[[0.8, 0.2], [0.2, 0.8]]
)
PATH = np.repeat([0, 1, 0, 1], 10)
FRAME = pd.DataFrame(
    {
        CHANNEL: np.random.default_rng(0).poisson(2 + 7 * PATH),
        TIME: range(40),
        INPUT: np.random.default_rng(1).normal(size=40),
        "label": np.array(STATES)[PATH],
    }
)
DATA = sp.Sequences.from_frame(FRAME, observations=CHANNEL, time=TIME, labels="label")


def shown(axes):
    """The texts as they are drawn. Bad mathematics would raise."""
    figure = np.ravel(axes)[0].figure
    figure.savefig(io.BytesIO(), format="svg")
    texts = [x.get_text() for x in figure.findobj(Text) if x.get_visible()]
    plt.close(figure)
    assert all(x.count("$") == x.count(r"\$") for x in texts if "mathdefault" not in x)
    return "\n".join(texts).replace(r"\$", "$")


def selection():
    data = sp.Sequences.from_frame(FRAME, inputs=INPUT, labels="label")
    return sp.windows.select(data, method="l1", left=1, right=1)


def forecast():
    fans = {CHANNEL: (np.ones(2), np.ones((5, 1)))}
    return _fans.forecast(np.arange(2), np.array([2]), TIME, fans, np.full((3, 2), 0.5), STATES)


def transitions():
    given = {"initial": MODEL.initial, "transition": MODEL.transition}
    model = sp.IOHMM(STATES, MODEL.emission, transition_weight=[[[0], [1]], [[1], [0]]], **given)
    data = sp.Sequences.from_frame(FRAME, observations=CHANNEL, inputs=INPUT)
    return sp.checks.transitions(model, data, INPUT).plot()


PICTURES = {
    "decision": (
        lambda: sp.decide(MODEL.infer(DATA), sp.losses.Hamming()).plot(),
        [*STATES, CHANNEL, TIME],
    ),
    "posterior": (lambda: MODEL.infer(DATA).plot(), [*STATES, TIME]),
    "stationary": (lambda: sp.checks.stationary(MODEL).plot(), STATES),
    "calibration": (lambda: sp.checks.calibration(MODEL.infer(DATA), STATES[0]).plot(), STATES[:1]),
    "selection": (lambda: selection().plot(), [INPUT]),
    "graph": (lambda: Graph([(0, 1, *STATES)]).plot(), STATES),
    "forecast": (forecast, [*STATES, CHANNEL, TIME]),
    "residuals": (
        lambda: _adequacy.residuals(None, STATES, np.eye(2), np.eye(2), np.ones(2)),
        STATES,
    ),
    "predictive": (lambda: _adequacy.predictive(None, CHANNEL, np.eye(2), np.eye(2)), [CHANNEL]),
    "comparison": (lambda: _adequacy.criteria(None, "model", STATES, {"AIC": np.ones(2)}), STATES),
    "emissions": (lambda: sp.checks.emission_fit(MODEL, DATA).plot(), [*STATES, CHANNEL]),
    "transitions": (transitions, [" → ".join(STATES), INPUT]),
    "dynamics": (lambda: sp.dynamics(MODEL).probabilities(range(3)).plot(), STATES),
    "prevalence": (lambda: sp.checks.prevalence(MODEL, DATA).plot(), STATES),
}


@pytest.mark.parametrize(("draw", "names"), PICTURES.values(), ids=PICTURES)
def test_names_are_drawn_as_they_are_written(draw, names):
    text = shown(draw())
    assert all(name in text for name in names)


def test_a_legend_keeps_the_labels_that_the_axes_had():
    ax = plt.subplots()[1]
    ax.plot([1], [0], label="mine")
    texts = sp.checks.dwell_times(MODEL).plot(ax).get_legend().get_texts()
    assert [x.get_text().replace(r"\$", "$") for x in texts] == ["mine", *STATES]
    plt.close(ax.figure)


def test_html_shows_markup_as_text():
    summary = sp.fit_em(sp.HMM(STATES, sp.emissions.Poisson()), DATA, progress=False).summary()
    window = sp.windows.SlidingWindow(Ridge(), columns=STATES[1:])
    for shows in summary, sp.checks.stationary(MODEL), window:
        assert "<b>$" not in (html := shows._repr_html_()) and STATES[1] in unescape(html)
    assert "mathjax_ignore" in sp.checks.stationary(MODEL)._repr_html_()
