"""A fitted linear map as plain numbers, which mean the same in every release of scikit-learn."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float


class Line(NamedTuple):
    weights: Float[np.ndarray, "F *outputs"]
    intercept: Float[np.ndarray, "*outputs"]

    @classmethod
    def of(cls, estimator: Any) -> "Line":
        return cls(estimator.coef_.T, np.asarray(estimator.intercept_))

    def predict(self, x: Float[np.ndarray, "N F"]) -> Float[np.ndarray, "N *outputs"]:
        return x @ self.weights + self.intercept
