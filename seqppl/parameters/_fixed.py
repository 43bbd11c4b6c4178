"""Which entries of the parameters stay as they are, and which are free."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Bool
from numpyro.distributions import constraints

from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._given import spread_to
from seqppl.runtime._arguments import listing

Masks = dict[str, Bool[np.ndarray, "*shape"]]


def path_list(argument: str, given: Any, duty: str) -> list[str]:
    single = isinstance(given, str) or not isinstance(given, Iterable)
    paths = [] if given is None else [given] if single else list(given)
    if not all(isinstance(path, str) for path in paths):
        raise TypeError(f"{argument} must {duty}, got {given!r:.60}.")
    return paths


def require_path(argument: str, path: Any, paths: Collection[str]) -> None:
    if path not in paths:
        raise ValueError(f"{argument} names {path!r}, but the parameters are {listing(paths)}.")


def fixed_masks(fixed: Any) -> Mapping[str, Any]:
    """The argument `fixed`, a list of paths or a mapping to masks, as a mapping."""
    if isinstance(fixed, Mapping):
        return fixed
    return dict.fromkeys(path_list("fixed", fixed, "list paths or map them to masks"), True)


def checked_fixed(fixed: Any, given: Values) -> Masks:
    """A mask in the shape of each parameter that `fixed` names."""
    masks = {}
    for path, mask in fixed_masks(fixed).items():
        require_path("fixed", path, given)
        if given[path] is None:
            raise ValueError(f"{path!r} is to stay fixed, so give the model its value.")
        mask = np.asarray(mask)
        if mask.dtype != bool:
            raise TypeError(
                f"fixed[{path!r}] must hold True for each entry that stays and False for each "
                f"that is fitted, got {mask.tolist()!r:.60}. The values go in the model."
            )
        masks[path] = spread_to(f"fixed[{path!r}]", mask, given[path].shape)
    return masks


def free_entries(
    declared: Mapping[str, Parameter], values: Values, given: Values, fixed: Masks
) -> Masks:
    """Those that are neither fixed nor unused. A probability given as 0 or 1 stays so too."""
    free = {}
    for path, own in declared.items():
        held = np.zeros(np.shape(values[path]), bool) | fixed.get(path, False)
        if own.unused is not None:
            held = held | own.unused
        if own.constraint is constraints.unit_interval and given[path] is not None:
            held = held | np.isin(given[path], (0, 1))
        free[path] = np.asarray(~held)
    return free
