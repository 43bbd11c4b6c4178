"""A scikit-learn classifier as a source: it scores each step by itself."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from inspect import signature
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.sparse import csr_array
from scipy.special import log_softmax
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from seqppl.data._arguments import as_sequences
from seqppl.data._inputs import Inputs
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, recode, to_codes, to_numbers
from seqppl.data._vocabulary import Vocabulary
from seqppl.models._independent import independent
from seqppl.posterior._posterior import Posterior
from seqppl.windows._sliding import SlidingWindow
from seqppl.windows._table import Window

_VOTE = 4.0  # The score of a class that is predicted with no more said. The repairs rescale it.


@dataclass(frozen=True, eq=False)
class StepClassifier:
    """A fitted `estimator`, which reads each step's inputs or, if there are none, observations."""

    estimator: Any
    vocabulary: Vocabulary

    @classmethod
    def of_fitted(cls, estimator: Any, data: Sequences) -> Self:
        """It gets the columns that it was fitted on or, if it knows no names, all of the data's."""
        if (names := getattr(estimator, "feature_names_in_", None)) is not None:
            return cls(estimator, Vocabulary(names.tolist()))
        return cls(estimator, Vocabulary().including(_with_inputs(data)._features()))

    @classmethod
    def trained(cls, estimator: Any, data: Sequences) -> Self:
        source = cls(clone(estimator), Vocabulary().including(_with_inputs(data)._features()))
        (codes, states), weights = labels_found(data), data.step_weights()
        known = np.flatnonzero(codes >= 0)
        extra = {} if weights is None else {_weight_keyword(estimator): weights[known]}
        table = source._table(data, known, named=True)
        with _naming_a_gap(data):
            source.estimator.fit(table, name_array(states)[codes[known]], **extra)
        return source

    def infer(self, data: Any, *, clamp: bool = False) -> Posterior:
        data = as_sequences(data, "inputs")
        states = to_codes(self.estimator.classes_)[1]
        logs = np.zeros((0, len(states)))
        if data.layout.size:
            table = self._table(data, slice(None), hasattr(self.estimator, "feature_names_in_"))
            with _naming_a_gap(data):
                logs = _log_probabilities(self.estimator, table, states)
        return independent(data, logs, states, clamp)

    def __repr__(self) -> str:
        return repr(self.estimator)

    def _table(self, data: Sequences, rows: Any, named: bool) -> Any:
        """A frame where the columns have names, so that a pipeline can pick them."""
        names, width = self.vocabulary.names, self.vocabulary.width
        sparse = len(names) > width and get_tags(self.estimator).input_tags.sparse
        table = Window(self.vocabulary, range(1), 0.0, sparse).table(_with_inputs(data))[rows]
        named = named and not sparse and all(isinstance(name, str) for name in names)
        return pd.DataFrame(table, columns=list(names)) if named else table


def window_posterior(window: SlidingWindow, data: Any, clamp: bool = False) -> Posterior:
    """As `window.infer`, but also for an estimator that gives no probabilities."""
    data, table = window._read(data)
    if window._states is None:
        raise TypeError("Only a window around a classifier can be calibrated, not a regressor.")
    logs = np.zeros((0, len(window._states)))
    if data.layout.size:
        table = window._completed(data, table)[:, window._kept]
        logs = _log_probabilities(window.estimator_, table, window._states)
    return independent(data, logs, window._states, clamp, window._approximate)


def _with_inputs(data: Sequences) -> Sequences:
    """A missing observation stays NaN, which some classifiers take."""
    if data._inputs is not None:
        return data
    advice = "A classifier takes symbols only as inputs, so give them as Sequences(inputs=...)."
    numbers = np.stack([to_numbers(x, data.locate, advice) for x in data.cells().T], 1)
    names = data._channels or tuple(range(numbers.shape[1]))
    inputs = Inputs(names, numbers, csr_array((len(numbers), 0)))
    return data._with(_inputs=inputs, _shows_missing=True)


def _weight_keyword(estimator: Any) -> str:
    """A pipeline's weights go to its last step."""
    if isinstance(estimator, Pipeline):
        name, last = estimator.steps[-1]
        return f"{name}__{_weight_keyword(last)}"
    takes_any = any(x.kind is x.VAR_KEYWORD for x in signature(estimator.fit).parameters.values())
    if not (takes_any or has_fit_parameter(estimator, "sample_weight")):
        raise ValueError(f"The data has weights, and {estimator!r:.40} takes none.")
    return "sample_weight"


@contextmanager
def _naming_a_gap(data: Sequences) -> Iterator[None]:
    """An estimator's tags do not tell whether it takes NaN, as a pipeline may hold an imputer."""
    try:
        yield
    except ValueError as error:
        if data._inputs is not None or "NaN" not in str(error):
            raise
        for row, channel in np.argwhere(np.isnan(data.numbers()))[:1]:
            raise ValueError(
                f"The observation at {data.locate(row, channel)} is missing, which this classifier "
                "refuses. Use one that takes NaN, such as HistGradientBoostingClassifier, or "
                "make_pipeline(SimpleImputer(add_indicator=True), classifier)."
            ) from error
        raise


def _log_probabilities(
    estimator: Any, table: Any, states: tuple[Hashable, ...]
) -> Float[np.ndarray, "N K"]:
    """From the best that the estimator has: probabilities, margins, or only its predictions."""
    classes = estimator.classes_
    if hasattr(estimator, "predict_proba"):
        scores = np.log(np.maximum(estimator.predict_proba(table), 1e-30))
    elif hasattr(estimator, "decision_function"):
        scores = estimator.decision_function(table)
        scores = np.column_stack([0 * scores, scores]) if scores.ndim == 1 else scores
    else:
        scores = _VOTE * (np.ravel(estimator.predict(table))[:, None] == classes)
    if scores.shape[1] != len(classes) or not np.isfinite(scores).all():
        raise ValueError(f"{estimator!r:.60} does not give one finite score for each class.")
    logs = np.full((len(scores), len(states)), np.log(1e-30))
    logs[:, recode(*to_codes(classes), states)] = log_softmax(scores, 1)
    return logs
