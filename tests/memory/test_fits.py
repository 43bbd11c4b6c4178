"""Fits of models with memory, statsmodels' autoregression, and what is refused."""

import warnings

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import Normal
from scipy import stats

import seqppl as sp
from seqppl.emissions import Autoregressive, Gaussian, MultivariateGaussian, PerColumn, Poisson
from seqppl.transitions import Continuous, Durations, HigherOrder
from tests.marks import slow, thorough
from tests.memory.cases import CASES, DATA, MOVES, START, Echo, Momentum, X, Y, lagged, rows


def expected_runs(case, length, steps=slice(None)):
    """How often each run of states is expected to begin at these steps."""
    counts = np.zeros((len(case.model.states),) * length)
    for y, x in zip(Y, X, strict=True):
        paths = case.paths(y, x)
        for t in range(len(y) - length + 1)[steps]:
            np.add.at(counts, tuple(paths.paths[:, t : t + length].T), paths.probs)
    return counts


def normalised(counts):
    return counts / counts.sum(-1, keepdims=True).clip(1e-300)


def one_em_step(model, *fixed):
    with warnings.catch_warnings(action="ignore"):
        return sp.fit_em(model, DATA, fixed=fixed, max_iter=1, tol=0)


@pytest.mark.parametrize("name", ["second order", thorough("sparse fourth order")])
def test_an_em_step_gives_the_expected_counts(name):
    case = CASES[name]
    order = case.model.transition.order
    found = one_em_step(case.model, "emission.mean", "emission.scale").model.transition
    counts = expected_runs(case, order + 1)
    seen = counts.any(-1)
    assert_allclose(found.probs[seen], normalised(counts)[seen], atol=1e-3)
    assert_allclose(found.opening, normalised(expected_runs(case, 2, slice(order - 1))), atol=1e-3)
    assert_array_equal(found.probs == 0, case.model.transition.probs == 0)


@pytest.mark.thorough
def test_a_plain_matrix_keeps_its_closed_form_beside_hamiltons_emission():
    case = CASES["Hamilton"]
    found = one_em_step(case.model, "emission.mean", "emission.scale", "emission.weight").model
    assert_allclose(found.transition, normalised(expected_runs(case, 2)), atol=1e-3)
    assert_allclose(found.initial, normalised(expected_runs(case, 1, slice(1))), atol=1e-3)


def test_only_the_rows_that_can_happen_are_free():
    def free(**options):
        model = sp.HMM(3, Poisson([1, 2, 3]), order=2, **options)
        start = sp.models.Start(3, None, np.random.default_rng(0), 0)
        guess = {f"transition.{k}": x for k, x in model.transitions.init(start).items()}
        guess |= {"initial": np.full(3, 1 / 3)} if "initial" not in options else {}
        return len(model.with_parameters(guess).unconstrained(["emission.rate"])[0])

    ring = np.eye(3) + np.roll(np.eye(3), 1, 1)
    assert free() == 2 + 3 * 2 + 9 * 2
    assert free(initial="stationary") == 9 * 2
    assert free(allowed=ring) == 2 + 3 + 6
    assert free(allowed=ring, initial="stationary") == 6


@pytest.mark.parametrize(
    ("states", "order", "driven"), [slow(3, 2, False), thorough(2, 3, False), thorough(2, 1, True)]
)
def test_hamiltons_form_equals_statsmodels(states, order, driven):
    from statsmodels.tsa.regime_switching.markov_autoregression import MarkovAutoregression

    rng = np.random.default_rng(1)
    mean, weight = np.arange(states) * 1.5, rng.uniform(-0.4, 0.4, (states, order))
    scale, moves = np.linspace(0.5, 1, states) if driven else 0.8, rows(states, states)
    emission = Autoregressive(order, Gaussian(mean, scale), form="hamilton", weight=weight)
    if driven:
        x, pull = rng.normal(size=(80, 1)), np.array([[0, 1.0], [-0.5, 0]])
        chain = {"transition": moves, "transition_weight": pull[..., None]}
        model = sp.IOHMM(states, emission, initial="stationary_at_start", **chain)
        data, tvtp = model.simulate(inputs=[x]), np.column_stack([np.ones(80), x])
        odds = np.r_[np.log(moves[:, 0] / moves[:, 1]), pull[:, 0] - pull[:, 1]]
    else:
        model = sp.HMM(states, emission, initial="stationary", transition=moves)
        data, tvtp, odds = model.simulate(80), None, moves.T[:-1].ravel()
    y = data.observations[0]
    peer = MarkovAutoregression(y, states, order, exog_tvtp=tvtp, switching_variance=driven)
    theirs = peer.smooth(np.r_[odds, mean, np.square(scale), weight.T.ravel()])
    posterior = model.infer(data)
    assert model.log_likelihood(sp.Sequences(y, data.inputs)) == pytest.approx(theirs.llf, abs=1e-3)
    smoothed = posterior.marginals()[0][order:]
    assert_allclose(smoothed, theirs.smoothed_marginal_probabilities, atol=1e-4)


@pytest.mark.thorough
def test_several_channels_far_from_zero():
    mean, covariance = np.array([[0, 1], [2, -1.0]]) + 1e8, np.array([[1, 0.4], [0.4, 0.5]])
    weight = np.array([[0.5, 0.2], [-0.3, 0.1]])
    family = MultivariateGaussian(mean, [covariance] * 2)
    emission = Autoregressive(1, family, form="hamilton", weight=weight)
    truth = sp.HMM(2, emission, initial=START, transition=MOVES)
    data = truth.simulate(1500)
    z, s = data.observations[0] - mean[data.labels[0]], data.labels[0]
    emitted = stats.multivariate_normal.logpdf(z[1:] - z[:-1] @ weight.T, cov=covariance).sum()
    expected = emitted + np.log(START[s[0]]) + np.log(MOVES[s[:-1], s[1:]]).sum()
    assert truth.log_likelihood(data) == pytest.approx(expected, abs=0.01)
    blank = sp.HMM(2, Autoregressive(1, form="hamilton"))
    found = sp.fit_gradient(blank, data.observations, restarts=3).model.emission
    assert_allclose(found.weight, [weight] * 2, atol=0.08)
    assert_allclose(found.mean, mean, atol=0.2, rtol=0)


@pytest.mark.thorough
def test_a_subclass_of_the_family_is_honoured():
    class Relative(Gaussian):
        def distribution(self):
            return Normal(self.mean, self.scale * (1 + self.mean**2))

    emission = Autoregressive(1, Relative([1], 0.5), form="hamilton", weight=[0.5])
    model, mean = sp.HMM(1, emission, initial=[1], transition=[[1]]), (1 + Y[0][:-1]) / 2
    expected = stats.norm.logpdf(Y[0][1:], mean, 0.5 * (1 + mean**2)).sum()
    assert model.log_likelihood(Y[:1]) == pytest.approx(expected, abs=1e-4)


TRUTH = np.array([[[0.95, 0.05], [0.1, 0.9]], [[0.3, 0.7], [0.6, 0.4]]])


@pytest.mark.thorough
@pytest.mark.parametrize("fitter", [sp.fit_em, sp.fit_gradient])
def test_a_fit_finds_a_second_order_chain_and_sorts_its_states(fitter):
    truth = sp.HMM(2, Gaussian([3, 0], 1), order=2, initial="stationary", transition=TRUTH)
    y = truth.simulate(50, 60).observations
    fit = fitter(sp.HMM(2, Gaussian(), order=2), y, restarts=3)
    assert_allclose(fit.model.transition.probs, np.flip(TRUTH), atol=0.08)
    assert fit.model.log_likelihood(y) == pytest.approx(fit.log_likelihood, abs=0.01)
    assert fit.aic == pytest.approx(2 * (4 + 1 + 2 + 4) - 2 * fit.log_likelihood)
    assert fit.intervals().loc["transition.probs[0, 1, 1]", "standard_error"] < 0.05


@pytest.mark.thorough
@pytest.mark.parametrize("fitter", [sp.fit_nuts, sp.fit_svi])
def test_bayesian_fits_of_a_second_order_autoregression(fitter, tmp_path):
    emission = Autoregressive(1, Gaussian([0, 4], 1), form="hamilton", weight=[0.6])
    truth = sp.HMM(2, emission, order=2, initial="stationary", transition=TRUTH)
    y = truth.simulate(25, 16).observations
    options = {"chains": 2, "warmup": 150, "draws": 150} if fitter is sp.fit_nuts else {}
    with warnings.catch_warnings(action="ignore"):
        fit = fitter(sp.HMM(2, Autoregressive(1, form="hamilton"), order=2), y, **options)
    sp.save(fit, tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    assert fit.samples["emission.weight"].mean() == pytest.approx(0.6, abs=0.12)
    assert_allclose(fit.samples["transition.probs"].mean((0, 1)), TRUTH, atol=0.15)
    assert np.isfinite(sp.forecast(fit, y[:1], 2, samples=64, draws=8).mean()[0]).all()


@pytest.mark.thorough
def test_parts_of_ones_own_are_checked_fitted_and_sorted():
    case = CASES["own parts"]
    sp.testing.check_emission(Echo(level=[0, 3]))
    truth = case.model.with_parameters({"emission.level": [3, 0]})
    x = list(np.random.default_rng(0).normal(size=(40, 50, 1)))
    data = sp.Sequences(truth.simulate(inputs=x).observations, x)
    fit = sp.fit_em(sp.HMM(2, Echo(), transition=Momentum(inputs=True)), data, restarts=3)
    assert "sorted by emission.level" in repr(fit.summary())
    for path, value in truth.parameters().items():
        assert_allclose(fit.model.parameters()[path], value[::-1], atol=0.25, err_msg=path)


@pytest.mark.parametrize("kind", [thorough(sp.CRF), thorough(sp.MEMM)])
def test_a_second_order_tagger_learns_a_pattern_of_three(kind):
    """Every name has two tokens, and nothing in the words shows where it ends."""
    tags = [["O"] * i + ["B-X", "I-X"] + ["O"] * (4 - i) for i in range(4)]
    words = [["Mr" if tag == "B-X" else "word" for tag in own] for own in tags]
    data = sp.Sequences(inputs=words * 5, labels=tags * 5)
    fit = sp.fit_gradient(kind(order=2, allowed="BIO"), data, l1=0.05, l2=0.01)
    model, (b, i, o) = fit.model, map(fit.model.states.index, ["B-X", "I-X", "O"])
    assert model.history[b, i, o] > 0
    assert not model.history[o, i].any() and not model.history[:, o, i].any()
    assert 0 < np.count_nonzero(model.history) < 12
    values = np.concatenate([np.ravel(x) for x in model.parameters().values()])
    penalty = 0.05 * np.abs(values).sum() + 0.01 * np.square(values).sum()
    assert fit.objective == pytest.approx(penalty - fit.log_likelihood, abs=1e-3)


@pytest.mark.thorough
@pytest.mark.parametrize("name", ["Hamilton with inputs", "stationary third order"])
def test_the_gradient_and_the_curvature_equal_differences(name):
    vector, model_at = CASES[name].model.unconstrained()
    move = np.random.default_rng(0).normal(size=len(vector)) / 3

    def log_prob(t):
        return model_at(vector + t * move).log_prob(Y[2], X[2])

    low, middle, high = jax.jit(jax.vmap(log_prob))(np.array([-0.05, 0, 0.05])).tolist()
    slope, curvature = jax.jit(jax.value_and_grad(jax.grad(log_prob)))(0.0)
    assert slope == pytest.approx((high - low) / 0.1, abs=5e-3)
    assert curvature == pytest.approx((high - 2 * middle + low) / 0.05**2, abs=2e-2)


def hmm(states=2, emission=None, **options):
    return sp.HMM(states, emission or Poisson(), **options)


DEAD_END = np.array([[[1, 1], [0, 0]], [[1, 1], [1, 1]]])
EVEN = np.full((2, 2, 2), 0.5)


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: hmm(200, order=2), "too large a chain"),
        (lambda: hmm(3, Autoregressive(9, form="hamilton")), "too large a chain"),
        (lambda: hmm(2, Autoregressive(10**9, form="hamilton")), "too large a chain"),
        (lambda: sp.CRF(30, order=3), "too large a chain"),
        (lambda: hmm(order=9), "at most 8"),
        (lambda: hmm(order=0), "order must be"),
        (lambda: hmm(order=2, final=True), "no final"),
        (lambda: hmm(order=2, transition=MOVES), r"shape \(2, 2, 2\)"),
        (lambda: hmm(order=2, transition=2 * EVEN), r"transition\[0, 0\] must sum to 1"),
        (lambda: hmm(order=2, transition=EVEN, allowed="left_to_right"), r"\[0, 1, 0\] is 0.5"),
        (lambda: hmm(order=2, allowed=DEAD_END), r"no move after the states \[0, 1\]"),
        (lambda: hmm(order=2, allowed=np.eye(2), initial="stationary"), "more than one stationary"),
        (lambda: hmm(transition=HigherOrder(opening=MOVES), initial="stationary"), "opening out"),
        (lambda: hmm(transition=Momentum(), initial="stationary"), "cannot be stationary"),
        (lambda: hmm(transition=Durations(Poisson(), HigherOrder())), "no durations"),
        (lambda: hmm(emission=lagged(1), transition=Continuous()), "counts rows"),
        (lambda: PerColumn({"y": lagged(1)}), "'y' reads earlier states"),
        (lambda: Autoregressive(1, form="Hamilton"), "form must be one of"),
        (lambda: Autoregressive(1, form="hamilton", intercept=[0, 1]), "no intercept"),
        (lambda: Autoregressive(1, inputs=True, form="hamilton"), "reads no inputs"),
        (lambda: hmm(2, Autoregressive(2, form="hamilton", weight=[1, 2, 3])), "must have shape"),
        (lambda: sp.CRF(2, history=EVEN), "Give order too"),
    ],
)
def test_what_is_refused(build, message):
    with pytest.raises(ValueError, match=message):
        build()
