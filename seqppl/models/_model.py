"""What every model shares, and what the posterior and the fitters ask of one."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Array, Float, Int, PyTree, Shaped

from seqppl.chain._lanes import Potentials
from seqppl.chain._smoothing import Expectations, log_normalizer, log_scales
from seqppl.data._arrays import Arrays
from seqppl.data._chunks import Chunks, Passes
from seqppl.data._sequences import Sequences, as_sequences
from seqppl.models._batch import Batch
from seqppl.parameters._declaration import STATE_AXES, Parameter, Values, host_only
from seqppl.parameters._given import distinct_names, new_names, state_order
from seqppl.parameters._origins import Held
from seqppl.parameters._part import Part
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import compiled_form, require_precision
from seqppl.parameters._start import Start
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.runtime._progress import counting

Order = Int[np.ndarray, " n"]
"""For each new position along an axis, the old one."""


class Model(Part):
    _states: tuple[Hashable, ...] = host_only()

    conditional: ClassVar[bool] = False
    """Whether the model is of the labels given the inputs, and of nothing else."""

    writes_chain: ClassVar[bool] = False
    """Whether the class defines `chain` itself, so that nothing else may speak for the model."""

    @property
    def states(self) -> list[Hashable]:
        return list(self._states)

    def infer(self, data: Any, *, clamp: bool = False) -> Posterior:
        """The posterior over each sequence's states. Labels count only with `clamp=True`."""
        return Posterior(self._chains(data, clamp), self._states)

    def log_likelihood(self, data: Any) -> float:
        """The total over the sequences, each times its weight; `-inf` if impossible.

        It is of the observations and the known labels or, for a CRF or MEMM, of the known labels
        given the inputs.
        """
        if isinstance(data, Chunks):
            each = Passes(data, self.as_sequences).map(self.log_likelihood)
            return float(sum(counting(each, "Reading", " chunks")))
        chains = self._chains(data, True)
        ((_, (terms,)),) = chains.run(_queries.log_terms)
        if np.isnan(terms).any():
            raise ValueError("The parameters are too extreme for float32. Switch JAX to float64.")
        weights = chains.data._step_weights()
        if weights is not None:
            terms = weights * np.where(weights > 0, terms, 0)
        return float(terms.sum(dtype=float))

    def reorder(self, order: Any) -> Self:
        """The same model with its states listed in `order`. Each keeps its name and parameters.

        >>> import seqppl as sp
        >>> model = sp.HMM(["calm", "active"], sp.emissions.Poisson([15, 26]))
        >>> model.reorder(["active", "calm"])
        HMM(['active', 'calm'], Poisson(rate=[26.0, 15.0]))
        """
        codes = state_order(self._states, order)
        return self if (np.diff(codes) > 0).all() else self.permuted_states(codes)

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states: a list, or a dict from old to new.

        >>> import seqppl as sp
        >>> sp.HMM(2, sp.emissions.Poisson([15, 26])).rename({0: "calm", 1: "active"})
        HMM(['calm', 'active'], Poisson(rate=[15.0, 26.0]))
        """
        return replace(self, _states=new_names(self._states, names))

    # These run in compiled code.

    @abstractmethod
    def potentials(self, batch: Batch) -> Potentials: ...

    def step_log_probs(self, batch: Batch) -> Float[Array, "T B"]:
        """Terms that sum, over each sequence, to its log-likelihood. Not differentiable."""
        return log_scales(self.potentials(batch).lanes())

    def batch_log_prob(self, batch: Batch) -> Float[Array, ""]:
        return log_normalizer(self.potentials(batch).lanes()._replace(weights=batch.weights))

    def batch_of_arrays(self, arrays: Arrays) -> Batch:
        """One sequence of traced arrays as a batch of one lane, without labels or weights."""
        raise NotImplementedError

    def statistics(self, batch: Batch, expectations: Expectations) -> PyTree:
        """What `m_step` needs of the data. Those of several batches are added up."""
        return None

    def m_step(self, statistics: PyTree, current: Self) -> Values:
        """By path, the best value of each parameter that has a closed form.

        `self` took the statistics, and `current` holds the newest values of the other parameters.
        For a row of probabilities, return the expected counts. EM takes gradient steps for the
        parameters that are left out.
        """
        return {}

    def penalised_values(self, batch: Batch) -> Values:
        """The values in the user's units, on which `l1` and `l2` act.

        A model overrides this only if its origins move a penalised parameter.
        """
        return values_of(self)

    # And these on the host.

    def node_emission(self) -> Any:
        """The `Emission` that alone gives each step's node potentials, if there is one."""
        return None

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        """For a summary: by path, the declaration and value of what follows from the parameters."""
        return {}

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        """Further tables for a fit's summary, by title."""
        return {}

    @abstractmethod
    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        """The whole batch, and its tiles."""

    @abstractmethod
    def adapted_to(self, data: Sequences) -> Self:
        """Ready to be fitted to `data`, which is refused if there is nothing in it to fit."""

    @abstractmethod
    def observed_rows(self, data: Sequences) -> np.ndarray:
        """The rows whose likelihood the model gives."""

    @abstractmethod
    def outcomes(self, data: Sequences) -> Shaped[np.ndarray, "N D"]:
        """What it gives the likelihood of, in every row."""

    def init(self, start: Start) -> Values:
        """Starting values by path, for the parameters that were given none."""
        return {}

    def num_chain_states(self) -> int:
        """The number of states in the chain, hidden substates included."""
        return len(values_of(self)["transition"])

    def with_origins(self, data: Sequences | None) -> Self:
        """With the origins that suit its values and the inputs of `data`. See `_origins`."""
        return self

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """With the origins that suit `data`, as far as what is `held` allows."""
        return self

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return 0

    def _folded(self, batch: Batch, often: bool = False) -> Batch:
        """Folded once, if the model can read it so. The engine would fold it on every call."""
        return batch

    def collapsed_states(self) -> np.ndarray:
        """For each state, whether it has shrunk onto a point in a way that no floor shows."""
        return np.zeros(len(self._states), bool)

    def min_effective_observations(self) -> Any:
        """For each state, the number of steps that it could fit exactly by chance."""
        return 0

    def axis_orders(self, order: Order) -> dict[str, Order]:
        """How a new order of the states rearranges each axis of the parameters."""
        return dict.fromkeys(STATE_AXES, order)

    def permuted_states(self, order: Order) -> Self:
        orders, declared = self.axis_orders(order), self.declarations()
        values = {
            path: rearranged(value, declared[path].axes, orders)
            for path, value in values_of(self).items()
            if value is not None
        }
        return replace(with_values(self, values), _states=tuple(self._states[k] for k in order))

    def as_sequences(self, data: Any) -> Sequences:
        if isinstance(data, Chunks):
            raise TypeError("This takes one chunk at a time. Call it on each, in a loop.")
        return as_sequences(data, "inputs" if self.conditional else "observations")

    def _chains(self, data: Any, clamp: bool) -> PackedChains:
        self.require_values()
        data = self.as_sequences(data)
        return self.with_origins(data).chains_at_origins(data, clamp)

    def chains_at_origins(self, data: Sequences, clamp: bool) -> PackedChains:
        """With the origins that the model has now."""
        states, origin = len(self._states), self.observation_origin()
        depth, batches = self.num_chain_states() // states, self.batches(data, clamp)
        return PackedChains(
            compiled_form(self), *batches, data, states, substates=depth, origin=origin
        )

    def require_values(self) -> None:
        if missing := [path for path, value in values_of(self).items() if value is None]:
            fitter = "fit_gradient" if self.conditional else "fit_em"
            raise ValueError(
                f"The model has no value for {listing(missing)}. Fit it first, as in "
                f"{fitter}(model, data).model, or give every parameter."
            )
        require_precision(self)


def started(model: Model, data: Sequences, attempt: int, rng: np.random.Generator) -> Model:
    """The model with a starting value for each parameter that has none."""
    guess = model.init(Start(len(model._states), data, rng, attempt))
    return with_values(model, {p: guess[p] for p, x in values_of(model).items() if x is None})


def rearranged(value: Any, axes: Sequence[str], orders: Mapping[str, Order], lead: int = 0) -> Any:
    """`axes` name those of `value` that follow the first `lead`."""
    for axis, name in enumerate(axes, lead):
        value = np.take(value, orders[name], axis) if name in orders else value
    return value


def state_names(states: Any) -> tuple[Hashable, ...]:
    """From a count or a list of names."""
    if isinstance(states, Real):
        require_few(count := whole_number("states", states))
        states = range(count)
    require_few(len(names := distinct_names("states", states)))
    return names


def require_few(states: int) -> None:
    within_memory(f"A model of {states:,} states", 64 * states**2)
