"""The flags of `seqppl tag`, and its steps from reading the files to printing the scores."""

import argparse
import sys
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import seqppl as sp
from seqppl._replacing import replacing
from seqppl.cli._options import _encoding
from seqppl.cli._results import is_same_file, require_free_for_model
from seqppl.cli._tag._columns import tagging_columns, training_columns
from seqppl.cli._tag._corpus import Columns, Corpus
from seqppl.cli._tag._tagger import Tagger, Vocabulary, sequences
from seqppl.data._segments import as_tags
from seqppl.data._tags import SCHEMES, is_tag, scheme_named
from seqppl.runtime._arguments import counted, non_negative, warn

_EXAMPLES = """\
examples:
  seqppl tag test.txt --train train.txt --out tagged.txt
  seqppl tag --train train.conllu --tag xpos --save tagger.seqppl
  seqppl tag new.conllu --model tagger.seqppl --probabilities --out tagged.conllu
"""
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FILE] (--train FILE | --model MODEL) [flags]"
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    add: Any = parser.add_argument
    add("file", type=Path, nargs="?", metavar="FILE", help="the CoNLL or CoNLL-U file to tag")
    add("--train", type=Path, metavar="FILE", help="train a tagger on this tagged file")
    add("--model", type=Path, metavar="MODEL", help="use the tagger that --save wrote")

    add = parser.add_argument_group(
        "columns", "Give a number from 1 or, for CoNLL-U, a name. A saved tagger remembers them."
    ).add_argument
    add(
        "--word",
        type=str.lower,
        metavar="COLUMN",
        help="default: the first after an id, or form",
    )
    add("--tag", type=str.lower, metavar="COLUMN", help="default: the last, or upos")
    add(
        "--features",
        type=lambda text: [] if text in ("", "none") else text.lower().replace(" ", "").split(","),
        metavar="COLUMNS",
        help="other columns to read, such as 2,3, or none; default: those between word and tag",
    )
    add("--comment", metavar="MARK", help="skip the lines that begin with this")
    add("--encoding", default="utf-8", type=_encoding, help="default: UTF-8")

    add = parser.add_argument_group("training").add_argument
    add("--scheme", help=f"{', '.join(SCHEMES)} or none; default: the one that the tags follow")
    add("--l1", type=float, metavar="X", help="the L1 penalty; default: 0")
    add("--l2", type=float, metavar="X", help="the L2 penalty; default: 1")
    add("--save", type=Path, metavar="MODEL", help="save the tagger as this file")

    add = parser.add_argument_group("output").add_argument
    add("--out", type=Path, metavar="FILE", help="the tagged file; default: standard output")
    add("--probabilities", action="store_true", help="write each predicted tag's probability")


def run(options: argparse.Namespace) -> None:
    _check_flags(options)
    # Standard output holds the tagged file, unless that goes elsewhere.
    stream = sys.stderr if options.file and not options.out else sys.stdout
    corpus: Any = options.file and Corpus(options.file, options.encoding, options.comment)
    if options.model:
        tagger = Tagger.loaded(options.model)
        columns = corpus and tagging_columns(corpus, tagger.columns, tagger.vocabulary(), options)
    else:
        training = Corpus(options.train, options.encoding, options.comment)
        learned = training_columns(training, options)
        known = Vocabulary.of(training, learned)
        columns = corpus and tagging_columns(corpus, learned, known, options)
        print(f"Training on {_described(training, learned)}.", file=stream, flush=True)
        l1, l2 = options.l1 or 0, 1 if options.l2 is None else options.l2
        tagger = Tagger.trained(training, learned, options.scheme, l1, l2)
    print(f"Tagger: {tagger.fit.model.describe()}.", file=stream)
    if options.save:
        tagger.save(options.save)
        print(f"Saved the tagger as {options.save}.", file=stream)
    if corpus:
        print(_tagged(corpus, columns, tagger, options), file=stream)
        return
    largest = tagger.fit.model.weights().head(10).rename(columns={"state": "tag"})
    print(f"\nLargest weights:\n{largest.to_string(index=False, float_format='{:.2f}'.format)}")
    print("\nTo tag and score a file, name it: seqppl tag FILE, with --train or --model.")


def _check_flags(options: argparse.Namespace) -> None:
    """All of this comes before a fit, which may take minutes."""
    if bool(options.train) == bool(options.model):
        raise ValueError(
            "Give either --train with a tagged CoNLL or CoNLL-U file, or --model with a saved "
            f"tagger.\n{_EXAMPLES.rstrip()}"
        )
    for name in ("scheme", "l1", "l2", "save"):
        if options.model and getattr(options, name) is not None:
            raise ValueError(f"--{name} needs --train.")
    for name in ("out", "probabilities"):
        if getattr(options, name) and not options.file:
            raise ValueError(f"--{name} needs a file to tag: seqppl tag FILE.")
    for name in ("l1", "l2"):
        non_negative(f"--{name}", getattr(options, name) or 0)
    if options.scheme not in (None, "none"):
        scheme_named(options.scheme)
    _check_outputs(options)


def _check_outputs(options: argparse.Namespace) -> None:
    inputs = [path for path in (options.file, options.train, options.model) if path]
    for flag, path in (("--save", options.save), ("--out", options.out)):
        if path and not (path.is_file() if path.exists() else path.parent.is_dir()):
            raise ValueError(f"{flag} must name a file in a folder that exists, got {path}.")
    if options.save:
        require_free_for_model(options.save, inputs)
    for other in filter(None, [*inputs, options.save]):
        if options.out and is_same_file(options.out, other):
            raise ValueError(f"--out would overwrite {other}. Name another file.")
    if options.out and options.out.suffix.lower() in _COMPRESSED:
        raise ValueError("--out is written as plain text. To compress it, pipe standard output.")


def _described(corpus: Corpus, columns: Columns) -> str:
    sentences = counted(corpus.frame["sentence"].nunique(), "sentence")
    read = [f"words in column {columns.word}", f"tags in {columns.tag}"]
    if columns.features:
        read.append(f"features in {' and '.join(columns.features)}")
    return f"{corpus.path}: {sentences}, {counted(len(corpus.frame), 'token')}; {', '.join(read)}"


def _tagged(corpus: Corpus, columns: Columns, tagger: Tagger, options: argparse.Namespace) -> str:
    """Writes the tagged file, and returns what to tell the user."""
    states = tagger.fit.model.states
    posterior = tagger.infer(corpus, columns)
    paths = posterior.best_path()
    tags, probabilities = np.concatenate(paths), None
    if options.probabilities:
        chosen = pd.Index(states).get_indexer(tags)
        probabilities = np.concatenate(posterior.marginals())[np.arange(len(tags)), chosen].tolist()
    content = corpus.with_tags(columns.tag, tags.tolist(), probabilities)
    report = f"Tagged {counted(len(tags), 'token')} of {corpus.path}."
    if options.out:
        with replacing(options.out) as file:
            file.write(content)
        report += f" Wrote {options.out}."
    else:
        sys.stdout.buffer.write(content)
        sys.stdout.buffer.flush()
    if columns.tag is None or not corpus.frame[columns.tag].isin(states).any():
        return f"{report} It has no true tags that the tagger knows, so there are no scores."
    report += f" The scores are against the tags in column {columns.tag}."
    return "\n\n".join([report, *_scores(corpus, columns, paths, states)])


def _scores(corpus: Corpus, columns: Columns, paths: list[np.ndarray], states: list) -> list[str]:
    truth = sequences(corpus, columns)
    tables = {"Scores by token": sp.checks.token_scores(truth, paths)}
    closing = f"Token accuracy {100 * sp.checks.accuracy(truth, paths):.2f}%."
    if as_tags(states) is not None and all(x == "O" or is_tag(x) for x in states):
        true = corpus.frame[columns.tag]
        others = true[~true.map(lambda tag: tag == "O" or is_tag(tag))]
        if len(others):
            line, tag = others.index[0], others.fillna("_").iloc[0]
            warn(f"Spans are not scored, as {tag!r} on line {line} is no tag of a scheme.")
        else:
            tables["Scores by span"] = spans = sp.checks.span_scores(truth, paths)
            closing += f" Span F1 {100 * spans['f1'].iloc[-1]:.2f}%."
    shown = (table.to_string(float_format="{:.4f}".format) for table in tables.values())
    return [*(f"{title}:\n{table}" for title, table in zip(tables, shown, strict=True)), closing]
