"""Inputs that act on the logs of rates, as in a model of proportional hazards."""

from collections.abc import Hashable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float
from numpyro.distributions import Normal

from seqppl.chain._numerics import matmul
from seqppl.data._design import shape_of
from seqppl.data._moments import Moments, moments_of
from seqppl.data._sequences import Sequences
from seqppl.data.formulas._formula import FormulaDesign
from seqppl.parameters._declaration import Basis, Parameter, Values
from seqppl.parameters._origins import FAR, Held, require_resolved
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing
from seqppl.transitions._inputs import InputEncoder
from seqppl.transitions._intervals import opens_interval
from seqppl.transitions._transitions import Transitions


class LogLinear(Transitions):
    """The log rates are those of `rate`, plus `weight @ (inputs - centre)`.

    A subclass declares those two fields.
    """

    if TYPE_CHECKING:
        rate: Any = None
        weight: Any = None

    def possible_rates(self) -> Bool[np.ndarray, "K K"]:
        raise NotImplementedError

    @property
    def hazard_ratio(self) -> Float[Any, "K K F"] | None:
        """exp(weight): the factor by which one unit more of each input multiplies each rate."""
        if self.weight is None:
            return None
        return jnp.exp(self.weight) if is_traced(self.weight) else np.exp(self.weight)

    def _ratios(self, inputs: Any) -> Float[Array, "K K"]:
        """The factors by which the rates differ from those at the centre."""
        if not self.reads_inputs or self.weight is None:
            raise ValueError("These rates have no weight for any input. Leave the inputs out.")
        if isinstance(inputs, Mapping):
            inputs = self._centred(inputs)
        module = jnp if is_traced((self.weight, inputs)) else np
        if (inputs := module.asarray(inputs, float)).shape != self.weight.shape[-1:]:
            raise ValueError(f"Expected {self.weight.shape[-1]} inputs, got shape {inputs.shape}.")
        if module is np:
            return np.exp(np.asarray(self.weight) @ inputs)
        return jnp.exp(matmul(self.weight, inputs))

    def _centred(self, named: Mapping[Any, Any]) -> list[Any]:
        """An input that is left out stays at its centre. A categorical one takes a level."""
        centre = self.input_centre
        if isinstance(design := self.input_design, FormulaDesign):
            for name in (x for x in named if x not in design.variables):
                known = listing(design.variables)
                raise ValueError(f"There is no input {name!r}. The inputs are {known}.")
            middle = np.array(list(centre.values()))
            return list(design.columns_at(named, middle)[0] - middle)
        values: dict[Hashable, Any] = {}
        for name, x in named.items():
            if levels := self.input_design.levels(name):
                if str(x) not in levels:
                    raise ValueError(f"{name!r} has the levels {listing(levels)}, and not {x!r}.")
                values |= {f"{name}:{level}": level == str(x) for level in levels}
            elif name in centre:
                values[name] = x
            else:
                raise ValueError(f"There is no input {name!r}. The inputs are {listing(centre)}.")
        return [values.get(name, middle) - middle for name, middle in centre.items()]

    @property
    def input_names(self) -> list[Hashable]:
        return list(self.input_design.labels(0 if self.weight is None else self.weight.shape[-1]))

    @property
    def input_centre(self) -> dict[Hashable, float]:
        centre = self.input_encoder.centre
        return {name: centre[i] if centre else 0.0 for i, name in enumerate(self.input_names)}

    def summary_tables(self, states: tuple[Hashable, ...]) -> dict[str, pd.DataFrame]:
        if self.weight is None:
            return {}
        pairs, centre = np.argwhere(self.possible_rates()), self.input_centre
        rows = [f"{states[i]} to {states[j]}" for i, j in pairs]
        ratios = np.char.mod("%.4g", np.asarray(self.hazard_ratio)[*pairs.T])
        places = [[f"{x:.6g}" for x in centre.values()]]
        return {
            "hazard ratios, for one unit more": pd.DataFrame(ratios, rows, list(centre)),
            "the inputs at which the rates are given": pd.DataFrame(places, [""], list(centre)),
        }

    def absent_paths(self) -> tuple[str, ...]:
        return () if self.reads_inputs else ("weight",)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = tuple(self.input_names)
        return super().axis_names() | ({"transition_input": names} if names else {})

    def with_shapes(self, states: int) -> Self:
        if self.weight is not None and self.weight.shape[:-1] != (states, states):
            raise ValueError(
                f"weight must have shape ({states}, {states}, inputs), got {self.weight.shape}."
            )
        return super().with_shapes(states)

    def matched_to(self, data: Sequences) -> Self:
        """Weights that are still to be fitted act on inputs less their means over the gaps."""
        part = super().matched_to(data)
        return part._centred_on(data) if self.reads_inputs and self.weight is None else part

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """Given weights start about inputs of 0. If those lie far off, the centre is their mean."""
        if not self.reads_inputs:
            return self
        if not (names := self.input_design.names):
            raise ValueError("The inputs of the rates hold nothing that varies.")
        spread = shape_of(self._moments(data))
        spread.warn_if_dependent(names, held.penalties)
        gap = spread.mean - np.array(self.input_encoder.centre or 0)
        if self.weight is None or (np.abs(gap) <= FAR * spread.sd).all():
            return self
        if "rate" in held.fixed or ("rate" in held.priors and self.weight.any()):
            require_resolved(names, gap, spread.sd, "rate must stay the value at the centre")
            return self
        rate = None if self.rate is None else self.rate * self._ratios(gap)
        return replace(self._centred_on(data), rate=rate)

    def require_valid(self, data: Sequences | None) -> None:
        if data is not None and self.weight is not None and data.layout.size:
            names = self.input_design.resolved(data).names or ()
            if len(names) != self.weight.shape[-1]:
                raise ValueError(
                    f"The last axis of weight must have the length {len(names)}, got "
                    f"{self.weight.shape[-1]}. The inputs are {listing(names)}."
                )
        super().require_valid(data)

    def init(self, start: Start) -> Values:
        inputs = len(self.input_design.resolved(start.data).names or ())
        return {"weight": np.zeros((start.states, start.states, inputs))} if inputs else {}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if not self.reads_inputs:
            return declared
        if data is None:
            return declared | {"weight": declared["weight"]._replace(unused=self._unused_weights)}
        spread = shape_of(self._moments(data))
        weight = declared["weight"]._replace(
            unused=self._unused_weights(),
            scale=np.broadcast_to(1 / spread.sd, self.weight.shape),
            basis=Basis(None, spread.mean, 1, spread.mixing, partial(self._moments, data), "rate"),
        )
        return declared | {"weight": weight}

    def default_priors(self, data: Sequences) -> Values:
        priors = super().default_priors(data)
        if self.reads_inputs:
            sd = 1 / shape_of(self._moments(data)).sd
            priors["weight"] = Normal(as_working_dtype(0), as_working_dtype(sd))
        return priors

    def _unused_weights(self) -> Bool[np.ndarray, "K K F"]:
        return np.broadcast_to(~self.possible_rates()[..., None], self.weight.shape)

    def _centred_on(self, data: Sequences) -> Self:
        centre = tuple(self._moments(data).mean.tolist())
        return replace(self, input_encoder=InputEncoder(self.input_design, centre))

    def _moments(self, data: Sequences) -> Moments:
        """Of the inputs in the user's units, over the gaps."""
        design = self.input_design.resolved(data)

        def rows(part: Sequences) -> Float[np.ndarray, "n F"]:
            return design.matrix(part)[opens_interval(part)]

        return data.cached(("moments over gaps", design), lambda: moments_of(data, rows))
