"""A formula's variables, from the inputs in any of their forms."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.sparse import csr_array, hstack

from seqppl.data._inputs import Inputs
from seqppl.data.formulas._basis import module_of
from seqppl.data.formulas._levels import Text, as_number, level_name
from seqppl.runtime._arguments import listing

Values = dict[Any, Any]
"""Each variable, as numbers `[N]` or as `Text`."""


def from_inputs(variables: tuple[str, ...], found: list[str], inputs: Inputs) -> Values:
    """`found` names the columns of `inputs`."""

    def combination(places: list[int], weights: np.ndarray) -> Float[np.ndarray, " N"]:
        dense = [i for i in places if i < inputs.width]
        if len(dense) == len(places):
            return inputs.numbers[:, dense].astype(float) @ weights
        sparse = inputs.sparse[:, [i - inputs.width for i in places[len(dense) :]]]
        return hstack([csr_array(inputs.numbers[:, dense], dtype=float), sparse], "csr") @ weights

    return {name: _read(name, found, combination) for name in variables}


def from_table(variables: tuple[str, ...], found: list[str], table: Float[Any, "T F"]) -> Values:
    """From columns that may be traced. A categorical input has one for each level."""

    def combination(places: list[int], weights: np.ndarray) -> Float[Any, " T"]:
        return (table[:, np.array(places)] * weights).sum(1)

    return {name: _read(name, found, combination) for name in variables}


def from_cells(cells: Mapping[str, Any], numeric: Mapping[str, bool]) -> Values:
    """From numbers or text, each one value or one for each row. `numeric` says which, if known."""
    values: Values = {}
    columns = np.broadcast_arrays(*(np.atleast_1d(np.asarray(x, object)) for x in cells.values()))
    for name, column in zip(cells, columns, strict=True):
        if numeric.get(name, not any(isinstance(x, str) for x in column)):
            for x in (x for x in column if isinstance(x, str) and np.isnan(as_number(x))):
                raise ValueError(f"The input {name!r} must be a number, got {x!r}.")
            numbers = (as_number(x) if isinstance(x, str) else x for x in column)
            values[name] = np.array([np.nan if pd.isna(x) else x for x in numbers], float)
        else:
            codes, levels = pd.factorize(column)
            values[name] = Text(np.where(codes < 0, np.nan, codes), tuple(map(level_name, levels)))
    return values


def numbers_of(x: Any) -> Float[Any, " N"]:
    """The numbers themselves, or the codes of `Text`."""
    return x.codes if isinstance(x, Text) else x


def typical_value(x: Any, is_factor: bool) -> float | str:
    """The mean or, for text or a factor, the commonest value."""
    known = numbers_of(x)[~np.isnan(numbers_of(x))]
    if not isinstance(x, Text) and not is_factor:
        return float(known.mean()) if len(known) else 0.0
    values, counts = np.unique(known if len(known) else [0], return_counts=True)
    commonest = float(values[counts.argmax()])
    return x.levels[int(commonest)] if isinstance(x, Text) else commonest


def _read(name: str, found: list[str], combination: Callable[[list[int], np.ndarray], Any]) -> Any:
    if name in found:
        return combination([found.index(name)], np.ones(1))
    if not (places := [i for i, x in enumerate(found) if x.startswith(f"{name}:")]):
        raise ValueError(_absent(name, found))
    count = combination(places, np.ones(len(places)))
    xp, codes = module_of(count), combination(places, np.arange(len(places), dtype=float))
    if xp is np and (count > 1).any():
        raise ValueError(f"The input {name!r} has several values at one step. A formula takes one.")
    levels = tuple(found[i][len(name) + 1 :] for i in places)
    return Text(xp.where(count == 1, codes, np.nan), levels)


def _absent(name: str, found: list[str]) -> str:
    inputs: Mapping[Hashable, None] = dict.fromkeys(x.partition(":")[0] for x in found)
    return (
        f"The formula reads {name!r}, but there is no such input. The inputs are "
        f"{listing(inputs)}. Name each of a formula's columns in "
        "Sequences.from_frame(frame, inputs=[...])."
    )
