"""`PackedChains`: run a query on every sequence's chain, under each draw of the parameters."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PyTree

from seqppl.data._packing import Layout, round_up
from seqppl.data._sequences import Sequences
from seqppl.posterior import _queries
from seqppl.posterior._groups import by_lane
from seqppl.posterior._tiles import are_folded, joined, linked
from seqppl.runtime._arguments import within_machine
from seqppl.runtime._compiled import compiled
from seqppl.runtime._machine import CORES, require_unforked
from seqppl.runtime._progress import tracked
from seqppl.runtime._threads import in_threads

CHUNK_ENTRIES = 2**21
"""Draws run together up to this many numbers, so that memory does not grow with their count."""

Query = Callable[..., PyTree]
"""A module-level function of a model, a batch and more, whose results are `[T, ..., B]`."""


@dataclass(frozen=True)
class PackedChains:
    """The chains that `model` makes of `batch`, which is `data` packed into lanes.

    - With `draws`, each leaf of `model` has a first axis of that size.
    - `tiles` is the batch in parts, if it is large.
    - `substates` counts those of each state. `hidden_substates` says that a path of states does not
      determine them, as when it begins in the middle of a sojourn.
    - `groups` holds each lane's group, if the model has parameters that are `ByGroup`.
    - `timed` is the user's model if that is in continuous time, and else None.
    - `origin` is what the model and the batch measure each channel's observations from.
    - `angles` finds the columns of the observations that hold angles.
    - `marks` finds the rows whose number stands for a state, and is no measurement.
    """

    model: _queries.Model
    batch: Any
    tiles: tuple[Any, ...]
    data: Sequences
    states: int
    draws: int | None = None
    progress: bool = True
    substates: int = 1
    groups: Int[np.ndarray, " B"] | None = None
    origin: Float[np.ndarray, " D"] | float = 0
    hidden_substates: bool = False
    timed: Any = None
    angles: Callable[[], tuple[int, ...]] = tuple
    marks: Callable[[], Any] = list

    @property
    def layout(self) -> Layout:
        return self.data.layout

    def run(
        self,
        query: Query,
        *shared: Any,
        draws: Int[np.ndarray, " D"] | None = None,
        seeds: np.ndarray | None = None,
        width: int = 1,
        **static: Any,
    ) -> Iterator[tuple[Int[np.ndarray, " C"], PyTree]]:
        """Yield positions in `draws` and their results, `[C, N, ...]`, a chunk at a time.

        The query takes its draw's entry of any `seeds`, then `shared`, and `static` as keywords.
        An argument in `shared` with more than one axis must be in lanes, `[T, ..., B]`.
        `width` is the number of values that it keeps for each step and state.
        """
        require_unforked()
        draws = np.arange(self.draws or 1) if draws is None else draws
        room = CHUNK_ENTRIES // (self.layout.cells * self.states * self.substates * width)
        size = 1 if self.draws is None else min(round_up(max(room // 2, 1)), round_up(self.draws))
        settings = tuple(static.items())

        def results(chunk: np.ndarray) -> PyTree:
            padded = chunk[0] if size == 1 else np.resize(chunk, size)
            model = self.model if self.draws is None else _pick(self.model, draws[padded])
            seed = () if seeds is None else (seeds[padded],)
            if size == 1 and seeds is None:
                lanes = self._run_one(query, settings, model, shared)
            else:
                run = _run_sooner if getattr(query, "slow_to_compile", False) else _run
                lanes = run(query, settings, size > 1, model, self.batch, seed, shared, self.groups)
            rows = jax.tree.map(partial(self.layout.unpack, lead=int(size > 1)), lanes)
            return _pick(rows, slice(len(chunk)) if size > 1 else None)

        chunks = np.split(np.arange(len(draws)), range(size, len(draws), size))
        # The first runs alone, so that it compiles once.
        turns = [chunks[:1], *(chunks[i : i + CORES] for i in range(1, len(chunks), CORES))]
        for turn in tracked(turns, "Inferring", self.progress):
            found = in_threads(results, turn) if len(turn) > 1 else [results(turn[0])]
            yield from zip(turn, found, strict=True)

    def run_first(self, query: Query, *shared: Any, width: int = 1, **static: Any) -> PyTree:
        """The results under the first or only draw, left in lanes on the device."""
        require_unforked()
        model = self.model if self.draws is None else _pick(self.model, 0)
        return self._run_one(query, tuple(static.items()), model, shared)

    def _run_one(
        self, query: Query, settings: tuple, model: _queries.Model, shared: tuple
    ) -> PyTree:
        folded = are_folded(self.tiles)
        # Only some queries take blocks, and an argument in lanes belongs to the whole batch.
        needs_whole = (
            query not in _queries.IN_BLOCKS if folded else any(np.ndim(x) > 1 for x in shared)
        )
        if needs_whole or not self.tiles:
            run = _run if settings else _run_once  # A setting, such as k, multiplies the work.
            return run(query, settings, False, model, self.batch, (), shared, self.groups)
        if query not in _queries.SMALL_RESULTS:
            request = f"A result for {self.layout.cells:,} steps in {self.states:,} states"
            within_machine(request, 2 * self.layout.cells * self.states)
        tiles = linked(model, self.tiles, folded and _queries.IN_BLOCKS[query])
        results = in_threads(
            lambda x: _run_tile(query, settings, False, model, x, (), shared), tiles
        )
        return joined(results, self.batch.steps.real.shape[1] if folded else None)

    def possible_transitions(self) -> tuple[Bool[np.ndarray, "G K K"], np.ndarray | None]:
        """Tables of those among the chain's states and, if they vary, the table of each row.

        A forbidden transition is a zero in the model's structure, so one draw speaks for all.
        """
        ever, always = np.asarray(self.run_first(_queries.possible_transitions))[0]
        if not (ever.any(-1) & ~always.all(-1)).any():
            return ever.any(-1)[None], None
        by_row = self.layout.unpack(self.run_first(_queries.possible_transitions_by_step))
        return by_row, np.arange(len(by_row))

    def require_possible(self, log_scales: Float[np.ndarray, "C N"]) -> None:
        if not np.isfinite(log_scales).all():
            raise impossible(self.data.locate(int(np.isfinite(log_scales).all(0).argmin())))


def impossible(place: str) -> ValueError:
    return ValueError(
        f"The data is impossible under this model at {place}: no state that can be "
        "reached there fits the observation, its label or the sequence's end. "
        "Look for a probability of 0 or a forbidden move, or for NaN from a method of your own."
    )


def _pick(tree: PyTree, index: Any) -> PyTree:
    return jax.tree.map(lambda leaf: leaf[index], tree)


def _query(
    query: Query,
    settings: tuple,
    over_draws: bool,
    model: _queries.Model,
    batch: Any,
    seed: tuple,
    shared: tuple,
    groups: Int[Array, " B"] | None = None,
) -> PyTree:
    def one(model: _queries.Model, seed: tuple) -> PyTree:
        if groups is None:
            return query(model, batch, *seed, *shared, **dict(settings))

        def in_lane(model: _queries.Model, batch: Any, lane: Array) -> PyTree:
            seeds = (x ^ lane.astype(x.dtype) for x in seed)
            parts = (x[..., lane] if x.ndim > 1 else x for x in shared)
            results = query(model, batch, *seeds, *parts, **dict(settings))
            return jax.tree.map(lambda x: x[..., 0], results)

        return by_lane(in_lane, model, batch, groups)

    return (jax.vmap(one) if over_draws else one)(model, seed)


_run = compiled(_query, (0, 1, 2))
_run_once = compiled(_query, (0, 1, 2), brief_below=2**12)
_run_sooner = compiled(_query, (0, 1, 2), sooner=True)
_run_tile = compiled(_query, (0, 1, 2), one_core=True)
