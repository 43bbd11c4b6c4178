"""Downloads, from a server on loopback."""

import hashlib
import os
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pandas as pd
import pytest

from seqppl import datasets
from seqppl.datasets import _download

NAME = "moby/mhyph.txt"
WORDS = "hy•phen\r\nNew York\r\nhyph•en\r\nan\r\n".encode("mac_roman")


@pytest.fixture
def server(tmp_path, monkeypatch):
    state = SimpleNamespace(body=WORDS, status=200, asked=[], file=tmp_path / NAME)

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            state.asked.append(self.path)
            self.send_response(state.status)
            self.send_header("Content-Length", str(len(state.body)))
            self.end_headers()
            self.wfile.write(state.body)

    with HTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01], daemon=True).start()
        monkeypatch.setenv("SEQPPL_DATA", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        url, registry = f"http://127.0.0.1:{http.server_port}/{NAME}", tmp_path / "registry.txt"
        registry.write_text(f"{NAME} {hashlib.sha256(WORDS).hexdigest()} {url}")
        monkeypatch.setattr(_download, "_REGISTRY", registry)
        yield state
        http.shutdown()


def test_a_file_is_downloaded_once(server):
    for _ in range(2):
        frame = datasets.moby()
        assert "".join(frame["letter"]) == "hyphenan"
        assert frame["hyphen"].tolist() == [0, 1, 0, 0, 0, 0, 0, 0]
    assert len(server.asked) == 1


@pytest.mark.skipif(os.name != "posix", reason="needs POSIX permissions")
@pytest.mark.parametrize(("umask", "mode"), [(0o002, 0o664), (0o077, 0o600)])
def test_a_download_has_the_permissions_of_any_new_file(server, umask, mode):
    before = os.umask(umask)
    try:
        datasets.moby()
    finally:
        os.umask(before)
    assert server.file.stat().st_mode & 0o777 == mode
    assert list(server.file.parent.iterdir()) == [server.file]


def test_a_tilde_is_the_home_folder(server, tmp_path, monkeypatch):
    for name, value in {"HOME": tmp_path, "USERPROFILE": tmp_path, "SEQPPL_DATA": "~"}.items():
        monkeypatch.setenv(name, str(value))
    datasets.moby()
    assert server.file.read_bytes() == WORDS
    (tmp_path / "tags.txt").write_text("dog NOUN\n")
    assert len(datasets.read_conll("~/tags.txt", ["word", "tag"])) == 1


def test_a_download_with_the_wrong_hash_is_not_kept(server):
    server.body = b"something else"
    with pytest.raises(ValueError, match="SHA256"):
        datasets.moby()
    assert not server.file.exists()


def test_a_failed_download_says_where_the_file_belongs(server):
    server.status = 404
    with pytest.raises(OSError, match=r"save it as .*mhyph\.txt"):
        datasets.moby()


def test_a_changed_file_is_refused_and_left_alone(server):
    server.file.parent.mkdir()
    server.file.write_text("mine")
    with pytest.raises(ValueError, match="differs"):
        datasets.moby()
    assert (server.file.read_text(), server.asked) == ("mine", [])


@pytest.mark.corpus
def test_the_addresses_and_hashes_are_the_published_ones(reference_data):
    listed = pd.read_csv(reference_data / "downloads.csv")
    registry = [line.split() for line in _download._REGISTRY.read_text().splitlines()[1:]]
    assert sorted(registry) == sorted(listed[["path", "sha256", "url"]].to_numpy().tolist())
