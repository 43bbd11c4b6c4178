"""The picture of a posterior over the number of states."""

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqppl.drawing._regimes import colour, or_new


def states_used(
    ax: Axes | None,
    counts: Int[np.ndarray, " n"],
    probabilities: Float[np.ndarray, " n"],
    least_share: float,
) -> Axes:
    ax = or_new(ax, (5, 3))
    ax.bar(counts, probabilities, color=colour(0))
    ax.xaxis.set_major_locator(MaxNLocator(12, integer=True))
    rule = f" for at least {100 * least_share:g}% of the steps" if least_share else ""
    ax.set(xlabel=f"states used{rule}", ylabel="probability", ylim=(0, 1))
    ax.set_xlim(counts[0] - 0.6, counts[-1] + 0.6)
    return ax
