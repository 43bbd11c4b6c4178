"""Models are compared on the same observations."""

import numpy as np
import pytest
from scipy import stats

import seqppl as sp
from seqppl.emissions import Autoregressive, Gaussian, PerColumn
from seqppl.models._rows import outcomes

NOISE = np.random.default_rng(0).normal(0, 1000, 100)


def test_white_noise_is_scored_on_the_steps_that_the_highest_order_explains():
    y = np.where(np.arange(100) == 30, np.nan, NOISE)
    models = {"none": sp.HMM(1, Gaussian()), "five": sp.HMM(1, Autoregressive(5))}
    table = sp.checks.compare(models, y[:60], held_out=y[60:], progress=False).to_frame()
    train = np.r_[y[5:30], y[36:60]]
    noise = stats.norm(train.mean(), train.std())
    level = noise.logpdf(train).sum()
    expected = [level, 2 * np.log(len(train)) - 2 * level, noise.logpdf(y[65:]).sum()]
    found = table.loc["none", ["log_likelihood", "bic", "held_out"]].astype(float)
    np.testing.assert_allclose(found, expected, rtol=1e-5)
    assert table["bic"].idxmin() == "none"


def test_every_model_explains_the_same_cells_of_gappy_channels():
    rng = np.random.default_rng(0)
    cells = np.where(rng.random((120, 2)) < 0.05, np.nan, rng.normal(size=(120, 2)))
    data = sp.Sequences(np.split(cells, [2, 50]))
    apart = [PerColumn({0: Autoregressive(order), 1: Gaussian()}) for order in (1, 3)]

    def explained(emissions):
        models = {i: sp.HMM(1, x).matched_to(data) for i, x in enumerate(emissions)}
        own = sp.checks.common_steps(models, data)
        first, *rest = (np.isfinite(outcomes(models[i], own[i])) for i in models)
        assert all((first == other).all() for other in rest)
        return first

    assert (explained(apart)[:, 1] == np.isfinite(cells[:, 1])).all()
    steps = [t for t in (*range(5, 50), *range(53, 120)) if np.isfinite(cells[t - 3 : t + 1]).all()]
    joint = explained([*apart, Gaussian(), Autoregressive(2)])
    assert np.flatnonzero(joint.all(1)).tolist() == np.flatnonzero(joint.any(1)).tolist() == steps


def test_a_model_that_scores_the_lengths_is_not_set_beside_one_that_does_not():
    ending = sp.HMM(1, Gaussian(), final=True)
    with pytest.raises(ValueError, match="final to all the models or to none"):
        sp.checks.compare([ending, sp.HMM(2, Gaussian())], NOISE)
    with pytest.raises(ValueError, match="instead of a share"):
        sp.checks.compare([ending], NOISE, held_out=0.2)
