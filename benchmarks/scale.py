"""Growth, data larger than memory, and the machine's limits. `run.py` calls these."""

import time

import numpy as np
from hmm import LONG, PROBLEMS, result
from measuring import figure, isolated, peak_megabytes, row, table, timed
from peers import CHANNELS, Problem, Seqppl

GROWTH = {
    "steps, one sequence": (Problem(4, 1, 400_000), Problem(4, 1, 4_000_000)),
    "steps, many sequences": (Problem(4, 1000, 200), Problem(4, 1000, 2000)),
    "sequences": (Problem(4, 1000, 200), Problem(4, 10_000, 200)),
    "states": (Problem(8, 500, 200), Problem(80, 500, 200)),
}
CHUNK = Problem(16, 1000, 200)


def cost(problem):
    """Warm seconds of EM and Viterbi, and the memory that they need beyond a small fit's."""
    Seqppl(*Problem(4, 4, 200).drawn()).em()
    before, subject = peak_megabytes(), Seqppl(*problem.drawn())
    return timed(subject.em, 1, 2)[2], timed(subject.viterbi, 1)[2], peak_megabytes() - before


def growth():
    table("ten times the", "from", "EM time", "Viterbi time", "memory", left=2)
    for name, pair in GROWTH.items():
        small, large = (np.array(isolated(cost, problem)) for problem in pair)
        row(name, pair[0], *map(figure, large / small))


def large_fit(how, steps):
    """Seconds for two iterations, the log-likelihood for each step, and the peak memory."""
    import seqppl as sp

    count, model = steps // 200_000, Seqppl(*CHUNK.drawn()).model
    data = sp.Chunks(lambda: (CHUNK.drawn(seed)[0] for seed in range(count)))
    if how == "EM, in memory":
        data = [y for chunk in data for y in chunk]
    elif how == "EM, one sequence in memory":
        data = np.concatenate([y for chunk in data for y in chunk])
    start, settings = time.perf_counter(), {"max_iter": 2, "tol": 0, "progress": False}
    if how.startswith("EM"):
        fit = sp.fit_em(model, data, **settings)
    else:
        fit = sp.fit_gradient(model, data, batch_size=250, **settings)
    return time.perf_counter() - start, fit.log_likelihood / steps, peak_megabytes()


def memory():
    table("two iterations, 16 states", "steps", "s", "log-likelihood a step", "peak MB")
    jobs = [(f"{x}, in chunks", n) for x in ("EM", "minibatches") for n in (10**6, 10**7)]
    found = {}
    for job in [*jobs, ("EM, in memory", 10**7), ("EM, one sequence in memory", 10**7)]:
        seconds, found[job], peak = isolated(large_fit, *job)
        row(job[0], f"{job[1]:,}", figure(seconds), f"{found[job]:.5f}", figure(peak))
    np.testing.assert_allclose(found["EM, in chunks", 10**7], found["EM, in memory", 10**7], 1e-6)


def machine():
    """Bytes a second to update 256 MB in place, and operations a second of a large product."""
    import jax
    import jax.numpy as jnp

    held, square = [jnp.ones(2**26)], jnp.ones((2048, 2048))
    update = jax.jit(lambda x: x + 1, donate_argnums=0)
    product = jax.jit(lambda x: jnp.matmul(x, x, precision="highest"))
    moving = timed(lambda: held.append(update(held.pop()).block_until_ready()))[2]
    multiplying = timed(lambda: product(square).block_until_ready())[2]
    return 2 * held[0].nbytes / moving, 2 * len(square) ** 3 / multiplying


def least_work(job, states):
    """For each step in float32: read the data, and write and read one message for each state.

    A density takes 4 operations a channel, an exponential 15, and two moments 5 a channel.
    """
    density = 4 * CHANNELS * states
    if job == "viterbi":
        return 4 * (CHANNELS + 2 * states), density + 2 * states**2
    return 4 * (2 * CHANNELS + 2 * states), density + 6 * states**2 + (15 + 5 * CHANNELS) * states


def limits():
    bandwidth, arithmetic = isolated(machine)
    print(
        f"\nThe machine moves {bandwidth / 1e9:.0f} GB/s, and does {arithmetic / 1e9:.0f} GFLOP/s."
    )
    columns = "ms", "memory's limit, ms", "arithmetic's", "times the limit"
    table("job", "states; sequences x steps", *columns, left=2)
    for job, name in ("em", "EM step"), ("viterbi", "Viterbi"):
        for problem in [*PROBLEMS[:3], LONG]:
            work = np.array(least_work(job, problem.states)) * problem.sequences * problem.steps
            floors, took = (
                work / [bandwidth, arithmetic],
                result("seqppl", problem, job, False).warm,
            )
            row(name, problem, *map(figure, [1000 * took, *(1000 * floors), took / floors.max()]))
