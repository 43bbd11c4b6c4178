"""The site: `sphinx-build -W docs site`."""

import inspect
import shutil
from pathlib import Path

HERE = Path(__file__).parent

project = html_title = "seqppl"
extensions = ["myst_nb", "sphinx.ext.autodoc"]
html_theme, html_show_copyright = "furo", False
default_role, smartquotes = "literal", False
myst_heading_anchors, myst_enable_extensions = 3, ["dollarmath"]
nb_execution_mode = "off"
autodoc_typehints, autodoc_member_order = "none", "bysource"
autodoc_default_options = dict.fromkeys(["members", "undoc-members"], True)
# The methods of these bases are listed once, with the base.
autodoc_default_options["inherited-members"] = "object,Part,Model,Emission,Family,Transitions"
toc_object_entries_show_parents = "hide"

# Sphinx reads only from under this folder.
shutil.rmtree(HERE / "notebooks", ignore_errors=True)
shutil.copytree(HERE.parent / "notebooks", HERE / "notebooks")


def link_to_the_copies(app, page, source):
    source[0] = source[0].replace("../notebooks/", "notebooks/").replace("](../docs/", "](../")


def skip_what_is_not_ours(app, what, name, member, skip, options):
    """Such as all that a class inherits from scikit-learn, and fields that have only a default."""
    if what == "module":
        return skip
    home = getattr(member.fget if isinstance(member, property) else member, "__module__", "")
    ours = str(home).startswith("seqppl") and (callable(member) or isinstance(member, property))
    return skip or not ours or inspect.isclass(member) or name.endswith("_request")


def setup(app):
    app.connect("source-read", link_to_the_copies)
    app.connect("autodoc-skip-member", skip_what_is_not_ours)
