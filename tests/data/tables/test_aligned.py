"""Columns that spaces part."""

import numpy as np
import pandas as pd
import pytest

TIMES = pd.date_range("2024-01-13 09:00", periods=3, freq="h")
FRAME = pd.DataFrame({"time": TIMES, "site": ["Mill", "Old Bridge", "Mill"], "y": [1.5, -12, 3]})
TEXTS = {
    "R's print": """\
                 time       site     y
1 2024-01-13 09:00:00       Mill   1.5
2 2024-01-13 10:00:00 Old Bridge -12.0
3 2024-01-13 11:00:00       Mill   3.0
""",
    "R's write.table": """\
"time" "site" "y"
"1" 2024-01-13 09:00:00 "Mill" 1.5
"2" 2024-01-13 10:00:00 "Old Bridge" -12
"3" 2024-01-13 11:00:00 "Mill" 3
""",
    "to the left, below a title": """\
Levels of the river at two of its sites

time             site        y
---------------- ----------  -----
2024-01-13 09:00 Mill        1.5
2024-01-13 10:00 Old Bridge  -12
2024-01-13 11:00 Mill        3
""",
    "pandas": FRAME.to_string(),
    "pandas without an index": FRAME.to_string(index=False),
    "pandas with a named index": FRAME.set_index("time").to_string(),
    "decimal commas": FRAME.to_string(index=False, decimal=","),
    "single spaces": FRAME.to_csv(sep=" ", index=False),
}


@pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)
def test_layouts_give_the_same_frame(read, text):
    assert read(text).to_dict("list") == FRAME.to_dict("list")
    assert read(text, time="time", columns="y").to_dict("list") == FRAME[["time", "y"]].to_dict(
        "list"
    )


@pytest.mark.parametrize("justify", ["left", "right"])
def test_blank_cells_and_names_of_several_words(read, justify):
    frame = pd.DataFrame(
        {"t": [1, 2, 3], "air temp": [1.5, np.nan, 2], "wind speed": [np.nan, 7, 8]}
    )
    text = frame.to_string(index=False, na_rep="", justify=justify, col_space=12)
    pd.testing.assert_frame_equal(read(text), frame)


def test_a_date_and_its_hour_may_be_two_columns(read):
    found = read("date hour y\n2024-01-13 09:00 1\n2024-01-13 10:00 22\n")
    assert found["hour"].tolist() == ["09:00", "10:00"] and found["y"].tolist() == [1, 22]


def test_tabs_may_line_columns_up(read):
    found = read("t\t\tx\t\ty\n1\t\t5.5\t6\n2\t7\t\t8\n")
    assert found.to_dict("list") == {"t": [1, 2], "x": [5.5, 7], "y": [6, 8]}


def test_numpy_writes_its_header_as_a_comment(read, tmp_path):
    np.savetxt(path := tmp_path / "saved.txt", [[1, -2.5], [3, 4]], header="x y")
    assert read(path.read_text()).to_dict("list") == {"x": [1, 3], "y": [-2.5, 4]}


def test_spaces_do_not_split_one_column(read):
    assert read("water level\n1.5\n2\n").to_dict("list") == {"water level": [1.5, 2]}
    assert read("level\n1 234,5\n2 345,5\n").to_dict("list") == {"level": [1234.5, 2345.5]}


def test_a_cell_that_cannot_be_placed_is_refused(read):
    with pytest.raises(ValueError, match=r"Line 4 has 2 cells.* nothing shows which"):
        read("t x y\n1 1.5 20\n2 12.25 3\n3 7.125\n4 1 1\n")
