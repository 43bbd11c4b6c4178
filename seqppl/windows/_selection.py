"""Which inputs matter, and at which offsets."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse
from sklearn.base import is_regressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GroupKFold, KFold

from seqppl.data._arguments import as_labelled
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import listing, one_of, whole_number, within_memory
from seqppl.windows import _relevance
from seqppl.windows._recurrent import RecurrentSlidingWindow
from seqppl.windows._relevance import Problem
from seqppl.windows._sliding import SlidingWindow
from seqppl.windows._stepwise import stepwise

_SCORERS = {
    "ridge": _relevance.ridge,
    "l1": _relevance.lasso,
    "mutual_information": _relevance.mutual_information,
    "relief": _relevance.relief,
}
_WRAPPERS = ("forward", "backward")
_FOLDS, _MOST_CLASSES, _MOST_COLUMNS = 5, 20, 2000


@dataclass(frozen=True, repr=False, eq=False)
class Selection:
    """What `select` found. `tree` lists a Chow-Liu tree's edges, and is otherwise None."""

    method: str
    tree: pd.DataFrame | None
    _table: pd.DataFrame

    @property
    def columns(self) -> list[str]:
        """The chosen columns, best first, as a window's `columns` takes them."""
        chosen = self._table[self._table["selected"]]
        return chosen.sort_values("score", ascending=False, kind="stable").index.tolist()

    def to_frame(self) -> pd.DataFrame:
        """For each column: its `input`, `offset` and `score`, and whether it is `selected`."""
        return self._table.copy()

    def plot(self, ax: Any = None) -> Any:
        """Draw the scores by input and offset, with the chosen ones marked. Returns the axes."""
        from seqppl.drawing import _offsets

        return _offsets.scores(ax, self._table, self.method)

    def __repr__(self) -> str:
        chosen = listing(self.columns) or "none"
        return f"Selection({self.method}, {len(self.columns)} of {len(self._table)}: {chosen})"


def select(
    X: Any,
    y: Any = None,
    *,
    method: str = "forward",
    left: int = 1,
    right: int = 0,
    feedback: int = 0,
    keep: int | None = None,
    estimator: Any = None,
    criterion: str = "cv",
    classes: bool | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Selection:
    """Choose among the inputs from `left` steps back to `right` on, and `feedback` earlier labels.

    `X` and `y` are as for `SlidingWindow.fit`. `method` is "forward" or "backward", which search
    with `estimator` by the `criterion` "cv" or "aic"; "ridge" or "l1"; "mutual_information" or
    "relief"; or "chow_liu". Each has its own rule for how many to choose, unless `keep` says.
    Labels are `classes` by default if they are text, or up to 20 whole numbers.

    >>> x = np.random.default_rng(0).normal(size=300)
    >>> select([x], [np.roll(x, 3)], method="l1", left=5).columns
    ['0[-3]']
    """
    one_of("method", method, (*_WRAPPERS, *_SCORERS, "chow_liu"))
    one_of("criterion", criterion, ("cv", "aic"))
    if method not in _WRAPPERS and (estimator is not None or criterion != "cv"):
        raise ValueError('estimator and criterion are for the methods "forward" and "backward".')
    data, keep = as_labelled(X, y), None if keep is None else whole_number("keep", keep)
    if data._weights is not None:
        raise ValueError("Selection takes no weights. Give it Sequences that have none.")
    if estimator is not None:
        classes = not is_regressor(estimator)
        if classes and not hasattr(estimator, "predict_proba"):
            raise TypeError("estimator must be a regressor, or a classifier with predict_proba.")
    classes = _look_like_classes(data) if classes is None else classes
    table, x, targets = _candidates(
        data, classes, left, right, whole_number("feedback", feedback, 0)
    )
    known = ~np.isnan(targets)
    x, targets, sequence = x[known], targets[known], data.layout.sequence[known]
    if len(targets) < 4 * _FOLDS or not np.ptp(targets):
        raise ValueError(f"Selection needs {4 * _FOLDS} labelled steps, whose labels vary.")
    # Beyond a sequence's ends, a column's mean says nothing, where a 0 may be an outlier.
    x = np.ma.masked_invalid(x)
    varied = (x.max(0) > x.min(0)).filled(False)
    x = np.where(x.mask, x.mean(0).filled(0), x.data)[:, varied]
    if not varied.any():
        raise ValueError("No input varies, so there is nothing to choose from.")

    def folds() -> list[tuple[np.ndarray, np.ndarray]]:
        if len(np.unique(sequence)) < _FOLDS:
            return list(KFold(_FOLDS).split(x))
        return list(GroupKFold(_FOLDS).split(x, groups=sequence))

    problem, tree = (
        Problem(x, targets, classes, folds, whole_number("seed", seed, 0), progress),
        None,
    )
    if method in _WRAPPERS:
        if estimator is None:
            estimator = LogisticRegression(max_iter=1000) if classes else LinearRegression()
        scores, chosen = stepwise(problem, estimator, method, criterion == "aic", keep)
    elif method in _SCORERS:
        scores, chosen = _SCORERS[method](problem)
    else:
        (scores, chosen), edges = _relevance.chow_liu(problem)
        names = [*table.index[varied], "label"]
        named = [(names[a], names[b], shared) for a, b, shared in edges]
        tree = pd.DataFrame(named, columns=["a", "b", "mutual_information"])
    if keep is not None:
        chosen = np.isin(np.arange(len(scores)), np.lexsort((-scores, ~chosen))[:keep])
    table = table.assign(score=0.0, selected=False)
    table.loc[varied, "score"], table.loc[varied, "selected"] = scores, chosen
    return Selection(method, tree, table)


def _look_like_classes(data: Sequences) -> bool:
    found = labels_found(data)[1]
    if all(type(label) in (int, float) for label in found):
        return len(found) <= _MOST_CLASSES and all(type(label) is int for label in found)
    return True


def _candidates(
    data: Sequences, classes: bool, left: int, right: int, feedback: int
) -> tuple[pd.DataFrame, np.ndarray, np.ndarray]:
    """A window's columns without its flags, NaN where they lie outside, and its targets."""
    dummy = DummyClassifier() if classes else DummyRegressor()
    window = SlidingWindow(dummy, left, right, fill=np.nan)
    if feedback:
        window = RecurrentSlidingWindow(dummy, left, right, feedback=feedback, fill=np.nan)
    window.fit(data)
    places = pd.DataFrame(window._places(), columns=["input", "offset"], dtype=object)
    places.index, real = pd.Index(window.get_feature_names_out()), places["input"].notna()
    real = real.to_numpy()
    if real.sum() > _MOST_COLUMNS:
        raise ValueError(
            f"The window has {real.sum():,} columns, and selection takes {_MOST_COLUMNS:,}. "
            "Narrow it, or give fewer inputs."
        )
    within_memory("A dense table of windows", 8 * data.layout.size * len(places))
    targets, table = window._targets(data), window._window.table(data)
    if isinstance(window, RecurrentSlidingWindow):
        table = window._with_path(data.layout, table, targets)
    dense = table.toarray() if issparse(table) else table  # type: ignore[union-attr]
    return places[real].astype({"offset": int}).rename_axis("column"), dense[:, real], targets
