"""A Bayesian fit as ArviZ's groups."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime
from itertools import takewhile
from typing import Any

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes import _pointwise
from seqppl.fit.bayes._diagnostics import MAX_TREE_DEPTH, imported_arviz
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._priors import UnsamplableError, prior_draws
from seqppl.fit.bayes._replicates import can_replicate, simulated_outcomes
from seqppl.fit.results._entries import GROUP, GROUP_AXIS
from seqppl.fit.task._axes import labels_along
from seqppl.models._rows import outcomes
from seqppl.parameters._declaration import Values
from seqppl.runtime._arguments import one_of, plain, warn, whole_number, within_memory

_ROOM = 2**22  # The numbers that a group of simulations holds, where it need not match the draws.
_AT_ONCE = 2**24
_PRIOR_DRAWS = 1000

Variables = dict[str, tuple[Sequence[str], np.ndarray]]
"""Each variable's dimensions, after any chain and draw, and its values."""


def to_arviz(
    draws: Draws,
    data: Sequences | None,
    stats: Values,
    of_prior: bool,
    log_likelihood: str | None,
    predictive: Any,
) -> Any:
    """Without `data`, there are only the draws and what follows from them alone."""
    model = draws.model
    forms = _pointwise.forms_of(model)
    one_of("log_likelihood", log_likelihood, (*forms, "auto", None))
    form = None if of_prior else forms[0] if log_likelihood == "auto" else log_likelihood
    predictive = None if predictive == "auto" else whole_number("predictive", predictive or 0, 0)
    groups = {"prior" if of_prior else "posterior": _parameters(draws)}
    names, axes = model.axis_names() | {GROUP_AXIS: draws.groups}, draws.axes()
    for path, own in _dimensions(draws).items():  # One that was renamed keeps its labels.
        for name, axis, size in zip(own, axes[path], draws.samples[path].shape[2:], strict=True):
            names.setdefault(name, tuple(labels_along(names, axis, size)))
    coords: dict[str, Any] = {axis: _labels(x) for axis, x in names.items()}
    coords |= {GROUP + axis: labels for axis, labels in coords.items()}
    if stats:
        depth = np.log2(np.maximum(stats["n_steps"], 1)).astype(int) + 1
        more = {"tree_depth": depth, "reached_max_tree_depth": depth >= MAX_TREE_DEPTH}
        groups["sample_stats"] = {name: ((), x.copy()) for name, x in (stats | more).items()}
    if not of_prior and (terms := _pointwise.log_priors(draws)):
        groups["log_prior"] = {path: ((), x) for path, x in terms.items()}
    if data is not None:
        coords |= _pointwise.counted_points(model, data)
        groups |= _of_data(draws, data, of_prior, form, predictive)
    return _assembled(groups, coords)


def _of_data(
    draws: Draws, data: Sequences, of_prior: bool, form: str | None, predictive: int | None
) -> dict[str, Variables]:
    model, rng = draws.model, np.random.default_rng(0)
    points = _pointwise.counted_points(model, data)
    observed = outcomes(model, data)[points["step"]]
    outcome, wide = "label" if model.conditional else "observation", observed.shape[1] > 1
    axes = ("step", "channel")[: 1 + wide]

    def simulated(group: str, source: Draws, count: int) -> dict[str, Variables]:
        if not can_replicate(model):
            return {}
        rows = _simulations(source, data, points["step"], count, observed.size, rng)
        return {group: {outcome: (axes, rows if wide else rows[..., 0])}}

    groups: dict[str, Variables] = {
        "observed_data": {outcome: (axes, observed if wide else observed[:, 0])}
    }
    if form is not None:
        point = "sequence" if form == "sequence" else "step"
        values = _pointwise.pointwise(draws.fitted().chains(data, True), form, points[point])
        name = outcome if point == "step" and not wide else f"by_{point}"
        groups["log_likelihood"] = {name: ((point,), values.reshape(*draws.shape, -1))}
    if predictive == 0:
        return groups
    few = predictive or max(_ROOM // (max(observed.size, 1) * draws.shape[0]), 1)
    if of_prior:
        return groups | simulated("prior_predictive", draws, few)
    # LOO-PIT weighs each draw's simulation by that draw's log-likelihood, so it needs them all.
    paired = predictive is None and outcome in groups.get("log_likelihood", ())
    groups |= simulated("posterior_predictive", draws, draws.count if paired else few)
    count = int(np.clip(4 * _ROOM // draws.spec.entries(), 1, _PRIOR_DRAWS))
    back = draws.to_fitted()
    spec = replace(draws.spec, model=back.model(draws.spec.model), order=None)
    try:
        prior = prior_draws(spec, count, rng, draws.progress).relabelled(back.inverse())
    except UnsamplableError as error:
        warn(f"{error} So ArviZ gets no prior and no prior predictive.")
        return groups
    prior = prior if draws.groups or not prior.groups else prior.new_group(rng)
    return groups | {"prior": _parameters(prior)} | simulated("prior_predictive", prior, few)


def _simulations(
    draws: Draws, data: Sequences, seen: np.ndarray, count: int, size: int, rng: np.random.Generator
) -> np.ndarray:
    """`[chain, draw, step, channel]`, from each chain's first draws, which so keep their numbers.

    `size` counts the numbers in one simulation.
    """
    first = replace(draws, samples={path: x[:, :count] for path, x in draws.samples.items()})
    within_memory(f"{first.count:,} simulations for ArviZ", first.count * size)
    flat, parts = first.flat(), []
    stride = max(_AT_ONCE // max(size, data.layout.size), 1)
    for start in range(0, first.count, stride):
        some = replace(first, samples={p: x[None, start : start + stride] for p, x in flat.items()})
        parts.append(simulated_outcomes(some, data, rng)[:, seen])
    rows = np.concatenate(parts)
    if not np.isfinite(rows).all():
        warn("Some simulated observations are not finite. The priors may be too wide.")
    return rows.reshape(*first.shape, *rows.shape[1:])


def _parameters(draws: Draws) -> Variables:
    """The draws, such that a dimension follows the same others in every variable that has it.

    ArviZ 1 labels a summary's rows in each variable's order of dimensions, but fills them in the
    order in which the chosen variables first name them. So the group comes after the dimensions
    that all pooled parameters begin with, and any that follow it get a name of their own.
    """
    axes = _dimensions(draws)
    places = zip(*(own[1:] for path, own in axes.items() if path.startswith(GROUP)), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, places)))
    variables: Variables = {}
    for path, values in draws.samples.items():
        own = axes[path]
        if path.startswith(GROUP):
            own = (*own[1 : 1 + shared], GROUP_AXIS, *(GROUP + x for x in own[1 + shared :]))
            values = np.moveaxis(values, 2, 2 + shared)
        variables[path] = own, values.copy()
    return variables


def _dimensions(draws: Draws) -> dict[str, tuple[str, ...]]:
    """The axes as xarray needs them: of one length each, once in a variable, and not reserved."""
    sizes = {axis: len(names) for axis, names in draws.model.axis_names().items()}
    taken, found = {"chain", "draw", "step", "sequence", *draws.samples}, {}
    for path, axes in draws.axes().items():
        own: list[str] = []
        for i, (axis, size) in enumerate(zip(axes, draws.samples[path].shape[2:], strict=True)):
            usable = axis not in taken and axis not in own and sizes.setdefault(axis, size) == size
            own.append(axis if usable else f"{path}_dim_{i}")
        found[path] = tuple(own)
    return found


def _labels(names: Sequence[Any]) -> list[Any]:
    """A coordinate holds one type. Names that are not all numbers or all times become text."""
    names = list(map(plain, names))
    if all(type(x) in (int, float) and abs(x) < 2**63 for x in names):
        return names
    if all(isinstance(x, datetime) and x.tzinfo is None for x in names):
        return names
    texts = list(map(str, names))
    return texts if len(set(texts)) == len(texts) else list(map(repr, names))


def _assembled(groups: dict[str, Variables], coords: dict[str, Any]) -> Any:
    """Group by group, since a name has other dimensions in `log_prior` than in `posterior`."""
    arviz = imported_arviz()

    def legal(name: str) -> str:
        """A DataTree, like a netCDF file, reads a slash as a path."""
        return name.replace("/", "_")

    old, coords = arviz.__version__.startswith("0."), {legal(k): x for k, x in coords.items()}
    found = {} if old else arviz.from_dict({})
    for group, variables in groups.items():
        values = {legal(name): x for name, (_, x) in variables.items()}
        dims = {legal(name): list(map(legal, axes)) for name, (axes, _) in variables.items()}
        drawn = [] if group == "observed_data" else ["chain", "draw"]
        leading = {"default_dims" if old else "sample_dims": drawn}
        found[group] = arviz.dict_to_dataset(values, coords=coords, dims=dims, **leading)
    return arviz.InferenceData(**found) if old else found
