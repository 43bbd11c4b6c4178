"""`Sequences` as plain numbers, a row for each step: what a model explains, and what it reads."""

from collections import OrderedDict
from collections.abc import Hashable, Sequence
from numbers import Real
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int, Shaped

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._labels import label_cells, label_codes
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_numbers
from seqppl.emissions._reading import data_columns, matched_columns, read_once
from seqppl.models._held import held_emission
from seqppl.models._needed_inputs import require_inputs
from seqppl.parameters._origins import require_resolved
from seqppl.parameters._precision import as_working_dtype

_MOST_LEVELS = 256
_AS_THEY_ARE = "a chain of your own takes the data as it is"


def outcomes(model: Any, data: Sequences) -> Shaped[np.ndarray, "N D"]:
    """What the model gives the likelihood of: the observations, or else the labels' codes."""
    if model.conditional:
        return np.asarray(label_codes(model.state_names, data))[:, None]
    emission = model.node_emission()
    return observation_rows(model, data) if emission is None else read_once(emission, data).rows


def observed_rows(model: Any, data: Sequences) -> Int[np.ndarray, " n"]:
    """The steps that have an outcome."""
    if model.conditional:
        return label_cells(data).known_rows
    if (emission := model.node_emission()) is not None:
        return read_once(emission, data).seen
    return np.flatnonzero(~np.isnan(observation_rows(model, data)).all(1))


def symbolic_columns(model: Any, data: Sequences) -> tuple[int, ...]:
    """The columns of the observations that hold symbols, and not numbers."""
    if (emission := held_emission(model)) is None:
        return ()
    return tuple(data_columns(emission, data)[d] for d in emission.channel_symbols())


def circular_columns(model: Any, data: Sequences) -> tuple[int, ...]:
    """The columns of the observations that hold angles."""
    if (emission := held_emission(model)) is None:
        return ()
    return tuple(data_columns(emission, data)[d] for d in emission.circular_channels())


def marked_rows(model: Any, data: Sequences) -> Int[np.ndarray, " n"]:
    """The steps whose number only marks a silent state, such as 999 for a death."""
    if (emission := model.node_emission()) is None or not emission.silent_states():
        return np.zeros(0, int)
    source = read_once(emission, data)
    return source.seen[np.isnan(source.rows[source.seen]).all(1)]


def bound_columns(model: Any, arrays: Arrays) -> Bool[np.ndarray, " D"]:
    """True for the columns of the observations that hold bounds, and so may be infinite."""
    emission, count = held_emission(model), arrays.observations.shape[1]  # type: ignore[union-attr]
    channels = () if emission is None else emission.bound_channels()
    return np.isin(range(count), [data_columns(emission, arrays)[d] for d in channels])


def holds_codes(model: Any, observations: Any) -> bool:
    """Whether it is an array of numbers, and the model has symbols that are text."""
    symbols = {} if (emission := held_emission(model)) is None else emission.channel_symbols()
    has_text = any(all(isinstance(name, str) for name in x) for x in symbols.values())
    return has_text and getattr(getattr(observations, "dtype", None), "kind", "O") in "iuf"


def observation_origin(model: Any) -> Float[np.ndarray, " D"] | float:
    """What is subtracted from each channel before it is packed."""
    return 0 if (emission := held_emission(model)) is None else emission.observation_origin()


def rows_of(model: Any, data: Sequences) -> Arrays:
    """Every step of the data, end to end, as a `chain` of the user's own reads it."""
    optional = model.conditional and data._observations is None
    return Arrays(None if optional else observation_rows(model, data), input_rows(model, data))


def observation_rows(model: Any, data: Sequences) -> Float[np.ndarray, "N D"]:
    """An emission that the model holds says which columns are which, and what symbols there are."""
    order, coded = _channel_order(model, data), _coded_channels(model)

    def column(channel: int, d: int) -> np.ndarray:
        if channel in coded:
            return held_emission(model).read(data).values[:, channel]
        advice = "A chain of your own reads numbers, so give symbols as codes."
        return to_numbers(data.cells()[:, d], lambda row: data.locate(row, d), advice)

    def make() -> Float[np.ndarray, "N D"]:
        rows = np.stack([column(channel, d) for channel, d in enumerate(order)], 1)
        for row, channel in np.argwhere(np.isinf(rows))[:1]:
            place = data.locate(row, order[channel])
            raise ValueError(f"{rows[row, channel]} at {place} is not finite. Missing is NaN.")
        require_resolvable([data.channel_names()[d] for d in order], rows, _AS_THEY_ARE)
        return rows

    reading = held_emission(model).encoding_key(data) if coded else None
    return data.cached(("rows", order, tuple(coded), reading), make)


def by_position(model: Any, data: Sequences) -> Shaped[np.ndarray, "N D"]:
    """The observations, with each named column where the model looks for it in an array."""
    places = _channel_order(model, Arrays(cells := data.cells()))
    return cells[:, np.array(_channel_order(model, data))[np.argsort(places)]]


def traced_rows(model: Any, arrays: Arrays) -> Arrays:
    """What `rows_of` gives, for one sequence of arrays."""
    if model._fitted_columns is None:
        return arrays
    y, design = arrays.observations, model._fitted_columns[1]
    if y is not None:
        y = y[:, np.array(_channel_order(model, arrays))]
        for channel in _coded_channels(model):
            y = y.at[:, channel].set(held_emission(model).read(arrays).values[:, channel])
    inputs = arrays.columns(design) if _reads_inputs(design, arrays.inputs) else None
    return Arrays(y, inputs, arrays.length)


def input_rows(model: Any, data: Sequences) -> Any:
    """`[N, F]`, with a column for each level of a categorical input but its first.

    A subclass of one of the package's models gets them as they were given, to pass on to its base.
    """
    if model._fitted_columns is None:
        return inputs_as_given(data)
    require_inputs(model, data)
    if not _reads_inputs(design := model._fitted_columns[1], data._inputs):
        return None
    matrix = design.matrix(data)
    require_resolvable(design.resolved(data).names or (), matrix, _AS_THEY_ARE)
    return matrix


def inputs_as_given(data: Sequences, missing: bool = False) -> Any:
    """An array, or else columns by name, with one for every level of a categorical input.

    All are needed at every step, unless the caller takes `missing` ones, as NaN.
    """
    if data._inputs is None:
        return None
    inputs = data._features(missing)
    require_resolvable(inputs.names, inputs.numbers, _AS_THEY_ARE)
    if inputs.names == tuple(range(inputs.width)):
        return inputs.dense
    if (count := inputs.sparse.shape[1]) > _MOST_LEVELS:
        raise ValueError(f"A chain takes its inputs as arrays, but {count:,} features are sparse.")
    columns = [*inputs.numbers.T, *inputs.sparse.toarray().T]
    named = OrderedDict(zip(inputs.names, columns, strict=True))
    for absent in (x for x in data.missing_inputs() if x.categorical):
        for level in absent.features:
            columns[level][absent.rows] = np.nan
        if absent.marker is not None:
            del named[inputs.names[absent.marker]]
    return named


def require_resolvable(names: Sequence[Hashable], rows: np.ndarray, reason: str) -> None:
    """Refuse a column whose variation the working precision would round away."""
    with np.errstate(over="ignore"):
        rounded = np.isfinite(rows) & (as_working_dtype(rows) != rows)
    for d in np.flatnonzero(rounded.any(0)):
        seen = rows[np.isfinite(rows[:, d]), d, None]
        if np.ptp(seen):
            require_resolved([names[int(d)]], seen.mean(0), seen.std(0), reason)


def _reads_inputs(design: Design, given: Any) -> bool:
    """Until a model is fitted or told its columns, it takes whatever inputs there are."""
    return given is not None if design == Design(True) else bool(design.chosen)


def _channel_order(model: Any, data: Sequences | Arrays) -> tuple[int, ...]:
    """Which column of the data each channel is. Where both have names, they go by name."""
    if (emission := held_emission(model)) is not None:
        return data_columns(emission, data)
    if (channels := model._fitted_columns and model._fitted_columns[0]) is None:
        return matched_columns(None, None, data)
    numbered = channels == tuple(range(len(channels)))
    return matched_columns(len(channels), None if numbered else channels, data)


def _coded_channels(model: Any) -> list[int]:
    """An emission's `log_prob` takes every symbol as a code, but `HMM.chain` takes only text so."""
    symbols = {} if (emission := held_emission(model)) is None else emission.channel_symbols()
    own = model._fitted_columns is not None
    return [d for d, x in symbols.items() if own or not all(isinstance(name, Real) for name in x)]
