"""The cost of hyphenation by two CRFs with richer states, alone and averaged.

`python benchmarks/hyphenation.py`. A false hyphen costs 10 and a missed one 1. With
`--part tuning`, one third of the training words is fitted and another is scored.
"""

import argparse

import corpora
import numpy as np

import seqppl as sp
from seqppl import features

FALSE_HYPHEN = 10
RECIPES = {"from the syllable's start": (True, (2, 4, 6)), "from its end": (False, (2, 3, 4, 5))}
"""Whether letters are counted forwards, and the lengths of the pieces that describe them."""


def hyphen_chances(train, test, forwards, lengths):
    """State 0 is a hyphen. Any other letter's is its place in the syllable, from 1 to 4."""
    pieces = [features.ngrams(n, range(1 - n, 2)) for n in lengths]

    def described(rows):
        syllable = rows["hyphen"].shift(fill_value=0).cumsum()
        place = rows.groupby(["word", syllable]).cumcount(ascending=forwards).clip(upper=3)
        rows = rows.assign(state=np.where(rows["hyphen"], 0, 1 + place))
        words = sp.Sequences.from_frame(rows, observations="letter", labels="state", by="word")
        return features.extract(words, features.bias(), *pieces)

    fit = sp.fit_gradient(sp.CRF(), described(train), l2=0.6, max_iter=120, tol=0)
    words = described(test)
    return np.concatenate(fit.infer(words).marginals())[:, 0], np.concatenate(words.labels) == 0


def main(part):
    letters = sp.datasets.moby()
    fold = corpora.crc(letters["word"]) % 10
    folds = ([1, 2, 3], [0]) if part == "test" else ([1], [3])
    train, test = (letters[fold.isin(x)] for x in folds)
    chances = {}
    for name, recipe in RECIPES.items():
        chances[name], true = hyphen_chances(train, test, *recipe)
    chances["their average"] = np.mean(list(chances.values()), 0)
    print(
        "| states count letters | false | missed | expected | cost per word |\n|---|" + "--:|" * 4
    )
    count = test["word"].nunique()
    for name, chance in chances.items():
        risks = np.array([chance, FALSE_HYPHEN * (1 - chance)])
        placed = risks.argmin(0) == 1
        false, missed = (placed & ~true).sum(), (true & ~placed).sum()
        expected, cost = risks.min(0).sum() / count, (FALSE_HYPHEN * false + missed) / count
        print(f"| {name} | {false:,} | {missed:,} | {expected:.3f} | {cost:.3f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--part", choices=["tuning", "test"], default="test")
    main(parser.parse_args().part)
