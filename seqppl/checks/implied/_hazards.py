"""Where a model in continuous time keeps its hazard ratios."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float


class HazardPlaces(NamedTuple):
    """The possible `transitions`, as pairs of the model's states, and the columns of the inputs."""

    transitions: list[tuple[int, int]]
    inputs: list[Hashable]

    def ratios(self, model: Any) -> Float[np.ndarray, "transitions inputs"]:
        """A mixture's component has ratios of 1 for an input that it does not read."""
        blocks = []
        for part in _parts(model):
            possible = part.possible_rates()
            blocks.append(block := np.ones((possible.sum(), len(self.inputs))))
            if part.reads_inputs:
                block[:, list(map(self.inputs.index, part.input_names))] = part.hazard_ratio[
                    possible
                ]
        return np.vstack(blocks)


def hazard_places(model: Any) -> HazardPlaces:
    parts = _parts(model)
    if not all(hasattr(x, "hazard_ratio") for x in parts) or not any(x.reads_inputs for x in parts):
        raise TypeError(
            "Hazard ratios are of inputs that act on rates, as in Continuous(inputs=...)."
        )
    firsts = np.cumsum([0, *(len(x.possible_rates()) for x in parts[:-1])])
    pairs = [
        first + np.argwhere(x.possible_rates()) for first, x in zip(firsts, parts, strict=True)
    ]
    inputs = dict.fromkeys(name for x in parts if x.reads_inputs for name in x.input_names)
    return HazardPlaces(np.vstack(pairs).tolist(), list(inputs))


def _parts(model: Any) -> list[Any]:
    return [child.part.transitions for child in model.component_parts()] or [model.transitions]
