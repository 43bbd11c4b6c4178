"""Stepwise selection around an estimator."""

from typing import Any

import numpy as np
from jaxtyping import Bool
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.feature_selection import SequentialFeatureSelector
from sklearn.model_selection import cross_val_score
from sklearn.preprocessing import scale

from seqppl.runtime._progress import progress_bar
from seqppl.windows._relevance import Problem, Scored


def stepwise(
    problem: Problem, estimator: Any, direction: str, aic: bool, keep: int | None
) -> Scored:
    """A column's score is the log-likelihood that it adds to the chosen ones, by the criterion.

    AIC counts a parameter for each column, and for each class but one.
    """
    x, y, rows = scale(problem.x), problem.y, np.arange(len(problem.y))
    folds = [(rows, rows)] if aic else problem.folds()
    per_column = (len(np.unique(y)) - 1 if problem.classes else 1) if aic else 0
    # Cross-validation charges nothing for a useless column, and would take half of them.
    min_gain, floor = 1e-6 if aic else 2.0, 1e-12 * y.var()

    def penalised_log_likelihood(fitted: Any, inputs: np.ndarray, truth: np.ndarray) -> float:
        bar.update()
        if problem.classes:
            chance = (fitted.predict_proba(inputs) * (fitted.classes_ == truth[:, None])).sum(1)
            each = np.log(np.maximum(chance, 0.1 / len(y))).mean()
        else:
            each = -np.log(np.mean((np.ravel(fitted.predict(inputs)) - truth) ** 2) + floor) / 2
        return len(y) * each - per_column * inputs.shape[1]

    def criterion(chosen: Bool[np.ndarray, " F"]) -> float:
        dummy = DummyClassifier() if problem.classes else DummyRegressor()
        model, inputs = (estimator, x[:, chosen]) if chosen.any() else (dummy, x[:, :1])
        found = cross_val_score(
            model, inputs, y, cv=folds, scoring=penalised_log_likelihood, error_score="raise"
        )
        return found.mean() + per_column * (not chosen.any())

    def gains(chosen: Bool[np.ndarray, " F"]) -> np.ndarray:
        flipped = np.array([criterion(other) for other in chosen ^ np.eye(len(chosen), dtype=bool)])
        return np.where(chosen, 1, -1) * (criterion(chosen) - flipped)

    with progress_bar("Selecting", None, " fits", problem.progress) as bar:
        chosen = np.ones(x.shape[1], bool)
        if (keep or 1) < len(chosen):
            chosen = SequentialFeatureSelector(
                clone(estimator),
                n_features_to_select=keep or "auto",
                tol=min_gain if direction == "forward" else -min_gain,
                direction=direction,
                scoring=penalised_log_likelihood,
                cv=folds,
            ).fit(x, y).get_support()  # fmt: skip
        scores = gains(chosen)
        # scikit-learn's search can end neither with every column nor with none.
        if keep is None and min(chosen.sum(), (~chosen).sum()) <= 1:
            wanted = scores > min_gain
            if wanted.all() or not wanted.any():
                chosen, scores = wanted, gains(wanted)
    return scores, chosen
