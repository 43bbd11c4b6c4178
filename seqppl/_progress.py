"""Progress bars."""

import warnings
from collections.abc import Collection, Iterable, Iterator
from importlib import import_module
from itertools import islice
from typing import Any

from tqdm import TqdmWarning, tqdm

# NumPyro imports this next. In a notebook it would ask for widgets, which no bar here uses.
with warnings.catch_warnings(action="ignore", category=TqdmWarning):
    import_module("tqdm.auto")


def progress_bar(label: str, total: int | None, unit: str, show: bool = True) -> Any:
    """A bar that appears once the work has taken a while. Text, so notebooks need no widgets.

    Bars within bars share a line, as a notebook cannot move up to another.
    """
    settings = {"delay": 2, "leave": False, "position": 0}
    return tqdm(desc=label, total=total, unit=unit, disable=not show, **settings)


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
