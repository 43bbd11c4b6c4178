"""Networks of radial basis functions."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.spatial.distance import cdist
from scipy.special import softmax
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.cluster import KMeans
from sklearn.linear_model import LogisticRegression, RidgeCV
from sklearn.metrics import log_loss
from sklearn.preprocessing import StandardScaler
from sklearn.utils import check_random_state

from seqppl.learners._line import Line
from seqppl.learners._table import Indicators, Learner, Table, Targets
from seqppl.runtime._arguments import non_negative, one_of, whole_number, within_memory
from seqppl.runtime._progress import tracked

# The log of each function, of the squared distance in widths.
_BASES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "gaussian": lambda square: -square / 2,
    "multiquadric": lambda square: np.log1p(square) / 2,
    "inverse_multiquadric": lambda square: -np.log1p(square) / 2,
    "cauchy": lambda square: -np.log1p(square),
}


class _Network(Learner):
    def __init__(
        self,
        centers: int = 20,
        *,
        basis: str = "gaussian",
        width: float = 2.0,
        restarts: int = 1,
        random_state: Any = 0,
        progress: bool = True,
    ) -> None:
        self.centers, self.basis, self.width = centers, basis, width
        self.restarts, self.random_state, self.progress = restarts, random_state, progress

    def _fit(self, table: Table, y: np.ndarray) -> None:
        one_of("basis", self.basis, _BASES)
        if not non_negative("width", self.width):
            raise ValueError("width must be above 0.")
        self._columns, rng = Indicators(table, self._levels), check_random_state(self.random_state)
        x = self._inputs(table)
        count = min(whole_number("centers", self.centers), len(np.unique(x, axis=0)))
        within_memory(f"{count:,} centres", 4 * count * (len(x) + count))
        tries = []
        for _ in tracked(range(whole_number("restarts", self.restarts)), "Restarts", self.progress):
            clusters = KMeans(count, n_init=1, random_state=rng).fit(x)
            self._centres, own = clusters.cluster_centers_, clusters.labels_
            squares = ((x - self._centres[own]) ** 2).sum(1)
            # A cluster's mean square, drawn towards that of all, as one of a single row has none.
            spread = np.bincount(own, squares, count) + 5 * (squares.mean() or 1)
            self._widths = self.width * np.sqrt(spread / (np.bincount(own, None, count) + 5))
            tries.append(
                (*self._output_layer(self._activations(x), y), self._centres, self._widths)
            )
        _, self._output, self._centres, self._widths = min(tries, key=lambda found: found[0])

    def _inputs(self, table: Table) -> Float[np.ndarray, "N W"]:
        """Standardised, but for indicators: that would set a rare level far from everything."""
        nominal = [members is not None for _, members in self._columns.terms]
        return np.where(nominal, self._columns.filled(table), self._columns.standard(table))

    def _activations(self, x: Float[np.ndarray, "N W"]) -> Float[np.ndarray, "N C"]:
        squares = cdist(x, self._centres, "sqeuclidean") / self._widths**2
        return softmax(_BASES[self.basis](squares), 1)

    def _hidden(self, X: Any) -> Float[np.ndarray, "N C"]:
        return self._activations(self._inputs(self._table(X)))

    def _output_layer(self, hidden: np.ndarray, y: np.ndarray) -> tuple[float, Line]:
        """The fitted layer, after its loss."""
        raise NotImplementedError


class RBFNetwork(RegressorMixin, _Network):
    """Linear regression on the nearness of a row to each of `centers` k-means centres.

    `basis` is "gaussian", "multiquadric", "inverse_multiquadric" or "cauchy". A centre's width is
    `width` times its cluster's radius, and the activations sum to 1. The regression is ridge, with
    its penalty chosen by leave-one-out. Of `restarts` clusterings, the one that fits best is kept.

    >>> x = np.linspace(0, 6, 200)[:, None]
    >>> round(RBFNetwork(centers=8).fit(x, np.sin(x[:, 0])).score(x, np.sin(x[:, 0])), 2)
    1.0
    """

    def predict(self, X: Any) -> Targets:
        hidden = self._hidden(X)
        return self._output.predict(hidden)

    def _output_layer(self, hidden: np.ndarray, y: np.ndarray) -> tuple[float, Line]:
        if len(y) == 1:  # Leave-one-out needs two.
            hidden, y = hidden.repeat(2, 0), y.repeat(2)
        ridge = RidgeCV(np.logspace(-8, 1, 19), gcv_mode="svd").fit(hidden, y)
        return -ridge.best_score_, Line.of(ridge)


class RBFClassifier(ClassifierMixin, _Network):
    """An `RBFNetwork` for classes, whose output is a logistic regression."""

    def predict(self, X: Any) -> np.ndarray:
        codes = self.predict_proba(X).argmax(1)
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> Float[np.ndarray, "N K"]:
        hidden = self._hidden(X)
        return softmax(self._output.predict(hidden), 1)

    def _output_layer(self, hidden: np.ndarray, y: np.ndarray) -> tuple[float, Line]:
        count = len(self.classes_)
        if count == 1:
            return 0, Line(np.zeros((hidden.shape[1], 1)), np.zeros(1))
        within_memory(f"Scoring {count:,} classes", 4 * count * len(y))
        scaler = StandardScaler().fit(hidden)
        weights, bias = Line.of(LogisticRegression(max_iter=1000).fit(scaler.transform(hidden), y))
        first = (count - len(bias), 0)  # Of two classes, the first has no weights of its own.
        weights = np.pad(weights / scaler.scale_[:, None], ((0, 0), first))
        line = Line(weights, np.pad(bias, first) - scaler.mean_ @ weights)
        return log_loss(y, softmax(line.predict(hidden), 1)), line
