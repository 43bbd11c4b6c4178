"""What a user asks of a sparse model, against the same model with its dense matrix."""

import tracemalloc
from contextlib import contextmanager
from unittest.mock import patch

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import diags_array

import seqppl as sp
from seqppl import losses
from seqppl.chain import _sparse
from seqppl.decisions._simulated_runs import SimulatedRuns
from seqppl.decisions._watch import earliness
from seqppl.emissions import Categorical, Gaussian
from seqppl.transitions import Regression
from tests.marks import slow, thorough
from tests.posteriors import mixed

K = 40
RING = sum(np.roll(np.eye(K, dtype=int), shift, 1) for shift in (0, 1, 3)) > 0
rng = np.random.default_rng(0)
MOVES = RING * rng.uniform(0.2, 1, (K, K))
MOVES /= MOVES.sum(1, keepdims=True)
WEIGHT = (RING & ~np.eye(K, dtype=bool))[..., None] * rng.normal(size=(K, K, 1))
Y, X = ([rng.normal(1, 1, (n, 1)) for n in (12, 1, 7)] for _ in range(2))


def ring(shift=0, transition=MOVES):
    emission = Gaussian(2 * np.random.default_rng(shift).random(K), 0.5)
    return sp.HMM(K, emission, initial=np.full(K, 1 / K), transition=transition)


def bounded_visits():
    """A visit lasts 3 or 4 steps, so a state's age decides where it may go."""
    lengths = np.zeros((3, 16))
    lengths[:, 2:4] = [[0.5, 0.5], [0.3, 0.7], [0.8, 0.2]]
    return semi_markov(Categorical(lengths))


def semi_markov(duration, **options):
    between = [[0, 0.7, 0.3], [0, 0, 1], [0.6, 0.4, 0]]
    emission = Gaussian([0, 1, 2], 0.5)
    return sp.HSMM(
        3, emission, duration=duration, initial=[0.5, 0.5, 0], transition=between, **options
    )


MODELS = {
    "ring": ring,
    "driven ring": lambda: ring(transition=Regression(MOVES, WEIGHT, allowed=RING)),
    "bounded visits": bounded_visits,
    "any visits": lambda: semi_markov(sp.emissions.Poisson([2, 3, 1]), longest=16),
}


@contextmanager
def all_dense():
    with patch.object(_sparse, "_MOST_DENSE_STATES", 10**9):
        yield


def assert_as_dense(results, name):
    data = sp.Sequences(Y, X if name == "driven ring" else None)
    model = MODELS[name]()
    assert model.num_transitions() < model.num_chain_states() ** 2 / 8
    found = results(model, data)
    with all_dense():
        model = MODELS[name]()
        assert model.num_transitions() == model.num_chain_states() ** 2
        expected = results(model, data)
    for x, y in zip(*map(jax.tree.leaves, (found, expected)), strict=True):
        assert_allclose(x, y, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(
    "name", ["bounded visits", thorough("ring"), thorough("driven ring"), thorough("any visits")]
)
def test_decisions_keep_to_the_allowed_paths(name):
    def results(model, data):
        posterior = model.infer(data)
        decisions = [sp.decide(posterior, x) for x in (losses.Hamming(), losses.Pairwise(1, 2))]
        return [(x.actions, x.expected_cost) for x in decisions]

    assert_as_dense(results, name)


@pytest.mark.parametrize("name", [slow("ring"), thorough("driven ring"), thorough("any visits")])
def test_streams_and_forecasts(name, tmp_path):
    def results(model, data):
        driven, stream = name == "driven ring", sp.Filter(model, lag=2)
        for y, x in zip(Y[2], X[2], strict=True):
            stream.update(y, x if driven else None)
        sp.save(stream, tmp_path / "filter")
        stream = sp.load(tmp_path / "filter")
        ahead = sp.forecast(model, data, 2, inputs=[X[0][:2]] * 3 if driven else None)
        return stream.probabilities, stream.lagged, stream.log_likelihood, ahead.mean()

    assert_as_dense(results, name)


@pytest.mark.parametrize(
    "name", [thorough("ring"), thorough("driven ring"), thorough("any visits")]
)
def test_alarms(name):
    """The simulation of millions of steps is left out, but not the recursions that it runs."""

    def results(model, data):
        inputs = X[0] if name == "driven ring" else None
        with patch.object(SimulatedRuns, "_costs", lambda *_: np.zeros((2, 1))):
            alarm = sp.Alarm(model, losses.ChangeTime(2, 5, 1), level=0.5, inputs=inputs)
        blank = sp.Sequences([np.full(12, np.nan)], None if inputs is None else [inputs])
        outlook = earliness(alarm._chains(blank), 2, np.ones(12))
        return alarm.horizon, alarm.run(data).expected_cost, outlook

    assert_as_dense(results, name)


@pytest.mark.thorough
def test_draws_of_the_parameters():
    def results(model, data):
        posterior = mixed([model, ring(1)], data)
        ranked = [x[1] for x in posterior.top_k(2)]
        return posterior.marginals(), ranked, sp.decide(posterior, losses.Hamming()).actions

    assert_as_dense(results, "ring")


@pytest.mark.thorough
def test_twenty_thousand_states_need_no_square_array():
    count, labels = 20_000, 15_000 + np.arange(12) // 3
    stay = np.append(np.full(count - 1, 0.5), 1)
    moves = diags_array([stay, 1 - stay[:-1]], offsets=[0, 1])
    tracemalloc.start()
    emission, start = Gaussian(np.arange(count), 0.1), np.full(count, 1 / count)
    model = sp.HMM(count, emission, initial=start, transition=moves)
    posterior, stream = model.infer([labels]), sp.Filter(model, lag=1)
    assert_array_equal(sp.decide(posterior, losses.Hamming()).actions[0], labels)
    assert_array_equal(posterior.top_k(2)[0][0][0], labels)
    assert posterior.segment_count(15_001)[0][1] == pytest.approx(1)
    assert posterior.span_probability(15_001, 3, 6, segment=True) == pytest.approx(1)
    assert [stream.update(y).argmax() for y in labels[2:4]] == [15_000, 15_001]
    assert stream.lagged.argmax() == 15_000
    assert sp.forecast(model, [labels], 1).mean()[0] == pytest.approx(15_003.5, abs=0.01)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < count**2 / 2  # Half a byte for each pair of states.
