"""Results as text, as a CSV and as a picture."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data._sequences import Sequences
from seqppl.decisions._decision import Decision, Loss, StepDecision
from seqppl.runtime._arguments import counted

_MOST_SHOWN = 40
_NUMBER = re.compile(r"[+-](\d+(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)


def prepare(folder: Path | None, names: list[str], *inputs: Path | None) -> None:
    """Make the folder for the results before the fit, so that no work is lost."""
    if folder is None:
        return
    for path in filter(None, inputs):
        if path.resolve() in [(folder / name).resolve() for name in names]:
            raise ValueError(f"--out would overwrite {path}. Choose another folder.")
    if folder.is_file():
        raise ValueError(f"--out must be a folder, but {folder} is a file.")
    folder.mkdir(parents=True, exist_ok=True)


def listed(heading: str, table: pd.DataFrame) -> str:
    if table.empty:
        return heading
    text = table.head(_MOST_SHOWN).to_string(index=False, float_format=_float_format(table))
    if len(table) > _MOST_SHOWN:
        text += f"\n... and {len(table) - _MOST_SHOWN:,} more; --out DIR writes every step"
    return f"{heading}\n{text}"


def _float_format(table: pd.DataFrame) -> Callable[[float], str]:
    """Six digits, and more for values that differ only far down, as Unix times do."""
    numbers = table.select_dtypes("float64")
    spread = numbers.max() - numbers.min()
    ratios = numbers.abs().max() / spread.where(spread > 0, 1)
    digits = min(6 + int(np.log10(np.nanmax([*ratios, 1]))), 15)
    return lambda x: f"{x:.{digits}g}"


def save_table(table: pd.DataFrame, path: Path) -> None:
    safe = table.rename(columns=_as_text)
    for d, dtype in enumerate(table.dtypes):
        if dtype.kind in "OU":
            safe.isetitem(d, table.iloc[:, d].map(_as_text).array)
    safe.to_csv(path, index=False)


def _as_text(cell: Any) -> Any:
    """A spreadsheet runs text that begins like a formula, unless an apostrophe comes first."""
    formula = isinstance(cell, str) and cell.startswith(tuple("=+-@\t\r"))
    return f"'{cell}" if formula and not _NUMBER.fullmatch(cell) else cell


def save_figure(draw: Callable[[], np.ndarray], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.switch_backend("agg")
    figure = draw()[0].figure
    figure.savefig(path, dpi=120)
    plt.close(figure)


def report(decision: Decision, loss: Loss, data: Sequences) -> str:
    table = _regimes(decision, data) if isinstance(decision, StepDecision) else decision.to_frame()
    if data._ids is None:
        table = table.iloc[:, 1:]
    found = counted(len(table), "regime") if isinstance(decision, StepDecision) else "Change times"
    total = f"expected cost {decision.expected_cost.sum():.3f}" + (
        "" if decision.exact else " (searched)"
    )
    return listed(f"{found} under {loss!r}: {total}", table)


def _regimes(decision: StepDecision, data: Sequences) -> pd.DataFrame:
    """One row for each run of the same action."""
    layout = data.layout
    starts = np.flatnonzero((layout.step == 0) | (np.diff(decision._codes, prepend=-1) != 0))
    lengths = np.diff(starts, append=layout.size)
    times = data._in_time(layout.step) if data._times is None else data._times.array
    columns = {"from": times[starts], "to": times[starts + lengths - 1], "steps": lengths}
    columns["regime"] = np.concatenate(decision._actions_in_time())[starts]
    if decision._step_costs is not None:
        columns["expected cost"] = np.add.reduceat(decision._step_costs, starts, dtype=float).round(
            3
        )
    ids = pd.DataFrame(data._id_columns(layout.sequence[starts]))
    return pd.concat([ids, pd.DataFrame(columns)], axis=1)


def write(decision: Decision, data: Sequences, folder: Path) -> None:
    layout = data.layout
    observed = dict(zip(data.channel_names(), data.cells().T, strict=True))
    decided: dict[Any, Any]
    if isinstance(decision, StepDecision):
        decided = {"action": np.concatenate(decision._actions_in_time())}
        if decision._step_costs is not None:
            decided["expected_cost"] = decision._step_costs
    else:
        decided = {"changed": layout.step >= np.array(decision._actions_in_time())[layout.sequence]}
    table = data._step_frame(observed, *decision._posterior._probability_columns(), decided)
    save_table(table, folder / "segments.csv")

    def draw() -> np.ndarray:
        longest = int(layout.lengths.argmax())
        axes = decision.plot(longest)
        if data._ids is not None and len(data) > 1:
            name = ", ".join(map(str, data._ids.iloc[longest]))
            title = f"{name}: the longest of {len(data):,} sequences"
            axes[0].set_title(title, loc="right", parse_math=False)
        return axes

    save_figure(draw, folder / "segments.png")
    print(f"\nWrote {folder / 'segments.csv'} and {folder / 'segments.png'}")
