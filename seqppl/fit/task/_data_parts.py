"""A fit's data as something to sum a function over: one batch, tiles, or chunks and processes."""

import threading
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from itertools import chain, islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.tree_util import Partial
from jaxtyping import PyTree

from seqppl.data._chunks import Chunks, Passes
from seqppl.data._labels import label_codes, label_constraints
from seqppl.data._sample import Merge
from seqppl.data._sampling import Rows, rows_of, sampled
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch, folded
from seqppl.models._model import Model
from seqppl.models._rows import observed_rows, symbolic_columns
from seqppl.posterior._tiles import are_folded, linked
from seqppl.runtime._arguments import counted, whole_number
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import several_processes
from seqppl.runtime._processes import from_all
from seqppl.runtime._progress import counting
from seqppl.runtime._threads import in_threads

_MINIBATCHES_PER_PASS = 100
_MAX_BYTES_SHUFFLED = 2**25
Survey = tuple[float, np.ndarray, list[tuple[int, int, int]]]
"""The observations' weight, the labels' codes, and each chunk's sequences, steps and lanes."""


class OneBatch(NamedTuple):
    """Data that one compiled call takes whole."""

    batch: Batch

    def total(self, function: Partial, model: Callable[[], Model]) -> tuple[Any, PyTree]:
        """The sum over the data of a function of a batch.

        The function returns a pair: an array of terms of a log-probability, and a pytree of other
        sums. Data in parts adds the terms up to one float64. Here they stay as they are. `model`
        makes the present model, which joins the parts of a long sequence.
        """
        return function(self.batch)

    def minibatches(self, batch_size: int, lanes: int) -> Iterator[tuple[Batch, int, float]]:
        """One pass: each batch, the lanes of its minibatches, and the factor from it to the whole.

        A minibatch has about `batch_size` sequences, which in the fit's own batch take `lanes`.
        """
        yield self.batch, lanes, 1.0


class Tiles(NamedTuple):
    """Groups of one batch's lanes, which run side by side in threads."""

    tiles: tuple[Batch, ...]

    def total(self, function: Partial, model: Callable[[], Model]) -> tuple[Any, PyTree]:
        def add(place: int, tile: Batch) -> None:
            terms, sums = _call_on_one_core(function, tile)
            running.add(place, (np.asarray(terms).sum(dtype=float), sums))

        running = _RunningSum()
        tiles = linked(model(), self.tiles) if are_folded(self.tiles) else self.tiles
        in_threads(add, range(len(tiles)), tiles)
        return running.total

    def example(self) -> Batch:
        return self.tiles[0]

    def with_costs(self, costs: Any) -> "Tiles":
        """Each tile gets its own lanes of the whole batch's `costs`."""
        if costs is None:
            return self
        parts = jax.device_put(np.split(np.asarray(costs), len(self.tiles), -1))
        return Tiles(tuple(x._replace(costs=y) for x, y in zip(self.tiles, parts, strict=True)))


@partial(compiled, one_core=True)
def _call_on_one_core(function: Partial, batch: Batch) -> tuple[Any, PyTree]:
    return function(batch)


class _RunningSum:
    """Adds results as threads bring them, so that few are held, yet always in one order."""

    def __init__(self) -> None:
        self.total: PyTree = None
        self._waiting: dict[int, PyTree] = {}
        self._next, self._lock = 0, threading.Lock()

    def add(self, place: int, tree: PyTree) -> None:
        with self._lock:
            self._waiting[place] = tree
            while self._next in self._waiting:
                self.total = _plus(self.total, self._waiting.pop(self._next), None)
                self._next += 1


class Chunked:
    """Data in chunks, or shared among processes, or both.

    `pilot` is a sample of it, which stands for the whole in starting values and scales.
    `model` is ready for all of it. `labels` holds each code that occurs. Unless it `folds`,
    every lane holds whole sequences.
    """

    folds = True

    def __init__(self, model: Model, data: Any, progress: bool) -> None:
        self.passes = Passes(
            data if isinstance(data, Chunks) else Chunks([data]), model.as_sequences
        )
        self._progress, self._process = progress, jax.process_index() * several_processes()
        self.pilot = model.as_sequences(self._sample(model))
        self.model = model.adapted_to(self.pilot)
        self.size, codes, self._shapes = self._combined(self._survey, _merged_surveys)
        has_sets = label_constraints(self.model.state_names, self.pilot) is not None
        self.labels = codes if codes.max() >= 0 or has_sets else None

    def describe(self) -> str:
        sequences, steps, _ = np.sum(self._shapes, 0).tolist()
        counts = counted(sequences, "sequence"), counted(steps, "step")
        return f"{', '.join(counts)}, in {counted(len(self._shapes), 'part')}"

    def summed(self, function: Callable[[Sequences], PyTree]) -> PyTree:
        """The results are arrays, or plain tuples of them."""
        return added(from_all(lambda: added(self.each(function))))

    def total(self, function: Partial, model: Callable[[], Model]) -> tuple[Any, PyTree]:
        own = None

        def leaves() -> list[np.ndarray] | None:
            nonlocal own
            own = added(self.each(lambda data: self._tiles(data).total(function, model)))
            return None if own is None else jax.tree.leaves(own)

        sums = added(from_all(leaves))
        if own is None:  # A process with no data takes the form of the sums from one step.
            one_step = self.pilot._only(np.zeros(1, int), np.ones(1, int))
            own = self._tiles(one_step).total(function, model)
        return jax.tree.unflatten(jax.tree.structure(own), sums)

    def example(self) -> Batch:
        return self._tiles(self.pilot).example()

    def _tiles(self, data: Sequences) -> Tiles:
        batch, tiles = self.model.batches(data, True)
        if not self.folds:
            return Tiles(tiles if tiles and not are_folded(tiles) else (batch,))
        return Tiles(tiles or (folded(self.model, batch),))

    def minibatches(self, batch_size: int, lanes: int) -> Iterator[tuple[Batch, int, float]]:
        """A chunk takes as many minibatches as fit in it. The factors weigh all steps alike."""
        for data, lanes, share, _ in self._planned(batch_size):
            yield self.model.batches(data, True)[0], lanes, 1 / share

    def shuffled(self, batch_size: int | None) -> Iterator[tuple[Batch, float]]:
        """Without end: a minibatch, and the factor from it to the whole. The same in every call.

        A pass takes a few minibatches evenly from all the data, and shuffles as many as it may
        hold. In the chunks' own order, a fit of so many steps would end at its last chunks.
        """
        rng = np.random.default_rng(0)
        while True:
            held, size, due = [], 0, rng.random()
            for data, lanes, share, updates in self._planned(batch_size):
                count, due = divmod(due + min(_MINIBATCHES_PER_PASS * share, updates), 1)
                if count:
                    batch, width = self.model.batches(data, True)[0], data.layout.width
                    picks = rng.choice(width, (int(count), lanes), replace=False)
                    some = [batch] if lanes == width else [*map(jax.device_get(batch).lanes, picks)]
                    held += [(x, width / lanes / share) for x in some]
                    size += sum(x.nbytes for x in jax.tree.leaves(some))
                if size > _MAX_BYTES_SHUFFLED:
                    yield from (held[i] for i in rng.permutation(len(held)))
                    held, size = [], 0
            yield from (held[i] for i in rng.permutation(len(held)))

    def _planned(self, batch_size: int | None) -> Iterator[tuple[Sequences, int, float, int]]:
        """Each chunk, the lanes of a minibatch, and the share and number of these that it holds."""
        if several_processes():
            raise ValueError("Minibatches cannot be shared among processes. Use all the data.")

        def plan(sequences: int, width: int) -> tuple[int, int]:
            lanes = width if batch_size is None else lanes_for(batch_size, sequences, width)
            return lanes, width // lanes

        total = sum(plan(sequences, width)[1] for sequences, _, width in self._shapes)
        for data in self.each(lambda data: data):
            lanes, updates = plan(len(data), data.layout.width)
            yield data, lanes, updates / total, updates

    def each(self, function: Callable[[Sequences], Any]) -> Iterator[Any]:
        """One pass over this process's chunks."""
        return self._shown(self.passes.map(function))

    def _shown(self, results: Iterator[Any]) -> Iterator[Any]:
        return counting(results, "Reading", " chunks", self._progress)

    def _combined(self, function: Callable[[Sequences], Any], merge: Merge) -> Any:
        def own() -> list[Any]:
            results = self.each(function)
            return [reduce(merge, results, first) for first in islice(results, 1)]

        return reduce(merge, chain.from_iterable(from_all(own)))

    def _sample(self, model: Model) -> Sequences:
        """It has a row for each level of a design's inputs. A tagger has too many features."""
        levels = bool(model.input_designs())

        def rows(index: int, data: Sequences) -> Rows:
            symbolic = None if model.conditional else symbolic_columns(model, data)
            elapsed = data.elapsed(model.time_unit) if model.reads_time else None
            inputs = levels or model.conditional
            return rows_of(data, self._process, index, symbolic, inputs, elapsed)

        def own() -> tuple | None:
            found = sampled(self._shown(self.passes.numbered(rows)), levels)
            return found and found.as_message()

        whole = sampled(map(Rows.from_message, filter(None, from_all(own))), levels)
        if whole is None:
            raise ValueError("There is nothing to fit: the data has no steps.")
        return whole.as_sample(_combine=self._combined, _find=self._find)

    def _find(self, origin: np.ndarray, locate: Callable[[Sequences, int], str]) -> str:
        """Where a row of the sample came from, for an error message."""
        process, chunk, row = origin.tolist()

        def own() -> str | None:
            places = self.passes.numbered(lambda i, data: locate(data, row) if i == chunk else None)
            return next(filter(None, places), None) if process == self._process else None

        place = f"{from_all(own)[process]} in chunk {chunk}"
        return f"{place} of process {process}" if several_processes() else place

    def _survey(self, data: Sequences) -> Survey:
        codes, layout = label_codes(self.model.state_names, data), data.layout
        shape = len(data), layout.size, layout.width
        return observed_size(self.model, data), np.unique([-1] if codes is None else codes), [shape]


Parts = Tiles | Chunked
Data = OneBatch | Parts


def _merged_surveys(one: Survey, other: Survey) -> Survey:
    one[2].extend(other[2])
    return one[0] + other[0], np.union1d(one[1], other[1]), one[2]


def observed_size(model: Model, data: Sequences) -> float:
    """The number of observations, each times its weight."""
    rows, weights = observed_rows(model, data), data.step_weights()
    return len(rows) if weights is None else float(weights[rows].sum())


def lanes_for(batch_size: int, sequences: int, width: int) -> int:
    """The width of a minibatch of about so many sequences."""
    return min(max(round(whole_number("batch_size", batch_size) * width / sequences), 1), width)


def added(trees: Iterable[PyTree]) -> PyTree:
    """Their sum on the host, in float64. A tree of None is skipped."""
    return reduce(partial(_plus, dtype=float), (x for x in trees if x is not None), None)


def _plus(total: PyTree, tree: PyTree, dtype: Any) -> PyTree:
    """Adds in place. A `total` of None begins a sum in `dtype` or, with None, in the tree's own."""
    if total is None:
        return jax.tree.map(partial(np.array, dtype=dtype), tree)
    return jax.tree.map(lambda sums, terms: np.add(sums, np.asarray(terms), out=sums), total, tree)
