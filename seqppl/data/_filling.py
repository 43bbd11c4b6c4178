"""`fill_inputs`, which fills in missing inputs, and the error that advises it."""

from collections.abc import Hashable, Mapping
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from seqppl.data._inputs import Inputs, beside, indicators
from seqppl.data._missing import MissingInput, Patch, copied, missing_inputs, patched, values_of
from seqppl.runtime._arguments import listing, warn

_METHODS = "previous", "interpolate"
_PERIODS = 4, 7, 12, 24, 48, 52, 96, 168, 365
_FEWEST_REPEATS = 8  # So many values must repeat with a cycle, for it not to be chance.


def filled_inputs(data: Any, rule: Any) -> Inputs:
    """The inputs of `Sequences`, filled by one method or by a rule for each column."""
    if not isinstance(rule, Mapping) and not (isinstance(rule, str) and rule in _METHODS):
        raise ValueError(
            'fill_inputs must be "previous", "interpolate", or a dict that gives columns one of '
            f"those, a value, or a function of the times. Got {rule!r:.60}."
        )
    if (inputs := data._inputs) is None:
        raise ValueError("There are no inputs for fill_inputs to fill. Give inputs= too.")
    columns = dict.fromkeys(x.partition(":")[0] if isinstance(x, str) else x for x in inputs.names)
    for name in rule if isinstance(rule, Mapping) else ():
        if name not in columns and name not in inputs.names:
            raise ValueError(f"fill_inputs names {name!r}, but the inputs are {listing(columns)}.")
    patches = []
    for missing in missing_inputs(inputs):
        own = rule.get(missing.name) if isinstance(rule, Mapping) else rule
        if isinstance(own, str) and own in _METHODS:
            patches.append(_from_neighbours(data, missing, own))
        elif own is not None:
            inputs, patch = _given(inputs, missing, _values_from(data, missing, own))
            patches.append(patch)
    return patched(inputs, patches) if patches else inputs


def refusal(data: Any, missing: MissingInput, needed: Bool[np.ndarray, " N"], reader: str) -> str:
    """Names the first of the `needed` rows that is hardest to fill, with a way that fills all."""
    rows, name = missing.rows, missing.name
    before, after = (x[needed[rows]] for x in _neighbours(data, missing))
    rows = rows[needed[rows]]
    row = rows[np.argmax((before < 0) * 1 + ((before < 0) & (after < 0)))]
    added = data._filled and data._rows is not None and data._rows[row] is None
    what = f"The input {name!r}" if name != "" else "The input"
    fault = f"{what} is missing at {data.locate(row)}, where {reader} it."
    if data._roles is not None:
        return f"{fault} Give it a value there."
    if added:
        fault += " The frame has no row for that time."
    if data._times is not None and _follows_clock(data, missing):
        advice = f"It follows the time, so compute it, with {_recipe(name)}"
    elif (before >= 0).all():
        advice = 'Fill it with fill_inputs="previous" or "interpolate"'
    elif ((before >= 0) | (after >= 0)).all():
        advice = 'No earlier step has a value, so fill it with fill_inputs="interpolate"'
    else:
        advice = f"That sequence has no value of it. Give one, with fill_inputs={{{name!r}: value}}"
    ignore = ' Or take the rows as they stand, with gaps="ignore".' * bool(added)
    return f"{fault} {advice}, in Sequences or Sequences.from_frame.{ignore}"


def _recipe(name: Hashable) -> str:
    return f"a function such as fill_inputs={{{name!r}: lambda time: time.hour}}"


def _neighbours(data: Any, missing: MissingInput) -> tuple[Int[np.ndarray, " n"], ...]:
    """The nearest known rows before and after each missing one, or -1 if its sequence has none."""
    layout, rows = data.layout, missing.rows
    known = np.hstack([-1, np.flatnonzero(~missing.mask(layout.size)), layout.size])
    place, sequence = known.searchsorted(rows), layout.sequence[rows]
    before, after = known[place - 1], known[place]
    return (
        np.where(before >= layout.starts[sequence], before, -1),
        np.where(after < layout.ends[sequence], after, -1),
    )


def _from_neighbours(data: Any, missing: MissingInput, method: str) -> Patch:
    if data._times is not None and _follows_clock(data, missing):
        warn(
            f"The input {missing.name!r} follows the time, so filling it by {method!r} gives wrong "
            f"values. Compute it, with {_recipe(missing.name)}."
        )
    before, after = _neighbours(data, missing)
    if method == "previous":
        return copied(data._inputs, missing, before)
    before, after = np.where(before < 0, after, before), np.where(after < 0, before, after)
    patch = copied(data._inputs, missing, before)
    if missing.categorical:
        return patch
    times, first = _positions(data), patch.values[:, 0]
    span = times[after] - times[before]
    share = np.divide(
        times[missing.rows] - times[before], span, np.zeros(len(span)), where=span > 0
    )
    last = values_of(data._inputs, missing.features[0])[after]
    return Patch(missing, (first + share * (last - first))[:, None])


def _positions(data: Any) -> Float[np.ndarray, " N"]:
    """Each row's time in its sequence or, without times that can be subtracted, its step."""
    with suppress(ValueError, TypeError):
        return data.layout.running(data.elapsed("day"))
    return data.layout.step.astype(float)


def _values_from(data: Any, missing: MissingInput, rule: Any) -> np.ndarray:
    """One value for each missing row, from a constant or a function of the times."""
    if callable(rule):
        if data._times is None:
            raise ValueError(
                f"fill_inputs computes {missing.name!r} from the times, and the data has none. "
                "Name their column, with time=."
            )
        rule = rule(pd.Index(data._times.iloc[missing.rows]))
    if np.shape(rule) not in ((), missing.rows.shape):
        raise ValueError(
            f"fill_inputs must give {missing.name!r} one value, or one for each of the "
            f"{len(missing.rows)} times that its function gets. Got the shape {np.shape(rule)}."
        )
    return np.broadcast_to(np.asarray(rule, object), missing.rows.shape)


def _given(inputs: Inputs, missing: MissingInput, values: np.ndarray) -> tuple[Inputs, Patch]:
    """The inputs gain a feature for each new level."""
    for value in values[pd.isna(values)][:1]:
        raise ValueError(f"fill_inputs gives {missing.name!r} the value {value}, which is missing.")
    if not missing.categorical:
        for x in (
            x for x in values if not isinstance(x, Real | np.bool_) or abs(float(x)) == np.inf
        ):
            raise ValueError(
                f"The input {missing.name!r} holds numbers, so fill_inputs must give it "
                f'"previous", "interpolate", a finite number or a function. Got {x!r:.40}.'
            )
        return inputs, Patch(missing, values.astype(float)[:, None])
    codes, levels = pd.factorize(values)
    names = [f"{missing.name}:{level}" for level in levels]
    new = [name for name in names if name not in inputs.names]
    blank = indicators(new, np.zeros(0, np.int32), np.zeros(len(inputs.dense), int))
    inputs = beside([inputs, blank]) if new else inputs
    features = np.union1d(missing.features, own := [*map(inputs.names.index, names)]).astype(int)
    places = np.arange(len(codes)), features.searchsorted(own)[codes]
    cells = csr_array((np.ones(len(codes)), places), (len(codes), len(features)))
    return inputs, Patch(missing._replace(features=features), cells)


def _follows_clock(data: Any, missing: MissingInput) -> bool:
    """Whether its known values change within sequences, and repeat exactly with a usual cycle."""
    inputs, known = data._inputs, ~missing.mask(data.layout.size)
    if missing.categorical:
        values = inputs.sparse[:, missing.features - inputs.width] @ (missing.features + 1.0)
    else:
        values = values_of(inputs, missing.features[0])
    values, within = values[known], np.diff(data.layout.sequence[known]) == 0
    if (within & (np.diff(values) != 0)).sum() < _FEWEST_REPEATS:
        return False
    for phase in _phases(data._times[known]):
        _, first, codes = np.unique(phase, return_index=True, return_inverse=True)
        visits = 1 + np.count_nonzero(np.diff(codes))
        repeats = np.abs(values - values[first][codes]).max() <= 1e-6 * np.ptp(values)
        if repeats and visits - len(first) >= _FEWEST_REPEATS:
            return True
    return False


def _phases(times: pd.Series) -> list[Any]:
    """Each time's place in the day, the week and the year or, for numbers, in common periods."""
    if times.dtype.kind in "iuf":
        return [times.to_numpy() % period for period in _PERIODS]
    if times.dtype.kind != "M" and not isinstance(times.dtype, pd.PeriodDtype):
        return []
    at = times.dt
    minute = 60 * at.hour + at.minute
    return [at.hour, minute, at.day_of_week, 7 * minute + at.day_of_week, at.month, at.day_of_year]
