"""The course of a Bayesian fit: the chains' draws, or the loss of a variational fit."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._figures import new_figure
from seqppl.drawing._regimes import colour, literal, or_new


def chains(names: Sequence[Any], draws: Float[np.ndarray, "chain draw entry"]) -> np.ndarray:
    figure = new_figure((9, 0.5 + 1.2 * len(names)))
    axes = figure.subplots(len(names), sharex=True, squeeze=False)[:, 0]
    for ax, name, own in zip(axes, names, np.moveaxis(draws, 2, 0), strict=True):
        for index, chain in enumerate(own):
            ax.plot(chain, color=colour(index), lw=0.5, alpha=0.8)
        ax.set_title(literal(name), loc="left", size="medium")
        ax.margins(x=0)
    axes[-1].set_xlabel("draw (a colour for each chain)")
    return axes


def losses(history: Float[np.ndarray, " steps"]) -> Axes:
    """The first steps may lie above the picture, as they would flatten all the rest."""
    ax = or_new(None, (6, 3))
    ax.plot(history, color=colour(0), lw=0.6)
    if len(history) and np.ptp(later := history[len(history) // 20 :]):
        ax.set_ylim(later.min() - 0.1 * np.ptp(later), later.max() + 0.3 * np.ptp(later))
    ax.set(xlabel="step", ylabel="negative ELBO")
    return ax
