"""The examples in the manual and the docstrings run, and importing has no side effects."""

import doctest
import importlib
import pkgutil
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import seqppl
from seqppl.cli import main
from tests.manual_pictures import EXAMPLE, renew, run_examples

ROOT = Path(__file__).parent.parent
PAGES = [
    page
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if "```python" in page.read_text("utf-8") and page.name != "extending.md"  # It has its own.
]


# These pages take longest, and the reference's examples already make the same calls.
REPEATS = [f"how-to/{x}.md" for x in ("durations", "forecast", "number-of-states", "pooling")]
MARKS = {"inputs.md": pytest.mark.optimised} | dict.fromkeys(REPEATS, pytest.mark.thorough)


def name_of(page):
    return page.relative_to(ROOT).as_posix().removeprefix("docs/")


@pytest.mark.parametrize(
    "page", [pytest.param(x, id=name_of(x), marks=MARKS.get(name_of(x), ())) for x in PAGES]
)
@pytest.mark.slow
def test_the_examples_on_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for example, _, figure in run_examples(page):
        if example["picture"]:
            assert figure is not None
            assert (page.parent / example["picture"]).exists()


@pytest.mark.thorough
def test_the_job_from_a_shell_writes_the_files_that_its_page_names(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    page = ROOT / "docs" / "how-to" / "shell.md"
    list(run_examples(page))
    for arguments in re.findall(r"^seqppl (.*)", page.read_text("utf-8"), re.MULTILINE):
        assert main(shlex.split(arguments)) == 0
    for name in "fit/report.html", "fit/segments.csv", "june/segments.csv", "june/forecast.csv":
        assert (tmp_path / name).stat().st_size


def test_every_python_block_is_found():
    for page in PAGES:
        text = page.read_text("utf-8")
        assert len(EXAMPLE.findall(text)) == text.count("\n```python\n") > 0, page


def test_renewing_a_page_writes_its_output_and_only_its_own_pictures(tmp_path):
    drawing = "```python\nimport matplotlib.pyplot as plt\nplt.plot([x, 2])\n```\n"
    parts = [
        "```python\nx = 6 * 7\nprint(x)\n```\n",
        "```text\nstale\n```\n",
        drawing,
        "A sentence about `x`.\n\n![A line](pictures/line.png)\n",
        drawing,
        "## Another section\n\n![Drawn elsewhere](other.png)\n",
    ]
    page = tmp_path / "page.md"
    page.write_text("\n".join(parts))
    renew(page)
    assert page.read_text() == "\n".join(parts).replace("stale", "42")
    assert list(tmp_path.rglob("*.png")) == [tmp_path / "pictures" / "line.png"]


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
