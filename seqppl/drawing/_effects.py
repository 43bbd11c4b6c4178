"""Pictures of how a model's quantities vary with an input, and of a test by simulation."""

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._regimes import colour, or_new


def null_distribution(
    ax: Axes | None, simulated: Float[np.ndarray, " R"], observed: float, p_value: float
) -> Axes:
    ax = or_new(ax)
    ax.hist(simulated, min(30, len(simulated) // 4 + 1), color=colour(0), label="simulated")
    ax.axvline(observed, color="0.1", lw=2, label=f"observed, p = {p_value:.3g}")
    ax.set(xlabel="twice the gain in log-likelihood", ylabel="replicates")
    ax.legend()
    return ax
