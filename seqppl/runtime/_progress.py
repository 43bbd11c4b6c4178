"""Progress bars."""

import math
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from itertools import islice
from typing import Any, TextIO

from tqdm import TqdmWarning, tqdm

# NumPyro imports this next. In a notebook it would ask for widgets, which no bar here uses.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    import_module("tqdm.auto")

_NOTEBOOKS = ("ipykernel", "marimo")  # The packages whose streams redraw a line, as terminals do.
_ON_SCREEN = {"delay": 2}
_IN_LOG = {"delay": 60, "mininterval": 60, "maxinterval": math.inf, "miniters": 1, "ncols": 0}


class _Lines:
    """A stream that takes each drawing of a bar as a line of its own, and drops the wiping."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=self._stream, flush=True)


def progress_bar(label: str, total: int | None, unit: str, show: bool = True) -> Any:
    """A bar that appears once the work has taken a while. Text, so notebooks need no widgets.

    Bars within bars share a line, as a notebook cannot move up to another. A log, which cannot
    redraw, gets a plain line once a minute.
    """
    stream, show = sys.stderr, show and sys.stderr is not None
    settings: dict[str, Any] = {"leave": False, "position": 0, "disable": not show}
    if show:
        settings |= _ON_SCREEN if _redraws(stream) else _IN_LOG | {"file": _Lines(stream)}
    return tqdm(desc=label, total=total, unit=unit, **settings)


def _redraws(stream: TextIO) -> bool:
    terminal = hasattr(stream, "isatty") and stream.isatty()
    return terminal or type(stream).__module__.startswith(_NOTEBOOKS)


def tracked(items: Collection[Any], label: str, show: bool = True) -> Iterator[Any]:
    """`items`, with a bar from the second on: the first may be waiting for the compiler."""
    rest = iter(items)
    yield from islice(rest, 1)
    if len(items) > 1:
        with progress_bar(label, len(items) - 1, "", show) as bar:
            for item in rest:
                yield item
                bar.update()


def counting(items: Iterable[Any], label: str, unit: str, show: bool = True) -> Iterator[Any]:
    """`items`, of which there is no telling how many."""
    with progress_bar(label, None, unit, show) as bar:
        for item in items:
            yield item
            bar.update()
