"""Effective samples a second beside a NumPyro model written by hand. `run.py` calls this.

Both have 3 Gaussian states, 2,000 steps, the same priors, and 4 chains of 1,000 draws after 1,000
of warm-up, on all cores. Each gets a new process, and the first call includes compilation. NumPyro
keeps nothing on disk, so its next process is as its first. The size is the least bulk effective
size of any parameter. The run fails if the posteriors differ.
"""

import time

import numpy as np
from measuring import figure, in_new_processes, isolated, peak_megabytes, row, table

STATES, STEPS, CHAINS, DRAWS = 3, 2000, 4, 1000
MEANS = np.array([-2.5, 0, 2.5])
PATHS = "initial", "transition", "emission.mean", "emission.scale"


def observations(steps=STEPS):
    rng, path = np.random.default_rng(0), [0]
    for _ in range(steps - 1):
        path.append(path[-1] if rng.random() < 0.9 else rng.integers(STATES))
    return MEANS[path] + rng.standard_normal(steps)


def ours(y):
    from numpyro.distributions import HalfNormal, Normal

    import seqppl as sp

    model = sp.HMM(STATES, sp.emissions.Gaussian())
    priors = {"emission.mean": Normal(0, 5), "emission.scale": HalfNormal(3)}
    return lambda seed: sp.fit_nuts(model, y, priors=priors, seed=seed, progress=False).samples


def by_hand(y):
    """With NumPyro's defaults, and started at the true means, so that no label switches."""
    import numpyro

    numpyro.set_host_device_count(CHAINS)
    import jax
    import jax.numpy as jnp
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    def model(y):
        flat = dist.Dirichlet(jnp.ones(STATES))
        initial = numpyro.sample(PATHS[0], flat)
        log_moves = jnp.log(numpyro.sample(PATHS[1], flat.expand([STATES])))
        mean = numpyro.sample(PATHS[2], dist.Normal(0, 5).expand([STATES]))
        scale = numpyro.sample(PATHS[3], dist.HalfNormal(3).expand([STATES]))
        node = dist.Normal(mean, scale).log_prob(y[:, None])

        def step(alpha, now):
            return jax.nn.logsumexp(alpha[:, None] + log_moves, 0) + now, None

        alpha, _ = jax.lax.scan(step, jnp.log(initial) + node[0], node[1:])
        numpyro.factor("y", jax.nn.logsumexp(alpha))

    start = {PATHS[1]: 0.9 * np.eye(STATES) + 0.1 / STATES, PATHS[2]: MEANS, PATHS[3]: np.ones(3)}
    kernel = NUTS(model, init_strategy=init_to_value(values=start))
    sampler = MCMC(
        kernel, num_warmup=DRAWS, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
    )

    def fit(seed):
        sampler.run(jax.random.key(seed), y)
        return jax.device_get(sampler.get_samples(group_by_chain=True))

    return fit


def measure(library):
    """The first call and the second: each one's draws `[chain, draw, entry]`, time and memory."""
    fit, results = library(observations()), []
    for seed in range(2):
        start, samples = time.perf_counter(), fit(seed)
        draws = np.concatenate([samples[path].reshape(CHAINS, DRAWS, -1) for path in PATHS], 2)
        results.append((draws, time.perf_counter() - start, peak_megabytes()))
    return results


def compare(x64):
    (first, warm), (following, _) = in_new_processes(2, measure, ours, x64=x64)
    their_first, their_warm = isolated(measure, by_hand, x64=x64)
    pairs = {
        "first ever": (first, their_first),
        "next process": (following, their_first),
        "warm": (warm, their_warm),
    }
    import arviz

    table("call", "seqppl s", "size", "by hand s", "size", "ratio", "peak MB", "ratio")
    ratios = {}
    for call, ((mine, seconds, peak), (other, slower, their_peak)) in pairs.items():
        size, theirs = (min(map(arviz.ess, np.moveaxis(x, 2, 0))) for x in (mine, other))
        ratios[call] = size / seconds / (theirs / slower)
        cells = seconds, size, slower, theirs, ratios[call], peak, their_peak / peak
        row(call, *map(figure, cells))
        gap = np.abs(mine.mean((0, 1)) - other.mean((0, 1))) / other.std((0, 1))
        np.testing.assert_array_less(gap, 0.15)
    return [("NUTS, effective samples a second", ratios["warm"], ratios["first ever"])]
