"""The gallery's code gives the figures that it states.

`python -m tests.published.test_gallery [NAME ...]` checks them too, and draws the pictures again.
"""

import os
import re
import sys
from contextlib import chdir
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

DOCS = Path(__file__).parents[2] / "docs"
PREAMBLE, *SECTIONS = re.split(r"^##+ ", (DOCS / "gallery.md").read_text("utf-8"), flags=re.M)
EXAMPLES = {m[1]: text for text in SECTIONS if (m := re.search(r"\(gallery/(.+)\.png\)", text))}


def run(name, folder):
    """Returns the example's picture."""
    text, names = EXAMPLES[name], {}
    with chdir(folder):
        for code in re.findall(r"^```py\n(.*?)^```", PREAMBLE + text, re.DOTALL | re.M):
            exec(code, names)
    for expression, stated, decimals in re.findall(r"`([^`\n]+)` is (-?\d+\.(\d+))", text):
        assert eval(expression, names) == pytest.approx(float(stated), abs=10 ** -len(decimals))
    assert plt.get_fignums()
    return plt.gcf()


@pytest.mark.corpus
@pytest.mark.thorough
@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_gives_its_figure(name, reference_data, pytestconfig):
    pytestconfig.addinivalue_line("markers", "smoke: used by statsmodels' module of data")
    run(name, reference_data)


def test_each_example_has_its_picture():
    assert set(EXAMPLES) == {path.stem for path in (DOCS / "gallery").glob("*.png")}


if __name__ == "__main__":
    for name in sys.argv[1:] or EXAMPLES:
        run(name, os.environ["SEQPPL_DATA"]).savefig(DOCS / "gallery" / f"{name}.png", dpi=80)
        plt.close("all")
