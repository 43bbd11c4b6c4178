"""A fit's estimates as a table for a paper: in words, and without what was never estimated."""

from collections.abc import Hashable, Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Bool

from seqppl.fit.results._entries import axes_by_path
from seqppl.fit.task._axes import labels_along
from seqppl.models._model import Model
from seqppl.parameters._declaration import STATE_AXES, SUCCESSOR
from seqppl.parameters._paths import values_of

_HEADINGS = {"standard_error": "SE", "sd": "SD"}


def paper_table(
    model: Model, table: pd.DataFrame, estimated: Bool[np.ndarray, " E"]
) -> pd.DataFrame:
    """`table` has a row for each entry of the model's parameters."""
    names = np.array(list(_readable_names(model)), object)
    kept = estimated & (names != "")
    table = table[kept].set_axis(pd.Index(names[kept], name="Parameter"))
    if "note" in table and (table["note"] == "").all():
        table = table.drop(columns="note")
    return table.rename(columns=lambda name: _HEADINGS.get(name, name.capitalize()))


def _readable_names(model: Model) -> Iterator[str]:
    """Such as "step mean, calm". An entry that is auxiliary, or repeats another, has none."""
    declared, values, names = model.declarations(), values_of(model), model.axis_names()
    successors = getattr(model, "successors", None)
    for path, axes in axes_by_path(declared, values).items():
        own, shape = declared[path], values[path].shape
        along = [labels_along(names, *x) for x in zip(axes, shape, strict=True)]
        title = " ".join(word for word in path.split(".") if word != "emission")
        head, _, last = title.rpartition(" ")  # The words before the last may be the user's.
        title = f"{head} {last.replace('_', ' ')}".strip()
        for place in product(*map(range, shape)):
            if own.auxiliary or any(place[: own.tied]):
                yield ""
                continue
            labels = {axis: x[i] for axis, x, i in zip(axes, along, place, strict=True)}
            if SUCCESSOR in labels and successors is not None:
                code = successors[place[axes.index("state")], place[axes.index(SUCCESSOR)]]
                labels[SUCCESSOR] = model.state_names[code]
            yield ", ".join([title, *_in_words(dict(list(labels.items())[own.tied :]))])


def _in_words(labels: Mapping[str, Hashable]) -> list[str]:
    """The states are joined as a path, as in "calm to active"."""
    is_state = {axis: axis.rpartition(".")[2] in (*STATE_AXES, SUCCESSOR) for axis in labels}
    states = " to ".join(str(x) for axis, x in labels.items() if is_state[axis])
    return [states] * bool(states) + [str(x) for axis, x in labels.items() if not is_state[axis]]
