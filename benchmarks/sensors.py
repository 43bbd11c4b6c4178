"""The monitor's cost on faults in real temperatures, and `DayHMM` beside the regressors.

`python benchmarks/sensors.py`, with `sensor_faults` in SEQPPL_DATA. Develop with `--part tuning`.
"""

import argparse
from collections import Counter

import corpora
import pandas as pd
from sklearn.linear_model import LinearRegression
from tqdm import tqdm

import seqppl as sp

KINDS = {"bias": "biased", "drift": "drifting", "stuck": "stuck", "noise": "noisy"}


def cross_fitted(episodes, folds=8):
    """Tuning episodes lie on the history's own days, so their monitors are fitted without those."""

    def fold(times):
        return (2 * (times.month - 1) + (times.day > 10)) % folds

    history, found = corpora.sensor_history(), []
    for held_out in tqdm(range(folds), disable=None):
        own = [(x, readings) for x, readings in episodes if fold(readings.index[0]) == held_out]
        found.append(corpora.sensor_outcomes(own, history[fold(history.index) != held_out]))
    return pd.concat(found)


def costs(part):
    episodes = list(corpora.sensor_episodes(part))
    if part == "tuning":
        found = cross_fitted(episodes)
    else:
        found = corpora.sensor_outcomes(tqdm(episodes, disable=None))
    print("| fault | episodes | mean cost | false alarms | missed | median delay |", end=" ")
    print("kind right | median error of onset |\n|---|" + "--:|" * 7)
    for fault, rows in [*found.groupby("fault"), ("all", found)]:
        faulty = rows[rows["fault"] != "none"]
        caught = faulty.query("onset <= alarm < length")
        cells = [fault, len(rows), f"{rows['cost'].mean():.1f}", len(rows.query("alarm < onset"))]
        if len(caught):
            cells += [
                len(faulty.query("alarm == length")),
                f"{caught['cost'].median():g}",
                f"{(caught['kind'] == caught['fault'].map(KINDS)).mean():.0%}",
                f"{(caught['since'] - caught['onset']).abs().median():g}",
            ]
        print("|", " | ".join(map(str, cells)), "|")


def blame(part):
    """The network is not told which station to watch."""
    network, first = sp.sensors.SensorNetwork().fit(corpora.sensor_history()), []
    for episode, readings in tqdm(list(corpora.sensor_episodes(part)), disable=None):
        if episode.fault != "none":
            faults = network.run(readings).faults
            blamed = faults["station"][faults["alarm"] >= readings.index[episode.onset]]
            right = blamed[:1].tolist() == [episode.station]
            first.append(
                "the broken station" if right else "a neighbour" if len(blamed) else "none"
            )
    print("\nA network's first alarm after the onset:", dict(Counter(first)))


def classes():
    """A regressor reads the neighbours' last four hours, and its prediction is cut into classes."""
    year, found = sp.datasets.airport_temperatures(), {}
    past = year.index.day <= 20
    regressors = [LinearRegression()]
    regressors += [getattr(sp.learners, x)() for x in sp.learners.__all__ if "Classifier" not in x]
    for station in tqdm(year.columns, disable=None):
        days = sp.sensors.DayHMM(station).fit(year[past])
        X = year.drop(columns=station).shift(range(4))
        whole = X.notna().all(axis=1) & year[station].notna()
        train, test = whole & past, whole & ~past
        truth, guesses = days.classify(year[station][test]), {"DayHMM": days.predict(year[~past])}
        for regressor in regressors:
            guess = regressor.fit(X[train], year[station][train]).predict(X[test])
            guesses[type(regressor).__name__] = days.classify(pd.Series(guess, truth.index))
        found[station] = {name: (x[truth.index] == truth).mean() for name, x in guesses.items()}
    print(f"\n| predictor | {' | '.join(found)} |\n|---|" + "--:|" * len(found))
    for name, row in pd.DataFrame(found).iterrows():
        print(f"| `{name}` | {' | '.join(f'{x:.1%}' for x in row)} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tuning", "test"], default="test")
    costs(part := parser.parse_args().part)
    blame(part)
    classes()
