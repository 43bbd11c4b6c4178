"""What a part's `init` is given, to choose its starting values from."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences


@dataclass(frozen=True)
class Start:
    """One of a fit's starts, which `attempt` counts from 0. `states` is the number of states.

    For an emission, some `rows` of the data have been shared out among the states: `weights` holds
    each state's share of each row, `observations` their values and `inputs` what the part reads.
    For transitions, `inputs` covers every row, and `guess_path()` guesses each row's state.
    """

    states: int
    data: Sequences
    rng: np.random.Generator
    attempt: int = 0
    rows: Int[np.ndarray, " n"] | None = None
    weights: Float[np.ndarray, "n K"] | None = None
    observations: Float[np.ndarray, "n D"] | None = None
    inputs: Any = None
    guess_path: Callable[[], Int[np.ndarray, " N"]] | None = None
