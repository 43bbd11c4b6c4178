"""scikit-learn estimators: taggers with sklearn-crfsuite's interface, and a sequence classifier."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from seqppl.checks._metrics import accuracy
from seqppl.data._arguments import as_labelled
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.models.tagging import _crf
from seqppl.models.tagging._tagger import Tagger
from seqppl.posterior._posterior import Posterior
from seqppl.prediction._classifier import SequenceClassifier
from seqppl.runtime._arguments import non_negative, one_of, whole_number, within_memory

__all__ = ["CRF", "MEMM", "SequenceClassifier"]


class _Estimator(BaseEstimator):
    _model_class: ClassVar[type[Tagger]]

    def __init__(
        self,
        algorithm: str | None = "lbfgs",
        *,
        c1: float | None = 0,
        c2: float | None = 1,
        min_freq: float | None = 0,
        all_possible_states: bool = False,
        all_possible_transitions: bool = False,
        max_iterations: int | None = 1000,
        allowed: str | None = None,
        progress: bool = True,
    ) -> None:
        self.algorithm, self.c1, self.c2, self.min_freq = algorithm, c1, c2, min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.max_iterations, self.allowed, self.progress = max_iterations, allowed, progress

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        """`X` has each step's dict or list of features, `y` its label. A weight is a sequence's."""
        one_of("algorithm", self.algorithm or "lbfgs", ["lbfgs"])
        data = as_labelled(_listed(X), _listed(y), sample_weight)
        min_freq = non_negative("min_freq", self.min_freq or 0)
        max_iter = 1000 if self.max_iterations is None else self.max_iterations
        # CRFsuite adds the weights that were never seen with a frequency of 0, and then cuts off.
        all_weights = self.all_possible_states and not min_freq
        model = self._model_class(allowed=self.allowed, all_weights=all_weights, min_total=min_freq)
        fixed: dict[str, Any] = {"initial": True, "final": True}
        every_transition = self.all_possible_transitions and not min_freq
        if not every_transition and (rare := _rare_transitions(data, min_freq)) is not None:
            fixed["transition"] = rare
        fit = fit_gradient(
            model,
            data,
            fixed=fixed,
            l1=non_negative("c1", self.c1 or 0),
            l2=non_negative("c2", 1 if self.c2 is None else self.c2),
            max_iter=whole_number("max_iterations", max_iter),
            progress=self.progress,
        )
        self.fit_, self.classes_ = fit, name_array(fit.model.states)
        return self

    def infer(self, X: Any, *, clamp: bool = False) -> Posterior:
        """The posterior over each sequence's labels, which `decide` takes."""
        check_is_fitted(self)
        return self.fit_.infer(_listed(X), clamp=clamp)

    def predict(self, X: Any) -> list[list[Hashable]]:
        """The most probable labels of each sequence."""
        posterior = self.infer(X)
        labels = self.classes_.astype(object)  # Each is then made once, and not for every step.
        return [x.tolist() for x in posterior._data._split(labels[posterior._mixture.best_path()])]

    def predict_marginals(self, X: Any) -> list[list[dict[Hashable, float]]]:
        """For each step of each sequence, the probability of each label."""
        marginals, labels = self.infer(X).marginals(), self.classes_.tolist()
        return [[dict(zip(labels, row, strict=True)) for row in x.tolist()] for x in marginals]

    def predict_single(self, xseq: Any) -> list[Hashable]:
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: Any) -> list[dict[Hashable, float]]:
        return self.predict_marginals([xseq])[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The share of steps that are labelled right."""
        data = as_labelled(_listed(X), _listed(y))
        return accuracy(data, self.infer(data).best_path())

    @property
    def state_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """Each weight that is not 0, by feature and label."""
        check_is_fitted(self)
        return {(f, label): w for f, label, w in self.fit_.model.weights().itertuples(index=False)}

    @property
    def transition_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """Each weight that is not 0, by a label and the next."""
        check_is_fitted(self)
        labels, weights = self.classes_.tolist(), self.fit_.model.transition
        return {(labels[i], labels[j]): float(weights[i, j]) for i, j in np.argwhere(weights)}


class CRF(_Estimator):
    """A linear-chain CRF with CRFsuite's weights and objective.

    `c1` and `c2` are the L1 and L2 penalties. A weight exists if training shows its feature with
    its label, or its two labels together; `all_possible_states` and `all_possible_transitions` add
    the others. A positive `min_freq` keeps only those whose values sum to at least that much,
    whatever the other two say. `allowed` is "BIO" or "BILOU". `fit_` is the `Fit`.

    >>> X = [[{"word": "the"}, {"word": "dog", "long": True}], [{"word": "cats", "long": True}]]
    >>> CRF(c2=0.1).fit(X, [["DET", "NOUN"], ["NOUN"]]).predict([[{"word": "the"}, {"long": True}]])
    [['DET', 'NOUN']]
    """

    _model_class = _crf.CRF


class MEMM(_Estimator):
    """A maximum-entropy Markov model, with the arguments and methods of `CRF`."""

    _model_class = _crf.MEMM


def _listed(samples: Any) -> Any:
    """In scikit-learn the first axis runs over samples, which here are sequences."""
    return list(samples) if isinstance(samples, np.ndarray | pd.Series) else samples


def _rare_transitions(data: Sequences, min_freq: float) -> np.ndarray | None:
    """Those that CRFsuite would give no weight, or None if unknown labels could hide any."""
    codes, labels = labels_found(data)
    if not labels or codes.min() < 0:
        return None
    within_memory(f"A model of {len(labels):,} states", 64 * len(labels) ** 2)
    counts, later = np.zeros((len(labels), len(labels))), np.flatnonzero(data.layout.step)
    weights = data.step_weights()
    np.add.at(counts, (codes[later - 1], codes[later]), 1 if weights is None else weights[later])
    return counts < min_freq if min_freq else counts == 0
