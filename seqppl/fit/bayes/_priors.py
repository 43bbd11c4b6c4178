"""The priors of a Bayesian fit: listed, and drawn from."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, PRNGKeyArray
from numpyro.distributions import Dirichlet, Distribution, constraints
from scipy.special import softmax

from seqppl.fit.bayes._draws import Draws, Specification
from seqppl.fit.bayes._pooling import draws_in_user_units, each_reported
from seqppl.fit.bayes._task import BayesianTask
from seqppl.fit.results._entries import SPREAD
from seqppl.fit.task._axes import may_emit
from seqppl.fit.task._sorting import simple_order
from seqppl.models._model import Model
from seqppl.parameters._blocks import Block, Covariances, Entries, Rows, untied
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._given import shown
from seqppl.parameters._joint import joint_parts
from seqppl.parameters._paths import with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import Space
from seqppl.parameters._tied_covariances import TiedCovariances
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._compiled import compiled

_MOST_TRIES = 200


class Priors(dict[str, Distribution]):
    """A dict that prints each distribution with its parameters."""

    def __repr__(self) -> str:
        width = max(map(len, self), default=0)
        return "\n".join(f"{path:<{width}}  {_described(prior)}" for path, prior in self.items())


def default_priors(model: Model, data: Any, *, pooled: Any = None) -> dict[str, Distribution]:
    """The priors that `fit_nuts` and `fit_svi` use where none is given, by path.

    Print them, or change some. Without `pooled`, they give `fit_em` and `fit_gradient` the mode.

    >>> import seqppl as sp
    >>> default_priors(sp.HMM(2, sp.emissions.Gaussian()), [[8.0, 12.0, 8.0, 12.0]])
    initial         Dirichlet(concentration=[1.0, 1.0])
    transition      Dirichlet(concentration=[1.0, 1.0])
    emission.mean   Normal(loc=10.0, scale=5.0)
    emission.scale  HalfNormal(scale=4.0)
    """
    task = BayesianTask(model, data, None, None, pooled, 0)
    priors, given = Priors(), task.default_priors | task.priors
    for (path, *_), block in task.first_target.problem.space.items():
        if task.declared[path].joint:
            continue
        flat = task.declared[path].constraint is constraints.simplex and path not in given
        priors[path] = (
            Dirichlet(as_working_dtype(np.ones(block.start.shape[-1]))) if flat else given[path]
        )
    if pool := task.first_target.pool:
        priors.update(pool.spread_priors())
    # The chain's own tables come first, and the spreads last.
    tables = [
        path
        for path, own in task.declared.items()
        if not may_emit(own) and own.axes and set(own.axes) <= set(STATE_AXES)
    ]
    order = [prefix + path for prefix in ("", SPREAD) for path in (*tables, *task.declared)]
    return Priors({path: priors[path] for path in order if path in priors})


def _described(prior: Distribution) -> str:
    given = {name: x for name in prior.arg_constraints if (x := vars(prior).get(name)) is not None}
    arrays = {name: np.asarray(x, float) for name, x in given.items()}
    arrays = {name: x.reshape(()) if x.size == 1 else x for name, x in arrays.items()}
    text = f"{type(prior).__name__}({', '.join(shown(arrays))})"
    return text.replace("AtCentre", "Normal") + ", at the inputs' means" * ("AtCentre" in text)


class UnsamplableError(ValueError):
    """A prior that has a density, but no way to draw from it."""


def prior_draws(spec: Specification, count: int, rng: np.random.Generator, progress: bool) -> Draws:
    """Independent draws, as one chain. States that nothing tells apart are sorted in each."""
    within_memory(f"{count:,} draws", count * spec.entries())
    for path in spec.roughness or ():
        raise UnsamplableError(
            f"{path!r} has smooths or random effects, whose prior cannot be drawn from."
        )
    flat = {path: np.broadcast_to(x, (count, *x.shape)) for path, x in spec.start.items()}
    flat |= _from_space(spec.space, count, rng)
    flat |= _from_joint_priors(spec, flat, rng)
    if (pool := spec.pool) is not None:
        flat |= jax.device_get(each_reported(pool, flat, _from_space(pool.space, count, rng)))
    flat = draws_in_user_units(spec.model, flat, {})
    draws = Draws(spec, {path: x[None] for path, x in flat.items()}, progress)
    if spec.symmetric:
        draws = draws.reordered(np.stack([simple_order(x) for x in draws.fitted().each()]))
    return draws.canonical()


def _from_joint_priors(spec: Specification, flat: Values, rng: np.random.Generator) -> Values:
    values, blocks = {}, {paths[0]: untied(x) for paths, x in spec.space.items()}
    for part, paths in joint_parts(with_values(spec.model, flat)):
        try:
            drawn = part.sample_prior(rng)
        except NotImplementedError:
            name = type(part).__name__
            raise UnsamplableError(f"{name} has a log_prior, but no sample_prior.") from None
        for own, x in drawn.items():
            if (path := paths[own]) not in blocks or not np.all(blocks[path].free):
                raise UnsamplableError(f"{path!r} has a joint prior, and fixed or tied entries.")
            values[path] = as_working_dtype(x)
    return values


def _from_space(space: Space, count: int, rng: np.random.Generator) -> Values:
    values = []
    for paths, block in space.items():
        drawn = as_working_dtype(_from_block(paths[0], untied(block), count, rng))
        values.append(np.broadcast_to(drawn, (count, *block.start.shape)))
    return space.natural(values, [as_working_dtype(x.draws(count, rng)) for x in space.tied_rows])


def _from_block(path: str, block: Block, count: int, rng: np.random.Generator) -> np.ndarray:
    free, start = np.asarray(block.free), np.asarray(block.start)
    shape = (count, *start.shape)
    if isinstance(block, Rows):
        # Gamma variates by their logs, which a small concentration cannot round to 0.
        alpha = np.asarray(block.concentration, float)
        logs = np.log(rng.gamma(alpha + 1, size=shape)) - rng.exponential(size=shape) / alpha
        shares = softmax(np.where(free | ~free.any(-1, keepdims=True), logs, -np.inf), -1)
        shares = np.maximum(shares, 1e-30)  # A 0 would be impossible.
        return np.where(free, shares * (start * free).sum(-1, keepdims=True), start)
    assert isinstance(block, Entries | Covariances)
    if block.prior is None:  # Its part draws it.
        return start
    if isinstance(block, TiedCovariances):
        raise UnsamplableError(f"The prior on {path!r} has tied entries, and cannot be drawn from.")
    prior, axes = block.prior, tuple(range(-block.prior.event_dim, 0))
    if (free.any(axes) != free.all(axes)).any():
        raise UnsamplableError(f"The prior on {path!r} joins entries of which some are fixed.")

    def draw() -> np.ndarray:
        try:
            key = jax.random.key(rng.integers(2**31))
            return np.asarray(_sampled(prior, key, shape[: len(shape) - len(axes)]))
        except NotImplementedError:
            raise UnsamplableError(f"The prior on {path!r} cannot be drawn from.") from None

    def refused(x: np.ndarray) -> np.ndarray:
        inside = np.isfinite(x)
        if isinstance(block, Entries):
            inside &= block.lower is None or x > np.asarray(block.lower)
            inside &= block.upper is None or x < np.asarray(block.upper)
        return (free & ~inside).any(axes, keepdims=True)

    return np.where(free, _until_accepted(path, draw, refused), start)


def _until_accepted(
    path: str, draw: Callable[[], np.ndarray], refused: Callable[[np.ndarray], np.ndarray]
) -> np.ndarray:
    """A prior that is wider than the parameter's range is cut off at its ends."""
    values = draw()
    for _ in range(_MOST_TRIES):
        if not (again := refused(values)).any():
            return values
        values = np.where(again, draw(), values)
    raise UnsamplableError(f"The prior on {path!r} lies mostly outside the parameter's range.")


@partial(compiled, static_argnums=2)
def _sampled(prior: Distribution, key: PRNGKeyArray, shape: tuple[int, ...]) -> Array:
    return prior.expand(shape).sample(key)
