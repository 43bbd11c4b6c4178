"""A backtest: outcomes within their forecasts, the states, and how the forecasts scored."""

from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from jaxtyping import Float
from matplotlib.dates import ConciseDateFormatter

from seqppl.drawing import _regimes

_MOST_CHANNELS = 4
_BINS = 10


def backtest(
    times: np.ndarray,
    time_name: str,
    outcomes: Mapping[Any, np.ndarray],
    quantiles: Mapping[Any, Float[np.ndarray, "L T"]],
    intervals: Sequence[str],
    shares: Float[np.ndarray, "T K"],
    states: Sequence[Any],
    gains: Float[np.ndarray, " T"],
    pits: Mapping[Any, np.ndarray],
) -> np.ndarray:
    """`intervals` names the pairs of `quantiles`, from the outermost in.

    The axes over time come first, and then each channel's histogram of the PIT.
    """
    names = list(quantiles)[:_MOST_CHANNELS]
    heights = [2.2] * len(names) + [1.3, 1.3]
    figure = plt.figure(figsize=(11, sum(heights) + 0.8), layout="constrained")
    grid = figure.add_gridspec(len(heights), 2, height_ratios=heights, width_ratios=(5, 1))
    axes = [figure.add_subplot(grid[0, 0])]
    axes += [figure.add_subplot(grid[i, 0], sharex=axes[0]) for i in range(1, len(heights))]
    edges, beside = _regimes.edges(times), []
    for i, (ax, name) in enumerate(zip(axes, names, strict=False)):
        levels = np.column_stack([quantiles[name], quantiles[name][:, -1]])
        for j, label in enumerate(intervals):
            style: Any = {"color": "0.3", "alpha": 0.4 * (j + 1) / (len(intervals) + 0.5), "lw": 0}
            ax.fill_between(edges, levels[j], levels[-1 - j], step="post", label=label, **style)
        ax.plot(
            times,
            outcomes[name],
            ".",
            color="crimson",
            ms=5 if len(times) < 500 else 2,
            label="outcome",
        )
        ax.set_ylabel(_regimes.literal(name))
        beside.append(side := figure.add_subplot(grid[i, 1]))
        side.hist(pits[name], bins=_BINS, range=(0, 1), color="0.6")
        side.axhline(len(pits[name]) / _BINS, color="black", ls="--", lw=1)
        side.set(xlabel="PIT", ylabel="steps", xlim=(0, 1))
    if names:
        axes[0].legend(
            loc="lower left", bbox_to_anchor=(0, 1), ncols=len(intervals) + 1, frameon=False
        )
    if legend := _regimes.probabilities(axes[-2], times, shares, states).get_legend():
        legend.set_in_layout(False)  # It has the empty cell beside it.
    axes[-1].plot(times, np.nancumsum(gains), color="0.1")
    axes[-1].axhline(0, color="0.6", lw=1)
    axes[-1].set(ylabel="log score\nover baseline", xlabel=_regimes.literal(time_name))
    for ax in axes[:-1]:
        ax.tick_params(labelbottom=False)
    if times.dtype.kind == "M":
        axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(axes[-1].xaxis.get_major_locator()))
    return np.array(axes + beside)
