"""A forecast after its history."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.drawing import _regimes


def forecast(
    past: np.ndarray,
    ahead: np.ndarray,
    time_name: str,
    channels: Mapping[Any, tuple[np.ndarray, Float[np.ndarray, "5 h"]]],
    marginals: Float[np.ndarray, "T K"],
    states: Sequence[Any],
    smooth: bool = False,
    angles: Collection[Any] = (),
) -> np.ndarray:
    """Each channel has its history, and its quantiles at 5, 25, 50, 75 and 95%.

    With `smooth` the values are at instants, and are joined by lines.
    """
    history = {name: values for name, (values, _) in channels.items()}
    axes = _regimes.panels(past, time_name, history, below=[1.6], angles=angles)
    times = np.concatenate([past, ahead])
    edges = np.append(ahead, ahead[-1]) if smooth else _regimes.edges(times)[len(past) :]
    for ax, (_, levels) in zip(axes[:-1], channels.values(), strict=False):
        levels = np.column_stack([levels, levels[:, -1]])
        for i, label in enumerate(("90%", "50%")):
            ax.fill_between(
                edges,
                levels[i],
                levels[-1 - i],
                step=None if smooth else "post",
                color="0.3",
                alpha=0.18 * (i + 1),
                lw=0,
                label=label,
            )
        style = {"marker": "."} if smooth else {"drawstyle": "steps-post"}
        ax.plot(edges, levels[2], color="0.1", lw=1.2, label="median", **style)
    if channels:
        axes[0].legend(title="forecast", **_regimes.BESIDE)
    _regimes.probabilities(axes[-1], times, marginals, states, smooth)
    for ax in axes:
        ax.axvline(past[-1] if smooth else edges[0], color="black", ls="--", lw=1)
    return axes
