"""The schemas of the hidden Markov models and of their transitions."""

from typing import Any

import numpy as np

from seqppl.models._hmm import HMM
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import non_negative, whole_number
from seqppl.storage._schema import Keys, Schema
from seqppl.storage.schemas._parameters import MODEL


def _exactly_tied(model: Any) -> Values:
    """The tied parameters whose states differ only by a fit's rounding, made equal."""
    declared, values = model.declarations(), values_of(model)
    tied = {path: x for path, x in values.items() if declared[path].tied and x is not None}
    first = {
        path: np.broadcast_to(x[(0,) * declared[path].tied], x.shape) for path, x in tied.items()
    }
    return {path: x for path, x in first.items() if np.allclose(x, tied[path], 1e-6, 0)}


def _make_hmm(keys: Keys) -> dict[str, Any]:
    """The declarations build a prior from `sticky`, so it is checked before them."""
    return {"_sticky": keys["_sticky"] and non_negative("sticky", keys["_sticky"])}


def _check_hmm(model: Any) -> None:
    if model._states is None:  # The form that compiled code sees has no names.
        return
    model = with_values(model, _exactly_tied(model))
    arguments = HMM._arguments(model)
    arguments.update(allowed=model.allowed, sticky=model._sticky)
    HMM(model._states, model.emission, **arguments)


def _check_hsmm(model: Any) -> None:
    if model._states is not None and model.transition is not None:
        possible = np.asarray(model.transition) > 0
        if (np.diag(possible) & (possible.sum(1) > 1)).any():
            raise ValueError("An HSMM's transition must have 0 or 1 on its diagonal")


_HMM = Schema(
    "HMM",
    "models._hmm",
    "emission _unused _initial transition final _allowed _in_order _sticky",
    extends=MODEL,
    make=_make_hmm,
    check_unstacked=_check_hmm,
)
SCHEMAS = [
    _HMM,
    Schema(
        "HSMM",
        "models._hsmm",
        "duration longest _may_grow",
        extends=_HMM,
        defaults={"_may_grow": None},
        check=lambda x: whole_number("longest", x.longest),
        check_unstacked=_check_hsmm,
    ),
    Schema(
        "IOHMM",
        "models._iohmm",
        "transition_weight initial_weight _network _layers _drivers",
        extends=_HMM,
    ),
    Schema("Driver", "models._iohmm", "design centre unit"),
]
