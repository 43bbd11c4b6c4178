"""`Rival`: the best run so far, against which a later one is judged while it is under way."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

_WINDOW = 3  # A run's pace is that of its last third, and of at least so many iterations.
_HORIZON = 24  # It may keep that pace for as long as its rival took, and at least so long.
FIRST_VERDICT = 2 * _WINDOW + 1


class Rival(NamedTuple):
    """Its `objective` and `iterations`, and the `margin` within which an optimum is the same."""

    objective: float
    iterations: int
    margin: float

    def is_out_of_reach(self, objectives: Float[np.ndarray, " n"]) -> bool:
        """Whether a run with this history is behind, slowing down, and too slow to catch up."""
        if len(objectives) < FIRST_VERDICT:
            return False
        window = max(len(objectives) // 3, _WINDOW)
        earlier, before, now = objectives[-1 - 2 * window :: window]
        gain, behind = before - now, now - self.objective
        windows = max(self.iterations, _HORIZON) / window
        slowing = gain <= earlier - before + self.margin / windows
        return behind >= 0 and slowing and windows * gain < behind + self.margin
