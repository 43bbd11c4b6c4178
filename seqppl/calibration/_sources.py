"""What `calibrate` takes as a source: one that is fitted already, or one to fit fold by fold."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.utils.validation import check_is_fitted

from seqppl.calibration._classifier import StepClassifier, window_posterior
from seqppl.calibration._folds import Folds, without_labels
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.models._model import Model
from seqppl.parameters._paths import values_of
from seqppl.posterior._posterior import Posterior
from seqppl.windows._sliding import SlidingWindow

Trainer = Callable[[Sequences], Any]
"""Gives a fitted source."""


def posterior_of(source: Any, data: Any, clamp: bool = False, **options: Any) -> Posterior:
    if isinstance(source, SlidingWindow):
        return window_posterior(source, data, clamp, **options)
    return source.infer(data, **options, **({"clamp": True} if clamp else {}))


def reads_time(source: Any) -> bool:
    """Whether the source is a model in continuous time, or a fit of one."""
    held = source, getattr(source, "model", None), getattr(source, "_model", None)
    return any(isinstance(x, Model) and x.reads_time for x in held)


def ready(source: Any, data: Sequences) -> Any:
    """A fitted source, as something with `infer`."""
    return source if hasattr(source, "infer") else StepClassifier.of_fitted(source, data)


def trainer_of(source: Any, data: Sequences, fitter: Any, progress: bool) -> Trainer | None:
    """How to fit the source, or None if it is fitted already."""
    if isinstance(source, type) or not (hasattr(source, "infer") or _is_classifier(source)):
        raise TypeError(
            "source must be a model, a fit, a sliding window or a scikit-learn classifier, "
            f"got {source!r:.60}."
        )
    if fitter is not None and not (isinstance(source, Model) and callable(fitter)):
        raise TypeError("fitter is a function such as fit_gradient, for a source that is a model.")
    if isinstance(source, Model):
        if fitter is None and all(x is not None for x in values_of(source).values()):
            return None
        # Each fold must know every symbol, even one that only the held-out steps have.
        model = source if source.conditional else source.matched_to(data)
        return partial(fitter or _default_fitter(model, data, progress), model)
    if not isinstance(source, BaseEstimator) or _is_fitted(source):
        return None
    if hasattr(source, "infer"):
        return lambda part: clone(source).fit(part)
    return partial(StepClassifier.trained, source)


def training_data(folds: Folds, fold: int, source: Any) -> Sequences:
    """The data without one fold. A block is blanked, so that no sequence gets a false start."""
    data, held = folds.data, folds.of_step == fold
    if folds.unit != "block":
        return data._only(np.flatnonzero(folds.layout.totals(held) == 0))
    data = without_labels(data, held)
    if not isinstance(source, Model) or source.conditional:
        return data
    cells = data.cells() if data.cells().dtype.kind in "iuf" else data.cells().astype(object)
    return data._with(_observations=np.where(held[:, None], np.nan, cells))


def _default_fitter(model: Model, data: Sequences, progress: bool) -> Callable[..., Any]:
    if model.conditional:
        return partial(fit_gradient, progress=progress)
    # With every state known, a blanked block is no reason to start again.
    labelled = labels_found(data)[0].min() >= 0
    return partial(fit_em, restarts=1 if labelled else None, progress=progress)


def _is_classifier(source: Any) -> bool:
    return isinstance(source, BaseEstimator) and is_classifier(source)


def _is_fitted(estimator: BaseEstimator) -> bool:
    try:
        check_is_fitted(estimator)
    except NotFittedError:
        return False
    return True
