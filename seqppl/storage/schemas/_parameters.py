"""The schemas of what all parts and models share, and of the spaces that fitters search.

A part's values are checked by its own declarations, so a user's part is checked as ours are.
"""

from typing import Any

import numpy as np
from numpyro.distributions import constraints

from seqppl.models._model import Model
from seqppl.models._states import checked_states
from seqppl.parameters._declaration import STATE_AXES, Parameter, Values
from seqppl.parameters._given import checked, require_shape
from seqppl.parameters._network import Network
from seqppl.parameters._paths import values_of
from seqppl.storage._schema import Schema
from seqppl.storage._values import Form

_ROUNDING = 1e-4  # A constructor takes rows that are further from 1, but it rescales them.


def check_values(declared: dict[str, Parameter], values: Values, in_model: bool) -> None:
    """Rows and matrices are checked only `in_model`, as they are when a model is built."""
    for path, own in declared.items():
        if (value := values[path]) is None:
            continue
        if np.asarray(value).dtype.kind not in "fiu" or not hasattr(value, "shape"):
            raise ValueError(f"{path} is not an array of numbers")
        if not np.isfinite(value := np.asarray(value, float)).all():
            raise ValueError(f"{path} is not finite")
        checked(path, value, own.constraint)
        if in_model and own.constraint is constraints.simplex and not own.joins:
            rest = [values[other] for other in declared if declared[other].joins == path]
            if not any(x is None for x in rest):
                _check_sums(path, value.sum(-1) + sum(map(np.asarray, rest)))
        if in_model and own.constraint is constraints.positive_definite:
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


def _check_part(part: Any) -> None:
    check_values(part.declarations(), values_of(part), isinstance(part, Model))


def _check_state_axes(model: Any) -> None:
    """A constructor would spread one number over the states, but a file's are used as they are."""
    if model.state_names is None:  # The form that compiled code sees has no names.
        return
    declared, count = (
        model.declarations(),
        len(model.state_names and checked_states(model.state_names, dense=False)),
    )
    for path, value in values_of(model).items():
        places = [i for i, axis in enumerate(declared[path].axes) if axis in STATE_AXES]
        if value is not None and any(value.shape[i : i + 1] != (count,) for i in places):
            raise ValueError(f"{path} has the shape {value.shape}, for {count} states")


def _check_network(part: Any) -> None:
    require_shape("A network's weights", part.weights, part.network.start.shape)


PART = Schema("Part", "parameters._part", abstract=True, check=_check_part)
MODEL = Schema(
    "Model",
    "models._model",
    "_states=state_names _fitted_columns",
    extends=PART,
    abstract=True,
    defaults={"_fitted_columns": None},
    check_unstacked=_check_state_axes,
)
SCHEMAS = [
    MODEL,
    Schema(
        "NetworkPart",
        "parameters._part",
        "weights network",
        extends=PART,
        check_unstacked=_check_network,
    ),
    Schema("AtCentre", "parameters._origins", "loc scale"),
    Schema(
        "Space",
        "parameters._space",
        "blocks shears paths copies tied_rows",
        defaults={"copies": (), "tied_rows": ()},
    ),
    Schema("Copy", "parameters._copies", "index offset source target"),
    Schema("RowLayout", "parameters._tied_rows", "entry remainder free mass"),
    Schema(
        "TiedRows",
        "parameters._tied_rows",
        "layouts counts mass start index basis gauge first exponent concentration floor paths "
        "coupled",
    ),
    Schema("Shear", "parameters._space", "centre held intercept weight"),
    Schema("Covariances", "parameters._blocks", "start free index floor unit prior"),
    Schema(
        "TiedCovariances",
        "parameters._tied_covariances",
        "start free index floor unit prior leader group counted",
    ),
    Schema(
        "Entries", "parameters._blocks", "start free index lower upper unit prior floored mixing"
    ),
    Schema("Rows", "parameters._blocks", "start free index reference concentration log_constant"),
    Schema("Tied", "parameters._blocks", "block shape"),
]
FORMS = {
    "Network": Form(Network, lambda x: {"network": x.at(x.start), "whole": x.whole}, Network),
}
