"""NUTS on the parameters, with the states summed out."""

from contextlib import nullcontext
from functools import partial
from itertools import cycle
from os import PathLike
from typing import Any

import jax
import numpy as np

from seqppl.data._chunks import Chunks
from seqppl.fit._loop import Progress
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._component_labels import aligned_components
from seqppl.fit.bayes._finish import finish
from seqppl.fit.bayes._group_starts import best_starts
from seqppl.fit.bayes._label_switching import aligned
from seqppl.fit.bayes._mass_matrix import first_scale
from seqppl.fit.bayes._older_chains import from_numpyro
from seqppl.fit.bayes._target import Target, start_of
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.bayes._trajectories import MOST_ITERATIONS, evaluated
from seqppl.fit.bayes._warmup import Chain, Warmup, started
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.task._penalties import Smoothing
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._paths import under
from seqppl.runtime._arguments import non_negative, whole_number, within_memory
from seqppl.runtime._devices import chosen_devices, own_devices, several_processes
from seqppl.runtime._progress import progress_bar
from seqppl.runtime._threads import in_threads, meanwhile

_STARTS_PER_CHAIN = 5


def fit_nuts(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    tied: Any = None,
    priors: Any = None,
    lambdas: Any = None,
    penalties: Any = None,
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
    Smooths and random effects have a hierarchical normal prior, whose lambda is integrated out.
    `fixed`, `tied`, `priors`, `lambdas`, `penalties` and `checkpoint` are as in `fit_em`.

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
    devices, accept, total = chosen_devices.value, float(target_accept), warmup + draws
    # Each chain takes a device, and all the data.
    first = jax.default_device(own_devices()[0]) if devices else nullcontext()
    with chosen_devices(devices if several_processes() else ()), first:
        task = BayesianTask(
            model,
            data,
            fixed,
            priors,
            pooled,
            seed,
            tied=tied,
            smoothing=Smoothing(lambdas, penalties),
        )
        kept = total * (task.entries + 8) + 2**16 + task.batch.steps.real.size
        within_memory(f"{chains:,} chains of {warmup:,} + {draws:,} draws", chains * kept)

        def work(checkpointer: Checkpointer) -> BayesianFit:
            if checkpointer.halted and checkpointer.done <= warmup:
                raise ValueError("The sampler is still warming up, so there are no draws yet.")
            with task.placed():
                with meanwhile(partial(_compile, _folded(task, task.first_target))):
                    targets = best_starts(task, task.targets(chains, _STARTS_PER_CHAIN, progress))
                    symmetric = task.symmetric  # This compiles too.
                with progress_bar("NUTS", total, " draws a chain", progress) as bar:
                    schedule, shown = Warmup(warmup, accept), Progress(checkpointer, bar)
                    samples, stats = _sample(task, targets, devices, schedule, total, shown)
            found = task.draws(samples, progress)
            if symmetric:
                found = aligned(found, task.data, int(stats["lp"].argmax()))
            elif task.components:
                found = aligned_components(task, found, int(stats["lp"].argmax()))
            return finish(task, found, "NUTS", stats)

        asked = task.pooled, task.spreads, chains, warmup, draws, accept
        return task.checkpointed(work, checkpoint, "NUTS", *asked)


def _folded(task: BayesianTask, target: Target) -> Target:
    """Blocks pay once a chain forgets its start, which in a spare state it hardly does."""
    if task.pooled or has_spare_states(task.model):
        return target
    return target._replace(problem=task.folded(target.problem, True))


def _compile(target: Target) -> None:
    """Evaluate the first guess, so that the sampler is ready when EM has found its starts."""
    evaluated(target, np.asarray(start_of(target)), first_scale(target))


def _sample(
    task: BayesianTask,
    targets: list[Target],
    devices: tuple[Any, ...],
    warmup: Warmup,
    total: int,
    shown: Progress,
) -> tuple[Values, Values]:
    """The chains run side by side in threads, and report back every few iterations."""
    stride = min(max(2**22 // task.batch.steps.real.size, 1), MOST_ITERATIONS)
    targets = [_folded(task, target) for target in targets]
    if devices:
        targets = list(map(jax.device_put, targets, cycle(devices)))
    seeds = [int(task.rng.integers(2**31)) for _ in targets]
    chains = list(map(started, targets, map(np.random.default_rng, seeds)))

    def advance(chains: list[Chain], done: int) -> tuple[list[Chain], Values]:
        count = min(stride, *(stop - done for stop in (*warmup.stops(), total) if stop > done))
        # The random numbers depend only on the seed and the place, so that a chain can resume.
        rngs = [np.random.default_rng([seed, 1 + done]) for seed in seeds]
        step = partial(warmup.advanced, done=done, count=count)
        moved, records = zip(*in_threads(step, targets, chains, rngs), strict=True)
        return list(moved), jax.tree.map(lambda *x: np.stack(x, 1), *records)

    shown.checkpointer.upgrade(partial(from_numpyro, targets, chains))
    records = shown.checkpointer.loop(advance, chains, total, shown.bar)[1]
    kept = {name: x[warmup.length :].swapaxes(0, 1).copy() for name, x in records.items()}
    return under("sample", kept), under("stat", kept)
