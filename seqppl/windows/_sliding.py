"""The sliding window: each step is labelled by itself, from the inputs around it."""

from collections.abc import Hashable
from copy import copy
from dataclasses import replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from sklearn.base import BaseEstimator, clone, is_regressor
from sklearn.metrics import r2_score
from sklearn.utils import get_tags
from sklearn.utils.validation import check_is_fitted, has_fit_parameter

from seqppl.checks._metrics import accuracy
from seqppl.data._arguments import as_labelled, as_sequences
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, recode, to_codes, to_numbers
from seqppl.data._vocabulary import Vocabulary
from seqppl.models._independent import independent
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import listing, whole_number, within_memory
from seqppl.windows._table import Place, Table, Window

Targets = Float[np.ndarray, " N"]
"""A regressor's numbers or a classifier's codes, and NaN where unknown."""


class SlidingWindow(BaseEstimator):
    """Predict each label by `estimator`, from the inputs `left` steps back to `right` steps on.

    `estimator` is any scikit-learn classifier or regressor. Beyond a sequence's ends the window is
    null: numbers are `fill`, by default their means in training, named features are absent, and a
    flag `outside` is set. `columns` keeps only those named, such as `speed[-1]`, and the flags of
    their offsets.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> window = SlidingWindow(DecisionTreeClassifier(random_state=0), left=0, right=1)
    >>> window = window.fit([list("ce"), list("ca")], [list("se"), list("ka")])
    >>> window.predict([list("ce")])[0].tolist()
    ['s', 'e']
    """

    _approximate = False
    _kept: slice | np.ndarray = slice(None)

    def __init__(
        self,
        estimator: Any,
        left: int = 1,
        right: int = 1,
        *,
        fill: float | None = None,
        columns: Any = None,
    ) -> None:
        self.estimator, self.left, self.right, self.fill = estimator, left, right, fill
        self.columns = columns

    def fit(self, X: Any, y: Any = None) -> Self:
        """`X` is labelled `Sequences`, or a list of inputs with `y` a list of labels.

        Steps whose label is unknown are left out, and a sequence's weight goes to each step.
        """
        if isinstance(self.estimator, type) or not hasattr(self.estimator, "predict"):
            raise TypeError(f"estimator must be a classifier or regressor, got {self.estimator!r}.")
        data = as_labelled(X, y)
        offsets = range(
            -whole_number("left", self.left, 0), whole_number("right", self.right, 0) + 1
        )
        self._states = None if is_regressor(self.estimator) else labels_found(data)[1]
        within_memory(
            "Scoring every label of every step", data.layout.size * len(self._states or ())
        )
        targets = self._targets(data)
        vocabulary = Vocabulary().including(data._features())
        sparse = (
            len(vocabulary.names) > vocabulary.width and get_tags(self.estimator).input_tags.sparse
        )
        fill = None if self.fill is None else float(self.fill)
        unknown = float(np.nanmean(targets)) if fill is None else fill
        self._window = Window(vocabulary, offsets, unknown, sparse).filled(data, fill)
        self.estimator_ = self._trained(data, self._window.table(data), targets)
        return self

    def predict(self, X: Any) -> list[np.ndarray]:
        """One array of labels, or of a regressor's numbers, for each sequence."""
        data, table = self._read(X)
        found = self._decoded(self.estimator_, data, table) if data.layout.size else np.zeros(0)
        return data._split(found if self._states is None else self._named(found))

    def infer(self, X: Any, *, clamp: bool = False) -> Posterior:
        """The classifier's probabilities as a posterior, in which the steps are independent."""
        data, table = self._read(X)
        self._require_probabilities("infer")
        assert self._states is not None
        logs = np.zeros((0, len(self._states)))
        if data.layout.size:
            logs = self._log_probs(self.estimator_, self._completed(data, table))
        return independent(data, logs, self._states, clamp, self._approximate)

    def score(self, X: Any, y: Any = None) -> float:
        """Accuracy over the labelled steps or, for a regressor, R²."""
        data = as_labelled(X, y)
        predicted = self.predict(data)
        if self._states is not None:
            return accuracy(data, predicted)
        known = ~np.isnan(targets := self._targets(data))
        return float(r2_score(targets[known], data._in_time(np.concatenate(predicted))[known]))

    def get_feature_names_out(self, input_features: None = None) -> np.ndarray:
        """The names of the columns that `estimator_` was fitted on, such as `speed[-1]`."""
        check_is_fitted(self)
        return np.array(self._names(), object)[self._kept]

    def _names(self) -> list[str]:
        return self._window.names()

    def _places(self) -> list[Place]:
        return self._window.places()

    def _without_data(self) -> Self:
        """For a file: the features that `columns` leaves out keep their places, but no names."""
        if isinstance(self._kept, slice):
            return self
        places, old = self._places(), self._window.vocabulary
        used = {places[i][0] for i in self._kept}
        names = (
            name if name in used or isinstance(name, int) else f"(unused {i})"
            for i, name in enumerate(old.names[old.width :])
        )
        saved = copy(self)
        saved._window = replace(self._window, vocabulary=Vocabulary(old.names[: old.width], names))
        return saved

    def _wanted(self) -> slice | np.ndarray:
        if self.columns is None:
            return slice(None)
        wanted = [self.columns] if isinstance(self.columns, str) else list(self.columns)
        names, places = self._names(), self._places()
        if (unknown := sorted(set(wanted) - set(names), key=str)) or not wanted:
            raise ValueError(
                f"columns must name some of {listing(names)}, got {listing(unknown) or 'none'}."
            )
        kept = np.isin(names, wanted)
        offsets = {places[i][1] for i in np.flatnonzero(kept)}
        return np.flatnonzero(kept | [name is None and at in offsets for name, at in places])

    def _trained(self, data: Sequences, table: Table, targets: Targets) -> Any:
        known, weights = np.flatnonzero(~np.isnan(targets)), data.step_weights()
        extra = {} if weights is None else {"sample_weight": weights[known]}
        if extra and not has_fit_parameter(self.estimator, "sample_weight"):
            raise ValueError(f"The data has weights, and {self.estimator!r:.40} takes none.")
        y = targets[known] if self._states is None else self._named(targets[known])
        self._kept = self._wanted()
        return clone(self.estimator).fit(table[known][:, self._kept], y, **extra)

    def _decoded(self, estimator: Any, data: Sequences, table: Table) -> Targets:
        return self._predicted(estimator, table)

    def _completed(self, data: Sequences, table: Table) -> Table:
        """The table as the estimator reads it."""
        return table

    def _read(self, X: Any) -> tuple[Sequences, Table]:
        check_is_fitted(self)
        data = as_sequences(X, "inputs")
        return data, self._window.table(data)

    def _targets(self, data: Sequences) -> Targets:
        if data._labels is None or not labels_found(data)[1]:
            raise ValueError("A window needs labels, and the data has none.")
        if self._states is not None:
            return np.where((codes := labels_found(data)[0]) < 0, np.nan, codes)
        return to_numbers(data._labels, data.locate, "For classes, use a classifier.")

    def _named(self, targets: Targets) -> np.ndarray:
        return name_array(self._states or ())[targets.astype(int)]

    def _codes(self, labels: Any) -> np.ndarray:
        return recode(*to_codes(np.ravel(labels)), self._states or ())

    def _predicted(self, estimator: Any, table: Table) -> Targets:
        found = np.ravel(estimator.predict(table[:, self._kept]))
        return (found if self._states is None else self._codes(found)).astype(float)

    def _log_probs(self, estimator: Any, table: Table) -> Float[np.ndarray, "N K"]:
        states: tuple[Hashable, ...] = self._states or ()
        probs = np.zeros((table.shape[0], len(states)))
        probs[:, self._codes(estimator.classes_)] = estimator.predict_proba(table[:, self._kept])
        with np.errstate(divide="ignore"):
            return np.log(probs)

    def _require_probabilities(self, purpose: str) -> None:
        if self._states is None or not hasattr(self.estimator, "predict_proba"):
            raise TypeError(f"{purpose} needs a classifier that has predict_proba.")
