"""The examples in the manual and the docstrings run, and importing has no side effects."""

import doctest
import importlib
import pkgutil
import re
import subprocess
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import seqppl

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
    if "```python" in page.read_text("utf-8") and page.name != "extending.md"  # It has its own.
]


LONG_FITS = {"inputs.md": pytest.mark.optimised}


@pytest.mark.parametrize(
    "page", [pytest.param(x, id=x.name, marks=LONG_FITS.get(x.name, ())) for x in PAGES]
)
@pytest.mark.slow
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    blocks = re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)
    assert blocks
    exec(compile("\n".join(blocks), page.name, "exec"), {})
    plt.close("all")


@pytest.mark.parametrize("page", ["architecture.md", "equations.md"])
def test_the_files_and_functions_that_a_page_names_exist(page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    places = re.findall(r"`(?!tests/)([\w/]+)\.py(?:: ([\w.]+))?`", text)
    assert len(places) > 30
    for file, name in places:
        pkgutil.resolve_name(f"seqppl.{file.replace('/', '.')}:{name}")


@pytest.mark.slow
def test_docstring_examples_give_what_they_show():
    modules = [x.name for x in pkgutil.walk_packages(seqppl.__path__, "seqppl.")]
    results = [doctest.testmod(importlib.import_module(name)) for name in modules]
    assert sum(result.attempted for result in results) > 30
    assert not sum(result.failed for result in results)


@pytest.mark.slow
def test_importing_sets_no_flag_and_loads_nothing_heavy():
    script = """
import sys, jax
flags = dict(jax.config.values)
import seqppl
print([x for x in ("arviz", "formulaic", "matplotlib", "sklearn") if x in sys.modules])
print([x for x in flags if flags[x] != jax.config.values[x]])
"""
    output = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert output.stdout.split() == ["[]", "[]"]
