"""The corpora, with their features, as training and test data.

Files are read from the folder in SEQPPL_DATA; docs/benchmarks.md lists them.
"""

import os
import re
import zlib
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits

import seqppl as sp
from seqppl import features


def folder(name):
    return Path(os.environ["SEQPPL_DATA"]) / name


def crc(words):
    return pd.Series([zlib.crc32(word.encode()) for word in words], words.index)


def conll2000():
    templates = [
        features.offsets(range(-2, 3), "word", pad=False),
        features.ngrams(2, [-1, 0], "word", pad=False),
        *(features.ngrams(n, range(-2, 4 - n), "tag", pad=False) for n in (1, 2, 3)),
        features.ends(),
    ]
    for part in ("train", "test"):
        frame = sp.datasets.read_conll(
            folder("conll2000") / f"{part}.txt", ["word", "tag", "chunk"]
        )
        data = sp.Sequences.from_frame(
            frame, observations=["word", "tag"], labels="chunk", by="sentence"
        )
        yield features.extract(data, *templates)


def ewt():
    templates = [
        features.bias(),
        features.offsets(range(-2, 3), lower=True),
        features.affixes([1, 2, 3]),
        features.shape(outline=False),
    ]
    for part in ("train", "test"):
        frame = sp.datasets.ewt(part)
        data = sp.Sequences.from_frame(frame, observations="form", labels="upos", by="sentence")
        yield features.extract(data, *templates)


def ocr():
    frame = pd.read_csv(folder("ocr_letters") / "letters.tsv.gz", sep="\t", header=None)
    frame = frame.copy().assign(bias=1.0)
    for rows in (frame[5] != 0, frame[5] == 0):
        yield sp.Sequences.from_frame(frame[rows], inputs=[*range(6, 134), "bias"], labels=1, by=3)


def protein():
    for part in ("train", "test"):
        text = (folder("protein") / f"protein-secondary-structure.{part}").read_text()
        chains = [re.findall(r"(?m)^(\w) (\S)\s*$", x) for x in re.split("<>|<?end>?", text)]
        residues, labels = zip(
            *(zip(*chain, strict=True) for chain in chains if chain), strict=True
        )
        data = sp.Sequences(residues, labels=labels)
        yield features.extract(data, features.bias(), features.offsets(range(-6, 7)))


def nettalk():
    """A letter's label is its phoneme with its stress."""
    lines = (folder("nettalk") / "nettalk.data").read_text().splitlines()[10:]
    rows = [line.split()[:3] for line in lines]
    rows = [row for row in rows if len(row) == 3 and len(set(map(len, row))) == 1]
    for residue in (1, 0):
        kept = [row for row in rows if zlib.crc32(row[0].encode()) % 20 == residue]
        labels = [[a + b for a, b in zip(*row[1:], strict=True)] for row in kept]
        yield sp.Sequences(inputs=[list(row[0]) for row in kept], labels=labels)


def moby():
    frame = sp.datasets.moby()
    fold = crc(frame["word"]) % 10
    grams = [features.ngrams(n, range(1 - n, 2)) for n in range(2, 6)]
    for rows in (fold.isin([1, 2, 3]), fold == 0):
        data = sp.Sequences.from_frame(
            frame[rows], observations="letter", labels="hyphen", by="word"
        )
        yield features.extract(data, features.bias(), *grams)


RIB_OR_ROB = {
    "states": [1, 2, 3, 4, 5],
    "allowed": np.eye(5, dtype=bool)[[1, 2, 2, 4, 2]],  # Each state has one way on.
}


def rib_and_rob(count, seed):
    """Lafferty, McCallum and Pereira's chain: r-i-b by states 1, 2, 3 or r-o-b by 4, 5, 3.

    A state shows its own letter 29 times in 32, and each of the other three once.
    """
    rng = np.random.default_rng(seed)
    rob = rng.random(count) < 0.5
    meant = np.where(rob[:, None], [0, 2, 3], [0, 1, 3])
    shown = np.where(rng.random(meant.shape) < 28 / 32, meant, rng.integers(4, size=meant.shape))
    labels = np.where(rob[:, None], [4, 5, 3], [1, 2, 3])
    return sp.Sequences(inputs=list(np.array(list("riob"))[shown]), labels=list(labels))


def vowels():
    """Utterances and their speakers. A row of ones ends each utterance."""
    sizes = {"train": [30] * 9, "test": [31, 35, 88, 44, 29, 24, 40, 50, 29]}
    for part, counts in sizes.items():
        rows = np.loadtxt(folder("japanese_vowels") / f"ae.{part}")
        ends = np.flatnonzero((rows == 1).all(1))
        yield [x[:-1] for x in np.split(rows, ends + 1)[:-1]], np.repeat(np.arange(1, 10), counts)


def table(name):
    """Inputs and target, to train and to test on. The corrupted weather has a clean test set."""
    if name == "friedman":
        yield from (_friedman(seed) for seed in (0, 1))
        return
    for part in (f"{name}_train", f"{name.removesuffix('_corrupt')}_test"):
        frame = pd.read_csv(folder("weka") / f"{part}.csv")
        yield frame.iloc[:, :-1], frame.iloc[:, -1]


def _friedman(seed):
    """Friedman's first function, of five of ten uniform inputs, with no noise."""
    from sklearn.datasets import make_friedman1

    X, y = make_friedman1(2000, 10, random_state=seed)
    return pd.DataFrame(X).add_prefix("x"), pd.Series(y, name="y")


def table_error(learner, name, seeds=range(5)):
    """The mean absolute error on the test set, averaged over the seeds if the learner has one."""
    (X, y), (new, truth) = table(name)
    seeded = "random_state" in learner.get_params()
    settings = [{"random_state": seed} for seed in seeds] if seeded else [{}]
    return np.mean(
        [(learner.set_params(**x).fit(X, y).predict(new) - truth).abs().mean() for x in settings]
    )


def sensor_history():
    return pd.read_csv(folder("sensor_faults") / "history.csv", index_col="time", parse_dates=True)


def sensor_episodes(part):
    """Each episode's facts, and its readings."""
    place = folder("sensor_faults")
    readings = pd.read_csv(place / f"{part}_readings.csv.gz", index_col="time", parse_dates=True)
    groups = readings.groupby("episode")
    for episode in pd.read_csv(place / f"{part}_episodes.csv").itertuples(index=False):
        yield episode, groups.get_group(episode.episode).drop(columns="episode")


def sensor_outcomes(episodes, history=None, **settings):
    """A row for each episode: the steps of the alarm and the estimated onset, the kind, the cost.

    No alarm and no fault both count as the episode's length.
    """
    history, rows = sensor_history() if history is None else history, []
    monitors = {x: sp.sensors.SensorMonitor(x, **settings).fit(history) for x in history}
    for episode, readings in episodes:
        report = monitors[episode.station].run(readings)
        alarm, since = (
            episode.length if x is None else readings.index.get_loc(x)
            for x in (report.alarm, report.onset)
        )
        rows.append(episode._asdict() | {"alarm": alarm, "since": since, "kind": report.kind})
    found = pd.DataFrame(rows)
    return found.assign(cost=(found["alarm"] - found["onset"]).abs())


CHECK_DIGIT = sp.graphs.automaton("0123456789", lambda n, x: (n + int(x)) % 10, 0, lambda n: n == 0)


def digits():
    """scikit-learn's, as columns, trimmed at the sides: 1,200 to train on, and 597 to test."""
    data = load_digits()
    images = [image.T[image.any(0)] / 16 for image in data.images]
    yield images[:1200], data.target[:1200]
    yield images[1200:], data.target[1200:]


def digit_strings(*counts):
    """Three to six digits that sum to a multiple of 10, joined without gaps."""
    rng = np.random.default_rng(0)
    for (images, labels), count in zip(digits(), counts, strict=True):
        inputs, answers = [], []
        for _ in range(count):
            own = rng.integers(10, size=rng.integers(2, 6)).tolist()
            own.append(-sum(own) % 10)
            inputs.append(np.vstack([images[rng.choice(np.flatnonzero(labels == x))] for x in own]))
            answers.append("".join(map(str, own)))
        yield inputs, answers
