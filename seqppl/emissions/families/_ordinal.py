"""Ordered categories."""

import math
from collections.abc import Hashable
from contextlib import suppress
from numbers import Real
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.data._values import recode
from seqppl.emissions._family import shown_family
from seqppl.emissions._reading import Encoded, Source, array_module, read_once
from seqppl.emissions._symbols import traced_codes
from seqppl.emissions._tails import log_complement, log_mass
from seqppl.emissions.families._incomplete import normal_tails
from seqppl.emissions.families._located import LOG_ROOT_TWO_PI
from seqppl.emissions.families._symbolic import Symbolic, codes_in
from seqppl.parameters._declaration import Parameter, Values, host_only, parameter
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._given import distinct_names, require_shape, spread_to
from seqppl.parameters._paths import replace
from seqppl.runtime._arguments import listing, one_of, plain

_NOISE_SD = {"logit": 1.8, "probit": 1.0}
_MOST_LEVELS = 1000
_WIDEST = 8  # In sds of the noise. A level beyond such a gap is very rare, but still possible.
_NARROW = 3e-3  # Between cutpoints as close as this, a difference of probabilities loses digits.


class Ordinal(Symbolic):
    """One of several ordered `levels` per step, by a cumulative "logit" or "probit" `link`.

    A state's `location` plus noise falls between two `cutpoints`, which all the states share. The
    first cutpoint is 0, and `gaps` holds the distance from each to the next. So P(level <= v) is
    the link's cdf at `cutpoints[v] - location`.

    `levels` runs from lowest to highest. A fit takes them from an ordered pandas categorical, or
    sorts numbers. Other text has no order of its own, and needs `levels`.

    >>> Ordinal([-1, 2], gaps=[1.5, 1], levels=["none", "mild", "bad", "severe"]).cutpoints.tolist()
    [0.0, 1.5, 2.5]
    """

    location: Float[Array, " K"] = parameter(constraints.real, "state")
    gaps: Float[Array, "K V-2"] = parameter(constraints.nonnegative, "state", "level")
    levels: tuple[Hashable, ...] | None = host_only()
    link: str = eqx.field(static=True, default="logit", kw_only=True)

    is_location: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of("link", self.link, tuple(_NOISE_SD))
        if self.levels is not None:
            self.levels = _checked_levels(distinct_names("levels", self.levels))

    def __repr__(self) -> str:
        link = None if self.link == "logit" else self.link
        return shown_family(self, levels=self.levels and list(self.levels), link=link)

    @property
    def cutpoints(self) -> Float[Any, " V-1"] | None:
        """The bounds between the levels, of which the first is 0."""
        if self.gaps is None:
            return None
        xp = array_module(self.gaps)
        return xp.append(
            0, xp.atleast_2d(self.gaps).reshape(-1, self._num_symbols() - 2)[0].cumsum()
        )

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """If the data lacks the lowest or highest levels, the gaps towards them are bounded."""
        declared = super().declarations(data)
        gaps, last = declared["gaps"]._replace(tied=1), self._num_symbols() - 1
        if data is not None and len(seen := (source := read_once(self, data)).rows[source.seen]):
            inner, bottom, top = np.arange(1, last), seen.min(), seen.max()
            endless = (inner <= bottom) & (bottom > 0) | (inner >= top) & (top < last)
            if endless.any():
                most = _NOISE_SD[self.link] * np.where(endless, _WIDEST, 100 * _WIDEST)
                gaps = gaps._replace(constraint=constraints.interval(PSEUDOCOUNT / len(seen), most))
        return declared | {"gaps": gaps}

    def _num_symbols(self) -> int:
        if getattr(self.gaps, "ndim", 0):
            return self.gaps.shape[-1] + 2
        return len(self.levels or range(3))

    def _own_log_probs(self) -> Float[Array, "K V"]:
        gaps = jnp.atleast_2d(self.gaps)
        cuts = jnp.pad(gaps.cumsum(1), ((0, 0), (1, 0))) - self.location.reshape(-1, 1)
        if self.link == "logit":
            lower, upper = jax.nn.log_sigmoid(cuts), jax.nn.log_sigmoid(-cuts)
            inner = lower[:, 1:] + upper[:, :-1] + log_complement(-gaps)
        else:
            lower, upper = normal_tails(cuts)
            inner, _ = log_mass((lower[:, :-1], upper[:, :-1]), (lower[:, 1:], upper[:, 1:]))
            midpoint = safe_log(gaps) - (cuts[:, 1:] - gaps / 2) ** 2 / 2 - LOG_ROOT_TWO_PI
            inner = jnp.where(gaps < _NARROW, midpoint, inner)
        return jnp.concatenate([lower[:, :1], inner, upper[:, -1:]], 1)

    # Reading data.

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        """Each gap is the width of one level, between the lowest and the highest."""
        levels = self.levels or tuple(range(self._num_symbols()))
        return {"symbol": levels, "level": levels[1:-1]}

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        location: Any = self.location
        gaps = self.gaps
        if location is not None:
            location = spread_to("emission.location", location, (states,))
        if gaps is not None:
            shape = states, len(self.axis_names()["level"])
            require_shape("emission.gaps", gaps, shape[1:], shape, ())
            gaps = gaps + np.zeros(shape, gaps.dtype)
        return replace(self, location=location, gaps=gaps)

    def adapted_to(self, states: int, data: Sequences) -> Self:
        named = replace(self, levels=self._levels_for(data))
        return super(Ordinal, named).adapted_to(states, data)

    def _levels_for(self, data: Sequences) -> tuple[Hashable, ...]:
        if self.levels is not None:
            return self.levels
        found, ordered = codes_in(data)[1], data.levels(0)
        if ordered and set(found) <= set(ordered):
            levels = _checked_levels(ordered)
        elif self.gaps is not None and all(isinstance(x, Real) for x in found):
            levels = self.axis_names()["symbol"]
        else:
            levels = _checked_levels(_in_numerical_order(found))
        if self.gaps is not None and len(levels) != self._num_symbols():
            raise ValueError(
                f"emission.gaps is for {self._num_symbols()} levels, but the data has "
                f"{len(levels)}: {listing(levels)}."
            )
        return levels

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self._levels_for(data)

    def read(self, data: Source) -> Encoded:
        if isinstance(data, Arrays):
            y = super().read(data).values
            return Encoded(traced_codes(y, self.axis_names()["symbol"], False))
        codes = recode(*codes_in(data), levels := self._levels_for(data))
        for row in np.flatnonzero(codes == -2)[:1]:
            raise ValueError(
                f"{plain(data.cells()[row, 0])!r} at {data.locate(row)} is not one of the levels: "
                f"{listing(levels)}. List them all with Ordinal(levels=...)."
            )
        return Encoded(np.where(codes < 0, np.nan, codes)[:, None])

    # Starting values. They take the levels to be equally wide.

    def _first_gap(self) -> float:
        return _NOISE_SD[self.link] * min(1, 4 / self._num_symbols())

    def response_values(self, data: Sequences, index: Any) -> Float[np.ndarray, "*n 1"]:
        """The middle of each level."""
        return (read_once(self, data).rows[index] - 0.5) * self._first_gap()

    def guess(self, mean: np.ndarray, sd: np.ndarray) -> Values:
        gaps = np.full((*mean.shape, self._num_symbols() - 2), self._first_gap())
        return {"location": mean, "gaps": gaps}


def _in_numerical_order(found: tuple[Any, ...]) -> tuple[Hashable, ...]:
    """Text has an order only if it spells different numbers."""
    with suppress(TypeError, ValueError):
        if len({float(x) for x in found if math.isfinite(float(x))}) == len(found):
            return tuple(sorted(found, key=float))
    raise ValueError(
        f"The order of {listing(found)} is not known. List them from lowest to highest "
        "with Ordinal(levels=...), or make the column an ordered pandas categorical."
    )


def _checked_levels(levels: tuple[Hashable, ...]) -> tuple[Hashable, ...]:
    if not 3 <= len(levels) <= _MOST_LEVELS:
        raise ValueError(
            f"Ordinal needs from 3 to {_MOST_LEVELS:,} levels, got [{listing(levels)}]. Give "
            "levels if the data lacks some, or use Categorical or Bernoulli for two."
        )
    return levels
