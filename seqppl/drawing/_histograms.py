"""A histogram of the observations, beside what each state should put in it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from seqppl.drawing._regimes import MOST_NAMED, colour, literal, or_new

_FEW = 8
_LETTERS_ACROSS = 60
_TALLEST = 2.5  # A bar of zeros is cut off at so many times the height of any other.


def histogram(
    ax: Axes | None,
    name: Any,
    bins: Any,
    counts: Float[np.ndarray, "2+K bins"],
    states: Sequence[Any],
    symbols: Any,
) -> Axes:
    """`counts` are those observed, those expected, and each state's part of these.

    `bins` has `edges` and `middles()`, and says if it is `logarithmic`, `clipped` or has `zeros`.
    """
    ax, edges, first = or_new(ax), bins.edges, int(bins.zeros)
    middles, rest = bins.middles()[first:], counts[:, first:]
    few = len(middles) <= _FEW and not bins.logarithmic
    _bars(ax, edges, rest[0], label="observed")
    for k, state in enumerate(states):
        label = f"state {literal(state)}" if len(states) <= MOST_NAMED else None
        ax.plot(middles, rest[2 + k], "o" if few else "-", color=colour(k), label=label)
    ax.plot(middles, rest[1], "_" if few else "--", color="0.1", ms=24, lw=1, label="all states")
    if bins.logarithmic:
        ax.set_xscale("log")
        _round_ticks(ax, edges)
    elif symbols or few:
        names = [literal(x) for x in symbols or (f"{x:g}" for x in middles)]
        ax.set_xticks(middles, names)
        if len(names) * (max(map(len, names)) + 1) > _LETTERS_ACROSS:
            ax.tick_params("x", labelrotation=90, labelsize="small")
    elif (edges % 1 == 0.5).all():  # The bins are around whole numbers.
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if bins.zeros:
        _zeros(ax, bins, counts)
    notes = " (log scale)" * bins.logarithmic + " (the end bars hold all beyond)" * bins.clipped
    ax.set(xlabel=literal(name) + notes, ylabel="steps")
    ax.legend()
    return ax


def _bars(ax: Axes, edges: np.ndarray, heights: np.ndarray, **style: Any) -> None:
    widths = np.diff(edges)
    ax.bar(edges[:-1] + 0.03 * widths, heights, 0.94 * widths, align="edge", color="0.85", **style)


def _round_ticks(ax: Axes, edges: np.ndarray) -> None:
    low, high = np.log10(edges[[0, -1]])
    powers = 10 ** np.arange(np.floor(low), np.ceil(high) + 1, (high - low) // 8 + 1)
    ticks = np.outer(powers, [1, 2, 5] if high - low < 2.5 else [1]).ravel()
    if len(ticks := ticks[(ticks >= edges[0]) & (ticks <= edges[-1])]) > 1:
        ax.set_xticks(ticks, [f"{x:g}" for x in ticks])
        ax.set_xticks([], minor=True)


def _zeros(ax: Axes, bins: Any, counts: Float[np.ndarray, "2+K bins"]) -> None:
    """Their bar stands apart on the left, with its counts in figures if it is too tall to show."""
    scaled = np.log(bins.edges) if bins.logarithmic else bins.edges
    places = scaled[0] - np.ptp(scaled) * np.array([0.09, 0.07, 0.05])
    left, middle, right = np.exp(places) if bins.logarithmic else places
    _bars(ax, np.array([left, right]), counts[0, :1])
    for k, count in enumerate(counts[2:, 0]):
        ax.plot(middle, count, "o", color=colour(k), ms=4)
    ax.plot(middle, counts[1, 0], "_", color="0.1", ms=12)
    ticks = [x for x in ax.get_xticks() if bins.edges[0] <= x <= bins.edges[-1] and x]
    ax.set_xticks([middle, *ticks], ["0", *(f"{x:g}" for x in ticks)])
    if counts[:2, 0].max() > _TALLEST * (others := counts[:2, 1:].max()):
        ax.set_ylim(0, 1.3 * others)
        text = f" ↑ {counts[0, 0]:,.0f} zeros, {counts[1, 0]:,.0f} expected"
        ax.text(right, 1.27 * others, text, va="top")
