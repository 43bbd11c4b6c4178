import jax.numpy as jnp
import numpy as np
import pytest

import seqppl as sp
from seqppl import checks, losses

MODEL = sp.HMM(
    ["off", "on"],
    sp.emissions.Gaussian([0, 1.3], 1),
    initial=[0.8, 0.2],
    transition=[[0.85, 0.15], [0.3, 0.7]],
)
DATA = MODEL.simulate(12, 300, seed=1)


def asymmetric(miss, false_alarm):
    return losses.CostMatrix([[0, miss], [false_alarm, 0]])


@pytest.fixture(scope="module")
def posterior():
    return MODEL.infer(DATA)


@pytest.mark.parametrize(
    "loss",
    [
        asymmetric(6, 1),
        losses.CostMatrix({"wait": [0, 5], "act": [2, 0], "ask": [0.8, 0.8]}),
        losses.CostMatrix(
            [(1 + i % 3) * np.tile([[0, 4], [1, 0]], (12, 1, 1)) for i in range(300)]
        ),
        losses.WholeSequence(),
        losses.Blend(0.8),
        losses.Pairwise(3, 1),
        losses.ChangeTime("on", 1, 5),
        losses.Events("on", miss=4, false_alarm=1, tolerance=2, timing=0.3),
        losses.Hyphenation("on"),
        losses.FScore("on"),
        losses.FScore("on", over="spans", samples=500),
        losses.Custom(lambda a, z: jnp.abs(a.sum() - z.sum()) + 0.1 * (a != z).sum(), samples=200),
    ],
    ids=lambda loss: type(loss).__name__,
)
@pytest.mark.slow
def test_on_the_models_own_data_realised_cost_matches_expected(posterior, loss):
    ours, viterbi, constant = checks.judge(posterior, loss).to_frame().itertuples()
    assert ours.realised == pytest.approx(ours.expected, abs=3.5 * ours.standard_error)
    assert ours.realised <= min(viterbi.realised, constant.realised) + ours.standard_error


def test_judge_and_trade_off_count_the_errors(posterior):
    truth, viterbi = (np.array(paths) == "on" for paths in (DATA.labels, posterior.best_path()))
    chances = np.array(posterior.marginals())[..., 1]
    report = checks.trade_off(posterior, asymmetric, [0.25, 1, 4])
    for ratio, row in report.to_frame().iterrows():
        on = chances > 1 / (1 + ratio)
        assert (row["miss"], row["false_alarm"]) == ((truth & ~on).sum(), (on & ~truth).sum())
        assert row["Viterbi"] == ratio * (truth & ~viterbi).sum() + (viterbi & ~truth).sum()
    judged = checks.judge(posterior, asymmetric(4, 1))
    totals = [row["realised"], row["Viterbi"], min(4 * truth.sum(), (~truth).sum())]
    assert judged.to_frame()["realised"].tolist() == totals
    assert [bar.get_width() for bar in judged.plot().patches] == totals
    assert report.plot().lines[0].get_xdata().tolist() == report.to_frame()["miss"].tolist()


def test_calibration_tells_the_true_model_from_an_overconfident_one(posterior):
    data = MODEL.simulate(12, 5000)

    def worst(model):
        table = checks.calibration(model.infer(data), "on", bins=5).to_frame()
        assert table["count"].sum() == 60_000
        return (table["predicted"] - table["observed"]).abs().max()

    sharp = sp.HMM(
        MODEL.states,
        sp.emissions.Gaussian([0, 1.3], 0.5),
        initial=MODEL.initial,
        transition=MODEL.transition,
    )
    assert worst(MODEL) < 0.03 < 0.15 < worst(sharp)
    assert len(checks.calibration(posterior).plot().lines[1].get_xdata()) == 10


def test_missing_or_leaked_labels_are_reported():
    with pytest.raises(ValueError, match="have labels"):
        checks.judge(MODEL.infer([[0.0]]), losses.Hamming())
    partial = sp.Sequences([[0.0, 1.0]], labels=[["on", None]])
    with pytest.raises(ValueError, match="sequence 0, step 1 is unknown"):
        checks.judge(MODEL.infer(partial), losses.WholeSequence())
    with pytest.warns(UserWarning, match="clamped"):
        assert (
            checks.calibration(MODEL.infer(partial, clamp=True), "on").to_frame()["count"].sum()
            == 1
        )
