"""`Line`: the intercept and the weights that predict one field of a family."""

from collections.abc import Hashable
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.data._design import Design, Shape, shape_of
from seqppl.data._moments import moments_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Source, array_module, columns_of
from seqppl.emissions.wrappers._links import Link
from seqppl.parameters._declaration import Values, host_only, parameter
from seqppl.parameters._given import shown, spread_to
from seqppl.parameters._origins import Origin, as_array
from seqppl.parameters._part import Part
from seqppl.parameters._paths import replace
from seqppl.runtime._arguments import counted, listing, within_memory


class Line(Part):
    """`intercept` has the shape of the field, and `weight` one more axis, along `inputs`."""

    intercept: Float[Array, "K *D"] = parameter(constraints.real, "state", "channel")
    weight: Float[Array, "K *D F"] = parameter(
        constraints.real, "state", "channel", "input", penalised=True
    )
    design: Design = host_only()
    centre: tuple[float, ...] | None = host_only()
    """The mean of the columns in the data that it was fitted to."""
    least: tuple[float, ...] | None = host_only()
    """For a scale, the floor under its predictions in each channel, which a fit sets."""
    _origin: Origin = host_only()
    """Of the columns. It is set whenever `_level`, the origin of the observations, is."""
    _level: Origin = host_only()

    def __repr__(self) -> str:
        arguments = {"inputs": self.design and self.design.argument()}
        arguments |= {"intercept": self.intercept, "weight": self.weight}
        return f"Line({', '.join(shown(arguments))})"

    @property
    def inputs(self) -> list[Hashable]:
        """The names along the last axis of `weight`."""
        return list(self.design.labels(0 if self.weight is None else self.weight.shape[-1]))

    def predictor(self, link: Link, x: Any) -> Any:
        """The field on the scale of its link, at the columns `x`."""
        effect = (self.weight * x).sum(-1)
        if link.kind == "circular":
            effect = 2 * array_module((effect, x)).arctan(effect)
        return self.intercept + effect

    def traced_predictor(self, link: Link, x: Array, least: Array | None) -> Array:
        effect = jnp.asarray(self.predictor(link, x))
        return effect if least is None else jnp.maximum(effect, jnp.log(least))

    def at_centre(self, link: Link) -> Any:
        """The field at the mean of the columns, or at 0. Weights alone give it a shape."""
        if self.intercept is None:
            shaped = self.weight is not None and self.weight.ndim > 1
            return link.on_host(np.zeros(self.weight.shape[:-1])) if shaped else None
        if self.weight is None or self.centre is None:
            return link.on_host(self.intercept)
        return link.on_host(self.predictor(link, np.array(self.centre)))

    def shaped_as(self, name: str, field: Any, states: int) -> Self:
        """With the shape of `field`, the value that it predicts."""
        intercept: Any = self.intercept
        weight = self.weight
        if intercept is not None:
            intercept = spread_to(f"emission.{name}.intercept", intercept, field.shape)
        if weight is not None:
            lead = (states,) if field is None else field.shape
            if weight.shape[:-1] not in (lead, (*lead, 1)) and (*weight.shape[:-1], 1) != lead:
                raise ValueError(
                    f"emission.{name}.weight must have the shape {lead} and then an axis of "
                    f"inputs, got {weight.shape}."
                )
            weight = weight.reshape(*lead, -1)
        return replace(self, intercept=intercept, weight=weight)

    def columns(self, name: str, data: Source) -> Float[Any, "N F"]:
        """Of every step, less their origin."""
        x = columns_of(data, self.design)
        if self.weight is not None and (width := self.weight.shape[-1]) != x.shape[1]:
            names = self.design.resolved(data).names if isinstance(data, Sequences) else ()
            raise ValueError(
                f"emission.{name}.weight is for {counted(width, 'input')}, but the data gives "
                f"{x.shape[1]}{': ' * bool(names)}{listing(names or ())}."
            )
        return x - as_array(self._origin)

    def spread(self, data: Sequences) -> Shape:
        """The means, sds and correlations of the columns."""
        design = self.design.resolved(data)
        count = len(design.names or ())
        within_memory(f"A regression on {count:,} inputs", 16 * count**2)
        return data.cached(("shape", design), lambda: shape_of(moments_of(data, design.known_rows)))

    def input_origin(self) -> Origin:
        """What is subtracted from the columns before compiled code sees them."""
        return self._origin

    def measured_from(self, columns: Origin, observations: Origin) -> Self:
        """With these origins. Only the first field moves with that of the observations."""
        if observations and not columns:
            columns = (0.0,) * len(self.inputs)
        return replace(self, _origin=columns, _level=observations)

    def from_origins(self, values: Values, sign: int) -> Values:
        if self._origin is None or values.get("intercept") is None or values.get("weight") is None:
            return {}
        weight = array_module(values["weight"]).asarray(values["weight"], float)
        change = weight @ np.array(self._origin) - as_array(self._level)
        return {"intercept": values["intercept"] + sign * change, "weight": weight}
