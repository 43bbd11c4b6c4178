"""Workbooks, Parquet and compressed files."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import seqppl as sp
from seqppl.cli._main import parser
from seqppl.cli._stations import read_stations

TIMES = pd.date_range("2024-01-02", periods=3, freq="12h", name="time")
FRAME = pd.DataFrame({"id": ["007", "7", "7"], "y": [1.234, np.nan, 2e-9], "n": [1, 2, 3]}, TIMES)


def assert_is_the_frame(found):
    assert list(found) == ["time", "id", "y", "n"]
    assert found["time"].tolist() == list(TIMES) and found["id"].tolist() == ["007", "7", "7"]
    assert_array_equal(found[["y", "n"]], FRAME[["y", "n"]])


@pytest.mark.parametrize("name", ["a.csv.gz", "a.csv.bz2", "a.CSV.xz", "a.csv.zip"])
def test_compressed_files(tmp_path, name):
    FRAME.to_csv(path := tmp_path / name)
    assert_is_the_frame(sp.read_table(path))


def test_an_archive_holds_one_file(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/a.parquet", FRAME.to_parquet())
        archive.writestr("__MACOSX/data/._a.parquet", "")
    assert_is_the_frame(sp.read_table(path))
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("b.csv", "y\n1\n")
    with pytest.raises(ValueError, match=r"must hold one file, but holds .*'b.csv'"):
        sp.read_table(path)


@pytest.mark.parametrize("extension", ["gz", "bz2", "xz", "zip", "xlsx", "parquet"])
def test_a_damaged_file_is_named(tmp_path, extension):
    (path := tmp_path / f"a.{extension}").write_text("y\n1\n")
    with pytest.raises(ValueError, match=f"a.{extension} cannot be"):
        sp.read_table(path)


def test_parquet_keeps_its_types_and_its_index(tmp_path):
    FRAME.to_parquet(path := tmp_path / "a.parquet")
    assert_is_the_frame(sp.read_table(path))
    levels = pd.Categorical(["low", "high", "low"], ["low", "high"], ordered=True)
    typed = FRAME.assign(level=levels).tz_localize("Europe/Oslo")
    typed.to_parquet(path)
    pd.testing.assert_frame_equal(sp.read_table(path), typed.reset_index())


@pytest.mark.parametrize("decimal", [None, ","])
def test_a_table_below_a_title_on_a_later_sheet(tmp_path, decimal):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"About": ["Measured daily"]}).to_excel(book, sheet_name="Notes", index=False)
        FRAME.to_excel(book, sheet_name="Data", startrow=3, startcol=1)
        book.sheets["Data"]["B2"] = "Levels"
    assert_is_the_frame(sp.read_table(path, decimal=decimal))


def test_a_sheet_is_chosen_by_name_by_number_or_by_its_columns(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"x": [1, 2, "#DIV/0!"]}).to_excel(book, sheet_name="Old", startrow=2)
        FRAME.to_excel(book, sheet_name="New")
    for options in {"sheet": "new"}, {"sheet": 2}, {"time": "time"}:
        assert_is_the_frame(sp.read_table(path, **options))
    with pytest.raises(ValueError, match=r"sheets 'Old', 'New'.* sheet=.Old"):
        sp.read_table(path)
    with pytest.raises(ValueError, match="no sheet 0"):
        sp.read_table(path, sheet=0)
    with pytest.warns(UserWarning, match="'#DIV/0!' in column 'x', row 6"):
        sp.read_table(path, sheet="Old")


@pytest.mark.parametrize("extension", ["csv", "xlsx", "parquet"])
def test_the_monitor_reads_stations_under_two_levels_of_names(tmp_path, extension):
    columns = pd.MultiIndex.from_product([["North", "South"], ["air", "soil"]])
    frame = pd.DataFrame(np.arange(12).reshape(3, 4) + 0.5, TIMES, columns)
    path = tmp_path / f"a.{extension}"
    getattr(frame, "to_excel" if extension == "xlsx" else f"to_{extension}")(path)
    found = read_stations(path, parser().parse_args(["monitor"]))
    assert list(found) == ["North_air", "North_soil", "South_air", "South_soil"]
    assert found.index.tolist() == list(TIMES)
    assert_array_equal(found, frame)
