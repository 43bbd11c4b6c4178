"""Pictures of how decisions and probabilities fared against the truth."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from seqppl.drawing._regimes import colour, literal, or_new


def costs(
    ax: Axes | None,
    rules: Sequence[str],
    expected: Float[np.ndarray, " R"],
    realised: Float[np.ndarray, " R"],
    bounds: Float[np.ndarray, "R 2"],
    level: float,
) -> Axes:
    """The first rule is the decision. Another differs from it if its `bounds` miss that line."""
    ax, places = or_new(ax, (7, 1 + 0.45 * len(rules))), np.arange(len(rules))
    ax.barh(places, realised, color=[colour(0)] + ["0.75"] * (len(rules) - 1), label="realised")
    ax.axvline(realised[0], color=colour(0), ls="--", lw=1)
    ax.plot(expected, places, "D", color=colour(1), label="expected")
    if (known := np.isfinite(bounds).all(1)).any():
        label = f"{100 * level:g}% interval, against\nthe decision's cost"
        ax.hlines(places[known], *bounds[known].T, color="black", label=label)
    ax.set_yticks(places, [literal(rule) for rule in rules])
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


def guarantee(
    ax: Axes | None,
    promise: str,
    share: float,
    rates: Float[np.ndarray, " n"],
    costs: Float[np.ndarray, " n"],
    chosen: int,
) -> Axes:
    """The points are in order of price, from the unconstrained decision on."""
    ax = or_new(ax, (6, 4))
    ax.axvspan(0, share, color=colour(2), alpha=0.15, lw=0, label="promised")
    ax.plot(rates, costs, ".-", color="0.6", label="other prices")
    ax.plot(rates[0], costs[0], "s", color=colour(1), ms=10, label="unconstrained")
    ax.plot(rates[chosen], costs[chosen], "o", color=colour(0), ms=8, label="guaranteed")
    ax.set(xlabel="held-out rate of errors", ylabel="held-out cost", xlim=(0, None))
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    ax.set_title(literal(promise), loc="left", size="medium", wrap=True)
    ax.legend()
    return ax
