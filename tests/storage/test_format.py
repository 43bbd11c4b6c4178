"""Files of every format keep opening, in either precision, and no format changes by accident."""

import json
import shutil
import subprocess
import sys
import zipfile
from collections import defaultdict
from functools import cache, partial
from pathlib import Path

import jax
import numpy as np
import pytest

import seqppl as sp
from seqppl import _archive
from seqppl.storage import schemas
from tests.fit.test_resume import CHUNKS, MODEL, watched
from tests.storage import catalogue

HERE = Path(__file__).parent
FIXTURES = sorted(HERE.glob("format*.seqppl"))
LATEST = HERE / f"format{_archive.VERSION}.seqppl"
COMPILED = ["filter", "lagged filter", "alarm", "crf", "pooled", "training", "monitor"]
DRAWN = ["nuts", "pooled", "prior", "tied prior", "far pooled"]  # These take long to compile.
DRAWN += ["own parts' prior", "own model's prior"]


@cache
def opened(path):
    results = sp.load(f"{path}.results")
    if path.name == "format1.seqppl":
        del results["nuts"][8:10]  # The effective sizes and R-hats, which are not compared.
    return sp.load(path, classes=catalogue.OWN), results


@pytest.mark.parametrize(
    ("path", "name"),
    [
        pytest.param(
            path, name, id=f"{path.stem}-{name}", marks=[pytest.mark.slow] * (name in DRAWN)
        )
        for name in catalogue.RESULTS
        for path in FIXTURES
        if catalogue.FIRST_FORMAT.get(name, 1) <= int(path.stem.removeprefix("format"))
    ],
)
def test_a_kept_file_gives_the_results_that_it_gave(path, name):
    objects, results = opened(path)
    catalogue.assert_same(catalogue.results(name, objects[name]), results[name], 2e-4)


def test_a_fit_of_format_1_still_holds_its_data():
    objects, _ = opened(HERE / "format1.seqppl")
    fit, pooled = objects["fit"], objects["pooled"]
    assert fit.intervals().equals(fit.intervals(data=catalogue.COUNTS))
    assert "2 sequences, 20 steps" in str(pooled.group("b").summary())
    found = objects["nuts"].to_arviz(None, predictive=0)
    np.testing.assert_array_equal(
        found.observed_data["observation"], *catalogue.COUNTS.observations
    )


@pytest.mark.slow
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_files_move_between_float32_and_float64(path, tmp_path):
    _, results = opened(path)
    with jax.enable_x64():
        objects = sp.load(path, classes=catalogue.OWN)
        objects["fit"] = wide = sp.fit_em(objects["fit"].model, catalogue.COUNTS)
        sp.save(objects, tmp_path / "wide")
        assert wide.model.transition.dtype == objects["chain"].marginals().dtype == np.float64
        for name in COMPILED:
            catalogue.assert_same(catalogue.results(name, objects[name]), results[name], 2e-3)
    objects = sp.load(tmp_path / "wide", classes=catalogue.OWN)
    for name in COMPILED:
        catalogue.assert_same(catalogue.results(name, objects[name]), results[name], 2e-3)
    assert objects["fit"].model.log_likelihood(catalogue.COUNTS) == pytest.approx(
        wide.log_likelihood
    )
    np.testing.assert_array_equal(objects["fit"].model.transition, wide.model.transition)


def fields_by_class(path):
    found = defaultdict(set)

    def note(node):
        found[node.get("@")] |= {name for name in node if not name.startswith("@")}
        return node

    with zipfile.ZipFile(path) as archive:
        json.loads(archive.read("seqppl.json"), object_hook=note)
    return {name: found[name] for name in [*schemas.BY_NAME, *schemas.FORMS]}


@pytest.mark.slow
def test_another_process_gets_identical_results_from_a_file_in_the_latest_format(tmp_path):
    """If the fields differ, raise the version, give the schema a default, and add a fixture."""
    path = tmp_path / "new.seqppl"
    same_kernels = "from seqppl.runtime import _compiled; _compiled._BRIEF_ON = ()"
    script = f"{same_kernels}; from tests.storage import catalogue; catalogue.write({str(path)!r})"
    command = [sys.executable, "-c", script]
    subprocess.run(command, cwd=HERE.parents[1], check=True)
    objects, results = sp.load(path, classes=catalogue.OWN), sp.load(f"{path}.results")
    for name, thing in objects.items():
        catalogue.assert_same(catalogue.results(name, thing), results[name])
    fields = fields_by_class(path)
    assert fields == fields_by_class(LATEST)


def test_the_latest_fixture_holds_every_key_of_every_schema_and_no_other():
    fields = fields_by_class(LATEST)
    for name, schema in schemas.BY_NAME.items():
        absent = {"classes_"} - fields[name]  # Only a learner that classifies has these.
        assert fields[name] == set(schema.sources) - absent, name
    assert all(fields[name] for name in schemas.FORMS)


@pytest.mark.parametrize("kept", sorted(HERE.glob("format*.checkpoint")), ids=lambda x: x.name)
def test_a_kept_checkpoint_is_taken_up_in_its_second_start(kept, tmp_path, monkeypatch):
    with watched(monkeypatch) as turns:
        fit = sp.fit_em(MODEL, CHUNKS, restarts=2, checkpoint=shutil.copy(kept, tmp_path))
    assert turns == list(range(3, 3 + len(turns)))
    assert fit.log_likelihood == pytest.approx(sp.fit_em(MODEL, CHUNKS).log_likelihood, abs=1e-3)


@pytest.mark.slow
def test_an_older_checkpoint_gives_each_weight_its_own_place(tmp_path, monkeypatch):
    """This model's two arrays of shape [2, 2] came in the other order, and L-BFGS kept more."""
    counts, step = catalogue.COUNTS.observations[0][:64].reshape(4, 16), np.arange(64)
    data = sp.Sequences(
        list(counts), list(np.stack([step // 32, step // 16 % 2], 1).reshape(4, 16, 2))
    )
    model = sp.IOHMM(2, sp.emissions.Poisson(), transition_inputs=False, initial_inputs=True)
    fit = partial(sp.fit_em, model, sp.Chunks([data]), restarts=1, max_iter=5, tol=0)
    with watched(monkeypatch) as turns:
        found = fit(checkpoint=shutil.copy(HERE / "inputs.format2.checkpoint", tmp_path))
    assert turns == [3, 4, 5]
    unbroken = [209.9, 209.792, 209.77, 209.757, 209.748]  # In the older release.
    np.testing.assert_allclose(found.history, unbroken, atol=0.02)
