"""The schemas of the hidden Markov models and of their transitions.

An HMM with a matrix, an IOHMM and an HSMM are saved flat, with the fields of their parts as their
own keys. Any other part, such as that of an HSMM with inputs, is saved as itself,
under the key "transition" or "_initial".
"""

import dataclasses
from typing import Any

import numpy as np

from seqppl.data._design import Design
from seqppl.data._elapsed import checked_unit
from seqppl.models._hmm import HMM
from seqppl.parameters._declaration import Values
from seqppl.parameters._part import NetworkPart
from seqppl.parameters._paths import replace, values_of, with_values
from seqppl.runtime._arguments import non_negative, whole_number
from seqppl.storage._schema import Keys, Schema, are_indices, require
from seqppl.storage.schemas._parameters import MODEL, PART
from seqppl.transitions import Durations, HigherOrder, Initial, Matrix, Regression, Transitions
from seqppl.transitions._cycle import checked_cycle
from seqppl.transitions._inputs import InputEncoder
from seqppl.transitions._rows import checked_successors
from seqppl.transitions._successors import Successors


def _flat_keys(model: HMM) -> Keys:
    initial, transitions, flat = model.initial_part, model.transitions, model._has_short_paths()
    flat = flat and not (isinstance(transitions, Durations) and transitions.reads_inputs)
    matrix: Any = getattr(transitions, "between", transitions) if flat else Matrix()
    unused = ("initial",) * initial.is_stationary + ("final",) * (not matrix.can_end)
    plain = type(initial) is Initial and not (initial.reads_inputs or initial.at_first_step)
    return {
        "_unused": unused,
        "_initial": initial.probs if plain else initial,
        "transition": matrix.probs if flat else transitions,
        "final": matrix.final,
        "_allowed": _allowed_key(matrix),
        "_in_order": matrix.left_to_right,
        "_sticky": matrix.sticky,
    }


def _allowed_key(matrix: Matrix) -> Any:
    """A compact matrix has its table of successors, and any other its mask as nested tuples."""
    if not isinstance(matrix.allowed, Successors):
        return matrix.allowed
    if matrix.is_compact:
        return matrix.allowed.table
    return tuple(map(tuple, matrix.allowed.dense().tolist()))


def _allowed_fields(key: Any) -> Keys:
    if isinstance(key, np.ndarray):
        return {"allowed": Successors.checked("allowed", key, len(key)), "_compact": True}
    return {"allowed": key if isinstance(key, str) else checked_successors(key), "_compact": False}


def _iohmm_keys(model: Any) -> Keys:
    initial, transitions = model.initial_part, model.transitions
    network = getattr(transitions, "network", None)
    used = {
        "transition_weight": transitions.reads_inputs,
        "initial_weight": initial.reads_inputs,
        "network": network is not None,
    }
    return {
        "_unused": _flat_keys(model)["_unused"] + tuple(path for path in used if not used[path]),
        "_initial": initial if initial.at_first_step else initial.probs,
        "transition_weight": model.transition_weight,
        "initial_weight": initial.weight,
        "_network": network and network.weights,
        "_layers": network and network.network,
        "_drivers": transitions.input_encoder
        and (transitions.input_encoder, initial.input_encoder),
    }


def _hsmm_keys(model: Any) -> Keys:
    part = model.transitions
    return {"duration": part.duration, "longest": part.longest, "_may_grow": part._may_grow}


def _part(kind: type, **fields: Any) -> Any:
    """Built past its constructor, which could not take a nameless or stacked form."""
    part: Any = object.__new__(kind)
    vars(part).update({x.name: x.default for x in dataclasses.fields(kind)} | fields)
    return part


def _input_fields(keys: Keys, index: int, weight: str) -> Keys:
    """The fields that every part has. The form that compiled code sees has no encoders."""
    if keys["_states"] is None:
        count, encoder = getattr(keys["transition"], "_num_states", None), None
        count = count or np.shape(keys["transition"])[-2]
    else:
        count = len(keys["_states"])
        encoder = keys["_drivers"][index] if "_drivers" in keys else InputEncoder(Design(False))
    return {
        "inputs": encoder and encoder.design.chosen,
        "input_encoder": encoder,
        "reads_inputs": weight in keys and weight not in _unused_paths(keys),
        "_num_states": count,
    }


def _unused_paths(keys: Keys) -> tuple[str, ...]:
    paths = tuple(keys["_unused"])
    require(all(isinstance(path, str) for path in paths), "An unused parameter has no path")
    return paths


def _initial_from(keys: Keys) -> Initial:
    if isinstance(keys["_initial"], Initial):
        return keys["_initial"]
    return _part(
        Initial,
        probs=keys["_initial"],
        weight=keys.get("initial_weight"),
        is_stationary="initial" in _unused_paths(keys),
        **_input_fields(keys, 1, "initial_weight"),
    )


def _transitions_from(keys: Keys) -> Transitions:
    if isinstance(keys["transition"], Transitions):
        return keys["transition"]
    shared = _input_fields(keys, 0, "transition_weight") | {"left_to_right": keys["_in_order"]}
    fields = shared | {
        "probs": keys["transition"],
        "final": keys["final"],
        **_allowed_fields(keys["_allowed"]),
        "sticky": _checked_sticky(keys["_sticky"]),
        "can_end": "final" not in _unused_paths(keys),
        "_must_leave": None if keys["_states"] is None else "duration" in keys,
    }
    if shared["reads_inputs"]:
        layers = keys["_layers"]
        network = layers and _part(NetworkPart, weights=keys["_network"], network=layers)
        return _part(Regression, weight=keys["transition_weight"], network=network, **fields)
    if "duration" not in keys:
        return _part(Matrix, **fields)
    own = {key: keys[key] for key in ("duration", "longest", "_may_grow")}
    whole_number("longest", own["longest"])
    return _part(Durations, between=_part(Matrix, **fields), **shared, **own)


def _checked_sticky(sticky: Any) -> Any:
    """The declarations build a prior from it, so it is checked before them."""
    return sticky and non_negative("sticky", sticky)


def _exactly_tied(model: Any) -> Values:
    """The tied parameters whose states differ only by a fit's rounding, made equal."""
    declared, values = model.declarations(), values_of(model)
    tied = {path: x for path, x in values.items() if declared[path].tied and x is not None}
    first = {
        path: np.broadcast_to(x[(0,) * declared[path].tied], x.shape) for path, x in tied.items()
    }
    return {path: x for path, x in first.items() if np.allclose(x, tied[path], 1e-6, 0)}


def _check_hmm(model: Any) -> None:
    if model.state_names is None:  # The form that compiled code sees has no names.
        return
    model = with_values(model, _exactly_tied(model))
    initial, transitions = model.initial_part, model.transitions
    counts = {initial._num_states, transitions._num_states, len(model.state_names)}
    require(len(counts) == 1, "The model's parts have different numbers of states")
    if isinstance(transitions, Durations):
        transitions = replace(transitions, _may_grow=False)
    HMM(model.state_names, model.emission, initial=initial, transition=transitions)


def _check_continuous(part: Any) -> None:
    checked_unit(part.unit)
    codes = part.exact_codes or ()
    require(are_indices(codes, part._num_states), "The states in exact are not the model's")


_HMM = Schema(
    "HMM",
    "models._hmm",
    "emission",
    extends=MODEL,
    derived="_unused _initial transition final _allowed _in_order _sticky",
    take=_flat_keys,
    unsaved="initial_part transitions",
    make=lambda keys: {"initial_part": _initial_from(keys), "transitions": _transitions_from(keys)},
    check_unstacked=_check_hmm,
)
_STATE_DISTRIBUTION = Schema(
    "StateDistribution",
    "transitions._distribution",
    "inputs input_encoder reads_inputs _num_states",
    extends=PART,
    abstract=True,
)
_TRANSITIONS = Schema(
    "Transitions",
    "transitions._transitions",
    "can_end left_to_right",
    extends=_STATE_DISTRIBUTION,
    abstract=True,
    unsaved="_structure",
    make=lambda keys: {"_structure": None},
)
_MATRIX = Schema(
    "Matrix",
    "transitions._matrix",
    "probs final sticky _must_leave",
    extends=_TRANSITIONS,
    derived="allowed",
    take=lambda x: {"allowed": _allowed_key(x)},
    unsaved="allowed _compact",
    make=lambda keys: (
        {"sticky": _checked_sticky(keys["sticky"])} | _allowed_fields(keys["allowed"])
    ),
)
INITIAL = Schema(
    "Initial",
    "transitions._initial",
    "probs weight is_stationary at_first_step cycle",
    extends=_STATE_DISTRIBUTION,
    defaults={"at_first_step": False, "cycle": None},
    check=lambda x: x.cycle is None or checked_cycle(dict(x.cycle)),
)
SCHEMAS = [
    _HMM,
    Schema(
        "HSMM",
        "models._hsmm",
        extends=_HMM,
        derived="duration longest _may_grow",
        take=_hsmm_keys,
        defaults={"_may_grow": None},
    ),
    Schema(
        "IOHMM",
        "models._iohmm",
        extends=_HMM,
        derived="transition_weight initial_weight _network _layers _drivers",
        take=_iohmm_keys,
    ),
    Schema("Driver", "transitions._inputs:InputEncoder", "design centre unit"),
    Schema("JoinedEncoder", "transitions._inputs", "design centre unit parts places"),
    _TRANSITIONS,
    _MATRIX,
    Schema(
        "TransitionRegression",
        "transitions._regression:Regression",
        "weight network",
        extends=_MATRIX,
    ),
    Schema(
        "Durations",
        "transitions._durations",
        "between duration longest _may_grow",
        extends=_TRANSITIONS,
        check=lambda x: whole_number("longest", x.longest),
    ),
    Schema(
        "Continuous",
        "transitions._continuous",
        "rate weight allowed exact unit exact_codes whole_history _table_axes",
        extends=_TRANSITIONS,
        check=_check_continuous,
    ),
    Schema(
        "StickyHDP",
        "transitions._sticky_hdp",
        "alpha gamma kappa beta_score score held",
        extends=_TRANSITIONS,
    ),
    Schema(
        "HigherOrder",
        "transitions._higher_order",
        "order probs opening allowed sticky _is_stationary",
        extends=_TRANSITIONS,
        check=lambda x: HigherOrder(x.order, allowed=x.allowed, sticky=x.sticky or 0),
    ),
    INITIAL,
]
