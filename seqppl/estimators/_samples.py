"""`X` and `y`, in the forms that scikit-learn and sklearn-crfsuite pass around."""

from collections.abc import Iterable, MappingView, Sized
from typing import Any

import numpy as np
import pandas as pd


def as_features(X: Any) -> Any:
    """In scikit-learn the first axis runs over samples, which here are sequences."""
    X = _listed(X)
    if not isinstance(X, list | tuple):
        return X
    # python-crfsuite's ItemSequence cannot be iterated, but gives a dict for each step.
    return [x.items() if type(x).__name__ == "ItemSequence" else _consumed(x) for x in X]


def as_paths(y: Any) -> Any:
    """As in CRFsuite, a label that is bytes is read as UTF-8 text."""
    y = _listed(y)
    return [_decoded(_consumed(path)) for path in y] if isinstance(y, list | tuple) else y


def _listed(samples: Any) -> Any:
    by_row = isinstance(samples, np.ndarray | pd.Series | MappingView)
    return list(samples) if by_row else _consumed(samples)


def _consumed(items: Any) -> Any:
    """A generator, or any other iterable that has no length, as a list."""
    lazy = isinstance(items, Iterable) and not isinstance(items, Sized)
    return list(items) if lazy else items


def _decoded(path: Any) -> Any:
    first = next(iter(path), None) if isinstance(path, list | tuple | np.ndarray) else None
    if not isinstance(first, bytes):
        return path
    return [label.decode() if isinstance(label, bytes) else label for label in path]
