"""The same diagonal Gaussian HMM in each library, behind the same two calls.

`em()` runs ITERATIONS steps from the starting values and returns the means. `viterbi()` returns
the paths as NumPy arrays. Data is converted beforehand, in each library's own form.
"""

import numpy as np

ITERATIONS = 10
CHANNELS = 4


def problem(states, sequences, steps):
    """Data from a sticky chain, and starting values near the truth."""
    rng = np.random.default_rng(0)
    means = 2 * rng.standard_normal((states, CHANNELS))
    fresh = rng.integers(states, size=(sequences, steps))
    moved = np.where(rng.random(fresh.shape) < 0.1, np.arange(steps), 0)
    paths = np.take_along_axis(fresh, np.maximum.accumulate(moved, axis=1), axis=1)
    data = means[paths] + rng.standard_normal((sequences, steps, CHANNELS))
    start = {
        "initial": np.full(states, 1 / states),
        "transition": 0.8 * np.eye(states) + 0.2 / states,
        "mean": means + 0.3 * rng.standard_normal(means.shape),
        "scale": np.full(means.shape, 1.2),
    }
    return data, start


class Seqppl:
    def __init__(self, data, start):
        import seqppl as sp

        self.fit_em, self.data = sp.fit_em, sp.Sequences(list(data))
        emission = sp.emissions.Gaussian(start["mean"], start["scale"])
        moves = {name: start[name] for name in ("initial", "transition")}
        self.model = sp.HMM(len(start["mean"]), emission, **moves)

    def em(self):
        fit = self.fit_em(self.model, self.data, max_iter=ITERATIONS, tol=0, progress=False)
        return fit.model.emission.mean

    def viterbi(self):
        return self.model.infer(self.data).best_path()


class Hmmlearn:
    def __init__(self, data, start):
        from hmmlearn.hmm import GaussianHMM

        self.family, self.start = GaussianHMM, start
        self.data = data.reshape(-1, CHANNELS), [data.shape[1]] * len(data)

    def model(self):
        start, settings = self.start, {"init_params": "", "implementation": "scaling"}
        model = self.family(len(start["mean"]), n_iter=ITERATIONS, tol=-np.inf, **settings)
        model.startprob_, model.transmat_ = start["initial"], start["transition"]
        model.means_, model.covars_ = start["mean"], start["scale"] ** 2
        return model

    def em(self):
        return self.model().fit(*self.data).means_

    def viterbi(self):
        return self.model().predict(*self.data)


class Dynamax:
    """Jitted once and reused. Its own `fit_em` compiles on every call, which would flatter us."""

    def __init__(self, data, start):
        import jax
        import jax.numpy as jnp
        from dynamax.hidden_markov_model import DiagonalGaussianHMM

        flat = {"initial_probs_concentration": 1.0001, "transition_matrix_concentration": 1.0001}
        model = DiagonalGaussianHMM(len(start["mean"]), CHANNELS, **flat)
        self.data = jnp.asarray(data)
        self.parameters, properties = model.initialize(
            initial_probs=jnp.asarray(start["initial"]),
            transition_matrix=jnp.asarray(start["transition"]),
            emission_means=jnp.asarray(start["mean"]),
            emission_scale_diags=jnp.asarray(start["scale"]),
        )
        state = model.initialize_m_step_state(self.parameters, properties)

        def step(parameters, data):
            statistics, _ = jax.vmap(lambda y: model.e_step(parameters, y))(data)
            return model.m_step(parameters, properties, statistics, state)[0]

        self.step = jax.jit(step)
        self.decode = jax.jit(jax.vmap(model.most_likely_states, (None, 0)))

    def em(self):
        parameters = self.parameters
        for _ in range(ITERATIONS):
            parameters = self.step(parameters, self.data)
        return np.asarray(parameters.emissions.means)

    def viterbi(self):
        return np.asarray(self.decode(self.parameters, self.data))


LIBRARIES = {"seqppl": Seqppl, "hmmlearn": Hmmlearn, "dynamax": Dynamax}
