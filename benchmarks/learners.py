"""The table learners beside Weka's: `python benchmarks/learners.py`.

It needs `java`, Debian's `weka` or another copy named by --jar, and the tables in SEQPPL_DATA.
Errors are averaged over five seeds. Times are for the weather table, each learner in a new process,
without the time to start it or to read the file. The run fails if a learner's error, averaged over
the tables, is more than 1.1 times Weka's.
"""

import argparse
import multiprocessing
import re
import subprocess
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

import corpora
import numpy as np
import pandas as pd
from measuring import timed
from tqdm import tqdm

from seqppl import learners

TABLES = ["weather", "cpu", "cpu_vendor", "friedman"]
PEERS = {  # Weka's class and flags, and its flag for the seed.
    "LeastMedianSquares": ("functions.LeastMedSq", "-G"),
    "ModelTree": ("trees.M5P", None),
    "MultilayerPerceptron": ("functions.MultilayerPerceptron", "-S"),
    "RBFNetwork": ("functions.RBFNetwork -B 20", "-S"),
    "ConjunctiveRule": ("rules.ConjunctiveRule", "-S"),
}
REPEATS = 5


def arff(table, folder):
    """Weka's reader of CSV would give the two files different nominal levels."""
    parts = [X.join(y) for X, y in corpora.table(table)]
    header = "@relation table\n"
    for name, column in pd.concat(parts).items():
        numeric = pd.api.types.is_numeric_dtype(column)
        kind = "numeric" if numeric else "{" + ",".join(column.unique()) + "}"
        header += f"@attribute {name} {kind}\n"
    for name, part in zip(("train.arff", "test.arff"), parts, strict=True):
        Path(folder, name).write_text(f"{header}@data\n{part.to_csv(header=False, index=False)}")


def weka(jar, table, scheme, *flags):
    """The seconds that Weka says it took to build, and its mean absolute error on the test set."""
    command = ["java", "-cp", jar, *f"weka.classifiers.{scheme}".split(), *flags]
    with TemporaryDirectory() as folder:
        arff(table, folder)
        command += ["-t", "train.arff", "-T", "test.arff"]
        text = subprocess.check_output(command, cwd=folder, text=True, stderr=subprocess.STDOUT)
    seconds = re.search(r"Time taken to build model: ([\d.]+)", text)[1]
    return float(seconds), float(re.findall(r"Mean absolute error +([\d.]+)", text)[-1])


def weka_error(jar, table, scheme, seed):
    flags = [(seed, str(i)) for i in range(5)] if seed else [()]
    return np.mean([weka(jar, table, scheme, *own)[1] for own in flags])


def weka_times(jar, scheme):
    """A vote among copies builds each in turn, so the copies after the first run warm."""
    cold = min(weka(jar, "weather", scheme)[0] for _ in range(3))
    copies = ["-B", f"weka.classifiers.{scheme}"] * (1 + REPEATS)
    return cold, (weka(jar, "weather", "meta.Vote", *copies)[0] - cold) / REPEATS


def our_times(name):
    (X, y), _ = corpora.table("weather")
    return timed(lambda: getattr(learners, name)().fit(X, y))[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jar", type=Path, default="/usr/share/java/weka.jar")
    jar, ratios = parser.parse_args().jar.resolve(), []
    print(
        f"| learner | {' | '.join(TABLES)} | mean of ours over Weka's | weather_corrupt | "
        "cold s | Weka's | ratio | warm s | Weka's | ratio |\n|---|" + "--:|" * 12
    )
    with ProcessPoolExecutor(
        1, multiprocessing.get_context("spawn"), max_tasks_per_child=1
    ) as pool:
        for name, (scheme, seed) in tqdm(PEERS.items(), disable=None):
            errors = [
                (
                    corpora.table_error(getattr(learners, name)(), x),
                    weka_error(jar, x, scheme, seed),
                )
                for x in [*TABLES, "weather_corrupt"]
            ]
            ratios.append(np.mean([ours / theirs for ours, theirs in errors[:-1]]))
            cells = [f"{ours:.3g} ({theirs:.3g})" for ours, theirs in errors]
            cells.insert(-1, f"{ratios[-1]:.2f}")
            times = pool.submit(our_times, name).result(), weka_times(jar, scheme)
            for ours, theirs in zip(*times, strict=True):
                cells.append(f"{ours:.3f} | {theirs:.2f} | {theirs / ours:.1f}")
            tqdm.write(f"| `{name}` | {' | '.join(cells)} |")
    np.testing.assert_array_less(ratios, 1.1)


if __name__ == "__main__":
    main()
