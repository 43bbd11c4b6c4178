"""Whole sequences classified by one model per class."""

from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np
from jaxtyping import Float
from scipy.special import logsumexp
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array, to_array, to_codes
from seqppl.decisions._decision import decide
from seqppl.decisions._per_step import CostMatrix
from seqppl.fit.em._fit_em import fit_em
from seqppl.models._fitted import fitted, is_generative
from seqppl.models._independent import independent
from seqppl.models._model import Model
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing, non_negative
from seqppl.runtime._progress import tracked


class SequenceClassifier(ClassifierMixin, BaseEstimator):
    """Fits a copy of `model` to the sequences of each class, and classifies by Bayes' rule.

    `fitter` is `fit_em` by default, and takes the keywords in `options`. `prior` maps each class to
    its probability; by default it is the class's share of the sequences. `fits_` holds each class's
    fit. A Bayesian fit scores a sequence by its likelihood averaged over the draws.

    >>> import seqppl as sp
    >>> counts = [[0, 1, 0], [1, 0], [7, 9, 8], [9, 6]]
    >>> model = sp.HMM(1, sp.emissions.Poisson())
    >>> classifier = SequenceClassifier(model).fit(counts, ["quiet", "quiet", "busy", "busy"])
    >>> classifier.predict([[8, 8], [0]]).tolist()
    ['busy', 'quiet']
    """

    def __init__(
        self,
        model: Model,
        *,
        fitter: Callable[..., Any] | None = None,
        options: Mapping[str, Any] | None = None,
        prior: Mapping[Any, float] | None = None,
    ) -> None:
        self.model, self.fitter, self.options, self.prior = model, fitter, options, prior

    def fit(self, X: Any, y: Any = None) -> Self:
        """`y` holds each sequence's class. Without it, the labels of `X` are the classes."""
        if not is_generative(self.model):
            raise TypeError(
                "model must be an HMM, or another model of the observations, "
                f"got {type(self.model).__name__}."
            )
        data = self.model.as_sequences(X)
        codes, classes = to_codes(_classes(data, y))
        if (codes < 0).any() or len(classes) < 2:
            raise ValueError("Give every sequence a class, with at least two different ones.")
        data = data._with(_labels=None) if y is None else data
        shares = np.bincount(codes, data._weights).astype(float)
        if self.prior is not None:
            if set(self.prior) != set(classes):
                raise ValueError(f"prior must name the classes {listing(classes)}.")
            shares = np.array(
                [non_negative("A class's prior", self.prior[name]) for name in classes]
            )
        # Every class reads the same symbols and inputs, whichever of them it has seen.
        model, options = self.model.matched_to(data), dict(self.options or {})
        fits = [
            (self.fitter or fit_em)(model, data._only(np.flatnonzero(codes == i)), **options)
            for i in tracked(range(len(classes)), "Classes", options.get("progress", True))
        ]
        self.fits_, self.classes_ = dict(zip(classes, fits, strict=True)), name_array(classes)
        self.class_prior_ = shares / shares.sum()
        return self

    def predict_log_proba(self, X: Any) -> Float[np.ndarray, "S C"]:
        check_is_fitted(self)
        data, columns = self.model.as_sequences(X), []
        for fit in self.fits_.values():
            chains = fitted(fit, 200, chains_only=True).chains(data)
            steps = (
                np.nan_to_num(x, nan=-np.inf, neginf=-np.inf)
                for _, x in chains.run(_queries.log_scales)
            )
            totals = np.hstack([chains.layout.totals(x.T) for x in steps])
            columns.append(logsumexp(totals, 1) - np.log(totals.shape[1]))
        with np.errstate(divide="ignore"):
            joint = np.column_stack(columns) + np.log(self.class_prior_)
        for i in np.flatnonzero((joint == -np.inf).all(1))[:1]:
            raise ValueError(
                f"Sequence {i} is impossible in every class. A fit may have set a probability to "
                "0, which a Dirichlet prior above 1 prevents."
            )
        return joint - logsumexp(joint, 1, keepdims=True)

    def predict_proba(self, X: Any) -> Float[np.ndarray, "S C"]:
        """One row per sequence, in the order of `classes_`."""
        return np.exp(self.predict_log_proba(X))

    def infer(self, X: Any) -> Posterior:
        """For `decide`: each sequence as one step, whose states are the classes."""
        data, log_probs = self.model.as_sequences(X), self.predict_log_proba(X)
        steps = Sequences(labels=[[None]] * len(data))._with(_ids=data._ids)
        return independent(steps, log_probs, tuple(self.fits_))

    def predict(self, X: Any, costs: Any = None) -> np.ndarray:
        """The most probable class or, with `costs[action][truth]`, the action of least cost."""
        if costs is None:
            best = self.predict_log_proba(X).argmax(1)
            return self.classes_[best]
        return np.concatenate(decide(self.infer(X), CostMatrix(costs)).actions)

    def score(self, X: Any, y: Any = None, sample_weight: Any = None) -> float:
        """The share of sequences whose class is predicted."""
        right = self.predict(X).astype(object) == _classes(self.model.as_sequences(X), y)
        return float(np.average(right, weights=sample_weight))


def _classes(data: Sequences, y: Any) -> np.ndarray:
    if y is not None:
        if (classes := to_array(y)).shape != (len(data),):
            raise ValueError(f"y must hold one class for each of {counted(len(data), 'sequence')}.")
        return classes
    (codes, found), layout = labels_found(data), data.layout
    if not found:
        raise ValueError("Give each sequence's class, as y or as the labels of its steps.")
    own = np.full(len(data), -1)
    np.maximum.at(own, layout.sequence, codes)
    for row in np.flatnonzero((codes >= 0) & (codes != own[layout.sequence]))[:1]:
        raise ValueError(
            f"A sequence has one class, but there are several in that of {data.locate(row)}."
        )
    return np.array([*found, None], object)[own]
