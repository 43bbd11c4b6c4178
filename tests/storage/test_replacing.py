"""What a write does to the file, the pipe or the folder that is already there."""

import errno
import os
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import seqppl as sp
from seqppl import _replacing

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")


def checkpointed(path):
    sp.fit_em(sp.HMM(1, sp.emissions.Poisson()), [[3, 5]], checkpoint=path)


@pytest.fixture
def path(tmp_path):
    sp.save("old", tmp_path / "kept")
    return tmp_path / "kept"


def test_a_read_only_file_stays(path):
    path.chmod(0o444)
    with pytest.raises(PermissionError, match="read-only") as refused:
        sp.save("new", path)
    assert refused.value.filename == str(path)
    assert sp.load(path) == "old" and list(path.parent.iterdir()) == [path]


@pytest.mark.parametrize("use", [lambda path: sp.save(1, path), sp.load, checkpointed])
def test_a_pipe_is_neither_replaced_nor_waited_for(tmp_path, use):
    os.mkfifo(pipe := tmp_path / "pipe")
    (link := tmp_path / "link").symlink_to(pipe)
    with pytest.raises(OSError, match="link is a pipe"):
        use(link)
    assert pipe.is_fifo() and set(tmp_path.iterdir()) == {pipe, link}


def test_a_private_files_draft_is_private_from_its_first_moment(path, monkeypatch):
    modes, create = [], os.open

    def watched(name, flags, *args, **options):
        descriptor = create(name, flags, *args, **options)
        if flags & os.O_CREAT:
            modes.append(stat.S_IMODE(os.fstat(descriptor).st_mode))
        return descriptor

    path.chmod(0o600)
    monkeypatch.setattr(os, "open", watched)
    before = os.umask(0o022)
    try:
        sp.save("new", path)
        sp.save("new", path.with_name("fresh"))
    finally:
        os.umask(before)
    assert modes == [0o600, 0o644] and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_the_file_is_synced_and_then_its_folder(path, monkeypatch):
    synced = []
    monkeypatch.setattr(os, "fsync", lambda x: synced.append((os.fstat(x).st_ino, sp.load(path))))
    sp.save("new", path)
    assert synced == [(path.stat().st_ino, "old"), (path.parent.stat().st_ino, "new")]


def test_the_draft_of_a_killed_process_goes_at_the_next_write(path):
    program = (
        "import os, pathlib, runpy, sys\n"
        "with runpy.run_path(sys.argv[1])['replacing'](pathlib.Path(sys.argv[2])): os._exit(0)"
    )
    subprocess.run([sys.executable, "-c", program, _replacing.__file__, path], check=True)
    assert len(list(path.parent.iterdir())) == 2 and sp.load(path) == "old"
    sp.save("new", path)
    assert list(path.parent.iterdir()) == [path]


def test_writers_at_the_same_time_leave_each_others_drafts_alone(path):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda i: sp.save(np.full(1000, i), path), range(60)))
    assert len(set(sp.load(path))) == 1 and list(path.parent.iterdir()) == [path]


def test_errors_name_the_path_as_it_was_given(path, monkeypatch):
    def full(source, target):
        raise OSError(errno.ENOSPC, "No space left on device", source)

    monkeypatch.chdir(path.parent)
    with pytest.raises(FileNotFoundError, match="no folder for absent/model"):
        sp.save(1, "absent/model")
    sp.save(1, longest := "n" * 255)
    monkeypatch.setattr(os, "replace", full)
    for write in (lambda path: sp.save(1, path), checkpointed):
        with pytest.raises(OSError, match=r"No space left on device: 'model'$"):
            write("model")
    assert set(os.listdir()) == {"kept", longest}
