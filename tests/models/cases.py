"""One small model of each family, with its density by SciPy and its twin in hmmlearn."""

import numpy as np
from hmmlearn import hmm
from scipy import stats

import seqppl as sp
from tests.enumeration import Paths, log

INITIAL = np.array([0.7, 0.3])
TRANSITION = np.array([[0.85, 0.15], [0.25, 0.75]])
MEAN = np.array([[0.0, 1.0], [2.5, -1.0]])
SCALE = np.array([[1.0, 0.5], [0.8, 1.5]])
COVARIANCE = np.array([[[1.0, 0.6], [0.6, 0.8]], [[0.7, -0.4], [-0.4, 2.0]]])
RATE = np.array([2.0, 7.0])
PROBS = np.array([[0.7, 0.2, 0.1], [0.1, 0.3, 0.6]])

EMISSIONS = {
    "gaussian": sp.emissions.Gaussian(MEAN, SCALE),
    "multivariate": sp.emissions.MultivariateGaussian(MEAN, COVARIANCE),
    "poisson": sp.emissions.Poisson(RATE),
    "categorical": sp.emissions.Categorical(PROBS),
}


def model_of(family, states=2, **changes):
    arguments = {"initial": INITIAL, "transition": TRANSITION} | changes
    return sp.HMM(states, EMISSIONS[family], **arguments)


def twin_of(family):
    """With hmmlearn's priors off, and set to take one step of EM."""
    settings = {"n_components": 2, "init_params": "", "n_iter": 1}
    if family == "poisson":
        twin = hmm.PoissonHMM(**settings)
        twin.lambdas_ = RATE[:, None].copy()
    elif family == "categorical":
        twin = hmm.CategoricalHMM(**settings)
        twin.emissionprob_ = PROBS.copy()
    else:
        kind, covars = ("diag", SCALE**2) if family == "gaussian" else ("full", COVARIANCE.copy())
        twin = hmm.GaussianHMM(**settings, covariance_type=kind, covars_prior=0)
        twin.n_features, twin.means_, twin.covars_ = 2, MEAN.copy(), covars
    twin.startprob_, twin.transmat_ = INITIAL.copy(), TRANSITION.copy()
    return twin


def drawn(family, lengths, seed=0):
    """Sequences `[T, channels]`, drawn by hmmlearn."""
    twin, random = twin_of(family), np.random.RandomState(seed)
    return [twin.sample(length, random_state=random)[0] for length in lengths]


def log_density(emission, rows):
    """`[T, K]`, from the channels that are not NaN."""
    node = np.zeros((len(rows), len(emission.sort_key())))
    for t, k in np.ndindex(node.shape):
        y = np.atleast_1d(rows[t]).astype(float)
        seen = ~np.isnan(y)
        if not seen.any():
            continue
        if isinstance(emission, sp.emissions.Poisson):
            node[t, k] = stats.poisson.logpmf(y, emission.rate[k])[seen].sum()
        elif isinstance(emission, sp.emissions.Categorical):
            node[t, k] = log(emission.probs[k, int(y[0])])
        elif isinstance(emission, sp.emissions.Gaussian):
            node[t, k] = stats.norm.logpdf(y, emission.mean[k], emission.scale[k])[seen].sum()
        else:
            mean, covariance = emission.mean[k][seen], emission.covariance[k][np.ix_(seen, seen)]
            node[t, k] = stats.multivariate_normal.logpdf(y[seen], mean, covariance)
    return node


def enumerated(model, rows, labels=()):
    """Every path of one sequence. `labels` holds positions in the states, or None."""
    node = log_density(model.emission, rows)
    for t, label in enumerate(labels):
        if label is not None:
            node[t, np.arange(node.shape[1]) != label] = -np.inf
    stop = None if model.final is None else log(model.final)
    return Paths.of(log(model.initial), node, log(model.transition), stop)
