"""A fit's summary, as text and as HTML."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import product

import numpy as np
import pandas as pd

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._pooling import GROUP, GROUP_AXIS, SPREAD
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import digits_for
from seqppl.parameters._paths import values_of
from seqppl.runtime._arguments import as_html


class Summary:
    """Prints in a terminal, and shows as tables in a notebook."""

    def __init__(
        self,
        facts: Mapping[str, str],
        tables: Mapping[str, pd.DataFrame],
        frame: pd.DataFrame,
        notes: Sequence[str],
    ) -> None:
        self._facts, self._tables, self._frame, self._notes = facts, tables, frame, notes

    def to_frame(self) -> pd.DataFrame:
        """One row per entry of each parameter, indexed like `transition[calm, active]`."""
        return self._frame.copy()

    def __repr__(self) -> str:
        width = max(map(len, self._facts))
        parts = ["\n".join(f"{name:<{width}}  {fact}" for name, fact in self._facts.items())]
        for title, table in self._tables.items():
            parts.append(f"{title}\n{table.to_string(max_rows=200, max_cols=20)}".lstrip("\n"))
        return "\n\n".join(parts + [f"Note: {note}" for note in self._notes])

    def _repr_html_(self) -> str:
        facts = (f"<b>{escape(name)}:</b> {escape(fact)}" for name, fact in self._facts.items())
        parts = [f"<p>{'<br>'.join(facts)}</p>"]
        for title, table in self._tables.items():
            parts.append(f"<p><b>{escape(title)}</b></p>{table.to_html(max_rows=200, max_cols=20)}")
        parts += [f"<p><b>Note:</b> {escape(note)}</p>" for note in self._notes]
        return as_html("".join(parts))


def describe(model: Model, data: Sequences | None) -> dict[str, str]:
    seen = "none" if data is None else repr(data).removeprefix("Sequences(").removesuffix(")")
    return {"model": model.describe(), "data": seen}


def axes_of(model: Model, path: str, ndim: int) -> tuple[str, ...]:
    """Also of a pooled parameter's spread, and of its values by group."""
    if path.startswith(GROUP):
        return (GROUP_AXIS, *axes_of(model, path.removeprefix(GROUP), ndim - 1))
    if path.startswith(SPREAD):
        path = path.removeprefix(SPREAD)
        return axes_of(model, path, values_of(model)[path].ndim)[:ndim]
    axes = ("state",) if path == "initial" else model.declarations()[path].axes
    return axes if len(axes) == ndim else tuple(x for x in axes if not x.endswith("channel"))


def entries(model: Model, values: Values, groups: tuple = ()) -> pd.Series:
    """Every entry of every parameter, under a name such as `emission.mean[calm, speed]`."""
    names, labels = model.axis_names() | {GROUP_AXIS: groups}, []
    for path, value in values.items():
        places = product(*(names[axis] for axis in axes_of(model, path, value.ndim)))
        labels += [f"{path}[{', '.join(map(str, x))}]" if x else path for x in places]
    return pd.Series(np.concatenate([np.ravel(value) for value in values.values()]), labels)


def state_tables(model: Model, values: Values) -> dict[str, pd.DataFrame]:
    """One table for the parameters that have a number per state, and one for each of the others."""
    names, states = model.axis_names(), pd.Index(model._states, tupleize_cols=False)
    by_state = [path for path in values if axes_of(model, path, values[path].ndim)[0] == "state"]
    shown = {path: formatted(model, path, values[path]) for path in by_state}
    tables = {"": pd.DataFrame({path: x for path, x in shown.items() if x.ndim == 1}, states)}
    for path, text in shown.items():
        *rows, columns = (names[axis] for axis in axes_of(model, path, text.ndim))
        if rows:
            index = pd.MultiIndex.from_product(rows) if len(rows) > 1 else states
            title = "transition (from row to column)" if path == "transition" else path
            tables[title] = pd.DataFrame(
                text.reshape(len(index), -1), index, list(map(str, columns))
            )
    return tables


def formatted(model: Model, path: str, value: np.ndarray) -> np.ndarray:
    """Probabilities to four places. Other numbers with the digits that tell the states apart."""
    if path in ("initial", "transition", "final") or path.endswith((".probs", ".share", ".zero")):
        return np.char.mod("%.4f", value)
    return np.char.mod(f"%.{digits_for(value, 5)}g", value)
