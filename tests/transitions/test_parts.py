"""Transitions as parts, ours and a user's, against every path and against closed forms."""

import itertools

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import softmax

import seqppl as sp
from seqppl.emissions import Poisson
from seqppl.transitions import Durations, Initial, Matrix, Regression, Transitions

RATES, START = np.array([1.0, 6.0]), np.array([0.3, 0.7])
STICKY = np.array([[0.9, 0.1], [0.25, 0.75]])
COUNTS = np.array([0, 2, 7, 5, 1.0])
GAPS = np.array([0, 1, 0.5, 2, 3.0])


class Switch(Transitions):
    """One chance of changing state."""

    chance: float = sp.parameter(constraints.unit_interval)

    def potentials(self, inputs):
        return jnp.log(jnp.where(jnp.eye(2), 1 - self.chance, self.chance))

    def init(self, start):
        return {"chance": 0.3}


class Decay(Transitions):
    """The input is the time since the last step. At 0, a change has an infinite slope."""

    rate: float = sp.parameter(constraints.positive, "state")

    def potentials(self, inputs):
        stay = jnp.exp(-self.rate * inputs[0])[:, None]
        return jnp.log(jnp.where(jnp.eye(2), stay, 1 - stay))

    def init(self, start):
        return {"rate": 0.1 / start.inputs.mean()}


class ByDay(Transitions):
    """A matrix for each value, 0 or 1, of the input."""

    probs: float = sp.parameter(constraints.simplex, "day", "state", "next_state")

    def potentials(self, inputs):
        return jnp.log(self.probs[inputs[0].astype(int)])

    def statistics(self, counts, inputs):
        return jax.nn.one_hot(inputs[0].astype(int), 2)[:, None, None] * counts

    def m_step(self, statistics, current):
        return {"probs": statistics}

    def init(self, start):
        return {"probs": np.full((2, 2, 2), 0.5)}


def by_paths(matrix_into, y=COUNTS, rates=RATES, start=START):
    """The log-likelihood, where `matrix_into(t)` gives the transitions into step t."""
    total = 0
    for z in itertools.product(range(len(rates)), repeat=len(y)):
        steps = [matrix_into(t)[z[t - 1], z[t]] for t in range(1, len(y))]
        total += start[z[0]] * np.prod(steps) * stats.poisson.pmf(y, rates[list(z)]).prod()
    return np.log(total)


def slopes(function, x):
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    return np.reshape([(function(x + h) - function(x - h)) / 2e-6 for h in steps], x.shape)


def test_own_transitions_read_each_steps_inputs_and_keep_finite_gradients():
    def exact(rate):
        def matrix(t):
            stay = np.exp(-rate * GAPS[t])[:, None]
            return np.where(np.eye(2), stay, 1 - stay)

        return by_paths(matrix)

    def log_prob(rate):
        model = sp.HMM(2, Poisson(RATES), initial=START, transition=Decay(rate=rate, inputs=True))
        return model.log_prob(COUNTS, GAPS[:, None])

    rate = np.array([0.2, 0.5])
    value, gradient = jax.jit(jax.value_and_grad(log_prob))(rate)
    assert_allclose(value, exact(rate), 1e-5)
    assert_allclose(gradient, slopes(exact, rate), 1e-3)


def test_own_statistics_are_summed_over_the_steps_that_have_a_transition():
    rng = np.random.default_rng(0)
    labels, days = rng.integers(2, size=(2, 3, 30))
    data = sp.Sequences(list(rng.poisson(RATES[labels])), list(days[..., None]), list(labels))
    model = sp.HMM(2, Poisson(), transition=ByDay(inputs=True))
    fit = sp.fit_em(model, data, max_iter=1, tol=0)
    counts = np.zeros((2, 2, 2))
    np.add.at(counts, (days[:, 1:], labels[:, :-1], labels[:, 1:]), 1)
    assert_allclose(fit.model.transition.probs, counts / counts.sum(2, keepdims=True), 1e-5)


def test_own_transitions_may_end_a_sequence():
    class Ending(Switch):
        can_end = True

        def potentials(self, inputs):
            going_on = super().potentials(inputs) + jnp.log(0.8)
            return jnp.column_stack([going_on, jnp.log(jnp.full(2, 0.2))])

    model = sp.HMM(2, Poisson(RATES), initial=START, transition=Ending(chance=0.25))
    exact = by_paths(lambda t: np.array([[0.6, 0.2], [0.2, 0.6]])) + np.log(0.2)
    assert_allclose(model.log_likelihood([COUNTS]), exact, 1e-5)


def test_a_subclass_with_its_own_potentials_inherits_no_shortcut():
    class Lazy(Matrix):
        def potentials(self, inputs):
            return jnp.log((jnp.eye(2) + self.probs) / 2)

    model = sp.HMM(2, Poisson(RATES), initial="stationary", transition=Lazy(STICKY))
    assert list(model.parameters()) == ["emission.rate", "transition.probs"]
    assert model.transition.m_step(STICKY, model.transition) == {}
    assert_allclose(model.transition.constant_matrix(), (np.eye(2) + STICKY) / 2, 1e-6)
    assert_allclose(model.initial, [5 / 7, 2 / 7], 1e-5)


@pytest.mark.slow
def test_em_fits_own_transitions_that_have_no_closed_form(tmp_path):
    truth = sp.HMM(2, Poisson(RATES), initial=START, transition=Switch(chance=0.2))
    data = truth.simulate(100)
    fit = sp.fit_em(sp.HMM(2, Poisson(), transition=Switch()), data, tol=1e-7)
    assert_allclose(fit.model.transition.chance, np.diff(data.labels[0]).astype(bool).mean(), 1e-3)
    sp.save(fit.model, tmp_path / "model")
    loaded = sp.load(tmp_path / "model", classes=[Switch])
    assert loaded.log_likelihood(data) == pytest.approx(fit.log_likelihood)


@pytest.mark.slow
def test_durations_combine_with_a_regression():
    rates, start, means = np.array([1.0, 3, 6]), np.array([0.5, 0.2, 0.3]), np.array([0.5, 2, 1])
    jumps = np.array([[0, 0.7, 0.3], [0.5, 0, 0.5], [1, 0, 0]])
    weight = np.random.default_rng(0).normal(size=(3, 3, 1))
    total = 0
    for z in itertools.product(range(3), repeat=5):
        runs, t = [(k, len(list(run))) for k, run in itertools.groupby(z)], 0
        p = start[z[0]] * stats.poisson.sf(runs[-1][1] - 2, means[z[-1]])
        for (k, length), (following, _) in itertools.pairwise(runs):
            t += length
            odds = jumps[k] * np.exp(weight[k, :, 0] * GAPS[t])
            p *= stats.poisson.pmf(length - 1, means[k]) * odds[following] / odds.sum()
        total += p * stats.poisson.pmf(COUNTS, rates[list(z)]).prod()
    part = Durations(Poisson(means), Regression(jumps, weight), longest=6)
    model = sp.HMM(3, Poisson(rates), initial=start, transition=part)
    assert_allclose(model.log_likelihood(sp.Sequences([COUNTS], [GAPS])), np.log(total), 1e-5)
    paths = ["transition.probs", "transition.weight", "transition.duration.rate"]
    assert list(model.parameters())[2:] == paths
    assert_array_equal(model.transition.weight, weight)


def test_the_short_models_only_choose_parts():
    weight, start_weight = np.array([[[0], [1.0]], [[-2], [0]]]), np.array([[0], [0.5]])
    data = sp.Sequences([COUNTS], [GAPS + 1])
    short = sp.IOHMM(
        2,
        Poisson(RATES),
        initial_inputs=True,
        initial=START,
        transition=STICKY,
        transition_weight=weight,
        initial_weight=start_weight,
    )
    initial = Initial(START, start_weight, inputs=True)
    parts = sp.HMM(2, Poisson(RATES), initial=initial, transition=Regression(STICKY, weight))
    exact = by_paths(
        lambda t: softmax(np.log(STICKY) + weight[..., 0] * (GAPS[t] + 1), 1),
        start=softmax(np.log(START) + start_weight[:, 0]),
    )
    assert_allclose([x.log_likelihood(data) for x in (short, parts)], exact, 1e-5)
    paths = ["initial", "transition", "transition_weight", "initial_weight"]
    assert list(short.parameters())[1:] == paths
    assert repr(sp.HMM(2, Poisson(), transition=Matrix(sticky=2))) == repr(
        sp.HMM(2, Poisson(), sticky=2)
    )


def test_parts_are_saved_with_their_settings(tmp_path):
    network = eqx.nn.Linear(1, 2, key=jax.random.key(0))
    between = Regression(inputs=["gap"], network=network, allowed="left_to_right")
    model = sp.HMM(
        3, Poisson(), initial=Initial(inputs="age"), transition=Durations(Poisson(), between)
    )
    sp.save(model, tmp_path / "model")
    loaded = sp.load(tmp_path / "model")
    assert repr(loaded) == repr(model)
    assert eqx.tree_equal(*(x.with_parameters({}) for x in (loaded, model)))


def stationary_loss(rate, transition, counts):
    model = sp.HMM(2, Poisson(rate), initial="stationary", transition=transition)
    return -model.log_prob(counts)


def exact_stationary_loss(transition):
    shares = np.array([transition[1, 0], transition[0, 1]])
    return -by_paths(lambda t: transition, start=shares / shares.sum())


def test_a_stationary_model_is_built_from_traced_values():
    def loss(p):
        return stationary_loss(RATES, [[1 - p[0], p[0]], [p[1], 1 - p[1]]], COUNTS)

    def exact(p):
        return exact_stationary_loss(np.array([[1 - p[0], p[0]], [p[1], 1 - p[1]]]))

    points = np.array([[0.1, 0.25], [0.4, 0.3]])
    values, gradients = jax.jit(jax.vmap(jax.value_and_grad(loss)))(points)
    assert_allclose(values, list(map(exact, points)), 1e-5)
    assert_allclose(gradients, [slopes(exact, p) for p in points], 1e-3)


@pytest.mark.slow
def test_a_stationary_model_has_a_hessian_in_traced_data():
    def loss(p, counts):
        return stationary_loss(RATES, jnp.array([[1 - p, p], [0.25, 0.75]]), counts)

    near = [exact_stationary_loss(np.array([[1 - p, p], STICKY[1]])) for p in (0.099, 0.1, 0.101)]
    assert_allclose(jax.jit(jax.hessian(loss))(0.1, COUNTS), np.diff(near, 2)[0] / 1e-6, 2e-3)


def test_structure_holds_for_traced_values_and_concrete_ones_are_checked_under_jit():
    @jax.jit
    def built(probs):
        with pytest.raises(ValueError, match="Row 0 of transition must sum to 1"):
            sp.HMM(2, Poisson(), transition=[[0.5, 0.1], [0.5, 0.5]])
        assert sp.HSMM(2, Poisson(), Poisson([3, 60])).longest > 60
        assert_allclose(
            sp.HMM(2, Poisson(), initial="stationary", transition=STICKY).initial[0], 5 / 7, 1e-5
        )
        ordered = sp.HMM(2, Poisson(), transition=probs, allowed="left_to_right")
        visits = sp.HSMM(2, Poisson(), Poisson(probs[0]), longest=8, transition=probs)
        ending = sp.HMM(2, Poisson(), transition=probs / 2, final=True)
        return ordered.transition, visits.transition, ending.final

    ordered, visits, final = built(STICKY)
    assert_allclose(ordered, [[0.9, 0.1], [0, 1]], 1e-6)
    assert_allclose(visits, [[0, 1], [1, 0]], 1e-6)
    assert_allclose(final, [0.5, 0.5], 1e-6)


class Scores(Transitions):
    """It forgets to normalise."""

    logits: float = sp.parameter(constraints.real, "state", "next_state")

    def potentials(self, inputs):
        return self.logits

    def init(self, start):
        return {"logits": np.log(STICKY)}


class OneRow(Switch):
    def potentials(self, inputs):
        return super().potentials(inputs)[0]


class Unstarted(Transitions):
    chance: float = sp.parameter(constraints.unit_interval)
    potentials = Switch.potentials


class Unfinished(Transitions):
    pass


def hmm(transition, **options):
    return sp.HMM(2, Poisson(RATES), transition=transition, **options)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: hmm(Scores(logits=0)), r"Scores.potentials must .* row 0 sums to 2"),
        (lambda: sp.fit_em(hmm(Scores()), [COUNTS]), "Scores.potentials must return log-prob"),
        (
            lambda: hmm(Scores(logits=0, inputs=True), initial=START).infer(
                sp.Sequences([COUNTS], [GAPS])
            ),
            "Scores.potentials must return log-prob",
        ),
        (lambda: hmm(OneRow(chance=0.1)), r"OneRow.potentials .* shape \(2, 2\), got \(2,\)"),
        (lambda: sp.fit_em(hmm(Unstarted()), [COUNTS]), r"for 'chance'.*Unstarted.init"),
        (Unfinished, r"Unfinished must define potentials.*\[K, K\]"),
        (lambda: hmm(Switch), "not its class"),
        (lambda: hmm(Decay(rate=[1, 2, 3])), r"rate must have shape \(2,\)"),
        (lambda: hmm(Switch(), allowed="left_to_right"), "allowed is a setting of"),
        (lambda: hmm(Regression(), sticky=1), "sticky is a setting of"),
        (lambda: hmm(Switch(), final=True), "final is a setting of"),
        (lambda: hmm(Decay(inputs=True), initial="stationary"), "no one stationary"),
        (lambda: hmm(Switch(chance=0), initial="stationary"), "more than one stationary"),
        (lambda: hmm(Durations(Poisson()), initial="stationary"), "begins at the first step"),
        (lambda: hmm(Durations(Poisson(), Switch(chance=0.5))), r"Switch.* must be 0, since"),
        (lambda: hmm(Durations(Poisson(), Matrix(sticky=1))), "sticky is a prior on staying"),
        (lambda: Durations(Poisson(), Matrix(final=True)), "no final"),
        (lambda: Regression(final=True), "no final"),
        (lambda: Matrix(inputs=True), "reads no inputs"),
    ],
)
def test_a_faulty_part_or_setting_gets_an_error_that_names_it(make, message):
    with pytest.raises((TypeError, ValueError), match=message):
        make()


def test_traced_durations_need_longest():
    with pytest.raises(ValueError, match="Give longest"):
        jax.eval_shape(lambda x: sp.transitions.Durations(sp.emissions.Poisson(x)), np.ones(2))
