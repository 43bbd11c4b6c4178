"""Pictures of what a chain implies. A state keeps its colour, which is its place in `states`."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._figures import new_figure
from seqppl.drawing._regimes import BESIDE, colour, legend, literal, or_new

Band = Float[np.ndarray, "2 rows columns"] | None

_MOST = 12  # Of panels, or of names on an axis or in a legend.


def bars(
    ax: Axes | None, frame: pd.DataFrame, band: Band, states: Sequence[Any], label: str
) -> Axes:
    """A group for each row, and a sign in place of an infinite bar. A large table is an image."""
    ax, values = or_new(ax), frame.to_numpy()
    rows, columns = values.shape
    if min(rows, columns) > _MOST:
        image = ax.imshow(np.ma.masked_invalid(values), aspect="auto", interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label=literal(label))
        ax.set(xlabel=frame.columns.name, ylabel=frame.index.name)
        return ax
    if rows == 1 and columns > 1:
        ax.set_title(f"from {literal(frame.index[0])}")
        return bars(ax, frame.T, None if band is None else band.mT, states, label)
    width, groups = 0.8 / columns, {}
    for j, name in enumerate(frame.columns):
        x, finite = np.arange(rows) - 0.4 + (j + 0.5) * width, np.isfinite(values[:, j])
        colours = (
            _colours(frame.index, states) if columns == 1 else _colours(frame.columns, states)[j]
        )
        groups[ax.bar(x, np.where(finite, values[:, j], 0), width, color=colours)] = name
        if band is not None:
            shown = finite & np.isfinite(band[1, :, j])
            ax.vlines(x[shown], *band[:, shown, j], color="0.15", lw=1)
        for i in np.flatnonzero(~finite):
            shade = colours[i] if columns == 1 else colours
            ax.text(x[i], 0, "∞", ha="center", va="bottom", size=14, color=shade)
    ticks = np.arange(0, rows, -(-rows // _MOST))
    ax.set_xticks(ticks, [literal(frame.index[i]) for i in ticks])
    ax.set(xlabel=frame.index.name, ylabel=literal(label), ylim=(0, None))
    if 1 < columns <= _MOST:
        legend(ax, groups, title=frame.columns.name, **BESIDE)
    return ax


def occupancy(axes: Any, frame: pd.DataFrame, band: Band, states: Sequence[Any], unit: str) -> Any:
    """The rows are by start and time. Each start that is ever left gets a panel."""
    codes, starts = pd.factorize(frame.index.get_level_values(0))
    moving = [
        i
        for i, x in enumerate(starts)
        if x not in states or (frame.iloc[codes == i, states.index(x)] < 1 - 1e-12).any()
    ]
    shown = moving or list(range(len(starts)))
    if len(shown) > _MOST:
        raise ValueError(
            f"A picture has room for {_MOST} starting states. Choose some with start=."
        )
    axes = panels(axes, len(shown), sharey=True)
    for ax, i in zip(axes, shown, strict=True):
        own = frame.iloc[codes == i].droplevel(0)
        lines = _curves(ax, own, None if band is None else band[:, codes == i], states)
        ax.set(title=f"from {literal(starts[i])}", xlabel=unit)
    axes[0].set_ylabel("probability")
    if len(lines) <= _MOST:
        legend(axes[-1], lines, title="state", **BESIDE)
    return axes[0] if len(axes) == 1 else axes


def survival(
    ax: Axes | None, frame: pd.DataFrame, band: Band, states: Sequence[Any], unit: str, label: str
) -> Axes:
    ax = or_new(ax)
    if len(lines := _curves(ax, frame, band, states)) <= _MOST:
        legend(ax, lines, title="from")
    ax.set(xlabel=unit, ylabel=literal(label))
    return ax


def ratios(ax: Axes | None, frame: pd.DataFrame, band: Band, states: Sequence[Any]) -> Axes:
    """A row for each transition, with a point for each input. One with no interval is hollow."""
    rows, columns = frame.shape
    ax, points = or_new(ax, (6, 1.5 + 0.25 * rows * max(columns, 1.3))), {}
    for j, name in enumerate(frame.columns):
        y, x = np.arange(rows) + 0.7 * ((j + 0.5) / columns - 0.5), frame.iloc[:, j].to_numpy()
        known = np.full(rows, True) if band is None else np.isfinite(band[0, :, j])
        points[ax.plot(x[known], y[known], "o", color=colour(j))[0]] = name
        ax.plot(x[~known], y[~known], "o", color=colour(j), fillstyle="none")
        if band is not None:
            ax.hlines(y[known], *band[:, known, j], color=colour(j))
    ax.axvline(1, color="0.4", lw=0.8)
    ax.set_yticks(range(rows), [literal(f"{a} → {b}") for a, b in frame.index])
    ax.set(xscale="log", xlabel="hazard ratio", ylim=(rows - 0.5, -0.5))
    legend(ax, points, title="input", **BESIDE)
    return ax


def prevalence(
    axes: Any,
    times: np.ndarray,
    names: Sequence[Any],
    observed: Float[np.ndarray, "H K"],
    expected: Float[np.ndarray, "H K"],
    band: Band,
    unit: str,
) -> np.ndarray:
    """A panel for each of the first few states, with its shares of those at risk."""
    axes = panels(axes, min(len(names), _MOST), sharey=True)
    for k, ax in enumerate(axes):
        ax.plot(times, observed[:, k], ".-", color="0.15", lw=1, label="observed")
        ax.plot(times, expected[:, k], color=colour(k), lw=2, label="expected")
        if band is not None:
            ax.fill_between(times, *band[:, :, k], color=colour(k), alpha=0.2, lw=0)
        ax.set(title=literal(names[k]), xlabel=unit, ylim=(-0.02, 1.02))
    axes[0].set_ylabel("prevalence")
    axes[0].legend()
    return axes


def _curves(ax: Axes, frame: pd.DataFrame, band: Band, states: Sequence[Any]) -> dict[Any, Any]:
    order, lines = np.argsort(frame.index), {}
    times, style = frame.index[order], "o-" if len(frame) < 12 else "-"
    for j, shade in enumerate(_colours(frame.columns, states)):
        lines[ax.plot(times, frame.iloc[order, j], style, color=shade)[0]] = frame.columns[j]
        if band is not None:
            ax.fill_between(times, *band[:, order, j], color=shade, alpha=0.2, lw=0)
    ax.set_ylim(-0.02, 1.02)
    return lines


def _colours(names: pd.Index, states: Sequence[Any]) -> list[Any]:
    place = {name: k for k, name in enumerate(states)}
    return [colour(place.get(name, len(states) + i)) for i, name in enumerate(names)]


def panels(axes: Any, count: int, **shared: Any) -> np.ndarray:
    if axes is not None:
        if np.size(axes) != count:
            raise ValueError(f"This is drawn on {count} axes. Give so many, or none.")
        return np.ravel(axes)
    rows = -(-count // 4)
    columns = -(-count // rows)
    size = max(6, 2.7 * columns + 1), 3.8 if count == 1 else 3 * rows
    axes = np.ravel(new_figure(size).subplots(rows, columns, **shared))
    for spare in axes[count:]:
        spare.remove()
    return axes[:count]
