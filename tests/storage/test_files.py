"""Writes that fail, and files that are damaged, foreign, newer or made to mislead."""

import io
import json
import os
import pickle
import zipfile
from contextlib import suppress

import numpy as np
import pytest
from numpy.lib import format as npy

import seqppl as sp
from tests.models.families import MOVES

MODEL = sp.HMM(["a", "é"], sp.emissions.Poisson([2, 9]), **MOVES)


@pytest.fixture
def path(tmp_path):
    sp.save(MODEL, tmp_path / "model.seqppl")
    return tmp_path / "model.seqppl"


def rewrite(path, compression=zipfile.ZIP_STORED, **changes):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    manifest = json.loads(members["seqppl.json"]) | changes.pop("manifest", {})
    members |= {"seqppl.json": json.dumps(manifest)} | {f"{k}.npy": x for k, x in changes.items()}
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, contents in members.items():
            archive.writestr(name, contents)


def as_npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def header(shape, dtype="<f8"):
    buffer = io.BytesIO()
    npy.write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def test_a_failed_write_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    kept, loop = path.read_bytes(), sp.losses.Hamming()
    loop.itself = loop
    with pytest.raises(TypeError, match=r"Posterior cannot be saved.*to_frame"):
        sp.save(MODEL.infer([[1]]), path)
    with pytest.raises(TypeError, match="holds itself"):
        sp.save(loop, path)
    with pytest.raises(TypeError, match="generator cannot be saved"):
        sp.save((x for x in "a"), path)
    with pytest.raises(TypeError, match="Two different classes or functions"):
        sp.save([lambda: 1, lambda: 2], path)
    with pytest.raises(TypeError, match="comes after the object"):
        sp.save(path, MODEL)
    for error in (OSError("No space left on device"), KeyboardInterrupt()):

        def fail(*_, error=error):
            raise error

        monkeypatch.setattr(os, "fsync", fail)
        with pytest.raises(type(error)):
            sp.save([1], path)
    assert path.read_bytes() == kept
    assert list(path.parent.iterdir()) == [path]


def test_a_write_follows_a_link_and_keeps_the_permissions(path):
    path.chmod(0o640)
    (link := path.with_name("latest")).symlink_to(path)
    sp.save([1], link)
    assert link.is_symlink() and sp.load(path) == [1] and path.stat().st_mode & 0o777 == 0o640


def test_a_foreign_file_is_named_as_such(path):
    np.savez(buffer := io.BytesIO(), rate=[1])
    for contents in (b"year,count\n", pickle.dumps([1]), buffer.getvalue()):
        path.write_bytes(contents)
        with pytest.raises(ValueError, match=r"model\.seqppl is not a seqppl file"):
            sp.load(path)
    with pytest.raises(FileNotFoundError):
        sp.load(path.with_name("absent"))


def named(name):
    return {"manifest": {"object": {"@": "named", "name": name}}}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"manifest": {"version": 99}}, "format 99.*newer seqppl"),
        ({"manifest": {"object": {"@": "Unheard"}}}, "holds a 'Unheard'.*newer seqppl"),
        ({"compression": 8}, "nothing compressed"),
        ({"transition": header((10**6, 10**6))}, r"declares \(1000000, 1000000\)"),
        ({"transition": header((10**12, 0))}, "the limit is"),
        ({"transition": header((10**12,), "|V0")}, "declares"),
        ({"transition": as_npy(np.zeros(10**6)), "compression": 8}, "limit is its own length"),
        ({"transition": as_npy(np.array([None, 1]))}, "of object"),
        ({"transition": as_npy(np.eye(3))}, r"shape \(3, 3\), for 2 states"),
        ({"initial": as_npy([np.nan, 1])}, "initial is not finite"),
        (named("os.system"), "needs 'os.system'"),
        (named("jax.load"), "needs 'jax.load'"),
        (named("python.eval"), "needs 'python.eval'"),
        ({"manifest": {"object": {"@": "Filter", "update": 1}}}, "update is a method"),
        ({"manifest": {"object": {"@": "Poisson"}}}, "is whole, but.*does not have the fields"),
        ({"manifest": {"object": {"@": "range", "start": 0, "stop": 10**15, "step": 1}}}, "limit"),
    ],
)
def test_a_misleading_file_is_refused_with_the_reason(path, changes, message):
    rewrite(path, **changes)
    with pytest.raises(ValueError, match=message):
        sp.load(path)


def test_a_file_cut_anywhere_is_refused(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 7):
        path.write_bytes(whole[:size])
        with pytest.raises(ValueError, match="cut short" if size else "is empty"):
            sp.load(path)


@pytest.mark.parametrize("trials", [300, pytest.param(1500, marks=pytest.mark.slow)])
def test_changed_bytes_are_refused_or_change_nothing(path, trials):
    whole, rng, refused = path.read_bytes(), np.random.default_rng(0), 0
    for _ in range(trials):
        changed = np.frombuffer(whole, np.uint8).copy()
        places = rng.integers(len(whole), size=rng.integers(1, 4))
        changed[places] ^= rng.integers(1, 256, len(places), np.uint8)
        path.write_bytes(changed.tobytes())
        try:
            found = sp.load(path)
        except ValueError as error:
            refused += path.name in str(error)
        else:
            assert repr(found) == repr(MODEL) and found.transition.tolist() == MOVES["transition"]
    assert refused > 0.8 * trials


@pytest.mark.parametrize("trials", [80, pytest.param(400, marks=pytest.mark.slow)])
def test_a_scrambled_manifest_raises_nothing_but_a_value_error(path, trials):
    data = sp.Sequences([[1, 2]], [[["a"], ["b"]]], [["x", None]])
    sp.save([MODEL, data, data.to_frame(), sp.Filter(MODEL), sp.CRF(allowed="BIO")], path)
    with zipfile.ZipFile(path) as archive:
        text = archive.read("seqppl.json")
    rng, opened = np.random.default_rng(0), 0
    for _ in range(trials):
        nodes = []
        manifest = json.loads(text, object_hook=lambda x, nodes=nodes: nodes.append(x) or x)
        node, donor = (nodes[i] for i in rng.integers(len(nodes) - 1, size=2))
        key, pool = rng.choice(list(node) or ["@"]), [*donor.values(), -1, 10**30, "", None, []]
        node[str(key)] = json.loads(json.dumps(pool[rng.integers(len(pool))]))
        rewrite(path, manifest=manifest)
        with suppress(ValueError):
            opened += len(sp.load(path)) == 5
    assert 0 < opened < 0.75 * trials
