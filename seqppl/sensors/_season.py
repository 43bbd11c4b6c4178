"""The slow change in how stations differ, which a history of less than a year cannot foresee.

Each station's residuals have a running mean and spread. These see the readings late, so a sudden
fault can ring before it is followed, and they are bounded, so a slow drift rings in the end.
"""

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.sensors._readings import Clock, Values

DELAY = 72
"""The steps that pass before a reading counts: about as long as a small bias takes to ring."""
_MEMORY, _FEWEST_STEPS = pd.Timedelta(days=4), 96
_SLOWER = 6  # The spread's memory is so many times the offset's, since any fault would widen it.
_LARGEST_OFFSET, _WIDEST = 2.0, 3.0
_USUAL_SIZE = 0.78  # The mean size of a normal error, if none counts for more than 2 deviations.

Season = Float[np.ndarray, "*steps 2 S"]
"""Each station's offset and spread, in standard deviations of the history's residuals."""


def season_memory(clock: Clock) -> float | None:
    """In steps. None where the predictions know the seasons."""
    if clock.yearly:
        return None
    return _FEWEST_STEPS if clock.kind == "numbers" else max(_MEMORY / clock.step, _FEWEST_STEPS)


def first_season(stations: int) -> tuple[Season, Values]:
    """That of the history, and the residuals that wait their turn, of which there are none."""
    return np.array([np.zeros(stations), np.ones(stations)]), np.full((DELAY, stations), np.nan)


def followed(season: Season, residuals: Values, memory: float) -> Season:
    """The season before each of the `residuals`, and after the last. NaN changes nothing."""
    (offset, spread), seasons = season, [season]
    for residual, gain in zip(residuals, ~np.isnan(residuals) / memory, strict=True):
        error = np.nan_to_num(residual - offset) / spread
        offset = offset + gain * spread * error.clip(-1, 1)
        spread = spread * (1 + gain / _SLOWER * (np.minimum(np.abs(error), 2) / _USUAL_SIZE - 1))
        offset, spread = offset.clip(-_LARGEST_OFFSET, _LARGEST_OFFSET), spread.clip(1, _WIDEST)
        seasons.append(np.array([offset, spread]))
    return np.array(seasons)
