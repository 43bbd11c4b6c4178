"""Names, frames, pictures and mistakes."""

import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl.losses import (
    Blend,
    ChangeTime,
    CostMatrix,
    Custom,
    Events,
    FScore,
    Hamming,
    Hyphenation,
    Pairwise,
    WholeSequence,
)

MODEL = sp.HMM(
    ["dry", "wet"],
    sp.emissions.Gaussian([0, 4], 1),
    initial=[0.5, 0.5],
    transition=[[0.8, 0.2], [0.2, 0.8]],
)
FRAME = pd.DataFrame(
    {
        "site": list("aaaaabb"),
        "day": pd.date_range("2024-03-01", periods=7),
        "rain": [0, -1, 2, 5, 4, 0, -1],
    }
)
DATA = sp.Sequences.from_frame(FRAME, observations="rain", by="site", time="day")
EVERY_LOSS = [
    Hamming(),
    CostMatrix([[0, 4], [1, 0]]),
    WholeSequence(),
    Blend(0.5),
    Pairwise(),
    ChangeTime("wet", 1, 2),
    Events("wet", miss=2, false_alarm=1, tolerance=1, timing=0.5),
    Hyphenation("wet"),
    FScore("wet"),
    FScore("wet", over="spans"),
    Custom(lambda a, z: (a != z).sum()),
]


@pytest.fixture
def posterior():
    return MODEL.infer(DATA)


def test_costs_by_name_in_any_order_and_form(posterior):
    named = {"wet": {"wet": 0, "dry": 3}, "ask": {"dry": 1, "wet": 1}, "dry": {"wet": 9, "dry": 0}}
    array = CostMatrix([[0, 9], [3, 0], [1, 1]], actions=["dry", "wet", "ask"])
    for loss in (CostMatrix(named), CostMatrix(pd.DataFrame(named).T), array):
        decision = sp.decide(posterior, loss)
        assert decision.actions[0].tolist() == ["dry", "dry", "ask", "wet", "wet"]
        assert loss(["dry", "ask", "wet"], ["wet", "wet", "dry"], posterior.states) == 13
    assert CostMatrix(named)(["dry"], ["wet"]) == 9
    unnamed = CostMatrix([[0, 9], [3, 0], [1, 1]])
    (action, _) = sp.decide(posterior, unnamed).actions
    assert action.tolist() == ["dry", "dry", 2, "wet", "wet"]
    assert unnamed(action, ["wet"] * 5, posterior.states) == 19


def test_frames_are_on_the_users_ids_and_times(posterior):
    steps = sp.decide(posterior, Hamming()).to_frame()
    assert steps.columns.tolist() == ["site", "day", "action", "expected_cost"]
    assert steps["day"].tolist() == FRAME["day"].tolist()
    change = sp.decide(posterior, ChangeTime("wet", 9, 1)).to_frame()
    assert change[["site", "action", "never"]].to_numpy().tolist() == [
        ["a", 3, False],
        ["b", 2, True],
    ]
    assert change["day"][0] == FRAME["day"][3] and pd.isna(change["day"][1])
    events = sp.decide(posterior, Events("wet", miss=1, false_alarm=1, tolerance=1)).to_frame()
    assert (
        events["site"].tolist() == ["a"] and events["day"][0] == FRAME["day"][events["action"][0]]
    )


@pytest.mark.parametrize("loss", EVERY_LOSS, ids=repr)
@pytest.mark.slow
def test_every_loss_obeys_labels_draws_itself_and_takes_empty_data(loss):
    truth = ["dry", "wet", "wet", "dry", "wet"]
    known = MODEL.infer(sp.Sequences([FRAME["rain"][:5]], labels=[truth]), clamp=True)
    decision = sp.decide(known, loss)
    assert decision.expected_cost[0] == pytest.approx(0, abs=1e-4)
    assert loss(decision.actions[0], truth, known.states) == 0
    axes = decision.plot()
    assert axes[0].lines[0].get_ydata().tolist() == FRAME["rain"][:5].tolist()
    axes[0].figure.canvas.draw()
    plt.close("all")
    assert sp.decide(MODEL.infer([[], []]), loss).expected_cost.tolist() == [0, 0]
    assert sp.decide(MODEL.infer([]), loss).to_frame().empty


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: CostMatrix([[0, np.nan], [1, 0]]), r"costs\[0\]\[1\] is NaN|costs\[0, 1\] is NaN"),
        (lambda: CostMatrix([[0, 1], [np.inf, 0]]), "must be finite"),
        (lambda: CostMatrix([0, 1]), r"shape \(2,\)"),
        (lambda: CostMatrix([[0, 1], [1]]), "rows of equal length"),
        (lambda: CostMatrix(1 - np.eye(3)), r"must have shape \(2 or more, 2\)"),
        (lambda: CostMatrix(np.ones((5, 2, 2))), "5 steps, but sequence 1 has 2"),
        (lambda: CostMatrix({"go": {"dry": 0, "damp": 1}}), "no state 'damp'"),
        (lambda: CostMatrix({"go": {"dry": 0}}), "nothing about the true state 'wet'"),
        (lambda: CostMatrix({"go": {"dry": 0}, "stay": {"wet": 1}}), "no cost for the true state"),
        (
            lambda: CostMatrix(pd.DataFrame({"go": {"dry": 0, "wet": 1}})),
            "in a frame, it is the row",
        ),
        (lambda: ChangeTime("damp", 1, 1), "no state 'damp'"),
        (lambda: ChangeTime("wet", np.nan, 1), "early is NaN"),
        (lambda: ChangeTime("wet", 1, -1), "late is a cost"),
        (lambda: ChangeTime("wet", 1), "both early and late"),
        (lambda: ChangeTime("wet", costs=np.ones((5, 5))), r"shape \(6, 6\)"),
        (lambda: Events("wet", miss=np.nan, false_alarm=1), "miss is NaN"),
        (lambda: Events("wet", miss=1, false_alarm=1, tolerance=0.5), "whole number"),
        (lambda: Pairwise(costs=np.ones((2, 2))), r"shape \(2, 2, 2, 2\)"),
        (lambda: Blend(2), "from 0 to 1"),
        (lambda: Hyphenation("-"), "no state '-'"),
        (lambda: FScore(["dry", "wet"]), "needs another state"),
        (lambda: Custom(lambda a, z: a != z), "one number"),
        (lambda: Custom(lambda a, z: 1 if a[0] else 0), "JAX function"),
        (lambda: Custom(lambda a, z: jnp.sum(a * z) / a.sum()), "NaN or infinity"),
        (lambda: Hamming, "such as Hamming"),
    ],
)
def test_bad_costs_say_what_is_wrong(posterior, make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.decide(posterior, make())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: CostMatrix([[0, 1], [1, 0]])(["dry"], ["wet"]), "Pass states"),
        (lambda: ChangeTime(1, 1, 1)(0, ["dry", "wet"]), "Pass states"),
        (lambda: Hamming()([0, 1], ["dry", "wet"]), "Pass states"),
        (lambda: Hamming()([0, 1], [0]), "2 steps, but true_path has 1"),
        (lambda: Hamming()([0, 1], [0, None]), "null at step 1"),
        (lambda: ChangeTime(1, 1, 1)(3, [0, 1]), "from 0 to 2"),
        (lambda: Events(1, miss=1, false_alarm=1)([2], [0, 1]), "from 0 to 1"),
    ],
)
def test_bad_paths_say_what_is_wrong(call, message):
    with pytest.raises(ValueError, match=message):
        call()
