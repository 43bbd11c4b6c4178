"""Titles, comments, and headers of several rows."""

import numpy as np
import pandas as pd
import pytest

DAYS = pd.date_range("2024-01-13", periods=3, name="Date")
ROWS = "2024-01-13,1.5,10\n2024-01-14,2.5,20\n2024-01-15,3.5,30\n"
HEADERS = {
    "yfinance": "Price,Close,Volume\nTicker,0700.HK,0700.HK\nDate,,\n",
    "yfinance by ticker": "Ticker,ZZ,ZZ\nPrice,Close,Volume\nDate,,\n",
    "yfinance without its index": "Date,Close,Volume\n,ZZ,ZZ\n",
    "TOA5": '"TOA5","Field","CR6","7","OS","CPU:a.CR6","9","Daily"\n"Date","Close","Volume"\n'
    '"TS","Deg C","RN"\n"","Avg","Smp"\n',
    "units": "Date,Close,Volume\n,m3/s,\n",
    "units in brackets": "Date,Close,Volume\n(UTC),(m),(-)\n",
    "no units": "Date,Close,Volume\n,-,-\n",
    "widths of fields": "# River gauge\n#\nDate,Close,Volume\n20d,14n,10s\n",
    "groups": "When,Prices,\nDate,Close,Volume\n",
    "groups written out": "Day,Market,Market\nDate,Close,Volume\n",
    "merged cells": "Date,Market,\n,Close,Volume\n",
    "title as wide": "Prices, daily, adjusted\nDate,Close,Volume\n",
    "notes": "Station,Bridge,\nLatitude,51.5,\nLongitude,0.1,\nDate,Close,Volume\n",
    "a small table of notes": "lat,lon,height,zone\n52.5,13.4,38,GMT\n\nDate,Close,Volume\n",
    "comments": "# made by hand, on Monday, in haste\nDate,Close,Volume\n# checked, twice\n",
    "NumPy": "# Date,Close,Volume\n",
    "a zone below the date": "Date,Close,Volume\nUTC,,\n",
    "a rule": "Date,Close,Volume\n----,-----,------\n",
}


@pytest.mark.parametrize("header", HEADERS.values(), ids=HEADERS)
def test_headers_give_the_same_frame(read, header):
    expected = {"Date": list(DAYS), "Close": [1.5, 2.5, 3.5], "Volume": [10, 20, 30]}
    assert read(header + ROWS).to_dict("list") == expected
    assert read(header + ROWS, time="Date").to_dict("list") == expected
    assert read(header + ROWS, columns=["Close", "Date"]).columns.tolist() == ["Date", "Close"]


@pytest.mark.parametrize("index", [DAYS, pd.Index([2001, 2002, 2003], name="Date")])
@pytest.mark.parametrize(
    ("levels", "names"),
    [
        ([["Close", "Open"], ["A", "B"]], ["Close_A", "Close_B", "Open_A", "Open_B"]),
        ([["Close"], ["A", "B"]], ["A", "B"]),
        ([["Close"], ["A"]], ["Close"]),
        ([["x", "y"], ["A"], ["u", "v"]], ["x_u", "x_v", "y_u", "y_v"]),
    ],
)
@pytest.mark.parametrize("level_names", [False, True])
def test_levels_of_columns_that_pandas_wrote(read, index, levels, names, level_names):
    titles = ["Price", "Ticker", "Kind"][: len(levels)] if level_names else None
    values = np.arange(3 * len(names)).reshape(3, -1) + 0.5
    frame = pd.DataFrame(values, index, pd.MultiIndex.from_product(levels, names=titles))
    found = read(frame.to_csv()).set_index("Date")
    assert found.columns.tolist() == names and found.index.tolist() == index.tolist()
    assert found.to_numpy().tolist() == values.tolist()


def test_groups_tell_repeated_names_apart(read):
    found = read(",North,,South,\nyear,min,max,min,max\n2001,1,2,3,4\n2002,5,6,7,8\n")
    assert list(found) == ["year", "North_min", "North_max", "South_min", "South_max"]


@pytest.mark.parametrize(
    "text", ["Report\n\ny\n5\n6\n", "# a\n# b\ny\n5\n6\n", "y\n(m)\n5\n6\n", "```\ny\n5\n6\n```\n"]
)
def test_one_column(read, text):
    assert read(text).to_dict("list") == {"y": [5, 6]}


@pytest.mark.parametrize("first", ["a,NA,NA", "a,,", "b,-,-", "a,.,?"])
def test_a_first_step_without_values_is_no_row_of_units(read, first):
    found = read(f"id,x,y\n{first}\na,1,2\na,3,4\n")
    assert found["id"].tolist() == [first[0], "a", "a"] and found["x"].isna().sum() == 1


@pytest.mark.parametrize("fault", ["#DIV/0!,#DIV/0!", "about 1.5,about 2.5", "error,2"])
def test_a_first_step_with_a_fault_is_not_dropped(read, fault):
    with pytest.warns(UserWarning, match="is kept as text.* row 2, is not a number"):
        assert len(read(f"x,y\n{fault}\n1,2\n3,4\n5,6\n", columns=["x", "y"])) == 4


def test_words_that_may_be_a_step_are_not_skipped_in_silence(read):
    with pytest.warns(UserWarning, match="Line 2 holds 'bad' above numbers"):
        assert read("x,y\nlow,bad\n1,2\n3,4\n", columns="y")["y"].tolist() == [2, 4]
    assert read("x,y\nA,B\nC,D\n1,2\n")["y"].tolist() == ["B", "D", "2"]


def test_a_name_may_begin_as_a_comment_does(read):
    assert list(read("#,x,y\n,m,s\n1,2,3\n2,4,5\n")) == ["#", "x", "y"]
    assert read("#tag,word\nN,cat\nV,sat\n", columns="#tag")["#tag"].tolist() == ["N", "V"]
    assert len(read("#tag,word\nN,cat\nV,sat\n")) == 2


def test_numbers_may_name_columns(read):
    assert list(read("10cm,20cm\n1.5,2.5\n1.6,2.6\n")) == ["10cm", "20cm"]
    assert list(read("Sales\nshop,2020,2021\na,1,2\nb,3,4\n")) == ["shop", "2020", "2021"]
    assert list(read(pd.DataFrame([[1.5, 2], [3, 4]]).to_csv())) == ["0", "1"]
    assert list(read(pd.DataFrame([[1.5, 2], [3, 4]]).to_csv(index=False))) == ["0", "1"]


def test_an_unnamed_index_is_kept_unless_it_counts_the_rows(read):
    text = pd.DataFrame({"y": [1, 2, 3]}, DAYS.rename(None)).to_csv()
    assert read(text)["index"].tolist() == read(text, time="index")["index"].tolist() == list(DAYS)
    assert list(read(",y\n0,5\n1,6\n")) == ["y"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Report\ny\n5\n6\n", "line 1 or line 2.* with columns="),
        ("y\n-\n5\n6\n", "Line 2 holds only '-', which is ambiguous"),
        ("a,2024-01-13,1.5\na,2024-01-14,2.5\n", "Add a header"),
        ("y,y\n1,2\n", "Several columns are named 'y'"),
    ],
)
def test_doubtful_headers_are_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_column_may_hold_its_own_name(read):
    found = read("id,married\n1,single\n1,married\n2,single\n")
    assert found["married"].tolist() == ["single", "married", "single"]


def test_years_name_the_columns_below_narrower_notes(read):
    text = (
        "Source,WDI,\n\nName,Code,1960,1961,\nAruba,ABW,,,\nChad,TCD,3.5,4.5,\nMali,MLI,1.5,2.5,\n"
    )
    assert list(read(text)) == ["Name", "Code", "1960", "1961"]


@pytest.mark.filterwarnings("ignore:Column .* is kept as text")
@pytest.mark.parametrize(
    "text",
    [
        "x,y,z\n<5,<5,\n1,2,3\n2,3,4\n",
        "id,x,y\na,ND,ND\nb,1,2\nc,2,3\n",
        "id,y\nm,\nf,1\nk,2\n",
        ",x,y\nann,,\nbob,1,2\ncat,3,4\n",
        "x,y\n---,---\n1,2\n---,3\n",
    ],
)
def test_a_first_step_is_not_taken_for_part_of_the_header(read, text):
    assert len(read(text)) == 3


@pytest.mark.parametrize("first", ["a,5,3,4", "b,1,2,3", "a,1.5,NA,2"])
def test_a_first_step_is_not_taken_for_the_header(read, first):
    with pytest.raises(ValueError, match="Add a header"):
        read(f"{first}\nb,3,4,5\nc,5,6,7\n")


def test_statas_dates_and_missing_values(read):
    found = read("day,month,quarter,y\n01jan2020,2020m1,2020q1,.a\n02feb2020,2020m2,2020q2,.5\n")
    assert found.astype(str).iloc[1].tolist() == ["2020-02-02", "2020-02-01", "2020Q2", "0.5"]
    assert np.isnan(found["y"][0])
