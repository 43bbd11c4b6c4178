"""Pictures of how decisions and probabilities fared against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes

from seqppl.drawing._regimes import colour, literal, or_new


def costs(
    ax: Axes | None,
    rules: Sequence[str],
    expected: np.ndarray,
    realised: np.ndarray,
    errors: np.ndarray,
) -> Axes:
    ax = or_new(ax, (6, 2))
    ax.barh(rules, realised, xerr=np.nan_to_num(errors), color=colour(0), label="realised")
    ax.plot(expected, rules, "D", color=colour(1), label="expected")
    ax.set(xlabel="total cost")
    ax.invert_yaxis()
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    return ax


def trade_off(
    ax: Axes | None,
    names: Sequence[str],
    ratios: np.ndarray,
    errors: Float[np.ndarray, "n 2"],
    viterbi: Sequence[float],
) -> Axes:
    ax = or_new(ax, (5, 4))
    order = ratios.argsort()
    ax.plot(*errors[order].T, "o-", color=colour(0), ms=4, label="least expected cost, by ratio")
    ax.plot(*viterbi, "*", color=colour(3), ms=13, label="Viterbi")
    extent, shown = np.maximum(np.ptp(errors, axis=0), 1e-12), np.full(2, np.inf)
    for i in order:
        if np.abs((errors[i] - shown) / extent).max() > 0.06:  # Far enough from the last to read.
            shown = errors[i]
            ax.annotate(
                f"{ratios[i]:.3g}", tuple(shown), xytext=(5, 4), textcoords="offset points", size=8
            )
    ax.set(xlabel=literal(names[0]), ylabel=literal(names[1]))
    ax.margins(0.1)
    ax.legend()
    return ax


def calibration(
    ax: Axes | None, state: Any, predicted: np.ndarray, observed: np.ndarray, counts: np.ndarray
) -> Axes:
    ax = or_new(ax, (4.5, 4))
    ax.plot([0, 1], [0, 1], color="0.6", ls="--", lw=1)
    ax.plot(predicted, observed, color=colour(0), lw=1)
    ax.scatter(predicted, observed, 12 + 300 * counts / counts.max(), color=colour(0), alpha=0.7)
    subject = "a state" if state is None else literal(state)
    ax.set(xlabel=f"probability of {subject} (area: steps)", ylabel="how often it was true")
    ax.set(xlim=(-0.06, 1.06), ylim=(-0.06, 1.06))
    return ax
