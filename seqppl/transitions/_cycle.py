"""A periodic stationary start: the stationary distribution of one whole cycle's transitions."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import lax
from jaxtyping import Array, Float, Int

from seqppl.chain._numerics import matmul, safe_log
from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._packing import Shared, round_up
from seqppl.data._sequences import Sequences
from seqppl.data._values import is_frame, to_pandas
from seqppl.runtime._arguments import listing, within_memory
from seqppl.transitions._first_step import stationary_by_elimination, step_matrix
from seqppl.transitions._transitions import Transitions

Cycle = tuple[tuple[str, tuple[float, ...]], ...]
"""Each input that goes around, with its value at each step of one cycle."""

_NEAR = 1e-4  # A first row may miss its step of the cycle by this share of an input's range.


class Cycles(NamedTuple):
    """`inputs` holds `[U, P, F]`: what the transitions read over each different cycle of P steps.

    `which` says at every step which of these begins at its sequence's first row.
    """

    which: Int[Array, "T B"]
    inputs: Shared


def checked_cycle(given: Any) -> Cycle | None:
    """From a mapping or a frame, which has a column for each input."""
    if given is None:
        return None
    example = 'as in cycle={"hour": range(24)}'
    if not isinstance(
        given := to_pandas(given) if is_frame(given) else given, Mapping | pd.DataFrame
    ):
        raise TypeError(f"cycle must map inputs to their values at each of its steps, {example}.")
    try:
        steps = np.array([np.asarray(x, float) for _, x in given.items()]).T
    except (TypeError, ValueError):
        steps = np.zeros(0)
    if steps.ndim != 2 or len(steps) < 2 or not np.isfinite(steps).all():
        raise ValueError(f"cycle must give each input one number for each of its steps, {example}.")
    if len(np.unique(steps, axis=0)) < len(steps):
        raise ValueError("Two steps of cycle have the same inputs, so a row could be at either.")
    return tuple(zip(map(str, given), map(tuple, steps.T.tolist()), strict=True))


def cycles_in(source: Sequences | Arrays, cycle: Cycle, part: Transitions) -> Cycles:
    """The inputs that do not go around keep the values of each sequence's first row."""
    if isinstance(source, Arrays):
        return _traced(source, cycle, part)
    return _packed(source, cycle, part)


def cycle_starts(part: Transitions, cycles: Cycles) -> Float[Array, " K"] | Float[Array, "T K B"]:
    """Log-probabilities: one set if all sequences have the same cycle, or else at every step."""

    def start(inputs: Float[Array, "P F"]) -> Float[Array, " K"]:
        matrices = jax.vmap(step_matrix, (None, 0))(part, inputs)
        product = lax.scan(lambda x, y: (matmul(x, y), None), matrices[0], matrices[1:])[0]
        return safe_log(stationary_by_elimination(product))

    starts = jax.vmap(start)(cycles.inputs.value)
    return starts[0] if len(starts) == 1 else starts[cycles.which].swapaxes(1, 2)


def _packed(data: Sequences, cycle: Cycle, part: Transitions) -> Cycles:
    layout, design, steps = data.layout, part.input_design.resolved(data), _steps(cycle)
    shape = len(steps), len(design.labels(0))
    if not layout.size:
        return Cycles(layout.pack(np.zeros(0, np.int32), 0), Shared(np.zeros((1, *shape))))
    rows = np.flatnonzero(layout.step == 0)
    first = pd.DataFrame({name: x[rows] for name, x in design.variables_in(data).items()})
    which = first.groupby(list(first), sort=False, dropna=False).ngroup().to_numpy(np.int32)
    examples = np.resize(np.unique(which, return_index=True)[1], round_up(int(which.max()) + 1))
    first, names = first.iloc[examples], _own_names(cycle, design)
    within_memory(f"{len(first):,} cycles", 4 * len(first) * shape[0] * shape[1])
    distances = _distances(first[names].to_numpy(float), steps)
    for i in np.flatnonzero(~(distances.min(1) <= _NEAR))[:1]:
        shown = ", ".join(f"{name} = {first[name].iloc[i]:.6g}" for name in names)
        place = data.locate(rows[examples[i]])
        raise ValueError(f"At {place}, {shown} is none of the steps of the start's cycle.")
    around = steps[(distances.argmin(1)[:, None] + np.arange(len(steps))).ravel() % len(steps)]
    values = {name: x.to_numpy().repeat(len(steps)) for name, x in first.items()}
    columns = design.columns_at(values | dict(zip(names, around.T, strict=True)))
    inputs = part.input_encoder.standardised(columns).reshape(-1, *shape)
    by_row = which[np.cumsum(layout.step == 0) - 1]
    return Cycles(layout.pack(by_row, 0), Shared(inputs.astype(jnp.result_type(float))))


def _traced(arrays: Arrays, cycle: Cycle, part: Transitions) -> Cycles:
    """A traced first row cannot be refused, so one that is off the cycle gives NaN."""
    design, steps = part.input_design, _steps(cycle)
    given, table, ordered = arrays.input_table()
    variables = design.variables or given
    found = Design(variables, variables, (), design.positions).names_of(given)
    places = np.array([found.index(str(x)) for x in _own_names(cycle, design, variables)])
    distances = _distances(table[:1, places], steps)[0]
    around = jnp.where(distances.min() <= _NEAR, jnp.roll(steps, -distances.argmin(), 0), jnp.nan)
    table = jnp.repeat(table[:1], len(steps), 0).at[:, places].set(around)
    inputs = part.input_encoder.standardised(design.traced_columns(given, table, ordered))
    return Cycles(jnp.zeros((arrays.size, 1), int), Shared(inputs[None]))


def _steps(cycle: Cycle) -> Float[np.ndarray, "P V"]:
    return np.array([values for _, values in cycle]).T


def _own_names(cycle: Cycle, design: Design, variables: Any = ()) -> list[Any]:
    """The cycle's inputs, as the design names them."""
    known = {str(name): name for name in variables or design.variables}
    for name in (name for name, _ in cycle if name not in known):
        raise ValueError(f"cycle names {name!r}, but the transitions read {listing(known)}.")
    return [known[name] for name, _ in cycle]


def _distances(rows: Float[Any, "n V"], steps: Float[np.ndarray, "P V"]) -> Float[Any, "n P"]:
    ranges = np.ptp(steps, axis=0)
    return abs((rows[:, None] - steps) / np.where(ranges > 0, ranges, 1)).max(-1)
