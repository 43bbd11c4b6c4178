"""A fit's summary, as text and as HTML."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from seqppl.fit.results._entries import axes_by_path
from seqppl.fit.task._axes import labels_along
from seqppl.models._model import Model
from seqppl.parameters._declaration import STATE_AXES, Parameter, Values
from seqppl.parameters._given import digits_for
from seqppl.parameters._paths import under, values_of
from seqppl.runtime._arguments import as_html

_MOST_LISTED = 100  # A larger parameter with no state axis, such as a network's, is not printed.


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


def reported_parameters(model: Model) -> tuple[dict[str, Parameter], Values]:
    """The declarations and the values, with what is derived in place of what is auxiliary."""
    declared, values = model.declarations(), values_of(model)
    for path, derived in model.derived_parameters().items():
        declared[path], values[path] = derived
    return declared, {path: x for path, x in values.items() if not declared[path].auxiliary}


def parameter_tables(
    model: Model, declared: Mapping[str, Parameter], values: Values
) -> dict[str, pd.DataFrame]:
    """One table of the parameters that have a number per state, and one for each of the others."""
    names, states = model.axis_names(), pd.Index(model.state_names, tupleize_cols=False)
    by_state, scalars, tables = {}, {}, _component_tables(model, dict(declared), values)
    prefixes = tuple(child.prefix for child in model.component_parts())
    values = {path: x for path, x in values.items() if not path.startswith(prefixes)}
    for path, axes in axes_by_path(declared, values).items():
        own, value = declared[path], values[path]
        is_weight = own.network or (own.penalised and model.conditional)
        if "state" not in axes and (is_weight or not 0 < value.size <= _MOST_LISTED):
            continue
        is_score = model.conditional and own.potential is not None
        text = _formatted(value, own.is_probability or is_score)
        along = [labels_along(names, *x) for x in zip(axes, value.shape, strict=True)]
        if not axes:
            scalars[path] = text.item()
        elif axes == ("state",):
            by_state[path] = text
        else:
            *rows, columns = along if len(along) > 1 else [[""], *along]
            index = pd.MultiIndex.from_product(rows) if len(rows) > 1 else rows[0]
            title = f"{path} (from row to column)" if axes[-2:] == STATE_AXES[:2] else path
            tables[title] = pd.DataFrame(
                text.reshape(len(index), -1),
                pd.Index(index, tupleize_cols=False) if len(rows) == 1 else index,
                list(map(str, columns)),
            )
    first = {"": pd.DataFrame(by_state, states)} if by_state else {}
    return first | tables | ({"shared": pd.DataFrame(scalars, [""])} if scalars else {})


def _component_tables(
    model: Any, declared: dict[str, Parameter], values: Values
) -> dict[str, pd.DataFrame]:
    """Each of a mixture's components has the tables that it would have by itself."""
    tables: dict[str, pd.DataFrame] = {}
    for name, component in model.components.items() if model.component_parts() else ():
        own = {
            path: x._replace(axes=tuple(axis.removeprefix(f"{name}.") for axis in x.axes))
            for path, x in under(name, declared).items()
        }
        found = parameter_tables(component, own, under(name, values))
        tables |= {f"{name}.{title}" if title else name: x for title, x in found.items()}
    return tables


def _formatted(value: np.ndarray, four_places: bool) -> np.ndarray:
    """To four places, or else with the digits that tell the states apart."""
    return np.char.mod("%.4f" if four_places else f"%.{digits_for(value, 5)}g", value)
