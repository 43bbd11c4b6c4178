"""A model or a finished fit with its states in another order, or under other names."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import Dirichlet, LogNormal

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson
from tests.fit.cases import COUNTS

RATES = {"emission.rate": LogNormal(np.log([10.0, 20, 40]), np.array([0.05, 0.2, 0.1]))}


def test_a_reordered_model_is_the_one_written_in_that_order():
    moves = np.array([[0.9, 0.1, 0], [0, 0.8, 0.2], [0, 0, 1]])
    model = sp.HMM([*"abc"], Poisson([1, 2, 3]), transition=moves, allowed="left_to_right")
    moved = moves[np.ix_([2, 0, 1], [2, 0, 1])]
    written = sp.HMM(
        [*"cab"], Poisson([3, 1, 2]), initial=[0, 1, 0], transition=moved, allowed=moved > 0
    )
    assert repr(model.reorder([*"cab"])) == repr(model.reorder([2, 0, 1])) == repr(written)
    assert model.rename({"a": "b", "b": "a"}).states == [*"bac"]
    assert model.states == [*"abc"]


@pytest.mark.parametrize(
    ("method", "argument", "message"),
    [
        ("reorder", ["a"], "each state once"),
        ("reorder", ["a", "a"], "different names"),
        ("reorder", ["a", "x"], "no state 'x'"),
        ("reorder", {"a": "b"}, "use rename"),
        ("rename", {"a": "b"}, "different names"),
        ("rename", {"x": "y"}, "no state 'x'"),
        ("rename", ["x", "y", "z"], "each of the 2 states"),
        ("rename", "xy", "list of names"),
    ],
)
def test_a_list_that_does_not_fit_the_states_is_refused(method, argument, message):
    with pytest.raises((TypeError, ValueError), match=message):
        getattr(sp.HMM(["a", "b"], Poisson()), method)(argument)


def test_notes_follow_the_new_names():
    with pytest.warns(UserWarning, match="State 'far' is empty"):
        fit = sp.fit_em(sp.HMM(["near", "far"], Gaussian([0, 1000])), [[0, 0.1, -0.1]], restarts=1)
    text = repr(fit.rename(["far", "near"]).reorder(["near", "far"]).summary())
    assert "State 'near' is empty" in text and "reordered after the fit" in text


@pytest.mark.slow
def test_standard_errors_follow_their_states_with_masks_priors_and_labels(tmp_path):
    labels = np.full(len(COUNTS), None)
    labels[[COUNTS.argmin(), COUNTS.argmax()]] = 0, 2
    fit = sp.fit_em(
        sp.HMM([*"abc"], Poisson([12, 20, 30])),
        sp.Sequences([COUNTS], labels=[labels]),
        fixed={"emission.rate": [False, True, False]},
        priors=RATES | {"transition": Dirichlet(np.arange(2.0, 11).reshape(3, 3))},
    )
    changed = fit.reorder([*"bca"]).rename([*"BCA"])
    sp.save(changed.reorder([*"CAB"]), tmp_path / "fit.seqppl", data=True)
    before = fit.intervals().rename(lambda x: re.sub(r"\[.*", lambda found: found[0].upper(), x))
    for each in (changed, sp.load(tmp_path / "fit.seqppl")):
        after = each.intervals()
        assert_array_equal(after["estimate"], each.summary().to_frame()["value"][after.index])
        assert list(after.index[:3]) == [f"emission.rate[{x}]" for x in each.model.states]
        pd.testing.assert_frame_equal(after, before.loc[after.index])


@pytest.mark.slow
def test_draws_groups_and_the_prior_follow_their_states():
    data = sp.Sequences(np.split(COUNTS[:100], 2), groups=["u", "v"])
    priors = RATES | {"spread.emission.rate": LogNormal(np.log([0.01, 0.1, 0.5]), 0.1)}
    model, order = sp.HMM([*"abc"], Poisson()), [1, 2, 0]
    fit = sp.fit_svi(model, data, priors=priors, pooled="emission.rate", steps=400, draws=50)
    changed = fit.reorder(order).rename([*"BCA"])
    before, after = fit.to_arviz(None, predictive=1), changed.to_arviz(None, predictive=1)
    assert list(after.posterior["state"]) == [*"BCA"]
    for group in ("posterior", "prior"):
        for path in ("emission.rate", "spread.emission.rate", "group.emission.rate"):
            old = before[group][path]
            axis = next(name for name in old.dims if name.endswith("state"))
            assert_allclose(after[group][path], old.isel({axis: order}), rtol=1e-6)
    assert_array_equal(after.log_prior["emission.rate"], before.log_prior["emission.rate"])
    for old, new in ((fit.new_group(), changed.new_group()), (fit.group("v"), changed.group("v"))):
        assert_array_equal(new.samples["emission.rate"], old.samples["emission.rate"][..., order])
    marginals = fit.infer(data).marginals()[1][:, order]
    assert_allclose(changed.infer(data).marginals()[1], marginals, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("make", [sp.CRF, sp.MEMM])
def test_a_tagger_keeps_each_weight_with_its_state(make):
    weight = {"x": {"a": 1, "c": 2}, "y": {"b": 0.5}}
    allowed = np.array([[1, 1, 0], [1, 1, 1], [1, 0, 1]], bool)
    model = make(
        [*"abc"], weight=weight, allowed=allowed, transition=np.arange(9).reshape(3, 3) / 9
    )
    changed, words = model.reorder([*"cab"]), [["x", "y", "x"]]
    pd.testing.assert_frame_equal(changed.weights(), model.weights())
    marginals = model.infer(words).marginals()[0][:, [2, 0, 1]]
    assert_allclose(changed.infer(words).marginals()[0], marginals, atol=1e-6)


def test_a_tagger_refuses_names_that_change_its_legal_transitions():
    model = sp.CRF(["O", "B-X", "I-X"], allowed="BIO")
    assert model.rename(["O", "B-Y", "I-Y"]).states == ["O", "B-Y", "I-Y"]
    with pytest.raises(ValueError, match="BIO"):
        model.rename(["O", "I-X", "B-X"])
