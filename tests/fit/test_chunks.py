"""Fits from chunks, against the same fits of the data in one piece."""

import gc
import weakref

import jax
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose

import seqppl as sp
from seqppl.emissions import Categorical, Gaussian, StudentT
from seqppl.parameters._paths import values_of
from tests.marks import thorough

MOVES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
START = sp.HMM(2, Gaussian([-1, 2], 1.5), **MOVES)
DRAWN = sp.HMM(2, Gaussian([0, 3], 1), **MOVES).simulate([40, 7, 90, 1, 60, 33] * 5)
INPUTS = [np.random.default_rng(i).normal(size=(n, 1)) for i, n in enumerate(DRAWN.lengths)]
CUTS = slice(12), slice(12, 12), slice(12, 29), slice(29, None)


def both(**columns):
    parts = [sp.Sequences(**{name: x[cut] for name, x in columns.items()}) for cut in CUTS]
    return sp.Sequences(**columns), sp.Chunks(parts)


def assert_same(one, other, atol):
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=20 * atol)
    assert one.bic == pytest.approx(other.bic, abs=40 * atol)
    for path, value in values_of(one.model).items():
        assert_allclose(value, values_of(other.model)[path], atol=atol, err_msg=path)


def test_em_takes_the_same_steps():
    labels = [None] * 29 + DRAWN.labels[29:]
    whole, chunks = both(observations=DRAWN.observations, labels=labels, weights=np.arange(30) % 3)
    one, other = (sp.fit_em(START, x, max_iter=4, tol=0) for x in (chunks, whole))
    assert_same(one, other, 1e-4)
    assert_allclose(one.history, other.history, rtol=1e-6)
    assert one.model.log_likelihood(chunks) == pytest.approx(one.log_likelihood, rel=1e-6)
    assert "30 sequences, 1,155 steps, in 3 parts" in str(one.summary())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:State . outlasts")
@pytest.mark.parametrize(
    "model",
    [
        sp.HMM(2, StudentT(df=5), initial="stationary"),
        thorough(sp.IOHMM(2, Gaussian())),
        thorough(sp.HSMM(2, Gaussian(), sp.emissions.Poisson(), longest=12)),
    ],
    ids=["emission", "moves", "durations"],
)
def test_em_without_closed_forms_finds_the_same_optimum(model):
    whole, chunks = both(observations=DRAWN.observations, inputs=INPUTS)
    fixed = ["emission.df"] if isinstance(model.emission, StudentT) else None
    one, other = (sp.fit_em(model, x, fixed=fixed, restarts=1) for x in (chunks, whole))
    assert one.log_likelihood == pytest.approx(other.log_likelihood, abs=0.02)


def test_gradient_steps_for_shared_transitions_read_no_data():
    def passes(iterations):
        reads = []
        chunks = sp.Chunks(lambda: reads.append(1) or [DRAWN.observations[:12]])
        fit = sp.fit_em(model, chunks, max_iter=iterations, tol=0)
        return len(reads), fit.model.transition

    model = sp.HMM(2, START.emission, initial="stationary", transition=MOVES["transition"])
    (few, early), (more, later) = passes(1), passes(4)
    assert more - few == 3
    assert np.abs(later - early).max() > 1e-3


class Coupled(sp.HMM):
    """Its own chain makes the emission's means act on the transitions too."""

    def chain(self, observations, inputs):
        plain = super().chain(observations, inputs)
        edge = jax.nn.log_softmax(np.log(MOVES["transition"]) + self.emission.mean)
        return sp.Chain(plain.start, plain.node, edge)


@pytest.mark.slow
def test_em_on_a_users_own_chain_finds_the_optimum_of_the_gradient():
    rows = [y[:32] for y in DRAWN.observations if len(y) >= 32]
    model, fixed = Coupled(2, START.emission, **MOVES), list(MOVES)
    chunks = sp.Chunks([rows[:10], rows[10:]])
    assert_same(
        *(fitter(model, chunks, fixed=fixed) for fitter in (sp.fit_em, sp.fit_gradient)), 5e-3
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [{}, thorough({"optimizer": optax.adam(0.1)}), {"batch_size": 4}],
    ids=["L-BFGS", "Adam", "minibatches"],
)
def test_gradients_find_the_optimum_of_em(options):
    whole, chunks = both(observations=DRAWN.observations)
    fit = sp.fit_gradient(START, chunks, **options)
    assert_same(fit, sp.fit_em(START, whole), 0.06 if options else 5e-3)


@pytest.mark.slow
def test_svi_gives_the_posterior_of_the_whole():
    whole, chunks = both(observations=DRAWN.observations)
    one, other = (
        sp.fit_svi(START, x, steps=1500).samples["emission.mean"] for x in (chunks, whole)
    )
    assert_allclose(one.mean((0, 1)), other.mean((0, 1)), atol=0.04)
    assert_allclose(one.std((0, 1)), other.std((0, 1)), rtol=0.35)


@pytest.mark.slow
def test_a_crf_learns_the_features_and_labels_of_later_chunks():
    words = [[f"w{round(y)}" for y in row] for row in DRAWN.observations]
    tags = [np.array(["low", "up"], object)[path] for path in DRAWN.labels]
    words[29][3], tags[29][3] = "rare", "alone"
    whole, chunks = both(inputs=words, labels=tags)
    one, other = (sp.fit_gradient(sp.CRF(), x) for x in (chunks, whole))
    assert one.model.states == other.model.states == ["alone", "low", "up"]
    assert one.objective == pytest.approx(other.objective, rel=1e-4)
    weights = (x.model.weights().set_index(["feature", "state"]).sort_index() for x in (one, other))
    assert_allclose(*weights, atol=0.03)


def test_chunks_are_let_go():
    made, most = [], 0

    def read():
        nonlocal most
        for _ in range(6):
            gc.collect(1)
            most = max(most, sum(chunk() is not None for chunk in made))
            made.append(weakref.ref(chunk := sp.Sequences(DRAWN.observations[:12])))
            yield chunk

    sp.fit_em(START, sp.Chunks(read), max_iter=1, tol=0)
    assert len(made) > 18 and most <= 2  # The pilot, and the latest.


def test_what_cannot_work_says_why():
    once = iter([DRAWN])
    with pytest.raises(TypeError, match="can be read once"):
        sp.Chunks(once)
    with pytest.raises(ValueError, match="same data each time"):
        sp.fit_em(START, sp.Chunks(lambda: once))
    with pytest.raises(ValueError, match="no steps"):
        sp.fit_em(START, sp.Chunks([]))
    with pytest.raises(ValueError, match=r"'c' at sequence 0, step 1 in chunk 1.*symbols="):
        sp.fit_em(
            sp.HMM(2, Categorical(symbols=["a", "b"])), sp.Chunks([[["a", "b"]], [["a", "c"]]])
        )
    with pytest.raises(TypeError, match=r"give Chunks\("):
        sp.fit_em(START, [DRAWN, DRAWN])
    with pytest.raises(TypeError, match="use fit_svi"):
        sp.fit_nuts(START, sp.Chunks([DRAWN]))
    with pytest.raises(TypeError, match="one chunk at a time"):
        START.infer(sp.Chunks([DRAWN]))
