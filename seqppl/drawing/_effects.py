"""Pictures of how a model's quantities vary with an input, and of a test by simulation."""

from collections.abc import Sequence
from textwrap import shorten
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._implied import panels
from seqppl.drawing._regimes import colour, legend, literal, or_new

_MOST_PANELS = 12
Keys = Sequence[tuple]


class Lines(NamedTuple):
    """M quantities at the n values of the input `name`, with any intervals."""

    name: Any
    grid: np.ndarray
    is_factor: bool
    values: Float[np.ndarray, "n M"]
    band: Float[np.ndarray, "2 n M"] | None


def transitions(
    ax: Axes | None, lines: Lines, keys: Keys, states: Sequence[Any], measure: str, held: str
) -> Axes:
    """The moves between different states: the colour says from where, and the dashes to where."""
    ax, styles = or_new(ax), {}
    for m, (before, after) in enumerate(keys):
        i, j = states.index(before), states.index(after)
        if i != j and lines.values[:, m].any():
            styles[m] = f"{before} → {after}", i, (j - (j > i)) % 4
    legend(ax, _drawn(ax, lines, styles, held))
    ax.set(ylabel=f"transition {measure}", ylim=(0, None))
    return ax


def by_state(
    ax: Axes | None, lines: Lines, keys: Keys, states: Sequence[Any], label: str, held: str
) -> Axes:
    ax, finite = or_new(ax), np.isfinite(lines.values).any(0)
    styles = {k: (state, k, 0) for k, state in enumerate(states) if finite[k]}
    legend(ax, _drawn(ax, lines, styles, held), title="state")
    ax.set(ylabel=label, ylim=(0, 1 if "probability" in label else None))
    shown = lines.values[np.isfinite(lines.values)]
    if "probability" not in label and shown.size and shown.max() > 30 * shown.min():
        ax.set_ylim(shown.min() / 2, shown.max() * 3)
        ax.set_yscale("log")
    return ax


def parameters(
    axes: Any, lines: Lines, keys: Keys, states: Sequence[Any], label: str, held: str
) -> Any:
    """A panel for each of the first few parameters."""
    names = list(dict.fromkeys(name for name, _ in keys))[:_MOST_PANELS]
    axes = panels(axes, len(names))
    for ax, name in zip(axes, names, strict=True):
        styles = {m: (x, states.index(x), 0) for m, (own, x) in enumerate(keys) if own == name}
        legend(ax, _drawn(ax, lines, styles, held), title="state")
        ax.set_ylabel(literal(name))
    return axes[0] if len(axes) == 1 else axes


def null_distribution(
    ax: Axes | None, simulated: Float[np.ndarray, " R"], observed: float, p_value: float
) -> Axes:
    ax = or_new(ax)
    ax.hist(simulated, min(30, len(simulated) // 4 + 1), color=colour(0), label="simulated")
    ax.axvline(observed, color="0.1", lw=2, label=f"observed, p = {p_value:.3g}")
    ax.set(xlabel="twice the gain in log-likelihood", ylabel="replicates")
    ax.legend()
    return ax


def _drawn(ax: Axes, lines: Lines, styles: dict[int, tuple], held: str) -> dict[Any, Any]:
    """`styles` has some of the quantities, each with its name, its colour and its kind of line.

    A factor's levels get points side by side, with bars for the intervals.
    """
    places = np.arange(len(lines.grid))
    order, names = places if lines.is_factor else np.argsort(lines.grid), {}
    for turn, (m, (name, shade, kind)) in enumerate(styles.items()):
        if lines.is_factor:
            x, style = places + 0.5 * ((turn + 0.5) / len(styles) - 0.5), "os^D"[kind]
        else:
            x, style = lines.grid[order], "o" * (len(order) < 12) + ("-", "--", ":", "-.")[kind]
        (line,) = ax.plot(
            x, lines.values[order, m], style, color=colour(shade), label=literal(name)
        )
        names[line] = name
        if lines.band is not None and lines.is_factor:
            ax.vlines(x, *lines.band[:, :, m], color=colour(shade))
        elif lines.band is not None:
            ax.fill_between(x, *lines.band[:, order, m], color=colour(shade), alpha=0.18, lw=0)
    if lines.is_factor:
        ax.set_xticks(
            places, [literal(f"{x:g}" if isinstance(x, float) else x) for x in lines.grid]
        )
        ax.set_xlim(-0.5, len(places) - 0.5)
    ax.set_xlabel(literal(lines.name))
    if held:
        ax.set_title(literal(shorten(f"at {held}", 80)), loc="right", size="small", color="0.35")
    return names
