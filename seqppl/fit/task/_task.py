"""What all fitters do before and after their iterations: check, start, and sort the states."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, NoReturn

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Distribution, constraints

from seqppl.data._chunks import Chunks
from seqppl.data._sequences import Sequences
from seqppl.fit.checkpoints._checkpointer import Checkpointer, Result, checkpointed
from seqppl.fit.checkpoints._identity import Call
from seqppl.fit.task._centring import centred_for_fit, in_user_units
from seqppl.fit.task._data_parts import Scattered, Tiles, lanes_for, observed_size
from seqppl.fit.task._sorting import Sorting, sorting
from seqppl.models._batch import Batch, label_codes
from seqppl.models._model import Model, started
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._floors import floored, given_certainties, occasions
from seqppl.parameters._given import spread_to
from seqppl.parameters._paths import permuted, values_of, with_values
from seqppl.parameters._precision import as_working_dtype, centred, compiled_form, require_precision
from seqppl.parameters._space import Space, bounds_of, space_of
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.runtime._devices import several_processes, suited_device
from seqppl.runtime._machine import require_unforked

RESTARTS = 10


class Problem(NamedTuple):
    """One start, as compiled code takes it. `size` counts the observations."""

    model: Model
    space: Space
    batch: Batch
    size: Float[Array, ""]

    def at(self, u: Float[Array, " n"]) -> Model:
        return with_values(self.model, self.space.constrain(u))

    def start(self) -> Float[Array, " n"]:
        return self.space.unconstrain(values_of(self.model))

    def log_likelihood(self, model: Model) -> Float[Array, ""]:
        return model.batch_log_prob(self.batch)


class Task:
    """A fitter's arguments, checked. `sparse` keeps one coordinate to each weight, as L1 needs.

    Where the data is `scattered`, `data` and `batch` are only a sample of it.
    """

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
    ) -> None:
        require_unforked()
        if not isinstance(model, Model):
            raise TypeError(f"The first argument must be a model, got {type(model).__name__}.")
        self.scattered = None
        if isinstance(data, Chunks) or several_processes():
            self.scattered = whole = Scattered(model, data, progress)
            self.data, self.model = whole.pilot, whole.model
            self.labels, self.size = whole.labels, whole.size
        else:
            self.data = model.as_sequences(data)
            if not self.data._layout.size:
                raise ValueError("There is nothing to fit: the data has no steps.")
            self.model = model.adapted_to(self.data)
            self.labels = label_codes(self.model._states, self.data)
            self.size = observed_size(self.model, self.data)
        if not self.size:
            raise ValueError("There is nothing to fit: every sequence has a weight of 0.")
        self.seed = whole_number("seed", seed, 0)
        self.rng = np.random.default_rng(self.seed)
        self.declared, self.given = self.model.declarations(), values_of(self.model)
        self.fixed, self._sparse = self._checked_fixed(fixed), sparse
        self.priors, self.asked_priors = self._checked_priors(priors), dict(priors or {})
        l1, l2 = (penalty / self.size for penalty in penalties)
        self.model = centred_for_fit(self.model, self.data, self.fixed, self.priors, l1, l2)
        if self.scattered:
            self.scattered.model = self.model
        self.batch, tiles = self.model.batches(self.data, True)
        self.parts = self.scattered or (Tiles(tiles) if tiles else None)
        self._occasions = None if model.conditional else self.summed(occasions)
        start = started(self.model, self.data, 0, self.rng)
        declared = start.declarations(self.data)
        self._allowed = {p: x.allowed for p, x in declared.items() if x.allowed is not None}
        self.first = self.problem(start, declared=declared)
        self.symmetric = self._is_symmetric()

    def problem(
        self,
        start: Model,
        priors: Mapping[str, Distribution] | None = None,
        declared: dict[str, Parameter] | None = None,
    ) -> Problem:
        """`priors` are the defaults of a Bayesian fit, whose draws need no floors."""
        require_precision(start)
        free = {path: np.ones(value.shape, bool) for path, value in values_of(start).items()}
        free |= {path: ~mask for path, mask in self.fixed.items()}
        declared = declared or start.declarations(self.data)
        unused = {path: x.unused for path, x in declared.items() if x.unused is not None}
        for held in (unused, given_certainties(declared, self.given)):
            free |= {path: free[path] & ~mask for path, mask in held.items()}
        if self._sparse:
            declared = {
                path: x._replace(basis=x.basis and x.basis._replace(mixing=None))
                for path, x in declared.items()
            }
        space = space_of(start, declared, free, self.priors, priors or {})
        if not space.size:
            raise ValueError("There is nothing to fit: every parameter is fixed.")
        if priors is None and self._occasions is not None:
            space = floored(space, declared, self._occasions)
        start = with_values(compiled_form(start), space.start())  # The space is centred already.
        return Problem(compiled_form(start), space, self.batch, as_working_dtype(self.size))

    def restarts(self, asked: int | None) -> int:
        """By default one start is enough if it is given in full, or if no state is hidden."""
        if asked is not None:
            count = whole_number("restarts", asked)
            within_memory(f"{count:,} restarts", count * (2**12 + self.first.space.size))
            return count
        labelled = self.labels is not None and self.labels.min() >= 0
        return 1 if labelled or self._complete() or len(self.model._states) == 1 else RESTARTS

    def starts(self, count: int, fresh: bool = False) -> Iterator[Problem]:
        """Given values stay in every start. If that would leave all alike, they are shaken."""
        if not fresh:
            yield self.first
        for attempt in range(0 if fresh else 1, count):
            problem = self.problem(started(self.model, self.data, attempt, self.rng))
            if attempt and self._complete():
                noise = self.rng.standard_normal(problem.space.size)
                problem = problem._replace(model=jax.device_get(_shifted(problem, noise)))
            yield problem

    def checkpointed(
        self, work: Callable[[Checkpointer], Result], checkpoint: Any, *options: Any
    ) -> Result:
        """`options` are the fitter's own, which a checkpoint must share."""
        asked, data = (self.fixed, self.priors, self.seed), self.scattered or self.data
        call = Call(self.model, asked, options, data, self.labels, self.size)
        return checkpointed(work, self.rng, checkpoint, call.identity, call.kept_of_format_1)

    def lanes_for(self, batch_size: int) -> int:
        return lanes_for(batch_size, len(self.data), self.batch.steps.real.shape[1])

    def has_network(self) -> bool:
        return any(declared.network for declared in self.declared.values())

    def folded(self, problem: Problem, often: bool = False) -> Problem:
        """For a fitter that takes all the lanes at once."""
        return problem._replace(batch=self.model._folded(problem.batch, often))

    def summed(self, function: Callable[[Sequences], Any]) -> Any:
        """Over all the data."""
        return self.scattered.summed(function) if self.scattered else function(self.data)

    def placed(self) -> AbstractContextManager:
        steps = self.scattered.size if self.scattered else self.batch.steps.real.size
        return suited_device(
            int(steps) * self.first.model.num_chain_states(), self.first.space.size
        )

    def named(self, model: Model) -> Model:
        """A bare model's values, on the host and in the user's model."""
        values = {path: np.array(value) for path, value in values_of(model).items()}
        return with_values(self.model, in_user_units(self.model, values, self.fixed))

    def explain_impossible(self, problem: Problem) -> NoReturn:
        model = self.named(problem.model)
        self.summed(lambda data: len(model.infer(data, clamp=True).marginals()))  # Names the step.
        raise ValueError("The starting values are impossible under the priors.")

    def order(self, model: Model) -> Int[np.ndarray, " K"]:
        return self.sorting(model).order

    def sorting(self, model: Model) -> Sorting:
        """States that nothing tells apart are sorted."""
        if not self.symmetric:
            return Sorting(np.arange(len(model._states)), None)
        return sorting(with_values(model, self.tidied(values_of(model))), self.data, self.size)

    def reordered(self, values: Values, order: np.ndarray) -> Values:
        return {path: permuted(x, self.declared[path].axes, order) for path, x in values.items()}

    def tidied(self, values: Values) -> Values:
        """In the usual one of the forms that mean the same."""
        return values | self.model.canonical_form(values, 0, self.told(), set(self.fixed))

    def told(self) -> set[str]:
        return {path for path, value in self.given.items() if value is not None} | set(self.priors)

    def at_floor(self, model: Model) -> Bool[np.ndarray, " K"]:
        values = values_of(model)
        emitting = [item for item in self.first.space.items() if item[0][0].startswith("emission.")]
        flags = [block.at_floor(np.asarray(values[paths[0]])) for paths, block in emitting]
        return np.any([model.collapsed_states(), *flags], axis=0)

    def _complete(self) -> bool:
        return all(x is not None for path, x in self.given.items() if path.startswith("emission."))

    def _known(self, argument: str, path: Any) -> None:
        if path not in self.declared:
            raise ValueError(
                f"{argument} names {path!r}, but the parameters are {listing(self.declared)}."
            )

    def _checked_fixed(self, fixed: Any) -> dict[str, Bool[np.ndarray, "*shape"]]:
        masks = {}
        for path, mask in fixed_masks(fixed).items():
            self._known("fixed", path)
            if self.given[path] is None:
                raise ValueError(f"{path!r} is to stay fixed, so give the model its value.")
            mask = np.asarray(mask)
            if mask.dtype != bool:
                raise TypeError(
                    f"fixed[{path!r}] must hold True for each entry that stays and False for each "
                    f"that is fitted, got {mask.tolist()!r:.60}. The values go in the model."
                )
            masks[path] = spread_to(f"fixed[{path!r}]", mask, self.given[path].shape)
        return masks

    def _checked_priors(self, priors: Any) -> dict[str, Distribution]:
        if not isinstance(priors, Mapping | None):
            raise TypeError(f"priors must map paths to NumPyro distributions, got {priors!r}.")
        for path, prior in (priors or {}).items():
            self._known("priors", path)
            require_prior(path, prior)
            if joined := self.declared[path].joins:
                raise ValueError(
                    f"{path!r} is the last entry of each row of {joined!r}. "
                    "Give that a Dirichlet with one more column."
                )
        own, given = (
            {p: x.prior for p, x in self.declared.items() if x.prior is not None},
            dict(priors or {}),
        )
        for path in own.keys() & given.keys():
            if not np.array_equal(
                own[path].concentration, getattr(given[path], "concentration", 0)
            ):
                raise ValueError(
                    f"sticky is a prior on {path!r}, and priors names another. Give one."
                )
        return own | given

    def _is_symmetric(self) -> bool:
        """Whether nothing tells the states apart."""
        count = len(self.model._states)
        if self.labels is not None or count == 1:
            return False
        given = {p: x for p, x in centred(self.model, self.given).items() if x is not None}
        # A location may lie so far from 0 that any relative tolerance hides a real difference.
        rtol = {p: 1e-9 * (x.constraint is not constraints.real) for p, x in self.declared.items()}
        for order in generators(count):
            for arrays in (given, self.fixed, self._allowed):
                moved = self.reordered(arrays, order)
                if not all(np.allclose(arrays[p], moved[p], rtol[p], 0) for p in arrays):
                    return False
            if self.priors and not self._priors_ignore(order):
                return False
        return True

    def _priors_ignore(self, order: np.ndarray) -> bool:
        noise = np.random.default_rng(0).standard_normal(self.first.space.size)
        values = values_of(jax.device_get(_shifted(self.first, noise)))
        # A density need not show its bounds: a Uniform that does not validate is flat everywhere.
        for path, prior in self.priors.items():
            for bound in bounds_of(prior.support, values[path].shape):
                if (bound != self.reordered({path: bound}, order)[path]).any():
                    return False
        before, after = (
            _log_prior(self.first.space, x) for x in (values, self.reordered(values, order))
        )
        return bool(np.isclose(float(before), float(after), rtol=2e-6, atol=1e-5))


def path_list(argument: str, given: Any, duty: str) -> list[str]:
    single = isinstance(given, str) or not isinstance(given, Iterable)
    paths = [] if given is None else [given] if single else list(given)
    if not all(isinstance(path, str) for path in paths):
        raise TypeError(f"{argument} must {duty}, got {given!r:.60}.")
    return paths


def fixed_masks(fixed: Any) -> Mapping[str, Any]:
    if isinstance(fixed, Mapping):
        return fixed
    return dict.fromkeys(path_list("fixed", fixed, "list paths or map them to masks"), True)


def require_prior(path: str, prior: Any) -> None:
    if not isinstance(prior, Distribution) or prior.is_discrete:
        raise TypeError(f"The prior on {path!r} must be a continuous NumPyro distribution.")


def generators(count: int) -> tuple[np.ndarray, np.ndarray]:
    """A swap and a rotation of the states, which together make every other order."""
    return np.r_[1, 0, 2:count], np.roll(np.arange(count), 1)


@jax.jit
def _shifted(problem: Problem, noise: Float[Array, " n"]) -> Model:
    return problem.at(problem.start() + noise)


model_at, start_of = jax.jit(Problem.at), jax.jit(Problem.start)
_log_prior = jax.jit(Space.log_prior)
