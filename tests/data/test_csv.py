"""Files as people save them, read as the command reads them."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from seqppl.cli._main import parser
from seqppl.cli._reading import read
from seqppl.cli._segment import described

nan = np.nan
CLEAN = (
    "site,day,level\nSão,2024-01-13,1234.5\nSão,2024-01-14,-0.25\nSão,2024-01-16,7\nb,2024-01-13,\n"
)
FLAGS = "--by site --time day --observe level"
SEMICOLONS = CLEAN.replace(",", ";")
VARIANTS = {
    "clean": CLEAN,
    "byte order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "blank lines": CLEAN.replace("\n", "\n\n") + ",,\n",
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", " | "),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "quotes": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "title": "Levels, by site\nExported,today,\n\n" + CLEAN,
    "joined files": "\ufeff" + CLEAN.replace("\nb,", "\n\ufeffsite,day,level\nb,"),
    "separator line": "sep=;\n" + SEMICOLONS,
    "header in capitals": CLEAN.replace("site,day,level", "Site,DAY ,Level"),
    "header repeated": CLEAN.replace("\nb,", "\nsite,day,level\nb,"),
    "decomposed accent": CLEAN.replace("ã", "a\u0303", 1),
    "row names": "".join(f'"{i}",' * (i > 0) + x for i, x in enumerate(CLEAN.splitlines(True))),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1234", "1.234"),
    "thousands spaces": SEMICOLONS.replace(".", ",").replace("1234", "1\u00a0234"),
    "minus sign": CLEAN.replace("-0.25", "\u22122.5E-1"),
    "missing mark": CLEAN.replace(",\n", ",#N/A\n"),
    "day first": CLEAN.replace("2024-01-13", "13/1/2024")
    .replace("2024-01-14", "14/1/2024")
    .replace("2024-01-16", "16/1/2024"),
}


def sequences(path, flags="", family="gaussian"):
    options = parser(["segment"]).parse_args(["segment", str(path), *flags.split()])
    options.family = [(None, family)]
    return read(options, described(options)[1])


@pytest.fixture
def load(tmp_path):
    def load(text, flags="", family="gaussian", encoding="utf-8"):
        (tmp_path / "data.csv").write_bytes(text.encode(encoding))
        return sequences(tmp_path / "data.csv", flags, family)

    return load


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variants_read_as_the_clean_file(load, text):
    data = load(text, FLAGS)
    assert_array_equal(data.numbers().ravel(), [1234.5, -0.25, nan, 7, nan])
    assert data.to_frame()["site"].tolist() == ["São"] * 4 + ["b"]
    assert data.to_frame()["day"].dt.day.tolist() == [13, 14, 15, 16, 13]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_other_encodings_must_be_named(load, encoding):
    with pytest.raises(ValueError, match=r"not utf-8 text.*--encoding"):
        load(CLEAN, FLAGS, encoding=encoding)
    data = load(CLEAN, f"{FLAGS} --encoding {encoding}", encoding=encoding)
    assert data.to_frame()["site"][0] == "São"


@pytest.mark.parametrize(
    ("text", "flags", "expected"),
    [
        ("y\n1.234\n2\n", "", [1.234, 2]),
        (",y\n0,5\n1,6\n", "", [5, 6]),
        (",y\na,5.5\nb,6\n", "", [5.5, 6]),
        ("Levels\n\nt,y\n1,5\n2,6\n", "--time t", [5, 6]),
        ("Level\n\nt,level\n1,5\n2,6\n", "--observe level", [5, 6]),
        ("sep=,\ny\n5\n6\n", "", [5, 6]),
        ("\ufeffy\n5\n6\n", "--observe y --encoding utf-8", [5, 6]),
        ("Report\n\ny\n5\n6\n", "--observe y", [5, 6]),
        ("y,Y\n1,2\n", "--observe Y", [2]),
        ("y\n7,5\n2\n-0,25\n", "", [7.5, 2, -0.25]),
        ("day,y\n2024-01-14,5\n2024-01-13,6\n", "", [6, 5]),
        ("y\n1,5\n2,25\n", "--decimal ,", [1.5, 2.25]),
        ("t;y\n1;1.234\n2;7\n", "--time t --decimal ,", [1234, 7]),
        ("t;y\n1;1.234\n2;7\n", "--time t --decimal .", [1.234, 7]),
        ("t;y\n1;1,234\n2;0,125\n", "--time t", [1.234, 0.125]),
        ("t\ty\n1\t1.234\n2\t5.678\n", "--time t", [1.234, 5.678]),
        ('t,y\n1,"1,234"\n2,7\n', "--time t --decimal .", [1234, 7]),
        ("t;y\n1;1\n0,5;2\n2;3\n", "--time t", [2, 1, nan, 3]),
        ("Levels\n\nt;y\n1;1,5\n2;2,5\n", "--time t", [1.5, 2.5]),
        ("t,y\n01/02/24,1\n02/01/24,2\n", "--time t --time-format %d/%m/%y", [2, 1]),
        ("t,y\n01/02/24,1\n02/01/24,2\n", "--time t --time-format %m/%d/%y", [1, 2]),
        ("t,y\n1,1\n9,3\n2,2\n", "--time t --gaps ignore", [1, 2, 3]),
        ('y,note\n1,"two\nlines"\n2,5" nail\n', "--observe y", [1, 2]),
    ],
)
def test_values(load, text, flags, expected):
    assert_array_equal(load(text, flags).numbers().ravel(), expected)


@pytest.mark.parametrize(
    ("text", "flags", "message"),
    [
        (" \n", "", "is empty"),
        (",,\n", "", "is empty|no rows"),
        ("t,y\n", "", "no rows below its header"),
        ("1\n2\n", "", "Add a header"),
        ("1,5\n2,6\n", "", "Add a header"),
        ("t,y\n1,2\n", "", "--observe: 't', 'y'"),
        ("t,y\n1,2\n", "--observe y --by id", "no column 'id' for --by"),
        ("y,y\n1,2\n", "--observe y", "2 columns named 'y'"),
        ("t,y\n1,2,5\n2,3,5\n", "--time t", "Line 2 has 3 cells"),
        ("y\n1,5\n2,5\n", "", "use --decimal ,"),
        ('y,note\n1,"open\n2,x\n3,x\n', "--observe y", "Line 2 is not CSV.*stray quote"),
        ('y,note\n1,"a\n2,x\n3,"b\n', "--observe y", "Line 2 is not CSV"),
        ('t,y\n1,"1,234"\n', "--time t", "'1,234' in column 'y', row 2, is ambiguous"),
        ("t;y\n1;7\n2;1.200\n", "--time t", "'1.200' in column 'y', row 3, is ambiguous"),
        ("t\ty\n1\t7\n2\t1.200\n", "--time t", "is ambiguous"),
        ('x,y\n"0,5",1.200\n"0,25",3.400\n', "--observe y", "'1.200' .* is ambiguous"),
        ('y\n1.5\n"1,234 567"\n', "", "'1,234 567' at .* is not a number"),
        ("Report\ny\n5\n6\n", "", "Line 2 holds 'y'.* with --observe"),
        ("t,y\n1,1\n", "--time t --time-format %d%d", "'%d%d' is not a format"),
        ("t;y\n1;1.5\n2;2.5\n3;2,5\n", "--time t", "'2,5' in column 'y', row 4"),
        ("y\n1\n#DIV/0!\n", "", r"'#DIV/0!' at row 3 of column 'y' is not a number"),
        ("t,y\n2024-01-01,1\n", "--time t --time-format %d/%m/%Y", "row 2, does not have the"),
        ("t,y\n1/1/24,1\n,2\n", "--time t --time-format %d/%m/%y", "'t' is empty in row 3"),
        ("y\n1\n", "--time-format %Y", "needs --time"),
    ],
)
def test_faults_are_named(load, text, flags, message):
    with pytest.raises(ValueError, match=message):
        load(text, flags).numbers()


@pytest.mark.parametrize(
    ("text", "flags", "message", "expected"),
    [
        ("y\n1\n\n2\n", "", "Line 3 is blank", [1, 2]),
        ("x,y\n0,1\n,\n0,2\n", "--observe y", "Line 3 is blank", [1, 2]),
        ("name,y\na,1\nb,2\nTotal,3\n", "--observe y", "Line 4 holds totals", [1, 2]),
        ("y,note\n1,wet\n2,dry\n", "", "Left out.*'note'.*--by", [1, 2]),
        ("t,y\n1,1\n2\n", "--time t", "Line 3 has 1 cell", [1, nan]),
        ("id,y\nnorth,1\nNorth,2\n", "--by id", r"'north' \(row 2\) and 'North'", [1, 2]),
    ],
)
def test_doubtful_rows_warn(load, text, flags, message, expected):
    with pytest.warns(UserWarning, match=message):
        assert_array_equal(load(text, flags).numbers().ravel(), expected)


def test_symbols_and_ids_keep_their_spelling(load):
    words = load("y\n10\n10.0\nNone\nNA\n:\n", family="categorical").observations[0]
    assert words.tolist() == ["10", "10.0", "None", None, ":"]
    assert_array_equal(load("y\n10\nNA\n9\n", family="categorical").observations[0], [10, nan, 9])
    assert load("id,y\n007,1\n7,2\nNA,3\n", "--by id").to_frame()["id"].tolist() == [
        "007",
        "7",
        "NA",
    ]


@pytest.mark.corpus
@pytest.mark.parametrize(("name", "rows"), [("datatest", 2665), ("datatest2", 9752)])
def test_occupancy_has_row_names_and_jittered_minutes(reference_data, name, rows):
    path = reference_data / "occupancy" / f"{name}.txt"
    data = sequences(path, "--time date --observe Light --observe CO2")
    assert data.lengths.tolist() == [rows]
    np.testing.assert_allclose(data.numbers(), pd.read_csv(path)[["Light", "CO2"]])


@pytest.mark.corpus
def test_nab_has_gaps_and_a_repeat(reference_data):
    path = reference_data / "nab" / "ambient_temperature_system_failure.csv"
    expected = pd.read_csv(path, index_col=0, parse_dates=True).asfreq("h")
    data = sequences(path, "--time timestamp")
    assert data.to_frame()["timestamp"].tolist() == expected.index.tolist()
    np.testing.assert_allclose(data.numbers(), expected)
    with pytest.raises(ValueError, match="2014-01-07 02:00:00 is repeated"):
        sequences(path.with_name("machine_temperature_system_failure.csv"), "--time timestamp")


@pytest.mark.parametrize(
    "heading",
    ["\nYears\nday,level", "Years\nday,level", ",\nYears,\nday,level", "\nYears", "\nyear,mean"],
)
@pytest.mark.parametrize("flags", ["--observe level", "--observe level --time day"])
def test_a_second_table_is_refused_where_it_begins(heading, flags, tmp_path):
    (path := tmp_path / "two.csv").write_text(f"day,level\n1,5\n2,6\n{heading}\n2020,70\n2021,80\n")
    with pytest.raises(ValueError, match=r"second table begins on line [45] \('(Years|year)'\)"):
        sequences(path, flags)


def test_joined_files_with_blank_lines_and_missing_values_are_one_table(tmp_path):
    text = "site,level\na,5\na,\nsite,level\nb,1\n\nb,NA\nb,2\n\nsite,level\nc,3\n"
    (path := tmp_path / "joined.csv").write_text(text)
    with pytest.warns(UserWarning, match="blank"):
        found = sequences(path, "--by site --observe level")
    assert_array_equal(found.numbers().ravel(), [5, nan, 1, nan, 2, 3])
