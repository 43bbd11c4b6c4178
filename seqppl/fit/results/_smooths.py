"""What a point fit reports of its smooths and random effects."""

from collections.abc import Mapping
from itertools import product

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.fit.task._axes import axes_of, labels_along
from seqppl.models._model import Model

Found = Mapping[str, dict[str, Float[np.ndarray, "*rows 3"]]]
"""By term and then by path: each row's lambda, sd and effective degrees of freedom."""


def smooths_table(
    model: Model, found: Found, columns: tuple[str, ...] = ("lambda", "sd", "edf")
) -> pd.DataFrame:
    """The rows whose weights are not fitted are left out."""
    names, declared, index, rows = model.axis_names(), model.declarations(), [], []
    for path, term in ((p, term) for p in declared for term in found if p in found[term]):
        values = found[term][path]
        axes = zip(axes_of(path, declared[path], values.ndim), values.shape[:-1], strict=False)
        places = product(*(labels_along(names, *x) for x in axes))
        for place, row in zip(places, values.reshape(-1, len(columns)), strict=True):
            if not np.isnan(row[0]):
                index.append((f"{path}[{', '.join(map(str, place))}]" if place else path, term))
                rows.append(row)
    labels = pd.MultiIndex.from_tuples(index, names=["parameter", "term"])
    return pd.DataFrame(np.reshape(rows, (-1, len(columns))), labels, list(columns))


def shown_smooths(table: pd.DataFrame) -> dict[str, pd.DataFrame]:
    """For a summary, by title."""
    text = table.map("{:.4g}".format).replace("nan", "")
    return {"smooths and random effects": text} if len(table) else {}


def lambdas_of(found: Found) -> dict[str, dict[str, Float[np.ndarray, "*rows"]]]:
    lambdas: dict[str, dict[str, np.ndarray]] = {}
    for term, own in found.items():
        for path, values in own.items():
            lambdas.setdefault(path, {})[term] = values[..., 0].copy()
    return lambdas
