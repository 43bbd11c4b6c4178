from datetime import date, datetime

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import seqppl as sp

from_frame = sp.Sequences.from_frame
nan = np.nan
DISCRETE = sp.HMM(1, sp.emissions.Poisson())
COLUMNS = {
    "site": ["b", "a", "b", "a", "b"],
    "day": [date(2024, 1, day) for day in (4, 2, 1, 1, 2)],
    "count": [3, 20, 1, 10, None],
    "open": [True, None, False, True, True],
    "label": ["high", None, "low", "low", None],
    "region": [7, 8, 7, 8, 7],
}
NULLABLE = {"site": "category", "count": "Int64", "open": "boolean", "label": "string"}
FRAMES = {
    "pandas": pd.DataFrame(COLUMNS),
    "nullable": pd.DataFrame(COLUMNS).astype(NULLABLE),
    "repeated index": pd.DataFrame(COLUMNS, [0] * 5),
    "index levels": pd.DataFrame(COLUMNS).set_index(["site", "day"]),
    "polars": pl.DataFrame(COLUMNS),
    "categorical": pl.DataFrame(COLUMNS).cast(
        {"site": pl.Categorical, "label": pl.Enum(["low", "high"])}
    ),
    "lazy": pl.LazyFrame(COLUMNS),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("frame", FRAMES.values(), ids=FRAMES)
def test_rows_are_split_sorted_and_filled(frame):
    data = from_frame(
        frame, observations=["count", "open"], labels="label", by="site", time="day", group="region"
    )
    assert data.lengths.tolist() == [4, 2]
    assert_array_equal(data.numbers().T, [[1, nan, nan, 3, 10, 20], [0, 1, nan, 1, 1, nan]])
    assert data.labels[0].tolist() == ["low", None, None, "high"]
    assert data._groups.tolist() == [7, 8] and data._groups.dtype.kind == "i"
    table = data.to_frame()
    assert table.columns.tolist() == ["site", "day", "count", "open", "label"]
    assert table["site"].tolist() == list("bbbbaa")
    assert table["day"].dt.day.tolist() == [1, 2, 3, 4, 1, 2]


def test_without_a_time_rows_keep_their_order():
    data = from_frame(FRAMES["pandas"], observations="count", by=["site", "region"])
    assert_array_equal(np.concatenate(data.observations), [3, 1, nan, 20, 10])


def test_inputs_follow_their_rows_and_are_missing_in_gaps():
    names = {"inputs": "x", "by": "site", "time": "day"}
    frame = FRAMES["pandas"].assign(x=[0.0, 1, 2, 3, 4])
    data = from_frame(frame, **names, gaps="ignore")
    assert [[step["x"] for step in x] for x in data.inputs] == [[2, 4, 0], [3, 1]]
    assert_array_equal(
        [step["x"] for step in from_frame(frame, **names).inputs[0]], [2, 4, np.nan, 0]
    )


def test_polars_keeps_its_time_zone_and_the_order_of_an_enum():
    days = pl.Series([datetime(2024, 3, 30), datetime(2024, 3, 31), datetime(2024, 4, 2)])
    frame = pl.DataFrame(
        {
            "t": days.dt.replace_time_zone("Europe/Paris"),
            "month": pl.Series(["mar", "jan", "feb"], dtype=pl.Enum(["jan", "feb", "mar"])),
            "y": [3, 1, 2],
        }
    )
    times = from_frame(frame, observations="y", time="t").to_frame()["t"]
    assert times.tolist() == pd.date_range("2024-03-30", periods=4, tz="Europe/Paris").tolist()
    assert from_frame(frame, observations="y", time="month").observations[0].tolist() == [1, 2, 3]


def test_an_index_of_dates_labels_the_steps():
    days = pd.to_datetime(["2024-01-02", "2024-01-01", "2024-01-09"])
    frame = pd.DataFrame({"id": [1, 2, 1], "y": [1, 2, 3]}, days)
    table = from_frame(frame, observations="y", by="id").to_frame()
    assert table["time"].dt.day.tolist() == [2, 9, 1]
    assert from_frame(frame, observations="y").to_frame()["y"].tolist() == [1, 2, 3]


def test_an_empty_frame():
    empty = FRAMES["pandas"].iloc[:0]
    assert from_frame(empty, observations="count", time="day").lengths.tolist() == [0]
    assert len(from_frame(empty, observations="count", by="site", group="region")) == 0
    with pytest.raises(ValueError, match=r"(?i)no |nothing|empty"):
        sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), from_frame(empty, observations="count"))


def test_no_column_is_lost_to_a_clash_of_names():
    table = from_frame(pd.DataFrame({"step": [5, 6]}), observations="step").to_frame()
    assert table.to_dict("list") == {"sequence": [0, 0], "step": [0, 1], "step_": [5, 6]}


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"observations": "cont"}, "no column 'cont' for observations.*Did you mean 'count'"),
        ({"observations": ["count", "count"]}, "names a column twice"),
        ({"observations": []}, "a column name or a list"),
        ({"time": ["day", "site"]}, "time must be one column"),
        ({"time": "day"}, "2024-01-01 00:00:00 is repeated in column 'day', in rows 2 and 3"),
        ({"time": "count"}, "'count' is empty in row 4"),
        ({"by": "label"}, "'label' is empty in row 1"),
        ({"group": "region"}, r"one group, but it changes at sequence 0, step 1 \(row 1\)"),
        ({"gaps": "drop"}, "gaps must be one of"),
    ],
)
def test_bad_arguments(names, message):
    with pytest.raises((ValueError, TypeError), match=message):
        DISCRETE.as_sequences(from_frame(FRAMES["pandas"], **{"observations": "count", **names}))


def test_a_frame_needs_its_columns_named():
    with pytest.raises(TypeError, match="from_frame"):
        sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), FRAMES["polars"])
    with pytest.raises(TypeError, match="pandas or Polars"):
        from_frame(COLUMNS, observations="count")


@pytest.mark.parametrize("value", [-1, 2.5])
def test_a_bad_value_is_traced_to_its_row(value):
    frame = pd.DataFrame({"id": "a", "t": [2, 1], "y": [value, 4]}, [10, 11])
    data = from_frame(frame, observations="y", by="id", time="t")
    with pytest.raises(ValueError, match=r"sequence 'a', step 1 \(t 2, row 10.*Gaussian"):
        sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), data)


def test_rows_that_need_no_sorting_are_still_copied():
    frame = pd.DataFrame({"id": [1, 1, 2], "t": [1, 2, 1], "y": 0.5, "x": 1.5, "state": 0})
    roles = {"observations": "y", "inputs": "x", "labels": "state", "by": "id", "time": "t"}
    data = sp.Sequences.from_frame(frame, **roles)
    before = data.to_frame().copy(deep=True)
    frame.iloc[0] = 9
    pd.testing.assert_frame_equal(data.to_frame(), before)
