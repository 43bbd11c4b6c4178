"""What the constructors of models and their parts refuse, asked again of those that were read."""

import dataclasses
from typing import Any

import numpy as np
from numpyro.distributions import constraints

from seqppl.emissions._family import Family
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.bayes._pooling import GROUP, SPREAD
from seqppl.models._hmm import HMM
from seqppl.models._hsmm import HSMM
from seqppl.models._model import Model, state_names
from seqppl.models.tagging._tagger import Tagger
from seqppl.models.tagging._tagger_data import checked_allowed
from seqppl.parameters._declaration import STATE_AXES, Parameter, Values
from seqppl.parameters._given import checked, require_shape
from seqppl.parameters._part import Part
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import whole_number

_ROUNDING = 1e-4  # A constructor takes rows that are further from 1, but it rescales them.


def check_part(part: Part, stacked: bool) -> None:
    """Of a `stacked` model, and of one with no names for compiled code, only the values."""
    declared, values = part.declarations(), values_of(part)
    _check_values(declared, values, isinstance(part, Model))
    for count in ("components", "order", "longest"):
        if count in vars(part) and _is_ours(part):
            whole_number(count, getattr(part, count))
    if isinstance(part, Family) and _is_ours(part) and not _is_nameless(part):
        dataclasses.replace(part)
    if isinstance(part, Model) and part._states is not None and not stacked:
        _check_states(part, declared, values)
        if isinstance(part, HMM):
            _check_hmm(with_values(part, _exactly_tied(declared, values)))
        if isinstance(part, Tagger):
            _check_tagger(part)


def check_draws(draws: Draws) -> None:
    declared, samples = draws.origin.model.declarations(), draws.samples
    for path in declared:
        shape = (*draws.shape, *draws.origin.start[path].shape)
        require_shape(f"The draws of {path}", samples[path], shape)
        by_group = (*shape[:2], len(draws.groups), *shape[2:])
        require_shape(f"The draws of {GROUP}{path}", samples.get(GROUP + path), by_group)
        checked(SPREAD + path, samples.get(SPREAD + path), constraints.nonnegative)
    _check_values(declared, samples, True)
    _check_values(declared, {path: samples.get(GROUP + path) for path in declared}, True)


def _check_values(declared: dict[str, Parameter], values: Values, whole: bool) -> None:
    """Rows and matrices are checked only in a `whole` model, as they are when it is built."""
    for path, (constraint, _, joins, *_) in declared.items():
        if (value := values[path]) is None:
            continue
        if np.asarray(value).dtype.kind not in "fiu" or not hasattr(value, "shape"):
            raise ValueError(f"{path} is not an array of numbers")
        if not np.isfinite(value := np.asarray(value, float)).all():
            raise ValueError(f"{path} is not finite")
        checked(path, value, constraint)
        if whole and constraint is constraints.simplex and not joins:
            rest = [values[other] for other in declared if declared[other].joins == path]
            if not any(x is None for x in rest):
                _check_sums(path, value.sum(-1) + sum(map(np.asarray, rest)))
        if whole and constraint is constraints.positive_definite:
            _check_covariances(path, value)


def _check_sums(path: str, totals: np.ndarray) -> None:
    for total in np.ravel(totals)[np.ravel(np.abs(totals - 1) > _ROUNDING)][:1]:
        raise ValueError(f"{path} must sum to 1, but sums to {total:.6g}")


def _check_covariances(path: str, matrices: np.ndarray) -> None:
    if ((variances := matrices.diagonal(0, -2, -1)) > 0).all():
        scaled = matrices / np.sqrt(variances[..., None]) / np.sqrt(variances[..., None, :])
        skew, least = np.abs(scaled - scaled.mT).max(), np.linalg.eigvalsh(scaled).min()
        if skew < _ROUNDING and least > -_ROUNDING:
            return
    raise ValueError(f"{path} must be symmetric and positive definite")


def _check_states(model: Model, declared: dict[str, Parameter], values: Values) -> None:
    """A constructor would spread one number over the states, but a file's are used as they are."""
    count = len(model._states and state_names(model._states))
    for path, value in values.items():
        places = [i for i, axis in enumerate(declared[path].axes) if axis in STATE_AXES]
        if value is not None and any(value.shape[i : i + 1] != (count,) for i in places):
            raise ValueError(f"{path} has the shape {value.shape}, for {count} states")


def _exactly_tied(declared: dict[str, Parameter], values: Values) -> Values:
    """The tied parameters whose states differ only by a fit's rounding, made equal."""
    tied = {path: x for path, x in values.items() if declared[path].tied and x is not None}
    first = {
        path: np.broadcast_to(x[(0,) * declared[path].tied], x.shape) for path, x in tied.items()
    }
    return {path: x for path, x in first.items() if np.allclose(x, tied[path], 1e-6, 0)}


def _check_hmm(model: HMM) -> None:
    arguments = HMM._arguments(model)
    arguments.update(allowed=model.allowed, sticky=model._sticky)
    HMM(model._states, model.emission, **arguments)
    if isinstance(model, HSMM) and model.transition is not None:
        moves = np.asarray(model.transition) > 0
        if (np.diag(moves) & (moves.sum(1) > 1)).any():
            raise ValueError("An HSMM's transition must have 0 or 1 on its diagonal")


def _check_tagger(model: Tagger) -> None:
    """Compiled code does not check an index, and would read some other weight."""
    checked_allowed(model._options.allowed, model._states)
    whole_number("min_count", model._options.min_count)
    for path, linear in (("weight", model._nodes), ("transition_weight", model._edges)):
        require_shape(path, getattr(model, path), linear.cells.shape[1:])
        sizes = len(linear.vocabulary.names), *[len(model._states)] * (len(linear.cells) - 1)
        if any(((x < 0) | (x >= n)).any() for x, n in zip(linear.cells, sizes, strict=True)):
            raise ValueError(f"{path} belongs to a feature or a state that the model lacks")
    if model._network is not None:
        require_shape("scorer", model._scorer, model._network.start.shape)


def _is_ours(part: Part) -> bool:
    return type(part).__module__.startswith("seqppl.")


def _is_nameless(part: Any) -> bool:
    names = [x.name for x in dataclasses.fields(part) if "host_only" in x.metadata]
    return all(getattr(part, name) is None for name in names)
