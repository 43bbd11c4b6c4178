"""A point fit made again on other data, by the same fitter and under the same constraints."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any

from seqppl.data._sequences import Sequences
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.fit.results._curvature import FitArguments
from seqppl.fit.results._fit import Fit
from seqppl.models._model import Model
from seqppl.runtime._arguments import warn


def require_point_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(
            f"A bootstrap takes the result of fit_em or fit_gradient, got {type(fit).__name__}."
        )


def fitter_of(fit: Fit) -> Callable[..., Fit]:
    """The one that made it, whose compiled programs then serve every replicate."""
    return fit_em if fit._facts.get("fit", "").startswith("EM") else fit_gradient


def refitted(fit: Fit, model: Model, arguments: FitArguments, data: Sequences) -> Fit:
    """From one start, at `model`: the fit's own, in the order that `arguments` go by.

    Any lambdas stay as the fit has them.
    """
    fitter = fitter_of(fit)
    options = {"fixed": arguments.fixed, "tied": arguments.tied, "priors": arguments.priors}
    options |= arguments.smoothing._asdict() if arguments.smoothing else {}
    penalties = {} if fitter is fit_em else {"l1": arguments.l1, "l2": arguments.l2}
    return quietly(fitter, model, data, restarts=1, **options, **penalties)


def quietly(fitter: Callable[..., Fit], model: Model, data: Sequences, **options: Any) -> Fit:
    """An empty state or a floor in a replicate is part of the distribution that is sought."""
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        return fitter(model, data, progress=False, **options)


def warn_of_unconverged(statuses: Sequence[str], consequence: str) -> None:
    if (count := sum(status != "converged" for status in statuses)) > len(statuses) / 10:
        warn(f"{count} of {len(statuses)} fits to replicates did not converge, so {consequence}.")
