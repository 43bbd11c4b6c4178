"""What a `BayesianFit` makes of its draws."""

import warnings

import arviz as az
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import seqppl as sp
from seqppl.emissions import Gaussian
from tests.enumeration import Paths
from tests.fit.cases import short_nuts
from tests.models.cases import enumerated

ROWS = [np.array([0.1, -0.4, np.nan, 3.2, 2.5, 0.4]), np.array([2.8]), np.array([0.3, 3.5, 2.9])]
LABELS = [[None, None, None, 1, None, None], [None], [None, 1, None]]
STATES = ["<b>off", "on"]
DATA = sp.Sequences(ROWS, labels=LABELS)
SEEN = [(i, t) for i, rows in enumerate(ROWS) for t in np.flatnonzero(~np.isnan(rows))]


def sampled(**settings):
    model = sp.HMM(STATES, Gaussian([0, 3], 1), final=True)
    fixed = {"emission.mean": [True, False], "emission.scale": True}
    return short_nuts(model, DATA, fixed=fixed, **settings)


@pytest.fixture(scope="module")
def fit():
    return sampled()


def draw_of(fit, chain, draw):
    x = {path: draws[chain, draw].astype(float) for path, draws in fit.samples.items()}
    emission = Gaussian(x["emission.mean"], x["emission.scale"])
    return sp.HMM(2, emission, initial=x["initial"], transition=x["transition"], final=x["final"])


def pointwise(fit, form):
    (values,) = fit.to_arviz(form).log_likelihood.data_vars.values()
    return values.values[1, 7]


@pytest.mark.slow
def test_fixed_entries_stay_and_the_others_move(fit):
    samples = fit.samples
    assert_array_equal(samples["emission.mean"][..., 0], 0)
    assert_array_equal(samples["emission.scale"], 1)
    assert samples["emission.mean"][..., 1].std() > 0.3
    assert_allclose(samples["transition"].sum(-1) + samples["final"], 1, rtol=1e-5)


@pytest.mark.slow
def test_a_seed_repeats(fit):
    assert_array_equal(sampled().samples["final"], fit.samples["final"])
    assert (sampled(seed=1).samples["final"] != fit.samples["final"]).all()


@pytest.mark.parametrize("reweight", [False, True])
def test_infer_averages_over_the_draws(fit, reweight):
    parts = [enumerated(draw_of(fit, *divmod(i, 500)), ROWS[0]) for i in range(0, 1000, 125)]
    ours = fit.infer(DATA, reweight=reweight, draws=8).marginals()[0]
    assert_allclose(ours, Paths.mixture(parts, reweight).marginals(), atol=1e-5)


def test_log_likelihood_by_sequence(fit):
    expected = [enumerated(draw_of(fit, 1, 7), *x).log_z for x in zip(ROWS, LABELS, strict=True)]
    assert_allclose(pointwise(fit, "sequence"), expected, rtol=1e-5)


def test_log_likelihood_of_each_step_given_the_others(fit):
    model, expected = draw_of(fit, 1, 7), []
    for i, t in SEEN:
        without = np.where(np.arange(len(ROWS[i])) == t, np.nan, ROWS[i])
        expected.append(
            np.subtract(*(enumerated(model, y, LABELS[i]).log_z for y in (ROWS[i], without)))
        )
    assert_allclose(pointwise(fit, "leave_one_out"), expected, atol=1e-5)


def test_log_likelihood_of_each_step_given_its_past(fit):
    model = draw_of(fit, 1, 7)

    def so_far(i, steps):
        if not steps:
            return 0
        paths = enumerated(model, ROWS[i][:steps], LABELS[i][:steps])
        return np.logaddexp.reduce(paths.scores - np.log(model.final)[paths.paths[:, -1]])

    expected = [so_far(i, t + 1) - so_far(i, t) for i, t in SEEN]
    assert_allclose(pointwise(fit, "one_step_ahead"), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("form", "points"), [("leave_one_out", 9), ("one_step_ahead", 9), ("sequence", 3)]
)
def test_arviz_computes_loo(fit, form, points):
    with warnings.catch_warnings(
        action="ignore", category=UserWarning
    ):  # So few points weigh much.
        loo = az.loo(fit.to_arviz(form), pointwise=True)
    assert loo.pareto_k.size == points


def test_arviz_has_named_dimensions(fit):
    data = fit.to_arviz()
    assert data.posterior["transition"].dims == ("chain", "draw", "state", "next_state")
    assert data.posterior["state"].values.tolist() == STATES
    assert data.sample_stats["diverging"].shape == (2, 500)
    assert_allclose(data.observed_data["observation"], [ROWS[i][t] for i, t in SEEN])
    theirs = az.summary(data, var_names=["transition"], round_to=6)["mean"]
    assert_allclose(theirs, fit.summary().to_frame()["mean"][theirs.index], atol=1e-5)
    with pytest.raises(ValueError, match="'leave_one_out'"):
        fit.to_arviz("loo")


def test_summary(fit):
    summary = fit.summary()
    assert "NUTS, 2 chains of 500 draws, 0 divergences" in str(summary)
    assert "nan" not in str(summary).lower()
    assert "final[&lt;b&gt;off]" in summary._repr_html_()
    assert "2 chains of 500 draws, R-hat at most 1.0" in repr(fit)


def test_too_few_draws_are_reported():
    for draws in (1, 3, 12):
        with pytest.warns(UserWarning, match="more draws"):
            assert "more draws" in str(sampled(draws=draws).summary())
