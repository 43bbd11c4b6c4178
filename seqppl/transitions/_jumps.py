"""Paths in continuous time, drawn jump by jump, for transitions that are timed exactly."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.data._elapsed import later_times
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.parameters._precision import as_working_dtype, compiled_form
from seqppl.runtime._compiled import compiled
from seqppl.runtime._progress import counting

Path = Int[np.ndarray, " N"]
_MOST_JUMPS = 10**6  # In one sequence. That many take about a minute.


def with_exact_times(
    parts: list[Any], data: Sequences, path: Path, rng: np.random.Generator
) -> tuple[Sequences, Path]:
    """New paths from the first states of `path`, and the data with a row for each timed jump.

    A sequence ends where it enters an exact state or, in a whole history, any absorbing one.
    There are several `parts` in a mixture, whose states lie end to end.
    """
    if not data.layout.size:
        return data, path
    part, rates = parts[0], _joined([_rates_by_row(x, data) for x in parts])
    exact = np.hstack([np.isin(range(x.num_chain_states()), x.exact_codes) for x in parts])
    ends = np.where(part.whole_history, ~rates.any((0, 2)), exact)
    elapsed, timed = data.elapsed(part.time_unit), ends | part.whole_history
    row, offset, state = _records(rates, data.layout, elapsed, path, ends, timed, rng)
    layout = Layout(np.bincount(data.layout.sequence[row], minlength=len(data)))
    taken = data._taken(row) | {"_listed": None, "_rows": None, "_frequency": None}
    taken["_times"] = later_times(taken["_times"], offset, part.time_unit)
    return data._with(layout=layout, **taken), state


def _rates_by_row(part: Any, data: Sequences) -> Float[np.ndarray, "#N K K"]:
    inputs = as_working_dtype(part.input_encoder.rows(data)) if part.reads_inputs else None
    return np.moveaxis(np.asarray(_rates(compiled_form(part), inputs), float), -1, 0)


def _joined(blocks: list[np.ndarray]) -> Float[np.ndarray, "#N K K"]:
    ends = np.cumsum([x.shape[1] for x in blocks])
    rates = np.zeros((max(map(len, blocks)), ends[-1], ends[-1]))
    for block, end in zip(blocks, ends, strict=True):
        rates[:, end - block.shape[1] : end, end - block.shape[1] : end] = block
    return rates


def _records(
    rates: Float[np.ndarray, "#N K K"],
    layout: Layout,
    elapsed: Float[np.ndarray, " N"],
    path: Path,
    ends: np.ndarray,
    timed: np.ndarray,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of each visit and `timed` jump: the row before it, the time since that, and the state."""
    cumulative, is_last = rates.cumsum(2), np.diff(layout.step, append=0) <= 0

    def rounds() -> Iterator[tuple[np.ndarray, ...]]:
        """In each, every sequence goes on to its next jump or row, as in Gillespie's method."""
        row = layout.starts[layout.lengths > 0]
        offset, state, jumps = np.zeros(len(row)), path[row].astype(int), np.zeros(len(row), int)
        yield row, offset, state
        while (going := ~ends[state] & ~is_last[row]).any():
            row, offset, state = row[going], offset[going], state[going]
            out = cumulative[row % len(rates), state]
            with np.errstate(divide="ignore"):
                offset = offset + rng.exponential(size=len(row)) / out[:, -1]
            jumped = offset < elapsed[row + 1]
            if (jumps := jumps[going] + jumped).max() > _MOST_JUMPS:
                raise ValueError(
                    f"A simulated sequence has jumped {_MOST_JUMPS:,} times. Are the rates per "
                    "unit of these times?"
                )
            target = (out <= rng.random((len(row), 1)) * out[:, -1:]).sum(1)
            state, offset = np.where(jumped, target, state), np.where(jumped, offset, 0)
            row = row + ~jumped
            if (kept := ~jumped | timed[state]).any():
                yield row[kept], offset[kept], state[kept]

    found = zip(*counting(rounds(), "Simulating", " steps"), strict=True)
    row, offset, state = map(np.concatenate, found)
    order = np.argsort(row, kind="stable")
    return row[order], offset[order], state[order]


@compiled
def _rates(part: Any, inputs: Float[Array, "N F"] | None) -> Float[Array, "K K #N"]:
    return part.rates_at(inputs)
