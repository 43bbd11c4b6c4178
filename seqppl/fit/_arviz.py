"""A Bayesian fit as ArviZ's groups."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqppl._arguments import one_of, warn, whole_number
from seqppl.data._sequences import Sequences
from seqppl.fit import _pointwise
from seqppl.fit._draws import Draws
from seqppl.fit._pooling import GROUP_AXIS
from seqppl.fit._priors import UnsamplableError, prior_draws
from seqppl.models._parameters import Values
from seqppl.models._simulation import replicates

_ROOM = 2**22  # The numbers that a group of simulations holds by default.
_PRIOR_DRAWS = 1000


def to_arviz(
    draws: Draws,
    data: Sequences,
    stats: Values,
    of_prior: bool,
    log_likelihood: str | None,
    predictive: Any,
) -> Any:
    import arviz

    model, seen = draws.model, draws.model._explained(data)
    forms = _pointwise.forms_of(model)
    one_of("log_likelihood", log_likelihood, (*forms, "auto", None))
    log_likelihood = forms[0] if log_likelihood == "auto" else log_likelihood
    observed = model._outcomes(data)[seen]
    outcome, wide = "label" if model._conditional else "observation", observed.shape[1] > 1
    most = max(_ROOM // (max(observed.size, 1) * draws.shape[0]), 1)
    most = most if predictive == "auto" else whole_number("predictive", predictive or 0, 0)
    rng = np.random.default_rng(0)

    def simulated(source: Draws) -> Values:
        """The first draws of each chain, so that they keep their numbers."""
        first = replace(source, samples={path: x[:, :most] for path, x in source.samples.items()})
        rows = replicates(first.fitted().chains(data), first.count, rng)[1][:, seen]
        rows = rows.reshape(*first.shape, *observed.shape)
        if not np.isfinite(rows).all():
            warn("Some simulated observations are not finite. The priors may be too wide.")
        return {outcome: rows if wide else rows[..., 0]}

    sources = {"prior" if of_prior else "posterior": draws}
    if most and not of_prior:
        count = int(np.clip(4 * _ROOM // draws.origin.entries(), 1, _PRIOR_DRAWS))
        try:
            prior = prior_draws(draws.origin, count, rng, draws.progress)
            sources["prior"] = prior if draws.groups or not prior.groups else prior.new_group(rng)
        except UnsamplableError as error:
            warn(f"{error} So ArviZ gets no prior and no prior predictive.")
    groups: dict[str, Any] = {"observed_data": {outcome: observed if wide else observed[:, 0]}}
    for name, source in sources.items():
        groups[name] = {path: x.copy() for path, x in source.samples.items()}
        if most:
            groups[f"{name}_predictive"] = simulated(source)
    if stats:
        groups["sample_stats"] = stats
    dims = {path: list(axes) for path, axes in draws.axes().items()}
    dims[outcome] = ["step", "channel"][: 1 + wide]
    names = model._axis_names() | {GROUP_AXIS: draws.groups}
    coords = {axis: list(x) for axis, x in names.items()} | {"step": seen}
    if log_likelihood is not None and not of_prior:
        values = _pointwise.pointwise(draws.fitted().chains(data, True), log_likelihood, seen)
        point = "sequence" if log_likelihood == "sequence" else "step"
        # A variable shares its dimensions by name, and may not be named after one of them.
        name = "observation" if point == "step" and not wide else f"by_{point}"
        dims[name] = [point]
        groups["log_likelihood"] = {name: values.reshape(*draws.shape, -1)}
    if arviz.__version__.startswith("0."):
        return arviz.from_dict(**groups, coords=coords, dims=dims)
    return arviz.from_dict(groups, coords=coords, dims=dims)
