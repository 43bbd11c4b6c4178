"""The forecasts from every step between two refits, made together from one pass of the filter."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions._circular import written_as_data
from seqppl.emissions._reading import read_once
from seqppl.models._fitted import Fitted
from seqppl.models._needed_inputs import roles_of
from seqppl.prediction._ahead import Ahead, beliefs_at, restarts, resumed_chains
from seqppl.prediction._predictive import Predictive
from seqppl.prediction.backtests._windows import Rows, rows_between, stretches


class Forecasts(NamedTuple):
    """Each is of the data's row in `rows`, made so many `steps` before it.

    `outcomes` are what was then observed. `defined` is False where the model lacks a lag or an
    input of the emission, and `censored` True where an outcome is only a bound. `filtered` has the
    states' probabilities at the rows that are forecast one step ahead.
    """

    rows: Int[np.ndarray, " N"]
    steps: Int[np.ndarray, " N"]
    predictive: Predictive
    mean: Float[np.ndarray, "N D"]
    outcomes: Float[np.ndarray, "N D"]
    defined: Bool[np.ndarray, " N"]
    censored: Bool[np.ndarray, "N D"]
    filtered: Float[np.ndarray, "n K"]


def forecasts_between(
    found: Fitted,
    data: Sequences,
    past: Sequences,
    bounds: tuple[Rows, ...],
    known: Any,
    horizon: int,
    samples: int,
    seed: int,
) -> Forecasts:
    """`bounds` has each sequence's rows at which the window, this block and the next one begin.

    The filter runs on to the block's end, but each forecast starts from its value at the row
    before, and its own rows are blanked.
    """
    model, active = found.model, bounds[2] > bounds[1]
    opening, begin, end = (x[active] for x in bounds)
    seen = stretches(data, opening, end, known)
    firsts, which = rows_between(begin, end), np.repeat(np.arange(len(begin)), end - begin)
    opening, shift = opening[which], (seen.layout.starts - opening)[which]
    if model.reads_time:  # The row before lends its time and its inputs.
        starts = np.maximum(firsts - 1, opening)
        before = np.where(firsts > opening, starts + shift, -1)
    else:
        steps = restarts(seen, model.emission.num_required_lags())[firsts + shift - 1]
        starts = opening + np.where(firsts > opening, steps, 0)
        before = np.where(starts > opening, starts + shift - 1, -1)
    belief, now = np.split(beliefs_at(found, seen, np.append(before, firsts + shift)), 2, 1)
    filtered = np.exp(now, dtype=float).mean(0).reshape(len(firsts), len(model.state_names), -1)

    stops = np.minimum(firsts + horizon, data.layout.ends[data.layout.sequence[firsts]])
    actual, rows = stretches(data, starts, stops, known), rows_between(starts, stops)
    earlier = _earlier(data, starts, opening, model.emission.num_lags())
    actual = actual._with(_earlier=earlier, _labels=None)
    ahead_by = rows - firsts[actual.layout.sequence] + 1
    hidden = (wanted := ahead_by > 0) | model.reads_time
    blank = actual._with(
        _observations=np.where(hidden[:, None], np.nan, actual.cells()),
        _roles=roles_of(model, actual, before < 0),
    )
    ahead = Ahead(found, resumed_chains(found, blank, belief), wanted, samples, seed)
    mean = written_as_data(ahead.emission, past, _mean(ahead))
    predictive = Predictive(ahead, mean)
    return Forecasts(
        rows[wanted],
        ahead_by[wanted],
        predictive,
        mean,
        np.array(read_once(ahead.emission, actual).values[wanted], float),
        ~predictive.undefined & ~_lacks_inputs(ahead.emission, blank)[wanted],
        ahead.emission.censored_cells(actual)[wanted] & bool(ahead.emission.auxiliary_channels()),
        filtered.sum(2),
    )


def _earlier(data: Sequences, starts: Rows, opening: Rows, memory: int) -> np.ndarray | None:
    """The observations before each start, as far as its window has them."""
    rows = starts[:, None] + np.arange(-memory, 0)
    inside = (rows >= opening[:, None])[..., None]
    return np.where(inside, data.cells()[rows.clip(0)], np.nan) if memory else None


def _mean(ahead: Ahead) -> Float[np.ndarray, "N D"]:
    """A family that has no mean can still be scored."""
    try:
        return ahead.mean
    except ValueError:
        if ahead.emission.circular_channels() or not ahead.emission.has_exact_cdf():
            raise
        return np.full((len(ahead.rows), ahead.emission.num_channels()), np.nan)


def _lacks_inputs(emission: Any, data: Sequences) -> Bool[np.ndarray, " N"]:
    """Where an input of the emission is missing or, if it has lags, has been."""
    lacking = np.zeros(data.layout.size, bool)
    for design in emission.input_designs() if data.missing_inputs() else ():
        for missing in design.lacking(data):
            lacking[missing.rows] = True
    return data.layout.running(lacking) > 0 if emission.num_lags() else lacking
