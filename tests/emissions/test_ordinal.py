"""Where an Ordinal's levels come from, and its fit beside statsmodels'."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import seqppl as sp
from seqppl import emissions as em

LEVELS = ["none", "mild", "bad", "awful"]
PAIN = pd.Series(pd.Categorical(["bad", "none", None, "mild"], LEVELS, ordered=True), name="pain")


def one_state(emission):
    return sp.HMM(1, emission, initial=[1], transition=[[1]])


def test_the_levels_are_those_of_an_ordered_categorical_in_its_order():
    frame, blank = PAIN.to_frame().assign(age=1.0, day=[0, 1, 2, 4]), em.Ordinal()
    dated = sp.Sequences.from_frame(frame, observations="pain", time="day")
    for data in (sp.Sequences(PAIN), sp.Sequences([frame[["pain"]]] * 2), dated):
        assert blank.adapted_to(2, data).levels == tuple(LEVELS)
    both = em.PerColumn({"pain": blank, "age": em.Gaussian()})
    data = sp.Sequences.from_frame(frame, observations=["age", "pain"])
    assert both.adapted_to(2, data)["pain"].levels == tuple(LEVELS)
    assert blank.adapted_to(2, sp.Sequences([[10, 2, 5]])).levels == (2, 5, 10)
    assert blank.adapted_to(2, sp.Sequences([["10", "2", "5"]])).levels == ("2", "5", "10")
    shares = np.diff([0, *expit(np.array([0, 1, 3]) - 0.5), 1])
    found = one_state(em.Ordinal(0.5, [1, 2])).log_likelihood(PAIN)
    assert_allclose(found, np.log(shares[:3]).sum(), rtol=1e-5)


@pytest.mark.parametrize(
    ("family", "values", "message"),
    [
        (em.Ordinal(), PAIN.astype(object), "order of 'bad', 'mild', 'none' is not known"),
        (em.Ordinal(), PAIN.cat.as_unordered(), "is not known"),
        (em.Ordinal(levels=LEVELS[1:]), PAIN, "'none' at sequence 0, step 1 is not one of"),
        (em.Ordinal(gaps=[1]), PAIN, "for 3 levels, but the data has 4"),
        (em.Ordinal(), [[0, 1]], "needs from 3"),
    ],
)
def test_levels_that_are_unknown_are_refused(family, values, message):
    with pytest.raises(ValueError, match=message):
        sp.fit_em(sp.HMM(2, family), values)


@pytest.mark.thorough
def test_levels_that_the_data_lacks_stay_possible():
    model = one_state(em.Ordinal(levels=range(6), link="probit"))
    fit = sp.fit_gradient(model, [[1, 2, 4, 4, 2, 1, 2, 4] * 3], restarts=1)
    assert_allclose(fit.log_likelihood, 6 * np.log(1 / 4) + 18 * np.log(3 / 8), atol=0.01)
    assert -120 < fit.model.log_likelihood([[0, 3, 5]]) < -20


@pytest.mark.thorough
@pytest.mark.parametrize("link", ["logit", "probit"])
def test_a_regression_has_statsmodels_estimates(link):
    ordinal_model = pytest.importorskip("statsmodels.miscmodels.ordinal_model")
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"dose": rng.normal(3, 1, 500)})
    latent = frame["dose"] + rng.logistic(size=500)
    frame["pain"] = pd.cut(latent, [-np.inf, 1, 3.5, 4, np.inf], labels=LEVELS)
    peer = ordinal_model.OrderedModel(frame["pain"], frame[["dose"]], distr=link)
    best = peer.fit(method="bfgs", disp=False)
    data = sp.Sequences.from_frame(frame, observations="pain", inputs="dose")
    fit = sp.fit_gradient(one_state(em.Regression(em.Ordinal(link=link))), data, restarts=1)
    found, cuts = fit.model.emission, peer.transform_threshold_params(best.params)[1:-1]
    assert_allclose([fit.log_likelihood, fit.aic], [best.llf, best.aic], rtol=1e-5)
    assert_allclose(found.family.cutpoints - found.intercept, cuts, atol=0.01)
    error = fit.intervals(data=data).loc["emission.weight[0, dose]"].iloc[:2].astype(float)
    assert_allclose(error, [best.params["dose"], best.bse["dose"]], rtol=0.01)
