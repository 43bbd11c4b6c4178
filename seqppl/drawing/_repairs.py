"""A picture of the repairs that `calibrate` tried."""

import pandas as pd
from matplotlib.axes import Axes

from seqppl.drawing._regimes import colour, or_new


def candidates(ax: Axes | None, table: pd.DataFrame, chosen: str) -> Axes:
    ax = or_new(ax, (7, 0.8 + 0.35 * len(table)))
    names = [f"{name} (chosen)" if name == chosen else name for name in table.index]
    colours = [colour(0) if name == chosen else "0.75" for name in table.index]
    if "realised" in table:
        ax.barh(names, table["realised"], color=colours)
        ax.plot(table["expected"], names, "D", color=colour(1), label="expected", clip_on=False)
        ax.set(xlabel="realised cost on held-out steps")
        ax.legend(loc="upper left", bbox_to_anchor=(1, 1))
    else:
        ax.barh(names, -table["log_score"], color=colours)
        ax.set(xlabel="log loss per held-out step")
    ax.invert_yaxis()
    return ax
