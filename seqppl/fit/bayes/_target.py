"""The posterior density that NUTS and SVI work on, and where they start."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from numpyro.distributions import Distribution, constraints

from seqppl.data._chunks import Chunks
from seqppl.fit._loop import Tally
from seqppl.fit.bayes._origin import Origin
from seqppl.fit.bayes._pooling import GROUP, SPREAD, Pool, pool_of
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._baum_welch import run_em
from seqppl.fit.em._visits import with_room
from seqppl.fit.gradient._objective import Vector
from seqppl.fit.results._fit import EMPTY, Run, best_run, occupancy_of
from seqppl.fit.task._task import Problem, Task, generators, path_list, require_prior
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import spread_to
from seqppl.parameters._origins import AtCentre
from seqppl.parameters._paths import permuted, under, values_of, with_values
from seqppl.posterior._groups import ByGroup, by_lane
from seqppl.runtime._arguments import listing
from seqppl.runtime._devices import several_processes
from seqppl.runtime._progress import progress_bar

MOST_DENSE = 100  # Beyond this many coordinates, their correlations are too many to learn.
_NEARLY = 2.0  # In nats.


class Target(NamedTuple):
    """The coordinates are those of the problem, and then of the pool. `groups` is by lane.

    The problem's batch stands for `factor` times as much data.
    """

    problem: Problem
    pool: Pool | None = None
    groups: Int[Array | np.ndarray, " B"] | None = None
    factor: Float[Array, ""] | float = 1.0

    @property
    def size(self) -> int:
        return self.problem.space.size + (self.pool.space.size if self.pool else 0)

    def start(self) -> Vector:
        u = self.problem.start()
        if self.pool is None:
            return u
        space = self.pool.space
        return jnp.append(u, space.unconstrain(space.start()))

    def variances(self) -> Vector:
        """A guess at the posterior's, times the number of observations.

        The start is seen once in each sequence, and the rest at every step.
        """
        problem = self.problem
        once = problem.size / (problem.batch.steps.first & problem.batch.steps.real).sum()
        blocks = problem.space.items() + (self.pool.space.items() if self.pool else [])
        return jnp.concatenate(
            [
                jnp.full(len(block.index), once if path.startswith("initial") else 1.0, once.dtype)
                for (path, *_), block in blocks
            ]
        )

    def values(self, u: Vector) -> Values:
        size = self.problem.space.size
        values = values_of(self.problem.at(u[:size]))
        if self.pool is None:
            return values
        return values | self.pool.reported(values, self.pool.space.constrain(u[size:]))

    def log_density(self, u: Vector, lanes: Int[Array, " b"] | None = None) -> Float[Array, ""]:
        """With `lanes`, an unbiased estimate from those alone."""
        problem, groups, scale = self.problem, self.groups, self.factor
        batch, size = problem.batch, problem.space.size
        if lanes is not None:
            batch, scale = batch.lanes(lanes), scale * batch.steps.real.shape[1] / len(lanes)
        prior, model = problem.space.log_density(u[:size]), problem.at(u[:size])
        if self.pool is None or groups is None:
            return prior + scale * model.batch_log_prob(batch)
        own = {path: ByGroup(x) for path, x in under(GROUP[:-1], self.values(u)).items()}
        terms = by_lane(
            lambda model, batch, _: model.batch_log_prob(batch),
            with_values(model, own),
            batch,
            jnp.asarray(groups if lanes is None else groups[lanes]),
        )
        return prior + self.pool.space.log_density(u[size:]) + scale * terms.sum()


class BayesianTask(Task):
    """A task with a prior on everything. `pooled` names the parameters that vary by group."""

    def __init__(
        self,
        model: Any,
        data: Any,
        fixed: Any,
        priors: Any,
        pooled: Any,
        seed: int,
        progress: bool = False,
    ) -> None:
        if several_processes():
            raise ValueError(
                "A Bayesian fit runs in one process. Give execution jax.local_devices()."
            )
        if isinstance(data, Chunks) and pooled:
            raise TypeError("A pooled fit needs all its data at once, not Chunks.")
        self.pooled = path_list("pooled", pooled, "list paths")
        self.groups: tuple[Hashable, ...] = ()
        self.spreads: dict[str, Distribution] = {}
        if isinstance(priors, Mapping):
            self.spreads = {p: x for p, x in priors.items() if str(p).startswith(SPREAD)}
            priors = {p: x for p, x in priors.items() if p not in self.spreads}
        model, data = with_room(model, data, fixed, priors, progress)
        if self.pooled and isinstance(model, Model):
            if model.conditional:
                raise TypeError("Only the parameters of an HMM, IOHMM or HSMM can be pooled.")
            data, self.groups = model.as_sequences(data)._by_group()
        super().__init__(model, data, fixed, priors, seed, progress=progress)
        self.weak = self.model.default_priors(self.data)
        start = self.named(self.first.model)
        for basis in (x.basis for x in start.declarations(self.data).values() if x.basis):
            if (prior := self.weak.get(basis.intercept or "")) is not None:
                self.weak[basis.intercept or ""] = AtCentre(prior.loc, prior.scale)
        self._check_pooling()
        self.prior = self.target(start)
        self.symmetric = self.symmetric and self._spreads_are_symmetric()
        self.origin = Origin(
            model=self.model,
            start=values_of(self.prior.problem.model),
            space=self.prior.problem.space,
            pool=self.prior.pool,
            pooled=self.pooled,
            groups=self.groups,
            symmetric=self.symmetric,
            told=self.told(),
            fixed=set(self.fixed),
        )

    def target(self, start: Model) -> Target:
        problem = self.problem(start, self.weak)
        if not self.pooled:
            return Target(problem)
        pool = pool_of(problem.space, self.pooled, len(self.groups), self.spreads)
        return Target(problem, pool, self.data._layout.lane_groups)

    def targets(self, count: int, starts: int, progress: bool) -> list[Target]:
        """Each starts from its own short EM runs, so that R-hat can show rival modes.

        Where there are several chains, any run that is nearly as good as the best may be taken.
        """
        if self.model.conditional:
            if self.labels is None or self.labels.min() < 0:  # A gap may hide a forbidden move.
                start = self.named(self.first.model)
                if self.summed(start.log_likelihood) == -np.inf:
                    self.explain_impossible(self.first)
            return [self.prior] * count
        each, targets = min(self.restarts(None), starts), []
        with progress_bar("Finding starts", None, " iterations", progress) as bar:
            for chain in range(count):
                fresh = self.starts(each, fresh=True)
                runs = [run_em(self, x, Tally(Checkpointer(), bar), 100, 1e-5) for x in fresh]
                best = best_run(self, runs)
                rivals = [best] + [
                    run
                    for run in runs
                    if abs(run.history[-1] - best.history[-1]) < _NEARLY
                    and run is not best
                    and not self.at_floor(run.model).any()
                ]
                unnamed = self.weak.keys() - self.priors.keys()
                start = _softened(self, _refilled(self, rivals[chain % len(rivals)], unnamed))
                if self.pooled:  # Their draws are not tidied, so the chains must begin alike.
                    values = self.reordered(values_of(start), self.order(start))
                    start = with_values(start, self.tidied(values))
                targets.append(self.target(start))
        return targets

    def _check_pooling(self) -> None:
        free = [paths[0] for paths in self.first.space.paths]
        for path in self.pooled:
            self._known("pooled", path)
            if joined := self.declared[path].joins:
                raise ValueError(
                    f"{path!r} is the last entry of each row of {joined!r}. Pool that."
                )
            if path == "initial_weight":
                raise ValueError(
                    "'initial_weight' is measured from one of the states, and cannot be pooled. "
                    "Pool 'initial'."
                )
            if path not in free:
                raise ValueError(f"{path!r} has no free entry, so it cannot vary by group.")
        if self.pooled and len(self.groups) < 2:
            raise ValueError(f"Pooling needs several groups, got only {listing(self.groups)}.")
        for path, prior in self.spreads.items():
            if path.removeprefix(SPREAD) not in self.pooled:
                raise ValueError(f"priors names {path!r}, but pooled does not name its parameter.")
            require_prior(path, prior)

    def _spreads_are_symmetric(self) -> bool:
        starts = self.prior.pool.space.start() if self.prior.pool else {}
        for path, prior in self.spreads.items():
            declared = self.declared[path.removeprefix(SPREAD)]
            if declared.tied or not starts[path].ndim:
                continue
            axes, ones = declared.axes[: starts[path].ndim], np.ones(starts[path].shape)
            for leaf in (ones * np.asarray(x) for x in jax.tree.leaves(prior)):
                if any((leaf != permuted(leaf, axes, x)).any() for x in generators(len(leaf))):
                    return False
        return True


def _refilled(task: Task, run: Run, paths: set[str]) -> Model:
    """An empty state copies the fullest. It may lie too far from its prior to find its way back."""
    occupancy = occupancy_of(task, run)
    values, empty = values_of(run.model), occupancy < EMPTY
    for path in (path for path in paths if path.startswith("emission.")):
        moves = spread_to(path, empty, values[path].shape) & ~task.fixed.get(path, np.False_)
        values[path] = np.where(moves, values[path][occupancy.argmax()], values[path])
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
