"""Pictures of a model, and of how well it describes its data."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy.special import ndtri

from seqppl.drawing._figures import new_figure
from seqppl.drawing._regimes import colour, legend, literal, or_new

_MOST_POINTS = 1500
_MOST_CHANNELS = 6
_COURSE = 150  # The steps over which simulated lines can still be told apart.


def criteria(
    ax: Axes | None, title: Any, names: Sequence[Any], scores: Mapping[str, np.ndarray]
) -> Axes:
    ax = or_new(ax)
    for i, (name, score) in enumerate(scores.items()):
        finite = np.isfinite(score)
        gap = np.where(finite, score, np.nan) - score[finite].min(initial=np.inf)
        ax.plot(list(map(literal, names)), gap, "o-", color=colour(i), label=name)
    ax.set_yscale("symlog", linthresh=10)
    ax.set(xlabel=literal(title), ylabel="above the best (lower is better)", ylim=(-1, None))
    ax.legend()
    return ax


def residuals(
    axes: Any,
    names: Sequence[Any],
    scores: Float[np.ndarray, "N D"],
    correlations: Float[np.ndarray, "L D"],
    pairs: Int[np.ndarray, " L"],
) -> np.ndarray:
    """Short sequences have few `pairs` of steps at the later lags, where the band so widens."""
    quantiles, lagged = _pair(axes, [1, 1])
    if len(names) > _MOST_CHANNELS:
        title = f"the first {_MOST_CHANNELS} of {len(names):,} channels"
        quantiles.set_title(title, loc="left", size="medium")
        names, scores = names[:_MOST_CHANNELS], scores[:, :_MOST_CHANNELS]
    lags, width = np.arange(1, len(correlations) + 1), 0.8 / len(names)
    lines = {}
    for d, name in enumerate(names):
        own = np.sort(scores[~np.isnan(scores[:, d]), d])
        normal = ndtri((np.arange(len(own)) + 0.5) / max(len(own), 1))
        shown = (np.arange(len(own)) % (len(own) // _MOST_POINTS + 1) == 0) | (np.abs(normal) > 2.8)
        style = {"color": colour(d), "ms": 4, "label": literal(name)}
        lines[quantiles.plot(normal[shown], own[shown], ".", **style)[0]] = name
        lagged.bar(lags - 0.4 + (d + 0.5) * width, correlations[:, d], width, color=colour(d))
    quantiles.axline((0, 0), slope=1, color="0.4", ls="--", lw=1)
    quantiles.set(xlabel="normal quantile", ylabel="pseudo-residual")
    legend(quantiles, lines)
    bound = np.minimum(1.96 / np.sqrt(np.where(pairs > 0, pairs, np.nan)), 1).repeat(2)
    sides = (lags[:, None] + [-0.5, 0.5]).ravel()
    style = {"color": "0.9", "zorder": 0, "label": "95% band for independence"}
    lagged.fill_between(sides, -bound, bound, **style)
    lagged.axhline(0, color="0.4", lw=0.8)
    lagged.set(xlabel="lag", ylabel="autocorrelation")
    lagged.xaxis.set_major_locator(MaxNLocator(integer=True))
    lagged.margins(y=0.25)
    lagged.legend(loc="upper right")
    return np.array([quantiles, lagged])


def predictive(
    axes: Any,
    name: Any,
    values: Float[np.ndarray, "n N"],
    first: Float[np.ndarray, "n T"],
    is_angle: bool = False,
) -> np.ndarray:
    """Row 0 is the data, and the others are simulations. `first` is one of their sequences.

    Angles are not joined by lines, which would go the long way round.
    """
    spread, course = _pair(axes, [1, 2])
    levels = np.linspace(0, 1, 201)
    quantiles = np.quantile(values[:51], levels, axis=1, method="inverted_cdf")
    spread.plot(quantiles[:, 1:], levels, color=colour(0), alpha=0.25, lw=0.8)
    spread.plot(quantiles[:, 0], levels, color="0.1", lw=2)
    spread.set(xlabel=literal(name), ylabel="share of steps at or below")
    style = "." if is_angle else "-"
    for i, line in enumerate(first[1:4, :_COURSE]):
        course.plot(
            line, style, color=colour(0), alpha=0.45, lw=0.8, label="_" * bool(i) + "simulated"
        )
    course.plot(first[0, :_COURSE], style, color="0.1", lw=1.4, label="observed")
    course.set(xlabel="step", ylabel=literal(name))
    course.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    return np.array([spread, course])


def shares(
    ax: Axes | None, states: Sequence[Any], probabilities: np.ndarray, band: np.ndarray | None
) -> Axes:
    ax = or_new(ax)
    if band is not None:
        ax.vlines(list(map(literal, states)), *band, color="0.15", lw=1, zorder=3)
    ax.bar(list(map(literal, states)), probabilities, color=[colour(k) for k in range(len(states))])
    ax.set(xlabel="state", ylabel="long-run share")
    return ax


def dwell_times(
    ax: Axes | None, states: Sequence[Any], expected: np.ndarray, observed: np.ndarray | None
) -> Axes:
    ax, lengths = or_new(ax), np.arange(1, expected.shape[1] + 1)
    lines = {}
    for k, state in enumerate(states):
        lines[ax.plot(lengths, expected[k], color=colour(k), label=literal(state))[0]] = state
        if observed is not None:
            ax.plot(lengths[observed[k] > 0], observed[k][observed[k] > 0], ".", color=colour(k))
    ax.set(xlabel="dwell time, in steps", ylabel="probability")
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    legend(ax, lines, title="state" if observed is None else "lines: model; dots: data")
    return ax


def _pair(axes: Any, widths: list[int]) -> Any:
    if axes is None:
        return new_figure((9, 3.8)).subplots(1, 2, width_ratios=widths)
    if np.size(axes) != 2:
        raise ValueError("This check is drawn on two axes. Give a pair, or none.")
    return axes
