"""Small mixtures, and their likelihood from that of each component by itself."""

import numpy as np
from scipy.special import log_softmax

import seqppl as sp
from seqppl.emissions import Gaussian, Poisson

MOVES = np.array([[0.8, 0.2], [0.3, 0.7]])
Y = [np.array(y, float) for y in ([2, 0, np.nan, 1, 4], [5, 3, 6], [1], [0, 1, 7, 2])]
X = [np.random.default_rng(i).normal(size=(len(y), 2)) for i, y in enumerate(Y)]
DATA = sp.Sequences(Y, X)
SHARES, WEIGHT = np.array([0.4, 0.6]), np.array([[0], [1.5]])

COUNTS = sp.HMM(["low", "high"], Poisson([1, 5]), initial=[0.4, 0.6], transition=MOVES)
STEADY = sp.HMM(1, Gaussian(3, 2), initial=[1], transition=[[1]])


def mixed(*components):
    return sp.MixtureOf(list(components), inputs=[1], membership=SHARES, membership_weight=WEIGHT)


def log_prior(x):
    """Of the two components of a model from `mixed`."""
    return log_softmax(np.log(SHARES) + WEIGHT @ x[0, 1:])


def log_joint(components, observations=Y):
    """`[sequences, components]`."""
    return np.array(
        [
            log_prior(x) + [own.log_likelihood(sp.Sequences([y], [x])) for own in components]
            for y, x in zip(observations, X, strict=True)
        ]
    )


def two_kinds(sequences=60, length=20):
    """Calm sequences and wild ones, with their states as labels."""
    calm = sp.HMM(2, Poisson([1, 6]), initial=[0.5, 0.5], transition=[[0.95, 0.05], [0.1, 0.9]])
    wild = sp.HMM(2, Poisson([3, 14]), initial=[0.5, 0.5], transition=[[0.5, 0.5], [0.6, 0.4]])
    truth = sp.MixtureOf([calm, wild], membership=[0.7, 0.3])
    return truth, truth.simulate(length, sequences)
