"""A fit's data in parts whose results add up: tiles, chunks, and the shares of other processes."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from seqppl._arguments import counted, whole_number
from seqppl._devices import several_processes
from seqppl._processes import from_all
from seqppl._progress import counting
from seqppl._threads import in_threads
from seqppl.data._chunks import Chunks, Passes
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_codes
from seqppl.models._batch import Batch, label_codes, labels_found
from seqppl.models._model import Model
from seqppl.models._parameters import replace, working
from seqppl.posterior._tiles import are_folded, linked

_PILOT_STEPS = 2**17
OfBatch = Callable[[Batch], PyTree]


class Tiles(NamedTuple):
    """Parts that are all at hand. `model` makes the present one, which links a long chain's."""

    tiles: tuple[Batch, ...]

    def terms(self, function: OfBatch, model: Callable[[], Model]) -> list[PyTree]:
        tiles = linked(model(), self.tiles) if are_folded(self.tiles) else self.tiles
        return in_threads(function, tiles)

    def total(self, function: OfBatch, model: Callable[[], Model]) -> PyTree:
        return added(self.terms(function, model))


class Scattered:
    """Data in chunks, or shared among processes, or both.

    `pilot` is the beginning of it, which stands for the whole in starting values and scales.
    `model` is ready for all of it. `labels` holds each code that occurs.
    """

    def __init__(self, model: Model, data: Any, progress: bool) -> None:
        self._passes = Passes(
            data if isinstance(data, Chunks) else Chunks([data]), model._sequences
        )
        self._progress = progress
        seen = {x: None for found in self._gather(lambda x: labels_found(x)[1]) for x in found}
        names = to_codes(name_array(tuple(seen)))[1] if seen else ()
        self.model = model
        for process in range(jax.process_count() if several_processes() else 1):
            self._adapt(process, names)
        if not hasattr(self, "pilot"):
            raise ValueError("There is nothing to fit: the data has no steps.")
        sizes, codes, self._shapes = zip(*self._gather(self._survey), strict=True)
        self.size = sum(sizes)
        self.labels = np.unique(np.concatenate(codes)) if names else None

    def describe(self) -> str:
        sequences, steps, _ = np.sum(self._shapes, 0).tolist()
        counts = counted(sequences, "sequence"), counted(steps, "step")
        return f"{', '.join(counts)}, in {counted(len(self._shapes), 'part')}"

    def summed(self, function: Callable[[Sequences], PyTree]) -> PyTree:
        return added(from_all(lambda: added(self._each(function))))

    def total(self, function: OfBatch, model: Callable[[], Model]) -> PyTree:
        def of_chunk(data: Sequences) -> PyTree:
            batch, tiles = self.model._batches(data, True)
            return Tiles(tiles or (self.model._folded(batch),)).total(function, model)

        return self.summed(of_chunk)

    def terms(self, function: OfBatch, model: Callable[[], Model]) -> list[PyTree]:
        return [jax.tree.map(working, self.total(function, model))]

    def minibatches(self, batch_size: int | None) -> Iterator[tuple[Batch, int, float]]:
        """One pass: each chunk, the lanes of a minibatch, and the factor from it to the whole.

        A chunk takes as many minibatches as fit in it. The factors weigh all observations alike.
        """
        if several_processes():
            raise ValueError("Minibatches cannot be shared among processes. Use all the data.")

        def plan(sequences: int, width: int) -> tuple[int, int]:
            lanes = width if batch_size is None else lanes_for(batch_size, sequences, width)
            return lanes, width // lanes

        updates = sum(plan(sequences, width)[1] for sequences, _, width in self._shapes)
        for batch, sequences in self._each(lambda x: (self.model._batches(x, True)[0], len(x))):
            lanes, count = plan(sequences, batch.steps.real.shape[1])
            yield batch, lanes, updates / count

    def _each(self, function: Callable[[Sequences], Any]) -> Iterator[Any]:
        return counting(self._passes.map(function), "Reading", " chunks", self._progress)

    def _gather(self, function: Callable[[Sequences], Any]) -> list[Any]:
        return [x for own in from_all(lambda: list(self._each(function))) for x in own]

    def _adapt(self, process: int, names: tuple) -> None:
        """In turn, each process grows the model to its share, and tells the others what changed."""

        def changes() -> tuple[dict[str, Any], Sequences | None]:
            model, pilot = self.model, None
            if several_processes() and process != jax.process_index():
                return {}, None
            for data in self._each(lambda data: data):
                if pilot is None and not hasattr(self, "pilot"):
                    pilot = _beginning(data)
                elif not model._conditional:  # Only a tagger's parameters grow with the data.
                    break
                model = model._adapted(data, names)
            fields = (field.name for field in dataclasses.fields(model))
            new = {name: getattr(model, name) for name in fields}
            return {k: x for k, x in new.items() if x is not getattr(self.model, k)}, pilot

        changed, pilot = from_all(changes)[process]
        self.model = replace(self.model, **changed)
        if pilot is not None:
            self.pilot = pilot

    def _survey(self, data: Sequences) -> tuple[float, np.ndarray, tuple[int, int, int]]:
        codes, layout = label_codes(self.model._states, data), data._layout
        shape = len(data), layout.size, layout.width
        return observed_size(self.model, data), np.unique([-1] if codes is None else codes), shape


def observed_size(model: Model, data: Sequences) -> float:
    """The number of observations, each times its weight."""
    rows, weights = model._explained(data), data._step_weights()
    return len(rows) if weights is None else float(weights[rows].sum())


def lanes_for(batch_size: int, sequences: int, width: int) -> int:
    """The width of a minibatch of about so many sequences."""
    return min(max(round(whole_number("batch_size", batch_size) * width / sequences), 1), width)


def added(trees: Iterable[PyTree]) -> PyTree:
    """Their sum, on the host and in float64. None stands for nothing."""
    exact = (jax.tree.map(partial(np.asarray, dtype=float), x) for x in trees if x is not None)
    return reduce(partial(jax.tree.map, np.add), exact, next(exact, None))


def _beginning(data: Sequences) -> Sequences:
    """Small enough to send to other processes."""
    layout = data._layout
    if not several_processes() or layout.size <= _PILOT_STEPS:
        return data
    kept = np.flatnonzero(layout.starts < _PILOT_STEPS)
    return data._only(kept, np.minimum(layout.lengths[kept], _PILOT_STEPS))
