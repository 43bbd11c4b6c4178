"""One sequence over time: its data, its states' probabilities, and what was decided."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.dates import ConciseDateFormatter
from matplotlib.ticker import MaxNLocator

from seqppl.drawing._figures import new_figure

BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1.05)}
"""Where a legend covers no data."""
MOST_CHANNELS = 4
MOST_NAMED = 12  # A legend of more names would cover the plot.
_WHOLE_TICKS: dict[str, Any] = {"integer": True, "min_n_ticks": 1, "steps": [1, 2, 5, 10]}
_MOST_POINTS = 4000
_MOST_BINS = 800  # A narrower cell of colour could fall between two pixels.
_MOST_MARKS = 50_000  # A longer line, or more cells than this, are drawn in bins of steps.


def colour(index: int) -> Any:
    return colormaps["tab20"]((2 * index + index // 10) % 20)


def literal(name: Any) -> str:
    """Matplotlib reads text between dollar signs as mathematics."""
    return str(name).replace("$", r"\$")


def legend(ax: Axes, names: Mapping[Any, Any], **style: Any) -> None:
    """The artists' `names`, after any labels. Matplotlib would drop one that begins with `_`."""
    labelled = dict(zip(*ax.get_legend_handles_labels(), strict=True))
    entries = {artist: label for artist, label in labelled.items() if artist not in names}
    entries |= {artist: literal(name) for artist, name in names.items()}
    texts = ax.legend(list(entries), ["name"] * len(entries), **style).get_texts()
    for text, name in zip(texts, entries.values(), strict=True):
        text.set_text(name)


def or_new(ax: Axes | None, size: tuple[float, float] = (6, 3.8)) -> Axes:
    return ax or new_figure(size).subplots()


def probabilities(
    ax: Axes | None,
    times: np.ndarray,
    marginals: Float[np.ndarray, "T K"],
    states: Sequence[Any],
    smooth: bool = False,
) -> Axes:
    """With `smooth` they are at instants, and are joined by lines."""
    ax = or_new(ax, (10, 2.5))
    # Past a few steps per pixel, draw their means.
    starts = _bins(len(times), _MOST_POINTS)
    means = np.add.reduceat(marginals, starts) / np.diff(starts, append=len(times))[:, None]
    cuts = edges(times)[np.append(starts, len(times))]
    colours = [colour(k) for k in range(len(states))]
    if smooth := smooth and times[-1] > times[0]:
        cuts = np.append(times[starts], times[-1])
    step = None if smooth else "post"
    bands = ax.stackplot(cuts, np.vstack([means, means[-1:]]).T, colors=colours, step=step, lw=0)
    if len(states) <= MOST_NAMED:
        legend(ax, dict(zip(bands[::-1], states[::-1], strict=True)), title="state", **BESIDE)
    ax.set(xlim=(cuts[0], cuts[-1]), ylim=(0, 1), ylabel="probability")
    return ax


def panels(
    times: np.ndarray,
    time_name: str,
    channels: dict[Any, np.ndarray],
    below: Sequence[float] = (1.6, 0.9),
    angles: Collection[Any] = (),
) -> np.ndarray:
    """Axes with the first few channels drawn, and empty ones of the heights `below`.

    The channels in `angles` are not joined by lines, which would go the long way round.
    """
    shown = list(channels.items())[:MOST_CHANNELS]
    heights = [2.0] * len(shown) + list(below)
    figure = new_figure((10, sum(heights) + 0.8))
    axes = figure.subplots(len(heights), squeeze=False, sharex=True, height_ratios=heights)[:, 0]
    for ax, (name, values) in zip(axes, shown, strict=False):
        if name in angles:
            ax.plot(times, values, ".", color="0.2", ms=4 if len(times) < 500 else 2)
        elif values.dtype.kind == "f":
            style = ".-" if len(times) < 500 else "-"
            ax.plot(*_envelope(times, values), style, color="0.2", lw=0.8, ms=4)
            if (np.nan_to_num(values) == np.nan_to_num(values).round()).all():
                ax.yaxis.set_major_locator(MaxNLocator("auto", **_WHOLE_TICKS))
            alone = (
                np.isfinite(values) & np.isnan(np.roll(values, 1)) & np.isnan(np.roll(values, -1))
            )
            ax.plot(times[alone], values[alone], ".", color="0.2", ms=2)
        else:
            seen = values != ""
            symbols, codes = np.unique(values[seen], return_inverse=True)
            ax.plot(times[seen], codes, ".", color="0.2", ms=4)
            if len(symbols) <= 20:
                ax.set_yticks(range(len(symbols)), map(literal, symbols))
        ax.set_ylabel(literal(name))
    axes[-1].set_xlabel(literal(time_name))
    if times.dtype.kind in "iuf" and (times % 1 == 0).all():
        axes[-1].xaxis.set_major_locator(MaxNLocator("auto", steps=[1, 2, 5, 10], integer=True))
    elif times.dtype.kind == "M":
        axes[-1].xaxis_date()
        axes[-1].xaxis.set_major_formatter(ConciseDateFormatter(axes[-1].xaxis.get_major_locator()))
    return axes


def _envelope(times: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A line through the least and the greatest value of each bin looks the same as the whole."""
    if len(times) <= _MOST_MARKS:
        return times, values
    starts = _bins(len(times), _MOST_POINTS)
    ends = np.append(starts[1:], len(times)) - 1
    extremes = np.fmin.reduceat(values, starts), np.fmax.reduceat(values, starts)
    return times[np.column_stack([starts, ends]).ravel()], np.column_stack(extremes).ravel()


def _bins(steps: int, most: int) -> Int[np.ndarray, " n"]:
    """The first step of each."""
    return np.arange(0, steps, steps // most + 1)


def _runs(
    codes: Int[np.ndarray, " T"], count: int
) -> tuple[Int[np.ndarray, " n"], Int[np.ndarray, "count n"]]:
    """The first step of each run, or of each bin if runs are too many, and its steps by code."""
    starts = np.flatnonzero(np.diff(codes, prepend=-1))
    if len(starts) * count > _MOST_MARKS:
        starts = _bins(len(codes), _MOST_BINS)
    column = starts.searchsorted(np.arange(len(codes)), "right") - 1
    steps = np.bincount(column * count + codes, minlength=count * len(starts))
    return starts, steps.reshape(-1, count).T


def shade(ax: Axes, times: np.ndarray, path: Int[np.ndarray, " T"], states: int) -> None:
    """Each step's state as its background."""
    starts, steps = _runs(path, states)
    palette, limits = ListedColormap([colour(k) for k in range(states)]), ax.get_ylim()
    cuts = edges(times)[np.append(starts, len(times))]
    ax.pcolormesh(
        cuts,
        limits,
        steps.argmax(0)[None],
        cmap=palette,
        vmin=-0.5,
        vmax=states - 0.5,
        alpha=0.3,
        zorder=0,
    )
    ax.set_ylim(limits)


def actions(
    ax: Axes,
    times: np.ndarray,
    codes: Int[np.ndarray, " T"],
    names: Sequence[Any],
    colours: Sequence[int],
) -> None:
    """One row per action, filled where it is taken."""
    starts, steps = _runs(codes, len(names))
    cuts, rows = edges(times)[np.append(starts, len(times))], np.arange(len(names))
    cells = np.ma.masked_where(steps == 0, np.tile(rows[:, None], len(starts)))
    palette = ListedColormap([colour(index) for index in colours])
    ax.pcolormesh(
        cuts,
        np.arange(len(names) + 1) - 0.5,
        cells,
        cmap=palette,
        vmin=-0.5,
        vmax=len(names) - 0.5,
    )
    if len(names) <= 6:
        ax.set_yticks(rows, map(literal, names))
    ax.set_ylabel("decision")


def alarms(axes: Sequence[Axes], times: np.ndarray, steps: Int[np.ndarray, " n"]) -> None:
    """Lines through every panel. Of very many, those that would overlap are drawn once."""
    if len(steps) > _MOST_POINTS:
        steps = steps[np.unique(steps * _MOST_POINTS // len(times), return_index=True)[1]]
    for ax in axes:
        ax.vlines(
            times[steps], 0, 1, transform=ax.get_xaxis_transform(), color="black", ls="--", lw=1
        )
    axes[-1].plot(times[steps], np.full(len(steps), 0.5), "v", color="crimson", ms=10)
    axes[-1].set(ylim=(0, 1), yticks=[], ylabel="alarm" if len(steps) else "no alarm")


def edges(times: np.ndarray) -> np.ndarray:
    """Halfway between the steps."""
    dated = times.dtype.kind == "M"
    times = times.astype("datetime64[us]" if dated else float)
    gaps = np.diff(times) if len(times) > 1 else np.array([np.timedelta64(24, "h") if dated else 1])
    return np.append(times - np.append(gaps[0], gaps)[: len(times)] / 2, times[-1] + gaps[-1] / 2)
