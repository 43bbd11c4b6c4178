"""Fitting and tagging beside python-crfsuite: `python benchmarks/crf.py`.

Each library gets a new process and the same Python lists of features. A fit runs from those lists
to a model, with default stopping, compilation included. Tagging runs from lists to labels. Memory
is the peak of the whole process, the lists included.
"""

import argparse
import multiprocessing
import os
import pickle
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version

from decisions import peak_megabytes
from hmm import timed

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


def measure(library, name, scratch):
    with open(os.path.join(scratch, name), "rb") as file:
        train, (X, y) = pickle.load(file)
    fit, start = library(CORPORA[name], scratch), time.perf_counter()
    objective, tag = fit(*train)
    seconds = time.perf_counter() - start
    paths, cold, warm = timed(lambda: tag(X))
    right = [a == b for pair in zip(paths, y, strict=True) for a, b in zip(*pair, strict=True)]
    return objective, 100 * sum(right) / len(right), seconds, cold, warm, peak_megabytes()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--corpora", nargs="+", choices=CORPORA, default=CORPORA)
    names = parser.parse_args().corpora
    print(", ".join(f"{x} {version(x)}" for x in ("jax", "python-crfsuite")), end="\n\n")
    print("| corpus | | objective | accuracy % | fit s | tag, cold s | tag, warm s | peak MB |")
    print("|---|---|" + "--:|" * 6)
    spawn = multiprocessing.get_context("spawn")
    with (
        ProcessPoolExecutor(1, spawn, max_tasks_per_child=1) as pool,
        tempfile.TemporaryDirectory() as scratch,
    ):
        for name in names:
            pool.submit(save_lists, name, os.path.join(scratch, name)).result()
            results = []
            for library in (seqppl, crfsuite):
                results.append(pool.submit(measure, library, name, scratch).result())
                cells = "{:.2f} | {:.2f} | {:.1f} | {:.2f} | {:.2f} | {:.0f}".format(*results[-1])
                print(f"| {name} | {library.__name__} | {cells} |", flush=True)
            ratios = " | ".join(f"{b / a:.2f}" for a, b in list(zip(*results, strict=True))[2:])
            print(f"| {name} | ratio | | | {ratios} |", flush=True)
            if results[0][0] > 1.001 * results[1][0] or results[0][1] < results[1][1] - 0.1:
                raise SystemExit("seqppl's fit is worse than CRFsuite's.")


if __name__ == "__main__":
    main()
