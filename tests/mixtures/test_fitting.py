"""Fits of mixtures: their optimum, their order, and what they keep."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import LogNormal

import seqppl as sp
from seqppl.emissions import Observed, Poisson
from seqppl.fit.bayes._component_labels import aligned_components, switching_notes
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._task import BayesianTask
from tests.mixtures.cases import two_kinds

BLANK = sp.MixtureOf(sp.HMM(2, Poisson()), 2)
RATES = "A.emission.rate", "B.emission.rate"


@pytest.fixture(scope="module")
def study():
    truth, drawn = two_kinds()
    return truth, sp.Sequences(drawn.observations), np.array([x[0][0] for x in drawn.labels])


def test_em_finds_the_clusters_in_a_stable_order(study, tmp_path):
    truth, data, kinds = study
    fits = [sp.fit_em(BLANK, data, restarts=2, seed=seed) for seed in range(3)]
    for fit in fits:
        assert fit.log_likelihood > truth.log_likelihood(data)
        assert (np.diff(fit.history) < 1e-3).all()
        assert_allclose([fit.model.parameters()[x] for x in RATES], [[1, 6], [3, 14]], rtol=0.15)
    assert fit._size == 1 + 2 * 5
    assert "components sorted by membership" in repr(fit.summary())
    sp.save(fit, tmp_path / "fit.seqppl")
    assert_array_equal(sp.membership(sp.load(tmp_path / "fit.seqppl"), data).likeliest, kinds)


def test_copies_with_given_values_are_parted(study):
    truth, data, _ = study
    fit = sp.fit_em(sp.MixtureOf(truth.components["A"], 2), data)
    assert fit.log_likelihood > truth.log_likelihood(data)


def test_markov_chains_match_their_counts():
    """Where the labels give each sequence's component, the optimum is each group's frequencies."""
    paths = ["aabbbab", "abababb", "aaaabba", "babaaba"]
    labels = [[None] * 6 + [name] for name in "ABAB"]
    data = sp.Sequences(list(map(list, paths)), labels=labels)
    model = sp.fit_em(sp.MixtureOf(sp.HMM(2, Observed()), 2), data, restarts=1).model
    assert model.states == ["A.a", "A.b", "B.a", "B.b"]
    assert_allclose(model.components["A"].transition, [[4 / 7, 3 / 7], [2 / 5, 3 / 5]], atol=1e-4)
    assert_allclose(model.components["B"].transition, [[1 / 6, 5 / 6], [5 / 6, 1 / 6]], atol=1e-4)


@pytest.mark.thorough
def test_markov_chains_that_differ_only_in_their_transitions():
    chains = [
        sp.HMM(3, Observed(), initial=np.full(3, 1 / 3), transition=0.1 + 0.7 * np.eye(3)[order])
        for order in ([0, 1, 2], [1, 2, 0], [2, 0, 1])
    ]
    truth = sp.MixtureOf(chains, membership=[0.55, 0.3, 0.15])
    data = sp.Sequences(truth.simulate(20, 200).observations)
    fit = sp.fit_em(sp.MixtureOf(sp.HMM(3, Observed()), 3), data, restarts=1)
    for found, chain in zip(fit.model.components.values(), chains, strict=True):
        assert_allclose(found.transition, chain.transition, atol=0.1)


@pytest.mark.thorough
def test_em_agrees_with_gradients_for_unlike_components(study):
    _, data, kinds = study
    x = [np.full((20, 1), (kind == "B") + noise) for kind, noise in zip(kinds, np.sin(range(60)))]  # noqa: B905
    data = sp.Sequences(data.observations, x, [["A.0"] + [None] * 19] + [[None] * 20] * 59)
    components = [sp.HSMM(2, Poisson([1, 6]), Poisson()), sp.IOHMM(2, Poisson([3, 14]))]
    fit = sp.fit_em(sp.MixtureOf(components, inputs=True), data, restarts=1)
    assert_allclose(sp.fit_gradient(fit.model, data).log_likelihood, fit.log_likelihood, atol=0.02)
    assert fit.intervals().loc["membership_weight[B, 0]", "lower"] > 0


@pytest.mark.thorough
def test_fixed_priors_ties_weights_and_chunks(study):
    _, data, _ = study
    tied = sp.fit_em(BLANK, data, tied=dict.fromkeys(RATES, (1, 2)), restarts=3)
    a, b = (tied.model.parameters()[x] for x in RATES)
    assert a[0] == b[0] < a[1] == b[1]
    assert tied._size == 9
    given = BLANK.with_parameters({"membership": [0.2, 0.8]})
    fit = sp.fit_em(given, data, fixed="membership", priors={RATES[0]: LogNormal(2, 1)})
    assert_allclose(fit.model.membership, [0.2, 0.8])
    assert_allclose(fit.model.parameters()[RATES[0]], [3, 14], rtol=0.15)
    twice = sp.fit_em(BLANK, sp.Sequences(data.observations, weights=[2] * 60), restarts=2)
    chunks = sp.fit_em(BLANK, sp.Chunks([data, data]), restarts=2)
    assert_allclose(chunks.log_likelihood, twice.log_likelihood, atol=0.02)


def test_the_centre_is_that_of_the_first_steps():
    ages = [np.arange(first, 30.0)[:, None] for first in (15, 25)]
    data = sp.Sequences([np.ones(len(x)) for x in ages], ages)
    model = sp.MixtureOf(sp.HMM(2, Poisson()), 2, inputs=True).matched_to(data)
    assert model.centre == {0: 20}
    assert_allclose(model.initial_part.default_priors(data)["weight"].scale, 2.5 / 5)


@pytest.mark.thorough
def test_compare_counts_the_components(study):
    models = [sp.MixtureOf(sp.HMM(2, Poisson()), count) for count in (1, 2)]
    table = sp.checks.compare(models, study[1], restarts=1).to_frame()
    assert (table.index.name, table["bic"].idxmin()) == ("components", 2)


def switched(truth, task):
    """Four draws of one mixture: as it is, with other orders, and with both changed."""
    flipped = truth.reorder(["A.1", "A.0", "B.0", "B.1"])
    models = [truth, flipped]
    models += [
        sp.MixtureOf([*x.components.values()][::-1], membership=x.membership[::-1]) for x in models
    ]
    samples = {path: np.array([[x.parameters()[path] for x in models]]) for path in task.declared}
    return Draws(task.spec, samples, False)


def test_switched_labels_are_put_back_or_reported(study):
    truth, data, _ = study
    task = BayesianTask(BLANK, data, None, None, None, 0)
    draws = aligned_components(task, switched(truth, task), 0)
    for path, value in truth.parameters().items():
        assert_allclose(draws.samples[path][0], [value] * 4)
    assert not switching_notes(task, draws)
    task = BayesianTask(BLANK, data, None, {RATES[0]: LogNormal(2, 1)}, None, 0)
    (note,) = switching_notes(task, aligned_components(task, switched(truth, task), 0))
    assert "change places" in note


@pytest.mark.thorough
@pytest.mark.optimised
@pytest.mark.filterwarnings("ignore:.*(R-hat|effective sample)")
@pytest.mark.parametrize("fitter", ["nuts", "svi"])
def test_bayesian_fits(study, fitter, tmp_path):
    _, data, kinds = study
    if fitter == "nuts":
        fit = sp.fit_nuts(BLANK, data, chains=3, warmup=100, draws=60)
    else:
        fit = sp.fit_svi(BLANK, data, steps=600, draws=100)
    for path, rates in zip(RATES, ([1, 6], [3, 14]), strict=True):
        assert_allclose(fit.samples[path].mean(1) / rates, 1, atol=0.15)
    sp.save(fit, tmp_path / "fit.seqppl")
    assert_array_equal(sp.membership(sp.load(tmp_path / "fit.seqppl"), data).likeliest, kinds)
    assert fit.to_arviz("sequence", predictive=4).posterior["membership"].shape[-1] == 2
