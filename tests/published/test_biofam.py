"""Family life courses from the Swiss Household Panel, with the fits that seqHMM publishes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import softmax

import seqppl as sp
from seqppl.emissions import Categorical, PerColumn

pytestmark = pytest.mark.corpus

CHANNELS = ["married", "children", "left"]


@pytest.fixture
def biofam(reference_data):
    frame = pd.read_csv(reference_data / "published" / "biofam.csv.gz")
    frame["cohort"] = pd.cut(frame["birthyr"], [0, 1935, 1945, 2000], labels=[*"abc"]).astype(str)
    return sp.Sequences.from_frame(
        frame, observations=CHANNELS, inputs=["sex", "cohort"], by="id", time="age"
    )


def published(folder, model, cluster):
    rows = pd.read_csv(folder / "published" / "biofam_estimates.csv")
    rows = rows[(rows["model"] == model) & (rows["cluster"] == cluster)]
    tables = {
        part: own.pivot(index="state", columns="to", values="value").fillna(0)
        for part, own in rows.groupby("part")
    }
    emission = PerColumn(
        {x: Categorical(tables[x].to_numpy(), symbols=list(tables[x])) for x in CHANNELS}
    )
    initial, transition = tables["initial"].to_numpy()[:, 0], tables["transition"].to_numpy()
    return sp.HMM(len(initial), emission, initial=initial, transition=transition)


def life_course(states):
    emission = PerColumn({name: Categorical() for name in CHANNELS})
    return sp.HMM(states, emission, allowed=np.triu(np.ones((states, states), bool)))


def bic(log_likelihood, parameters):
    return parameters * np.log(32_000) - 2 * log_likelihood


def test_the_published_values(reference_data, biofam):
    single = published(reference_data, "single", 1).log_likelihood(biofam)
    assert_allclose([single, bic(single, 34)], [-14245.0023, 28842.7], atol=0.01)
    model = sp.MixtureOf(
        [published(reference_data, "mixture", cluster) for cluster in (1, 2)],
        inputs=["sex", "cohort"],
        membership=softmax([0, -1.209148]),
        membership_weight=[[0, 0, 0], [0.212969, -0.785176, -1.237616]],
    )
    mixture = model.log_likelihood(biofam)
    assert_allclose([mixture, bic(mixture, 63)], [-12969.5675, 26592.66], atol=0.01)
    assert (sp.membership(model, biofam).likeliest == "A").sum() == 1753


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.parametrize(
    ("model", "least", "parameters"),
    [
        pytest.param(
            sp.MixtureOf([life_course(5), life_course(4)], inputs=True), -12969.57, 63, id="mixture"
        ),
        pytest.param(life_course(5), -14245.01, 34, id="single"),
    ],
)
def test_default_starts_do_as_well(biofam, model, least, parameters):
    fit = sp.fit_em(model, biofam)
    assert fit.log_likelihood > least
    assert_allclose(fit.bic, bic(fit.log_likelihood, parameters))
