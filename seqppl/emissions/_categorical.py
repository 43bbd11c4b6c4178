"""Symbols."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution, constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._sequences import Sequences
from seqppl.data._values import recode, to_codes
from seqppl.emissions._family import Family
from seqppl.emissions._overrides import Shortcuts, is_overridden
from seqppl.emissions._reading import Index, Observed, Rows, Shares, Weights
from seqppl.parameters._declaration import Scales, Values, host_only, parameter
from seqppl.parameters._given import distinct_names, require_shape, shown, summing_to_one
from seqppl.parameters._paths import replace
from seqppl.runtime._arguments import listing, one_of, plain, within_memory

_CLUSTERED_SYMBOLS = 32  # Starting values cluster on this many of the commonest symbols.


class Categorical(Family):
    """One symbol per step. `probs[k, v]` is the probability that state k emits `symbols[v]`.

    A fit takes `symbols` from the data, sorted. With `probs` but no `symbols`, they are 0 to V - 1
    or, for data that holds exactly V different strings, those strings, sorted. Any other symbol is
    an error or, with `unknown="missing"`, a missing observation.

    >>> Categorical([[0.9, 0.1], [0.2, 0.8]], symbols=["dry", "wet"]).symbols
    ('dry', 'wet')
    """

    probs: Float[Array, "K V"] = parameter(constraints.simplex, "state", "symbol")
    symbols: tuple[Hashable, ...] | None = host_only()
    unknown: str = host_only("error")

    _closed_form: ClassVar[bool] = True
    _shortcuts: ClassVar[Shortcuts] = {"distribution": ("_closed_form",), "guess": ("_start",)}

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.declarations()) > 1:
            raise TypeError("A Categorical has no field but probs. For others, subclass Family.")
        one_of("unknown", self.unknown, ("error", "missing"))
        self.symbols = None if self.symbols is None else distinct_names("symbols", self.symbols)

    def distribution(self) -> Distribution:
        return distributions.CategoricalLogits(safe_log(self.probs), validate_args=False)

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        shares = 0.7 * mean + 0.3 * mean.mean(0) + 1e-4
        return {"probs": shares / shares.sum(1, keepdims=True)}

    def _log_table(self) -> Float[Array, "*K V"]:
        """Each symbol's log-probability."""
        if not is_overridden(type(self), "distribution"):
            return safe_log(self.probs)
        return jax.vmap(self.distribution().log_prob, 0, -1)(jnp.arange(self.probs.shape[-1]))

    def log_table(self) -> Float[Array, "K V"]:
        """Each symbol's log-probability in each state."""
        return self._log_table()

    def _table(self) -> Float[Array, "*K V"]:
        own = is_overridden(type(self), "distribution")
        return jnp.exp(self._log_table()) if own else self.probs

    def _sample(self, key: PRNGKeyArray, step: Observed) -> Float[Array, " 1"]:
        return jax.random.categorical(key, self._log_table())[None].astype(step.values.dtype)

    def _mean(self, step: Observed) -> Float[Array, " V"]:
        return self._table()

    def typical_value(self, mean: Float[Array, " V"]) -> Float[Array, " 1"]:
        return mean.argmax()[None].astype(mean.dtype)

    def _cdf(self, y: Array, by_step: Any) -> Array:
        return jnp.where(jnp.arange(len(self.probs)) <= y, self._table(), 0).sum(keepdims=True)

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return {0: self.axis_names()["symbol"]}

    def is_discrete(self) -> bool:
        return True

    def num_channels(self) -> int:
        return 1

    def _shapes(self, states: int, channels: int | None) -> dict[str, tuple[int, ...]]:
        return {"probs": (states, len(self.axis_names()["symbol"]))}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if self.probs is None:
            return self
        require_shape("emission.probs", self.probs, self._shapes(states, 1)["probs"])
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

    def _encode(self, data: Sequences) -> Rows:
        symbols = self._symbols_for(data)
        codes = recode(*_codes(data), symbols)
        for row in np.flatnonzero((codes == -2) & (self.unknown == "error"))[:1]:
            raise ValueError(
                f"The symbol {plain(data._cells()[row, 0])!r} at {data._locate(row)} is not one of "
                f"the model's: {listing(symbols)}. List them all with Categorical(symbols=...), "
                'or skip the others with unknown="missing".'
            )
        return np.where(codes < 0, np.nan, codes)[:, None]

    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """State by state, so that nothing of size steps times symbols is made."""
        draws = np.zeros(len(path), int)
        for k, probs in enumerate(np.asarray(self._table(), float)):
            draws[path == k] = rng.choice(len(probs), (path == k).sum(), p=probs / probs.sum())
        return self.decode(draws[:, None])

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        table = jnp.pad(self._log_table().T, ((0, 1), (0, 0)))
        return table[self._slots(observed)].swapaxes(1, 2)

    def _estimate(self, name: str, statistics: Array, old: Self) -> Array:
        return statistics

    def _statistics(self, observed: Observed, weights: Weights) -> Float[Array, "K V"]:
        # A scatter adds one by one, so it fills several tables to keep float32's sums short.
        states, count = self.probs.shape
        tables = max(min(256, 2**20 // self.probs.size, weights.size // 2**14), 1)
        table = jnp.arange(len(weights))[:, None] % tables
        counts = jnp.zeros((tables, count + 1, states), weights.dtype)
        return counts.at[table, self._slots(observed)].add(weights.swapaxes(1, 2)).sum(0)[:-1].T

    def _slots(self, observed: Observed) -> Int[Array, "T B"]:
        """Codes, with one past the last symbol for a missing one."""
        return jnp.nan_to_num(observed.values[:, 0], nan=self.probs.shape[1]).astype(jnp.int32)

    def _response(self, data: Sequences, index: Any) -> Float[np.ndarray, "*n V"]:
        rows, count = self.encoded(data).rows[index], len(self._symbols_for(data))
        within_memory(f"A column for each of {count:,} symbols", 4 * rows.size * count)
        return np.where(np.isnan(rows), rows, rows == np.arange(count))

    def _features(self, data: Sequences, index: Index) -> Float[np.ndarray, "*n F"]:
        rows = self.encoded(data).rows[index]
        counts = np.bincount(rows[~np.isnan(rows)].astype(int))
        return (rows == np.argsort(-counts, kind="stable")[:_CLUSTERED_SYMBOLS]).astype(float)

    def _start(self, data: Sequences, index: Index, weights: Shares, rng: Any) -> Values:
        rows = self.encoded(data).rows[index]
        seen, count = ~np.isnan(rows[:, 0]), len(self.axis_names()["symbol"])
        counts = np.stack(
            [np.bincount(rows[seen, 0].astype(int), w, count) for w in weights[seen].T]
        )
        pooled = (counts.sum(0) + 1) / (counts.sum() + count)
        # A probability that starts near 0 takes EM many steps to raise.
        return {
            "probs": 0.7 * (counts + 1e-300) / (counts + 1e-300).sum(1, keepdims=True)
            + 0.3 * pooled
        }

    def _scales(self, data: Sequences) -> Scales:
        return Scales({}, {}, {})

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        return {}

    def sort_key(self) -> Float[np.ndarray, " K"] | None:
        return (
            None if self.probs is None else np.asarray(self.probs) @ np.arange(self.probs.shape[1])
        )

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return {"symbol": self.symbols or tuple(range(np.atleast_1d(self.probs).shape[-1]))}

    def __repr__(self) -> str:
        symbols = [f"symbols=[{listing(self.symbols)}]"] if self.symbols else []
        return f"{type(self).__name__}({', '.join(shown({'probs': self.probs}) + symbols)})"


def _codes(data: Sequences) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    return data._cached("symbols", lambda: to_codes(data._cells()[:, 0]))
