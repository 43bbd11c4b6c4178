"""Multinomial logistic regression on the inputs, for the start and for the transitions alike."""

import math
from collections.abc import Hashable
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import Normal
from scipy.special import softmax

from seqppl.chain._numerics import matmul, normalise, safe_log
from seqppl.data._design import Shape, shape_of
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Basis, Parameter, Values
from seqppl.parameters._origins import FAR, Held, require_resolved
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import listing, within_memory
from seqppl.transitions._distribution import StateDistribution
from seqppl.transitions._inputs import InputEncoder


class Logit(StateDistribution):
    """The log odds are those of `probs`, plus `weight @ (inputs - centre)`.

    A subclass declares those two fields.
    """

    if TYPE_CHECKING:
        probs: Any = None
        weight: Any = None

    def _log_probs(self, features: Float[Array, " F"]) -> Float[Array, "*K K"]:
        if features.shape != self.weight.shape[-1:]:
            raise ValueError(self._width_error(len(features)))
        # With the next state first, to be normalised over.
        logits = safe_log(self.probs).T + matmul(self.weight.swapaxes(0, -2), features)
        return normalise(logits)[0].T

    @property
    def input_names(self) -> list[Hashable]:
        unknown = self.weight is None or self._has_network()
        return list(self.input_design.labels(0 if unknown else self.weight.shape[-1]))

    @property
    def input_centre(self) -> dict[Hashable, float]:
        centre = self.input_encoder.centre
        return {name: centre[i] if centre else 0.0 for i, name in enumerate(self.input_names)}

    def with_shapes(self, states: int) -> Self:
        # A base class may settle the layout, which the weights must then have.
        part = super(Logit, replace(self, weight=None)).with_shapes(states)
        lead = part._leading_shape(states)
        if self.weight is not None and self.weight.shape[:-1] != lead:
            raise ValueError(
                f"{self._role}_weight must have shape ({', '.join(map(str, lead))}, inputs), "
                f"got {self.weight.shape}."
            )
        return replace(part, weight=self.weight)

    def matched_to(self, data: Sequences) -> Self:
        """Weights that are still to be fitted act on inputs less their means."""
        part = super().matched_to(data)
        if not self.reads_inputs or self.weight is not None:
            return part
        spread = part._spread(data)
        unit = tuple(spread.sd.tolist()) if self._has_network() else None
        return replace(
            part, input_encoder=InputEncoder(part.input_design, tuple(spread.mean.tolist()), unit)
        )

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """Given weights start about inputs of 0. If those lie far off, the centre is their mean."""
        if not self.reads_inputs:
            return self
        if not (names := self.input_design.names):
            raise ValueError(f"{self._role}_inputs picks nothing that varies.")
        driving = shape_of(self.input_encoder.moments(data, self._role != "transition"))
        driving.warn_if_dependent(names, held.penalties)
        if self.weight is None or self._has_network():
            return self
        spread = self._spread(data)
        gap = spread.mean - np.array(self.input_encoder.centre or 0)
        if (np.abs(gap) <= FAR * spread.sd).all():
            return self
        if "probs" in held.fixed or ("probs" in held.priors and self.weight.any()):
            reason = f"{self._role} must stay the value at the model's centre"
            require_resolved(names, gap, spread.sd, reason)
            return self
        encoder = InputEncoder(self.input_design, tuple(spread.mean.tolist()))
        probs = None if self.probs is None else _with_log_odds(self.probs, self.weight @ gap)
        return replace(self, input_encoder=encoder, probs=probs)

    def require_valid(self, data: Sequences | None) -> None:
        if data is not None and self.weight is not None:
            names = self.input_design.resolved(data).names or ()
            if (width := self._num_features(len(names))) != self.weight.shape[-1]:
                raise ValueError(f"{self._width_error(width)} The inputs are {listing(names)}.")
        super().require_valid(data)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if not self.reads_inputs:
            return declared
        weight = declared["weight"]
        if data is None:
            return declared | {"weight": weight._replace(unused=self._reference_entries)}
        scale, basis = None, Basis(None, np.zeros(0), 1, None, None, "probs")
        if not self._has_network():
            spread = self._spread(data)
            moments = partial(self.input_encoder.moments, data, self._role != "transition")
            scale = np.broadcast_to(1 / spread.sd, self.weight.shape)
            basis = Basis(None, spread.mean, 1, spread.mixing, moments, "probs")
        unused = self._reference_entries()
        return declared | {"weight": weight._replace(unused=unused, scale=scale, basis=basis)}

    def default_priors(self, data: Sequences) -> Values:
        priors = super().default_priors(data)
        if self.reads_inputs:
            sd = 1 if self._has_network() else 2.5 / self._spread(data).sd
            priors["weight"] = Normal(as_working_dtype(0), as_working_dtype(sd))
        return priors

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = range(self.weight.shape[-1]) if self._has_network() else self.input_names
        return super().axis_names() | ({f"{self._role}_input": tuple(names)} if names else {})

    def _spread(self, data: Sequences) -> Shape:
        """That of the inputs, which gives the centre, and the weights' scales and priors."""
        return self.input_encoder.spread(data)

    def _has_network(self) -> bool:
        return False

    def _num_features(self, inputs: int) -> int:
        """The length of the vector that the weights act on."""
        return inputs

    def _leading_shape(self, states: int) -> tuple[int, ...]:
        return (states,)

    def _staying(self) -> Any:
        """True for the transitions of a state to itself."""
        return False

    def _zero_weight(self, data: Sequences) -> Float[np.ndarray, "*K K F"]:
        inputs = len(self.input_design.resolved(data).names or ())
        shape = (*self._leading_shape(self._num_states), self._num_features(inputs))
        within_memory(f"{self._role}_weight of shape {shape}", 16 * math.prod(shape))
        return np.zeros(shape)

    def _reference_entries(self) -> Bool[np.ndarray, "*K K F"]:
        """What is impossible, and each row's reference: staying if it can, or else the first."""
        possible = np.asarray(self.probs) > 0
        preference = possible * (1 + self._staying())
        reference = np.arange(possible.shape[-1]) == preference.argmax(-1)[..., None]
        return np.broadcast_to((reference | ~possible)[..., None], self.weight.shape)

    def _width_error(self, width: int) -> str:
        return (
            f"The last axis of {self._role}_weight must have the length {width}, "
            f"got {self.weight.shape[-1]}."
        )


def _with_log_odds(rows: Float[np.ndarray, "*K"], logits: Float[np.ndarray, "*K"]) -> np.ndarray:
    """Starting probabilities with more log odds. None that was possible rounds to 0."""
    with np.errstate(divide="ignore"):
        moved = np.maximum(softmax(np.log(rows) + logits, -1), 1e-6 * (rows > 0))
    return moved / moved.sum(-1, keepdims=True)
