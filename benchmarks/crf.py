"""Fitting and tagging beside python-crfsuite: `python benchmarks/crf.py`.

Each library gets a new process and the same Python lists of features. A fit runs from those lists
to a model, with default stopping, compilation included. Tagging runs from lists to labels. Memory
is the peak of the whole process, the lists included. seqppl runs for the first time ever, and then
in the next process, which finds its programs on disk.
"""

import argparse
import os
import pickle
import tempfile
import time
from functools import cache

from measuring import in_new_processes, isolated, peak_megabytes, row, table, timed

CORPORA = {"conll2000": False, "ewt": False, "ocr": True}  # Whether all weights exist.


def save_lists(name, path):
    import corpora

    def plain(data):
        X = [[[str(k) for k, v in step.items() if v] for step in x] for x in data.inputs]
        return X, [labels.tolist() for labels in data.labels]

    with open(path, "wb") as file:
        pickle.dump(list(map(plain, getattr(corpora, name)())), file)


def seqppl(everything, scratch):
    from seqppl.estimators import CRF

    def fit(X, y):
        flags = {"all_possible_states": everything, "all_possible_transitions": everything}
        crf = CRF(**flags, progress=False).fit(X, y)
        return crf.fit_.objective, crf.predict

    return fit


def crfsuite(everything, scratch):
    import pycrfsuite

    def fit(X, y):
        trainer, tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
        for features, labels in zip(X, y, strict=True):
            trainer.append(features, labels)
        trainer.set_params({f"feature.possible_{x}": everything for x in ("states", "transitions")})
        trainer.train(os.path.join(scratch, "model"))
        tagger.open(os.path.join(scratch, "model"))
        return trainer.logparser.last_iteration["loss"], lambda X: list(map(tagger.tag, X))

    return fit


def measure(library, name, lists):
    with open(lists, "rb") as file:
        train, (X, y) = pickle.load(file)
    with tempfile.TemporaryDirectory() as scratch:
        fit, start = library(CORPORA[name], scratch), time.perf_counter()
        objective, tag = fit(*train)
        seconds = time.perf_counter() - start
        paths, cold, warm = timed(lambda: tag(X))
    right = [a == b for pair in zip(paths, y, strict=True) for a, b in zip(*pair, strict=True)]
    return objective, 100 * sum(right) / len(right), seconds, cold, warm, peak_megabytes()


@cache
def results(library, name, x64, processes):
    with tempfile.TemporaryDirectory() as scratch:
        isolated(save_lists, name, lists := os.path.join(scratch, name))
        return in_new_processes(processes, measure, library, name, lists, x64=x64)


def compare(names, x64, processes=2):
    """Returns the last corpus's ratio of the times to fit, for the first time ever."""
    columns = "objective", "accuracy %", "fit s", "tag, cold s", "tag, warm s", "peak MB"
    table("corpus", "", *columns, left=2)

    def show(name, library, found):
        row(name, library, *(f"{x:.2f}" for x in found[:-1]), f"{found[-1]:.0f}")

    for name in names:
        (theirs,), runs = results(crfsuite, name, True, 1), results(seqppl, name, x64, processes)
        show(name, "CRFsuite", theirs)
        for library, ours in zip(("seqppl", "seqppl, next process"), runs, strict=False):
            show(name, library, ours)
            ratios = (b / a for a, b in zip(ours[2:], theirs[2:], strict=True))
            row(name, "ratio", "", "", *(f"{x:.2f}" for x in ratios))
            if ours[0] > 1.001 * theirs[0] or ours[1] < theirs[1] - 0.1:
                raise SystemExit("seqppl's fit is worse than CRFsuite's.")
    return theirs[2] / runs[0][2]


def headline(x64):
    """A fit is long enough that only the cold one is timed."""
    if "SEQPPL_DATA" not in os.environ:
        print("Skipped: set SEQPPL_DATA to a folder that holds CoNLL-2000.")
        return []
    return [("CRF, CoNLL-2000", float("nan"), compare(["conll2000"], x64, 1))]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA)
    compare(parser.parse_args().corpora, False)
