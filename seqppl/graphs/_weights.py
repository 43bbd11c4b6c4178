"""Arcs' weights as sums that are yet to be taken.

Every operation on graphs only copies and adds weights. So the host records which entries of which
JAX arrays make up each arc, and no JAX operation runs, or compiles, until a graph is scored.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, UInt32

from seqppl.data._packing import round_up
from seqppl.runtime._compiled import compiled

_ENTRY = 32  # A term has its source's position above this many bits, and its entry below.
_SMALLEST = 2048  # Small graphs are padded to this, and share their compiled code.
_ZEROS = 16  # Arcs without a term take these in turn, as a gradient adds slowly to just one place.


class Source(NamedTuple):
    """An array, or a module that gives `width` numbers for each of `rows`, times `factor`."""

    values: Any
    rows: np.ndarray | None = None
    width: int = 1
    factor: float = 1.0


@dataclass(frozen=True, eq=False)
class Weights:
    """Each arc's is `fixed`, plus the entries of `sources` that its `terms` name. -1 names none."""

    fixed: Float[np.ndarray, " A"]
    terms: Int[np.ndarray, "A J"]
    sources: tuple[Source, ...] = ()

    @classmethod
    def of(cls, values: Any, count: int) -> "Weights":
        """From None, one number, or one for each of `count` arcs."""
        if values is None:
            return cls(np.zeros(count), np.zeros((count, 0), int))
        values = as_array(values)
        if values.shape not in ((), (count,)):
            raise ValueError(f"weights must have shape ({count},), got {values.shape}.")
        if isinstance(values, jax.Array):
            return cls.taken(Source(values), np.arange(count) * values.ndim)
        return cls(np.broadcast_to(values, count), np.zeros((count, 0), int))

    @classmethod
    def taken(cls, source: Source, entries: Int[np.ndarray, " A"]) -> "Weights":
        return cls(np.zeros(len(entries)), entries.astype(np.int64)[:, None], (source,))

    @classmethod
    def joined(cls, parts: Sequence["Weights"]) -> "Weights":
        sources, terms = _shared(parts)
        whole = np.full((sum(map(len, terms)), max(x.shape[1] for x in terms)), -1, np.int64)
        for end, own in zip(np.cumsum(list(map(len, terms))), terms, strict=True):
            whole[end - len(own) : end, : own.shape[1]] = own
        return cls(np.concatenate([part.fixed for part in parts]), whole, sources)

    def __getitem__(self, arcs: Int[np.ndarray, " n"]) -> "Weights":
        """The arc -1 weighs 0."""
        fixed, terms = np.zeros(len(arcs)), np.full((len(arcs), self.terms.shape[1]), -1, np.int64)
        real = arcs >= 0
        fixed[real], terms[real] = self.fixed[arcs[real]], self.terms[arcs[real]]
        return Weights(fixed, terms, self.sources)

    def __add__(self, other: "Weights") -> "Weights":
        sources, terms = _shared([self, other])
        return Weights(self.fixed + other.fixed, np.hstack(terms), sources)

    def __mul__(self, factor: float) -> "Weights":
        sources = tuple(x._replace(factor=x.factor * factor) for x in self.sources)
        return Weights(self.fixed * factor, self.terms, sources)

    def recipe(self, shape: tuple[int, ...], places: Int[np.ndarray, " A"]) -> "Recipe":
        """For an array with the weights at these flat `places`, and `-inf` elsewhere.

        The rows of one module are pooled, for it to run once.
        """
        pools: dict[tuple[int, float], list[int]] = {}
        for i, source in enumerate(self.sources):
            pools.setdefault((id(source.values), source.factor), []).append(i)
        sources, offsets, end = [], np.zeros(len(self.sources) + 1, int), _ZEROS
        for members in pools.values():
            values, rows, width, factor = self.sources[members[0]]
            if rows is None:
                offsets[members], end = end, end + values.size
            else:
                blocks: list[Any] = [self.sources[i].rows for i in members]
                counts = np.cumsum([0, *map(len, blocks)])
                # Padding repeats real rows, for a module may give NaN for zeros.
                rows = np.concatenate(blocks)
                rows = np.resize(rows, (round_up(max(len(rows), 64), 1), *rows.shape[1:]))
                offsets[members], end = end + width * counts[:-1], end + width * len(rows)
            sources.append(Source(values, rows, width, factor))
        fixed = np.full(shape, -np.inf)
        fixed.put(places, self.fixed)
        spare = np.arange(fixed.size, dtype=np.uint32) % _ZEROS
        entries = np.tile(spare, (self.terms.shape[1], 1))
        for row, terms in zip(entries, self.terms.T, strict=True):
            named = terms[terms >= 0]
            row[places[terms >= 0]] = offsets[named >> _ENTRY] + (named & (2**_ENTRY - 1))
        return Recipe(fixed, entries.reshape(len(entries), *shape), tuple(sources))


class Recipe(NamedTuple):
    """`entries` index the sources' numbers laid end to end, after some zeros."""

    fixed: Float[np.ndarray, "*shape"]
    entries: UInt32[np.ndarray, "J *shape"]
    sources: tuple[Source, ...]

    def __call__(self) -> Float[Array, "*shape"]:
        parts = [x if rows is None else _applied(x, rows) for x, rows, *_ in self.sources]
        # Joined by NumPy where that is possible, as JAX would compile for each list of shapes.
        xp: Any = jnp if any(map(traced, parts)) else np
        parts = [xp.asarray(x).ravel() * s.factor for x, s in zip(parts, self.sources, strict=True)]
        parts = [np.zeros(_ZEROS), *parts]
        size = sum(map(len, parts))
        table = xp.concatenate([*parts, np.zeros(padded(size) - size)])
        return _summed(self.fixed, self.entries, table)


def padded(size: int) -> int:
    return round_up(max(size, _SMALLEST))


def traced(x: Any) -> bool:
    return isinstance(x, jax.core.Tracer)


def part_of(x: Array, index: Any) -> Array:
    """`x[index]`, without compiling for the shape."""
    return x[index] if traced(x) else jax.device_put(np.asarray(x)[index])


def as_array(values: Any) -> Any:
    """A JAX array if any part is one, so that gradients reach it, and else a copy in NumPy."""
    parts = values if isinstance(values, list | tuple) else [values]
    in_jax = any(isinstance(x, jax.Array) for x in parts)
    return jnp.asarray(values) if in_jax else np.array(values, float)


def _shared(parts: Sequence[Weights]) -> tuple[tuple[Source, ...], list[np.ndarray]]:
    """All the sources, once each, and the parts' terms on them."""
    sources = {id(source): source for part in parts for source in part.sources}
    places, terms = {key: i for i, key in enumerate(sources)}, []
    for part in parts:
        moves = [places[id(source)] - i for i, source in enumerate(part.sources)]
        terms.append(part.terms + (np.array([*moves, 0], np.int64) << _ENTRY)[part.terms >> _ENTRY])
    return tuple(sources.values()), terms


@eqx.filter_jit
def _applied(module: Any, rows: Any) -> Float[Array, "rows width"]:
    return jax.vmap(module)(rows)


@compiled
def _summed(fixed: Array, entries: Array, table: Array) -> Array:
    return sum((table[row] for row in entries), fixed)
