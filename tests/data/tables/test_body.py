"""What stands among and below the steps, at any distance from the header."""

import csv
import io
import random

import numpy as np
import pandas as pd
import pytest

STEPS = [f"2024-01-{1 + i % 28:02},{i}.5,{i}\n" for i in range(1200)]
HEADER = "day,x,y\n"


@pytest.fixture(params=[3, len(STEPS)], ids=["in the head", "beyond it"])
def steps(request):
    return STEPS[: request.param]


@pytest.mark.parametrize(
    "heading",
    [
        "\nYears\nday,x,y\n",
        "\nYears, in all,\n",
        "2024 by year\nday,x,y\n",
        "year,mean,most\n",
        "Site B,,\n",
        "\nyear,mean\n",
    ],
)
def test_a_second_table_is_refused(read, steps, heading):
    line = len(steps) + 2 + heading.startswith("\n")
    with pytest.raises(ValueError, match=f"second table begins on line {line} "):
        read(HEADER + "".join(steps) + heading + STEPS[0])


def test_a_longer_and_wider_second_table_does_not_replace_the_first(read):
    with pytest.raises(ValueError, match="second table begins on line 5"):
        read("t,x\n1,5\n2,6\n\n" + HEADER + "".join(STEPS[:9]))


@pytest.mark.parametrize("between", ["# moved, then reset\n", "#2024-01-01,0,0\n", HEADER, "\n"])
def test_comments_and_repeated_headers_are_skipped(read, steps, between):
    found = read(HEADER + "".join(steps) + between + STEPS[0])
    assert found["y"].tolist() == [*range(len(steps)), 0]


def test_joined_files_repeat_titles_and_units(read):
    one = "Gauge 7\nday,x,y\n,m,m\n" + "".join(STEPS[:3])
    assert read(one + one)["y"].tolist() == [0, 1, 2] * 2


@pytest.mark.parametrize(
    ("below", "what"),
    [
        ("Total,9,9\n", "totals"),
        ("Mean,9,9\nSum,9,9\n", "totals"),
        ("(3 rows)\n", "a note"),
        ("Source: a gauge\n", "a note"),
        ("\nCopyright 2024, the makers, of it, all\n", "a note"),
    ],
)
def test_totals_and_notes_are_left_out(read, steps, below, what):
    line = len(steps) + 2 + below.startswith("\n")
    with pytest.warns(UserWarning, match=f"Line {line} holds {what}"):
        assert read(HEADER + "".join(steps) + below)["y"].tolist() == list(range(len(steps)))


def test_totals_below_ids_are_left_out_unless_they_are_an_id(read):
    with pytest.warns(UserWarning, match="Line 4 holds totals"):
        assert read("id,y\na,1\nb,2\nTotal,3\nMean,1.5\n")["y"].tolist() == [1, 2]
    assert len(read("id,y\nTotal,1\nShell,2\nTotal,3\n")) == 3


def test_a_long_file_is_the_same_in_every_chunk(read):
    """Arrow parses a megabyte at a time, and the odd rows here come after the first."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"t": pd.date_range("2024-01-13", periods=40_000, freq="min")})
    frame["id"] = rng.choice(["São", "007", "a;b"], len(frame))
    frame["y"] = rng.normal(0, 1000, len(frame)).round(2)
    frame.loc[rng.random(len(frame)) < 0.1, "y"] = np.nan
    frame.loc[39_000, "y"] = -1234.5
    for layout in None, "%d.%m.%Y %H:%M":
        text = frame.to_csv(sep=";", decimal=",", na_rep="-", index=False, date_format=layout)
        text = text.replace("-1234,5\n", " (1.234,5)\n# checked\n\nt;id;y\n")
        pd.testing.assert_frame_equal(read(text), frame, check_dtype=False)
        with pytest.raises(ValueError, match="Line 40005 has 4 cells"):
            read(text + "2024-03-01;a;1;2\n")


def test_tokens_are_not_taken_for_comments_or_totals(read):
    words = ["#", "#fun", "10", "the", "cat", "total"]
    text = "word,tag\n" + "".join(f"{word},N\n" for word in words)
    assert read(text)["word"].tolist() == words
    assert read("id,y\n#1,5\n#2,6\n")["id"].tolist() == ["#1", "#2"]


def test_messages_count_the_lines_within_cells(read, steps):
    text = "day,x,y,note\n" + '2024-01-01,0,0,"two\nlines"\n' + "".join(steps).replace("\n", ",\n")
    line = len(steps) + 4
    with pytest.raises(ValueError, match=f"Line {line} has 5 cells"):
        read(text + "2024-01-01,1,5,2,x\n")
    with pytest.warns(UserWarning, match=f"Line {line} has 2 cells"):
        assert read(text + "2024-01-01,1\n")["y"].isna().sum() == 1
    for rest in "", STEPS[0]:
        with pytest.raises(ValueError, match=f"Line {line} is not CSV"):
            read(text + '2024-01-01,1,2,"open\n' + rest)


@pytest.mark.filterwarnings("ignore:Line .* has")
def test_cells_are_those_that_the_csv_module_wrote(read):
    """Rows of the usual length and shorter ones take different ways, and must agree."""
    rng = random.Random(0)
    pieces = ["a", "é", '"', ",", "b\nc", "d e", "'", "\\"]
    rows = [
        [f"r{i}", *("".join(rng.choices(pieces, k=3)) for _ in range(rng.choice([2, 3, 3])))]
        for i in range(200)
    ]
    csv.writer(text := io.StringIO()).writerows([list("wxyz"), *rows])
    found = read(text.getvalue(), text=list("wxyz")).fillna("")
    assert found.to_numpy().tolist() == [[*row, ""][:4] for row in rows]


@pytest.mark.parametrize(
    ("first", "heading"),
    [
        ("name,y\na,1\nb,2000\n", "\nname,2020"),
        ("name,y\na,1\nb,2\n", "name,2020"),
        ("name,y\na,1\nb,2\n", "\nname,7"),
        ("name,y\na,1.5\nb,2.5\n", "\ncountry,2020"),
        ("t,y\n1,1500\n2,2500\n", "\nname,2020"),
        ("name,x,y\na,1,2\nb,2,3\n", "\n,2020,2021"),
        ("name,x,y,z\na,1500,1600,1700\nb,2,3,4\n", "\nland,2020,2021,2022"),
    ],
)
def test_a_second_table_whose_header_holds_numbers_is_refused(read, first, heading):
    second = f"{heading}\nc{',3' * heading.count(',')}\n"
    line = 4 + heading.startswith("\n")
    with pytest.raises(ValueError, match=f"second table begins on line {line} "):
        read(first + second)


@pytest.mark.filterwarnings("ignore:Line .* is blank")
@pytest.mark.parametrize(
    "rows",
    [
        "a,1\na,2\n\nb,2020\nb,3\n",
        "a,1800\nb,2100\n\nc,2020\nd,3\n",
        "name,1\na,2\n\nname,3\nb,4\n",
    ],
)
def test_a_step_below_a_blank_line_may_hold_a_year_or_a_name(read, rows):
    assert len(read("name,y\n" + rows)) == 4


def test_a_short_table_above_a_long_one_is_not_skipped_in_silence(read):
    with pytest.warns(UserWarning, match="Lines 2 to 3 hold numbers, but were skipped"):
        read("name,y\na,1.5\nb,2.5\n\nname,2020,2021\n" + "c,3.5,1\n" * 9)


@pytest.mark.parametrize(
    "text",
    [
        "firm,day,y\nShell,2024-01-01,1\nBP,2024-01-01,2\nTotal,2024-01-01,7\n",
        "id,day,y\na,2024-01-01,1\nc,,\nb,2024-01-02,2\n",
        "rating,y\nGood,10\nPoor,20\nAverage,7\n",
        "rating,n,y\nGood,1,10\nPoor,1,20\nAverage,1,7\n",
        "day,y,kind\n2024-01-01,1,total\n,2,total\n2024-01-03,1,part\n",
        "id,day,y\na,2024-01-01,1\na,2024-01-02,2\na,,\n",
        "id,day,y\na,2024-01-01,1\na,,\na,2024-01-03,2\n",
    ],
)
def test_steps_that_look_like_totals_or_notes_are_kept(read, text):
    assert len(read(text)) == 3


def test_a_total_that_does_not_add_up_is_refused(read):
    with pytest.raises(ValueError, match="Line 4 is labelled 'Total', but is not the sum"):
        read("firm,y\nShell,10\nBP,20\nTotal,7\n")


@pytest.mark.parametrize(
    "rows",
    [
        "a,1\na,2\nTotal,3\nb,4\nb,5\nTotal,9\n",
        "a,1\na,2\na Total,3\nb,4\nb,5\nb Total,9\nSum,12\n",
    ],
)
def test_subtotals_are_left_out(read, rows):
    with pytest.warns(UserWarning, match="Line 4 holds totals"):
        assert read("id,y\n" + rows)["y"].tolist() == [1, 2, 4, 5]


def test_a_step_is_not_taken_for_a_comment_in_silence(read):
    assert read("id,y\n1,5\n#2,6\n3,7\n", text="id")["id"].tolist() == ["1", "#2", "3"]
    with pytest.warns(UserWarning, match="Line 3 begins with '# 2', but has a step's cells"):
        assert read("id,y\na,5\n# 2,6\nb,7\n")["y"].tolist() == [5, 6, 7]


def test_an_abridged_print_is_refused(read):
    frame = pd.DataFrame({"x": np.arange(100) + 0.5, "y": 2})
    with pytest.raises(ValueError, match="Line 5 holds only dots"):
        read(frame.to_string(max_rows=6))


def test_a_file_that_threads_parse_keeps_its_order_and_its_line_numbers(read):
    rows = [f'{i},"a note, of some length",{i}.5\n' for i in range(150_000)]
    table = read("n,note,x\n" + "".join(rows))
    np.testing.assert_array_equal(table["x"], np.arange(150_000) + 0.5)
    rows[140_000] = "1,a,2,3\n"
    with pytest.raises(ValueError, match="Line 140002 has 4 cells"):
        read("n,note,x\n" + "".join(rows))


@pytest.mark.parametrize("values", [[np.nan, 1.5, np.nan, 2.5, np.nan], ["a", np.nan, "b", "a"]])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_single_column_that_pandas_saved_keeps_its_missing_steps(read, values, ending):
    frame = pd.DataFrame({"y": values})
    found = read(frame.to_csv(index=False, lineterminator=ending))["y"]
    assert found.isna().tolist() == frame["y"].isna().tolist()
    assert found.dropna().tolist() == frame["y"].dropna().tolist()
