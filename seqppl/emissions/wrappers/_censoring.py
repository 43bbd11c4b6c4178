"""What `Censored` does on the host: check its arguments, and read the bounds of each value."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.emissions._fields import example_distribution, is_joint
from seqppl.emissions._reading import Rows, refuse
from seqppl.emissions._steps import handles_missing
from seqppl.emissions.wrappers._mixture import Mixture
from seqppl.emissions.wrappers._wrapper import Composite, Wrapper
from seqppl.parameters._given import checked
from seqppl.parameters._overrides import is_overridden

Limit = tuple[float, ...] | str | None
"""A number for all channels or for each, or the name of the input that holds each step's."""

FLAGS = {"left": (1, None), "right": (None, 1), "signed": (-1, 1)}
"""The flag of a value whose truth lies below it, and that of one whose truth lies above."""

_GOLDEN = (5**0.5 - 1) / 2  # Its multiples spread evenly over the unit interval.


def layers(emission: Emission) -> list[Any]:
    """The emission, the family that it is built on, and so on."""
    return [emission, *(layers(emission.family) if isinstance(emission, Wrapper) else [])]


def require_cdf(emission: Any) -> None:
    if not isinstance(emission, Emission):
        raise TypeError(f"family must be a family such as Gamma(), got {emission!r}.")
    if reason := _why_not(emission):
        raise TypeError(f"{type(emission).__name__} cannot be censored, since {reason}.")


def _why_not(emission: Emission) -> str | None:
    if emission.num_lags() or emission.num_state_lags():
        return "it builds on earlier steps"
    base = layers(emission)[-1]
    if isinstance(base, Composite) or emission.auxiliary_channels():
        return "it is of several columns. Put a Censored within a PerColumn"
    if base.channel_symbols() or base.state_symbols() or base.circular_channels():
        return "its values are not numbers on a line"
    if is_overridden(base, "cdf", "log_tails"):
        return None
    no_cdf = "it has no formula for its cdf. Give it a method cdf(y, inputs)"
    if not isinstance(base, Family) or is_overridden(base, "log_prob"):
        return no_cdf
    if is_joint(base):
        return "its channels are not independent"
    if is_overridden(base, "distribution"):
        try:
            jax.eval_shape(lambda: example_distribution(base).cdf(np.ones(2)))
        except NotImplementedError:
            return no_cdf
    return None


def require_independent(emission: Emission) -> None:
    """Each of several channels is censored by itself, which needs them to be independent."""
    *wrappers, base = layers(emission)
    separate = isinstance(base, Family) and handles_missing(base)
    if not separate or any(isinstance(x, Mixture) for x in wrappers):
        raise ValueError(
            f"A censored {emission.describe()} takes one channel. For several, give each its own "
            "within a PerColumn."
        )


def checked_limit(name: str, limit: Any) -> Limit:
    if limit is None or isinstance(limit, str):
        return limit
    if not isinstance(values := checked(name, limit), np.ndarray) or values.ndim > 1:
        raise TypeError(f"{name} must be a number, one for each channel, or the name of an input.")
    return tuple(values.ravel().tolist())


def at_limit(rows: Rows, limit: np.ndarray) -> Rows:
    """A limit such as 0.1 that was stored in float32 is that limit, though it now lies above it."""
    rounded = limit.astype(np.float32).astype(float)
    return np.where((rows == rounded) & (rounded % 1 > 0), limit, rows)


def check_columns(rows: Rows, flag: str | None, discrete: bool, data: Sequences) -> None:
    """`rows` has the two columns of a value and its flag or, without `flag`, of two bounds."""
    first, second = rows.T
    if flag is None:
        reason = "cannot be a bound on that side. An open side is empty, or infinite"
        refuse(np.column_stack([first == np.inf, second == -np.inf]), rows, data, reason)
        reason = "is above the upper bound beside it. The lower bound's column comes first"
        refuse((first > second)[:, None], rows, data, reason)
        empty = discrete & (first < second) & (np.ceil(first) > np.floor(second))
        refuse(empty[:, None], rows, data, "begins an interval that holds no count")
        return
    allowed = sorted({0, *filter(None, FLAGS[flag])})
    reason = f"is not one of the flags {allowed}. The flag's column comes after the value's"
    wrong = ~np.isin(second, allowed) & ~(np.isnan(first) & np.isnan(second))
    refuse(np.column_stack([np.zeros_like(wrong), wrong]), rows, data, reason)
    refuse(np.isinf(rows), rows, data, "is infinite. A missing value is NaN")


def stand_ins(emission: Emission, low: Rows, high: Rows) -> Rows:
    """Each exact value, and a plausible one between the bounds of each censored value.

    They give the family its scales, starting values and priors, and never enter a likelihood.
    Bounds that lie outside the support stay as they are, so that the family refuses them.
    """
    base = layers(emission)[-1]
    least, most = _support(base)
    a, b = np.maximum(low, least), np.minimum(high, most)
    a, b = (np.ceil(a), np.floor(b)) if emission.is_discrete() else (a, b)
    a, b = (np.where(np.isfinite(x), x, np.nan) for x in (a, b))
    share = 0.1 + 0.8 * (_GOLDEN * np.arange(len(low)) % 1)[:, None]
    beyond = share * _sds(np.where(np.isnan(a), b, a))
    points = np.where(
        np.isnan(a), b - beyond, np.where(np.isnan(b), a + beyond, a + share * (b - a))
    )
    if emission.is_discrete():
        points = a if hasattr(base, "trials") else np.round(points)
    points = np.where(high < least, high, np.where(low > most, low, points))
    return np.where(low == high, low, np.where((low <= least) & (high >= most), np.nan, points))


def _sds(rows: Rows) -> Float[np.ndarray, " D"]:
    seen = [column[~np.isnan(column)] for column in rows.T]
    return np.array([(x.std() if len(x) else 0) or 1 for x in seen])


def _support(base: Emission) -> tuple[float, float]:
    """The least and the greatest value, as far as they hold whatever the parameters."""
    if not isinstance(base, Family):
        return 0 if base.is_discrete() else -np.inf, np.inf
    distribution = example_distribution(base)
    if constraints.is_dependent(type(distribution).support):
        return 0 if base.is_discrete() else -np.inf, np.inf
    support = distribution.support
    return getattr(support, "lower_bound", -np.inf), getattr(support, "upper_bound", np.inf)
