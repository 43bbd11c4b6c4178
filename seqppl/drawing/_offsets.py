"""The scores of a window's columns, by input and offset."""

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.ticker import MaxNLocator

from seqppl.drawing._regimes import literal, or_new

_MOST_INPUTS = 20


def scores(ax: Axes | None, table: pd.DataFrame, method: str) -> Axes:
    """`table` has an input, an offset, a score and a flag `selected` in each row."""
    table = table.assign(input=table["input"].map(literal))
    best = table.groupby("input", sort=False)[["selected", "score"]].max()
    shown = best.index[best.index.isin(best.sort_values([*best]).index[-_MOST_INPUTS:])]
    offsets = pd.RangeIndex(table["offset"].min(), table["offset"].max() + 1)
    grid = table.pivot_table("score", "input", "offset").reindex(index=shown, columns=offsets)
    ax = or_new(ax, (10, 1.3 + 0.35 * len(shown)))
    cells = ax.pcolormesh(
        [x - 0.5 for x in range(offsets.start, offsets.stop + 1)],
        [y - 0.5 for y in range(len(shown) + 1)],
        grid.clip(lower=0),
        cmap="Blues",
        norm=PowerNorm(0.5, vmin=0),
    )
    chosen = table[table["selected"] & table["input"].isin(shown)]
    ax.plot(chosen["offset"], shown.get_indexer(chosen["input"]), "o", color="darkorange", mec="k")
    ax.figure.colorbar(cells, ax=ax, label="score")
    ax.set_yticks(range(len(shown)), shown)
    ax.xaxis.set_major_locator(MaxNLocator(integer=True))
    ax.set(xlabel="offset", title=f"{method}: dots are chosen", ylim=(len(shown) - 0.5, -0.5))
    return ax
