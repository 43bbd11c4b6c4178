"""Priors that join several of a part's parameters, which the part gives by `log_prior`."""

from collections.abc import Callable, Iterator
from typing import Any

from seqppl.parameters._part import Part
from seqppl.parameters._paths import children_of, values_of


def joint_parts(
    part: Any, path: Callable[[str], str] = str
) -> Iterator[tuple[Any, dict[str, str]]]:
    """Each part that has such a prior, and the model's path for each of its own."""
    if type(part).log_prior is not Part.log_prior:
        yield part, {own: path(own) for own in values_of(part)}
    for child in children_of(part):
        yield from joint_parts(child.part, lambda own, child=child: path(child.path(own)))  # type: ignore[misc]


def joint_log_prior(model: Any) -> Any:
    return sum(part.log_prior() for part, _ in joint_parts(model))


def has_spare_states(part: Any) -> bool:
    """Whether the model is meant to leave some of its states unused."""
    return part.leaves_states_spare or any(has_spare_states(x.part) for x in children_of(part))
