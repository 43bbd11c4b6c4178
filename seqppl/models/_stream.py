"""`Stream`: from each reading to its step's log-potentials, which `Filter` and `Alarm` follow."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jaxtyping import Array, Bool, Float

from seqppl.chain._edges import Edge, is_shared, mapped, with_one_pattern
from seqppl.chain._forward import predict, update
from seqppl.data._chronology import time_of_reading
from seqppl.data._missing import StepRoles
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._hmm import HMM
from seqppl.models._inference import require_no_lags, require_time
from seqppl.models._needed_inputs import with_start_inputs
from seqppl.parameters._precision import compiled_form
from seqppl.posterior._chains import PackedChains, impossible
from seqppl.runtime._compiled import compiled
from seqppl.transitions._within_gaps import gaps_of


class Step(NamedTuple):
    """One step's log-potentials in NumPy, over the chain's K states, for each of D draws.

    `edge` is the transition into the step, and is `[K, K, D]` or `Sparse`. A first step takes
    `start` in its place. `number` counts the steps before it, and `time` is its own, if known.
    In continuous time, `visits` splits the edge by whether a path enters some states on the way.
    """

    start: Float[np.ndarray, "K D"]
    edge: Edge
    node: Float[np.ndarray, "K D"]
    number: int
    time: Any = None
    visits: Callable[[Bool[np.ndarray, " K"]], tuple[Edge, Edge]] | None = None

    def predicted(self, before: Float[np.ndarray, "K D"] | None) -> Float[np.ndarray, "K D"]:
        """The log weight of each state and draw, from the belief at the step before, if any."""
        if before is None:
            return self.start - np.log(self.start.shape[1])
        return predict(before, self.edge)

    def updated(
        self, predicted: Float[np.ndarray, "*cases K D"]
    ) -> tuple[Float[np.ndarray, "*cases K D"], float]:
        """The log belief after the reading, and the log of the total that was divided out.

        The draws and the states are normalised together, which reweighs the draws.
        """
        node = np.broadcast_to(self.node, predicted.shape)
        belief, log_scale = update(predicted.ravel(), node.ravel())
        if not np.isfinite(log_scale):
            raise impossible(f"step {self.number}")
        return belief.reshape(predicted.shape), float(log_scale)


class Stream(ABC):
    """All that `Filter` and `Alarm` know of a source. It holds what it must of earlier readings.

    A stream never changes: `read` returns the next one. So a reading that is refused, here or by
    the caller, leaves no trace. A source that is no HMM has a method `_stream(draws)` to give one.
    """

    has_likelihood: ClassVar[bool] = True
    """Whether the potentials are a model of the readings, so that their total is a likelihood."""

    @property
    @abstractmethod
    def generator(self) -> Fitted:
        """The model from which readings are simulated. Its states are the stream's."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, int]:
        """K and D of every `Step`. Each state is an equal run of the K."""

    @abstractmethod
    def read(self, reading: Any, inputs: Any = None, time: Any = None) -> tuple[Step, Self]:
        """The reading's step, and the stream after it."""

    @abstractmethod
    def restarted(self) -> Self:
        """The stream before a sequence's first reading."""

    @abstractmethod
    def chains(self, data: Any) -> PackedChains:
        """The potentials that `read` would give, for whole sequences. Labels do not count."""

    @property
    def state_names(self) -> tuple[Hashable, ...]:
        return self.generator.model.state_names


def open_stream(source: Any, draws: int) -> Stream:
    """Of an HMM or its fit, or of a source with a stream of its own. `draws` thins a fit's."""
    if hasattr(type(source), "_stream"):
        return source._stream(draws)
    return ModelStream.of(fitted(source, draws).of_one_group())


@dataclass(frozen=True, eq=False)
class ModelStream(Stream):
    """The stream of an HMM, under each draw of its parameters.

    `draws` are those of `source` as compiled code takes them. `time` is the latest reading's, if
    the readings are dated rows, and `earlier` holds those that an autoregression needs. In
    continuous time, `held` has the latest reading that was not missing, and the latest inputs.
    """

    source: Fitted
    draws: Any
    steps: int = 0
    time: Any = None
    earlier: np.ndarray | None = None
    held: tuple[Any, Any] | None = None

    @classmethod
    def of(cls, source: Fitted, **memory: Any) -> Self:
        """A single draw becomes a plain model, whose origins are free to follow the data."""
        if source.draws is not None and source.count == 1:
            source = Fitted(next(source.each()))
        return cls(source, compiled_draws(source), **memory)

    @property
    def generator(self) -> Fitted:
        return self.source

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.model.num_chain_states(), self.source.count

    def read(self, reading: Any, inputs: Any = None, time: Any = None) -> tuple[Step, Self]:
        if self.source.model.reads_time:
            return self._read_at(reading, inputs, time)
        if time is not None:
            require_time(self.source.model, "time")
        time, source, draws = time_of_reading(reading, self.time), self.source, self.draws
        lags = source.model.emission.num_lags()
        try:
            data = _as_steps([_parts_of(source.model, reading, inputs)])._with(
                _earlier=self.earlier, _roles=StepRoles(not self.steps, self.steps > 0)
            )
            if self.steps <= lags and source.draws is None:
                # Only the first readings can show how far from 0 a regression's inputs lie.
                source = Fitted(source.model.with_origins(data))
                draws = compiled_draws(source)
            batch = source.model.batches(data, False)[0]
        except ValueError as error:
            message = str(error).replace("sequence 0, step 0", f"step {self.steps}")
            raise ValueError(message) from None
        start, edge, node = jax.tree.map(_on_host, _step_at(draws, batch, 0))
        earlier = self._with_latest(data.cells(), lags) if lags else None
        after = type(self)(source, draws, self.steps + 1, time, earlier)
        return Step(start, edge, node, self.steps, time), after

    def _read_at(self, reading: Any, inputs: Any, time: Any) -> tuple[Step, Self]:
        """As the second of two rows. The first has what the gap between them depends on."""
        source, draws = self.source, self.draws
        require_no_lags(source.model, "A stream")
        if (time := time_of_reading(reading, None) if time is None else time) is None:
            raise ValueError("This model is in continuous time, so give each reading its time=.")
        try:
            now = _parts_of(source.model, reading, inputs)
            rows, times = [self.held or now, now], [self.time if self.held else time, time]
            old, new = np.eye(2, dtype=bool)
            roles = StepRoles(old & (not self.steps), old & (self.steps > 0), new)
            data = source.model.as_sequences(_as_steps(rows, times)._with(_roles=roles))
            if not self.steps and source.draws is None:
                source = Fitted(source.model.with_origins(data))
                draws = compiled_draws(source)
            batch = source.model.batches(data, False)[0]
        except ValueError as error:
            message = str(error).replace("sequence 0, step 0", f"step {max(self.steps - 1, 0)}")
            message = message.replace("sequence 0, step 1", f"step {self.steps}")
            raise ValueError(message.partition(" Sort the steps")[0]) from None
        missing = pd.isna(data.cells()[1]).all()
        if missing and getattr(source.model.transitions, "whole_history", False):
            raise ValueError("In a whole history the state is always known, so none is missing.")
        start, edge, node = jax.tree.map(_on_host, _step_at(draws, batch, 1))

        def visits(inside: Bool[np.ndarray, " K"]) -> tuple[Edge, Edge]:
            return jax.tree.map(_on_host, _visits(draws, batch, inside))

        held = rows[0][0] if missing else now[0], now[1]
        after = type(self)(source, draws, self.steps + 1, time, None, held)
        return Step(start, edge, node, self.steps, time, visits), after

    def restarted(self) -> Self:
        return replace(self, steps=0, time=None, earlier=None, held=None)

    def chains(self, data: Any) -> PackedChains:
        return self.source.chains(data)

    def _with_latest(self, cells: np.ndarray, lags: int) -> np.ndarray:
        unknown = np.full((1, lags, cells.shape[1]), np.nan)
        before = unknown if self.earlier is None else self.earlier
        return np.concatenate([before[:, 1:], cells[None]], 1)


def compiled_draws(source: Fitted) -> Any:
    """On the device, with a first axis of draws even for a plain model."""
    return jax.device_put(compiled_form(source.stacked().draws))


def _parts_of(model: HMM, reading: Any, inputs: Any) -> tuple[Any, Any]:
    """A reading is one value, or one per channel: in order, or by name and then with any inputs."""
    designs = model.input_designs()
    if hasattr(reading, "keys"):
        names = model.emission.channel_names or tuple(reading.keys())
        if missing := [name for name in names if name not in reading]:
            raise ValueError(f"The reading has no {missing[0]!r}. A missing value is NaN.")
        rest = {key: x for key, x in reading.items() if key not in names}
        reading, inputs = [reading[name] for name in names], rest if inputs is None else inputs
    if hasattr(inputs, "keys") or (designs and inputs is None):
        inputs = with_start_inputs(model, {} if inputs is None else dict(inputs.items()))
        inputs = {key: x for design in designs for key, x in design.picked(inputs).items()} or None
    if designs and inputs is None:
        raise ValueError("This model reads inputs. Give them with the reading, or as inputs=.")
    return reading if np.ndim(reading) == 0 else list(reading), inputs if designs else None


def _as_steps(rows: list[tuple[Any, Any]], times: list[Any] | None = None) -> Sequences:
    readings, inputs = map(list, zip(*rows, strict=True))
    return Sequences([readings], None if inputs[0] is None else [inputs], times=times and [times])


def _on_host(x: Array) -> np.ndarray:
    """Scores in float64. The indices of a sparse edge stay integers."""
    return np.asarray(x, float if x.dtype.kind == "f" else None)


@partial(compiled, static_argnums=2)
def _step_at(draws: Any, batch: Batch, t: int) -> tuple[Array, Edge, Array]:
    """The start, and the edge and node at step t, with the draws as their last axis."""

    def of(model: Any) -> tuple[Array, Edge, Array]:
        start, node, edge, *_ = model.potentials(batch)
        return (
            start if start.ndim == 1 else start[0, :, 0],
            edge if is_shared(edge) else mapped(lambda x: x[t, ..., 0], edge),
            node[t, :, 0],
        )

    start, edge, node = jax.vmap(of)(draws)
    return start.T, mapped(lambda x: jnp.moveaxis(x, 0, -1), with_one_pattern(edge)), node.T


@compiled
def _visits(draws: Any, batch: Batch, inside: Bool[Array, " K"]) -> tuple[Array, Array]:
    """`Gaps.visits` into a batch's second step, with the draws as their last axis."""

    def of(model: Any) -> tuple[Array, Array]:
        avoiding, visiting = gaps_of(model, batch, model.potentials(batch).node).visits(inside)
        return avoiding[1, ..., 0], visiting[1, ..., 0]

    return jax.vmap(of, out_axes=-1)(draws)
