"""Whole sequences, shared out among a mixture's components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._regimes import probabilities


def membership(ax: Axes | None, shares: Float[np.ndarray, "S C"], names: Sequence[Any]) -> Axes:
    """A thin column for each sequence. A cluster runs from its surest member to its least sure."""
    likeliest = shares.argmax(1)
    order = np.lexsort((-shares.max(1), likeliest))
    sizes = np.bincount(likeliest, minlength=len(names))
    labels = [f"{name} ({size:,})" for name, size in zip(names, sizes, strict=True)]
    ax = probabilities(ax, np.arange(len(shares)) + 0.5, shares[order], labels)
    ax.vlines(sizes.cumsum()[:-1], 0, 1, color="black", lw=1)
    if (legend := ax.get_legend()) is not None:
        legend.set_title("component")
    ax.set_xlabel("sequences, by their likeliest component")
    return ax
