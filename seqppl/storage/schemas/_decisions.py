"""The schemas of the losses and of the alarm."""

from typing import Any

import numpy as np

from seqppl.decisions._inputs import finite_costs
from seqppl.models._stream import ModelStream
from seqppl.runtime._arguments import non_negative, whole_number
from seqppl.storage._schema import Keys, Schema, are_indices, options_of, require
from seqppl.storage.schemas._prediction import check_belief


def _as_given(costs: Any) -> Any:
    """The argument from which a `StepCosts` was made."""
    return costs.parts if costs.by_sequence else costs.parts[0]


def _check_tables(tables: Any) -> None:
    for part in tables.parts:
        if not callable(part):
            finite_costs("costs", part)


def _check_alarm(alarm: Any) -> None:
    check_belief(alarm._stream, alarm._belief, lambda states, draws: (2, states, draws))
    if alarm.horizon is not None:
        whole_number("horizon", alarm.horizon)
    known = are_indices(alarm._state, len(alarm._stream.state_names))
    require(known, "The model lacks the alarm's state")
    non_negative("level", alarm.level)


def _alarm_with_stream(keys: Keys) -> Keys:
    """Up to format 4 an alarm held the stream's parts, and its belief was `[2, D, K, 1]`."""
    if "_fitted" not in keys:
        return keys
    keys = {key: x for key, x in keys.items() if key not in ("_model", "_draws")}
    memory = {"steps": keys.pop("_seen"), "time": keys.pop("_time", None)}
    if keys["_belief"] is not None:
        keys["_belief"] = np.asarray(keys["_belief"], float)[..., 0].swapaxes(1, 2).copy()
    stream = ModelStream.of(keys.pop("_fitted"), **memory)
    return keys | {"_stream": stream, "_method": f"by simulation of {keys['horizon']:,} steps"}


_PATH_LOSS = Schema(
    "PathLoss",
    "decisions._decision",
    "_only_allowed",
    abstract=True,
    defaults={"_only_allowed": False},
)
SCHEMAS = [
    Schema("WholeSequence", "decisions._whole"),
    Schema("Hamming", "decisions._per_step", extends=_PATH_LOSS),
    Schema(
        "CostMatrix",
        "decisions._per_step",
        "_truths _costs _actions",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(_as_given(x._costs), actions=x._actions),
    ),
    Schema(
        "Blend",
        "decisions._blend",
        "_whole",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(x._whole),
    ),
    Schema(
        "Custom",
        "decisions._custom",
        "_fn _samples _seed",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(x._fn, **options_of(x, "samples seed")),
    ),
    Schema(
        "FScore",
        "decisions._f_score",
        "_states _weight _over _samples _seed",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(
            x._states, beta=x._weight, **options_of(x, "over samples seed")
        ),
    ),
    Schema(
        "Hyphenation",
        "decisions._hyphenation",
        "_state _false _missed _none_right _middle",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(
            x._state, false_hyphen=x._false, **options_of(x, "missed none_right middle")
        ),
    ),
    Schema(
        "Pairwise",
        "decisions._pairwise",
        "_prices _table",
        extends=_PATH_LOSS,
        rebuild=lambda kind, x: kind(**x._prices, costs=x._table),
    ),
    Schema(
        "ChangeTime",
        "decisions._change_time",
        "_state _tables _early _late",
        rebuild=lambda kind, x: kind(x._state, _as_given(x._early), _as_given(x._late)),
    ),
    Schema("_Tables", "decisions._change_time", "parts", check=_check_tables),
    Schema(
        "Events",
        "decisions._events",
        "_state _timing _miss _false_alarm _tolerance _samples _seed",
        rebuild=lambda kind, x: kind(
            x._state, **options_of(x, "miss false_alarm tolerance timing samples seed")
        ),
    ),
    Schema("StepCosts", "decisions._inputs", "name by_sequence parts constant shape"),
    Schema(
        "Alarm",
        "decisions._alarm",
        "_stream _loss _state _progress horizon _log_odds _method expected_cost standard_error "
        "step probability _belief time",
        defaults={"time": None},
        upgrades={4: _alarm_with_stream},
        stacked="_draws",  # A key of the older formats.
        check=_check_alarm,
    ),
]
