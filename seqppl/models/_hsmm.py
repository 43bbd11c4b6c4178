"""The hidden semi-Markov model, as a chain of substates that count how long a state has lasted."""

from collections.abc import Hashable
from functools import cache
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import Distribution

from seqppl._arguments import listing, whole_number, within_memory
from seqppl.chain._lanes import merged
from seqppl.chain._numerics import or_zero, safe_log
from seqppl.data._sequences import Sequences
from seqppl.models._emissions._base import Emission
from seqppl.models._emissions._categorical import Categorical
from seqppl.models._emissions._counts import Trials
from seqppl.models._emissions._family import Family
from seqppl.models._hmm import HMM
from seqppl.models._parameters import (
    Parameter,
    Scales,
    Values,
    bare,
    prefixed,
    replace,
    require_ties,
    static,
    values_of,
    with_own_axes,
    with_values,
)

_REACH = 16  # A family's probabilities are summed up to this many times `longest`.
_MUCH = 0.05


class HSMM(HMM):
    """An HMM whose states last as long as `duration` says, and then move to another.

    `duration` is a family of counts, such as `Poisson()` or `NegativeBinomial()`, for the number
    of steps after a state's first. A `Categorical` gives each length from 1 its own probability.
    Lengths up to `longest` are exact; beyond it they fall off geometrically, with the right mean.
    Time and memory grow with the square of `longest` times the states.

    `transition` has 0 on its diagonal, or 1 for a state that is never left. The first state
    begins at the first observation, and the last may outlast the sequence.

    >>> from seqppl.emissions import Categorical, Gaussian
    >>> model = HSMM(2, Gaussian([0, 5], 1), Categorical([[0, 1, 0], [0, 0, 1]]), initial=[1, 0])
    >>> model.simulate(8).labels[0].tolist()
    [0, 0, 1, 1, 1, 0, 0, 1]
    """

    duration: Family = eqx.field(kw_only=True)
    longest: int = static()

    def __init__(
        self,
        states: Any,
        emission: Emission,
        duration: Family,
        *,
        longest: int | None = None,
        initial: Any = None,
        transition: Any = None,
        allowed: Any = None,
    ) -> None:
        if (
            not isinstance(duration, Family)
            or not duration._discrete()
            or isinstance(getattr(duration, "family", duration), Trials)
        ):
            raise TypeError(
                "duration must be a family of counts, such as Poisson() or NegativeBinomial(), "
                f"got {duration!r}."
            )
        if isinstance(initial, str):
            raise ValueError(
                "An HSMM's first state begins at the first step. Give initial as probabilities."
            )
        super().__init__(states, emission, initial=initial, transition=transition, allowed=allowed)
        count, possible = len(self._states), self._possible()
        moves = possible if self.transition is None else np.asarray(self.transition) > 0
        for k in np.flatnonzero(np.diag(moves) & (moves.sum(1) > 1))[:1]:
            raise ValueError(
                f"transition[{k}, {k}] must be 0, since duration says how long a state stays."
            )
        if self.transition is None and (possible.sum(1) == 1).all():
            self.transition = possible.astype(float)
        own = getattr(duration, "probs", None) if isinstance(duration, Categorical) else None
        default = 40 if own is None else own.shape[-1]
        self.longest = whole_number("longest", default if longest is None else longest)
        within_memory(f"longest={self.longest:,}", 64 * (count * self.longest) ** 2)
        self.duration = duration._sized(count, 1)
        if isinstance(duration, Categorical):
            lengths = range(1, 1 + (self.longest if own is None else default))
            if duration.symbols not in (None, tuple(lengths)):
                raise ValueError(f"The symbols of a duration are the lengths 1 to {len(lengths)}.")
            self.duration = replace(self.duration, symbols=tuple(lengths))
        require_ties(self.duration)

    def _arguments(self) -> Values:
        return {"duration": self.duration, "longest": self.longest} | super()._arguments()

    def _declared(self, path: str, declared: Parameter) -> Parameter:
        return with_own_axes("duration", declared) if path.startswith("duration.") else declared

    # Compiled.

    def _depth(self) -> int:
        return self.longest

    def _hazards(self) -> tuple[Float[Array, "K L"], Float[Array, "K L"]]:
        """At each age, the log-probabilities of staying and of leaving."""
        size = self.longest
        if isinstance(self.duration, Categorical):
            log_pmf = safe_log(jnp.pad(self.duration.probs, ((0, 0), (0, size + 1))))
        else:
            counts = jnp.arange(_REACH * max(size, 64), dtype=self.transition.dtype)
            wide = jax.tree.map(lambda x: x.reshape(-1, 1), self.duration)
            log_pmf = wide._log_prob(counts)
        ages = np.arange(log_pmf.shape[1])
        # Row a holds the mass from age a on, and the last row each later age times its distance.
        shares = np.vstack([ages >= np.arange(size + 1)[:, None], (ages - size + 1).clip(0)])
        sums = _log_sums(log_pmf, shares.astype(log_pmf.dtype))
        alive, excess = sums[:, :size], sums[:, -1:]
        stay = jnp.concatenate([sums[:, 1:size], excess], 1)
        leave = jnp.concatenate([log_pmf[:, : size - 1], alive[:, -1:]], 1)
        reached = alive > -jnp.inf
        total = _log_sums(jnp.stack([stay, leave], -1), np.ones((1, 2), log_pmf.dtype))[..., 0]
        stay, leave = stay - or_zero(total), jnp.where(reached, leave - or_zero(total), 0)
        lasting = (jnp.diag(self.transition) > 0)[:, None]
        return jnp.where(lasting, 0, stay), jnp.where(lasting, -jnp.inf, leave)

    def _moves(self, inputs: Any = None) -> tuple[Array, Array, Array | None]:
        (start, edge, _), (stay, leave) = super()._moves(), self._hazards()
        state, age = np.divmod(np.arange(len(start) * self.longest), self.longest)
        older = (state[:, None] == state) & (np.minimum(age + 1, self.longest - 1)[:, None] == age)
        entered = jnp.where(age == 0, leave.reshape(-1, 1) + edge[state][:, state], -jnp.inf)
        return (
            jnp.where(age == 0, start[state], -jnp.inf),
            jnp.where(older, stay.reshape(-1, 1), entered),
            None,
        )

    def _estimate(self, path: str, statistics: Values, old: Self) -> Array:
        if path == "initial":
            return merged(statistics[path], self.longest, 0)
        if path == "transition":
            return merged(statistics[path][:, :: self.longest], self.longest, 0)
        return super()._estimate(path, statistics, old)

    # On the host.

    def _possible(self) -> np.ndarray:
        """A state may stay only if it has nowhere to go."""
        allowed = super()._possible()
        leaving = allowed & ~np.eye(len(allowed), dtype=bool)
        return leaving | np.diag(~leaving.any(1))

    def _has_estimate(self, path: str, free: np.ndarray) -> bool:
        return not path.startswith("duration.") and super()._has_estimate(path, free)

    def _ages(self) -> Sequences:
        """Every length that the model tells apart, as the data of `duration`."""
        symbols = self.duration._symbols()
        return _counting(*((1, len(symbols[0])) if symbols else (0, max(self.longest, 2))))

    def _start(self, data: Sequences, attempt: int, rng: np.random.Generator) -> Self:
        """Durations start from the runs that an HMM with the same emission finds."""
        start, given = super()._start(data, attempt, rng), values_of(self.duration)
        if all(value is not None for value in given.values()):
            return start
        count, ages = len(self._states), self._ages()
        moves = 0.9 * np.eye(count) + 0.1 / count
        plain = HMM(
            self._states, start.emission, initial=np.full(count, 1 / count), transition=moves
        )
        path = plain.infer(data, clamp=True)._mixture.best_path()
        begins = np.flatnonzero((data._layout.step == 0) | (path != np.roll(path, 1)))
        size = ages._layout.size
        lengths, weights = np.diff(begins, append=len(path)), np.full((size, count), 1 / size)
        # Every other start gives a run its length as its weight, so that blips count for little.
        np.add.at(weights, (np.minimum(lengths, size) - 1, path[begins]), lengths ** (attempt % 2))
        guess = self.duration._start(ages, np.arange(size), weights, rng)
        return with_values(
            start, prefixed("duration", {k: guess[k] for k in given if given[k] is None})
        )

    def _idle(self) -> dict[str, np.ndarray]:
        """A state that is never left has no duration."""
        lasting, tied = np.diag(self.transition) > 0, self.duration.tied
        own = {
            k: np.broadcast_to(lasting, x.T.shape).T
            for k, x in values_of(self.duration).items()
            if k not in tied
        }
        return super()._idle() | prefixed("duration", own)

    def _scales(self, data: Sequences) -> Scales:
        return (
            super()._scales(data).including(self.duration._scales(self._ages()).under("duration"))
        )

    def _default_priors(self, data: Sequences) -> dict[str, Distribution]:
        own = self.duration._default_priors(self._ages())
        return super()._default_priors(data) | prefixed("duration", own)

    def _notes(self) -> list[str]:
        stay = np.asarray(_hazards(bare(self))[0], float)
        beyond = np.where(np.diag(self.transition) > 0, 0, np.exp(stay.sum(1)))
        return [
            f"State {listing([self._states[k]])} outlasts longest={self.longest} in "
            f"{beyond[k]:.0%} of its visits, and its duration is geometric from there on. "
            "Raise longest."
            for k in np.flatnonzero(beyond > _MUCH)
        ]

    def _axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return super()._axis_names() | prefixed("duration", self.duration._axis_names())

    def _describe(self) -> str:
        return f"{super()._describe()}, {self.duration._describe()} durations"


_hazards = jax.jit(HSMM._hazards)


@cache
def _counting(first: int, count: int) -> Sequences:
    return Sequences(first + np.arange(count))


def _log_sums(logs: Float[Array, "*K n"], shares: Float[np.ndarray, "m n"]) -> Float[Array, "*K m"]:
    """log(shares @ exp(logs)), with each sum on its own scale, and finite gradients at -inf."""
    terms = jnp.where(shares > 0, logs[..., None, :], -jnp.inf)
    peak = or_zero(jax.lax.stop_gradient(terms).max(-1))
    return peak + safe_log((shares * jnp.exp(terms - peak[..., None])).sum(-1))
