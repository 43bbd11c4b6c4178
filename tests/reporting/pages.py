"""A report's page, read back by an HTML parser, and one small model that the tests share."""

import base64
from html.parser import HTMLParser
from xml.etree import ElementTree

import seqppl as sp

STICKY = [[0.9, 0.1], [0.2, 0.8]]


def poisson(states=("calm", "active"), rates=(2, 12), **more):
    return sp.HMM(states, sp.emissions.Poisson(rates), initial=[1, 0], transition=STICKY, **more)


class Page(HTMLParser):
    """`tags` has each element's name and attributes, and `rows` the cells of every table's rows."""

    def __init__(self, report):
        super().__init__()
        self.tags, self.rows, self.headings, self.text, self._open = [], [], [], "", None
        self.feed(report if isinstance(report, str) else report.html)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))
        self._open = tag
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        self._open = None

    def handle_data(self, data):
        self.text += data
        if self._open in ("td", "th"):
            self.rows[-1][-1] += data
        elif self._open in ("h2", "h3"):
            self.headings.append(data)

    @property
    def images(self):
        return [attributes for tag, attributes in self.tags if tag == "img"]

    def drawings(self):
        """Each picture as parsed XML."""
        encoded = (x["src"].removeprefix("data:image/svg+xml;base64,") for x in self.images)
        return [ElementTree.fromstring(base64.b64decode(x)) for x in encoded]

    def rows_after(self, headings, count):
        start = self.rows.index(headings) + 1
        return self.rows[start : start + count]

    def row(self, name):
        return next(row[1:] for row in self.rows if row[0] == name)
