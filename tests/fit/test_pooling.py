"""Parameters that vary by group. Most tests take draws from the prior, which need no sampler."""

import pickle

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import HalfNormal, LogNormal, Normal
from scipy import stats

import seqppl as sp
from seqppl import losses
from seqppl.data._packing import Layout
from seqppl.emissions import Gaussian, Poisson
from seqppl.fit.bayes._task import BayesianTask
from seqppl.parameters._paths import values_of
from tests.enumeration import Paths
from tests.fit.cases import STICKY, short_nuts
from tests.models.cases import enumerated
from tests.models.families import CASES

ROWS = [[0.1, np.nan, 3.2, 2.5, 0.4], [2.8], [0.3, 3.5, 2.9], [], [1.0, 1.9, 0.2, 4.0, 3.0, 3.1]]
ROWS = [np.array(rows) for rows in ROWS]
GROUPS = ["b", "a", "b", "c", "c"]
DATA = sp.Sequences(ROWS, groups=GROUPS)
MODEL = sp.HMM(["off", "on"], Gaussian(), final=True)
POOLED = ["emission.mean", "emission.scale", "transition", "initial"]
PRIORS = {"emission.mean": Normal(np.array([0.0, 3.0]), 0.5), "emission.scale": LogNormal(0, 0.2)}


@pytest.fixture(scope="module")
def fit():
    return sp.sample_prior(MODEL, DATA, priors=PRIORS, pooled=POOLED, draws=2000)


def model_of(values):
    emission = Gaussian(values["emission.mean"], values["emission.scale"])
    return sp.HMM(
        2, emission, **{path: values[path] for path in ("initial", "transition", "final")}
    )


def own(values, group):
    return {p[6:]: x["abc".index(group)] for p, x in values.items() if p.startswith("group.")}


def test_each_lane_holds_one_group():
    rng = np.random.default_rng(0)
    lengths, groups = rng.integers(0, 40, 200), rng.integers(0, 7, 200)
    layout = Layout(lengths, groups=groups)
    packed = np.asarray(layout.pack(groups[layout.sequence], -1))
    assert ((packed == layout.lane_groups) | (packed == -1)).all()
    assert_array_equal(
        layout.unpack(layout.pack(np.arange(layout.size), 0)), np.arange(layout.size)
    )
    assert layout.cells < 1.6 * layout.size


def test_the_density_is_each_groups_likelihood_times_a_non_centred_prior():
    model = sp.HMM(2, Gaussian(scale=1), initial=[0.5, 0.5], transition=STICKY)
    priors = {"emission.mean": Normal(1, 2), "spread.emission.mean": HalfNormal(0.7)}
    fixed = ["initial", "transition", "emission.scale"]
    target, gaps = BayesianTask(model, DATA, fixed, priors, "emission.mean", 0).first_target, []
    log_density, values = jax.jit(target.log_density), jax.jit(target.values)
    for u in np.random.default_rng(0).normal(size=(4, target.size)):
        x = jax.device_get(values(u))
        mean, spread, each = (x[kind + "emission.mean"] for kind in ("", "spread.", "group."))
        expected = stats.norm.logpdf(mean, 1, 2) + stats.halfnorm.logpdf(spread, 0, 0.7)
        expected = (expected + np.log(spread)).sum() + stats.norm.logpdf(
            (each - mean) / spread
        ).sum()
        for rows, group in zip(ROWS, GROUPS, strict=True):
            emission = Gaussian(each["abc".index(group)], 1)
            plain = sp.HMM(2, emission, initial=[0.5, 0.5], transition=STICKY)
            expected += enumerated(plain, rows).log_z if len(rows) else 0
        gaps.append(log_density(u) - expected)
    assert_allclose(gaps, gaps[0], atol=1e-3)


def test_each_sequence_is_inferred_with_its_groups_values(fit):
    posterior = fit.infer(DATA, draws=4)
    draws = [{path: x[0, i] for path, x in fit.samples.items()} for i in range(0, 2000, 500)]
    marginals, samples = posterior.marginals(), posterior.sample(2000)
    for i in (0, 1, 2, 4):
        true = Paths.mixture([enumerated(model_of(own(x, GROUPS[i])), ROWS[i]) for x in draws])
        assert_allclose(marginals[i], true.marginals(), atol=1e-5)
        true.assert_sampled((samples[i] == "on").astype(int))


def test_groups_are_sampled_independently(fit):
    data = sp.Sequences([np.full(8, np.nan)] * 2, groups=["a", "b"])
    first, second = (x[:, 4] == "on" for x in fit.infer(data, draws=1).sample(4000))
    assert 0.02 < first.mean() < 0.98
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.06


def test_values_scatter_by_their_spread_in_known_and_new_groups(fit):
    x = {path: draws[0] for path, draws in fit.samples.items()}

    def odds(p):
        return np.log(p[:, 1] / p[:, 0])

    for one in (fit.group("b"), fit.new_group()):
        y = {path: draws[0] for path, draws in one.samples.items()}
        assert_allclose(y["transition"].sum(2) + y["final"], 1, rtol=1e-5)
        for z in (
            (y["emission.mean"] - x["emission.mean"]) / x["spread.emission.mean"],
            np.log(y["emission.scale"] / x["emission.scale"]) / x["spread.emission.scale"],
            (odds(y["initial"]) - odds(x["initial"])) / x["spread.initial"] / np.sqrt(2),
        ):
            assert stats.kstest(z.ravel(), "norm").pvalue > 1e-3


def test_a_new_groups_data_moves_its_draws_as_bayes_rule_says():
    model = sp.HMM(1, Gaussian(0, 1), initial=[1], transition=[[1]])
    priors = {"emission.mean": Normal(0, 1), "spread.emission.mean": LogNormal(0, 1e-3)}
    prior = sp.sample_prior(
        model, DATA, priors=priors, fixed="emission.scale", pooled="emission.mean"
    )
    draws = prior.new_group([[2.0, 3.0]]).samples["emission.mean"]
    assert_allclose([draws.mean(), draws.var()], [5 / 2.5, 1 / 2.5], atol=0.08)
    with pytest.warns(UserWarning, match="Fit again"):
        prior.new_group(np.full(100, 7.0))


def test_an_unseen_name_is_one_new_group(fit):
    data = sp.Sequences([ROWS[0]] * 3, groups=["x", "y", "x"])
    first, other, again = fit.infer(data, reweight=True).marginals()
    assert_allclose(first, again, atol=1e-6)
    with pytest.warns(UserWarning, match="no group 'x', 'y'"):
        fit.infer(data)
    assert np.abs(first - other).max() > 1e-4
    assert_allclose(first, fit.new_group().infer(ROWS[0], reweight=True).marginals()[0], atol=0.06)


def test_decisions_and_predictions_equal_those_of_the_group_alone(fit):
    whole, alone = fit.infer(DATA, draws=8), fit.group("c").infer(ROWS[4], draws=8)
    for loss in (
        losses.CostMatrix([[0, 5], [1, 0]]),
        losses.ChangeTime("on", early=1, late=5),
        losses.Events("on", miss=5, false_alarm=1),
        losses.WholeSequence(),
    ):
        ours, theirs = sp.decide(whole, loss), sp.decide(alone, loss)
        assert_array_equal(ours.actions[4], theirs.actions[0])
        assert_allclose(ours.expected_cost[4], theirs.expected_cost[0], rtol=1e-3)
    assert_allclose(whole.segment_count()[4], alone.segment_count()[0], atol=1e-5)
    assert_allclose(
        whole.span_probability("on", 1, 3, sequence=4), alone.span_probability("on", 1, 3), 1e-4
    )
    ahead = sp.forecast(fit, DATA, 2, draws=8).mean()[4]
    assert_allclose(ahead, sp.forecast(fit.group("c"), ROWS[4], 2, draws=8).mean()[0], rtol=1e-4)
    filled = sp.impute(fit, DATA, draws=8).observations[0]
    assert_allclose(filled, sp.impute(fit.group("b"), ROWS[0], draws=8).observations[0], rtol=1e-4)
    scores = sp.checks.residuals(fit, DATA, draws=8).to_frame()["observation"][-6:]
    expected = sp.checks.residuals(fit.group("c"), ROWS[4], draws=8).to_frame()["observation"]
    assert_allclose(scores, expected, atol=1e-4)


@pytest.mark.thorough
@pytest.mark.parametrize(
    "name", ["per_column", "mixture_full_tied", "softmax", "inflated_regression"]
)
def test_every_parameter_of_an_emission_can_be_pooled(name):
    case = CASES[name]
    drawn = case.simulate([9, 4, 6])
    data, model = drawn._with(_groups=np.array([1, 2, 1]), _labels=None), sp.HMM(2, case.blank)
    prior = sp.sample_prior(model, data, pooled=list(values_of(case.model())), draws=4)
    expected = prior.group(2).infer(data).marginals()[1]
    assert_allclose(prior.infer(data).marginals()[1], expected, atol=1e-4)
    assert prior.summary().to_frame().index.is_unique
    assert prior.new_group().samples.keys() == values_of(case.model()).keys()


def test_fixed_entries_and_zeros_are_the_same_in_every_group():
    model = sp.HMM(2, Gaussian([0, 3]), transition=[[0.9, 0.1], [0, 1]])
    fixed, pooled = {"emission.mean": [True, False]}, ["emission.mean", "transition"]
    x = sp.sample_prior(model, DATA, fixed=fixed, pooled=pooled, draws=20).samples
    assert_array_equal(x["group.emission.mean"][..., 0], 0)
    assert (x["group.transition"][..., 1, :] == [0, 1]).all()
    assert (x["spread.transition"] > 0).all((0, 1)).tolist() == [True, False]


def test_a_spreads_prior_can_tell_the_states_apart():
    for scale, symmetric in (1.0, True), (np.array([0.1, 1]), False):
        priors = {"spread.emission.mean": HalfNormal(scale)}
        assert BayesianTask(MODEL, DATA, None, priors, POOLED, 0).symmetric == symmetric


def test_names_and_pickling(fit):
    table = pickle.loads(pickle.dumps(fit)).summary().to_frame()
    assert {"spread.initial", "spread.transition[on]", "group.final[c, off]"} < set(table.index)
    assert fit.groups == ["a", "b", "c"]
    assert "2 sequences, 8 steps" in str(fit.group("b").summary())


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": ROWS}, "the data has no groups"),
        ({"data": sp.Sequences(ROWS, groups=[1] * 5)}, "several groups"),
        ({"pooled": "emission.rate"}, "the parameters are"),
        ({"pooled": "final"}, "Pool that"),
        ({"model": sp.HMM(2, Gaussian([0, 1])), "fixed": "emission.mean"}, "no free entry"),
        ({"priors": {"spread.initial": HalfNormal()}}, "pooled does not name"),
        ({"priors": {"spread.emission.mean": 0.5}}, "NumPyro distribution"),
        ({"model": sp.CRF()}, "A conditional model"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        sp.fit_nuts(**{"model": MODEL, "data": DATA, "pooled": "emission.mean"} | arguments)


def test_whose_readings_they_are_must_be_said(fit):
    for call, message in [
        (lambda: sp.Filter(fit), r"fit.group\(name\)"),
        (lambda: sp.Alarm(fit, losses.ChangeTime("on", 1, 1)), r"fit.group\(name\)"),
        (lambda: fit.infer(ROWS), "no groups"),
        (lambda: fit.new_group(DATA), "one group"),
        (lambda: fit.group("z"), "new_group"),
        (lambda: fit.group("a").new_group(), "No parameter varies"),
        (lambda: sp.Sequences(ROWS, groups="abc"), "one for each"),
        (lambda: sp.Sequences(ROWS[:2], groups=["a", None]), "Sequence 1 has no group"),
    ]:
        with pytest.raises(ValueError, match=message):
            call()


@pytest.mark.slow
@pytest.mark.parametrize(
    "fitter", [pytest.param(short_nuts, marks=pytest.mark.thorough), sp.fit_svi]
)
@pytest.mark.optimised
def test_pooling_finds_the_spread_and_beats_both_extremes(fitter):
    rng, frames = np.random.default_rng(0), []
    rates = np.array([3, 20]) * np.exp(rng.normal(0, [0.3, 0.1], (16, 2)))
    for g, rate in enumerate(rates):
        drawn = sp.HMM(2, Poisson(rate), initial="stationary", transition=STICKY).simulate(
            24, seed=g
        )
        frames.append(drawn.to_frame().assign(site=g))
    frame = pd.concat(frames)
    data = sp.Sequences.from_frame(frame, observations="observation", by="site", group="site")
    x = fitter(sp.HMM(2, Poisson()), data, pooled="emission.rate").samples
    spread = x["spread.emission.rate"]
    assert_allclose(spread.mean((0, 1)), np.log(rates).std(0), atol=0.1)
    apart = frame.groupby(["site", "label"])["observation"].mean().unstack().to_numpy()

    def error(estimate):
        return np.nanmean(np.log(estimate / rates) ** 2)

    assert error(x["group.emission.rate"].mean((0, 1))) < min(error(apart), error(rates.mean(0)))


def test_the_default_spread_of_a_mean_is_the_channels_sd_whatever_the_start():
    y = np.random.default_rng(0).normal(np.tile([0, 10], 20), np.tile([0.1, 2], 20), (3, 40))
    data, model = sp.Sequences(list(y), groups=list("abc")), sp.HMM(2, sp.emissions.Gaussian())
    prior = sp.default_priors(model, data, pooled="emission.mean")["spread.emission.mean"]
    np.testing.assert_allclose(prior.scale, y.std(), rtol=1e-5)
