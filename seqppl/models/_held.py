"""The emissions, transitions and networks that a model of the user's own holds as fields."""

from typing import Any

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import Module, children_of, replace, with_children
from seqppl.transitions import Continuous, Transitions


def matched_parts(model: Module, states: int, data: Sequences) -> Module:
    """Each with the channels, symbols and inputs of `data`."""

    def matched(part: Any) -> Any:
        if isinstance(part, Emission):
            return part.adapted_to(states, data)
        return part.matched_to(data) if hasattr(part, "matched_to") else part

    return with_children(model, lambda child: matched(child.part))


def held_emission(model: Any) -> Any:
    """The first `Emission` among its fields, or else the one that it makes of them, or None."""
    held = (x.part for x in children_of(model) if isinstance(x.part, Emission))
    return next(held, None) or model.node_emission()


def timed_parts(model: Any) -> list[Any]:
    """The transitions that read time, at any depth. A chain of one's own is not given the times."""
    if vars(model).get("_fitted_columns") is not None and model.writes_chain:
        return []
    parts = [x.part for x in children_of(model) if not isinstance(x.part, Emission)]
    return [
        found
        for part in parts
        for found in (
            [part] * part.reads_time if isinstance(part, Transitions) else timed_parts(part)
        )
    ]


def has_rates(model: Any) -> bool:
    """Whether `model.transitions` gives the rates of a chain in continuous time."""
    parts = timed_parts(model)
    plain = all(isinstance(x, Continuous) and not is_overridden(x, "potentials") for x in parts)
    return bool(parts) and plain and hasattr(getattr(model, "transitions", None), "input_encoder")


def without_origins(part: Module) -> Module:
    changes = {} if vars(part).get("_origin") is None else {"_origin": None}
    return with_children(replace(part, **changes), lambda child: without_origins(child.part))
