"""Notes that a file keeps beside its object."""

from pathlib import Path

import numpy as np
import pytest

import seqppl as sp
from tests.storage.catalogue import METADATA


def test_kept_files_give_their_metadata():
    assert sp.load_metadata(Path(__file__).with_name("format7.seqppl")) == METADATA
    assert sp.load_metadata(Path(__file__).with_name("format6.seqppl")) == {}


def test_metadata_comes_back_and_leaves_the_object_alone(tmp_path):
    notes = {"survey": "São", "@": [1, 2.5, None, {"checked": True}]}
    sp.save([1, "a"], tmp_path / "with", metadata=notes)
    sp.save([1, "a"], tmp_path / "without")
    assert sp.load_metadata(tmp_path / "with") == notes
    assert sp.load_metadata(tmp_path / "without") == {}
    assert sp.load(tmp_path / "with") == [1, "a"]


@pytest.mark.parametrize("notes", ["text", {1: 2}, {"a": (1,)}, {"a": np.nan}, {"a": np.ones(2)}])
def test_what_would_not_come_back_is_refused(tmp_path, notes):
    with pytest.raises(TypeError, match="metadata must be a dict"):
        sp.save(1, tmp_path / "file", metadata=notes)
    assert not (tmp_path / "file").exists()
