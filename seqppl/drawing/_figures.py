"""Where new figures come from: pyplot, unless they are only to be written to a file."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

_OFF_SCREEN = ContextVar("off_screen", default=False)


def new_figure(size: tuple[float, float]) -> Figure:
    make = Figure if _OFF_SCREEN.get() else plt.figure
    return make(figsize=size, layout="constrained")


@contextmanager
def off_screen() -> Iterator[None]:
    """Within this, a new figure needs no backend, opens no window, and need not be closed."""
    token = _OFF_SCREEN.set(True)
    try:
        yield
    finally:
        _OFF_SCREEN.reset(token)
