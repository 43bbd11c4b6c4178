"""What the keyword `errors` chooses: the source of a point fit's uncertainty."""

from typing import Any
from weakref import WeakKeyDictionary

from seqppl.data._sequences import Sequences
from seqppl.fit.results._bootstrap import Bootstrap, BootstrapErrors
from seqppl.fit.results._curvature import FitArguments, curvature_of
from seqppl.fit.results._fingerprint import fitted_data
from seqppl.fit.results._intervals import NormalApproximation
from seqppl.fit.results._relabelling import Relabelling
from seqppl.models._model import Model

_KNOWN: WeakKeyDictionary[Any, dict[str, NormalApproximation]] = WeakKeyDictionary()
"""By fit and kind of error, so that a second table or picture takes no pass over the data."""


def require_known(errors: Any) -> None:
    named = isinstance(errors, str) and errors in ("hessian", "sandwich")
    if not (named or isinstance(errors, Bootstrap)):
        raise ValueError(
            'errors must be "hessian", "sandwich" or the result of sp.bootstrap(fit), got '
            f"{errors!r:.60}."
        )


def errors_of(fit: Any, errors: Any, data: Any, method: str) -> Any:
    """A `NormalApproximation` or `BootstrapErrors`. `method` names the caller for a message."""
    require_known(errors)
    if isinstance(errors, Bootstrap):
        return BootstrapErrors(errors, fit.model)
    model, arguments, forth = as_fitted(fit, data, method)
    known = _KNOWN.setdefault(fit, {})
    if "hessian" not in known:
        curvature = curvature_of(model, arguments)
        known["hessian"] = NormalApproximation(curvature, curvature.inverse_root(), forth)
    if errors not in known:
        curvature = known["hessian"].curvature
        known[errors] = NormalApproximation(curvature, curvature.sandwich_root(), forth)
    return known[errors]


def as_fitted(fit: Any, data: Any, method: str) -> tuple[Model, FitArguments, Relabelling]:
    """The model and the arguments, data included, in the fitted order; and the way back."""
    if fit._trained_for:
        raise ValueError(
            "These standard errors hold at a maximum of the likelihood, and this fit was "
            f"trained for {fit._trained_for}. Refit to resampled sequences instead."
        )
    if fit._arguments is None:
        raise ValueError(
            "Standard errors need the data, and this fit does not hold it. Fit its model again "
            "to Sequences that are all in one process's memory."
        )
    given: Sequences | None = None if data is None else fit.model.as_sequences(data)
    data = fitted_data(fit._arguments.data, given, fit.model.state_names, method)
    back = Relabelling.to_fitted(fit.model, fit._arguments.order)
    return back.model(fit.model), fit._arguments._replace(data=back.data(data)), back.inverse()
