"""Data sets that are simulated from a model, and observed just as the fitted data was."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seqppl.data._design import inputs_of
from seqppl.data._labels import label_cells, label_codes
from seqppl.data._sequences import Sequences
from seqppl.data._sets import StateSet
from seqppl.emissions._reading import data_columns
from seqppl.emissions.wrappers._censored import Censored
from seqppl.fit.bayes._replicates import simulated_data
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.models._rows import outcomes
from seqppl.models._states import emitting_states
from seqppl.parameters._paths import children_of
from seqppl.runtime._arguments import within_machine


def replicated(model: Model, data: Sequences, rng: np.random.Generator) -> Iterator[Sequences]:
    """Without end. Each has the data's lengths, times and inputs, and lacks what the data lacks."""
    _require_plain(model, data)
    if data.missing_inputs():  # They are missing only where they drive nothing that is kept.
        data = data._with(_inputs=inputs_of(data))
    data = _unweighted(data)
    codes = label_codes(model.state_names, data)
    codes = np.full(data.layout.size, -1) if codes is None else codes
    # A silent state shows by its label, wherever it occurs, and is no reason to miss a step.
    silent = np.append(~np.isin(range(len(model.state_names)), emitting_states(model)), False)
    labelled = (codes >= 0) & ~silent[codes]
    missing = _missing(model, data) & ~silent[codes, None]
    while True:
        (new,) = simulated_data(Fitted(model, progress=False), data, 1, rng, True)
        rows = _rows_in(data, new) if model.has_exact_times else np.arange(data.layout.size)
        if (blank := missing[rows] & (rows >= 0)[:, None]).any():
            cells = new.cells().astype(float if new.cells().dtype.kind in "fiub" else object)
            cells[blank] = np.nan
            new = new._with(_observations=cells)
        if codes.min() < 0 and new._labels is not None:
            shown = labelled[rows] & (rows >= 0)
            shown |= silent[label_codes(model.state_names, new)] & silent[codes].any()
            labels = np.where(shown, new._labels.astype(object), None)  # type: ignore[call-overload]
            new = new._with(_labels=labels if shown.any() else None)
        yield new


def _missing(model: Model, data: Sequences) -> Bool[np.ndarray, "N D"]:
    """In the model's order of the channels, which is that of simulated data."""
    if model.conditional:
        return np.zeros((data.layout.size, 1), bool)
    if (emission := model.node_emission()) is None:
        return np.isnan(outcomes(model, data))
    return pd.isna(data.cells()[:, list(data_columns(emission, data))])


def _rows_in(data: Sequences, new: Sequences) -> Int[np.ndarray, " N"]:
    """For each of the new rows, the data's row at the same time, or -1."""
    old, own = (
        pd.DataFrame({"sequence": x.layout.sequence, "time": np.asarray(x._times)})
        for x in (data, new)
    )
    matched = own.merge(old.drop_duplicates().reset_index(), "left")
    return matched["index"].fillna(-1).to_numpy(int)


def _unweighted(data: Sequences) -> Sequences:
    """A sequence of weight 3 stands for three, which are each simulated anew."""
    if (weights := data._weights) is None:
        return data
    for i in np.flatnonzero(weights % 1)[:1]:
        raise ValueError(
            f"A bootstrap takes a weight for a number of sequences, and sequence {i} has the "
            f'weight {weights[i]:g}. Use errors="sandwich".'
        )
    within_machine("A bootstrap of these weights", 32 * int(weights @ data.lengths))
    return data._only(np.arange(len(data)).repeat(weights.astype(int)))._with(_weights=None)


def _require_plain(model: Model, data: Sequences) -> None:
    """The model does not say why a value is known only in part, so new data would know too much."""
    cells = () if data._observations is None else data._observations
    is_text = getattr(cells, "dtype", None) == np.dtype(object)
    if label_cells(data).sets or (
        is_text and any(isinstance(x, StateSet) for x in np.ravel(cells))
    ):
        reason = "sets of states"
    elif _is_censored_by_data(model):
        reason = "values that are censored by a flag or an interval"
    else:
        return
    raise ValueError(
        f"A bootstrap cannot simulate {reason}, since the model does not say when they arise. Use "
        'errors="hessian" or "sandwich".'
    )


def _is_censored_by_data(part: Any) -> bool:
    if isinstance(part, Censored) and (part.flag or part.interval):
        return True
    return any(_is_censored_by_data(child.part) for child in children_of(part))
