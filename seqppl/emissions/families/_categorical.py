"""Symbols."""

from collections.abc import Hashable, Iterator
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.data._values import recode, to_codes
from seqppl.emissions._encoding import decode
from seqppl.emissions._family import Family
from seqppl.emissions._fields import untied
from seqppl.emissions._reading import Encoded, Index, Source, read_once
from seqppl.emissions._sort_keys import SortKey, summary_key
from seqppl.emissions._steps import DRAWS, sum_over_draws
from seqppl.emissions._symbols import traced_codes
from seqppl.parameters._declaration import Values, host_only, parameter
from seqppl.parameters._given import distinct_names, require_shape, shown, summing_to_one
from seqppl.parameters._overrides import is_overridden, shortcut
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, one_of, plain, within_memory

_CLUSTERED_SYMBOLS = 32  # Starting values cluster on this many of the commonest symbols.


class Categorical(Family):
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

    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(values_of(self)) > 1:
            raise TypeError("A Categorical has no field but probs. For others, subclass Family.")
        one_of("unknown", self.unknown, ("error", "missing"))
        self.symbols = None if self.symbols is None else distinct_names("symbols", self.symbols)

    def __repr__(self) -> str:
        symbols = [f"symbols=[{listing(self.symbols)}]"] if self.symbols else []
        return f"{type(self).__name__}({', '.join(shown({'probs': self.probs}) + symbols)})"

    def distribution(self) -> Distribution:
        return distributions.CategoricalLogits(safe_log(self.probs), validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        shares = 0.7 * mean + 0.3 * mean.mean(0) + 1e-4
        return {"probs": shares / shares.sum(1, keepdims=True)}

    # The distribution at one step.

    def log_table(self) -> Float[Array, "K V"]:
        """Each symbol's log-probability in each state, also under a subclass's overrides."""
        if not is_overridden(self, "log_prob"):
            return self._log_probs()
        codes = jnp.arange(self.probs.shape[-1], dtype=float)
        return jax.vmap(self.log_prob, (0, None), 1)(codes[:, None], None)

    def _log_probs(self) -> Float[Array, "K V"]:
        if not is_overridden(self, "distribution"):
            return safe_log(self.probs)
        return jax.vmap(self.distribution().log_prob, 0, -1)(jnp.arange(self.probs.shape[-1]))

    def _table(self) -> Float[Array, "K V"]:
        own = is_overridden(self, "distribution", "log_prob")
        return jnp.exp(self.log_table()) if own else self.probs

    def _slots(self, y: Float[Array, "*steps 1"]) -> Int[Array, "*steps"]:
        """Codes, with one past the last symbol for a missing one."""
        return jnp.nan_to_num(y[..., 0], nan=self.probs.shape[1]).astype(jnp.int32)

    def log_prob(self, y: Float[Array, "*steps 1"], inputs: Any = None) -> Float[Array, "*steps K"]:
        # The row after the symbols' is for a missing one, and the last, at -1, for an unknown one.
        table = jnp.pad(self._log_probs().T, ((0, 2), (0, 0))).at[-1].set(-jnp.inf)
        return table[self._slots(y)]

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return jax.random.categorical(key, self.log_table()[state])[None].astype(float)

    @shortcut("mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K V"]:
        """Each symbol's probability, since symbols themselves cannot be averaged."""
        if not is_overridden(self, "sample"):
            return self._table()
        return sum_over_draws(self, inputs, lambda y: y == jnp.arange(self.probs.shape[1])) / DRAWS

    @shortcut("mean")
    def typical_value(self, mean: Float[Array, " V"]) -> Float[Array, " 1"]:
        return mean.argmax()[None].astype(mean.dtype)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " 1"], inputs: Any = None, strict: bool = False) -> Array:
        reached = jnp.arange(self.probs.shape[1]) <= y - strict
        return jnp.where(reached, self._table(), 0).sum(1, keepdims=True)

    @shortcut("sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """State by state, so that nothing of size steps times symbols is made."""
        draws = np.zeros(len(path), int)
        for k, probs in enumerate(np.asarray(self._table(), float)):
            draws[path == k] = rng.choice(len(probs), (path == k).sum(), p=probs / probs.sum())
        return decode(self, draws[:, None])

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

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return {0: self.axis_names()["symbol"]}

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        count = self.probs.shape[-1] if getattr(self.probs, "ndim", 0) else 1
        return {"symbol": self.symbols or tuple(range(count))}

    def is_discrete(self) -> bool:
        return True

    def num_channels(self) -> int:
        return 1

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
        found = _codes(data)[1]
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
        codes = recode(*_codes(data), symbols)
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


def _codes(data: Sequences) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    return data.cached("symbols", lambda: to_codes(data.cells()[:, 0]))
