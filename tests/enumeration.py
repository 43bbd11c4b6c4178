"""The oracle: every path written out, in NumPy's float64."""

import itertools

import numpy as np
from scipy.special import entr, logsumexp


class Paths:
    """A distribution given as a list of all paths and their scores."""

    def __init__(self, paths, scores, states):
        self.paths, self.scores, self.states = paths, scores, states
        self.log_z = logsumexp(scores)
        self.log_probs = scores - self.log_z
        self.probs = np.exp(self.log_probs)
        self.hot = np.eye(states)[paths]

    @classmethod
    def of(cls, start, node, edge, stop=None, length=None):
        start, node, edge = (np.asarray(x, float) for x in (start, node, edge))
        steps, states = len(node) if length is None else int(length), len(start)
        paths = np.array(list(itertools.product(range(states), repeat=steps)))
        scores = start[paths[:, 0]] + node[np.arange(steps), paths].sum(1)
        for t in range(steps - 1):
            scores += (edge if edge.ndim == 2 else edge[t])[paths[:, t], paths[:, t + 1]]
        if stop is not None:
            scores += np.asarray(stop)[paths[:, -1]]
        return cls(paths, scores, states)

    @classmethod
    def mixture(cls, parts, reweight=False):
        scores = [part.scores if reweight else part.log_probs for part in parts]
        return cls(parts[0].paths, logsumexp(scores, axis=0), parts[0].states)

    def marginals(self):
        return np.einsum("n,ntk->tk", self.probs, self.hot)

    def pair_marginals(self):
        return np.einsum("n,nti,ntj->tij", self.probs, self.hot[:, :-1], self.hot[:, 1:])

    def entropy(self):
        return entr(self.probs).sum()

    def best(self):
        return self.paths[self.probs.argmax()]

    def index(self, paths):
        return np.asarray(paths) @ self.states ** np.arange(self.paths.shape[1])[::-1]

    def assert_sampled(self, samples):
        """Each path turns up as often as it should, within five standard errors."""
        n = len(samples)
        counts = np.bincount(self.index(samples), minlength=len(self.paths))
        assert not counts[self.probs == 0].any()
        spread = np.sqrt(n * self.probs * np.maximum(1 - self.probs, 0))
        assert (np.abs(counts - n * self.probs) <= 5 * spread + 3).all()


def log(x):
    with np.errstate(divide="ignore"):
        return np.log(np.asarray(x, float))


def plain_forward_backward(start, node, edge):
    """log Z and marginals of a chain too long to enumerate."""
    alpha, beta = np.zeros((2, *node.shape))
    alpha[0] = start + node[0]
    for t in range(1, len(node)):
        alpha[t] = np.logaddexp.reduce(alpha[t - 1][:, None] + edge, 0) + node[t]
        beta[-1 - t] = np.logaddexp.reduce(edge + node[-t] + beta[-t], 1)
    log_z = logsumexp(alpha[-1])
    return log_z, np.exp(alpha + beta - log_z)
