"""A CRF and NUTS, beside the same models written by hand on dynamax's filters. `gpu.py` calls this.

The CRF takes 30 iterations of L-BFGS on dense inputs. NUTS has the model and priors of `nuts.py`,
on one long sequence, and by hand its chains are vectorised. The run fails if the results differ.
"""

import numpy as np
from measuring import figure, isolated, row, table, timed
from nuts import CHAINS, MEANS, PATHS, STATES, observations

LABELS, INPUTS, SENTENCES, WORDS, ITERATIONS = 20, 64, 2000, 100, 30
STEPS, DRAWS = 50_000, 200
SCANS = "auto", "parallel"


def under(scan, function, *arguments):
    import seqppl as sp

    with sp.execution(scan=scan):
        return function(*arguments)


def tagged():
    """Sticky labels, and inputs that say a little about them."""
    rng, shape = np.random.default_rng(0), (SENTENCES, WORDS)
    latest = np.maximum.accumulate(np.where(rng.random(shape) < 0.3, np.arange(WORDS), 0), axis=1)
    y = np.take_along_axis(rng.integers(LABELS, size=shape), latest, 1)
    x = 0.25 * rng.standard_normal((LABELS, INPUTS))[y] + rng.standard_normal((*shape, INPUTS))
    return x.astype(np.float32), y


def our_crf(x, y):
    import seqppl as sp

    data = sp.Sequences(inputs=list(x), labels=list(y))
    settings = {"l2": 1, "max_iter": ITERATIONS, "tol": 0, "progress": False}
    return lambda: sp.fit_gradient(sp.CRF(), data, **settings).objective


def crf_by_hand(x, y):
    import jax
    import jax.numpy as jnp
    import optax
    from dynamax.hidden_markov_model import hmm_filter

    def loss(parameters, x, y):
        weight, edge, start, stop = parameters
        node = (x @ weight).at[:, 0].add(start).at[:, -1].add(stop)
        filtered = jax.vmap(hmm_filter, (None, None, 0))(jnp.ones(LABELS), jnp.exp(edge), node)
        labels = jax.nn.one_hot(y, LABELS)
        own = (labels * node).sum() + (labels[:, :-1] @ edge * labels[:, 1:]).sum()
        penalty = sum((part**2).sum() for part in parameters)
        return (filtered.marginal_loglik.sum() - own + penalty) / y.size

    @jax.jit
    def fit(x, y):
        def objective(parameters):
            return loss(parameters, x, y)

        def step(carry, _):
            parameters, state = carry
            value, grad = optax.value_and_grad_from_state(objective)(parameters, state=state)
            change, state = lbfgs.update(
                grad, state, parameters, value=value, grad=grad, value_fn=objective
            )
            return (optax.apply_updates(parameters, change), state), None

        shapes, lbfgs = [(INPUTS, LABELS), (LABELS, LABELS), LABELS, LABELS], optax.lbfgs()
        zeros = [jnp.zeros(shape) for shape in shapes]
        (_, state), _ = jax.lax.scan(step, (zeros, lbfgs.init(zeros)), length=ITERATIONS)
        return optax.tree.get(state, "value") * y.size

    x, y = jnp.asarray(x), jnp.asarray(y)
    return lambda: float(fit(x, y))


def fit_crf(library):
    return timed(library(*tagged()), 1, 3)


def crf():
    theirs = isolated(fit_crf, crf_by_hand)
    table("CRF", "objective", "cold s", "warm s", "cold ratio", "warm ratio")
    row("by hand", *map(figure, theirs), "", "")
    for scan in SCANS:
        ours = isolated(under, scan, fit_crf, our_crf)
        row(scan, *map(figure, [*ours, theirs[1] / ours[1], theirs[2] / ours[2]]))
        if ours[0] > 1.001 * theirs[0]:
            raise SystemExit("seqppl's CRF ends at a worse objective.")


def our_sampler(y):
    from numpyro.distributions import HalfNormal, Normal

    import seqppl as sp

    model, data = sp.HMM(STATES, sp.emissions.Gaussian()), sp.Sequences(y)
    priors = {"emission.mean": Normal(0, 5), "emission.scale": HalfNormal(3)}
    settings = {"priors": priors, "warmup": DRAWS, "draws": DRAWS, "progress": False}
    return lambda: sp.fit_nuts(model, data, **settings).samples


def sampler_by_hand(y):
    import jax
    import jax.numpy as jnp
    import numpyro
    from dynamax.hidden_markov_model import parallel_hmm_filter
    from numpyro import distributions as dist
    from numpyro.infer import MCMC, NUTS, init_to_value

    jax.config.update("jax_default_matmul_precision", "highest")  # NUTS stalls on rounded products.

    def model(y):
        flat = dist.Dirichlet(jnp.ones(STATES))
        initial = numpyro.sample(PATHS[0], flat)
        transition = numpyro.sample(PATHS[1], flat.expand([STATES]))
        mean = numpyro.sample(PATHS[2], dist.Normal(0, 5).expand([STATES]))
        scale = numpyro.sample(PATHS[3], dist.HalfNormal(3).expand([STATES]))
        node = dist.Normal(mean, scale).log_prob(y[:, None])
        numpyro.factor("y", parallel_hmm_filter(initial, transition, node).marginal_loglik)

    start = {PATHS[1]: 0.9 * np.eye(STATES) + 0.1 / STATES, PATHS[2]: MEANS, PATHS[3]: np.ones(3)}
    sampler = MCMC(
        NUTS(model, init_strategy=init_to_value(values=start)),
        num_warmup=DRAWS,
        num_samples=DRAWS,
        num_chains=CHAINS,
        chain_method="vectorized",
        progress_bar=False,
    )

    def fit():
        sampler.run(jax.random.key(0), y)
        return jax.device_get(sampler.get_samples(group_by_chain=True))

    return fit


def sample(library):
    """The draws `[chain, draw, entry]`, and the cold and warm seconds."""
    samples, *seconds = timed(library(observations(STEPS)), 0, 2)
    return np.concatenate([samples[x].reshape(CHAINS, DRAWS, -1) for x in PATHS], 2), *seconds


def nuts():
    import arviz

    def effective(draws):
        return min(map(arviz.ess, np.moveaxis(draws, 2, 0)))

    theirs, *slower = isolated(sample, sampler_by_hand)
    table("NUTS", "effective draws", "cold s", "warm s", "cold ratio", "warm ratio")
    row("by hand", *map(figure, [effective(theirs), *slower]), "", "")
    for scan in SCANS:
        ours, *seconds = isolated(under, scan, sample, our_sampler)
        ratios = effective(ours) / effective(theirs) * np.divide(slower, seconds)
        row(scan, *map(figure, [effective(ours), *seconds, *ratios]))
        gap = np.abs(ours.mean((0, 1)) - theirs.mean((0, 1))) / theirs.std((0, 1))
        np.testing.assert_array_less(gap, 0.35)
