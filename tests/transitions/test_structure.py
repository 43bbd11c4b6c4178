"""Chains that skip their impossible transitions, against plain recursions and against counting."""

import pickle
import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import Dirichlet, constraints
from scipy import stats
from scipy.sparse import csr_array, diags_array, issparse
from scipy.special import logsumexp, softmax

import seqppl as sp
from seqppl.chain._sparse import Sparse
from seqppl.emissions import Gaussian, Poisson
from seqppl.fit.task._task import Task
from seqppl.parameters._precision import compiled_form
from seqppl.transitions import Durations, Matrix, Regression, Transitions
from tests.enumeration import log
from tests.marks import slow, thorough

K = 40
RING = sum(np.roll(np.eye(K, dtype=int), shift, 1) for shift in (0, 1, 3)) > 0
RING[5, 8] = False  # A short row.
rng = np.random.default_rng(0)
MOVES = softmax(np.where(RING, rng.normal(size=(K, K)), -np.inf), 1)
WEIGHT = (RING & ~np.eye(K, dtype=bool))[..., None] * rng.normal(size=(K, K, 1))
MEANS, START = np.arange(K, dtype=float), np.full(K, 1 / K)
Y, X = np.cumsum(rng.random(100) * 1.6) % K, rng.normal(size=(100, 1))


def hmm(kind=sp.HMM, **options):
    return kind(K, Gaussian(MEANS, 1), initial=START, **options)


def smoothed(edges, means=MEANS, start=START, stop=1, y=Y):
    """The log-likelihood and expected transitions, where `edges[t]` leads into step t."""
    node = stats.norm.logpdf(y[:, None], means)
    edges = log(np.broadcast_to(edges, (len(y), *edges.shape[-2:])))
    ahead, back = [log(start) + node[0]], [log(stop * np.ones(len(means)))]
    for t in range(1, len(y)):
        ahead.append(logsumexp(ahead[-1][:, None] + edges[t], 0) + node[t])
        back.insert(0, logsumexp(edges[-t] + node[-t] + back[0], 1))
    total = logsumexp(ahead[-1] + back[-1])
    pairs = np.array(ahead)[:-1, :, None] + edges[1:] + (node + back)[1:, None]
    return total, np.exp(pairs - total).sum(0)


def edge_of(model):
    return jax.eval_shape(lambda x: x.transition_potentials()[1], compiled_form(model))


class Ring(Transitions):
    """The door for a user's part: each state stays, or goes one or three on."""

    probs: float = sp.parameter(constraints.simplex, "state")

    def successors(self, states):
        table = (np.arange(states)[:, None] + [0, 1, 3]) % states
        table[5, 2] = -1
        return table

    def potentials(self, inputs):
        return jnp.where(self.probs > 0, jnp.log(jnp.where(self.probs > 0, self.probs, 1)), -np.inf)

    def m_step(self, statistics, current):
        return {"probs": statistics}

    def init(self, start):
        listed = self.successors(start.states) >= 0
        return {"probs": listed / listed.sum(1, keepdims=True)}


TABLE = Ring().successors(K)
ROWS = np.take_along_axis(MOVES, TABLE, 1) * (TABLE >= 0)
FORMS = {
    "allowed": {"transition": MOVES, "allowed": RING},
    "zeros": {"transition": MOVES},
    "sparse": {"transition": csr_array(MOVES)},
    "sparse allowed": {"transition": MOVES, "allowed": csr_array(RING)},
    "own": {"transition": Ring(probs=ROWS)},
}


@pytest.mark.parametrize("form", [*list(FORMS)[:4], slow("own")])
def test_a_step_of_em_takes_the_expected_transitions(form):
    model, (total, counts) = hmm(**FORMS[form]), smoothed(MOVES)
    assert edge_of(model).values.shape == (RING.sum(),)
    assert model.log_likelihood(Y) == pytest.approx(total, rel=1e-5)
    fixed = ["emission.mean", "emission.scale", "initial"]
    fit = sp.fit_em(model, Y, fixed=fixed, max_iter=1, tol=0)
    found, expected = fit.model.transition, counts / counts.sum(1, keepdims=True)
    assert issparse(found) == ("sparse" in form)
    if form == "own":
        found, expected = found.probs, np.take_along_axis(expected, TABLE, 1) * (TABLE >= 0)
    assert_allclose(found.toarray() if issparse(found) else found, expected, atol=1e-4)
    assert fit.aic + 2 * fit.log_likelihood == pytest.approx(2 * (RING.sum() - K))


def test_masks_sticky_and_a_checkpoint_go_by_the_whole_matrix(tmp_path):
    counts, mask = smoothed(MOVES)[1] + 2 * np.eye(K), np.zeros((K, K), bool)
    mask[3] = True
    fixed = dict.fromkeys(["emission.mean", "emission.scale", "initial"], True)
    model = hmm(transition=MOVES, allowed=RING, sticky=2)
    expected = np.where(mask, MOVES, counts / counts.sum(1, keepdims=True))
    for _ in range(2):  # The second call reads the finished run.
        options = {"max_iter": 1, "tol": 0, "checkpoint": tmp_path / "fit"}
        fit = sp.fit_em(model, Y, fixed=fixed | {"transition": mask}, **options)
        assert_allclose(fit.model.transition, expected, atol=1e-4)
    assert_array_equal(fit.model.allowed, RING)


@pytest.mark.slow
def test_a_prior_on_the_whole_matrix_and_endings_keep_the_structure():
    final = np.linspace(0.01, 0.2, K)
    moves = MOVES * (1 - final[:, None])
    model, (total, counts) = hmm(transition=moves, final=final), smoothed(moves, stop=final)
    assert isinstance(edge_of(model), Sparse)
    assert model.log_likelihood(Y) == pytest.approx(total, rel=1e-5)
    endings = model.infer(Y).marginals()[0][-1]
    rows = np.column_stack([counts + RING, endings + 1])
    fixed, priors = ["emission.mean", "emission.scale"], {"transition": Dirichlet(np.full(41, 2.0))}
    found = sp.fit_em(model, Y, fixed=fixed, priors=priors, max_iter=1, tol=0).model
    expected = rows / rows.sum(1, keepdims=True)
    assert_allclose(np.column_stack([found.transition, found.final]), expected, atol=1e-4)
    lengths = model.simulate(sequences=400).lengths
    assert lengths.mean() == pytest.approx(START @ np.linalg.inv(np.eye(K) - moves).sum(1), 0.15)


@pytest.mark.slow
def test_a_regression_and_its_gradient_go_by_the_allowed_entries():
    def exact(size):
        return smoothed(softmax(log(MOVES) + size * WEIGHT[..., 0] * X[:, None], 2))[0]

    def log_prob(size):
        part = Regression(MOVES, size * WEIGHT, allowed=RING)
        return hmm(transition=part).log_prob(Y, X)

    value, slope = jax.jit(jax.value_and_grad(log_prob))(1.0)
    assert value == pytest.approx(exact(1), rel=1e-5)
    assert slope == pytest.approx((exact(1.001) - exact(0.999)) / 0.002, rel=1e-3)
    model = hmm(sp.IOHMM, transition=MOVES, transition_weight=WEIGHT)
    fixed, data = ["emission.mean", "emission.scale"], sp.Sequences([Y], [X])
    fit = sp.fit_em(model, data, fixed=fixed, max_iter=2, tol=0)
    moves, weight = fit.model.transition, fit.model.transition_weight[..., 0]
    found = smoothed(softmax(log(moves) + weight * X[:, None], 2), start=fit.model.initial)[0]
    assert fit.log_likelihood == pytest.approx(found, rel=1e-5)
    assert found > exact(1) + 1
    assert not weight.diagonal().any()


JUMPS = np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [0, 0, 1]])


class WholeDurations(Durations):
    """Its own potentials make it a dense chain."""

    def potentials(self, inputs):
        return super().potentials(inputs)


@pytest.mark.parametrize(
    "between",
    [
        Matrix(JUMPS),
        thorough(Matrix(csr_array(JUMPS))),
        slow(Regression(JUMPS, WEIGHT[:3, :3])),
    ],
    ids=["matrix", "sparse", "regression"],
)
def test_durations_and_their_gradient_are_those_of_the_dense_chain(between):
    def model(kind):
        part = kind(Poisson([4, 9, 1]), between, longest=16)
        return sp.HMM(3, Gaussian([0, 1, 2], 1), initial=[0.5, 0.5, 0], transition=part)

    def value_and_slopes(kind):
        vector, constrained = model(kind).unconstrained()
        return jax.value_and_grad(lambda x: constrained(x).log_prob(Y % 3, X))(vector)

    # Each state ages, and the first two have two ways out from each age.
    assert model(Durations).num_transitions() == 16 * (3 + 4 + 2 * (not between.is_compact))
    assert model(WholeDurations).num_transitions() == 48**2
    for found, expected in zip(*map(value_and_slopes, (Durations, WholeDurations)), strict=True):
        assert_allclose(found, expected, rtol=1e-4, atol=1e-4)


class OwnGaussian(Gaussian):
    """A method of the user's own, so that a fit must verify that the states can be permuted."""

    def log_prob(self, y, inputs):
        return super().log_prob(y, inputs)


@pytest.mark.slow
def test_a_structure_that_singles_out_states_is_told_from_one_that_does_not():
    def task(model):
        return Task(model, [Y], None, None, 0)

    assert task(sp.HSMM(3, OwnGaussian(), Poisson(), longest=16)).symmetric
    ring = task(sp.HMM(K, OwnGaussian(MEANS), allowed=RING))
    assert ring.permutable
    assert not ring.symmetric
    assert not task(sp.HMM(K, Gaussian(MEANS), transition=Ring())).permutable


def test_a_sparse_model_is_reordered_changed_and_saved(tmp_path):
    model, order = hmm(transition=csr_array(MOVES)), rng.permutation(K)
    assert model.parameters()["transition"].shape == model.successors.shape == (K, 3)
    sp.save(model.reorder(order), tmp_path / "model")
    loaded = pickle.loads(pickle.dumps(sp.load(tmp_path / "model")))
    assert_allclose(loaded.transition.toarray(), MOVES[order][:, order])
    assert_array_equal(loaded.allowed.toarray(), RING[order][:, order])
    assert loaded.log_likelihood(Y) == pytest.approx(smoothed(MOVES)[0], rel=1e-5)
    even = RING / RING.sum(1, keepdims=True)
    changed = model.with_parameters({"transition": csr_array(even)})
    assert_allclose(changed.transition.toarray(), even)


@pytest.mark.slow
def test_a_saved_filter_keeps_its_structure(tmp_path):
    stream = sp.Filter(model := hmm(transition=csr_array(MOVES)))
    stream.update(Y[0])
    sp.save(stream, tmp_path / "filter")
    stream = sp.load(tmp_path / "filter")
    stream.update(Y[1])
    assert stream.log_likelihood == pytest.approx(smoothed(MOVES, y=Y[:2])[0], rel=1e-5)
    shares = sp.checks.stationary(model).to_frame()["probability"]
    assert_allclose(shares @ MOVES, shares, 1e-6)


@pytest.mark.slow
def test_twenty_thousand_states_need_no_square_array(tmp_path):
    count, steps = 20_000, np.arange(60)
    band = diags_array([1.0, 1, 1], offsets=[0, 1, 2], shape=(count, count))
    labels = 15_000 + steps // 3
    tracemalloc.start()
    model = sp.HMM(count, Gaussian(np.arange(count), 0.1), allowed=band)
    with pytest.warns(UserWarning, match="19,980 states are empty"):
        fit = sp.fit_em(model, [labels], fixed=["emission.mean", "emission.scale"], max_iter=5)
    sp.save(fit, tmp_path / "fit")
    fit = sp.load(tmp_path / "fit")
    assert "successors" in repr(fit.summary())
    assert_array_equal(fit.infer([labels]).best_path()[0], labels)
    drawn = fit.model.simulate(60).labels[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2 / 2  # Half a byte for each pair of states.
    assert set(np.diff(drawn)) <= {0, 1, 2}
    row = fit.model.transition[[15_001], 15_001:15_004].toarray()
    assert_allclose(row, [[2 / 3, 1 / 3, 0]], atol=1e-4)


@pytest.mark.thorough
def test_a_part_with_successors_keeps_the_contract():
    sp.testing.check_transitions(Ring(probs=ROWS))


def ring(table):
    return type("Faulty", (Ring,), {"successors": lambda self, states: table})(probs=ROWS)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: sp.HMM(5000, Gaussian()), "give allowed as a scipy.sparse matrix"),
        (lambda: sp.HMM(3, Gaussian(), allowed=csr_array(RING)), r"shape \(3, 3\), got \(40, 40"),
        (lambda: hmm(allowed=csr_array(MOVES)), "must hold True"),
        (lambda: hmm(transition=csr_array(MOVES[:3])), r"shape \(states, states\)"),
        (lambda: hmm(transition=csr_array(MOVES / 2)), "Row 0 of transition must sum to 1"),
        (lambda: hmm(transition=csr_array(-MOVES)), "at least 0"),
        (lambda: hmm(transition=csr_array(MOVES), allowed="left_to_right"), r"\[0, 3\] .* forbids"),
        (lambda: sp.HMM(5000, Gaussian(), allowed="left_to_right", initial="stationary"), "up to"),
        (lambda: hmm(transition=ring(TABLE + 1)), "Faulty.successors must hold states from 0 to"),
        (lambda: hmm(transition=ring(TABLE // 2)), "Row 0 of Faulty.successors lists state 0"),
        (lambda: hmm(transition=ring(TABLE[:, :2])), r"shape \(40, 2\), got \(40, 3\)"),
        (lambda: hmm(transition=Ring(probs=np.full((K, 3), 1 / 3))), r"-inf at \[5, 2\]"),
    ],
)
def test_a_faulty_structure_gets_an_error_that_names_it(make, message):
    with pytest.raises(ValueError, match=message):
        make()
