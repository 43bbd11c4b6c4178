"""`HTMLReport`: sections of text, tables and pictures, as one page."""

import os
from collections.abc import Sequence
from functools import cache
from html import escape
from pathlib import Path
from typing import NamedTuple

import jinja2

from seqppl._replacing import replacing
from seqppl._version import __version__
from seqppl.reporting._pictures import Picture
from seqppl.reporting._tables import Table
from seqppl.runtime._arguments import counted


class Heading(NamedTuple):
    text: str
    kind: str = "heading"


class Verdict(NamedTuple):
    """What a check concludes. The top of the page lists these again, each under its `subject`."""

    subject: str
    text: str
    passed: bool
    kind: str = "verdict"


class Omission(NamedTuple):
    """Something that the page leaves out, and why."""

    subject: str
    reason: str
    kind: str = "omission"


Block = str | Heading | Verdict | Omission | Table | Picture
"""A string is a paragraph. Every text is plain, and only the template makes markup."""


class Section(NamedTuple):
    title: str
    blocks: Sequence[Block]


class HTMLReport:
    """The page that `report` makes. A notebook shows it, and `save` writes it to one file.

    `html` is the page as text, and `warnings` lists the warnings at its top.
    """

    def __init__(self, title: str, sections: Sequence[Section], warnings: Sequence[str]) -> None:
        self.title, self.warnings = title, list(dict.fromkeys(warnings))
        self._sections = [section for section in sections if section.blocks]

    @property
    def html(self) -> str:
        return self._rendered(links=True)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the page. A file that is there already is replaced whole, or not at all."""
        # A name that came from undecodable bytes holds characters that UTF-8 cannot write.
        content = self.html.encode("utf-8", "replace")
        with replacing(Path(path).expanduser()) as file:
            file.write(content)

    def __repr__(self) -> str:
        return f"HTMLReport({self.title!r}, {counted(len(self.warnings), 'warning')})"

    def _repr_html_(self) -> str:
        """A frame keeps the two pages' styles apart. A link in it would open the notebook again."""
        return (
            f'<iframe sandbox="" title="{escape(self.title)}" '
            'style="width: 100%; height: 44rem; border: 1px solid #ccc; resize: vertical" '
            f'srcdoc="{escape(self._rendered(links=False))}"></iframe>'
        )

    def _rendered(self, links: bool) -> str:
        blocks = [block for section in self._sections for block in section.blocks]
        return _template().render(
            title=self.title,
            sections=self._sections,
            warnings=self.warnings,
            verdicts=[block for block in blocks if isinstance(block, Verdict)],
            links=links,
            version=__version__,
        )


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("seqppl.reporting", "templates"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    return environment.get_template("page.html")
