"""The CRF and the MEMM as scikit-learn estimators, with sklearn-crfsuite's interface."""

import pickle
from collections.abc import Hashable
from typing import Any, ClassVar, NoReturn, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from seqppl.checks._metrics import accuracy
from seqppl.data._arguments import as_labelled
from seqppl.data._by_sequence import BySequence
from seqppl.data._labels import labels_found
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.estimators._options import StoppingRule, require_supported
from seqppl.estimators._samples import as_features, as_paths
from seqppl.estimators._training_log import TrainingLog, Watcher
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.fit.gradient._steps import LbfgsSettings
from seqppl.models.tagging import _crf
from seqppl.models.tagging._tagger import Tagger
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import non_negative, whole_number, within_memory

_ANY_GAIN = 1e-30  # Under this `tol`, a fit goes on for as long as rounding lets it gain.


class _Estimator(BaseEstimator):
    _model_class: ClassVar[type[Tagger]]

    def __init__(
        self,
        algorithm: str | None = "lbfgs",
        min_freq: float | None = 0,
        all_possible_states: bool | None = False,
        all_possible_transitions: bool | None = False,
        c1: float | None = 0,
        c2: float | None = 1,
        max_iterations: int | None = None,
        num_memories: int | None = None,
        epsilon: float | None = None,
        period: int | None = None,
        delta: float | None = None,
        linesearch: str | None = None,
        max_linesearch: int | None = None,
        calibration_eta: None = None,
        calibration_rate: None = None,
        calibration_samples: None = None,
        calibration_candidates: None = None,
        calibration_max_trials: None = None,
        pa_type: None = None,
        c: None = None,
        error_sensitive: None = None,
        averaging: None = None,
        variance: None = None,
        gamma: None = None,
        verbose: bool | None = False,
        model_filename: None = None,
        keep_tempfiles: bool | None = False,
        trainer_cls: None = None,
        *,
        allowed: str | None = None,
        progress: bool = True,
    ) -> None:
        self.algorithm = algorithm
        self.min_freq = min_freq
        self.all_possible_states = all_possible_states
        self.all_possible_transitions = all_possible_transitions
        self.c1 = c1
        self.c2 = c2
        self.max_iterations = max_iterations
        self.num_memories = num_memories
        self.epsilon = epsilon
        self.period = period
        self.delta = delta
        self.linesearch = linesearch
        self.max_linesearch = max_linesearch
        self.calibration_eta = calibration_eta
        self.calibration_rate = calibration_rate
        self.calibration_samples = calibration_samples
        self.calibration_candidates = calibration_candidates
        self.calibration_max_trials = calibration_max_trials
        self.pa_type = pa_type
        self.c = c
        self.error_sensitive = error_sensitive
        self.averaging = averaging
        self.variance = variance
        self.gamma = gamma
        self.verbose = verbose
        self.model_filename = model_filename
        self.keep_tempfiles = keep_tempfiles
        self.trainer_cls = trainer_cls
        self.allowed = allowed
        self.progress = progress

    def fit(
        self,
        X: Any,
        y: Any = None,
        X_dev: Any = None,
        y_dev: Any = None,
        *,
        sample_weight: Any = None,
    ) -> Self:
        """`X` has each step's dict or list of features, `y` its label. A weight is a sequence's.

        `X_dev` and `y_dev` are not trained on. They are scored after each iteration, in
        `training_log_`.
        """
        require_supported(vars(self))
        data = as_labelled(as_features(X), as_paths(y), sample_weight)
        held_out, rule = _held_out(X_dev, y_dev), StoppingRule.of(vars(self))
        watcher = Watcher(rule, held_out, bool(self.verbose))
        watched = rule is not None or held_out is not None or self.verbose
        settings = LbfgsSettings(
            watch=watcher if watched else None, warn_of_cap=not self.max_iterations
        )
        if self.num_memories is not None:
            settings = settings._replace(memory=whole_number("num_memories", self.num_memories))
        if self.max_linesearch is not None:
            trials = whole_number("max_linesearch", self.max_linesearch)
            settings = settings._replace(max_refusals=trials - 1)
        min_freq = non_negative("min_freq", self.min_freq or 0)
        # CRFsuite adds the weights that were never seen with a frequency of 0, and then cuts off.
        all_weights = bool(self.all_possible_states) and not min_freq
        model = self._model_class(allowed=self.allowed, all_weights=all_weights, min_total=min_freq)
        fixed: dict[str, Any] = {"initial": True, "final": True}
        every_transition = self.all_possible_transitions and not min_freq
        if not every_transition and (rare := _rare_transitions(data, min_freq)) is not None:
            fixed["transition"] = rare
        self.fit_ = fit_gradient(
            model,
            data,
            fixed=fixed,
            l1=non_negative("c1", self.c1 or 0),
            l2=non_negative("c2", 1 if self.c2 is None else self.c2),
            optimizer=settings,
            max_iter=whole_number("max_iterations", self.max_iterations or 1000),
            tol=None if rule is None else _ANY_GAIN,
            progress=self.progress and not self.verbose,
        )
        self._records = watcher.records
        return self

    def infer(self, X: Any, *, clamp: bool = False) -> Posterior:
        """The posterior over each sequence's labels, which `decide` takes."""
        if not hasattr(self, "fit_"):
            require_supported(vars(self))  # The model may be expected from `model_filename`.
        check_is_fitted(self)
        return self.fit_.infer(as_features(X), clamp=clamp)

    def predict(self, X: Any) -> list[list[Hashable]]:
        """The most probable labels of each sequence."""
        posterior = self.infer(X)
        labels = name_array(self.classes_).astype(object)  # Each is made once, not for every step.
        paths = posterior._data._split(labels[posterior._mixture.best_path()])
        return BySequence(path.tolist() for path in paths)

    def predict_marginals(self, X: Any) -> list[list[dict[Hashable, float]]]:
        """For each step of each sequence, the probability of each label."""
        marginals, labels = self.infer(X).marginals(), self.classes_
        return BySequence(
            [dict(zip(labels, row, strict=True)) for row in x.tolist()] for x in marginals
        )

    def predict_single(self, xseq: Any) -> list[Hashable]:
        return self.predict([xseq])[0]

    def predict_marginals_single(self, xseq: Any) -> list[dict[Hashable, float]]:
        return self.predict_marginals([xseq])[0]

    def score(self, X: Any, y: Any = None) -> float:
        """The share of steps that are labelled right."""
        data = as_labelled(as_features(X), as_paths(y))
        return accuracy(data, self.infer(data).best_path())

    @property
    def classes_(self) -> list[Hashable]:
        """The labels, sorted. Each reading gives a new list, which may be changed."""
        check_is_fitted(self)
        return self.fit_.model.states

    @property
    def attributes_(self) -> list[Hashable]:
        """The names of the features that have a weight other than 0."""
        return list(dict.fromkeys(feature for feature, _ in self.state_features_))

    @property
    def num_attributes_(self) -> int:
        return len(self.attributes_)

    @property
    def size_(self) -> int:
        """The size in bytes of the weights other than 0 and their names, when pickled."""
        return len(pickle.dumps((self.state_features_, self.transition_features_)))

    @property
    def training_log_(self) -> TrainingLog:
        """Its `iterations` and `last_iteration` hold the loss, and any scores on `X_dev`."""
        check_is_fitted(self)
        return TrainingLog.of(self.fit_, self._records)

    @property
    def tagger_(self) -> NoReturn:
        """Not supported: there is no tagger of python-crfsuite's."""
        raise AttributeError(
            "tagger_ is not supported, as python-crfsuite is not used. Use predict_single and "
            "predict_marginals_single, or infer(X) for the probabilities of whole paths."
        )

    @property
    def state_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """Each weight that is not 0, by feature and label."""
        check_is_fitted(self)
        return {(f, label): w for f, label, w in self.fit_.model.weights().itertuples(index=False)}

    @property
    def transition_features_(self) -> dict[tuple[Hashable, Hashable], float]:
        """Each weight that is not 0, by a label and the next."""
        check_is_fitted(self)
        labels, weights = self.classes_, self.fit_.model.transition
        return {(labels[i], labels[j]): float(weights[i, j]) for i, j in np.argwhere(weights)}


class CRF(_Estimator):
    """A linear-chain CRF with CRFsuite's weights and objective.

    `c1` and `c2` are the L1 and L2 penalties. A weight exists if training shows its feature with
    its label, or its two labels together; `all_possible_states` and `all_possible_transitions` add
    the others. A positive `min_freq` keeps only those whose values sum to at least that much,
    whatever the other two say. `allowed` is a tagging scheme, such as "BIO". `fit_` is the `Fit`.

    `epsilon`, `delta` and `period` set CRFsuite's rule for stopping, and `num_memories` and
    `max_linesearch` tune L-BFGS. `fit` refuses other algorithms and their arguments by name, as it
    does `model_filename`, `trainer_cls`, and any `linesearch` but "Backtracking".

    >>> X = [[{"word": "the"}, {"word": "dog", "long": True}], [{"word": "cats", "long": True}]]
    >>> CRF(c2=0.1).fit(X, [["DET", "NOUN"], ["NOUN"]]).predict([[{"word": "the"}, {"long": True}]])
    [['DET', 'NOUN']]
    """

    _model_class = _crf.CRF


class MEMM(_Estimator):
    """A maximum-entropy Markov model, with the arguments and methods of `CRF`."""

    _model_class = _crf.MEMM


def _held_out(X_dev: Any, y_dev: Any) -> Sequences | None:
    if X_dev is None and y_dev is None:
        return None
    if X_dev is None or (y_dev is None and not isinstance(X_dev, Sequences)):
        raise ValueError("Give both X_dev and y_dev. Weights go by name, as sample_weight=.")
    return as_labelled(as_features(X_dev), as_paths(y_dev))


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
