"""Damaged text gives a result or a message of ours, and any spelling gives the clean result."""

import csv
import io
import random
import time
import traceback
import unicodedata

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seqppl.cli._losses import loss_of
from seqppl.cli._main import parser
from seqppl.cli._monitor import _moment
from seqppl.cli._reading import read
from seqppl.cli._segment import described
from seqppl.cli._states import parsed_states
from seqppl.cli._stations import _rounded, read_stations
from seqppl.data._gaps import fill_gaps
from seqppl.data._times import read_formatted, read_times
from seqppl.data.tables._arrays import cells_of
from seqppl.data.tables._cells import MISSING, MISSING_NUMBERS
from seqppl.data.tables._numerals import Numerals
from seqppl.data.tables._spelling import Spelling
from seqppl.datasets import read_conll, read_conllu
from tests.datasets.test_readers import CONLL, CONLLU

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

ROUNDS = 60  # Raise it, or change the seed, to search further.
PIECES = [
    *",;\t|\"' \n\r.-+:/#_%eETZQ0159\0\ufeff\xa0\u2212\u2028\u0663\xb2é",
    *("\n\n", "NA", "nan", "inf", "NaT", "now", "1e999", "9" * 25, "PM", "+01:00", "Total", "%d"),
]
LONG = "site,day,level\n" + "".join(f"{x},2024-01-1{d},{d}.5\n" for x in "ab" for d in (3, 4, 6))
WIDE = "date;hour;a;b\n" + "".join(f"13.01.2024;0{h}:00;{h},5;-{h}\n" for h in range(4))
HOURS = pd.date_range("2024-01-12 21:00", periods=6, freq="5h")
LAYOUTS = [
    *("%Y-%m-%d %H:%M", "%Y-%m-%dT%H:%M:%S", "%Y/%m/%d %H:%M", "%Y%m%dT%H%M", "%d.%m.%Y %H:%M"),
    *("%d/%m/%Y %H:%M:%S", "%m/%d/%Y %I:%M %p", "%b %d, %Y %I:%M:%S\u202f%p", "%d %B %Y  %H:%M"),
]
PARSER = parser()


@pytest.fixture
def rng():
    return random.Random(0)


@pytest.fixture
def saved(tmp_path):
    def saved(text):
        (tmp_path / "file").write_bytes(text.encode())
        return tmp_path / "file"

    return saved


def damaged(rng, text):
    if rng.random() < 0.1:
        return "".join(rng.choices(PIECES, k=rng.randrange(8)))
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randint(0, len(text)), rng.randint(0, len(text))
        piece = rng.choice([*rng.choices(PIECES, k=3), "", text[other : other + 12]])
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 1, 3, 20]) :]
    return text


def attempt(parse, *arguments):
    """The result, or None for an error that the package raised on purpose."""
    try:
        return parse(*arguments)
    except (ValueError, TypeError) as error:
        last = traceback.extract_tb(error.__traceback__)[-1]
        if "seqppl" not in last.filename.split("site-packages")[-1] or last.line[:5] != "raise":
            raise
        return None


def segment(path, flags="--by site --time day --observe level"):
    options = PARSER.parse_args(["segment", str(path), *flags.split()])
    data = read(options, described(options)[1])
    return data.to_frame().assign(level=data.numbers()[:, 0])


def monitor(path):
    return read_stations(path, PARSER.parse_args(["monitor"]))


def numbers(cells, decimal=None):
    found = Numerals(Spelling(decimal=decimal), ";").read(cells_of(cells), str)
    return None if found.words.any() else found.values


def times(cells):
    found = read_times(pd.Series(cells, dtype=object, name="t"))
    assert found.notna().all()
    found = found.drop_duplicates().sort_values()
    return fill_gaps(found, np.arange(len(found)) == 0)[1]


def respelled(rng, frame):
    """The frame as a CSV in some locale, with what people and programs put around it."""
    separator, mark = rng.choice(",;\t|"), rng.choice(".,")
    group = rng.choice(["", "\xa0", "'", "." if mark == "," else ","])
    layout, gap = rng.choice(LAYOUTS), rng.choice(MISSING)

    def cell(x):
        if isinstance(x, float):
            return gap if np.isnan(x) else f"{x:,.2f}".translate({44: group, 46: mark})
        return x.strftime(layout) if isinstance(x, pd.Timestamp) else x

    rows = [list(map(cell, row)) for row in frame.to_numpy(object)]
    rng.shuffle(rows)
    rows.insert(rng.randrange(len(rows)), rng.choice([[], [""] * frame.shape[1]]))
    titles = [["Level"], ["Levels, by site"], ["Exported", "2024-02-01"], ["# a; b"], []]
    padding = rng.choice([0, frame.shape[1]])
    above = [x + [""] * (padding - len(x)) for x in rng.sample(titles, rng.randrange(4))]
    text, end = io.StringIO(), rng.choice(["\n", "\r\n", "\r"])
    quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
    writer = csv.writer(text, delimiter=separator, lineterminator=end, quoting=quoting)
    writer.writerows([*above, list(frame), *rows])
    start = rng.choice(["", "\ufeff", f"sep={separator}{end}"])
    return start + unicodedata.normalize(rng.choice(["NFC", "NFD"]), text.getvalue())


def test_any_spelling_of_a_table_gives_the_clean_result(rng, saved):
    for _ in range(ROUNDS // 4):
        values = np.reshape([round(rng.gauss(0, 3000), 2) for _ in range(12)], (6, 2))
        values[rng.randrange(6), 0] = np.nan
        wide = pd.DataFrame(values, HOURS.rename("day"), ["São", "b; c"]).reset_index()
        long = wide.melt("day", var_name="site", value_name="level")
        path = saved(text := respelled(rng, long))
        found = segment(path).pivot(index="day", columns="site", values="level")
        for table in found, monitor(path), monitor(saved(respelled(rng, wide))):
            assert list(table) == ["São", "b; c"] and list(table.index) == list(HOURS), text
            assert_allclose(table, values, 1e-14)


@pytest.mark.parametrize(
    ("text", "parse"),
    [
        (LONG, segment),
        ("y\n1.5\nNA\n-2\n", lambda path: segment(path, "")),
        (LONG, monitor),
        (WIDE, monitor),
    ],
    ids=["segment", "one column", "long", "wide"],
)
def test_damaged_tables(rng, saved, text, parse):
    found = [attempt(parse, saved(damaged(rng, text))) for _ in range(ROUNDS // 2)]
    assert {x is None for x in found} == {False, True}
    assert not any(x.index.hasnans for x in found if x is not None)


def test_a_damaged_number_keeps_its_digits_or_is_refused(rng):
    for _ in range(2 * ROUNDS):
        cell = damaged(rng, rng.choice(["-1,234.5", "1.234,5", "12 345", "0.25", "1.5e-3"])).strip()
        mark = rng.choice(".,")
        if (found := attempt(numbers, [cell], mark)) is not None:
            bare = cell.translate(dict.fromkeys(map(ord, " '\xa0%" + ".,".replace(mark, ""))))
            text = bare.replace(",", ".").replace("\u2212", "-")
            text = "-" + text[:-1] if text.endswith("-") else text
            text = "nan" if cell.lower() in MISSING_NUMBERS else text
            assert_allclose(found, [float(text)], 1e-14, err_msg=repr(cell))


def test_damaged_times(rng):
    columns = [list(HOURS.strftime(x)) for x in (*LAYOUTS, "%Y-%m-%d %H:%M+01:00", "%Y%m%d%H")]
    columns += [["2023Q4", "2024Q1"], ["12.2023", "01.2024"], ["0.5", "1", "2"], ["7"]]
    for _ in range(ROUNDS):
        cells = rng.choice(columns).copy()
        cells[row] = damaged(rng, cells[row := rng.randrange(len(cells))])
        attempt(times, cells[: rng.choice([row + 1, None])])


def test_damaged_corpora(rng, saved):
    for _ in range(ROUNDS):
        found = attempt(read_conll, saved(damaged(rng, CONLL)), ["word", "chunk"])
        assert found is None or found.notna().all(axis=None)
        found = attempt(read_conllu, saved(damaged(rng, CONLLU)))
        assert found is None or (found["id"] == found.groupby("sentence").cumcount() + 1).all()


def test_any_spelling_of_a_corpus_gives_the_clean_result(rng, saved):
    tokens = ["#", '"', "NA", "café", "1,5", "_", "a\xa0b", "\u2028", "null"]
    for _ in range(ROUNDS // 4):
        rows = [[s, *rng.choices(tokens, k=2)] for s in range(3) for _ in range(rng.randint(1, 3))]
        end, text = rng.choice(["\n", "\r\n", "\r"]), ""
        for s in range(3):
            between = rng.choice([" ", "\t", "   ", " \t"])
            text += rng.choice(["", "\ufeff"])
            text += "".join(between.join(row[1:]) + end for row in rows if row[0] == s)
            text += (rng.choice(["", " ", "\t"]) + end) * rng.randint(1, 2)
        found = read_conll(saved(unicodedata.normalize("NFD", text)), ["a", "b"], encoding="utf-8")
        assert_array_equal(found, np.array(rows, object))


def costs(text):
    return loss_of(PARSER.parse_args(["segment", f"--costs={text}"]), [0, 1])


@pytest.mark.parametrize(
    ("text", "parse"),
    [
        ("calm,active", parsed_states),
        ("3", parsed_states),
        ("2-5", parsed_states),
        ("0,5;1,0", costs),
        ("2024-01-13", lambda x: HOURS <= _moment(x, HOURS)),
        ("2024-01-13 10:00Z", lambda x: _moment(x, HOURS.tz_localize("UTC"))),
        ("2024Q1", lambda x: _moment(x, HOURS.to_period("Q"))),
        ("1.5", lambda x: _moment(x, pd.RangeIndex(5))),
        ("10min", lambda x: _rounded(pd.Series(HOURS), x)),
        ("0.5", lambda x: _rounded(pd.Series([0.0, 1, 2]), x)),
        ("%d/%m/%y", lambda x: read_formatted(pd.Series(["13/01/24"], name="t"), x)),
    ],
)
def test_damaged_options(rng, text, parse):
    assert parse(text) is not None
    for _ in range(ROUNDS):
        found = attempt(parse, damaged(rng, text))
        assert found is None or not np.any(pd.isna(found))


@pytest.mark.parametrize("run", ["1", " ", "1,", "1 234", "1:", ".", "\t ", "-1"])
def test_long_runs_take_no_time_to_refuse(saved, run):
    cell, start = f"1{run * (20_000 // len(run))}x", time.process_time()
    assert attempt(numbers, [cell]) is None and attempt(times, [cell]) is None
    assert attempt(segment, saved(f'site,day,level\na,1,"{cell}"\n')) is None
    assert attempt(read_conll, saved(f"{cell}\ta\tb\tc"), ["word", "chunk"]) is None
    assert time.process_time() - start < 3
