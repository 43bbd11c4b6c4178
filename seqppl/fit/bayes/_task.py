"""`BayesianTask`: a fit's arguments with a prior on everything, and where its chains start."""

from collections.abc import Hashable, Mapping
from functools import cached_property, partial
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution, constraints

from seqppl.data._chunks import Chunks
from seqppl.fit._loop import Progress
from seqppl.fit.bayes._draws import Draws, Specification, entries_of
from seqppl.fit.bayes._pooling import draws_in_user_units, pool_of
from seqppl.fit.bayes._target import Target
from seqppl.fit.checkpoints._checkpointer import Checkpointer
from seqppl.fit.em._baum_welch import run_em
from seqppl.fit.em._sojourns import with_room
from seqppl.fit.results._entries import GROUP, SPREAD
from seqppl.fit.results._runs import EMPTY, Run, occupancy_of
from seqppl.fit.search._search import Effort, Search
from seqppl.fit.task._arguments import require_prior
from seqppl.fit.task._axes import may_emit
from seqppl.fit.task._collapse import collapsed_states
from seqppl.fit.task._components import Components
from seqppl.fit.task._penalties import Smoothing
from seqppl.fit.task._symmetry import generators, priors_are_symmetric
from seqppl.fit.task._task import Task
from seqppl.models._model import Model
from seqppl.models._starting import started
from seqppl.parameters._declaration import Values
from seqppl.parameters._fixed import path_list, require_path
from seqppl.parameters._given import spread_to
from seqppl.parameters._joint import has_spare_states, joint_parts
from seqppl.parameters._origins import AtCentre
from seqppl.parameters._paths import permuted, values_of, with_values
from seqppl.parameters._priors import weak_priors
from seqppl.parameters._ties import by_single_entries
from seqppl.runtime._arguments import listing
from seqppl.runtime._devices import several_processes
from seqppl.runtime._progress import progress_bar

_ITERATIONS, _TOL = 100, 1e-5  # Of a run of EM towards a chain's start.
_NEARLY = 2.0  # A run within so many nats of the best may start a chain.


class BayesianTask(Task):
    """A task with a prior on everything. `pooled` names the parameters that vary by group.

    `spreads` holds the priors that were given for their spreads.
    """

    compacts = False  # The draws have the shapes of the user's parameters.

    def __init__(
        self,
        model: Any,
        data: Any,
        fixed: Any,
        priors: Any,
        pooled: Any,
        seed: int,
        progress: bool = False,
        tied: Any = None,
        smoothing: Smoothing | None = None,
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
                raise TypeError("A conditional model, such as a CRF or MEMM, cannot be pooled.")
            data, self.groups = model.as_sequences(data)._by_group()
        super().__init__(
            model, data, fixed, priors, seed, progress=progress, tied=tied, smoothing=smoothing
        )
        self._check_pooling()
        self.default_priors = self._default_priors()
        self._default_spreads: dict[str, Distribution] = {}
        self.first_target = self.target(self.named(self.first.model))
        if pool := self.first_target.pool:
            self._default_spreads = pool.spread_priors()  # Every chain has the same.
        self.entries = entries_of(values_of(self.first.model), self.pooled, len(self.groups))

    @cached_property
    def spec(self) -> Specification:
        problem, pool = self.first_target.problem, self.first_target.pool
        return Specification(
            model=self.model,
            start=values_of(problem.model),
            space=problem.space,
            pool=pool,
            pooled=self.pooled,
            groups=self.groups,
            symmetric=self.symmetric,
            user_given=self.user_given,
            fixed=set(self.fixed),
            permutable=self.permutable,
            roughness=problem.roughness,
            terms=self.smooths.terms() if self.smooths else None,
        )

    @cached_property
    def sortable(self) -> bool:
        """The priors of the spreads, and a user's own default priors, may tell states apart too."""
        problem, states = self.first_target.problem, len(self.model.state_names)
        own = self._custom_priors()
        return (
            super().sortable
            and self._spreads_are_symmetric()
            and (not self.smooths or self.smooths.are_symmetric(self.declared, states))
            and priors_are_symmetric(problem, self.declared, own, states, self.tied_orders)
        )

    @cached_property
    def components(self) -> Components | None:
        if not self.model.component_parts():
            return None
        return Components(self, Task, self.pooled, [p.removeprefix(SPREAD) for p in self.spreads])

    def target(self, start: Model) -> Target:
        problem = self.problem(start, self.default_priors, floors=False)
        at_start = [
            np.full(count, self.declared[path].potential == "start")
            for path, count in problem.space.owners()
        ]
        if not self.pooled:
            return Target(problem, np.concatenate(at_start))
        spreads = self.default_priors | self._default_spreads | self.spreads
        pool = pool_of(problem.space, self.pooled, len(self.groups), spreads)
        at_start.append(np.zeros(pool.space.size, bool))
        return Target(problem, np.concatenate(at_start), pool, self.data.layout.lane_groups)

    def draws(self, samples: Values, progress: bool) -> Draws:
        """A sampler's values, `[chain, draw, ...]`, in the user's units."""
        raw = Draws(self.spec, samples, progress)
        return raw.with_flat(draws_in_user_units(self.model, raw.flat(), self.fixed))

    def targets(self, count: int, starts: int, progress: bool) -> list[Target]:
        """The target at each chain's start: its own short EM runs, so that R-hat can show modes.

        Where there are several chains, any run that is nearly as good as the best may be taken.
        """
        if self.model.conditional:
            if self.labels is None or self.labels.min() < 0:  # A gap may hide a forbidden move.
                start = self.named(self.first.model)
                if self.summed(start.log_likelihood) == -np.inf:
                    self.explain_impossible(self.first)
            return [self.first_target] * count
        if has_spare_states(self.model):  # Each start has another number of states in use.
            starts = max(starts, len(self.model.state_names))
        effort, targets = Effort.of(self, min(self.restarts(None), starts), None, _TOL), []
        short = partial(run_em, self, max_iter=_ITERATIONS, tol=_TOL)
        with progress_bar(label := "Finding starts", None, " iterations", progress) as bar:
            for chain in range(count):
                # A user's parameter may have its maximum likelihood at infinity, as a logit does.
                search = Search(self, effort, short, Progress(Checkpointer(), bar), label)
                search.explore(default_priors=self._custom_priors())
                best, runs = search.best, search.runs
                rivals = [best] + [
                    run
                    for run in runs
                    if abs(run.history[-1] - best.history[-1]) < _NEARLY
                    and run is not best
                    and not collapsed_states(self, run.model).any()
                ]
                by_default = self.default_priors.keys() - self.priors.keys()
                start = _with_empty_states_refilled(self, rivals[chain % len(rivals)], by_default)
                start = _off_the_boundary(self, start)
                if self.pooled or self.tied_orders:  # No relabelling follows, so all begin alike.
                    start = self.in_order(start, self.sorting(start).order)
                targets.append(self.target(start))
        return targets

    def _default_priors(self) -> dict[str, Distribution]:
        """The model's own, and a weak one for each parameter that it leaves out."""
        priors = dict(self.model.default_priors(self.data))
        for path, prior in priors.items():
            require_prior(path, prior)
        for basis in (x.basis for x in self.declared.values() if x.basis):
            if (prior := priors.get(basis.intercept or "")) is not None:
                priors[basis.intercept or ""] = AtCentre(prior.loc, prior.scale)
        lacking = [
            path
            for path, own in self.declared.items()
            if path not in priors | self.priors
            and not (own.joint or own.constraint is constraints.simplex)
        ]
        if not lacking:
            return priors
        # These follow the starting values, and the posterior must not depend on the seed.
        start = started(self.model, self.data, 0, np.random.default_rng(0))
        declared = start.declarations(self.data)
        return priors | weak_priors({path: declared[path] for path in lacking}, values_of(start))

    def _custom_priors(self) -> dict[str, Distribution]:
        priors = self.default_priors | self.priors
        return {path: x for path, x in priors.items() if path in (self.custom_paths or ())}

    def _check_pooling(self) -> None:
        for path in (path for path in self.declared if path.startswith((GROUP, SPREAD))):
            raise ValueError(
                f"A Bayesian fit keeps paths such as {path!r} for pooling. Rename that part."
            )
        free = [paths[0] for paths in self.first.space.paths]
        for path in self.pooled:
            require_path("pooled", path, self.declared)
            if joined := self.declared[path].joins:
                raise ValueError(
                    f"{path!r} is the last entry of each row of {joined!r}. Pool that."
                )
            if not self.declared[path].poolable:
                basis = self.declared[path].basis
                raise ValueError(
                    f"{path!r} is measured from one of the states, and cannot be pooled. "
                    f"Pool {basis.probabilities!r}."
                    if basis and basis.probabilities
                    else f"{path!r} is declared with poolable=False, so it cannot be pooled."
                )
            if path not in free:
                raise ValueError(f"{path!r} has no free entry, so it cannot vary by group.")
        for path in by_single_entries(self.ties.groups, self.declared) & set(self.pooled):
            raise ValueError(f"{path!r} has ties on single entries, so it cannot vary by group.")
        for paths in self.first.space.ties():
            if len({path in self.pooled for path in paths}) > 1:
                raise ValueError(f"{listing(paths)} share tied values, so pool all or none.")
        if self.pooled and len(self.groups) < 2:
            raise ValueError(f"Pooling needs several groups, got only {listing(self.groups)}.")
        for path, prior in self.spreads.items():
            if path.removeprefix(SPREAD) not in self.pooled:
                raise ValueError(f"priors names {path!r}, but pooled does not name its parameter.")
            require_prior(path, prior)

    def _spreads_are_symmetric(self) -> bool:
        pool, orders = self.first_target.pool, generators(len(self.model.state_names))
        starts = pool.space.start() if pool else {}
        for path, prior in self.spreads.items():
            declared = self.declared[path.removeprefix(SPREAD)]
            if declared.tied or not starts[path].ndim:
                continue
            axes, ones = declared.axes[: starts[path].ndim], np.ones(starts[path].shape)
            for leaf in (ones * np.asarray(x) for x in jax.tree.leaves(prior)):
                if any((leaf != permuted(leaf, axes, x)).any() for x in orders):
                    return False
        return True


def _with_empty_states_refilled(task: Task, run: Run, paths: set[str]) -> Model:
    """An empty state copies the fullest. It may lie too far from its prior to find its way back."""
    occupancy = occupancy_of(task, run)
    values, empty = values_of(run.model), occupancy < EMPTY
    for path in paths & task.declared.keys():
        if not may_emit(task.declared[path]) or task.declared[path].axes[:1] != ("state",):
            continue
        moves = spread_to(path, empty, values[path].shape) & ~task.fixed.get(path, np.False_)
        values[path] = np.where(moves, values[path][occupancy.argmax()], values[path])
    return with_values(run.model, values)


def _off_the_boundary(task: Task, model: Model) -> Model:
    """A step back towards the first guess: EM's zeros lie at infinity for the sampler."""
    guess, share = values_of(task.first.model), 1 / (task.size + 10)
    values = values_of(model)
    for path, declared in task.declared.items():
        if declared.constraint in (
            constraints.simplex,
            constraints.nonnegative,
            constraints.unit_interval,
        ):
            values[path] = np.asarray(values[path] + share * (guess[path] - values[path]))
    for part, paths in joint_parts(model):
        for own, x in part.sampler_start().items():
            values[paths[own]] = np.where(task.fixed.get(paths[own], False), values[paths[own]], x)
    return with_values(model, values)
