"""Floors under the probabilities and rates of a point fit, so that nothing becomes impossible.

The likelihood is highest with a probability of 0 for whatever the data happens to lack, such as a
start in the other state. Each floor is so low that a parameter's floors together cost the
log-likelihood at most `PSEUDOCOUNT`. A zero that the user gave is not free, and has no floor.
"""

import math
from collections.abc import Mapping
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.parameters._blocks import Entries, Rows, untied
from seqppl.parameters._declaration import Parameter
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import Space

PSEUDOCOUNT = 2e-4
_LEAST = 1e-30  # With room above the smallest number of float32.


class FlooredRows(Rows):
    """Each free entry has its floor, and a share of the mass that the floors leave."""

    floor: Float[Array, "*shape"]

    def _natural(self, raw: Array) -> tuple[Array, Array]:
        value, log_share = super()._natural(raw)
        taken = self.floor.sum(-1, keepdims=True) * jnp.exp(log_share)
        return self.floor + value - taken, log_share

    def _raw(self, value: Array) -> Array:
        return super()._raw(value - self.floor)

    def _best(self, estimate: Array) -> Array:
        best = super()._best(estimate)
        lift = jnp.maximum(self.floor - best, 0)
        spare = jnp.where(lift > 0, 0, best)
        taken = spare * (lift.sum(-1, keepdims=True) / spare.sum(-1, keepdims=True))
        return best + lift - taken


class Intercepts(FlooredRows):
    """Probabilities at one value of the inputs, which may rightly lie far below the usual floor.

    So that floor is `soft`: below it, an entry counts as seen twice `PSEUDOCOUNT` times. This
    holds up an event that the data lacks, and gives way to one that steep weights explain.
    """

    soft: Float[Array, "*shape"]

    def log_prior(self, value: Array) -> Float[Array, ""]:
        safe = jnp.where(self.soft > 0, value, 1)
        depth = jnp.log(safe + self.soft) - jnp.log(safe)
        return super().log_prior(value) - 2 * PSEUDOCOUNT * depth.sum()


def occasions(data: Sequences) -> Float[np.ndarray, "2 2"]:
    """The sequences and the steps, each counted once and then by its weight."""
    weights = np.ones(len(data)) if data._weights is None else np.asarray(data._weights, float)
    lengths = data.layout.lengths
    return np.array([lengths > 0, lengths], float) @ np.column_stack([weights > 0, weights])


def floored(
    space: Space,
    declared: Mapping[str, Parameter],
    counts: Float[np.ndarray, "2 2"],
) -> Space:
    """`counts` are the data's `occasions`. A probability's declared floor is the smallest that one
    step can show, such as one in the number of trials."""
    (sequences, steps), blocks = counts.max(1), []
    regressed = {own.basis.probabilities for own in declared.values() if own.basis}
    floors = {}
    for (path, *_), block in space.items():
        own = declared[path]
        resolution = own.floor if own.is_probability and own.floor is not None else 1
        floor = PSEUDOCOUNT * resolution / (sequences if own.potential == "start" else steps)
        floors[path] = _LEAST if path in regressed else np.min(floor)
        inner: Any = untied(block)
        if path in regressed and isinstance(inner, Rows):
            soft = _floored_rows(inner, floor).floor
            inner = Intercepts(**vars(_floored_rows(inner, _LEAST)), soft=soft)
        elif isinstance(inner, Rows):
            inner = _floored_rows(inner, floor)
        elif declared[path].is_probability:
            inner = _floored_entries(inner, floor)
        elif declared[path].constraint is constraints.nonnegative:
            inner = _floored_rates(inner, floor)
        blocks.append(inner if block is untied(block) else replace(block, block=inner))
    rows = (
        replace(x, floor=as_working_dtype(min(floors[path] for path in x.paths)))
        for x in space.tied_rows
    )
    return replace(space, blocks=tuple(blocks), tied_rows=tuple(rows))


def _floored_rows(rows: Rows, total: Any) -> FlooredRows:
    """A start is at least twice the floor, since a gradient cannot leave the floor itself."""
    free, start = np.asarray(rows.free), np.asarray(rows.start)
    mass, others = (start * free).sum(-1, keepdims=True), free.sum(-1, keepdims=True) - 1
    floor = free * (others > 0) * mass * np.min(total) / np.maximum(others, 1)
    lift = np.maximum(2 * floor - start, 0)
    largest = np.arange(start.shape[-1]) == rows.reference
    start = start + lift - largest * lift.sum(-1, keepdims=True)
    return FlooredRows(
        **vars(rows) | {"start": as_working_dtype(start)}, floor=as_working_dtype(floor)
    )


def _floored_entries(entries: Entries, total: Any) -> Entries:
    """Short of 1 too, by enough that rounding cannot reach it."""
    below = total / math.prod(entries.start.shape[1:])
    above = np.maximum(below, np.finfo(entries.start.dtype).eps)
    start = np.where(entries.free, np.clip(entries.start, 2 * below, 1 - 2 * above), entries.start)
    lower, upper = np.maximum(entries.lower, below), np.minimum(entries.upper, 1 - above)  # type: ignore[arg-type]
    return replace(
        entries,
        start=as_working_dtype(start),
        lower=as_working_dtype(lower),
        upper=as_working_dtype(upper),
    )


def _floored_rates(rates: Entries, total: Any) -> Entries:
    """A rate that was given as 0 is only a start, and begins at a hundredth of the largest."""
    floor, start = total / math.prod(rates.start.shape[1:]), np.asarray(rates.start)
    largest = np.atleast_1d(start).max(0)
    largest = np.where(largest > 0, largest, 1)
    floor = np.minimum(floor, largest / 1000)  # A user's field need not be in counts per step.
    raised = np.where(start > 0, start, largest / 100)
    start = np.where(rates.free, np.maximum(raised, 2 * floor), start)
    lower = np.maximum(np.asarray(rates.lower), floor)
    return replace(rates, start=as_working_dtype(start), lower=as_working_dtype(lower))
