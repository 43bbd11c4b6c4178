"""NUTS on the parameters, with the states summed out."""

from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, PRNGKeyArray
from numpyro.distributions import constraints
from numpyro.infer import NUTS

from seqppl._arguments import non_negative, warn, whole_number, within_memory
from seqppl._progress import progress_bar
from seqppl._threads import in_threads
from seqppl.fit._bayesian import BayesianFit
from seqppl.fit._em import run_em
from seqppl.fit._point import EMPTY, Run, best_run, state_notes
from seqppl.fit._problem import Problem, Task
from seqppl.fit._relabel import alignment
from seqppl.models._model import Model
from seqppl.models._parameters import Values, bare, spread_to, values_of, with_values

_STRIDE = 50
_STARTS_PER_CHAIN = 5


def fit_nuts(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    target_accept: float = 0.9,
    seed: int = 0,
    progress: bool = True,
) -> BayesianFit:
    """Draw the parameters from their posterior with NumPyro's NUTS: `draws` in each chain.

    A parameter that `priors` does not name gets a weak prior scaled to the data. An HMM's chains
    start near the best of their own short EM runs, and others near the model's values. Unless
    something tells the states apart, the draws are relabelled to agree with each other, and then
    sorted. `fixed` and `priors` are as in `fit_em`.

    >>> import seqppl as sp
    >>> counts = sp.datasets.earthquakes()["count"]
    >>> fit = fit_nuts(sp.HMM(2, sp.emissions.Poisson()), counts)
    >>> fit.samples["emission.rate"].shape
    (4, 1000, 2)
    """
    chains, draws = whole_number("chains", chains), whole_number("draws", draws)
    warmup = whole_number("warmup", warmup, 0)
    if not 0 < non_negative("target_accept", target_accept) < 1:
        raise ValueError(f"target_accept must be between 0 and 1, got {target_accept}.")
    task = Task(model, data, fixed, priors, seed)
    entries = sum(value.size for value in values_of(task.first.model).values())
    within_memory(f"{chains * draws:,} draws", chains * (warmup + draws) * entries)
    with task.placed():
        problems = _starts(task, chains, progress)
        samples, stats = _sample(task, problems, warmup, draws, float(target_accept), progress)
    if task.symmetric:
        samples = _relabelled(task, samples, int(stats["lp"].argmax()), progress)
    samples = task.tidied(samples, 2)
    typical = with_values(task.model, {path: np.median(x, (0, 1)) for path, x in samples.items()})
    notes = typical._notes() + state_notes(
        typical, np.ones(len(typical._states)), task.at_floor(typical)
    )
    first = with_values(task.model, {path: x[0, 0] for path, x in samples.items()})
    fit = BayesianFit(first, task.data, samples, stats, notes, progress)
    for note in fit._notes:
        warn(note)
    return fit


def _starts(task: Task, chains: int, progress: bool) -> list[Problem]:
    """Each chain searches for itself, so that R-hat can show modes that compete."""
    weak = task.model._default_priors(task.data)
    if task.model._conditional:
        return [task.problem(task.model, weak)] * chains
    each, problems = min(task.restarts(None), _STARTS_PER_CHAIN), []
    with progress_bar("Finding starts", None, " iterations", progress) as bar:
        for _ in range(chains):
            runs = [run_em(task, start, 100, 1e-5, bar) for start in task.starts(each, fresh=True)]
            start = _refilled(task, best_run(task, runs), weak.keys() - task.priors.keys())
            problems.append(task.problem(_softened(task, start), weak))
    return problems


def _refilled(task: Task, run: Run, paths: set[str]) -> Model:
    """An empty state copies the fullest. It may lie too far from its prior to find its way back."""
    assert run.occupancy is not None
    values, empty = values_of(run.model), run.occupancy < EMPTY
    for path in (path for path in paths if path.startswith("emission.")):
        moves = spread_to(path, empty, values[path].shape) & ~task.fixed.get(path, np.False_)
        values[path] = np.where(moves, values[path][run.occupancy.argmax()], values[path])
    return with_values(run.model, values)


def _softened(task: Task, model: Model) -> Model:
    """A step back towards the first guess: EM's zeros lie at infinity for the sampler."""
    guess, share = values_of(task.first.model), 1 / (task.size + 10)
    values = values_of(model)
    for path, declared in task.declared.items():
        if declared.constraint in (
            constraints.simplex,
            constraints.nonnegative,
            constraints.unit_interval,
        ):
            values[path] = values[path] + share * (guess[path] - values[path])
    return with_values(model, values)


def _sample(
    task: Task, problems: list[Problem], warmup: int, draws: int, accept: float, progress: bool
) -> tuple[Values, Values]:
    """The chains run side by side in threads, and report back every few iterations."""
    total = warmup + draws
    stride = min(max(2**22 // problems[0].batch.steps.real.size, 1), _STRIDE)

    def advance(count: int, problem: Problem, state: Any) -> tuple[Any, Any]:
        state, records = _advance(warmup, problem, state, accept, count)
        return state, jax.tree.map(lambda x: np.asarray(x)[:count], records)

    keys = [jax.random.key(task.rng.integers(2**31)) for _ in problems]
    states = [_begin(warmup, p, key, accept) for p, key in zip(problems, keys, strict=True)]
    if not all(np.isfinite(state.potential_energy) for state in states):
        raise ValueError("The sampler cannot start: the priors rule out what the data suggests.")
    kept = []
    with progress_bar("NUTS", total * len(problems), " draws", progress) as bar:
        for done in range(0, total, stride):
            count = min(stride, total - done)
            results = in_threads(partial(advance, count), problems, states)
            states, records = [state for state, _ in results], [record for _, record in results]
            kept.append(jax.tree.map(lambda *chains: np.stack(chains), *records))
            bar.update(count * len(problems))
    samples, stats = jax.tree.map(lambda *parts: np.concatenate(parts, 1)[:, warmup:], *kept)
    return {path: samples[path] for path in task.declared}, stats


def _relabelled(task: Task, samples: Values, pivot: int, progress: bool) -> Values:
    shape = samples["transition"].shape[:2]
    flat = {path: x.reshape(-1, *x.shape[2:]) for path, x in samples.items()}
    chains = task.named(task.first.model)._chains(task.data, clamp=False)
    chains = replace(
        chains,
        model=bare(with_values(task.model, flat)),
        draws=shape[0] * shape[1],
        progress=progress,
    )
    orders = alignment(chains, pivot)
    means = {path: x.mean(0) for path, x in task.reordered(flat, orders).items()}
    flat = task.reordered(flat, orders[:, task.order(with_values(task.model, means))])
    return {path: x.reshape(*shape, *x.shape[1:]) for path, x in flat.items()}


def _kernel(
    warmup: int, problem: Problem, u: Array, key: PRNGKeyArray, accept: float
) -> tuple[NUTS, Any]:
    def potential(u: Float[Array, " n"]) -> Float[Array, ""]:
        return -problem.log_likelihood(problem.at(u)) - problem.space.log_density(u)

    step = 1 / jnp.sqrt(problem.size)
    kernel = NUTS(potential_fn=potential, step_size=step, target_accept_prob=accept)
    return kernel, kernel.init(key, warmup, u)


@partial(jax.jit, static_argnums=0)
def _begin(warmup: int, problem: Problem, key: PRNGKeyArray, accept: float) -> Any:
    key, shake = jax.random.split(key)
    u = problem.space.unconstrain(values_of(problem.model))
    u = u + 2 * jax.random.normal(shake, u.shape, u.dtype) / jnp.sqrt(problem.size + 16)
    state = _kernel(warmup, problem, u, key, accept)[1]
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.asarray(x).dtype), state)


@partial(jax.jit, static_argnums=0)
def _advance(
    warmup: int, problem: Problem, state: Any, accept: float, count: int
) -> tuple[Any, Any]:
    kernel, _ = _kernel(warmup, problem, state.z, state.rng_key, accept)

    def record(state: Any) -> tuple[Values, Values]:
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return values_of(problem.at(state.z)), stats

    def step(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state = kernel.sample(carry[0], (), {})
        return state, jax.tree.map(lambda all, new: all.at[i].set(new), carry[1], record(state))

    blank = jax.tree.map(lambda x: jnp.zeros((_STRIDE, *x.shape), x.dtype), record(state))
    return lax.fori_loop(0, count, step, (state, blank))
