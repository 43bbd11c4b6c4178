"""One fit after another, each to its own window, with states that keep their meaning."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.bayes._label_switching import assignments
from seqppl.fit.results._fit import Fit
from seqppl.models._states import component_spans
from seqppl.runtime._arguments import listing

_DRAWS = 32  # So many of a Bayesian fit's draws say which state is which.


class Refitter:
    """Calls `fitter` on the user's model, which so takes nothing from an earlier window but values.

    Those it takes only if `warm`, and only from a point fit that had no fault.
    """

    def __init__(
        self, model: Any, fitter: Callable, options: Mapping[str, Any], warm: bool
    ) -> None:
        quiet = {"progress": False} if "progress" in inspect.signature(fitter).parameters else {}
        self._model, self._fitter, self._options = model, fitter, quiet | dict(options)
        self._warm, self._sorted = warm, False
        self.last: Any = None

    def fit(self, past: Sequences, as_before: Callable[[], Sequences]) -> Any:
        """`as_before` gives the same rows, with the inputs that the last fit may look for."""
        if (start := self._warm_start(past)) is not None:
            options = {k: x for k, x in self._options.items() if k != "restarts"}
            fit = self._fitter(start, past, **options)
        else:
            fit = self._fitter(self._model, past, **self._options)
        if not isinstance(fit, Fit | BayesianFit):
            raise TypeError(f"fitter must return a fit, as fit_em does, got {type(fit).__name__}.")
        if self.last is None:
            self._sorted = _was_sorted(fit)
        elif (names := _model_of(fit).state_names) != _model_of(self.last).state_names:
            raise ValueError(
                f"This window's data names the states {listing(names)}, and an earlier one named "
                f"them {listing(_model_of(self.last).state_names)}. Name them in the model."
            )
        elif start is None and self._sorted:
            overlap = _marginals(self.last, as_before()).T @ _marginals(fit, past)
            if (np.diff(order := _best_order(_model_of(fit), overlap)) < 0).any():
                fit = fit.reorder([names[k] for k in order]).rename(list(names))
        self.last = fit
        return fit

    def _warm_start(self, past: Sequences) -> Any:
        last = self.last
        if not self._warm or not isinstance(last, Fit):
            return None
        if last._notes and last.status != "max_iter":  # An empty state, say, would stay so.
            return None
        if last._never_left:  # So would an absorbing one, which the longer past may leave.
            return None
        try:
            start = self._model.adapted_to(past).with_parameters(last.model.parameters())
        except ValueError:  # There is a new symbol or level, and so another shape.
            return None
        return start if start.axis_names() == last.model.axis_names() else None


def _model_of(fit: Any) -> Any:
    return fit.model if isinstance(fit, Fit) else fit._model


def _was_sorted(fit: Any) -> bool:
    """If not, then labels, values or a structure tell the states apart."""
    return bool(fit._facts.get("states") if isinstance(fit, Fit) else fit._draws.spec.sorted_by)


def _marginals(fit: Any, data: Sequences) -> Float[np.ndarray, "N K"]:
    posterior = fit.infer(data) if isinstance(fit, Fit) else fit.infer(data, draws=_DRAWS)
    return posterior._mixture.marginals().astype(float)


def _best_order(model: Any, overlap: Float[np.ndarray, "K K"]) -> Int[np.ndarray, " K"]:
    """For each old state, the new one that claims the same steps. A component moves as a whole."""
    if not (spans := component_spans(model)):
        return assignments(overlap[None])[0]
    kinds = [(x.part.describe(), x.part.parameters().keys()) for x in model.component_parts()]
    shared = np.array([[overlap[a, b].sum() for b in spans] for a in spans])
    shared -= (1 + overlap.sum()) * np.array([[a != b for b in kinds] for a in kinds])
    pairs = zip(spans, (spans[c] for c in assignments(shared[None])[0]), strict=True)
    return np.concatenate(
        [new.start + assignments(overlap[None, old, new])[0] for old, new in pairs]
    )
