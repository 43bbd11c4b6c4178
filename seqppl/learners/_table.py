"""What the learners share: tables with nominal columns and gaps, read as numbers."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Float
from sklearn.base import BaseEstimator, is_classifier
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from seqppl.data._values import (
    column_numbers,
    is_frame,
    recode,
    refuse_times,
    to_array,
    to_codes,
    to_pandas,
)
from seqppl.runtime._arguments import listing, plain, within_memory

Table = Float[np.ndarray, "N D"]
"""A nominal cell is its place among the column's levels. A gap or a new level is NaN."""
Targets = Float[np.ndarray, " N"]
Levels = dict[int, tuple[Hashable, ...]]
"""The levels of each nominal column, by its position."""


class Learner(BaseEstimator):
    """A subclass supplies `_fit`, and predicts from `_table`."""

    def fit(self, X: Any, y: Any) -> Self:
        """`X` is a frame or an array. Text and categorical columns are nominal; null is a gap."""
        frame = _as_frame(X)
        levels = {} if frame is None else _levels(frame)
        coded = X if frame is None else _coded(frame, levels)
        if isinstance(y, pd.Series):
            y = y.infer_objects().to_numpy()  # A nullable label keeps its type.
        table, y = validate_data(self, coded, y, dtype=float, ensure_all_finite="allow-nan")
        self._levels, self._names = levels, _names(X)
        if is_classifier(self):
            check_classification_targets(y)
            self.classes_, y = np.unique(y, return_inverse=True)
        else:
            y = column_numbers(to_array(y), "y", "For classes, use a classifier.")
            for row in np.flatnonzero(~np.isfinite(y))[:1]:
                raise ValueError(f"y has no finite value in row {row}. Drop that row.")
        self._fit(table, y)
        return self

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = True
        return tags

    def _fit(self, table: Table, y: np.ndarray) -> None:
        raise NotImplementedError

    def _table(self, X: Any) -> Table:
        check_is_fitted(self)
        # scikit-learn checks only names that are text.
        if self._names and _names(X) not in (None, self._names):
            raise ValueError(
                f"The columns were {listing(self._names)} in the fit, got {listing(X.columns)}."
            )
        if (frame := _as_frame(X, bool(self._levels))) is not None:
            validate_data(self, frame, reset=False, skip_check_array=True)
            return validate_data(
                self, _coded(frame, self._levels), reset=False, ensure_all_finite="allow-nan"
            )
        return validate_data(self, X, reset=False, dtype=float, ensure_all_finite="allow-nan")


class Readable(Learner):
    """A learner whose fitted model can be printed."""

    def describe(self, names: Sequence[Any] | None = None) -> str:
        """The fitted model as text, which is what `print` shows. `names` renames the columns."""
        check_is_fitted(self)
        count = self.n_features_in_
        if names is None:
            names = getattr(
                self, "feature_names_in_", self._names or [f"x{d}" for d in range(count)]
            )
        if len(names) != count:
            raise ValueError(f"There are {len(names)} names for {count} columns.")
        return self._text([str(name) for name in names])

    def __str__(self) -> str:
        return self.describe() if hasattr(self, "_levels") else repr(self)

    def _text(self, names: list[str]) -> str:
        raise NotImplementedError


class Indicators:
    """A table as plain numbers: a column for each nominal level, and means in the gaps.

    `groups` gives, for each nominal column, the sets of levels that get a column.
    """

    def __init__(self, table: Table, levels: Levels, groups: dict[int, list] | None = None) -> None:
        groups = groups or {d: [[i] for i in range(len(own))] for d, own in levels.items()}
        self.terms = [(d, x) for d in range(table.shape[1]) for x in groups.get(d, [None])]
        self.levels = levels
        within_memory("A column for each nominal level", 4 * len(table) * len(self.terms))
        wide = np.ma.masked_invalid(self._wide(table))
        self.mean, spread = wide.mean(0).filled(0), wide.std(0).filled(0)
        self.low, self.high = wide.min(0).filled(0), wide.max(0).filled(0)
        self.spread = np.where(self.high > self.low, spread, np.inf)  # A constant scales to 0.

    def standard(self, table: Table) -> Float[np.ndarray, "N W"]:
        return (self.filled(table) - self.mean) / self.spread

    def filled(self, table: Table) -> Float[np.ndarray, "N W"]:
        return np.where(np.isnan(wide := self._wide(table)), self.mean, wide)

    def unscaled(self, weights: Float[np.ndarray, " W+1"]) -> tuple[float, np.ndarray]:
        """An intercept and weights on `standard`, as those on `filled`."""
        own = weights[1:] / self.spread
        return float(weights[0] - own @ self.mean), own

    def equation(self, intercept: float, weights: np.ndarray, names: list[str]) -> list[str]:
        """One line for each term, with more digits where inputs far from 0 make terms cancel."""
        far = (np.abs(self.mean) / self.spread)[weights != 0].max(initial=1)
        more = int(np.log10(max(far / 10, 1)))
        lines = [f"  {intercept:.{6 + more}g}"]
        for (d, members), weight in zip(self.terms, weights, strict=True):
            name = names[d] if members is None else f"({among(names[d], self.levels[d], members)})"
            size = f"{abs(weight):.{4 + more}g}"
            lines += [f"{'-' if weight < 0 else '+'} {size} * {name}"] * bool(weight)
        return lines

    def _wide(self, table: Table) -> Float[np.ndarray, "N W"]:
        wide = table[:, [d for d, _ in self.terms]].astype(float)
        for column, (_, members) in zip(wide.T, self.terms, strict=True):
            if members is not None:
                column[:] = np.where(np.isnan(column), np.nan, np.isin(column, members))
        return wide


def among(name: str, levels: tuple[Hashable, ...], members: Sequence[int]) -> str:
    """A test of a nominal column, in its shorter form."""
    others = [i for i in range(len(levels)) if i not in members]
    negated = 0 < len(others) < len(members)
    shown = [str(plain(levels[i])) for i in sorted(others if negated else members)]
    if len(shown) == 1:
        return f"{name} {'is not' if negated else 'is'} {shown[0]}"
    return f"{name} {'not in' if negated else 'in'} {{{', '.join(shown)}}}"


def _names(X: Any) -> list[Hashable] | None:
    """A frame's columns, if they are named by something other than text, such as numbers."""
    if not isinstance(X, pd.DataFrame) or all(isinstance(x, str) for x in X.columns):
        return None
    return None if list(X.columns) == list(range(X.shape[1])) else list(X.columns)


def _as_frame(X: Any, nominal: bool = False) -> pd.DataFrame | None:
    """None for what scikit-learn can read, or refuse, by itself."""
    if is_frame(X):
        return to_pandas(X)
    cells = np.array(X, object) if isinstance(X, list | tuple) else X
    if isinstance(cells, np.ndarray) and cells.ndim == 2 and (nominal or cells.dtype.kind in "OU"):
        return pd.DataFrame(cells)
    return None


def _cells(frame: pd.DataFrame, d: int) -> np.ndarray:
    refuse_times(column := frame.iloc[:, d].infer_objects())
    if (cells := to_array(column)).dtype == object:
        text = [x if x is None or np.isscalar(x) else str(x) for x in cells]
        return np.array([(x.strip() or None) if isinstance(x, str) else x for x in text], object)
    return cells


def _levels(frame: pd.DataFrame) -> Levels:
    """Text that is all numbers is numeric. Mostly numbers is more likely a slip than a name."""
    levels = {}
    for d, dtype in enumerate(frame.dtypes):
        cells, declared = _cells(frame, d), isinstance(dtype, pd.CategoricalDtype)
        if cells.dtype != object and not declared:
            continue
        found = to_codes(cells)[1]
        text = pd.Series(found, dtype=object).astype(str)
        words = pd.to_numeric(text, errors="coerce").isna()
        if not declared and words.any() and text.str.fullmatch(r"[+-]?[\d.,]+").mean() > 0.75:
            raise ValueError(
                f"Column {frame.columns[d]!r} looks like numbers, but holds "
                f"{listing(text[words], 3)}. Make it numeric, with NaN for gaps, or categorical."
            )
        if declared or words.any():
            levels[d] = found
    return levels


def _coded(frame: pd.DataFrame, levels: Levels) -> pd.DataFrame:
    table = np.empty(frame.shape)
    for d, name in enumerate(frame.columns):
        if d in levels:
            codes = recode(*to_codes(_cells(frame, d)), levels[d])
            table[:, d] = np.where(codes < 0, np.nan, codes)
        else:
            table[:, d] = column_numbers(_cells(frame, d), name, "It was numeric in the fit.")
    return pd.DataFrame(table, columns=frame.columns)
