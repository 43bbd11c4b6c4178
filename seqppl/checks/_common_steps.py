"""The observations that every one of several models explains."""

from collections.abc import Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from seqppl.data._arguments import as_sequences
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import data_columns
from seqppl.models._fitted import is_generative
from seqppl.models._hmm import HMM
from seqppl.models._model import Model


class _Lags(NamedTuple):
    """For each of the data's channels: how far back it looks, and at which channels."""

    order: Int[np.ndarray, " D"]
    reads: Bool[np.ndarray, "D D"]


def common_steps(models: Mapping[Hashable, Model], data: Any) -> dict[Hashable, Sequences]:
    """For each model in a dict, the data to fit it to so that all explain the same observations.

    An autoregression takes as given the first steps of a sequence, and those after a gap. Each
    model gets these only as far as it needs them as lags, and the rest are made missing.

    >>> import seqppl as sp
    >>> models = {order: sp.HMM(1, sp.emissions.Autoregressive(order)) for order in (1, 3)}
    >>> common_steps(models, [[3.0, 1.0, 4.0, 1.0, 5.0]])[1].observations[0].tolist()
    [nan, nan, 4.0, 1.0, 5.0]
    """
    if not isinstance(models, Mapping) or not all(map(is_generative, models.values())):
        raise TypeError("models must be a dict of HMMs, or of other models of the observations.")
    data = as_all_read(models, data)
    if not models or not data.layout.size:
        return dict.fromkeys(models, data)
    lags = [_lags_of(model, data) for model in models.values()]
    cells = data.cells()
    hidden = np.zeros((len(lags), *cells.shape), bool)
    for channels in _unlike_groups(lags):
        complete = pd.notna(cells[:, channels]).all(1)
        history = _complete_before(complete, data)[:, None]
        deepest = max(own.order[channels].max() for own in lags)
        for mask, own in zip(hidden, lags, strict=True):
            mask[:, channels] = ~complete[:, None] | (history < deepest - own.order[channels])
    return {
        name: data._with(_observations=np.where(mask, np.nan, cells)) if mask.any() else data
        for name, mask in zip(models, hidden, strict=True)
    }


def as_all_read(models: Mapping[Hashable, Model], data: Any) -> Sequences:
    """As even steps, unless every model reads time. Exact times make a likelihood a density."""
    if len({model.has_exact_times for model in models.values()}) > 1:
        raise ValueError(
            "Only some of the models take times as exact, so the likelihoods are not comparable."
        )
    return as_sequences(data, reads_time=all(model.reads_time for model in models.values()))


def _lags_of(model: Model, data: Sequences) -> _Lags:
    """A model that has no emission is taken to explain every observation."""
    count = data.cells().shape[1]
    order, reads = np.zeros(count, int), np.zeros((count, count), bool)
    if not isinstance(model, HMM):
        return _Lags(order, reads)
    columns = np.array(data_columns(model.emission, data))
    for part, span in model.emission.independent_parts():
        order[columns[span]] = part.num_required_lags()
        reads[np.ix_(columns[span], columns[span])] = part.num_required_lags() > 0
    return _Lags(order, reads)


def _unlike_groups(lags: list[_Lags]) -> list[Bool[np.ndarray, " D"]]:
    """Sets of channels that an autoregression links, and on which the models differ."""
    from scipy.sparse.csgraph import connected_components

    _, group = connected_components(np.any([own.reads for own in lags], 0))
    differs = np.any(
        [(own.order != lags[0].order) | (own.reads != lags[0].reads).any(1) for own in lags], 0
    )
    return [group == g for g in np.unique(group[differs])]


def _complete_before(complete: Bool[np.ndarray, " N"], data: Sequences) -> Int[np.ndarray, " N"]:
    """How many complete steps of its own sequence come straight before each step."""
    rows = np.arange(len(complete))
    opens = (data.layout.step == 0) | ~np.roll(complete, 1)
    return rows - np.maximum.accumulate(np.where(opens, rows, 0))
