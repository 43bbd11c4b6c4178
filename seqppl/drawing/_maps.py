"""Tracks to scale, on a plane or on the Earth."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from matplotlib.axes import Axes
from matplotlib.patches import Circle
from matplotlib.patheffects import withStroke
from matplotlib.ticker import FuncFormatter, MaxNLocator

from seqppl.drawing._regimes import colour, legend, literal, or_new

MOST_NAMES = 12
_POLAR = 80  # Tracks beyond this latitude that go a good way round are seen from above the pole.
_MOST_DOTS = 20_000

Points = Float[np.ndarray, "N 2"]


class Tracks(NamedTuple):
    """Known positions in order. `adjacent` says that none is missing between one and the next."""

    points: Points
    track: Int[np.ndarray, " N"]
    adjacent: Bool[np.ndarray, " N-1"]
    codes: Int[np.ndarray, " N"]


def tracks(
    ax: Axes | None,
    given: Tracks,
    names: Sequence[Any],
    labels: Mapping[int, Any],
    columns: tuple[Any, Any],
    degrees: bool,
) -> Axes:
    """`names` are those of the codes, and `labels` mark where some of the tracks begin."""
    ax, (points, track, adjacent, codes) = or_new(ax, (7.5, 5.5)), given
    joined = np.diff(track) == 0
    if not degrees:
        ax.set(xlabel=literal(columns[0]), ylabel=literal(columns[1]))
        ax.set_aspect("equal", adjustable="datalim")
        ax.ticklabel_format(style="plain", useOffset=False)
        ax.xaxis.set_major_locator(MaxNLocator(5))
    elif np.abs(points[:, 1]).max() > _POLAR and _surrounds_pole(points):
        points = _around_pole(ax, points)
    else:
        points = _on_graticule(ax, points)
        joined &= np.abs(np.diff(points[:, 0])) <= 180  # A step off one edge returns at the other.
    ax.plot(*_segments(points, joined & ~adjacent).T, ":", color="0.5", lw=0.8)
    lines, size = {}, 3 if len(points) < 2000 else 1
    for code in np.unique(codes).tolist():
        own, shade = codes == code, colour(code) if code >= 0 else "0.6"
        (line,) = ax.plot(*_segments(points, joined & adjacent & own[:-1]).T, color=shade, lw=0.9)
        if len(points) <= _MOST_DOTS:  # Short steps would hide beneath the long ones.
            ax.plot(*points[own].T, ".", color=shade, ms=size, zorder=3 + own.mean())
        if 0 <= code < len(names):
            lines[line] = names[code]
    for i, label in labels.items():
        _name_track(ax, points[track == i], points, label)
    if 0 < len(lines) <= MOST_NAMES:
        legend(ax, lines, loc="best" if len(points) <= _MOST_DOTS else "upper right")
    return ax


def _segments(points: Points, starts: Bool[np.ndarray, " N-1"]) -> Float[np.ndarray, "n 2"]:
    """The steps from `starts`, parted by NaN so that they are drawn as one line."""
    rows = np.flatnonzero(starts)
    breaks = np.full((len(rows), 2), np.nan)
    return np.stack([points[rows], points[rows + 1], breaks], 1).reshape(-1, 2)


def _name_track(ax: Axes, own: Points, every: Points, label: Any) -> None:
    """A ring marks its start. The name goes at its outermost point, as starts are often shared."""
    ax.plot(*own[0], "o", color="0.1", mfc="none", ms=7, zorder=5)
    offsets = own - every.mean(0)
    far = np.hypot(*offsets.T).argmax()
    ax.annotate(
        literal(label),
        own[far],
        (0, 5),
        textcoords="offset points",
        ha="right" if offsets[far, 0] > 0 else "left",
        fontsize="small",
        path_effects=[withStroke(linewidth=2.5, foreground="white")],
        zorder=6,
    )


def _unbroken(longitudes: Float[np.ndarray, " N"]) -> Float[np.ndarray, " N"]:
    """With the circle cut in the widest stretch that has none of them."""
    around = np.unique(longitudes % 360)
    west = np.roll(around, -1)[np.diff(around, append=around[0] + 360).argmax()]
    return np.where(longitudes % 360 < west, 360, 0) + longitudes % 360 - 360 * (west >= 180)


def _surrounds_pole(points: Points) -> bool:
    return bool(np.ptp(_unbroken(points[:, 0])) > 90 and np.ptp(points[:, 1]) < 90)


def _on_graticule(ax: Axes, points: Points) -> Points:
    """A kilometre is as long across as up, at the middle latitude."""

    def marks(positive: str, negative: str) -> FuncFormatter:
        def mark(degrees: float, _: Any) -> str:
            degrees = round((degrees + 180) % 360 - 180, 7)
            side = "" if abs(degrees) in (0, 180) else positive if degrees > 0 else negative
            return f"{abs(degrees):.10g}°{side}"

        return FuncFormatter(mark)

    middle = (points[:, 1].min() + points[:, 1].max()) / 2
    ax.set_aspect(1 / max(np.cos(np.radians(middle)), 1e-3), adjustable="datalim")
    ax.xaxis.set(major_formatter=marks("E", "W"), major_locator=MaxNLocator(5))
    ax.yaxis.set_major_formatter(marks("N", "S"))
    ax.set(xlabel="longitude", ylabel="latitude")
    return np.column_stack([_unbroken(points[:, 0]), points[:, 1]])


def _around_pole(ax: Axes, points: Points) -> Points:
    """The azimuthal equidistant projection, in degrees of arc from the nearer pole."""
    sign = np.sign(points[np.abs(points[:, 1]).argmax(), 1])
    radius, longitude = 90 - sign * points[:, 1], np.radians(points[:, 0])
    for ring in MaxNLocator(4).tick_values(0, radius.max())[1:]:
        ax.add_patch(Circle((0, 0), ring, fill=False, color="0.85"))
        text = f"{90 - ring:.10g}°{'N' if sign > 0 else 'S'}"
        ax.text(0, ring, text, color="0.4", fontsize="small", ha="center", va="center")
    ax.set_aspect("equal", adjustable="datalim")
    zero = "down" if sign > 0 else "up"
    ax.set(xticks=[], yticks=[], xlabel=f"from above the pole, with longitude 0 straight {zero}")
    return radius[:, None] * np.column_stack([np.sin(longitude), -sign * np.cos(longitude)])
