"""A model of the user's own, which writes only `chain`, against enumeration and the HMM."""

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest
from jax.scipy.stats import norm
from numpy.testing import assert_allclose
from numpyro.distributions import constraints
from scipy import stats

import seqppl as sp
from seqppl.emissions import Gaussian
from seqppl.models._starting import started
from tests.enumeration import Paths, log
from tests.marks import slow

START, MOVES = np.array([0.6, 0.4]), np.array([[0.8, 0.2], [0.3, 0.7]])
MEAN = np.array([0.0, 2.0])
Y = [np.array(y, float) for y in ([0.1, 2.2, np.nan, 1.9, 0.4], [], [2.5], [np.nan, 1.0, -0.3])]
X = [np.random.default_rng(0).normal(size=(len(y), 2)) for y in Y]
FILLED = [0, 2, 3]


class Naive(sp.Model):
    """It lets NaN through."""

    mean: np.ndarray = sp.parameter(constraints.real, "state")
    moves: np.ndarray = sp.parameter(constraints.simplex, "state", "next_state")

    def node(self, y):
        return norm.logpdf(y[:, None], self.mean)

    def chain(self, observations, inputs):
        return sp.Chain(log(START), self.node(observations), jnp.log(self.moves))

    def init(self, start):
        return {"mean": np.nanquantile(start.observations, [0.25, 0.75]), "moves": MOVES}


def made(node=None, kind=Naive):
    kind = kind if node is None else type("Mine", (kind,), {"node": node})
    return kind(states=["a", "b"], mean=MEAN, moves=MOVES)


def paths_of(y, mean=MEAN):
    return Paths.of(log(START), np.nan_to_num(stats.norm.logpdf(y[:, None], mean)), log(MOVES))


def twin():
    return sp.HMM(["a", "b"], Gaussian(MEAN, 1), initial=START, transition=MOVES)


def test_a_naive_chain_equals_enumeration_on_ragged_data_with_gaps():
    model = made()
    marginals = model.infer(Y).marginals()
    for i in FILLED:
        assert_allclose(marginals[i], paths_of(Y[i]).marginals(), atol=1e-5)
    total = sum(paths_of(Y[i]).log_z for i in FILLED)
    assert model.log_likelihood(Y) == pytest.approx(total, rel=1e-5)
    assert model.infer([[]]).marginals()[0].shape == (0, 2)
    batch = model.batches(sp.Sequences(Y), False)[0]
    assert jax.eval_shape(lambda: model.potentials(batch).edge).shape == (2, 2)


def masked_afterwards(self, y):
    return jnp.where(jnp.isnan(y)[:, None], 0, norm.logpdf(y[:, None], self.mean))


@pytest.mark.parametrize("node", [None, slow(masked_afterwards)])
def test_gaps_and_padding_leave_the_gradient_right_under_jit(node):
    def log_prob(mean, y, length):
        return model.with_parameters({"mean": mean}).log_prob(y, length=length)

    model, padded = made(node), np.append(Y[0], [np.inf, np.nan])
    value, slope = jax.jit(jax.value_and_grad(log_prob))(MEAN, padded, 5)
    weights = paths_of(Y[0]).marginals()
    assert value == pytest.approx(paths_of(Y[0]).log_z, rel=1e-5)
    assert_allclose(slope, np.nansum(weights * (Y[0][:, None] - MEAN), 0), atol=1e-5)


class Driven(sp.Model):
    """A CRF whose start, edges and stop all read the inputs."""

    weight: np.ndarray = sp.parameter(constraints.real, "input", "state", penalised=True)
    conditional = True

    def chain(self, observations, inputs, length):
        return sp.Chain(*self.scores(inputs, inputs[length - 1]))

    def scores(self, x, last):
        node = x @ self.weight
        return node[0] / 2, node, log(MOVES) * x[1:, :1, None], last @ self.weight[::-1]


def test_a_conditional_model_equals_enumeration_with_labels_weights_and_named_columns():
    model = Driven(states=2, weight=[[0.5, -1], [0.2, 0.3]])
    labels, weights = [[0, None, 1, 1, None], [], [1], [None, None, 0]], [2, 1, 0.5, 1]
    expected = 0
    for i in FILLED:
        paths, known = Paths.of(*model.scores(X[i], X[i][-1])), np.array(labels[i], float)
        agree = ((paths.paths == known) | np.isnan(known)).all(1)
        expected += weights[i] * np.log(paths.probs[agree].sum())
    frames = [pd.DataFrame(x, columns=["u", "v"]) for x in X]
    data = sp.Sequences(inputs=frames, labels=labels, weights=weights)
    assert model.log_prob(data) == pytest.approx(expected, rel=1e-5)
    swapped = sp.Sequences(inputs=[x[["v", "u"]] for x in frames], labels=labels, weights=weights)
    assert model.adapted_to(data).log_likelihood(swapped) == pytest.approx(expected, rel=1e-5)


@pytest.mark.slow
def test_one_long_sequence_does_not_pad_the_short_ones():
    rng = np.random.default_rng(0)
    data = sp.Sequences([rng.normal(size=n) for n in [3000, 200, *rng.integers(1, 12, 500)]])
    buckets = made().batches(data, False)[0].inputs
    assert len(buckets.stacks) <= 4
    assert sum(x.observations.size for x in buckets.stacks) < 5 * data.lengths.sum()
    found, expected = (np.concatenate(x.infer(data).marginals()) for x in (made(), twin()))
    assert_allclose(found, expected, atol=1e-5)


def centred(self, y):
    return norm.logpdf((y - jnp.nanmean(y))[:, None], self.mean)


@pytest.mark.slow
def test_a_chain_that_reads_the_whole_sequence_is_not_padded_or_else_is_refused():
    model = made(centred)
    with pytest.raises(ValueError, match=r"Mine.chain changes when a sequence is padded"):
        model.infer([np.arange(n) for n in range(1, 40)])
    with pytest.raises(Exception, match="changes when a sequence is padded"):
        jax.jit(lambda y, n: model.log_prob(y, length=n))(np.arange(5.0), 3).block_until_ready()
    whole = [np.arange(3.0), np.arange(5.0)]
    total = sum(paths_of(y - y.mean()).log_z for y in whole)
    assert model.log_likelihood(whole) == pytest.approx(total, rel=1e-5)


def lagged(self, y):
    return norm.logpdf((y - jnp.append(0, y[:-1]))[:, None], self.mean)


def by_table(self, y):
    return jnp.log(self.moves).T[y.astype(int)]


@pytest.mark.parametrize("node", [lagged, slow(by_table)])
def test_a_chain_that_mishandles_a_gap_is_refused(node):
    with pytest.raises(ValueError, match=r"does not allow for missing.*sequence 0, step 1"):
        made(node).infer([[1, np.nan, 0, 1]])


def test_mistakes_get_errors_that_name_the_method():
    with pytest.raises(TypeError, match=r"Empty must define chain\(self, observations, inputs\)"):
        type("Empty", (sp.Model,), {})(states=2)
    with pytest.raises(TypeError, match=r"Odd.chain must take"):
        type("Odd", (sp.Model,), {"chain": lambda self, y: None})
    with pytest.raises(TypeError, match="Naive has no field 'means'"):
        Naive(states=2, means=0)
    with pytest.raises(ValueError, match=r"mean must have shape \(2,\), got \(3,\)"):
        Naive(states=2, mean=[1, 2, 3])
    with pytest.raises(ValueError, match=r"Mine.chain must give node the shape \(steps, states\)"):
        made(lambda self, y: jnp.zeros((len(y) - 1, 2))).infer(Y)
    with pytest.raises(ValueError, match=r"no starting value for 'weight'.*init"):
        sp.fit_gradient(Driven(states=2), sp.Sequences(inputs=X[:1], labels=[[0, 1, 0, 1, 0]]))
    with pytest.raises(ValueError, match="float32 cannot resolve"):
        made().infer([1e9 + Y[0]])
    with pytest.raises(ValueError, match="may single out a state"):
        made().reorder(["b", "a"])
    data = sp.Sequences([[0, 1, np.nan, 2, 3, 4]])
    assert started(Naive(states=2), data, 0, None).mean.tolist() == [1, 3]
    assert repr(Naive(states=2, mean=1)) == "Naive(states=[0, 1], mean=[1.0, 1.0])"


class Tempered(sp.HMM):
    def chain(self, observations, inputs):
        plain = super().chain(observations, inputs)
        return sp.Chain(plain.start, plain.node / 2, plain.edge)


def test_a_subclass_of_the_hmm_is_scored_by_its_own_chain():
    model = Tempered(2, Gaussian(1e3 + MEAN, 1), initial=START, transition=MOVES)
    node = np.nan_to_num(stats.norm.logpdf(Y[0][:, None], MEAN)) / 2
    expected = Paths.of(log(START), node, log(MOVES))
    assert model.log_likelihood([1e3 + Y[0]]) == pytest.approx(expected.log_z, rel=1e-4)
    with pytest.raises(NotImplementedError, match="Tempered has its own chain"):
        model.simulate(5)


class Holding(sp.Model):
    emission: sp.emissions.Emission
    transitions: sp.transitions.Transitions

    def chain(self, observations, inputs):
        node = jax.vmap(lambda y: self.emission.log_prob(y[None], None))(observations)
        return sp.Chain(log(START), node, self.transitions.potentials(None))


@pytest.mark.slow
def test_held_parts_read_symbols_and_find_their_own_starting_values():
    dice = sp.emissions.Categorical([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]], symbols=[6, 1, 2])
    model = Holding(states=2, emission=dice, transitions=sp.transitions.Matrix(MOVES))
    y = np.array([6, 2, np.nan, 1])
    expected = Paths.of(log(START), log([[0.7, 0.1], [0.1, 0.6], [1, 1], [0.2, 0.3]]), log(MOVES))
    assert model.log_prob(y) == pytest.approx(expected.log_z, rel=1e-5)
    assert jax.jit(lambda y: model.log_prob(y))(y) == pytest.approx(expected.log_z, rel=1e-5)
    data = sp.Sequences([[0.1, -0.2, 5.0, 5.2, 4.9, 0.0]])
    empty = Holding(states=2, emission=Gaussian(), transitions=sp.transitions.Matrix())
    start = started(empty.adapted_to(data), data, 0, np.random.default_rng(0))
    assert_allclose(start.emission.mean, [0, 5], atol=0.5)
    assert start.infer(data).best_path()[0].tolist() == [0, 0, 1, 1, 1, 0]
