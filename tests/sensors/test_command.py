import shlex
from functools import partial

import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import seqppl
from seqppl.cli import main
from seqppl.cli._main import parser
from seqppl.cli._stations import read_stations
from tests.sensors.weather import HISTORY, LATER, ONSET, broken

pytestmark = pytest.mark.optimised

READINGS = pd.concat([HISTORY[-500:], broken("biased", "B")])[list("ABC")]
LONG = READINGS.reset_index().melt("time", var_name="site", value_name="air")
JITTERED = LONG.assign(time=LONG["time"] + pd.to_timedelta(LONG.index % 41 - 20, "s"))
APART = READINGS.set_index([READINGS.index.strftime(x) for x in ("%H:%M", "%Y-%m-%d")])
APART.index.names = "hour", "date"


@pytest.fixture
def monitor(capsys, tmp_path, monkeypatch):
    """Run the command in a folder with wide.csv. Gives its output, or its errors."""
    monkeypatch.chdir(tmp_path)
    READINGS.to_csv("wide.csv")

    def monitor(flags, status=0):
        assert main(["monitor", *shlex.split(flags)]) == status
        out, err = capsys.readouterr()
        return err if status else out

    return monitor


@pytest.mark.slow
def test_a_fault_is_reported_and_written(monitor, tmp_path):
    LONG.replace({"site": {"B": "=$B_$"}}).to_csv("long.csv")
    assert "1 alarm" in monitor("long.csv --out out")
    faults = pd.read_csv("out/faults.csv", parse_dates=["onset"])
    assert faults[["station", "kind", "onset"]].values.tolist() == [
        ["'=$B_$", "biased", LATER.index[ONSET]]
    ]
    written = pd.read_csv("out/readings.csv").pivot(index="time", columns="station")
    assert (written["reading"][["A", "'=$B_$", "C"]].to_numpy() == READINGS.to_numpy()).all()
    assert (tmp_path / "out/monitor.png").read_bytes().startswith(b"\x89PNG")
    assert "raised 1 alarm, at =$B_$" in (tmp_path / "out/report.html").read_text("utf-8")


@pytest.mark.thorough
def test_a_report_that_fails_does_not_fail_the_run(monitor, monkeypatch):
    monkeypatch.setitem(vars(seqppl), "report", lambda *_, **__: 1 / 0)
    assert "Wrote readings.csv, faults.csv and monitor.png" in monitor("wide.csv --out out")


def stations(path, flags=""):
    return read_stations(path, parser().parse_args(["monitor", *flags.split()]))


@pytest.mark.parametrize(
    "above", ["Air, by site\n", "Site;Bridge;;\n;;;\n", "When;Readings;;\n", "sep=;\n"]
)
def test_the_header_is_found_below_titles_and_notes(tmp_path, above):
    (path := tmp_path / "file.csv").write_text(above + READINGS[:5].to_csv(sep=";", decimal=","))
    assert stations(path).to_dict() == READINGS[:5].to_dict()


def test_a_slip_in_a_stations_name_makes_no_new_station(tmp_path):
    text = "t,site,air\n1,Mill,1\n1,Weir,2\n2,MILL.,3\n2,Weir,4\n3,Mill,5\n3,Weir,6\n"
    (path := tmp_path / "file.csv").write_text(text)
    with pytest.warns(UserWarning, match=r"'MILL.' in column 'site' is taken to be 'Mill'"):
        assert stations(path).to_dict("list") == {"Mill": [1, 3, 5], "Weir": [2, 4, 6]}
    path.write_text(text.replace("MILL.", "Mill").replace("Weir", "mill"))
    with pytest.warns(UserWarning, match="are different stations"):
        assert list(stations(path)) == ["Mill", "mill"]


def test_stations_that_differ_in_case_stay_apart_though_they_never_read_together(tmp_path):
    rows = "".join(f"{t},{'a' if t < 4 else 'A'},1\n{t},b,2\n" for t in range(8))
    (path := tmp_path / "file.csv").write_text("t,site,air\n" + rows)
    with pytest.warns(UserWarning, match="are different stations"):
        assert list(stations(path)) == ["A", "a", "b"]


def test_a_loggers_count_of_rows_is_no_station(tmp_path):
    header = "TOA5,Field,CR6\nTIMESTAMP,RECORD,A,B\nTS,RN,Deg C,Deg C\n,,Avg,Avg\n"
    rows = "2024-01-01 23:00:00,7,1.5,NAN\n2024-01-01 24:00:00,8,2.5,3\n"
    (path := tmp_path / "file.dat").write_text(header + rows)
    assert_array_equal(found := stations(path), [[1.5, float("nan")], [2.5, 3]])
    assert found.index[-1] == pd.Timestamp("2024-01-02")


def test_a_spreadsheets_numbers_for_dates_are_pointed_out(tmp_path):
    (path := tmp_path / "file.csv").write_text("t,a,b\n45303.75,1,2\n45304,3,4\n")
    with pytest.warns(UserWarning, match="45303.75, are read as plain numbers"):
        assert stations(path).index.tolist() == [45303.75, 45304]
    with pytest.raises(ValueError, match="above 0"), pytest.warns(UserWarning):
        stations(path, "--resample 0")


@pytest.mark.filterwarnings("ignore:Left out")
@pytest.mark.parametrize(
    ("write", "flags"),
    [
        (LONG.sample(frac=1, random_state=0).to_csv, ""),
        (LONG.assign(wind=1).to_csv, "--by site --observe air"),
        (LONG.assign(note="checked")[["note", "air", "site", "time"]].to_csv, ""),
        (LONG.assign(site=LONG["site"].map({"A": 7, "B": 8, "C": 9})).to_csv, ""),
        (JITTERED.to_csv, "--resample 1h"),
        (APART.to_csv, ""),
        (READINGS.assign(note="checked").to_csv, ""),
        (partial(READINGS.to_csv, sep=";", decimal=",", date_format="%d.%m.%Y %H:%M"), ""),
    ],
)
def test_files_long_or_wide_give_the_same_frame(tmp_path, write, flags):
    write(path := tmp_path / "file.csv")
    found = stations(path, flags)
    assert found.index.tolist() == READINGS.index.tolist()
    assert_array_equal(found, READINGS)


def test_the_history_and_the_target_can_be_chosen(monitor):
    READINGS[:"2024-05-01"].to_csv("history.csv")
    found = monitor("wide.csv --until 2024-05-01 --target B")
    assert "to 2024-05-01 23:00" in found and "biased" in found
    assert monitor("wide.csv --history history.csv --target B") == found
    assert "0 alarms" in monitor("wide.csv --target A --learner rbf --late 0.1")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("absent.csv", "absent.csv"),
        ("wide.csv --target Z", "'Z'"),
        ("wide.csv --until spring", "--until"),
        ("wide.csv --until now", "--until"),
        ("wide.csv --until 2020-01-01", "history"),
        ("wide.csv --observe A", "two stations"),
        ("more.csv --by site", "--observe"),
        ("more.csv", "--observe"),
        ("twice.csv", "2024-04-11"),
        ("jittered.csv", "--resample"),
        ("jittered.csv --resample hourly", "such as 1h"),
    ],
)
def test_bad_input_is_named(monitor, flags, message):
    LONG.assign(wind=1).to_csv("more.csv", index=False)
    pd.concat([LONG, LONG[:1]]).to_csv("twice.csv", index=False)
    JITTERED.to_csv("jittered.csv")
    assert message in monitor(flags, status=2)
