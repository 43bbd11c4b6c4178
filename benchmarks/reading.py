"""Reading a CSV file of a million rows, against pandas: `python benchmarks/reading.py`.

Each file has a date and time, an id and three numbers. pandas does the same job with `read_csv`:
it is told the separator, the decimal mark, any missing mark of the file's own, and which column
holds dates. "Dates as text" is that call without the dates. The last row of each file is the
command's whole way, from the file to sorted and checked `Sequences`. Times are seconds on
the clock after the imports. Cold is the first call in a new process, and warm the best later one.
Each figure is the median of several processes, in which the readers take turns.
"""

import argparse
import csv
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measuring import figure, isolated, peak_megabytes, row, table

SITES = 100
FILES = {  # How each is written, and what pandas must be told.
    "plain": ({}, {}),
    "missing marks": ({"na_rep": "."}, {"na_values": "."}),
    "quotes": ({"quoting": csv.QUOTE_ALL}, {}),
    "semicolons, decimal commas": ({"sep": ";", "decimal": ","}, {"sep": ";", "decimal": ","}),
    "day first": ({"date_format": "%d.%m.%Y %H:%M"}, {"dayfirst": True}),
}
READERS = "pandas", "pandas, dates as text", "read_table", "the command"


def write(path, name, rows):
    """No two rows share a time, so no reader gains by remembering the dates that it has seen."""
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {
            "time": pd.date_range("2020-01-01", periods=rows, freq="min"),
            "site": np.char.add("site", (np.arange(rows) * SITES // rows).astype(str)),
            "level": rng.normal(0, 50, rows).round(2),
            "flow": rng.gamma(2, 100, rows).round(4),
            "count": rng.poisson(20, rows),
        }
    )
    if name == "missing marks":
        frame[["level", "flow"]] = frame[["level", "flow"]].mask(rng.random((rows, 2)) < 0.05)
    frame.to_csv(path, index=False, **FILES[name][0])


def reader_of(reader, path, name):
    """A call that gives the sum of the levels, by which the readers are checked."""
    import seqppl as sp
    from seqppl.cli._main import parser
    from seqppl.cli._reading import read
    from seqppl.cli._segment import described

    if reader == "the command":
        flags = "--time time --by site --observe level --observe flow --observe count"
        options = parser(["segment"]).parse_args(["segment", str(path), *flags.split()])
        return lambda: np.nansum(read(options, described(options)[1]).numbers()[:, 0])
    if reader == "read_table":
        read_table = sp.read_table
        return lambda: read_table(path)["level"].sum()
    dates = ["time"] if reader == "pandas" else None
    return lambda: pd.read_csv(path, parse_dates=dates, **FILES[name][1])["level"].sum()


def measure(reader, path, name, calls):
    """The answer, the seconds of the first call and of the best later one, and its memory."""
    call, seconds, before = reader_of(reader, path, name), [], peak_megabytes()
    for _ in range(calls):
        start = time.perf_counter()
        answer = call()
        seconds.append(time.perf_counter() - start)
        if len(seconds) == 1:
            megabytes = peak_megabytes() - before
    return answer, seconds[0], min(seconds[1:]), megabytes


def main():
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--rows", type=int, default=1_000_000)
    flags.add_argument("--calls", type=int, default=4, choices=range(2, 20), metavar="N")
    flags.add_argument("--processes", type=int, default=5)
    flags.add_argument("--file", action="append", choices=FILES)
    options = flags.parse_args()
    table("file", "reader", "cold, s", "to pandas", "warm, s", "to pandas", "peak MB", left=2)
    with tempfile.TemporaryDirectory() as folder:
        for name in options.file or FILES:
            write(path := Path(folder, "rows.csv"), name, options.rows)
            label = f"{name}, {path.stat().st_size / 2**20:.0f} MB"
            rounds = [
                [isolated(measure, reader, path, name, options.calls) for reader in READERS]
                for _ in range(options.processes)
            ]
            found = dict(zip(READERS, np.median(rounds, axis=0), strict=True))
            expected, pandas_cold, pandas_warm, _ = found["pandas"]
            for reader, (answer, cold, warm, megabytes) in found.items():
                np.testing.assert_allclose(answer, expected)
                numbers = cold, cold / pandas_cold, warm, warm / pandas_warm
                row(label, reader, *(f"{x:.2f}" for x in numbers), figure(megabytes))


if __name__ == "__main__":
    main()
