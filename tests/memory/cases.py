"""Small models with memory, each beside the score of one path written out in float64."""

import itertools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import constraints
from scipy import stats
from scipy.special import log_softmax

import seqppl as sp
from seqppl.emissions import Autoregressive, Categorical, Gaussian
from seqppl.transitions import HigherOrder
from tests.enumeration import Paths, log

rng = np.random.default_rng(0)
Y = [np.array(y) for y in ([0.2, 1.9, 1.1, -0.4, 2.2], [1.5], [0.7, np.nan, 0.1, 1.8, 2.4])]
X = [rng.normal(size=(len(y), 1)) for y in Y]
DATA = sp.Sequences(Y, X)


class Case(NamedTuple):
    """`score(path, y, x)` is the log-probability of a path and the observations, or any score."""

    model: sp.Model
    score: Callable

    def paths(self, y, x=None):
        states = len(self.model.states)
        paths = np.array(list(itertools.product(range(states), repeat=len(y))))
        return Paths(paths, np.array([self.score(path, y, x) for path in paths]), states)


def rows(*shape):
    return rng.dirichlet(np.full(shape[-1], 2), shape[:-1])


def markov(path, initial, matrix):
    return log(initial[path[0]]) + log(np.asarray(matrix)[path[:-1], path[1:]]).sum()


def higher(path, initial, opening, probs):
    order = probs.ndim - 1
    runs = (tuple(path[t - order : t + 1]) for t in range(order, len(path)))
    return markov(path[:order], initial, opening) + sum(log(probs[run]) for run in runs)


def normal(path, y, mean, scale=1):
    return np.nansum(stats.norm.logpdf(y, np.asarray(mean)[path], scale))


MEAN, SCALE = np.array([0.1, 1.6]), np.array([0.8, 1.2])
WEIGHT = np.array([[0.6, -0.3, 0.2], [-0.2, 0.4, 0.1]])
START, MOVES = np.array([0.3, 0.7]), np.array([[0.8, 0.2], [0.35, 0.65]])


def lagged(order):
    return Autoregressive(order, Gaussian(MEAN, SCALE), form="hamilton", weight=WEIGHT[:, :order])


def deviations(path, y, order):
    z, steps = y - MEAN[path], range(order, len(y))
    errors = [z[t] - WEIGHT[path[t], :order] @ z[t - order : t][::-1] for t in steps]
    return np.nansum(stats.norm.logpdf(errors, 0, SCALE[path[order:]]))


def hamilton():
    model = sp.HMM(2, lagged(2), initial=START, transition=MOVES)
    return Case(model, lambda s, y, x: markov(s, START, MOVES) + deviations(s, y, 2))


def hamilton_with_inputs():
    pull = np.array([[0, 1.5], [-0.7, 0]])
    chain = {"transition": MOVES, "transition_weight": pull[..., None]}
    model = sp.IOHMM(2, lagged(1), initial="stationary_at_start", **chain)

    def score(s, y, x):
        moves = log_softmax(log(MOVES) + pull * x[:, :, None], 2)
        entering = np.exp([moves[0, 1, 0], moves[0, 0, 1]])
        later = moves[np.arange(1, len(s)), s[:-1], s[1:]].sum()
        return log(entering[s[0]] / entering.sum()) + later + deviations(s, y, 1)

    return Case(model, score)


def hamilton_that_ends():
    moves, final = MOVES * [[0.9], [0.6]], np.array([0.1, 0.4])
    model = sp.HMM(2, lagged(1), initial=START, transition=moves, final=final)
    return Case(
        model, lambda s, y, x: markov(s, START, moves) + log(final[s[-1]]) + deviations(s, y, 1)
    )


def hamilton_with_durations():
    lasts = rows(2, 20)  # So many ages make the plain chain sparse.
    model = sp.HSMM(2, lagged(1), Categorical(lasts), initial=START)

    def score(s, y, x):
        *ended, (state, age) = [(k, len(list(run)) - 1) for k, run in itertools.groupby(s)]
        visits = sum(log(lasts[run]) for run in ended) + log(lasts[state, age:].sum())
        return log(START[s[0]]) + visits + deviations(s, y, 1)

    return Case(model, score)


def higher_order(states=3, order=2, lags=0):
    """Nothing leads from the last state to the first, and no run of 0s may be longer than order."""
    allowed = np.ones((states,) * (order + 1), bool)
    allowed[(0,) * (order + 1)], allowed[..., -1, 0] = False, states == 2
    probs, opening = rows(*allowed.shape) * allowed, rows(states, states)
    opening[-1, 0] *= states == 2
    probs, opening = (x / x.sum(-1, keepdims=True) for x in (probs, opening))
    initial, mean = rows(states), np.linspace(0, 2, states)
    part = HigherOrder(order, probs, opening=opening, allowed=allowed)
    emission = lagged(lags) if lags else Gaussian(mean, 1)

    def score(s, y, x):
        emitted = deviations(s, y, lags) if lags else normal(s, y, mean)
        return higher(s, initial, opening, probs) + emitted

    return Case(sp.HMM(states, emission, initial=initial, transition=part), score)


def stationary_third_order():
    probs = rows(2, 2, 2, 2)
    joint = np.full((2, 2, 2), 1 / 8)
    for _ in range(500):
        joint = np.einsum("ijk,ijkl->jkl", joint, probs)

    def score(s, y, x):
        later = sum(log(probs[tuple(s[t - 3 : t + 1])]) for t in range(3, len(s)))
        return log(joint[tuple(s[:3])].sum()) + later + normal(s, y, MEAN)

    return Case(
        sp.HMM(2, Gaussian(MEAN, 1), initial="stationary", transition=probs, order=3), score
    )


class Momentum(sp.transitions.Transitions):
    """Each state pulls by the input, and draws the chain back to itself two steps later."""

    pull: jax.Array = sp.parameter(constraints.real, "state")
    back: jax.Array = sp.parameter(constraints.real, "previous_state")

    def markov_order(self):
        return 2

    def potentials(self, inputs):
        returning = jnp.vstack([jnp.diag(self.back), jnp.zeros_like(self.back)])
        staying = jnp.diag(self.pull * inputs[0])
        return jax.nn.log_softmax(returning[:, None] + staying)

    def init(self, start):
        return {"pull": np.zeros(start.states), "back": np.zeros(start.states)}


class Echo(sp.emissions.Emission):
    """Normal, about the state's level plus half of the one before."""

    level: jax.Array = sp.parameter(constraints.real, "state")

    def num_state_lags(self):
        return 1

    def log_prob(self, y, inputs):
        return jax.scipy.stats.norm.logpdf(y[0], self.level[:, None] + self.level / 2)

    def sample(self, key, state, inputs):
        return self.level[state[0]] + self.level[state[1]] / 2 + jax.random.normal(key, (1,))

    def init(self, start):
        return {"level": start.observations[:, 0] @ start.weights / start.weights.sum(0) / 1.5}

    def statistics(self, y, weights, inputs):
        design = jnp.eye(len(weights))[:, None] + jnp.eye(len(weights)) / 2
        weighted = weights[..., None] * design
        return jnp.einsum("ijk,ijl->kl", weighted, design), weighted.sum((0, 1)) * y

    def m_step(self, statistics, current):
        return {"level": jnp.linalg.solve(*statistics)}


def own_parts():
    pull, back = np.array([0.8, -0.5]), np.array([1.2, 0.4])
    part = Momentum(pull=pull, back=back, inputs=True)

    def score(s, y, x):
        total, hot = log(START[s[0]]), np.eye(2)[s]
        for t in range(1, len(s)):
            total += log_softmax(hot[t - 1] * pull * x[t] + (t > 1) * hot[t - 2] * back)[s[t]]
        return total + np.nansum(stats.norm.logpdf(y, MEAN[s] + MEAN[np.r_[s[0], s[:-1]]] / 2))

    return Case(sp.HMM(2, Echo(level=MEAN), initial=START, transition=part), score)


def tagger(kind, states=3, order=2):
    allowed = np.ones((states, states), bool)
    allowed[-1, 0] = False
    shapes = {"initial": 1, "transition": 2, "final": 1, "history": order + 1}
    p = {name: rng.normal(size=(states,) * axes) for name, axes in shapes.items()}
    weight = rng.normal(size=(1, states))

    def score(s, y, x):
        total = 0
        for t in range(len(s)):
            scores = x[t] @ weight + (t == len(s) - 1) * p["final"]
            scores = scores + ((p["transition"] + log(allowed))[s[t - 1]] if t else p["initial"])
            scores = scores + (p["history"][tuple(s[t - order : t])] if t >= order else 0)
            total += (scores if kind is sp.CRF else log_softmax(scores))[s[t]]
        return total

    return Case(kind(states, order=order, allowed=allowed, weight=weight, **p), score)


CASES = {
    "Hamilton": hamilton(),
    "Hamilton with inputs": hamilton_with_inputs(),
    "Hamilton that ends": hamilton_that_ends(),
    "Hamilton with durations": hamilton_with_durations(),
    "second order": higher_order(),
    "sparse fourth order": higher_order(2, 4, 0),
    "second order with three lags": higher_order(2, 2, 3),
    "third order with one lag": higher_order(2, 3, 1),
    "stationary third order": stationary_third_order(),
    "own parts": own_parts(),
    "CRF": tagger(sp.CRF),
    "sparse CRF": tagger(sp.CRF, 3, 3),
    "sparse MEMM": tagger(sp.MEMM, 3, 3),
}
