"""A list of results that scikit-learn can join and index by sequence."""

from typing import Any

import numpy as np


class BySequence(list):
    """A list with an entry for each sequence, which NumPy reads as one column of lists.

    `cross_val_predict` joins the folds' predictions with NumPy. That fails on a plain list of lists
    of different lengths.
    """

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if dtype is None or np.dtype(dtype) == object:
            return np.fromiter(self, object, len(self))
        return np.array(list(self), dtype)

    def tolist(self) -> list[Any]:
        return list(self)
