"""`python -m tests.manual_pictures PAGE ...` renews a page's pictures and output from its own code.

A ```text block right after a ```python block holds what that block prints. An image link after
the block, before the next heading or the next code, is the last figure that the block draws.
"""

import io
import re
import sys
import tempfile
from contextlib import chdir, redirect_stdout
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

EXAMPLE = re.compile(
    r"""
    ^```python\n (?P<code>.*?) ^```\n
    (?: \n```text\n (?P<output>.*?) ^```\n )?
    (?: (?: (?![#`]{2}|!\[) [^\n]*\n )*  !\[ [^]]* \]\( (?P<picture>[^)]+) \) )?
    """,
    re.DOTALL | re.MULTILINE | re.VERBOSE,
)


def run_examples(page):
    """Runs the page's blocks in turn, and yields each match with what it printed and drew."""
    names = {}
    for example in EXAMPLE.finditer(page.read_text("utf-8")):
        lines_above = "\n" * example.string.count("\n", 0, example.start("code"))
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(lines_above + example["code"], str(page), "exec"), names)
        yield example, printed.getvalue(), plt.gcf() if plt.get_fignums() else None
        plt.close("all")


def save_picture(figure, path):
    """A palette of colours takes a third of the space, and looks the same."""
    full = io.BytesIO()
    figure.savefig(full, format="png", dpi=100, bbox_inches="tight")
    path.parent.mkdir(exist_ok=True)
    Image.open(full).convert("RGB").quantize(method=Image.Quantize.MAXCOVERAGE).save(path)
    print(f"Drew {path}, in {path.stat().st_size // 1000} kB.")


def renew(page):
    outputs = []
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        for example, printed, figure in run_examples(page):
            print(printed, end="")
            if example["output"] is not None:
                outputs.append((example.span("output"), re.sub(r" +\n", "\n", printed)))
            if example["picture"] and figure is None:
                sys.exit(f"The block above {example['picture']} draws no figure.")
            if example["picture"]:
                save_picture(figure, page.parent / example["picture"])

    text = page.read_text("utf-8")
    for (start, end), printed in reversed(outputs):
        text = text[:start] + printed + text[end:]
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    plt.switch_backend("agg")
    for name in sys.argv[1:] or sys.exit(__doc__):
        renew(Path(name).resolve())
