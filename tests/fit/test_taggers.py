"""Fitting CRFs and MEMMs, against the enumerated objective's optimum and scikit-learn's."""

import pickle
from functools import partial

import arviz as az
import equinox as eqx
import jax
import numpy as np
import optax
import pandas as pd
import pytest
from numpyro.distributions import Normal
from scipy.optimize import minimize
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

import seqppl as sp
from benchmarks.corpora import RIB_OR_ROB, rib_and_rob
from seqppl.runtime._devices import on_cpu
from tests.marks import thorough
from tests.models.test_taggers import FAMILIES, enumerated, random_weights

fit_gradient = partial(sp.fit_gradient, progress=False)
WORDS = [["the", "dog", "barks"], ["a", "cat"], ["dogs", "bark"]]
TAGS = [["DET", "NOUN", "VERB"], ["DET", "NOUN"], ["NOUN", "VERB"]]


def simulated(count, length=4, seed=0):
    rng = np.random.default_rng(seed)
    inputs = [rng.normal(size=(n, 4)) for n in rng.integers(1, length + 1, count)]
    return inputs, sp.CRF(3, **random_weights(0)).simulate(inputs, seed=seed).labels


def negative_log_likelihood(family, inputs, labels, weights, w):
    total = 0
    for x, y, count in zip(inputs, labels, weights, strict=True):
        paths = enumerated(
            family, x @ w[:12].reshape(4, 3), w[12:15], w[15:24].reshape(3, 3), w[24:]
        )
        total -= count * logsumexp(paths.log_probs[((paths.paths == y) | np.isnan(y)).all(1)])
    return total


@pytest.mark.parametrize(
    ("family", "known"),
    [(sp.CRF, 1.0), (sp.MEMM, 0.7), thorough(sp.CRF, 0.7), thorough(sp.MEMM, 1.0)],
)
def test_the_fit_is_the_optimum_of_the_enumerated_objective(family, known):
    (inputs, labels), rng = simulated(6), np.random.default_rng(1)
    labels = [np.where(rng.random(len(y)) < known, y, np.nan) for y in labels]
    weights = rng.random(6) + 0.5
    misfit = partial(negative_log_likelihood, family, inputs, labels, weights)
    best = minimize(lambda w: misfit(w) + 0.5 * w @ w, np.zeros(27), method="L-BFGS-B")
    data = sp.Sequences(inputs=inputs, labels=labels, weights=weights)
    fit = fit_gradient(family(3), data, l2=0.5)
    assert fit.status == "converged"
    assert fit.objective == pytest.approx(best.fun, abs=1e-3)
    assert fit.log_likelihood == pytest.approx(fit.model.log_likelihood(data), abs=1e-3)
    np.testing.assert_allclose(fit.model.weight, best.x[:12], atol=0.01)
    np.testing.assert_allclose(fit.model.transition.ravel(), best.x[15:24], atol=0.01)


@FAMILIES
def test_with_no_transitions_it_is_logistic_regression(family):
    inputs, labels = simulated(60)
    data = sp.Sequences(inputs=inputs, labels=labels)
    fit = fit_gradient(family(), data, fixed=["initial", "transition", "final"], l2=0.5)
    peer = LogisticRegression(fit_intercept=False, tol=1e-8)
    peer.fit(np.vstack(inputs), np.hstack(labels))
    np.testing.assert_allclose(fit.model.weight.reshape(4, 3), peer.coef_.T, atol=5e-3)


@pytest.mark.slow
def test_other_optimisers_and_minibatches_reach_the_same_optimum():
    inputs, labels = simulated(200, 12)
    data = sp.Sequences(inputs=inputs, labels=labels)
    best = fit_gradient(sp.CRF(), data, l1=8)
    adam = fit_gradient(sp.CRF(), data, l1=8, optimizer=optax.adam(0.02))
    assert adam.objective == pytest.approx(best.objective, rel=2e-3)
    assert (best.model.transition == 0).any() and (adam.model.transition == 0).any()
    smooth, batched = (fit_gradient(sp.CRF(), data, batch_size=n) for n in (None, 50))
    assert batched.objective == pytest.approx(smooth.objective, rel=2e-3)


@pytest.mark.slow
@pytest.mark.optimised
def test_tiles_give_the_objective_of_the_whole():
    rng = np.random.default_rng(0)
    words = rng.zipf(1.3, (3000, 20)) % 5000
    labels = np.where(rng.random(words.shape) < 0.8, words % 12, rng.integers(12, size=words.shape))
    data = sp.Sequences(inputs=list(words.astype(str)), labels=list(labels))
    fit = fit_gradient(sp.CRF(), data)
    model = fit.model
    assert (len(model.batches(data, True)[1]) > 1) == on_cpu()
    penalty = sum(
        (w**2).sum() for w in (model.weight, model.transition, model.initial, model.final)
    )
    assert fit.objective == pytest.approx(penalty - model.log_likelihood(data), rel=1e-5)
    whole = fit_gradient(model, data, optimizer=optax.lbfgs(), max_iter=5, tol=0)
    assert whole.objective == pytest.approx(fit.objective, rel=1e-4)


@pytest.mark.slow
def test_a_warm_start_keeps_its_weights_and_gains_new_features_and_states():
    first = fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS[1:2], labels=TAGS[1:2]))
    data = sp.Sequences(inputs=WORDS, labels=TAGS)
    cold, warm = (fit_gradient(model, data) for model in (sp.CRF(), first.model))
    assert warm.model.states == ["DET", "NOUN", "VERB"]
    assert warm.objective == pytest.approx(cold.objective, abs=1e-4)
    frozen = fit_gradient(first.model, data, fixed=["weight"])
    assert frozen.model.weights().equals(first.model.weights())
    again = fit_gradient(cold.model, data, max_iter=1, tol=0)
    assert again.objective == pytest.approx(cold.objective, abs=1e-4)


def test_a_weight_counts_as_repeats():
    twice = fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS + WORDS[:1], labels=TAGS + TAGS[:1]))
    weighted = fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS, labels=TAGS, weights=[2, 1, 1]))
    np.testing.assert_allclose(weighted.model.weight, twice.model.weight, atol=1e-3)


@pytest.mark.parametrize("fitter", [sp.fit_em, sp.fit_gradient])
@pytest.mark.slow
def test_a_weight_counts_as_repeats_for_an_hmm_too(fitter):
    counts = np.split(sp.datasets.earthquakes()["count"].to_numpy(), [40])
    model = sp.HMM(2, sp.emissions.Poisson([15, 26]), initial="stationary")
    repeated = fitter(model, [counts[0]] * 3 + [counts[1]], progress=False)
    weighted = fitter(model, sp.Sequences(counts, weights=[3, 1]), progress=False)
    assert weighted.log_likelihood == pytest.approx(repeated.log_likelihood, abs=0.01)
    np.testing.assert_allclose(
        weighted.model.emission.rate, repeated.model.emission.rate, rtol=2e-3
    )


@pytest.mark.slow
def test_a_network_learns_what_linear_scores_cannot():
    inputs = list(np.random.default_rng(0).normal(size=(100, 6, 2)))
    labels = [np.where(x.prod(1) > 0, "same", "opposite") for x in inputs]
    train, test = (sp.Sequences(inputs=inputs[i::2], labels=labels[i::2]) for i in (0, 1))
    network = eqx.nn.MLP(2, 2, 12, 1, jax.nn.tanh, key=jax.random.key(0))
    linear, deep = (fit_gradient(m, train, l2=0.05) for m in (sp.CRF(), sp.CRF(scorer=network)))
    assert sp.checks.accuracy(test, linear.infer(test).best_path()) < 0.65
    assert sp.checks.accuracy(test, deep.infer(test).best_path()) > 0.93
    assert deep.model.states[deep.model.scorer(np.ones(2)).argmax()] == "same"
    assert "scorer" in str(deep.summary())


@pytest.mark.slow
def test_nuts_matches_the_posterior_found_by_quadrature():
    rng = np.random.default_rng(0)
    inputs = [[{"x": x} for x in row] for row in rng.normal(size=(6, 3)).tolist()]
    data = sp.CRF(2, weight={"x": {1: 1.0}}, transition=np.eye(2)).simulate(inputs)
    grid, zero = np.linspace(-6, 10, 161), np.zeros(2)

    def chains(w):
        nodes = (np.outer([step["x"] for step in x], [0, w]) for x in inputs)
        return [enumerated(sp.CRF, node, zero, np.eye(2), zero) for node in nodes]

    logs = [
        sum(p.log_probs[p.index(y)] for p, y in zip(chains(w), data.labels, strict=True)) - w**2 / 8
        for w in grid
    ]
    mass = np.exp(logs - logsumexp(logs))
    fixed = {"weight": [True, False], "initial": True, "transition": True, "final": True}
    start = sp.CRF(2, weight={"x": {0: 0.0, 1: 0.0}}, transition=np.eye(2))
    fit = sp.fit_nuts(
        start, data, fixed=fixed, priors={"weight": Normal(0, 2)}, chains=2, progress=False
    )
    result = fit.to_arviz()
    draws = result.posterior["weight"].sel(feature_and_state="x, 1")
    assert float(draws.mean()) == pytest.approx(mass @ grid, abs=0.12)
    expected = np.tensordot(mass, [chains(w)[0].marginals() for w in grid], 1)
    np.testing.assert_allclose(fit.infer(data).marginals()[0], expected, atol=0.02)
    assert result.log_likelihood["by_sequence"].shape[2] == 6
    assert "x, 1" in az.summary(result, var_names="weight", kind="stats").index[-1]


@pytest.mark.slow
def test_label_bias_hurts_the_memm_and_not_the_crf():
    train, test = rib_and_rob(2000, seed=0), rib_and_rob(5000, seed=1)
    fits = (fit_gradient(family(**RIB_OR_ROB), train) for family in (sp.CRF, sp.MEMM))
    crf, memm = (1 - sp.checks.sequence_accuracy(test, x.infer(test).best_path()) for x in fits)
    # The middle letter misleads once in 32, and says nothing twice.
    assert crf == pytest.approx(2 / 32, abs=0.01)
    assert memm > 0.4


def test_odd_names_survive_fitting_listing_and_pickling():
    names, features = [":", "é", "10", "10.0"], ["a\nb", "a:b", "é", ""]
    fit = fit_gradient(sp.CRF(), sp.Sequences(inputs=[features], labels=[names]), l2=0.01)
    model = pickle.loads(pickle.dumps(fit)).model
    assert model.infer([features]).best_path()[0].tolist() == names
    assert dict(model.weights()[["feature", "state"]].to_numpy()) == dict(
        zip(features, names, strict=True)
    )


def test_a_label_that_training_never_saw_is_ignored_in_decoding_and_counts_as_an_error():
    fit = fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS, labels=TAGS), l2=0.1)
    test = sp.Sequences(inputs=[["the", "dog"]], labels=[["DET", "ADJ"]])
    assert sp.checks.accuracy(test, fit.infer(test).best_path()) == 0.5
    with pytest.raises(ValueError, match="ADJ"):
        fit.model.log_likelihood(test)


def test_a_second_fit_of_the_same_data_compiles_nothing(compilations):
    fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS, labels=TAGS))
    compilations.clear()
    fit_gradient(sp.CRF(), sp.Sequences(inputs=WORDS, labels=TAGS), l2=0.3)
    assert not compilations


@pytest.mark.parametrize(
    ("fitter", "model", "data", "message"),
    [
        (sp.fit_em, sp.CRF(), {"inputs": WORDS, "labels": TAGS}, "fit_gradient"),
        (fit_gradient, sp.CRF(), {"inputs": WORDS}, "fitted to labels"),
        (fit_gradient, sp.CRF(), {"inputs": [], "labels": []}, "no steps"),
        (fit_gradient, sp.CRF(), {"observations": WORDS, "labels": TAGS}, "features.extract"),
        (fit_gradient, sp.CRF(["DET", "NOUN"]), {"inputs": WORDS, "labels": TAGS}, "VERB"),
        (
            fit_gradient,
            sp.CRF(transition_inputs=["cow"]),
            {"inputs": WORDS, "labels": TAGS},
            "picks none",
        ),
        (
            fit_gradient,
            sp.CRF(allowed="BIO"),
            {"inputs": [["a", "b"]], "labels": [["O", "I-X"]]},
            "'I-X' at sequence 0, step 1 is not allowed to follow 'O'",
        ),
    ],
)
def test_mistakes_are_named(fitter, model, data, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fitter(model, sp.Sequences(**data))


def frames(count=6):
    inputs, labels = simulated(count)
    return [pd.DataFrame(x, columns=list("abcd")) for x in inputs], labels


def test_a_scorer_reads_columns_by_name():
    inputs, labels = frames()
    model = sp.CRF(3, scorer=eqx.nn.Linear(4, 3, key=jax.random.key(0)))
    fit = fit_gradient(model, sp.Sequences(inputs=inputs, labels=labels))
    turned = fit.infer([x[list("dacb")] for x in inputs]).marginals()
    np.testing.assert_allclose(np.vstack(turned), np.vstack(fit.infer(inputs).marginals()))
    with pytest.raises(ValueError, match="scorer was fitted to the inputs 'a'"):
        fit.infer([x.rename(columns={"a": "z"}) for x in inputs])


def test_a_category_that_turns_into_a_number_is_an_error():
    inputs = [pd.DataFrame({"k": pd.Categorical([1, 2, 1])})]
    fit = fit_gradient(sp.CRF(), sp.Sequences(inputs=inputs, labels=[list("xyx")]))
    with pytest.raises(ValueError, match="'k' holds numbers, but was categorical"):
        fit.infer([inputs[0].astype(int)])


@pytest.mark.parametrize(
    ("model", "change", "message"),
    [
        (sp.CRF(), lambda x: x * [1, 1e-4, 1, 1], "'b' vary too little"),
        (sp.CRF(), lambda x: x.assign(c=x["c"] + 1e4, d=1.0), "inputs 'c' vary too little"),
        (sp.CRF(transition_inputs=["a", "typo"]), lambda x: x, "names 'typo'"),
    ],
)
def test_doubtful_inputs_get_a_warning(model, change, message):
    inputs, labels = frames()
    with pytest.raises(UserWarning, match=message):  # The tests turn warnings into errors.
        fit_gradient(model, sp.Sequences(inputs=list(map(change, inputs)), labels=labels))
