"""The same diagonal Gaussian HMM in each library, behind the same calls.

`em()` runs ITERATIONS steps from the starting values and returns the means. `viterbi()` and
`marginals()` return NumPy arrays, and `samples()` SAMPLES paths of the first sequence. `restarts()`
returns the best log-likelihood of RESTARTS fits to convergence, from the library's own starts. Data
is converted beforehand, to each library's form.
"""

import os
from typing import NamedTuple

import numpy as np

ITERATIONS = 10
CHANNELS = 4
SAMPLES = 4
RESTARTS, TOLERANCE = 10, 1e-7  # A fit has converged when it gains less than this for each step.


class Problem(NamedTuple):
    """`steps` is each sequence's length, or the least and the greatest."""

    states: int
    sequences: int
    steps: int | tuple[int, int]
    moves: str = "dense"

    def __str__(self):
        steps = "{:,} to {:,}".format(*self.steps) if np.ndim(self.steps) else f"{self.steps:,}"
        kind = "" if self.moves == "dense" else f", {self.moves}"
        return f"{self.states}; {self.sequences:,} x {steps}{kind}"

    def drawn(self, seed=0):
        """Sequences from a sticky chain, and starting values near the truth."""
        rng, states = np.random.default_rng(0), self.states
        means = 2 * rng.standard_normal((states, CHANNELS))
        near = means + 0.3 * rng.standard_normal(means.shape)
        rng = np.random.default_rng(1 + seed)
        least, most = np.broadcast_to(self.steps, 2)
        shape, gap = (self.sequences, most), np.arange(states) - np.arange(states)[:, None]
        moved, initial = rng.random(shape) < 0.1, np.full(states, 1 / states)
        if self.moves == "dense":
            latest = np.maximum.accumulate(np.where(moved, np.arange(most), 0), axis=1)
            paths, allowed = np.take_along_axis(rng.integers(states, size=shape), latest, 1), 1
        elif self.moves == "left to right":
            paths = np.minimum((moved & (np.arange(most) > 0)).cumsum(1), states - 1)
            allowed, initial = (gap == 0) | (gap == 1), np.eye(states)[0]
        else:  # Only to a neighbour, round a ring.
            walk = (moved * rng.choice([-1, 1], shape)).cumsum(1)
            paths = (rng.integers(states, size=(self.sequences, 1)) + walk) % states
            allowed = (gap + 1) % states <= 2
        allowed = np.ones((states, states)) * allowed
        start = {
            "initial": initial,
            "transition": 0.8 * np.eye(states) + 0.2 * allowed / allowed.sum(1, keepdims=True),
            "mean": near,
            "scale": np.full(means.shape, 1.2),
        }
        data = means[paths] + rng.standard_normal((*shape, CHANNELS))
        return [y[: rng.integers(least, most + 1)] for y in data], start


def precision():
    return np.float64 if os.environ.get("JAX_ENABLE_X64") == "1" else np.float32


class Seqppl:
    def __init__(self, data, start):
        import seqppl as sp

        self.sp, self.data = sp, sp.Sequences(data)
        emission = sp.emissions.Gaussian(start["mean"], start["scale"])
        moves = {name: start[name] for name in ("initial", "transition")}
        self.model = sp.HMM(len(start["mean"]), emission, **moves)

    def em(self):
        fit = self.sp.fit_em(self.model, self.data, max_iter=ITERATIONS, tol=0, progress=False)
        return fit.model.emission.mean

    def viterbi(self):
        return self.model.infer(self.data).best_path()

    def marginals(self):
        return self.model.infer(self.data).marginals()

    def samples(self):
        return self.model.infer(self.data).sample(SAMPLES)[0]

    def restarts(self):
        model = self.sp.HMM(len(self.model.states), self.sp.emissions.Gaussian())
        settings = {"restarts": RESTARTS, "moves": 0, "tol": TOLERANCE, "progress": False}
        return self.sp.fit_em(model, self.data, **settings).log_likelihood


class Hmmlearn:
    """Always in float64, with the faster of its two recursions."""

    def __init__(self, data, start):
        from hmmlearn.hmm import GaussianHMM

        self.family, self.start = GaussianHMM, start
        self.data = np.concatenate(data), [len(y) for y in data]

    def model(self):
        start, settings = self.start, {"init_params": "", "implementation": "scaling"}
        model = self.family(len(start["mean"]), n_iter=ITERATIONS, tol=-np.inf, **settings)
        model.startprob_, model.transmat_ = start["initial"], start["transition"]
        model.means_, model.covars_ = start["mean"], start["scale"] ** 2
        return model

    def em(self):
        return self.model().fit(*self.data).means_

    def viterbi(self):
        return [self.model().predict(*self.data)]

    def marginals(self):
        return [self.model().predict_proba(*self.data)]

    def restarts(self):
        settings = {"n_iter": 1000, "tol": TOLERANCE * len(self.data[0])}
        settings["implementation"] = "scaling"
        models = (
            self.family(len(self.start["mean"]), random_state=i, **settings)
            for i in range(RESTARTS)
        )
        return max(model.fit(*self.data).monitor_.history[-1] for model in models)


class Dynamax:
    """Jitted once and reused. Its own `fit_em` compiles on every call, which would flatter us.

    Its models take no ragged data, so that is padded, and masked around its smoother.
    """

    parallel = False

    def __init__(self, data, start):
        import jax
        import jax.numpy as jnp
        from dynamax import hidden_markov_model as hmm

        flat = {"initial_probs_concentration": 1.0001, "transition_matrix_concentration": 1.0001}
        self.model = model = hmm.DiagonalGaussianHMM(len(start["mean"]), CHANNELS, **flat)
        self.lengths, self.key = np.array([len(y) for y in data]), jax.random.key
        real = np.arange(self.lengths.max()) < self.lengths[:, None]
        padded = np.zeros((*real.shape, CHANNELS))
        padded[real], ragged = np.concatenate(data), not real.all()
        self.data = jnp.asarray(padded), jnp.asarray(real)
        self.parameters, self.properties = model.initialize(
            initial_probs=jnp.asarray(start["initial"]),
            transition_matrix=jnp.asarray(start["transition"]),
            emission_means=jnp.asarray(start["mean"]),
            emission_scale_diags=jnp.asarray(start["scale"]),
        )
        state = model.initialize_m_step_state(self.parameters, self.properties)

        smoother = hmm.parallel_hmm_smoother if self.parallel else hmm.hmm_smoother
        sampler = hmm.parallel_hmm_posterior_sample if self.parallel else hmm.hmm_posterior_sample

        def chain(parameters, y, real):
            initial, moves, scores = model._inference_args(parameters, y, None)
            return initial, moves, scores * real[:, None] if ragged else scores

        def expect(parameters, y, real):
            if not ragged and not self.parallel:
                return model.e_step(parameters, y)
            initial, moves, scores = chain(parameters, y, real)
            found = smoother(initial, moves, scores)
            found = found._replace(smoothed_probs=found.smoothed_probs * real[:, None])
            onward = (found.smoothed_probs / found.predicted_probs.clip(1e-30))[1:]
            emitted = model.emission_component.collect_suff_stats(parameters.emissions, found, y)
            counts = found.initial_probs, moves * (found.filtered_probs[:-1].T @ onward)
            return (*counts, emitted), found.marginal_loglik

        def step(parameters, *data):
            statistics, scores = jax.vmap(expect, (None, 0, 0))(parameters, *data)
            return model.m_step(parameters, self.properties, statistics, state)[0], scores.sum()

        def smooth(*given):
            return smoother(*chain(*given)).smoothed_probs

        def sample(parameters, y, real):
            keys, first = jax.random.split(self.key(0), SAMPLES), chain(parameters, y[0], real[0])
            return jax.vmap(lambda key: sampler(key, *first)[1])(keys)

        self.sample = jax.jit(sample)
        self.step, self.smooth = jax.jit(step), jax.jit(jax.vmap(smooth, (None, 0, 0)))
        # Without its log-likelihood, a step on one long sequence is seven times as fast.
        self.blind_step = jax.jit(lambda *given: step(*given)[0])
        self.decode = jax.jit(jax.vmap(lambda *x: hmm.hmm_posterior_mode(*chain(*x)), (None, 0, 0)))

    def em(self):
        parameters = self.parameters
        for _ in range(ITERATIONS):
            parameters = self.blind_step(parameters, *self.data)
        return np.asarray(parameters.emissions.means)

    def viterbi(self):
        return self.trimmed(self.decode(self.parameters, *self.data))

    def marginals(self):
        return self.trimmed(self.smooth(self.parameters, *self.data))

    def samples(self):
        return np.asarray(self.sample(self.parameters, *self.data))

    def trimmed(self, padded):
        padded = np.asarray(padded)
        if self.lengths.min() == padded.shape[1]:
            return padded
        return [x[:n] for x, n in zip(padded, self.lengths, strict=True)]

    def own_fit(self):
        settings = {"num_iters": ITERATIONS, "verbose": False}
        found, _ = self.model.fit_em(self.parameters, self.properties, self.data[0], **settings)
        return np.asarray(found.emissions.means)

    def restarts(self):
        best = -np.inf
        for seed in range(RESTARTS):
            parameters, _ = self.model.initialize(self.key(seed), "kmeans", emissions=self.data[0])
            scores = [-np.inf]
            while len(scores) < 2 or scores[-1] - scores[-2] >= TOLERANCE * self.lengths.sum():
                parameters, score = self.step(parameters, *self.data)
                scores.append(float(score))
            best = max(best, scores[-1])
        return best


class ParallelDynamax(Dynamax):
    """With its associative scans, which it has for all but Viterbi."""

    parallel = True


class Pomegranate:
    """Sequences of one length run as a batch. It always fits the probabilities of ending too."""

    def __init__(self, data, start):
        import torch
        from pomegranate import distributions, hmm

        self.normal, self.family = distributions.Normal, hmm.DenseHMM
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.set_default_dtype(torch.float64 if precision() is np.float64 else torch.float32)
        torch.set_default_device(self.device)
        self.start = {name: torch.tensor(x.astype(precision())) for name, x in start.items()}
        batches = [np.stack(data)] if len(set(map(len, data))) == 1 else [y[None] for y in data]
        self.data = [torch.tensor(x.astype(precision())) for x in batches]

    def model(self):
        start = {name: x.clone() for name, x in self.start.items()}
        pairs = zip(start["mean"], start["scale"] ** 2, strict=True)
        normals = [self.normal(*pair, covariance_type="diag") for pair in pairs]
        moves = {"edges": start["transition"], "starts": start["initial"]}
        model = self.family(normals, **moves, max_iter=ITERATIONS).to(self.device)
        model.tol = -np.inf  # The constructor refuses it.
        return model

    def em(self):
        data = self.data[0] if len(self.data) == 1 else [x[0] for x in self.data]
        return np.stack([x.means.cpu().numpy() for x in self.model().fit(data).distributions])

    def viterbi(self):
        model = self.model()
        return [path for x in self.data for path in model.viterbi(x).cpu().numpy()]

    def marginals(self):
        model = self.model()
        return [each for x in self.data for each in model.predict_proba(x).cpu().numpy()]


LIBRARIES = {"seqppl": Seqppl, "hmmlearn": Hmmlearn, "dynamax": Dynamax, "pomegranate": Pomegranate}
