"""A sensor's readings, its errors, and its alarms."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from seqppl.drawing import _regimes

Record = tuple[Any, pd.DataFrame, pd.DataFrame, pd.Index]
"""A station's name, steps, faults and spikes. The steps have their times as a column."""

_KINDS = ["healthy", "spike", "biased", "drifting", "stuck", "noisy"]


def station(name: Any, steps: pd.DataFrame, faults: pd.DataFrame, spikes: pd.Index) -> np.ndarray:
    times = steps["time"].to_numpy()
    axes = _regimes.panels(times, "time", {}, [2.2, 1.6, 1.7])
    axes[0].plot(times, steps["expected"], color="tab:green", lw=1, label="expected")
    axes[0].plot(times, steps["reading"], ".-", color="0.2", lw=0.8, ms=1.5, label="reading")
    axes[0].set_ylabel(_regimes.literal(name))
    axes[0].legend(**_regimes.BESIDE)
    _errors(axes[1], steps, faults, spikes)
    axes[1].set_ylabel("less expected")
    _regimes.probabilities(axes[2], times, steps[[f"p_{x}" for x in _KINDS]].to_numpy(), _KINDS)
    return axes


def network(records: list[Record]) -> np.ndarray:
    axes = _regimes.panels(records[0][1]["time"].to_numpy(), "time", {}, [1.5] * len(records))
    for ax, (name, *record) in zip(axes, records, strict=True):
        _errors(ax, *record)
        ax.set_ylabel(_regimes.literal(name))
    axes[0].set_title("Readings, less what the neighbours predict")
    return axes


def _errors(ax: Axes, steps: pd.DataFrame, faults: pd.DataFrame, spikes: pd.Index) -> None:
    times, errors = steps["time"], steps["reading"] - steps["expected"]
    ax.axhline(0, color="0.8", lw=0.8)
    ax.plot(times.to_numpy(), errors, ".-", color="0.2", lw=0.8, ms=1.5)
    if len(spikes):
        marks = {"color": _regimes.colour(1), "mfc": "none", "label": "spike"}
        ax.plot(times.loc[spikes].to_numpy(), errors.loc[spikes], "o", **marks)
    for fault in faults.itertuples():
        end = times.iloc[-1] if pd.isna(fault.cleared) else times.loc[fault.cleared]
        colour = _regimes.colour(_KINDS.index(fault.kind))
        ax.axvspan(times.loc[fault.onset], end, color=colour, alpha=0.25, lw=0, label=fault.kind)
        ax.axvline(times.loc[fault.alarm], color="black", ls="--", lw=1, label="alarm")
    handles, labels = ax.get_legend_handles_labels()
    if once := dict(zip(labels, handles, strict=True)):
        ax.legend(once.values(), once.keys(), **_regimes.BESIDE)
