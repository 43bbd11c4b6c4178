import pytest

import seqppl as sp


@pytest.fixture
def read(tmp_path):
    """`read_table` on a file of this text."""

    def read(content, **options):
        (path := tmp_path / "table.csv").write_bytes(content.encode())
        return sp.read_table(path, **options)

    return read
