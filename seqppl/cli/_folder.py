"""The folder of results: which of its files are from an earlier run, and which are the user's."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from seqppl.cli import _saved
from seqppl.cli._results import is_same_file
from seqppl.runtime._arguments import warn

MODEL, REPORT, COMPARISON = "model.seqppl", "report.html", "comparison.csv"

# How each result begins. A picture is known by the table that is written with it.
_OPENINGS = {
    "segments.csv": rb".*,p_",
    "forecast.csv": rb".*,ahead_*,p_",
    COMPARISON: rb"states,.*,bic\b",
    REPORT: rb'(?s).*<meta name="generator" content="seqppl ',
}
_PICTURES = {"segments.png": "segments.csv", "forecast.png": "forecast.csv"}
_OPENING_BYTES = 65_536


def is_result(path: Path) -> bool:
    """Whether a command wrote this file. A user's own file may have the same name."""
    if not path.is_file():
        return False
    if path.name in _PICTURES:
        return is_result(path.with_name(_PICTURES[path.name]))
    if path.name == MODEL:
        return _saved.is_from_command(path)
    with path.open("rb") as file:
        return re.match(_OPENINGS[path.name], file.read(_OPENING_BYTES)) is not None


def may_replace(path: Path) -> bool:
    """A result that no flag asked for must not take the place of the user's own file."""
    if not path.exists() or is_result(path):
        return True
    warn(f"{path} is not from this command, so it is kept, and this run's is not written.")
    return False


def write_optional(path: Path, write: Callable[[Path], Any]) -> bool:
    """Whether it was written. No flag asked for this result, so its failure does not fail a job."""
    try:
        write(path)
    except Exception as error:
        warn(f"Could not make {path}: {error!r}")
        return False
    return True


def remove_earlier(folder: Path, written: list[Path], inputs: list[Path]) -> list[Path]:
    """Removes the results of earlier runs, which would pass for this run's, and returns them.

    An earlier model may have taken long to fit, so it stays, and its comparison stays with it.
    """
    names, model = [*_OPENINGS, *_PICTURES], folder / MODEL
    if not _is_among(model, written) and is_result(model):
        names.remove(COMPARISON)
        if not _is_among(model, inputs):
            warn(f"{model} is from an earlier run, and did not give these results.")
    paths = [folder / name for name in names]
    earlier = [x for x in paths if not _is_among(x, written + inputs) and is_result(x)]
    for path in earlier:
        path.unlink()
    return earlier


def _is_among(path: Path, others: list[Path]) -> bool:
    return any(is_same_file(path, other) for other in others)
