import shlex
from functools import partial

import pytest

from seqppl.cli import _fitting, main
from tests.cli.files import table


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    """Runs a command in an empty folder. Gives its output, or its errors if it should fail."""
    monkeypatch.chdir(tmp_path)

    def command(name, flags="", status=0):
        found = main([name, *shlex.split(flags)])
        out, err = capsys.readouterr()
        assert found == status, err
        return err if status else out

    return command


@pytest.fixture
def segment(command):
    return partial(command, "segment")


@pytest.fixture
def apply(command):
    return partial(command, "apply")


@pytest.fixture
def sites(tmp_path):
    """The flags for the whole table."""
    table().to_csv(tmp_path / "sites.csv", index=False)
    return "sites.csv --by site --time day"


@pytest.fixture
def asked(segment, monkeypatch):
    """Gives the model and the data that some flags would fit, and fits nothing."""

    def asked(flags):
        calls = []

        def stop(*arguments, **_):
            calls.append(arguments)
            raise KeyboardInterrupt

        with monkeypatch.context() as patch:
            patch.setitem(_fitting.FITTERS, "em", stop)
            segment(flags, status=130)
        return calls[0]

    return asked


@pytest.fixture
def refused(segment, monkeypatch, tmp_path):
    """Gives the one line of an error, which must come before any fit and any output."""

    def refused(flags):
        before = set(tmp_path.rglob("*"))
        with monkeypatch.context() as patch:
            patch.setitem(_fitting.FITTERS, "em", lambda *_, **__: pytest.fail("It was fitted."))
            error = segment(flags, status=2)
        assert error.startswith("seqppl: error: ") and error.count("\n") == 1
        assert set(tmp_path.rglob("*")) == before
        return error

    return refused
