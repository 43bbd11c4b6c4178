"""NUTS on the parameters, with the states summed out."""

from contextlib import nullcontext
from functools import partial
from itertools import cycle
from os import PathLike
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray
from numpyro.infer import NUTS

from seqppl.data._chunks import Chunks
from seqppl.fit._loop import Progress
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._diagnostics import MAX_TREE_DEPTH
from seqppl.fit.bayes._finish import finish
from seqppl.fit.bayes._group_starts import best_starts
from seqppl.fit.bayes._label_switching import aligned
from seqppl.fit.bayes._target import MOST_DENSE, Target
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import prefixed, under
from seqppl.runtime._arguments import non_negative, whole_number, within_memory
from seqppl.runtime._devices import chosen_devices, own_devices, several_processes
from seqppl.runtime._progress import progress_bar
from seqppl.runtime._threads import for_threads, in_threads, meanwhile

_STRIDE = 50
_STARTS_PER_CHAIN = 5


def fit_nuts(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    priors: Any = None,
    pooled: Any = None,
    chains: int = 4,
    warmup: int = 1000,
    draws: int = 1000,
    target_accept: float = 0.9,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> BayesianFit:
    """Draw the parameters from their posterior with NumPyro's NUTS: `draws` in each chain.

    A parameter that `priors` does not name gets a weak prior scaled to the data. Chains start near
    the best of their own short EM runs or, in a conditional model, near its values. Unless
    something tells the states apart, the draws are relabelled to agree with each other, and then
    sorted. `pooled` lists the parameters that vary by the data's groups, around a shared value.
    `fixed`, `priors` and `checkpoint` are as in `fit_em`.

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
    if isinstance(data, Chunks):
        raise TypeError("NUTS needs all its data at once. For Chunks, use fit_svi.")
    devices, accept = chosen_devices.value, float(target_accept)
    # Each chain takes a device, and all the data.
    first = jax.default_device(own_devices()[0]) if devices else nullcontext()
    with chosen_devices(devices if several_processes() else ()), first:
        task = BayesianTask(model, data, fixed, priors, pooled, seed)
        kept = (warmup + draws) * (task.spec.entries() + 8) + 2**16 + task.batch.steps.real.size
        within_memory(f"{chains:,} chains of {warmup:,} + {draws:,} draws", chains * kept)

        def work(checkpointer: Checkpointer) -> BayesianFit:
            if checkpointer.halted and checkpointer.done <= warmup:
                raise ValueError("The sampler is still warming up, so there are no draws yet.")
            with task.placed():
                with meanwhile(partial(_compile, warmup, _folded(task, task.first_target), accept)):
                    targets = best_starts(task, task.targets(chains, _STARTS_PER_CHAIN, progress))
                with progress_bar("NUTS", warmup + draws, " draws a chain", progress) as bar:
                    shown = Progress(checkpointer, bar)
                    samples, stats = _sample(task, targets, devices, warmup, draws, accept, shown)
            found = task.draws(samples, progress)
            if task.symmetric:
                found = aligned(found, task.data, int(stats["lp"].argmax()))
            return finish(task, found, "NUTS", stats)

        asked = task.pooled, task.spreads, chains, warmup, draws, accept
        return task.checkpointed(work, checkpoint, "NUTS", *asked)


def _folded(task: BayesianTask, target: Target) -> Target:
    return target if task.pooled else target._replace(problem=task.folded(target.problem, True))


def _compile(warmup: int, target: Target, accept: float) -> None:
    """Take no steps, so that the sampler is ready when EM has found its starts."""
    _advance(warmup, target, _begin(warmup, target, jax.random.key(0), accept), accept, 0)


def _sample(
    task: BayesianTask,
    targets: list[Target],
    devices: tuple[Any, ...],
    warmup: int,
    draws: int,
    accept: float,
    shown: Progress,
) -> tuple[Values, Values]:
    """The chains run side by side in threads, and report back every few iterations."""
    total = warmup + draws
    stride = min(max(2**22 // task.batch.steps.real.size, 1), _STRIDE)
    targets = [_folded(task, target) for target in targets]
    if devices:
        targets = list(map(jax.device_put, targets, cycle(devices)))
    keys = [jax.random.key(task.rng.integers(2**31)) for _ in targets]
    states = [_begin(warmup, p, key, accept) for p, key in zip(targets, keys, strict=True)]
    if not all(np.isfinite(state.potential_energy) for state in states):
        raise ValueError("The sampler cannot start: the priors rule out what the data suggests.")

    def advance(states: list[Any], done: int) -> tuple[list[Any], Values]:
        count = min(stride, total - done)
        results = in_threads(lambda *own: _advance(warmup, *own, accept, count), targets, states)
        records = jax.device_get([record for _, record in results])
        return [x for x, _ in results], jax.tree.map(lambda *x: np.stack(x, 1)[:count], *records)

    records = shown.checkpointer.loop(advance, states, total, shown.bar)[1]
    kept = {name: x[warmup:].swapaxes(0, 1).copy() for name, x in records.items()}
    return under("sample", kept), under("stat", kept)


def _kernel(
    warmup: int, target: Target, u: Array, key: PRNGKeyArray, accept: float
) -> tuple[NUTS, Any]:
    """A shared value and its groups' offsets are correlated, which a dense mass matrix undoes."""
    kernel = NUTS(
        potential_fn=lambda u: -target.log_density(u),
        step_size=1 / jnp.sqrt(target.problem.size),
        inverse_mass_matrix=target.variances(),
        target_accept_prob=accept,
        max_tree_depth=MAX_TREE_DEPTH,
        dense_mass=target.pool is not None and target.size <= MOST_DENSE,
    )
    return kernel, kernel.init(key, warmup, u)


@partial(jax.jit, static_argnums=0)
def _begin(warmup: int, target: Target, key: PRNGKeyArray, accept: float) -> Any:
    key, shake = jax.random.split(key)
    u = target.start()
    u = u + 2 * jax.random.normal(shake, u.shape, u.dtype) / jnp.sqrt(target.problem.size + 16)
    state = _kernel(warmup, target, u, key, accept)[1]
    return jax.tree.map(lambda x: jnp.asarray(x).astype(jnp.asarray(x).dtype), state)


@partial(for_threads, static=(0,))
def _advance(warmup: int, target: Target, state: Any, accept: float, count: int) -> tuple[Any, Any]:
    kernel, _ = _kernel(warmup, target, state.z, state.rng_key, accept)

    def record(state: Any) -> Values:
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "n_steps": state.num_steps,
            "acceptance_rate": state.accept_prob,
            "step_size": state.adapt_state.step_size,
        }
        return prefixed("sample", target.values(state.z)) | prefixed("stat", stats)

    def step(i: Array, carry: tuple[Any, Any]) -> tuple[Any, Any]:
        state = kernel.sample(carry[0], (), {})
        return state, jax.tree.map(lambda all, new: all.at[i].set(new), carry[1], record(state))

    blank = jax.tree.map(lambda x: jnp.zeros((_STRIDE, *x.shape), x.dtype), record(state))
    return lax.fori_loop(0, count, step, (state, blank))
