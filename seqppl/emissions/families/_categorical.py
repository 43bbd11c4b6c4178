"""Symbols."""

from collections.abc import Hashable, Iterator
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.data._values import recode
from seqppl.emissions._fields import untied
from seqppl.emissions._reading import Encoded, Index, Source, read_once
from seqppl.emissions._sort_keys import SortKey, summary_key
from seqppl.emissions._symbols import traced_codes
from seqppl.emissions.families._symbolic import Symbolic, codes_in
from seqppl.parameters._declaration import Values, host_only, parameter
from seqppl.parameters._given import distinct_names, require_shape, shown, summing_to_one
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, one_of, plain, within_memory

_CLUSTERED_SYMBOLS = 32  # Starting values cluster on this many of the commonest symbols.


class Categorical(Symbolic):
    """One symbol per step. `probs[k, v]` is the probability that state k emits `symbols[v]`.

    A fit takes `symbols` from the data, sorted. With `probs` but no `symbols`, they are 0 to V - 1
    or, for data that holds exactly V different strings, those strings, sorted. Any other symbol is
    an error or, with `unknown="missing"`, a missing observation. Methods see the position v.

    >>> Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["dry", "wet"]).symbols
    ('dry', 'wet')
    """

    probs: Float[Array, "K V"] = parameter(constraints.simplex, "state", "symbol", separable=True)
    symbols: tuple[Hashable, ...] | None = host_only()
    unknown: str = host_only("error")

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(values_of(self)) > 1:
            raise TypeError("A Categorical has no field but probs. For others, subclass Family.")
        one_of("unknown", self.unknown, ("error", "missing"))
        self.symbols = None if self.symbols is None else distinct_names("symbols", self.symbols)

    def __repr__(self) -> str:
        symbols = [f"symbols=[{listing(self.symbols)}]"] if self.symbols else []
        return f"{type(self).__name__}({', '.join(shown({'probs': self.probs}) + symbols)})"

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        shares = 0.7 * mean + 0.3 * mean.mean(0) + 1e-4
        return {"probs": shares / shares.sum(1, keepdims=True)}

    # The distribution at one step.

    def _num_symbols(self) -> int:
        return self.probs.shape[-1]

    def _own_log_probs(self) -> Float[Array, "K V"]:
        return safe_log(self.probs)

    def _table(self) -> Float[Array, "K V"]:
        return super()._table() if is_overridden(self, "distribution", "log_prob") else self.probs

    def statistics(self, y: Array, weights: Array, inputs: Any = None) -> Float[Array, "K V"]:
        """The expected count of each symbol in each state."""
        return weights[:, None] * (y == jnp.arange(self.probs.shape[1]))

    def total_statistics(self, y: Array, weights: Array, inputs: Any = None) -> Float[Array, "K V"]:
        """By a scatter, whose time does not grow with the number of symbols."""
        # A scatter adds one by one, so it fills several tables to keep float32's sums short.
        states, count = self.probs.shape
        tables = max(min(256, 2**20 // self.probs.size, weights.size // 2**14), 1)
        table = jnp.arange(len(weights))[:, None] % tables
        counts = jnp.zeros((tables, count + 1, states), weights.dtype)
        return counts.at[table, self._slots(y)].add(weights).sum(0)[:-1].T

    def m_step(self, statistics: Float[Array, "K V"], current: Self) -> Values:
        return untied(self, {"probs": statistics})

    # Reading data.

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        count = self.probs.shape[-1] if getattr(self.probs, "ndim", 0) else 1
        return {"symbol": self.symbols or tuple(range(count))}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if self.probs is None:
            return self
        require_shape("emission.probs", self.probs, (states, len(self.axis_names()["symbol"])))
        return replace(self, probs=summing_to_one("emission.probs", self.probs))

    def adapted_to(self, states: int, data: Sequences) -> Self:
        count = len(symbols := self._symbols_for(data))
        within_memory(f"A table of {count:,} symbols by {states:,} states", 16 * states * count)
        return replace(super().adapted_to(states, data), symbols=symbols)

    def _symbols_for(self, data: Sequences) -> tuple[Hashable, ...]:
        if self.symbols is not None:
            return self.symbols
        found = codes_in(data)[1]
        if self.probs is None:
            return found
        all_named = len(found) == self.probs.shape[1] and all(isinstance(x, str) for x in found)
        return found if all_named else self.axis_names()["symbol"]

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._symbols_for(data), self.unknown

    def read(self, data: Source) -> Encoded:
        if isinstance(data, Arrays):
            y, symbols = super().read(data).values, self.axis_names()["symbol"]
            return Encoded(traced_codes(y, symbols, self.unknown == "missing"))
        symbols = self._symbols_for(data)
        codes = recode(*codes_in(data), symbols)
        for row in np.flatnonzero((codes == -2) & (self.unknown == "error"))[:1]:
            raise ValueError(
                f"The symbol {plain(data.cells()[row, 0])!r} at {data.locate(row)} is not one of "
                f"the model's: {listing(symbols)}. List them all with Categorical(symbols=...), "
                'or skip the others with unknown="missing".'
            )
        return Encoded(np.where(codes < 0, np.nan, codes)[:, None])

    # Starting values, and the order of the states.

    def response_values(self, data: Sequences, index: Any) -> Float[np.ndarray, "*n V"]:
        rows, count = read_once(self, data).rows[index], len(self._symbols_for(data))
        within_memory(f"A column for each of {count:,} symbols", 4 * rows.size * count)
        return np.where(np.isnan(rows), rows, rows == np.arange(count))

    def cluster_features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        rows = read_once(self, data).rows[index]
        counts = np.bincount(rows[~np.isnan(rows)].astype(int))
        return (rows == np.argsort(-counts, kind="stable")[:_CLUSTERED_SYMBOLS]).astype(float)

    @shortcut("guess")
    def init(self, start: Start) -> Values:
        codes = read_once(self, start.data).rows[start.rows, 0]
        seen, count = ~np.isnan(codes), len(self.axis_names()["symbol"])
        weights = start.weights[seen].T  # type: ignore[index]
        counts = np.stack([np.bincount(codes[seen].astype(int), w, count) for w in weights])
        pooled, own = (counts.sum(0) + 1) / (counts.sum() + count), counts + 1e-300
        # A probability that starts near 0 takes EM many steps to raise.
        return {"probs": 0.7 * own / own.sum(1, keepdims=True) + 0.3 * pooled}

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return {}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        """The mean position among the symbols."""
        if self.probs is None:
            return None
        return np.asarray(self.probs) @ np.arange(self.probs.shape[1])

    @shortcut("sort_key")
    def sort_keys(self) -> Iterator[SortKey]:
        yield from summary_key(self, "probs")
        yield from super().sort_keys()
