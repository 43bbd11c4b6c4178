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
