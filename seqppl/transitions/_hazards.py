"""A family of durations as hazards by age, and how many ages it takes to follow that family."""

from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqppl.chain._numerics import or_zero, safe_log
from seqppl.data._packing import round_up
from seqppl.emissions import Categorical
from seqppl.emissions._family import Family
from seqppl.emissions._quadrature import thinned_counts
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._compiled import compiled
from seqppl.transitions._successors import MOST_STATES

FEWEST_AGES = 64
NOTICEABLE = 0.02
"""The `tail_error` that draws a warning."""


def hazards(duration: Family, longest: int) -> tuple[Float[Array, "K L"], Float[Array, "K L"]]:
    """At each age, the log-probabilities of staying and of leaving.

    The last age stands for all later ones, and stays as long on average as they do.
    """
    log_pmf = _log_pmf(duration, _reach(duration, longest))
    young, old = log_pmf[:, : longest - 1], log_pmf[:, longest - 1 :]
    distance = np.arange(old.shape[1])
    tail, excess = jnp.split(_log_sums(old, np.stack([distance >= 0, distance])), 2, 1)
    return _by_age(young, tail, excess)


def step_hazards(duration: Family, longest: int) -> tuple[Float[Array, "K L"], Float[Array, "K L"]]:
    """The same, cheaply enough for every step: the tail is summed over only some of its ages.

    A tail that is large enough for the error in that sum to show is what the younger ages leave.
    """
    distance, weights = thinned_counts(_reach(duration, longest))
    log_pmf = _log_pmf_at(duration, step_ages(duration, longest))
    young, old = log_pmf[:, : longest - 1], log_pmf[:, longest - 1 :]
    tail, excess = jnp.split(_log_sums(old, np.stack([weights, weights * distance])), 2, 1)
    rest = 1 - jnp.exp(young).sum(1, keepdims=True)
    large = rest > jnp.finfo(rest.dtype).eps ** (1 / 3)
    left = jnp.where(large, jnp.log(jnp.where(large, rest, 1)), tail)
    return _by_age(young, left, left + (excess - or_zero(tail)))


def step_ages(duration: Family, longest: int) -> Float[np.ndarray, " n"]:
    """The ages at which `step_hazards` needs the family's probabilities."""
    distance, _ = thinned_counts(_reach(duration, longest))
    return np.append(np.arange(longest - 1), longest - 1 + distance)


def _by_age(
    young: Float[Array, "K L-1"], tail: Float[Array, "K 1"], excess: Float[Array, "K 1"]
) -> tuple[Float[Array, "K L"], Float[Array, "K L"]]:
    """From the logs of each young age's probability, the others' total, and their further steps."""
    leave = jnp.concatenate([young, tail], 1)
    beyond = jnp.full_like(tail[:, 0], -jnp.inf)
    alive = jax.lax.scan(_with_earlier_age, beyond, leave.T, reverse=True)[1].T
    stay = jnp.concatenate([alive[:, 1:], excess], 1)
    total = or_zero(_log_add(stay, leave))
    return stay - total, jnp.where(alive > -jnp.inf, leave - total, 0)


def tail_error(duration: Family, longest: int) -> Float[np.ndarray, " K"]:
    """The total variation distance from each state's durations to those that its hazards give."""
    reach = _reach(duration, longest)
    with jax.core.eval_context():
        pmf = np.exp(np.asarray(_compiled_log_pmf(compiled_form(duration), round_up(reach)), float))
    if isinstance(duration, Categorical):  # The median of some draws need not sum to 1.
        pmf /= pmf.sum(1, keepdims=True)
    old = pmf[:, longest - 1 : reach]
    distance, tail = np.arange(old.shape[1]), old.sum(1, keepdims=True)
    mean = (old * distance).sum(1, keepdims=True) / tail.clip(1e-300)
    geometric = tail / (1 + mean) * (mean / (1 + mean)) ** distance
    return 1 - pmf[:, : longest - 1].sum(1) - np.minimum(old, geometric).sum(1)


def enough_ages(
    duration: Family, least: int, tolerance: float, states: Bool[np.ndarray, " K"]
) -> int | None:
    """The first `longest`, from `least` on, that follows the durations of the marked `states`."""
    for longest in lengths_to_try(len(states), least):
        if (tail_error(duration, longest)[states] <= tolerance).all():
            return longest
    return None


def lengths_to_try(states: int, least: int = FEWEST_AGES) -> Iterator[int]:
    """Values of `longest` up to the limit: few enough that models often share compiled code."""
    most = MOST_STATES // states
    while least < most:
        yield least
        least = round_up(least + 1, 2)
    yield max(most, FEWEST_AGES)


def too_long(states: int, sojourns: str) -> ValueError:
    return ValueError(
        f"{sojourns} are too long for an HSMM of {states:,} states, which can count "
        f"{MOST_STATES // states:,} steps of a sojourn. Use coarser steps or an HMM, or give a "
        "family of counts and longest, to accept geometric durations beyond it."
    )


def _reach(duration: Family, longest: int) -> int:
    """The number of ages whose probabilities are summed."""
    if isinstance(duration, Categorical):
        return max(duration.probs.shape[1], longest)
    return 16 * max(longest, 64)


def _log_pmf(duration: Family, ages: int) -> Float[Array, "K ages"]:
    if isinstance(duration, Categorical):
        spare = (0, 0), (0, ages - duration.probs.shape[1])
        return jnp.pad(duration.log_table(), spare, constant_values=-jnp.inf)
    return _log_pmf_at(duration, jnp.arange(ages, dtype=float))


def _log_pmf_at(duration: Family, ages: Float[Any, " n"]) -> Float[Array, "K n"]:
    return jax.vmap(duration.log_prob, (0, None), 1)(jnp.asarray(ages, float)[:, None], None)


_compiled_log_pmf = compiled(_log_pmf, static_argnums=1)


def _with_earlier_age(alive: Float[Array, " K"], leave: Float[Array, " K"]) -> tuple[Array, Array]:
    """The log-probability of reaching an age, from those of the next age and of leaving before."""
    alive = _log_add(alive, leave)
    return alive, alive


def _log_add(one: Array, other: Array) -> Array:
    """`logaddexp`, with finite gradients at -inf."""
    peak = or_zero(jax.lax.stop_gradient(jnp.maximum(one, other)))
    return peak + safe_log(jnp.exp(one - peak) + jnp.exp(other - peak))


def _log_sums(logs: Float[Array, "*K n"], shares: np.ndarray) -> Float[Array, "*K m"]:
    """log(shares @ exp(logs)), with each sum on its own scale, and finite gradients at -inf."""
    terms = jnp.where(shares > 0, logs[..., None, :], -jnp.inf)
    peak = or_zero(jax.lax.stop_gradient(terms).max(-1))
    return peak + safe_log((shares.astype(logs.dtype) * jnp.exp(terms - peak[..., None])).sum(-1))
