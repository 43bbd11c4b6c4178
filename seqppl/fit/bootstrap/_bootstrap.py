"""`bootstrap`: a fit's estimates on data that is simulated from it, with the states aligned."""

from typing import Any

import jax
import numpy as np

from seqppl.fit.bayes._label_switching import alignment
from seqppl.fit.bootstrap._refitting import refitted, require_point_fit, warn_of_unconverged
from seqppl.fit.bootstrap._replicates import replicated
from seqppl.fit.results._bootstrap import Bootstrap
from seqppl.fit.results._curvature import FitArguments
from seqppl.fit.results._errors import as_fitted
from seqppl.fit.results._fit import Fit
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.models._states import shows_states
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.runtime._arguments import generator, whole_number, within_memory
from seqppl.runtime._progress import tracked


def bootstrap(
    fit: Fit, replicates: int = 199, *, seed: int = 0, data: Any = None, progress: bool = True
) -> Bootstrap:
    """The parametric bootstrap: simulate data from `fit`, and fit again, so many times.

    Each data set has the lengths, times, inputs, missing values and labelled steps of the one that
    was fitted. Give the result as `errors=` to the fit's `intervals`, `table`, `covariance` and
    `derive`, to `dynamics`, or to the checks that draw bands. A fit that was saved without its
    `data` must be given the same again.

    >>> import seqppl as sp
    >>> fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> replicates = bootstrap(fit, 19)
    >>> fit.table(0.9, errors=replicates).columns[:4].tolist()
    ['Estimate', 'SE', 'Lower', 'Upper']
    """
    require_point_fit(fit)
    count, rng = whole_number("replicates", replicates, 2), generator(seed)
    model, arguments, forth = as_fitted(fit, data, "bootstrap")
    within_memory(f"{count:,} replicates", count * sum(x.size for x in values_of(model).values()))
    new, each, statuses = replicated(model, arguments.data, rng), [values_of(model)], []  # type: ignore[arg-type]
    for _ in tracked(range(count), "Bootstrap", progress):
        again = refitted(fit, model, arguments, next(new))
        each.append(values_of(again.model))
        statuses.append(again.status)
    warn_of_unconverged(statuses, "the intervals may be too narrow")
    if fit._permutable and _may_switch(model, arguments):
        each = _aligned(model, arguments, each, progress)
    samples = _in_one_form(model, _stacked(each), set(arguments.fixed))
    return Bootstrap(fit.model, forth.values({path: x[1:] for path, x in samples.items()}, 1))


def _stacked(each: list[Values]) -> Values:
    return {path: np.stack([own[path] for own in each]) for path in each[0]}


def _may_switch(model: Model, arguments: FitArguments) -> bool:
    """A mixture's states stay as they started, since they cannot pass between its components."""
    told_apart = arguments.priors or shows_states(model) or model.component_parts()
    return len(model.state_names) > 1 and not told_apart and arguments.data._labels is None  # type: ignore[union-attr]


def _aligned(model: Model, arguments: FitArguments, each: list[Values], show: bool) -> list[Values]:
    """With each replicate's states in the order that claims the steps which the first's do.

    The fits start from the estimates, so few of them need it.
    """
    base = model.with_origins(None)
    chains = Fitted(base, with_values(base, _stacked(each)), show).chains(arguments.data)
    orders = alignment(chains, np.arange(len(each)), 0)
    orders, each = orders[:, orders[0].argsort()], list(each)
    for i in np.flatnonzero((np.diff(orders) < 0).any(1)):
        moved = with_values(model, each[i]).permuted_states(orders[i])
        moved = replace(moved, state_names=model.state_names)
        if _obeys(moved, model, arguments):
            each[i] = values_of(moved)
    return each


def _obeys(moved: Model, model: Model, arguments: FitArguments) -> bool:
    """Whether a permuted replicate still has the model's structure, fixed values and ties."""
    if jax.tree.structure(moved) != jax.tree.structure(model):  # type: ignore[operator]
        return False
    new, old, tied = values_of(moved), values_of(model), arguments.tied or {}
    possible = [path for path, own in model.declarations().items() if not own.penalised]
    shared = {(n, x) for p in tied for n, x in zip(tied[p].flat, new[p].flat, strict=True) if n}
    return (
        all(((new[path] == 0) == (old[path] == 0)).all() for path in possible)
        and all((new[path] == old[path])[mask].all() for path, mask in arguments.fixed.items())
        and len(shared) == len(dict(shared))
    )


def _in_one_form(model: Model, samples: Values, fixed: set[str]) -> Values:
    """In the form of the first, the estimate: its angles, for one, are not cut off at ±π."""
    first = values_of(model)
    usual = model.canonical_form(dict(first), 0, set(), fixed)
    is_usual = all(np.allclose(x, first[path]) for path, x in usual.items())
    usual = model.canonical_form(dict(samples), 1, set() if is_usual else set(first), fixed)
    return samples | {path: x + (first[path] - x[0]) for path, x in usual.items()}
