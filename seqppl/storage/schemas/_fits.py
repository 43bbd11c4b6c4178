"""The schemas of point fits and Bayesian fits."""

from typing import Any

from numpyro.distributions import constraints

from seqppl.fit.results._entries import GROUP, SPREAD
from seqppl.parameters._given import checked, require_shape
from seqppl.storage._schema import Schema, require
from seqppl.storage.schemas._parameters import check_values


def _check_order(model: Any, order: tuple[int, ...] | None) -> None:
    sound = order is None or sorted(order) == list(range(len(model.state_names)))
    require(sound, "A fit's order must hold each of its states once")


def _check_draws(draws: Any) -> None:
    declared, samples = draws.spec.model.declarations(), draws.samples
    for path in declared:
        shape = (*draws.shape, *draws.spec.start[path].shape)
        require_shape(f"The draws of {path}", samples[path], shape)
        by_group = (*shape[:2], len(draws.groups), *shape[2:])
        require_shape(f"The draws of {GROUP}{path}", samples.get(GROUP + path), by_group)
        checked(SPREAD + path, samples.get(SPREAD + path), constraints.nonnegative)
    require_shape("The occupancy", draws.occupancy, (*draws.shape, len(draws.model.state_names)))
    check_values(declared, samples, True)
    check_values(declared, {path: samples.get(GROUP + path) for path in declared}, True)


def _check_bootstrap(bootstrap: Any) -> None:
    values, samples = bootstrap.model.parameters(), bootstrap.samples
    require(samples.keys() == values.keys(), "A bootstrap must have samples of every parameter")
    for path, value in values.items():
        require_shape(f"The samples of {path}", samples[path], (len(bootstrap), *value.shape))
    check_values(bootstrap.model.declarations(), samples, True)


def _check_fit(fit: Any) -> None:
    _check_order(fit.model, fit._arguments and fit._arguments.order)
    states = set(range(len(fit.model.state_names)))
    require(states.issuperset(fit._never_left), "A state that is never left is not the model's")


SCHEMAS = [
    Schema(
        "Fit",
        "fit.results._fit",
        "model log_likelihood objective history status aic bic _facts _notes _size "
        "_setting=_arguments _permutable _smooths _never_left",
        defaults={"_permutable": True, "_smooths": None, "_never_left": ()},
        without_data=lambda x: x._without_data(),
        check=_check_fit,
    ),
    Schema(
        "Setting",
        "fit.results._curvature:FitArguments",
        "data fixed priors l1 l2 order tied smoothing",
        defaults={"order": None, "tied": None, "smoothing": None},
    ),
    Schema("Bootstrap", "fit.results._bootstrap", "model samples", check=_check_bootstrap),
    Schema("Smoothing", "fit.task._penalties", "lambdas penalties", check=lambda x: x.checked()),
    Schema("Quadratic", "parameters._roughness", "columns root lambdas chosen"),
    Schema("Fingerprint", "fit.results._fingerprint", "size digest groups labelled"),
    Schema(
        "BayesianFit",
        "fit.bayes._bayesian_fit",
        "_draws _model _data _method _stats _notes history",
        without_data=lambda x: x._without_data(),
    ),
    Schema(
        "Draws",
        "fit.bayes._draws",
        "origin=spec samples progress occupancy",
        defaults={"occupancy": None},
        check=_check_draws,
    ),
    Schema(
        "Origin",
        "fit.bayes._draws:Specification",
        "model start space pool pooled groups symmetric told=user_given fixed basis=sorted_by "
        "order permutable roughness terms",
        defaults={
            "basis": None,
            "order": None,
            "permutable": True,
            "roughness": None,
            "terms": None,
        },
        check=lambda x: _check_order(x.model, x.order),
    ),
    Schema("Pool", "fit.bayes._pooling", "varying space pivots", defaults={"pivots": ()}),
]
