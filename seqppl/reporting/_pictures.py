"""One of the library's plots as an image that the page holds within itself.

The image is an SVG whose labels are text, so that the reader's own fonts draw any script.
"""

import base64
import io
import re
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import QuadMesh

from seqppl.drawing._figures import off_screen

_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "seqppl"}  # The salt makes a page repeatable.
_NO_METADATA = dict.fromkeys(["Creator", "Date", "Format", "Type"])
_PAGE_INCHES = 10  # A figure of this width fills the page.
_MOST_VERTICES = 2000  # Axes with more have their data stored as pixels, which bounds the size.
_LONGEST_NAME, _LONGEST_LABEL = 36, 70
_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


class Picture(NamedTuple):
    """`description` is the alt text, and `width` is a percentage of the page's."""

    address: str
    description: str
    width: int
    caption: str
    kind: str = "picture"


def picture(draw: Callable[[], Any], description: str, caption: str = "") -> Picture:
    """`draw` returns Matplotlib axes. Its figure never reaches pyplot, or the user's style."""
    with off_screen(), matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # Matplotlib's font only measures the text.
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not")
        figure = np.ravel(draw())[0].figure
        for ax in figure.axes:
            _shorten_names(ax)
            _rasterize_if_dense(ax)
        # Left to itself, savefig would draw the whole figure once more, only to lay it out.
        figure.get_layout_engine().execute(figure)
        figure.set_layout_engine(None)
        figure.savefig(text := io.StringIO(), format="svg", dpi=150, metadata=_NO_METADATA)
    content = _NOT_IN_XML.sub(" ", text.getvalue()).encode("utf-8", "replace")
    address = f"data:image/svg+xml;base64,{base64.b64encode(content).decode()}"
    width = min(round(100 * figure.get_figwidth() / _PAGE_INCHES), 100)
    return Picture(address, description, width, caption)


def _shorten_names(ax: Axes) -> None:
    """A long name would leave no room for the plot. The tables have it in full."""
    legend = ax.get_legend()
    for text in legend.get_texts() if legend else []:
        text.set_text(_shortened(text.get_text(), _LONGEST_NAME))
    for side in ("left", "center", "right"):
        if len(title := ax.get_title(side)) > _LONGEST_LABEL:
            ax.set_title(_shortened(title, _LONGEST_LABEL), loc=side)
    for axis in (ax.xaxis, ax.yaxis):
        axis.label.set_text(_shortened(axis.label.get_text(), _LONGEST_LABEL))
        places = axis.get_majorticklocs()
        names = axis.get_major_formatter().format_ticks(list(places))
        if any(len(name) > _LONGEST_NAME and "\\mathdefault" not in name for name in names):
            axis.set_ticks(places, [_shortened(name, _LONGEST_NAME) for name in names])


def _shortened(text: str, longest: int) -> str:
    """It keeps both ends, since names often differ only in the last part."""
    if len(text) <= longest:
        return text
    start, end = text[: longest // 2].rstrip("\\"), text[1 - longest // 2 :].lstrip("$")
    return f"{start}…{end}"


def _rasterize_if_dense(ax: Axes) -> None:
    """A mesh is always stored as pixels, or its cells would show seams."""
    vertices = sum(np.size(line.get_xdata()) for line in ax.lines) + 5 * len(ax.patches)
    for collection in ax.collections:
        if isinstance(collection, QuadMesh):
            collection.set_rasterized(True)
        else:
            vertices += sum(len(path) for path in collection.get_paths())
    if vertices > _MOST_VERTICES:
        # Artists that follow each other share one image, so none of the axes' parts lies between.
        for artist in (*ax.lines, *ax.patches, *ax.collections):
            artist.set_rasterized(True)
