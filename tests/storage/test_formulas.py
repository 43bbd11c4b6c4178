"""A file's formula is checked again when it is loaded, and none of it is run as code."""

import builtins

import numpy as np
import pandas as pd
import pytest

import seqppl as sp
from seqppl import _archive
from seqppl.data._choice import design_of
from tests.storage.test_refusals import nodes

FORMULA = "~ cr(x, df=3) + f"
FRAME = pd.DataFrame({"x": np.linspace(0, 1, 8), "f": list("ab") * 4})
DATA = sp.Sequences([np.arange(8.0)], [FRAME])
MODEL = sp.HMM(1, sp.emissions.Regression(inputs=FORMULA)).matched_to(DATA)


def doctored(path, change):
    """Saves the model, changes its formula's entry in the file, and loads it."""
    sp.save(MODEL, path)
    manifest, arrays = _archive.read(path)
    change(next(x for x in nodes(manifest["object"]) if x.get("@") == "FormulaDesign"))
    _archive.write(path, manifest, arrays)
    return sp.load(path)


@pytest.mark.parametrize(
    "term", ["open({path!r}, 'w')", "np.save({path!r}, x)", "I(x.tofile({path!r}))"]
)
def test_a_formula_that_would_write_a_file_is_refused(tmp_path, term):
    formula = f"{FORMULA} + " + term.format(path=str(tmp_path / "written"))
    with pytest.raises(ValueError, match="is not allowed"):
        doctored(tmp_path / "model", lambda node: node.update(chosen=formula))
    assert [x.name for x in tmp_path.iterdir()] == ["model"]


def knots_of(node):
    return next(x for x in nodes(node["states"]) if x.get("items") == [0, 0.5, 1])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda node: knots_of(node).update(items=[0, 2, 1]), "knots must rise"),
        (lambda node: knots_of(node).update(items=[0, 0.2, 0.5, 1]), "columns are not those"),
        (lambda node: knots_of(node).update(items=[0, [0.5], 1]), "nothing but text and finite"),
        (lambda node: node.update(chosen="~ cr(x, df=3)"), "columns are not those"),
    ],
)
def test_what_no_fit_could_have_learned_is_refused(tmp_path, change, message):
    with pytest.raises(ValueError, match=message):
        doctored(tmp_path / "model", change)


def test_no_formula_reaches_eval(monkeypatch):
    design_of("inputs", FORMULA).matrix(DATA)  # Its imports are done by now.
    with monkeypatch.context() as patched:
        patched.delattr(builtins, "eval")
        patched.delattr(builtins, "exec")
        found = design_of("inputs", "~ np.exp(x) + bs(x, df=3):f").matrix(DATA)
    np.testing.assert_allclose(found[:, 0], np.exp(FRAME.x))
