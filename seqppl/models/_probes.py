"""Find out how a `chain` of the user's own treats padding and missing values, by trying it."""

from functools import partial, reduce
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, PyTree

from seqppl.data._arrays import Arrays
from seqppl.data._buckets import Buckets
from seqppl.models._unpacked import over_sequences, scores_of
from seqppl.parameters._paths import values_of, with_values

Flag = Bool[Array, ""]

_TOLERANCE = 1e-3

PADDING = (
    "{}.chain changes when a sequence is padded, as it would if it read later steps or "
    "len(observations). Let it take a further argument, length, and ignore the steps from there on."
)
MISSING = (
    "{}.chain does not allow for missing values: it gives NaN at other steps or where only some "
    "channels are missing, or it reads NaN as a number. Replace NaN by a harmless number with "
    "jnp.where, and then give its terms 0."
)
GRADIENT = (
    "{}.chain has a gradient of NaN where values are missing, so it cannot be fitted to this data. "
    "Replace NaN by a harmless number with jnp.where before using it, and not only afterwards."
)


class Missing(NamedTuple):
    """`can_fill`: any value at a missing step gives the same chain, but for that step's node."""

    can_fill: Flag
    mishandled: Flag


def ignores_padding(model: Any, buckets: Buckets, fill: Any) -> Flag:
    model, buckets = jax.lax.stop_gradient((_generic(model), buckets))

    def of_sequence(arrays: Arrays) -> Flag:
        return _same(*(scores_of(model, arrays, fill, disturbed=x) for x in (False, True)))

    return _all(over_sequences(of_sequence, buckets))


def treatment_of_missing(model: Any, buckets: Buckets) -> Missing:
    model, buckets = jax.lax.stop_gradient((_generic(model), buckets))
    each = over_sequences(partial(_treatment, model), buckets)
    return Missing(_all([x.can_fill for x in each]), ~_all([~x.mishandled for x in each]))


def has_gradient(model: Any, buckets: Buckets) -> Flag:
    """Whether NaN in the observations leaves the gradient as finite as a number would."""

    def total(values: dict[str, Array], missing_as: Array) -> Array:
        own = partial(scores_of, with_values(model, values), fill=False, missing_as=missing_as)
        leaves = jax.tree.leaves(over_sequences(own, buckets))
        return sum(jnp.where(jnp.isfinite(x), x, 0).sum() for x in leaves)  # type: ignore[return-value]

    both = jax.lax.map(partial(jax.grad(total), values_of(model)), jnp.array([jnp.nan, 1]))
    return _all([~jnp.isnan(x[0]) | jnp.isnan(x[1]) for x in both.values()])


def _treatment(model: Any, arrays: Arrays) -> Missing:
    absent = jnp.isnan(arrays.observations) & arrays.real[:, None]  # type: ignore[arg-type]
    some, whole = absent.any(1)[:, None], absent.all(1)[:, None]
    # Every comparison is false for NaN, which so acts as the lowest or the highest value would.
    seen = jnp.where(arrays.real[:, None], arrays.observations, jnp.nan)  # type: ignore[arg-type]
    ends = (jnp.nan_to_num(end(seen, 0), nan=1) for end in (jnp.nanmin, jnp.nanmax))
    stand_ins = jnp.stack(jnp.broadcast_arrays(jnp.nan, 0, 1, *ends))
    tried = jax.vmap(partial(scores_of, model, arrays, False))(stand_ins)
    raw, zero, one, *others = (jax.tree.map(lambda x, i=i: x[i], tried) for i in range(5))
    # A NumPyro distribution that validates its values gives -inf for NaN.
    lost = some & ~jnp.isfinite(raw.node).any(1, keepdims=True)
    raw = raw._replace(node=jnp.where(whole & lost, 0, jnp.where(lost, jnp.nan, raw.node)))
    filled = (x._replace(node=jnp.where(whole, 0, x.node)) for x in (one, *others))
    can_fill = _all([_same(raw, x) for x in filled])
    spoiled = jax.tree.map(lambda x, y: jnp.isnan(x) & jnp.isfinite(y), raw, one)
    as_number = ~_all([~_same(raw.node, x.node) for x in (zero, one, *others)])
    as_number &= ~_all([_same(some * one.node, some * x.node) for x in (zero, *others)])
    fine = _all(jax.tree.map(jnp.logical_not, spoiled)) & ~(whole & lost).any() & ~as_number
    return Missing(can_fill, ~can_fill & ~fine)


def _generic(model: Any) -> Any:
    """With values at which nothing cancels by chance, as terms do when their weights start at 0."""
    rng = np.random.default_rng(0)
    values = {
        path: jnp.where(x == 0, 0.1, x) * rng.uniform(0.9, 1, x.shape).astype(x.dtype)
        for path, x in values_of(model).items()
    }
    return with_values(model, values)


def _same(one: PyTree, other: PyTree) -> Flag:
    close = partial(jnp.isclose, rtol=_TOLERANCE, atol=_TOLERANCE, equal_nan=True)
    return _all(jax.tree.map(close, one, other))


def _all(flags: PyTree) -> Flag:
    return reduce(jnp.logical_and, (x.all() for x in jax.tree.leaves(flags)), jnp.array(True))
