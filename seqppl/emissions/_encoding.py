"""From data to what an emission's methods take, and back. These work for any emission."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from seqppl.data._arrays import Arrays
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_array
from seqppl.emissions._reading import Observed, Source, column_names, read_once, untraced
from seqppl.emissions._steps import encoded_inputs, whole_steps
from seqppl.runtime._arguments import counted


def encoded(emission: Any, data: Sequences) -> Observed:
    """The observations and the emission's inputs in lanes. They are kept with the data."""
    emission = untraced(emission)

    def make() -> Observed:
        rows = _with_inputs(emission, read_once(emission, data).values, data)
        pack = data.layout.pack
        by_step = jax.tree.map(lambda x: pack(np.asarray(x), 0), rows.by_step)
        return Observed(pack(np.asarray(rows.values), np.nan), by_step, jax.device_put(rows.shared))

    return data.cached(("lanes", emission.encoding_key(data)), make)


def encode_arrays(emission: Any, arrays: Arrays) -> Observed:
    """One sequence of arrays, which may be traced, as one lane."""
    rows = _with_inputs(emission, emission.read(arrays).values, arrays)
    return rows.mapped(lambda x: jnp.asarray(x)[..., None])


def decode(emission: Any, rows: Float[np.ndarray, "*n D"], drawn: bool = True) -> np.ndarray:
    """Rows as the user writes them: with symbols and, if they were drawn, whole numbers."""
    symbols = emission.channel_symbols()
    if not symbols:
        return rows.astype(np.int64 if drawn and emission.is_discrete() else float)
    if rows.shape[-1] == 1:
        return name_array(symbols[0])[rows.astype(int)]
    cells = rows.astype(float).astype(object)
    for d, names in symbols.items():
        cells[..., d] = name_array(names)[rows[..., d].astype(int)]
    return to_array(cells)


def require_fittable(emission: Any, data: Sequences) -> None:
    """Refuse data that leaves one of the emission's channels nothing to explain."""
    source, names = read_once(emission, data), column_names(emission, data)
    whole_steps(emission, source.values, data)
    for d in np.flatnonzero(source.counts == 0):
        reason = f"every value of {names[d]!r} is missing"
        for part, span in emission.independent_parts():
            if d in range(len(names))[span] and not np.isnan(source.values[:, span]).all(0).any():
                reason = f"no observation follows {counted(part.num_lags(), 'complete step')}"
        raise ValueError(f"There is nothing to fit: {reason}.")


def _with_inputs(emission: Any, y: Float[Any, "N D"], data: Source) -> Observed:
    """The rows, measured from the emission's origin, with their inputs."""
    y = y - origin if np.any(origin := emission.observation_origin()) else y
    return Observed.of(y, encoded_inputs(emission, y, data))
