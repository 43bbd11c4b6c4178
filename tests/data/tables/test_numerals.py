"""Numbers, missing marks and dates, as they are spelled."""

import random

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from seqppl.data._times import read_times
from seqppl.data.tables._arrays import cells_of
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._spelling import Spelling

nan = np.nan


@pytest.fixture
def column(read):
    def column(cells, **options):
        rows = "".join(f'{i},"{cell}"\n' for i, cell in enumerate(cells))
        return read("t,y\n" + rows, **options)["y"]

    return column


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1.5", ".", "-", "NAN", "n.a.", "\N{EM DASH}", "?", "2"], [1.5, *[nan] * 6, 2]),
        (["12.5%", "-3 %", "0", "(1%)"], [12.5, -3, 0, -1]),
        (["$1,234.50", "-$2", "$-3", "($4.25)", "$(5)", "6"], [1234.5, -2, -3, -4.25, -5, 6]),
        (["1.234,50 €", "-2,5\xa0€", "(3,0 €)", "4-€"], [1234.5, -2.5, -3, -4]),
        (["CHF 1'234.5", "CHF -2"], [1234.5, -2]),
        (["5 EUR", "1e3 EUR", "-1e-3 EUR"], [5, 1000, -0.001]),
        (["kr. 5,5", "kr. 6"], [5.5, 6]),
        (["3 °C", "-4.5°C", "+2 °C"], [3, -4.5, 2]),
        (["1.5-", "(2)", "\N{MINUS SIGN}3", "\uff14\uff12"], [-1.5, -2, -3, 42]),
        (["12,34,567.5", "1,00,000"], [1234567.5, 100000]),
        (["0,125", "1,250"], [0.125, 1.25]),
        (["1", "inf", "-Inf"], [1, np.inf, -np.inf]),
        (["TRUE", "false", "NA"], [1, 0, nan]),
    ],
)
def test_spellings(column, cells, expected):
    assert_array_equal(column(cells), expected)


def test_every_digit_is_kept(column):
    rng = np.random.default_rng(0)
    values = rng.normal(size=300) * 10.0 ** rng.integers(-30, 30, 300)
    assert_array_equal(column(values.tolist()), values)
    assert column([2**62 + 1, -5]).tolist() == [2**62 + 1, -5]


@pytest.mark.parametrize(
    "cells", [["007", "7"], ["1" * 25, "2"], ["12A", "14A"], ["+", "-", "."], ["a", "None"]]
)
def test_codes_and_symbols_stay_as_written(column, cells):
    assert column(cells).tolist() == cells


def test_the_frame_can_be_edited(read):
    frame = read("t,x,n,id\n2024-01-13,1.5,1,a\n2024-01-14,2.5,2,b\n")
    frame.loc[0] = frame.loc[1]
    assert frame.duplicated().tolist() == [False, True]


def test_text_is_not_converted(column):
    assert column(["1.10", "1.1", "NA"], text="y").tolist() == ["1.10", "1.1", "NA"]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["$5", "€6"], "'€6' in column 'y', row 3, is not in the unit of '\\$5'"),
        (["0.5", "50%"], "'0.5' .* is not in the unit of '50%'"),
        (["5 kg", "600 g"], "ambiguous"),
        (["$1,234", "$5"], 'ambiguous.* decimal="." or decimal=","'),
    ],
)
def test_ambiguous_columns_are_refused(column, cells, message):
    with pytest.raises(ValueError, match=message):
        column(cells)


@pytest.mark.parametrize("cell", ["(5", "--5", "-(5)", "1 2", "10²", "0x1F", "$5%"])
def test_a_cell_that_is_no_number_is_pointed_out(column, cell):
    with pytest.warns(UserWarning, match="row 4, is not a number"):
        assert column(["1", "2", cell]).tolist() == ["1", "2", cell]


def test_plain_columns_skip_the_rules_and_get_the_same_values():
    rng, taken = random.Random(0), 0
    pieces = [*"0012399.,--+eEx ", "NA", "nan", "inf", "9" * 16]
    for _ in range(400):
        odd = "".join(rng.choices(pieces, k=rng.randint(0, 4))).strip()
        usual = rng.choice([["1.5", "-2"], ["1,5", "-"], ["12", "-3"], ["1.234", "."], ["7", ""]])
        cells = cells_of(usual * 150 + [odd])  # The sample may miss the odd cell.
        numerals = Numerals(Spelling(decimal=rng.choice([None, None, ".", ","])), ";")
        if (values := numerals._plain(cells)) is not None:
            found, taken = numerals._by_shapes(cells, str), taken + 1
            assert not found.words.any() and not found.are_codes, odd
            assert_array_equal(values, found.values, odd, strict=True)
    assert taken > 50


@pytest.mark.parametrize(
    "layout", ["%Y-%m-%d", "%Y-%m-%dT%H:%M:%S.%f", "%Y-%m-%d %H:%M+01:00", "%b %d, %Y %H:%M:%S"]
)
def test_dates_are_those_that_a_frame_would_give(column, layout):
    cells = pd.Series(pd.date_range("2024-01-30", periods=9, freq="1501min").strftime(layout))
    assert column(cells).tolist() == read_times(cells).tolist()


def test_dates(column):
    days = [pd.Timestamp(2024, 2, 1), pd.NaT, pd.Timestamp(2024, 3, 1)]
    cells = ["01/02/2024", "-", "01/03/2024"]
    with pytest.warns(UserWarning, match='kept as text.* ambiguous.* time_format="%d/%m/%Y"'):
        assert column(cells).tolist() == cells
    with pytest.raises(ValueError, match="row 2, is ambiguous"):
        column(cells, time="y")
    assert column(cells, time_format="%d/%m/%Y").tolist() == days
    assert column(["45323", "", "45352"], time="y", time_format="excel").tolist() == days
