"""What every model shares, and what the posterior and the fitters ask of one."""

from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Array, Float, Int, Shaped
from numpyro.distributions import Distribution

from seqppl._arguments import listing, whole_number, within_memory
from seqppl._progress import counting
from seqppl.chain._lanes import Potentials
from seqppl.chain._smoothing import log_normalizer, log_scales
from seqppl.data._chunks import Chunks, Passes
from seqppl.data._sequences import Sequences, as_sequences
from seqppl.models._batch import Batch
from seqppl.models._given import distinct_names, new_names, state_order
from seqppl.models._origins import Held
from seqppl.models._parameters import (
    STATE_AXES,
    Part,
    Scales,
    Values,
    bare,
    declarations,
    host_only,
    replace,
    require_precision,
    values_of,
    with_values,
)
from seqppl.posterior import _queries
from seqppl.posterior._chains import Chains
from seqppl.posterior._posterior import Posterior

Order = Int[np.ndarray, " n"]
"""For each new position along an axis, the old one."""


class Model(Part):
    _states: tuple[Hashable, ...] = host_only()

    _conditional: ClassVar[bool] = False
    """Whether the model is of the labels given the inputs, and of nothing else."""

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
            each = Passes(data, self._sequences).map(self.log_likelihood)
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
        return self if (np.diff(codes) > 0).all() else self._reordered(codes)

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states: a list, or a dict from old to new.

        >>> import seqppl as sp
        >>> sp.HMM(2, sp.emissions.Poisson([15, 26])).rename({0: "calm", 1: "active"})
        HMM(['calm', 'active'], Poisson(rate=[15.0, 26.0]))
        """
        return replace(self, _states=new_names(self._states, names))

    # These run in compiled code.

    @abstractmethod
    def _potentials(self, batch: Batch) -> Potentials: ...

    def _log_terms(self, batch: Batch) -> Float[Array, "T B"]:
        """Terms that sum, over each sequence, to its log-likelihood. Not differentiable."""
        return log_scales(self._potentials(batch).lanes())

    def _log_likelihood(self, batch: Batch) -> Float[Array, ""]:
        return log_normalizer(self._potentials(batch).lanes()._replace(weights=batch.weights))

    # And these on the host.

    @abstractmethod
    def _batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        """The whole batch, and its tiles."""

    @abstractmethod
    def _adapted(self, data: Sequences) -> Self:
        """Ready to be fitted to `data`, which is refused if there is nothing in it to fit."""

    @abstractmethod
    def _explained(self, data: Sequences) -> np.ndarray:
        """The rows whose likelihood the model gives."""

    @abstractmethod
    def _outcomes(self, data: Sequences) -> Shaped[np.ndarray, "N D"]:
        """What it gives the likelihood of, in every row."""

    @abstractmethod
    def _start(self, data: Sequences, attempt: int, rng: np.random.Generator) -> Self:
        """The model with a starting value for each parameter that has none."""

    @abstractmethod
    def _scales(self, data: Sequences) -> Scales: ...

    @abstractmethod
    def _default_priors(self, data: Sequences) -> dict[str, Distribution]: ...

    @abstractmethod
    def _axis_names(self) -> dict[str, tuple[Hashable, ...]]: ...

    @abstractmethod
    def _describe(self) -> str: ...

    def _width(self) -> int:
        """The number of states in the chain, hidden substates included."""
        return len(values_of(self)["transition"])

    def _centred(self, data: Sequences | None) -> Self:
        """With the origins that suit its values and the inputs of `data`. See `_origins`."""
        return self

    def _centred_for_fit(self, data: Sequences, held: Held) -> Self:
        """With the origins that suit `data`, as far as what is `held` allows."""
        return self

    def _observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return 0

    def _folded(self, batch: Batch, often: bool = False) -> Batch:
        """Folded once, if the model can read it so. The engine would fold it on every call."""
        return batch

    def _own_priors(self) -> dict[str, Distribution]:
        """Those that the model's arguments ask for, in every fitter."""
        return {}

    def _collapsed(self) -> np.ndarray:
        """For each state, whether it has shrunk onto a point in a way that no floor shows."""
        return np.zeros(len(self._states), bool)

    def _few(self) -> Any:
        """For each state, the number of steps that it could fit exactly by chance."""
        return 0

    def _notes(self) -> list[str]:
        """Warnings that the fitted values call for."""
        return []

    def _tidied(self, values: Values, lead: int, told: set[str], fixed: set[str]) -> Values:
        """Some of `values` in a usual form. `told` are the paths with a given value or prior."""
        return {}

    def _idle(self) -> dict[str, np.ndarray]:
        """Masks of the entries that have no effect, and so are not fitted."""
        return {}

    def _structure(self) -> dict[str, np.ndarray]:
        """By path, anything beyond the values that may tell the states apart."""
        return self._idle()

    def _axis_orders(self, order: Order) -> dict[str, Order]:
        """How a new order of the states rearranges each axis of the parameters."""
        return dict.fromkeys(STATE_AXES, order)

    def _reordered(self, order: Order) -> Self:
        orders, declared = self._axis_orders(order), declarations(self)
        values = {
            path: rearranged(value, declared[path].axes, orders)
            for path, value in values_of(self).items()
            if value is not None
        }
        return replace(with_values(self, values), _states=tuple(self._states[k] for k in order))

    def _sequences(self, data: Any) -> Sequences:
        if isinstance(data, Chunks):
            raise TypeError("This takes one chunk at a time. Call it on each, in a loop.")
        return as_sequences(data, "inputs" if self._conditional else "observations")

    def _chains(self, data: Any, clamp: bool) -> Chains:
        self._require_values()
        data = self._sequences(data)
        return self._centred(data)._centred_chains(data, clamp)

    def _centred_chains(self, data: Sequences, clamp: bool) -> Chains:
        """With the origins that the model has now."""
        states, origin = len(self._states), self._observation_origin()
        depth, batches = self._width() // states, self._batches(data, clamp)
        return Chains(bare(self), *batches, data, states, depth=depth, origin=origin)

    def _require_values(self) -> None:
        if missing := [path for path, value in values_of(self).items() if value is None]:
            fitter = "fit_gradient" if self._conditional else "fit_em"
            raise ValueError(
                f"The model has no value for {listing(missing)}. Fit it first, as in "
                f"{fitter}(model, data).model, or give every parameter."
            )
        require_precision(self)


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
