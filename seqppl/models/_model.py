"""`Model`: what a user may ask of any model, and what the posterior and the fitters ask of it."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, PyTree

from seqppl.chain._chain import Chain
from seqppl.chain._lanes import Potentials
from seqppl.chain._numerics import or_zero
from seqppl.chain._smoothing import Expectations, log_normalizer, log_scales
from seqppl.data._arguments import as_sequences
from seqppl.data._arrays import Arrays
from seqppl.data._choice import design_of
from seqppl.data._chunks import Chunks
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import with_emissions
from seqppl.models import _function, _held, _inference, _rows, _subclassing, _written
from seqppl.models._batch import Batch, clamped, conditional_log_prob
from seqppl.models._starting import starts_of_parts
from seqppl.models._states import (
    Order,
    checked_states,
    custom_parts,
    emitting_states,
    named_by_labels,
    named_by_observations,
    rearranged,
    renamed,
    with_names,
)
from seqppl.parameters._declaration import EMITTING, STATE_AXES, Values, host_only
from seqppl.parameters._given import new_names, shown, state_order
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._part import Part
from seqppl.parameters._paths import Child, fields_of, replace, values_of, with_values
from seqppl.parameters._start import Start
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing


class Model(Part):
    """The base of every model. For one of your own, declare its fields and write `chain`.

    `chain(observations, inputs)` gets one sequence: observations `[T]` or `[T, channels]`, with NaN
    where they are missing, and inputs `[T, F]` or None. It may take `length` too, if a step depends
    on later ones; the steps from there on are padding. `init` and `simulate` are optional. Build
    the model by keywords: `states`, its fields, and `inputs` to read only some of the columns.

    >>> import jax.numpy as jnp, seqppl as sp
    >>> from jax.scipy.stats import poisson
    >>> from numpyro.distributions import constraints
    >>> class Switching(sp.Model):
    ...     rate: float = sp.parameter(constraints.positive, "state")
    ...     def chain(self, observations, inputs):
    ...         edge = jnp.log(jnp.array([[0.9, 0.1], [0.1, 0.9]]))
    ...         return sp.Chain(edge[0], poisson.logpmf(observations[:, None], self.rate), edge)
    >>> Switching(states=["calm", "active"], rate=[2, 10]).infer([[1, 12]]).best_path()[0].tolist()
    ['calm', 'active']
    """

    state_names: tuple[Hashable, ...] = host_only()
    _fitted_columns: tuple[tuple[Hashable, ...] | None, Design] | None = host_only(init=False)

    conditional: ClassVar[bool] = False
    """Set this to True for a model of the labels given the inputs, such as a CRF.

    The likelihood is then the weight of the paths that agree with the labels, over that of all.
    """

    writes_chain: ClassVar[bool] = False
    """Whether the class defines `chain` itself, so that nothing else may speak for the model."""

    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = {
        **dict.fromkeys(
            ["potentials", "batches", "batch_of_arrays", "penalised_values"], ("chain",)
        ),
        **dict.fromkeys(["with_origins", "sized_for_fit"], ("chain",)),
        **dict.fromkeys(["step_log_probs", "batch_log_prob"], ("chain", "potentials")),
        **dict.fromkeys(["statistics", "m_step", "node_emission"], ("chain", "potentials")),
    }

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if cls.log_prob is not Model.log_prob:
            raise TypeError(f"No fitter would call {cls.__name__}.log_prob. Override chain.")
        if "simulate" in vars(cls) and not cls.conditional:
            cls.simulate = shortcut("chain", "potentials")(cls.simulate)  # type: ignore[method-assign]
        owner = next(x for x in cls.__mro__ if "chain" in vars(x))
        if owner is cls or not issubclass(owner, Model):
            _subclassing.adopt_chain(cls)

    def __init__(self, states: Any, **fields: Any) -> None:
        names, kind = checked_states(states), type(self)
        inputs = True if "inputs" in kind.__dataclass_fields__ else fields.pop("inputs", True)
        vars(self).update(_subclassing.initial_fields(kind, fields))
        vars(self).update(state_names=names, _fitted_columns=(None, design_of("inputs", inputs)))
        vars(self).update(vars(with_names(self.with_shapes(len(names)), names)))

    def __check_init__(self) -> None:
        name = type(self).__name__
        if not self.writes_chain and type(self).potentials is Model.potentials:
            raise TypeError(
                f"{name} must define chain(self, observations, inputs), which returns a Chain "
                "whose node has the shape (steps, states)."
            )
        if self.state_names is None:
            raise TypeError(f"{name}.__init__ must call super().__init__(states, ...).")

    def __repr__(self) -> str:
        fields = {field.name: x for field, x in fields_of(self) if field.name[0] != "_"}
        del fields["state_names"]
        arguments = [f"states=[{listing(self.state_names)}]", *shown(fields)]
        return f"{type(self).__name__}({', '.join(arguments)})"

    @property
    def states(self) -> list[Hashable]:
        """The states' names. A state's code is its place in this list."""
        return list(self.state_names)

    @property
    def reads_time(self) -> bool:
        """Whether it is in continuous time: it takes rows at their own times, and fills no gaps."""
        return bool(_held.timed_parts(self))

    @property
    def time_unit(self) -> Any:
        """The unit in which it counts times that are dates, or None."""
        return next((part.time_unit for part in _held.timed_parts(self)), None)

    @property
    def has_exact_times(self) -> bool:
        """Whether some transitions are timed exactly, so that the edges depend on the evidence."""
        return any(part.reads_evidence for part in _held.timed_parts(self))

    def elapsed(self, data: Any) -> list[Float[np.ndarray, " T"]]:
        """For each sequence, each step's time since the one before, in the model's unit.

        It is 0 at a first step. In discrete time it is 1 at all the others.
        """
        data = self.as_sequences(data)
        ones = (data.layout.step > 0).astype(float)
        return data._split(data.elapsed(self.time_unit).copy() if self.reads_time else ones)

    def chain(
        self, observations: Any = None, inputs: Any = None, *, length: Any = None, times: Any = None
    ) -> Chain:
        """The log-potentials of one sequence. The parameters and the arguments may be traced.

        Observations are `[T]` or `[T, channels]`, and NaN is missing. Inputs are `[T, F]`, or a
        dict of `[T]` by name. Steps from `length` on are padding, and may hold anything. With
        durations or memory, each state has several `substates`; `decide` sums over them.
        A model that reads time takes `times[T]`. Concrete ones are subtracted in float64, and may
        be dates.

        >>> import seqppl as sp
        >>> model = sp.HMM(2, sp.emissions.Poisson([2, 10]), initial="stationary",
        ...                transition=[[0.9, 0.1], [0.1, 0.9]])
        >>> model.chain([1, 3, 12, 9]).best_path().tolist()
        [0, 0, 1, 1]
        """
        function = _function.inherited_chain if self.writes_chain else _function.chain
        return function(self, observations, inputs, length, times)

    def log_prob(
        self,
        observations: Any = None,
        inputs: Any = None,
        labels: Any = None,
        *,
        length: Any = None,
        times: Any = None,
    ) -> Float[Array, ""]:
        """What `log_likelihood` means, as a JAX scalar, for `jit`, `grad`, `vmap` or NumPyro.

        The arguments are those of `chain`, and `labels[T]` holds codes, with -1 for unknown. For
        sets of states, it is a boolean mask `[T, K]` of those that are possible. Given `Sequences`
        instead, it is the weighted total over them.

        >>> import jax, jax.numpy as jnp, seqppl as sp
        >>> def log_prob(rate):
        ...     emission = sp.emissions.Poisson(rate)
        ...     return sp.HMM(1, emission, initial=[1], transition=[[1]]).log_prob([1, 5])
        >>> jax.grad(log_prob)(jnp.array([2.0])).round(3).tolist()
        [1.0]
        """
        return _function.log_prob(self, observations, inputs, labels, length, times)

    def infer(self, data: Any, *, clamp: bool = False, at: Any = None) -> Posterior:
        """The posterior over each sequence's states. Labels count only with `clamp=True`.

        In continuous time, `at` adds a row for each further time to infer the state at: times for
        all the sequences, a list of them for each, or a frame with the data's ids and time.
        """
        data = _inference.with_times(self, data, at)
        return Posterior(_inference.chains_of(self, data, clamp), self.state_names)

    def emission_scores(self, data: Any) -> list[Float[np.ndarray, "T K"]]:
        """For each sequence, log p(observation at t | state k, inputs, earlier observations).

        A missing observation scores 0. A tagger, or a model of your own, gives its node's scores.
        If the emission reads earlier states too, each state has its greatest score over those.

        >>> import seqppl as sp
        >>> model = sp.HMM(2, sp.emissions.Poisson([1, 3]), initial=[1, 0], transition=np.eye(2))
        >>> model.emission_scores([[0, None]])[0].round(3).tolist()
        [[-1.0, -3.0], [0.0, 0.0]]
        """
        return self.infer(data).emission_scores()

    def log_likelihood(self, data: Any, *, given_first: bool = False) -> float:
        """The total over the sequences, each times its weight; `-inf` if impossible.

        It is of the observations and the known labels or, for a CRF or MEMM, of the known labels
        given the inputs. With `given_first`, it is conditional on each sequence's first row, as
        that of a Markov model usually is in medical statistics.

        >>> import seqppl as sp
        >>> model = sp.HMM(2, sp.emissions.Observed(), initial=[0.5, 0.5], transition=np.eye(2))
        >>> [round(model.log_likelihood([[1, 1]], given_first=x), 3) for x in (False, True)]
        [-0.693, 0.0]
        """
        if given_first:
            return _inference.log_likelihood_given_first(self, data)
        return _inference.log_likelihood(self, data)

    def simulate(self, *arguments: Any, **options: Any) -> Sequences:
        """Write this as `simulate(self, length, *, inputs=None, seed=0)`, to draw one sequence.

        `inputs` is `[length, F]` or None. It returns `Sequences`, with the states as labels.
        """
        raise NotImplementedError(
            f"{type(self).__name__} has its own chain or potentials, so to draw data it must also "
            "define simulate(self, length, *, inputs=None, seed=0)."
        )

    def init(self, start: Start) -> Values:
        """Starting values by path. Those that the user gave win, and held parts find their own.

        `start.observations` `[N, channels]` and `start.inputs` `[N, F]` hold every step.
        """
        return starts_of_parts(self, start)

    def reorder(self, order: Any) -> Self:
        """The same model with its states listed in `order`. Each keeps its name and parameters.

        >>> import seqppl as sp
        >>> model = sp.HMM(["calm", "active"], sp.emissions.Poisson([15, 26]))
        >>> model.reorder(["active", "calm"])
        HMM(['active', 'calm'], Poisson(rate=[26.0, 15.0]))
        """
        codes = state_order(self.state_names, order)
        if (np.diff(codes) > 0).all():
            return self
        for paths in custom_parts(self):
            raise ValueError(
                f"A method of your own reads {listing(paths)}, and may single out a state, so "
                "another order could be another model. Use rename, or reorder a fit, which checks."
            )
        return self.permuted_states(codes)

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states: a list, or a dict from old to new.

        >>> import seqppl as sp
        >>> sp.HMM(2, sp.emissions.Poisson([15, 26])).rename({0: "calm", 1: "active"})
        HMM(['calm', 'active'], Poisson(rate=[15.0, 26.0]))
        """
        return renamed(self, new_names(self.state_names, names))

    # The rest is what the posterior and the fitters ask. Each default is right for any `chain`.
    # These first ones run in compiled code, on many sequences at once.

    def potentials(self, batch: Batch) -> Potentials:
        """The log-potentials of every step. A known label puts the other states at -inf."""
        return _written.potentials(self, batch)

    def step_log_probs(self, batch: Batch) -> Float[Array, "T B"]:
        """Terms that sum, over each sequence, to its log-likelihood. Not differentiable."""
        if not self.conditional:
            return log_scales(self.potentials(batch).lanes())
        free = self.potentials(batch._replace(labels=None))
        return log_scales(clamped(free, batch.labels).lanes()) - or_zero(log_scales(free.lanes()))

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        """The weighted total of the log-likelihoods."""
        if self.conditional:
            return conditional_log_prob(self.potentials(batch._replace(labels=None)), batch)
        return log_normalizer(self.potentials(batch).lanes()._replace(weights=batch.weights))

    def statistics(self, batch: Batch, expectations: Expectations) -> PyTree:
        """What `m_step` needs of the data. Those of several batches are added up."""
        return None

    def penalised_values(self, batch: Batch) -> Values:
        """The values on which `l1` and `l2` act: in the user's units, whatever the origins."""
        return values_of(self)

    def num_chain_states(self) -> int:
        """The number of states in the chain, hidden substates included."""
        return len(self.state_names)

    # These turn data into batches.

    def as_sequences(self, data: Any) -> Sequences:
        """A list of arrays is read as inputs by a conditional model, and else as observations."""
        if isinstance(data, Chunks):
            raise TypeError("This takes one chunk at a time. Call it on each, in a loop.")
        return as_sequences(data, "inputs" if self.conditional else "observations", self.reads_time)

    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        """The whole batch and, if it is large, its tiles. `clamp` adds the labels and weights."""
        return _written.batches(self, data, clamp)

    def batch_of_arrays(self, arrays: Arrays) -> Batch:
        """One sequence of traced arrays as a batch of one lane, without labels or weights."""
        return _written.batch_of_arrays(self, arrays)

    def matched_to(self, data: Sequences) -> Self:
        """With the channels, symbols and inputs of `data`, which it then reads from any data."""
        if self._fitted_columns is None:
            return self
        channels, design = self._fitted_columns
        if channels is None and data._observations is not None:
            channels = data._channels or tuple(range(data._observations.shape[1]))
        if design == Design(True) and data._inputs is None:
            design = Design(False)
        matched = _held.matched_parts(self, len(self.state_names), data)
        return replace(matched, _fitted_columns=(channels, design.resolved(data)))

    def adapted_to(self, data: Sequences) -> Self:
        """Ready to be fitted to `data`. Numbered states take the names of as many labels."""
        model = named_by_observations(self, data).matched_to(data)
        if not len(_rows.observed_rows(model, data)):
            lacking = "labels" if self.conditional else "observations"
            raise ValueError(f"There is nothing to fit: the data has no {lacking}.")
        return replace(model, state_names=named_by_labels(model.state_names, data))

    def input_designs(self) -> list[Design]:
        """The inputs that it reads."""
        return [x for x in (self._fitted_columns or ())[1:] if x.chosen]

    # Origins keep float32's digits for data far from 0. A user's `chain` has none.

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        """With the origins that suit its values and the inputs of `data`.

        A fit says what is `held`, and gets the origins that suit `data` as far as that allows.
        """
        return _held.without_origins(self)

    # These serve a fit and its summary.

    def sized_for_fit(
        self, pilot: Callable[..., Any], fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        """The model with any sizes that a pilot fit must choose, before the fit itself begins.

        `pilot(simpler, fixed, priors, measure)` fits another model to the data by EM, and returns
        the sum of `measure(fitted, data)` over the data's chunks. With `labelled=False`, the
        labels are left out.
        """
        return self

    def compacted(self) -> Self:
        """The same model, with parameters that leave out what is impossible, if that pays."""
        return self

    def expanded(self, original: Self) -> Self:
        """Undo `original.compacted()`, but keep the values."""
        return self

    def node_emission(self) -> Any:
        """The `Emission` that alone gives each step's node potentials, if there is one."""
        return None

    def component_parts(self) -> list[Child]:
        """For a mixture, the models that a sequence may follow. Their states lie end to end."""
        return []

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """Further tables for a fit's summary, by title."""
        return {}

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = super().axis_names() | dict.fromkeys(STATE_AXES, self.state_names)
        if len(emitting := emitting_states(self)) == len(self.state_names):
            return names
        return names | {EMITTING: tuple(self.state_names[k] for k in emitting)}

    def describe(self) -> str:
        return f"{type(self).__name__}, {counted(len(self.state_names), 'state')}"

    def axis_orders(self, order: Order) -> dict[str, Order]:
        """How a new order of the states rearranges each axis of the parameters."""
        emitting = order[np.isin(order, emitting_states(self))]
        return dict.fromkeys(STATE_AXES, order) | {EMITTING: emitting.argsort().argsort()}

    def chain_order(self, order: Order) -> Order:
        """How it rearranges the chain's states, substates included."""
        return np.arange(self.num_chain_states()).reshape(len(order), -1)[order].ravel()

    def permuted_states(self, order: Order) -> Self:
        """With the parameters' axes in a new order, whether or not that is the same model."""
        orders, declared = self.axis_orders(order), self.declarations()
        values = {
            path: rearranged(value, declared[path].axes, orders)
            for path, value in values_of(self).items()
            if value is not None
        }
        moved = with_emissions(with_values(self, values), lambda x: x.permuted_states(order))
        return replace(moved, state_names=tuple(self.state_names[k] for k in order))
