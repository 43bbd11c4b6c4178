"""Which columns to read, in the training file and in a file to tag, whose layout may differ."""

import argparse

import pandas as pd

from seqppl.cli._tag._corpus import Columns, Corpus
from seqppl.cli._tag._tagger import Vocabulary
from seqppl.runtime._arguments import counted, listing

_NAME_THE_FEATURES = "Name the columns with --model and --features, or train with --features none."


def training_columns(corpus: Corpus, options: argparse.Namespace) -> Columns:
    columns = corpus.usual_columns(options.word, options.tag)
    if options.features is not None:
        columns = columns._replace(features=options.features)
    if columns.tag is None:
        raise ValueError(f"{corpus.path} has no column of tags after the words. Give --tag.")
    corpus.require("--tag", columns.tag)
    _require_inputs(corpus, columns)
    return columns


def tagging_columns(
    corpus: Corpus, learned: Columns, known: Vocabulary, options: argparse.Namespace
) -> Columns:
    """The columns of the training file, unless flags name others for a saved tagger.

    In a column file, `tag` is the column of true tags, or None. In CoNLL-U it is always given,
    because the predictions are written there.
    """
    same_format = corpus.is_conllu != learned.word.isdecimal()
    columns = learned if same_format else corpus.usual_columns()._replace(features=[])
    flags = {name: getattr(options, name) for name in Columns._fields if options.model}
    named = {name: value for name, value in flags.items() if value is not None}
    columns = columns._replace(**named)
    if len(columns.features) != len(learned.features):
        raise ValueError(
            f"Beside the words, the tagger reads {counted(len(learned.features), 'column')}, "
            f"and {corpus.path} is given {len(columns.features)}. {_NAME_THE_FEATURES}"
        )
    if "tag" in named:
        corpus.require("--tag", named["tag"])
    elif not corpus.is_conllu:
        columns = columns._replace(tag=_true_tags(corpus, columns, known))
    _require_inputs(corpus, columns)
    if not corpus.is_conllu and "word" not in named:
        _require_words(corpus, columns.word, known.words)
    for name, values in zip(columns.features, known.features, strict=True):
        _require_a_feature(corpus, name, values, known.tags)
        if not corpus.is_conllu and "features" not in named:
            _require_in_place(corpus, corpus.frame[corpus.names], name, values, "--features")
    return columns


def _true_tags(corpus: Corpus, columns: Columns, known: Vocabulary) -> str | None:
    """The first column that mostly holds known tags, trying that of the training file first."""
    unread = [name for name in corpus.names if name not in (columns.word, *columns.features)]
    unread.sort(key=lambda name: name != columns.tag)
    return next((name for name in unread if corpus.frame[name].isin(known.tags).mean() > 0.5), None)


def _require_inputs(corpus: Corpus, columns: Columns) -> None:
    corpus.require("--word", columns.word)
    for name in columns.features:
        if name not in corpus.names:
            raise ValueError(
                f"The tagger reads column {name} as a feature, and {corpus.path} has only "
                f"{listing(corpus.names)}. {_NAME_THE_FEATURES}"
            )
    if columns.tag in (columns.word, *columns.features):
        raise ValueError(f"Column {columns.tag} holds the tags, so it cannot be read as an input.")


def _require_words(corpus: Corpus, name: str, words: set[str]) -> None:
    if name == "1" and corpus.is_numbered():  # Small numbers are known words too.
        raise ValueError(
            f"The tagger reads the words from column 1, but in {corpus.path} that numbers the "
            "tokens. Name the columns with --model and --word."
        )
    lowered = corpus.frame[corpus.names].apply(lambda cells: cells.str.lower())
    _require_in_place(corpus, lowered, name, words, "--word")


def _require_a_feature(corpus: Corpus, name: str, values: set[str], tags: set[str]) -> None:
    """A file that lacks a column of features has its tags in that place, or blanks."""
    cells = corpus.frame[name]
    if (cells.isin(tags) | cells.isna()).mean() > 0.5 > cells.isin(values).mean():
        raise ValueError(
            f"The tagger reads column {name} as a feature, but in {corpus.path} it holds tags or "
            f"nothing. {_NAME_THE_FEATURES}"
        )


def _require_in_place(
    corpus: Corpus, cells: pd.DataFrame, name: str, values: set[str], flag: str
) -> None:
    """Refuses a column if another is far more like the one that the tagger was trained on."""
    is_known = cells.isin(values)
    # A column of "O" or "-" is known throughout if that is a word too, but it has no variety.
    variety = cells.where(is_known).nunique()
    shares = is_known.mean().where(variety > max(variety[name], 1), 0)
    if shares.max() > max(0.5, 2 * is_known[name].mean()):
        raise ValueError(
            f"The columns of {corpus.path} seem to differ from those of the training file: what "
            f"the tagger reads from column {name} is in column {shares.idxmax()}. Name the "
            f"columns with --model and {flag}."
        )
