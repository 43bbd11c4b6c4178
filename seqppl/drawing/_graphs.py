"""A weighted graph, from left to right."""

import io
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from jaxtyping import Int
from matplotlib.axes import Axes
from matplotlib.patches import Circle, PathPatch
from matplotlib.path import Path

from seqppl.drawing._regimes import literal

_RADIUS, _LINES = 0.17, 3


def graph(
    ax: Axes | None,
    arcs: pd.DataFrame,
    depth: Int[np.ndarray, " N"],
    start: list[int],
    final: list[int],
) -> Axes:
    """Start nodes are shaded, and final ones ringed. Parallel arcs share an arrow, best first."""
    places, inches = _places(arcs, depth, start), 0.62
    curves = []
    for (a, b), own in arcs.groupby(["source", "target"]):
        curves.append((_curve(places, a, b), _caption(own, bool(arcs["weight"].any()))))
    points = np.concatenate([[0], places, *(_along(x, np.linspace(0, 1, 9)) for x, _ in curves)])
    low, high = (complex(f(points.real), f(points.imag)) for f in (np.min, np.max))
    low, high = low - (0.5 + 0.45j), high + (0.5 + 0.45j)
    size = np.array([(high - low).real, (high - low).imag]) * inches
    if ax is None:
        ax = plt.figure(figsize=tuple(size)).add_axes((0, 0, 1, 1))
    crowded = len(curves) > 1.5 * len(places)  # Then arcs cross in their middles.
    for controls, caption in curves:
        corners = np.column_stack([controls.real, controls.imag])
        ax.add_patch(PathPatch(Path(corners, [1, 4, 4, 4]), fill=False, color="0.5", lw=0.9))
        head, tail = (_xy(x) for x in (controls[3], _along(controls, 0.97)))
        arrow = {"arrowstyle": "-|>", "color": "0.5", "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", head, tail, arrowprops=arrow, size=9)
        direct = 0 < (controls[3] - controls[0]).real < 3 and abs(controls[2] - controls[1]) > 1
        middle = _along(controls, 0.3 if crowded and direct else 0.5)
        box = {"facecolor": "white", "edgecolor": "none", "pad": 0.6, "alpha": 0.85}
        ax.text(*_xy(middle), caption, size=8, ha="center", va="center", bbox=box)
    for node, place in enumerate(places):
        shade = "lightsteelblue" if node in start else "white"
        for radius in [_RADIUS + 0.04] * (node in final) + [_RADIUS]:
            ax.add_patch(Circle(_xy(place), radius, facecolor=shade, edgecolor="black", zorder=4))
        ax.text(*_xy(place), str(node), size=8, ha="center", va="center_baseline", zorder=5)
    ax.set(xlim=(low.real, high.real), ylim=(low.imag, high.imag), aspect="equal")
    ax.set_axis_off()
    return ax


def png(ax: Any) -> bytes:
    ax.figure.savefig(buffer := io.BytesIO(), format="png")
    plt.close(ax.figure)
    return buffer.getvalue()


def _places(arcs: pd.DataFrame, depth: np.ndarray, start: list[int]) -> np.ndarray:
    """As complex numbers. With cycles, a node's column is its distance from the start."""
    source, target = arcs["source"].to_numpy(), arcs["target"].to_numpy()
    if (depth < 0).any():
        depth = np.where(np.isin(np.arange(len(depth)), start), 0, len(depth))
        for _ in depth:
            np.minimum.at(depth, target, depth[source] + 1)
        depth = np.unique(depth, return_inverse=True)[1]
    places = 2.6 * depth + 0j
    for column in np.unique(depth):
        nodes = np.flatnonzero(depth == column)
        pulls = [
            places[source[target == x]].imag.sum() / max((target == x).sum(), 1) for x in nodes
        ]
        rows = (len(nodes) - 1) / 2 - np.arange(len(nodes))
        places[nodes[np.argsort(np.negative(pulls), kind="stable")]] += 1.6j * rows
    return places


def _curve(places: np.ndarray, a: int, b: int) -> np.ndarray:
    """A cubic's four points. It is straight to the next column, and otherwise bows to its left."""
    here, there = places[a], places[b]
    if a == b:
        inner = here + np.array([-0.7, 0.7]) + (1j if here.imag >= 0 else -1j)
    else:
        way = there - here
        bow = 0 if 0 < way.real < 3 else 0.3j * (1 if way.real <= 0 or a % 2 == 0 else -1)
        inner = here + way * (np.array([0.25, 0.75]) + bow)
    ends = [
        x + (_RADIUS + 0.04) * np.sign(y - x) for x, y in zip((here, there), inner, strict=True)
    ]
    return np.array([ends[0], *inner, ends[1]])


def _along(controls: np.ndarray, t: Any) -> Any:
    return controls @ np.array([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])


def _xy(point: complex) -> tuple[float, float]:
    return point.real, point.imag


def _caption(arcs: pd.DataFrame, weighted: bool) -> str:
    lines = []
    for arc in arcs.sort_values("weight", ascending=False, kind="stable")[:_LINES].itertuples():
        read, written = (
            "ε" if pd.isna(x) is True else f"{x!s:.14}" for x in (arc.input, arc.output)
        )
        label = read if read == written else f"{read}:{written}"
        lines.append(literal(label) + f" / {arc.weight:.3g}" * weighted)
    if len(arcs) > _LINES:
        lines[-1] = f"+{len(arcs) - _LINES + 1} more"
    return ("\n" if weighted else ", ").join(lines)
