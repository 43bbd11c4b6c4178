"""A jitted gradient of `log_prob` beside that of dynamax: `python benchmarks/log_prob.py`.

The model is Gaussian, with two channels, and the data is an argument of the jitted function. Each
library and problem gets a new process. Cold is the first call, compilation included; warm is the
fastest later one. A ratio is dynamax's figure over ours. The run fails if the gradients differ.
"""

import numpy as np
from measuring import figure, isolated, row, table, timed

CHANNELS = 2
PROBLEMS = [(k, *size) for size in [(1, 1000), (1, 100_000), (100, 200)] for k in (4, 16)]
"""States, sequences and steps. Several sequences go through `jax.vmap`."""


def drawn(states, sequences, steps):
    """Parameters, and data that stays about ten steps in each state."""
    rng = np.random.default_rng(0)
    values = {
        "initial": np.full(states, 1 / states),
        "transition": 0.9 * np.eye(states) + 0.1 / states,
        "mean": 3 * rng.normal(size=(states, CHANNELS)),
        "scale": np.ones((states, CHANNELS)),
    }
    visit = np.cumsum(rng.random(sequences * steps) < 0.1)
    path = rng.integers(states, size=visit[-1] + 1)[visit].reshape(sequences, steps)
    return values, values["mean"][path] + 0.3 + rng.normal(size=(sequences, steps, CHANNELS))


def with_seqppl(values):
    import seqppl as sp

    def log_prob(values, y):
        emission = sp.emissions.Gaussian(values["mean"], values["scale"])
        chain = {name: values[name] for name in ("initial", "transition")}
        return sp.HMM(len(values["initial"]), emission, **chain).log_prob(y)

    return log_prob, values, lambda gradient: gradient["mean"]


def with_dynamax(values):
    from dynamax.hidden_markov_model import DiagonalGaussianHMM

    model = DiagonalGaussianHMM(len(values["initial"]), CHANNELS)
    parameters, _ = model.initialize(
        initial_probs=values["initial"],
        transition_matrix=values["transition"],
        emission_means=values["mean"],
        emission_scale_diags=values["scale"],
    )
    return model.marginal_log_prob, parameters, lambda gradient: gradient.emissions.means


def prepared(library, problem):
    """A call that returns the gradient of the means, having worked out that of every parameter."""
    import jax

    values, y = jax.device_put(drawn(*problem))
    log_prob, parameters, of_means = library(values)

    def total(parameters, y):
        return jax.vmap(log_prob, (None, 0))(parameters, y).sum()

    gradient, y = (jax.grad(total), y) if len(y) > 1 else (jax.grad(log_prob), y[0])
    compiled = jax.jit(gradient)
    return lambda: np.asarray(of_means(jax.block_until_ready(compiled(parameters, y))))


def measure(library, problem):
    return timed(prepared(library, problem), seconds=1)


def main():
    columns = "seqppl ms", "dynamax ms", "ratio", "seqppl cold s", "dynamax cold s", "ratio"
    table("states; sequences x steps", *columns)
    for problem in PROBLEMS:
        ours, theirs = (isolated(measure, x, problem) for x in (with_seqppl, with_dynamax))
        if np.abs(ours[0] - theirs[0]).max() > 2e-3 * np.abs(theirs[0]).max():
            raise SystemExit(f"seqppl and dynamax disagree on the gradient for {problem}.")
        warm = [figure(1000 * x[2]) for x in (ours, theirs)]
        cold = map(figure, [ours[1], theirs[1], theirs[1] / ours[1]])
        row("{}; {} x {:,}".format(*problem), *warm, f"**{figure(theirs[2] / ours[2])}**", *cold)


if __name__ == "__main__":
    main()
