"""What every emission family shares."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray
from numpyro.distributions import Distribution

from seqppl._arguments import counted, listing
from seqppl.data._packing import Layout, round_up
from seqppl.data._sequences import Sequences
from seqppl.models._parameters import (
    Values,
    bare,
    checked,
    declarations,
    host_only,
    replace,
    shown,
    spread_to,
    values_of,
    with_values,
)

Rows = Float[np.ndarray, "N D"]
Weights = Float[Array, "T K B"]


class Observed(NamedTuple):
    """Packed observations, NaN where missing, and whatever a family works out from them once."""

    values: Float[Array, "T D B"]
    by_step: Any = None
    shared: Any = None


class Spread(NamedTuple):
    """Each channel's size, from which priors and floors take their units."""

    mean: Float[np.ndarray, " D"]
    sd: Float[np.ndarray, " D"]
    floor: Float[np.ndarray, " D"]


class Emission(eqx.Module):
    """A family gives its fields, their distribution, a first guess and weak priors.

    The first field's first channel sorts the states. Fields are `[K]` for one channel and `[K, D]`
    for several, which are independent unless the family says otherwise. The remaining methods
    have defaults that a family may replace with something faster.
    """

    _channels: tuple[Hashable, ...] | None = host_only()

    _closed_form: ClassVar[bool] = False
    """Whether `_estimate` exists. Without it, EM takes gradient steps."""
    _entrywise: ClassVar[bool] = True
    """Whether `_estimate` is still the best value when some of a state's entries are fixed."""

    @abstractmethod
    def _distribution(self) -> Distribution: ...

    @abstractmethod
    def _guess(self, rows: Rows, weights: Float[np.ndarray, "N K"], spread: Spread) -> Values:
        """Starting values from rows that have been shared out among the states."""

    @abstractmethod
    def _default_priors(self, spread: Spread) -> dict[str, Distribution]: ...

    def _statistics(self, observed: Observed, weights: Weights) -> Any:
        """Sums over the data, which add up across its parts, from which `_estimate` works."""
        return None

    def _estimate(self, name: str, statistics: Any, old: Self) -> Array:
        """The best value of one field given the others; NaN where there is no data to say.

        For a row of probabilities, the expected counts. `old` took the statistics.
        """
        raise NotImplementedError

    def _floors(self, spread: Spread) -> Values:
        """For each field that could collapse onto one point, its least standard deviation."""
        return {}

    def _units(self) -> Values:
        """How far a field's unconstrained value moves for a step of 1, where that is not 1."""
        return {}

    def _check_support(self, rows: Rows, data: Sequences) -> None:
        """Refuse numbers that the family cannot emit."""

    def _log_density(self, observed: Observed) -> Float[Array, "T K B"]:
        distribution = jax.tree.map(lambda x: by_channel(x)[..., None], self)._distribution()
        y = observed.values[:, None]
        safe = jnp.where(jnp.isnan(y), distribution.support.feasible_like(y), y)
        return jnp.where(jnp.isnan(y), 0, distribution.log_prob(safe)).sum(2)

    def _take(self, **given: Any) -> None:
        """Check and store the constructor's arguments."""
        fields = type(self).__dataclass_fields__
        for name, value in given.items():
            setattr(self, name, checked(name, value, fields[name].metadata["parameter"].constraint))
        self._channels = None

    def _channel_count(self) -> int | None:
        """None while the parameters leave it open."""
        values = values_of(self).values()
        widths = [x.shape[1] for x in values if x is not None and x.ndim > 1]
        return widths[0] if widths else None if any(x is None for x in values) else 1

    def _shapes(self, states: int, channels: int | None) -> dict[str, tuple[int, ...]]:
        wide = any(x is not None and x.ndim > 1 for x in values_of(self).values())
        shape = (states, channels) if channels and (wide or channels > 1) else (states,)
        return dict.fromkeys(declarations(self), shape)

    def _sized(self, states: int, channels: int | None = None) -> Self:
        """Each given value at its full shape."""
        shapes = self._shapes(states, channels or self._channel_count())
        given = {name: x for name, x in values_of(self).items() if x is not None}
        return with_values(
            self,
            {name: spread_to(f"emission.{name}", x, shapes[name]) for name, x in given.items()},
        )

    def _adapted(self, states: int, data: Sequences) -> Self:
        """Ready to be fitted to `data`: with its channels, and its symbols if it has any."""
        sized = self._sized(states, len(self._columns(data)))
        return replace(sized, _channels=self._channels or data._channels)

    def _columns(self, data: Sequences) -> tuple[int, ...]:
        """Which column of the data each channel is. Where both have names, they go by name."""
        count, expected = data._cells().shape[1], self._channel_count()
        if not data._layout.size:
            return (0,) * (expected or count)
        if expected not in (None, count):
            shape = "(steps,)" if expected == 1 else f"(steps, {expected})"
            raise ValueError(
                f"The model has {counted(expected or 0, 'channel')}, so each sequence must have "
                f"shape {shape}, but the data has {counted(count, 'channel')}."
            )
        if not (self._channels and data._channels) or count == 1:
            return tuple(range(count))
        if set(self._channels) != set(data._channels):
            raise ValueError(
                f"The model was fitted to the columns {listing(self._channels)}, "
                f"but the data has {listing(data._channels)}."
            )
        return tuple(map(data._channels.index, self._channels))

    def _reading(self, data: Sequences) -> Hashable:
        """Everything but the data that `_encode` and `_pack` depend on."""
        return type(self), self._columns(data)

    def _encode(self, data: Sequences) -> Rows:
        rows = data._numbers()
        limit = np.finfo(jax.dtypes.canonicalize_dtype(float)).max
        refuse(np.abs(rows) > limit, rows, data, "is infinite or too large. A missing value is NaN")
        self._check_support(rows, data)
        return rows[:, self._columns(data)]

    def _draw(self, path: Int[np.ndarray, " N"], rng: np.random.Generator) -> np.ndarray:
        """One observation from each state of `path`."""
        padded = np.resize(np.append(path, 0), round_up(len(path) + 1, 2))
        draws = _emit(bare(self), padded, jax.random.key(rng.integers(2**31)))
        return np.asarray(draws)[: len(path)]

    def _pack(self, rows: Rows, layout: Layout) -> Observed:
        return Observed(layout.pack(rows, np.nan))

    def _features(
        self, rows: Float[np.ndarray, "*N D"], spread: Spread
    ) -> Float[np.ndarray, "*N F"]:
        """Rows as points to cluster."""
        return np.nan_to_num((rows - spread.mean) / spread.sd)

    def _sort_key(self) -> Float[np.ndarray, " K"] | None:
        first = next(iter(values_of(self).values()))
        return None if first is None else by_channel(first)[:, 0]

    def _axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = self._channels or tuple(range(self._channel_count() or 1))
        return {"channel": names, "other_channel": names}

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(shown(values_of(self)))})"


@jax.jit
def _emit(emission: Emission, path: Int[Array, " N"], key: PRNGKeyArray) -> Array:
    return jax.tree.map(lambda field: field[path], emission)._distribution().sample(key)


def by_channel(field: Any) -> Any:
    """`[K]` or `[K, D]` as `[K, D]`."""
    return field.reshape(len(field), -1)


def refuse(bad: Bool[np.ndarray, "N D"], rows: Rows, data: Sequences, reason: str) -> None:
    if bad.any():
        row, channel = np.argwhere(bad)[0]
        raise ValueError(f"{rows[row, channel]:.10g} at {data._locate(row, channel)} {reason}.")


def weighted_mean(rows: Rows, weights: Float[np.ndarray, "N K"]) -> Float[np.ndarray, "K D"]:
    """Skipping what is missing. A channel that is missing throughout gets 0."""
    return weights.T @ np.nan_to_num(rows) / np.maximum(weights.T @ ~np.isnan(rows), 1e-300)


def spread_of(rows: Rows) -> Spread:
    """The floor is a thousandth of the smaller of the sd and the usual change between steps.

    The sd alone would be too coarse for narrow states that lie far apart.
    """
    columns = []
    for column in rows.T:
        seen = column[~np.isnan(column)]
        sd = seen.std() if np.ptp(seen) else abs(seen[0]) or 1.0
        changes = np.abs(np.diff(seen))
        changes = changes[changes > 0]
        usual = np.median(changes[:: len(changes) // 10_000 + 1]) if len(changes) else sd
        columns.append((seen.mean(), sd, 1e-3 * min(sd, usual)))
    return Spread(*np.transpose(columns))
