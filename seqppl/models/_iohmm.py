"""The input-output HMM."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from dataclasses import replace as changed
from functools import partial
from types import SimpleNamespace
from typing import Any, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, Normal, constraints
from scipy.special import softmax

from seqppl.chain._numerics import normalise
from seqppl.chain._smoothing import Expectations
from seqppl.data._design import Design, Shape, design_of, shape_of
from seqppl.data._moments import Moments, moments_of
from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.models._batch import Batch
from seqppl.models._hmm import HMM
from seqppl.parameters._declaration import Basis, Parameter, Scales, Values, host_only, parameter
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import checked
from seqppl.parameters._network import Network
from seqppl.parameters._origins import FAR, Held, require_resolved
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._arguments import counted, listing, within_memory

_AXES = {"transition_weight": "transition_input", "initial_weight": "initial_input"}


class Driving(NamedTuple):
    transition: Float[Any, "T F B"] | None
    initial: Float[Array, "T G B"] | None


@dataclass(frozen=True)
class Driver:
    """The inputs of one kind of move, less `centre` and, for a network, divided by `unit`."""

    design: Design
    centre: tuple[float, ...] | None = None
    unit: tuple[float, ...] | None = None

    def standardised(self, x: Float[np.ndarray, "N F"]) -> Float[np.ndarray, "N F"]:
        return (x - np.array(self.centre or 0)) / np.array(self.unit or 1)

    def shape(self, data: Sequences) -> Shape:
        count = len(self.design.resolved(data).names or ())
        within_memory(f"A regression on {count:,} inputs", 16 * count**2)
        design = self.design.resolved(data)
        return data._cached(("shape", design), lambda: shape_of(moments_of(data, design.matrix)))

    def acting(self, data: Sequences, initial: bool) -> Moments:
        """Of the inputs that drive a move: those at first steps, or those at all the others."""

        def rows(part: Sequences) -> Float[np.ndarray, "n F"]:
            return self.standardised(self.design.matrix(part)[(part._layout.step == 0) == initial])

        return data._cached(("acting", self, initial), lambda: moments_of(data, rows))


class IOHMM(HMM):
    """An HMM whose moves follow the inputs. The input at step t drives the move into t.

    The log odds of moving from i to j are those of `transition[i]`, plus
    `transition_weight[i, j] @ (inputs - centre)`. Staying has weights of 0. `transition_inputs`
    names the columns, or is True for all. `initial_inputs` and `initial_weight[K, inputs]` do the
    same for the start. Given weights have a `centre` of 0. A fit sets it to the inputs' means if
    no weights are given, or if the inputs lie far from it.

    `network`, an Equinox module, turns a step's standardised transition inputs into the vector that
    the weights act on, and is fitted too. To let inputs drive the emission, make it a `Regression`.
    The other arguments are those of `HMM`.

    >>> from seqppl.emissions import Gaussian
    >>> model = IOHMM(["off", "on"], Gaussian([0, 5], 1), initial=[1, 0],
    ...               transition=[[0.999, 0.001], [0.001, 0.999]],
    ...               transition_weight=[[[0], [20]], [[0], [0]]])
    >>> model.simulate(inputs=[[0, 0, 1, 0]]).labels[0].tolist()
    ['off', 'off', 'on', 'on']
    """

    transition_weight: Float[Array, "K K F"] = parameter(
        constraints.real, "state", "next_state", "transition_input", penalised=True
    )
    initial_weight: Float[Array, "K G"] = parameter(
        constraints.real, "state", "initial_input", penalised=True, poolable=False
    )
    _network: Float[Array, " n"] = parameter(
        constraints.real, "network_weight", penalised=True, network=True
    )
    _layers: Network | None = eqx.field(static=True, default=None)
    _drivers: tuple[Driver, Driver] = host_only()

    def __init__(
        self,
        states: Any,
        emission: Emission,
        *,
        transition_inputs: Any = True,
        initial_inputs: Any = False,
        network: Any = None,
        initial: Any = None,
        transition: Any = None,
        transition_weight: Any = None,
        initial_weight: Any = None,
        allowed: Any = None,
        sticky: float = 0,
    ) -> None:
        super().__init__(
            states, emission, initial=initial, transition=transition, allowed=allowed, sticky=sticky
        )
        count = len(self._states)
        self._drivers = (
            Driver(design_of("transition_inputs", transition_inputs)),
            Driver(design_of("initial_inputs", initial_inputs)),
        )
        self.transition_weight = _checked_weight("transition", transition_weight, (count, count))
        self.initial_weight = _checked_weight("initial", initial_weight, (count,))
        self._layers = None if network is None else Network(network, False, "network")
        self._network = None if self._layers is None else self._layers.start  # type: ignore[assignment]
        for path, driver in zip(_AXES, self._drivers, strict=True):
            if not driver.design.chosen and getattr(self, path) is not None:
                raise ValueError(f"{path} needs {_AXES[path]}s: True, or a list of columns.")
            self._unused += (path,) * (not driver.design.chosen)
        self._unused += ("network",) * (network is None)
        if network is not None and "transition_weight" in self._unused:
            raise ValueError("A network needs transition_inputs: True, or a list of columns.")
        if "initial" in self._unused and "initial_weight" not in self._unused:
            raise ValueError("A stationary start takes no initial_inputs.")

    @property
    def transition_inputs(self) -> list[Hashable]:
        """The names of the columns that drive the transitions, in the order of the weights."""
        weight = None if self._layers else self.transition_weight
        return list(self._drivers[0].design.labels(0 if weight is None else weight.shape[-1]))

    @property
    def initial_inputs(self) -> list[Hashable]:
        weight = self.initial_weight
        return list(self._drivers[1].design.labels(0 if weight is None else weight.shape[-1]))

    @property
    def centre(self) -> dict[Hashable, float]:
        """The inputs at which `transition` and `initial` hold as they stand."""
        named = zip((self.transition_inputs, self.initial_inputs), self._drivers, strict=True)
        return {
            name: driver.centre[i] if driver.centre else 0.0
            for names, driver in named
            for i, name in enumerate(names)
        }

    @property
    def network(self) -> Any:
        """The Equinox module, with its present weights."""
        return None if self._layers is None else self._layers.at(self._network)

    @property
    def transitions(self) -> Any:
        return SimpleNamespace(
            input_design=self._drivers[0].design,
            input_names=self.transition_inputs,
            input_centre={name: self.centre[name] for name in self.transition_inputs},
            reads_inputs="transition_weight" not in self._unused,
        )

    def transition_inputs_at(self, rows: Float[np.ndarray, "n F"]) -> Driving:
        return Driving(self._drivers[0].standardised(rows)[..., None], None)

    def _arguments(self) -> Values:
        transition, initial = (driver.design.argument() for driver in self._drivers)
        chosen = {"transition_inputs": transition or False, "initial_inputs": initial}
        weights = {path: getattr(self, path) for path in _AXES}
        return chosen | super()._arguments() | weights

    # Compiled.

    def _moves(self, inputs: Driving | None = None) -> tuple[Array, Array, Array | None]:
        """Without inputs, at the centre."""
        start, edge, _ = super()._moves()
        if inputs is None and self._layers is not None:
            raise TypeError("A network's transitions need inputs.")
        if inputs is not None and inputs.transition is not None:
            x = inputs.transition
            x = x if self._layers is None else self._layers.scores(self._network, x, x[:, 0] > 0)
            logits = edge[..., None] + _pull(
                self.transition_weight, x.reshape(len(x), -1, x.shape[-1])
            )
            edge = jnp.moveaxis(normalise(jnp.moveaxis(logits, 2, 0))[0], 0, 2)
        if inputs is not None and inputs.initial is not None:
            logits = start[:, None] + _pull(self.initial_weight, inputs.initial)
            start = normalise(logits.swapaxes(0, 1))[0].swapaxes(0, 1)
        return start, edge, None

    def scores_per_state(self, batch: Batch, states: int) -> int:
        driven = batch.inputs is not None and batch.inputs.transition is not None
        return max(super().scores_per_state(batch, states), states if driven else 1)

    def _statistics(self, batch: Batch, expected: Expectations) -> Values:
        statistics = super()._statistics(batch, expected)
        if self.initial_weight is not None:
            statistics["initial"] = jnp.where(batch.steps.first[:, None], expected.node, 0)
        return statistics

    # On the host.

    def _driven(self) -> list[tuple[str, Driver]]:
        return [pair for pair in zip(_AXES, self._drivers, strict=True) if pair[1].design.chosen]

    def input_designs(self) -> list[Design]:
        return [driver.design for _, driver in self._driven()] + super().input_designs()

    def _columns(self, path: str, data: Sequences) -> int:
        """The number of weights that each move needs."""
        count = len(dict(self._driven())[path].design.resolved(data).names or ())
        if self._layers is None or path != "transition_weight":
            return count
        try:
            found = jax.eval_shape(
                self._layers.at(self._network), as_working_dtype(np.zeros(count))
            )
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The network must take a vector of {counted(count, 'input')}: {error}"
            ) from None
        return found.size

    def _reading(self, data: Sequences) -> Hashable:
        for path, driver in self._driven():
            weight, names = getattr(self, path), driver.design.resolved(data).names or ()
            if weight is not None and weight.shape[-1] != self._columns(path, data):
                raise ValueError(
                    f"The last axis of {path} must have the length {self._columns(path, data)}, "
                    f"got {weight.shape[-1]}. The inputs are {listing(names)}."
                )
        return super()._reading(data), self._drivers

    def _driving(self, data: Sequences) -> Driving | None:
        packed = [
            data._layout.pack(x.standardised(x.design.matrix(data)), 0) if x.design.chosen else None
            for x in self._drivers
        ]
        return Driving(*packed) if self._driven() else None

    def matched_to(self, data: Sequences) -> Self:
        drivers = []
        for path, driver in zip(_AXES, self._drivers, strict=True):
            width = np.shape(getattr(self, path))[-1:] or (0,)
            driver = changed(driver, design=resolved(driver.design, data, *width))
            if driver.design.chosen and getattr(self, path) is None:
                shape, scaled = driver.shape(data), self._layers and path == "transition_weight"
                unit = tuple(shape.sd.tolist()) if scaled else None
                driver = changed(driver, centre=tuple(shape.mean.tolist()), unit=unit)
            drivers.append(driver)
        return replace(super().matched_to(data), _drivers=tuple(drivers))

    def adapted_to(self, data: Sequences) -> Self:
        adapted = super().adapted_to(data)
        for path, driver in adapted._driven():
            if not driver.design.names:
                raise ValueError(f"{_AXES[path]}s picks nothing that varies.")
            acting = driver.acting(data, path == "initial_weight")
            shape_of(acting).warn_if_dependent(driver.design.names)
        return adapted

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """Given weights start about inputs of 0. If these lie far off, they move to the means."""
        model, drivers = super().with_origins_for_fit(data, held), list(self._drivers)
        for i, (path, driver) in enumerate(zip(_AXES, self._drivers, strict=True)):
            level, weight = path.removesuffix("_weight"), getattr(self, path)
            if weight is None or (self._layers and level == "transition"):
                continue
            shape = driver.shape(data)
            gap = shape.mean - np.array(driver.centre or 0)
            if (np.abs(gap) <= FAR * shape.sd).all():
                continue
            pinned = level in held.priors or "initial" in self._unused
            if level in held.fixed or (pinned and weight.any()):
                reason = f"{level} must stay the value at the model's centre"
                require_resolved(driver.design.names or (), gap, shape.sd, reason)
                continue
            drivers[i] = changed(driver, centre=tuple(shape.mean.tolist()))
            if (rows := values_of(self)[level]) is not None:
                model = with_values(model, {level: _tilted(rows, weight @ gap)})
        return replace(model, _drivers=tuple(drivers))

    def _start(self, data: Sequences, attempt: int, rng: np.random.Generator) -> Self:
        count, zeros = len(self._states), {}
        for path, _ in self._driven():
            lead = (count,) if path == "initial_weight" else (count, count)
            shape = (*lead, self._columns(path, data))
            within_memory(f"{path} of shape {shape}", 16 * math.prod(shape))
            zeros[path] = np.zeros(shape)
        start = super()._start(data, attempt, rng)
        return with_values(
            start, {path: x for path, x in zeros.items() if getattr(self, path) is None}
        )

    def _has_estimate(self, path: str, free: np.ndarray) -> bool:
        driven = {
            name
            for weight, _ in self._driven()
            for name in (weight, weight.removesuffix("_weight"))
        }
        return path not in driven | {"network"} and super()._has_estimate(path, free)

    def _references(self) -> dict[str, np.ndarray]:
        """Impossible moves, and in each row one to measure the others from: staying, if it can."""
        idle = {}
        for path, _ in self._driven():
            possible = values_of(self)[path.removesuffix("_weight")] > 0
            preference = possible * (1 + np.eye(len(possible)) if possible.ndim > 1 else 1)
            reference = np.arange(len(possible)) == preference.argmax(-1)[..., None]
            idle[path] = np.broadcast_to(
                (reference | ~possible)[..., None], getattr(self, path).shape
            )
        return idle

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Sorting the states may have moved the one that the start's weights are measured from."""
        tidied = super().canonical_form(values, batch_axes, user_given, fixed)
        if "initial_weight" in values and not user_given & {"initial_weight", "initial"}:
            tidied["initial_weight"] = (
                values["initial_weight"] - values["initial_weight"][..., :1, :]
            )
        return tidied

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        if data is None:
            return super().declarations()
        scales = Scales({}, {}, {})
        for path, driver in self._driven():
            level = path.removesuffix("_weight")
            if self._layers is None or path == "initial_weight":
                shape = driver.shape(data)
                scales.units[path] = np.broadcast_to(1 / shape.sd, getattr(self, path).shape)
                acting = partial(driver.acting, data, path == "initial_weight")
                scales.bases[path] = Basis(None, shape.mean, 1, shape.mixing, acting, level)
            else:
                scales.bases[path] = Basis(None, np.zeros(0), 1, None, None, level)
        return scales.applied(super().declarations(data), self._references())

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        priors = super().default_priors(data)
        for path, driver in self._driven():
            priors[path] = Normal(
                as_working_dtype(0), as_working_dtype(2.5 / driver.shape(data).sd)
            )
        if self._layers is not None:
            priors |= dict.fromkeys(
                ["network", "transition_weight"], Normal(as_working_dtype(0), as_working_dtype(1))
            )
        return priors

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = {"transition_input": self.transition_inputs, "initial_input": self.initial_inputs}
        if self._layers is not None:
            names["transition_input"] = [*range(self.transition_weight.shape[-1])]
            names["network_weight"] = [*range(len(self._network))]
        return super().axis_names() | {axis: tuple(own) for axis, own in names.items() if own}


def _pull(weight: Float[Array, "*K F"], x: Float[Array, "T F B"]) -> Float[Array, "T *K B"]:
    return jnp.einsum("...f,tfb->t...b", weight, x, precision="highest")


def _tilted(rows: Float[np.ndarray, "*K"], logits: Float[np.ndarray, "*K"]) -> np.ndarray:
    """Starting probabilities with more log odds. None that was possible rounds to 0."""
    with np.errstate(divide="ignore"):
        tilted = np.maximum(softmax(np.log(rows) + logits, -1), 1e-6 * (rows > 0))
    return tilted / tilted.sum(-1, keepdims=True)


def _checked_weight(kind: str, weight: Any, lead: tuple[int, ...]) -> Any:
    weight = checked(f"{kind}_weight", weight)
    if weight is not None and weight.shape[:-1] != lead:
        shape = ", ".join(map(str, lead))
        raise ValueError(f"{kind}_weight must have shape ({shape}, inputs), got {weight.shape}.")
    return weight
