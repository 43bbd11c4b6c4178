"""Variational inference with NumPyro's autoguides, on the whole data or on minibatches."""

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from itertools import repeat
from os import PathLike
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import optax
from jax import lax
from jaxtyping import Array, Float, Int, UInt32
from numpyro.distributions import ImproperUniform, constraints
from numpyro.infer import SVI, Trace_ELBO, autoguide, init_to_value

from seqppl.fit._loop import Progress
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._finish import finish
from seqppl.fit.bayes._group_starts import best_starts
from seqppl.fit.bayes._target import MOST_DENSE, Target
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Records
from seqppl.fit.gradient._optimizers import as_transformation, has_line_search
from seqppl.fit.task._penalties import Smoothing
from seqppl.fit.task._task import RESTARTS
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import progress_bar

_STRIDE = 100
_ROOM = 2**26  # The numbers that the draws hold by default.
# The others ignore the start, or read the model's density by themselves, where they find none.
_GUIDES = (
    autoguide.AutoNormal,
    autoguide.AutoDiagonalNormal,
    autoguide.AutoMultivariateNormal,
    autoguide.AutoLowRankMultivariateNormal,
)


def fit_svi(
    model: Model,
    data: Any,
    *,
    fixed: Any = None,
    tied: Any = None,
    priors: Any = None,
    lambdas: Any = None,
    penalties: Any = None,
    pooled: Any = None,
    guide: Callable[..., Any] | None = None,
    optimizer: optax.GradientTransformation | optax.MultiSteps | None = None,
    steps: int = 3000,
    batch_size: int | None = None,
    draws: int | None = None,
    seed: int = 0,
    progress: bool = True,
    checkpoint: str | PathLike | None = None,
) -> BayesianFit:
    """Fit an approximate posterior by `steps` of stochastic gradients, and draw from it.

    `guide` is a NumPyro autoguide's class, or a `partial` of one. The default is
    `AutoMultivariateNormal` for up to 100 free parameters, and `AutoNormal` for more. The default
    `optimizer` is Adam with a falling rate. With `batch_size`, each step sees about that many
    sequences. `draws` is 1,000 by default, or fewer for a very large model. Of `Chunks`, a step
    sees at most one. The other arguments are those of `fit_nuts`.

    >>> import seqppl as sp
    >>> fit = fit_svi(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> fit.samples["emission.rate"].shape
    (1, 1000, 2)
    """
    steps = whole_number("steps", steps)
    within_memory(f"A history of {steps:,} steps", 8 * steps)
    transformation = as_transformation(optimizer)
    if has_line_search(transformation):
        raise ValueError("A line search needs an objective without noise. Use optax.adam.")
    smoothing = Smoothing(lambdas, penalties)
    task = BayesianTask(model, data, fixed, priors, pooled, seed, progress, tied, smoothing)
    usual = int(np.clip(_ROOM // task.entries, 20, 1000))
    draws = whole_number("draws", usual if draws is None else draws)
    within_memory(f"{draws:,} draws", draws * task.entries)
    size, lanes = task.first_target.size, None if batch_size is None else task.lanes_for(batch_size)
    dense = autoguide.AutoMultivariateNormal if size <= MOST_DENSE else autoguide.AutoNormal
    guide = dense if guide is None else guide
    if (kind := getattr(guide, "func", guide)) not in _GUIDES:
        names = ", ".join(x.__name__ for x in _GUIDES)
        raise TypeError(f"guide must be a class, or a partial of one: {names}. Got {guide!r}.")
    if kind is autoguide.AutoMultivariateNormal:
        within_memory("A guide with every correlation", 8 * size**2)
    # Spare states leave many coordinates to their priors, and a guide's steps in those are noise.
    rate = 0.01 if task.has_network() else 0.03 if has_spare_states(task.model) else 0.1
    method = f"SVI with {kind.__name__}"

    def work(checkpointer: Checkpointer) -> BayesianFit:
        with task.placed():
            recipe = _Recipe(guide, transformation or _adam(rate, steps), size)
            target = jax.device_put(best_starts(task, task.targets(1, RESTARTS, progress))[0])
            own_seed = np.uint32(task.rng.integers(2**31))
            batches = _minibatches(task, target, batch_size, lanes)
            with progress_bar("SVI", steps, " steps", progress) as bar:
                shown = Progress(checkpointer, bar)
                state, history = _minimise(recipe, batches, own_seed, steps, shown)
            chunks = np.array_split(np.arange(draws), -(-draws * size // 2**22))
            parts = [jax.device_get(_draw(recipe, target, state, own_seed, x)) for x in chunks]
        samples = jax.tree.map(lambda *x: np.concatenate(x)[None], *parts)
        return _finished(task, task.draws(samples, progress), method, history)

    asked = task.pooled, task.spreads, steps, batch_size, guide, optimizer
    return task.checkpointed(work, checkpoint, method, *asked)


def _finished(
    task: BayesianTask, draws: Draws, method: str, history: Float[np.ndarray, " steps"]
) -> BayesianFit:
    if not np.isfinite(history[-_STRIDE:]).any() or not all(
        np.isfinite(x).all() for x in draws.samples.values()
    ):
        raise ValueError(
            "SVI found no finite objective. The priors may rule out what the data suggests, or the "
            "optimizer's rate may be too high."
        )
    notes = _notes(history, task.first_target.size)
    return finish(task, draws, method, {}, notes, history[np.isfinite(history)])


@lru_cache(8)
def _adam(rate: float, steps: int) -> optax.GradientTransformation:
    """It forgets early gradients soon, as they are far larger than the later ones."""
    # The schedule would turn its steps into a float when first called, and so change its key.
    schedule = optax.cosine_decay_schedule(rate, float(steps), alpha=1e-3, exponent=2)
    return optax.adam(schedule, b2=0.99)


class _Recipe(NamedTuple):
    """Each program makes NumPyro's `SVI` anew from this, as one that has begun holds arrays.

    The guide is over the move from the start, so one serves every problem of a size.
    """

    guide: Any
    optimizer: Any
    size: int

    def begun(self, seed: UInt32[Array, ""] | int = 0) -> tuple[SVI, Any]:
        """With its first state."""
        at_start = init_to_value(values={"move": as_working_dtype(np.zeros(self.size))})
        guide = self.guide(self._model, init_loc_fn=at_start)
        svi = SVI(self._model, guide, self.optimizer, Trace_ELBO())
        return svi, svi.init(jax.random.fold_in(jax.random.key(seed), 0))

    def _model(
        self, target: Target | None = None, start: Array | None = None, lanes: int | None = None
    ) -> None:
        move = numpyro.sample("move", ImproperUniform(constraints.real_vector, (), (self.size,)))
        if target is not None:
            width, some = target.problem.batch.steps.real.shape[1], None
            if lanes is not None and lanes < width:
                some = jax.random.permutation(numpyro.prng_key(), width)[:lanes]
            numpyro.factor("density", target.log_density(start + move, some))


def _minibatches(
    task: BayesianTask, target: Target, batch_size: int | None, lanes: int | None
) -> Iterator[tuple[Target, int | None, int]]:
    """Without end: some data, the lanes of a minibatch, and how many steps to take on it."""
    if task.chunked:
        for batch, factor in task.chunked.shuffled(batch_size):
            problem = target.problem._replace(batch=batch)
            yield target._replace(problem=problem, factor=factor), None, 1
    work = target.problem.batch.steps.real.size + target.size
    yield from repeat((target, lanes, int(np.clip(2**24 // work, 1, _STRIDE))))


def _minimise(
    recipe: _Recipe, minibatches: Iterator[tuple], seed: np.uint32, steps: int, shown: Progress
) -> tuple[Any, Float[np.ndarray, " steps"]]:
    reached = 0

    def advance(state: Any, done: int) -> tuple[Any, Records]:
        nonlocal reached
        while reached <= done:  # A fit that is resumed skips the minibatches that it has used.
            target, lanes, count = next(minibatches)
            reached += count
        count = min(reached, steps) - done
        state, losses = _advance(recipe, lanes, target, state, count)
        return state, {"loss": np.asarray(losses, float)[:count]}

    state, records = shown.checkpointer.loop(advance, _begin(recipe, seed), steps, shown.bar)
    return state, records["loss"]


@partial(compiled, static_argnums=0)
def _begin(recipe: _Recipe, seed: UInt32[Array, ""]) -> Any:
    return jax.tree.map(_strongly_typed, recipe.begun(seed)[1])


def _strongly_typed(x: Any) -> Array:
    """Without weak types, so that every call compiles to the same code."""
    return x if jnp.issubdtype(x.dtype, jax.dtypes.prng_key) else jnp.asarray(x, x.dtype)


@partial(compiled, static_argnums=(0, 1))
def _advance(
    recipe: _Recipe, lanes: int | None, target: Target, state: Any, count: int
) -> tuple[Any, Array]:
    """A step whose objective is not finite is skipped."""
    svi, start = recipe.begun()[0], target.start()

    def step(i: Array, carry: tuple[Any, Array]) -> tuple[Any, Array]:
        state, loss = svi.stable_update(carry[0], target, start, lanes)
        return state, carry[1].at[i].set(loss)

    return lax.fori_loop(0, count, step, (state, jnp.zeros(_STRIDE, start.dtype)))


@partial(compiled, static_argnums=0)
def _draw(
    recipe: _Recipe, target: Target, state: Any, seed: UInt32[Array, ""], numbers: Int[Array, " D"]
) -> Values:
    svi = recipe.begun()[0]

    def one(number: Int[Array, ""]) -> Values:
        key = jax.random.fold_in(jax.random.key(seed), 1 + number)
        move = svi.guide.sample_posterior(key, svi.get_params(state))["move"]
        return target.values(target.start() + move)

    return jax.vmap(one)(numbers)


def _notes(history: np.ndarray, size: int) -> list[str]:
    notes, finite = [], np.isfinite(history)
    if finite.mean() < 0.95:
        notes.append(
            f"{np.count_nonzero(~finite)} of {len(history)} steps were skipped, as their objective "
            "was not finite. Use tighter priors, or an optimizer with a lower rate."
        )
    if finite.sum() < 100:
        return [*notes, "There are too few steps to tell whether SVI converged. Take more steps."]
    *_, before, last = np.array_split(history[finite], 4)
    noise = np.hypot(before.std(), last.std()) / np.sqrt(len(last))
    if (gain := before.mean() - last.mean()) > 3 * noise + 1 + 0.05 * size:
        notes.append(f"The ELBO still rose by {gain:.3g} in the last quarter. Take more steps.")
    return notes
