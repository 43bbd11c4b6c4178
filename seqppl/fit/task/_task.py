"""`Task`: what every fitter does with its arguments before it iterates."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from typing import Any, ClassVar, NoReturn

import numpy as np
from numpyro.distributions import Distribution, constraints

from seqppl.data._chunks import Chunks
from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Result, checkpointed
from seqppl.fit.checkpoints._identity import Call
from seqppl.fit.task import _components, _tying
from seqppl.fit.task._arguments import checked_priors
from seqppl.fit.task._centring import in_user_units
from seqppl.fit.task._data_parts import Chunked, Tiles, lanes_for, observed_size
from seqppl.fit.task._original import Original, compact_form
from seqppl.fit.task._penalties import Smoothing, penalties_of
from seqppl.fit.task._problem import Problem, perturbed
from seqppl.fit.task._smooths import Smooths
from seqppl.fit.task._state_order import StateOrder
from seqppl.models._batch import are_narrow, folded
from seqppl.models._model import Model
from seqppl.models._starting import started
from seqppl.parameters._copies import copied, copies_of
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._fixed import checked_fixed, free_entries
from seqppl.parameters._floors import floored, occasions
from seqppl.parameters._joint import has_spare_states
from seqppl.parameters._origins import AtCentre, Held
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import as_working_dtype, compiled_form, require_precision
from seqppl.parameters._space import space_of
from seqppl.parameters._ties import Groups, Ties, checked_ties
from seqppl.posterior._tiles import are_folded
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.runtime._devices import several_processes, suited_device
from seqppl.runtime._machine import require_unforked

RESTARTS = 10


class Task(StateOrder):
    """A fitter's model, data and arguments: checked, encoded, and ready for compiled code.

    `size` counts the observations, `declared` holds the declarations at the first start, and
    `first` is that start. Where the data is `chunked`, `data` and `batch` are only a sample of
    it. `sparse` keeps one coordinate to each weight, as L1 needs. `ties` has the checked ties in
    the shapes of `model`, and `asked_ties` in those of the user's. `smooths` has the penalised
    terms, if there are any.

    Where few transitions are possible, `model` is compact, and `original` leads back to the user's.
    """

    compacts: ClassVar[bool] = True
    """False for a task whose results must have the shapes of the user's parameters throughout."""

    def __init__(
        self,
        model: Any,
        data: Any,
        fixed: Any,
        priors: Any,
        seed: int,
        sparse: bool = False,
        progress: bool = False,
        penalties: tuple[float, float] = (0, 0),
        tied: Any = None,
        smoothing: Smoothing | None = None,
    ) -> None:
        require_unforked()
        self.seed, self._sparse = whole_number("seed", seed, 0), sparse
        self.rng = np.random.default_rng(self.seed)
        self._adapt_model(model, data, progress)
        self.smoothing = (smoothing or Smoothing()).checked()
        self._penalties = penalties_of(self.model, self.smoothing)
        self._tie_labels = _tying.labels_for(self.model, tied)
        self._check_arguments(fixed, priors)
        self._compact_model()
        self._encode_data(*penalties)
        self._make_first_start()

    def _adapt_model(self, model: Any, data: Any, progress: bool) -> None:
        """The model takes its channels, symbols, inputs and any names of states from the data."""
        if not isinstance(model, Model):
            raise TypeError(f"The first argument must be a model, got {type(model).__name__}.")
        if model.component_parts() and has_spare_states(model):
            raise ValueError(
                "A mixture's components cannot leave states spare, as a StickyHDP does. Give each "
                "a transition matrix."
            )
        self.chunked = None
        if isinstance(data, Chunks) or several_processes():
            self.chunked = whole = Chunked(model, data, progress)
            self.data, self.model = whole.pilot, whole.model
            self.labels, self.size = whole.labels, whole.size
        else:
            self.data = model.as_sequences(data)
            if not self.data.layout.size:
                raise ValueError("There is nothing to fit: the data has no steps.")
            self.model = model.adapted_to(self.data)
            self.labels = label_codes(self.model.state_names, self.data)
            self.size = observed_size(self.model, self.data)
        if not self.size:
            raise ValueError("There is nothing to fit: every sequence has a weight of 0.")

    def _check_arguments(self, fixed: Any, priors: Any) -> None:
        self.given = values_of(self.model)
        self.fixed = checked_fixed(fixed, self.given)
        self.priors = checked_priors(priors, self.model.declarations())
        self.asked_priors = dict(priors or {})
        self.user_given = {p for p, x in self.given.items() if x is not None} | set(self.priors)

    def _compact_model(self) -> None:
        compacts = self.compacts and not self._penalties  # Lambdas have the user's shapes.
        compact = compact_form(self.model, self.asked_priors) if compacts else None
        self.original = Original(self.model, self.fixed, self.priors, compact)
        if compact is not None:
            self.model = compact
            self._check_arguments(self.original.narrowed(self.fixed), self.asked_priors)

    def _encode_data(self, l1: float, l2: float) -> None:
        """Measured from the origins that suit this fit, and packed into lanes."""
        priors = {path: x for path, x in self.priors.items() if not isinstance(x, AtCentre)}
        tied = {path for path, x in self._tie_labels.items() if x.any()}
        masks = _tying.held_masks(self.fixed, self._tie_labels, self.given)
        held = Held(masks, priors, l1 / self.size, l2 / self.size, tied, self._penalties)
        self.model = self.model.with_origins(self.data, held)
        self.batch, tiles = self.model.batches(self.data, True)
        tiled = tiles and not are_narrow(tiles)
        self.parts = self.chunked or (Tiles(tiles) if tiled else None)
        self._occasions = None if self.model.conditional else self.summed(occasions)

    def _make_first_start(self) -> None:
        start = started(self.model, self.data, 0, self.rng)
        if self.chunked:
            self.chunked.model = start
        self.declared = start.declarations(self.data)
        self._check_ties(start)
        self.smooths = self._smooths_of(start)
        self.declared = self.smooths.declarations(self.declared) if self.smooths else self.declared
        self.first = self.problem(start, declared=self.declared)

    def _smooths_of(self, start: Model) -> Smooths | None:
        if not self._penalties and self.smoothing.lambdas is None:
            return None
        free = free_entries(self.declared, values_of(start), self.given, self.fixed)
        asked = self._penalties, self.smoothing.lambdas, free, self.ties.groups
        return Smooths(start, self.declared, *asked, self.model.default_priors(self.data))

    def _check_ties(self, start: Model) -> None:
        """Only a start shows the shapes of the parameters that were given no value."""
        self.asked_ties: Groups = {}
        self.ties = Ties({}, {})
        if not self._tie_labels:
            return
        whole, original = self.original.expanded(start), self.original
        given = values_of(original.expanded(self.model))
        self.asked_ties, fixed = checked_ties(
            whole, whole.declarations(self.data), self._tie_labels, given, original.fixed
        )
        self.original, self.fixed = original._replace(fixed=fixed), original.narrowed(fixed)
        self.ties = _tying.ties_at_origins(start, original.narrowed(self.asked_ties))
        self.user_given |= set(self.asked_ties)  # No canonical form may rearrange these.

    # Starts.

    def problem(
        self,
        start: Model,
        default_priors: Mapping[str, Distribution] | None = None,
        declared: dict[str, Parameter] | None = None,
        floors: bool = True,
    ) -> Problem:
        """A sampler adds `default_priors` to those that were given, and needs no `floors`."""
        require_precision(start)
        declared = declared or start.declarations(self.data)  # Scales depend on the values.
        free = free_entries(declared, values_of(start), self.given, self.fixed)
        declared = self.smooths.declarations(declared) if self.smooths else declared
        if self.custom_paths:
            declared = _with_default_scales(declared, values_of(start), self.custom_paths)
        if self._sparse:
            declared = {
                path: x._replace(basis=x.basis and x.basis._replace(mixing=None))
                for path, x in declared.items()
            }
        space = space_of(start, declared, free, self.priors, default_priors or {}, self.ties)
        if not space.size:
            raise ValueError("There is nothing to fit: every parameter is fixed.")
        if floors and self._occasions is not None:
            space = floored(space, declared, self._occasions)
        values = {path: as_working_dtype(x) for path, x in space.start().items()}
        start = with_values(compiled_form(start), values)  # The space is centred already.
        roughness = self.smooths.roughness() if self.smooths else None
        return Problem(start, space, self.batch, as_working_dtype(self.size), None, roughness)

    def restarts(self, asked: int | None) -> int:
        """By default one start is enough if the emission is given, or if no state is hidden."""
        if asked is not None:
            count = whole_number("restarts", asked)
            within_memory(f"{count:,} restarts", count * (2**12 + self.first.space.size))
            return count
        labelled = self.labels is not None and self.labels.min() >= 0
        guessed = self._guessed or self._has_twins(self.first)
        return 1 if labelled or not guessed or len(self.model.state_names) == 1 else RESTARTS

    def starts(
        self, count: int, default_priors: Mapping[str, Distribution] | None = None
    ) -> Iterator[Problem]:
        """Given values stay in every start. One that would repeat the first is perturbed.

        With `default_priors`, the first start is made anew too.
        """
        if default_priors is None:
            yield self._perturbed(self.first) if self._has_twins(self.first) else self.first
        for attempt in range(default_priors is None, count):
            start = started(self.model, self.data, attempt, self.rng)
            problem = self.problem(start, default_priors)
            stuck = (attempt and self._repeats_first(problem)) or self._has_twins(problem)
            yield self._perturbed(problem) if stuck else problem

    def _perturbed(self, problem: Problem) -> Problem:
        noise = self.rng.standard_normal(problem.space.size)
        return problem._replace(model=perturbed(problem, noise))

    def _has_twins(self, problem: Problem) -> bool:
        return self.components is not None and self.components.has_twins(problem)

    @cached_property
    def _guessed(self) -> list[str]:
        """The paths of the emission whose starting values come from the data.

        In a mixture, those of the transitions do too.
        """
        kinds = ("start",) if self.components else ("start", "edge")
        lacking = (path for path, x in self.given.items() if x is None)
        return [path for path in lacking if self.declared[path].potential not in kinds]

    def _repeats_first(self, problem: Problem) -> bool:
        """It does if the emission is given, or if a user's `init` always returns the same."""
        own, first = values_of(problem.model), values_of(self.first.model)
        custom = self.custom_paths or ()
        return all(p in custom and np.array_equal(own[p], first[p]) for p in self._guessed)

    # Running.

    def checkpointed(
        self, work: Callable[[Checkpointer], Result], checkpoint: Any, *options: Any
    ) -> Result:
        """`options` are the fitter's own, which a checkpoint must share."""
        asked = self.original.fixed, self.original.priors, self.seed
        options = (*options, self.asked_ties) if self.asked_ties else options
        options = (*options, *self.smoothing) if self.smooths else options
        model, data = self.original.expanded(self.model), self.chunked or self.data
        call = Call(model, asked, options, data, self.labels, self.size)
        return checkpointed(work, self.rng, checkpoint, call.identity, call.usable_of_older)

    def lanes_for(self, batch_size: int) -> int:
        return lanes_for(batch_size, len(self.data), self.batch.steps.real.shape[1])

    def has_network(self) -> bool:
        return any(declared.network for declared in self.declared.values())

    def folded(self, problem: Problem, often: bool = False) -> Problem:
        """With long sequences split into blocks, for a fitter that takes all the lanes at once."""
        return problem._replace(batch=folded(self.model, problem.batch, often))

    def keep_sequences_whole(self, costs: Any = None) -> None:
        """Fold no tile or chunk, as the messages that link the blocks serve only the likelihood.

        The batch and its tiles take on any `costs`, `[T, ..., B]`.
        """
        self.batch = self.batch._replace(costs=costs)
        self.first = self.first._replace(batch=self.batch)
        if self.chunked:
            self.chunked.folds = False
        elif isinstance(self.parts, Tiles):
            self.parts = None if are_folded(self.parts.tiles) else self.parts.with_costs(costs)

    def summed(self, function: Callable[[Sequences], Any]) -> Any:
        """The sum of `function` over all the parts of the data."""
        return self.chunked.summed(function) if self.chunked else function(self.data)

    def placed(self) -> AbstractContextManager:
        """Within this context, work runs on the device that suits its size."""
        steps = self.chunked.size if self.chunked else self.batch.steps.real.size
        return suited_device(
            int(steps) * self.first.model.num_chain_states(), self.first.space.size
        )

    def explain_impossible(self, problem: Problem) -> NoReturn:
        model = self.named(problem.model)
        self.summed(lambda data: len(model.infer(data, clamp=True).marginals()))  # Names the step.
        raise ValueError("The starting values are impossible under the priors.")

    # Results.

    def named(self, model: Model) -> Model:
        """The user's model, with the values of a compiled one: on the host, in the user's units."""
        values = {path: np.array(value) for path, value in values_of(model).items()}
        values = in_user_units(self.model, values, self.fixed)
        if self.ties.shifts:  # Tied entries with different origins were rounded differently.
            values = copied(copies_of(Ties(self.ties.groups, {}), self.declared, ()), values)
        return with_values(self.model, values)

    @cached_property
    def components(self) -> _components.Components | None:
        return _components.Components(self, Task) if self.model.component_parts() else None


def _with_default_scales(
    declared: dict[str, Parameter], values: Values, paths: set[str]
) -> dict[str, Parameter]:
    """A user's location may be in any units. Without a `scale`, the states' range suggests one."""
    found = dict(declared)
    for path in paths:
        own, value = declared[path], values[path]
        if own.scale is None and own.constraint is constraints.real and "state" in own.axes:
            gap = np.ptp(value, axis=own.axes.index("state"), keepdims=True)
            found[path] = own._replace(scale=np.broadcast_to(np.maximum(gap / 4, 1), value.shape))
    return found
