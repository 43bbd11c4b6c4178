"""scikit-learn's metrics over the steps of all sequences, under sklearn-crfsuite's names.

Each takes the true and the predicted paths. Further options go to scikit-learn's function.
"""

from typing import Any

import sklearn.metrics

from seqppl.data._entries import common_lengths
from seqppl.estimators._samples import as_paths
from seqppl.estimators.utils import flatten

__all__ = [
    "flat_accuracy_score",
    "flat_classification_report",
    "flat_f1_score",
    "flat_fbeta_score",
    "flat_precision_score",
    "flat_recall_score",
    "sequence_accuracy_score",
]


def flat_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """The share of steps that are right."""
    return sklearn.metrics.accuracy_score(*_steps(y_true, y_pred))


def flat_precision_score(y_true: Any, y_pred: Any, **options: Any) -> Any:
    """`sklearn.metrics.precision_score` over the steps."""
    return sklearn.metrics.precision_score(*_steps(y_true, y_pred), **options)


def flat_recall_score(y_true: Any, y_pred: Any, **options: Any) -> Any:
    """`sklearn.metrics.recall_score` over the steps."""
    return sklearn.metrics.recall_score(*_steps(y_true, y_pred), **options)


def flat_f1_score(y_true: Any, y_pred: Any, **options: Any) -> Any:
    """`sklearn.metrics.f1_score` over the steps.

    >>> flat_f1_score([["B", "O"], ["B"]], [["B", "B"], ["O"]], average="micro", labels=["B"])
    0.5
    """
    return sklearn.metrics.f1_score(*_steps(y_true, y_pred), **options)


def flat_fbeta_score(y_true: Any, y_pred: Any, beta: float, **options: Any) -> Any:
    """`sklearn.metrics.fbeta_score` over the steps."""
    return sklearn.metrics.fbeta_score(*_steps(y_true, y_pred), beta=beta, **options)


def flat_classification_report(y_true: Any, y_pred: Any, labels: Any = None, **options: Any) -> Any:
    """`sklearn.metrics.classification_report` over the steps."""
    return sklearn.metrics.classification_report(*_steps(y_true, y_pred), labels=labels, **options)


def sequence_accuracy_score(y_true: Any, y_pred: Any) -> float:
    """The share of sequences in which every step is right, or 0 if there are none."""
    right = [list(a) == list(b) for a, b in zip(*_paired(y_true, y_pred), strict=True)]
    return sum(right) / max(len(right), 1)


def _steps(y_true: Any, y_pred: Any) -> list[list[Any]]:
    return [flatten(paths) for paths in _paired(y_true, y_pred)]


def _paired(y_true: Any, y_pred: Any) -> list[list[Any]]:
    """Paths of different lengths would shift every later step against its truth."""
    given = {"y_true": as_paths(y_true), "y_pred": as_paths(y_pred)}
    common_lengths(given)
    return list(given.values())
