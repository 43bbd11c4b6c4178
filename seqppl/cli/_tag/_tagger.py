"""The command's tagger: a CRF, the templates of its features, and the columns that they read."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

import seqppl as sp
from seqppl import features
from seqppl.cli._tag._corpus import Columns, Corpus
from seqppl.data._segments import as_tags
from seqppl.data._tags import Tags
from seqppl.data._templates import Template
from seqppl.runtime._arguments import counted, warn

_MOST_TAGS = 1000  # A column with more different values than this holds words, not tags.


class Vocabulary(NamedTuple):
    """The values that training shows in each of the `Columns`. The words are in lower case."""

    words: set[str]
    features: list[set[str]]
    tags: set[str]

    @classmethod
    def of(cls, corpus: Corpus, columns: Columns) -> "Vocabulary":
        frame = corpus.frame
        extras = [set(frame[name].dropna()) for name in columns.features]
        words = frame[columns.word].astype(str).str.lower()
        return cls(set(words), extras, set(frame[columns.tag].dropna()))


class Tagger(NamedTuple):
    fit: sp.Fit
    templates: list[Template]
    columns: Columns

    @classmethod
    def trained(
        cls, corpus: Corpus, columns: Columns, scheme: str | None, l1: float, l2: float
    ) -> "Tagger":
        """`scheme` is None for the one that the tags follow, or "none"."""
        count = corpus.frame[columns.tag].nunique()
        if not 2 <= count <= _MOST_TAGS:
            raise ValueError(
                f"Column {columns.tag} of {corpus.path} has {counted(count, 'different value')}, "
                f"and a tagger needs from 2 to {_MOST_TAGS:,} tags. Name their column with --tag."
            )
        allowed = None if scheme == "none" else _scheme_of(corpus, columns, scheme)
        templates = _templates(len(columns.features))
        data = features.extract(sequences(corpus, columns), *templates)
        model = sp.CRF(allowed=allowed)  # type: ignore[call-arg]
        return cls(sp.fit_gradient(model, data, l1=l1, l2=l2), templates, columns)

    @classmethod
    def loaded(cls, path: Path) -> "Tagger":
        held = sp.load(path)
        try:
            tagger = cls(held["fit"], held["templates"], Columns(**held["columns"]))
        except (TypeError, KeyError, IndexError):
            tagger = None
        if tagger is None or not isinstance(getattr(tagger.fit, "model", None), sp.CRF | sp.MEMM):
            raise ValueError(
                f"{path} was not saved by seqppl tag, so the features that it reads are unknown."
            )
        return tagger

    def save(self, path: Path) -> None:
        sp.save(self._asdict() | {"columns": self.columns._asdict()}, path)

    def vocabulary(self) -> Vocabulary:
        """A saved tagger holds no corpus, so this is read from the names of its features."""
        names = self.fit.model.weights()["feature"].unique().tolist()

        def values(prefix: str) -> set[str]:
            return {name.removeprefix(prefix) for name in names if name.startswith(prefix)}

        extras = [values(f"extra{i}[0]=") for i in range(1, len(self.columns.features) + 1)]
        return Vocabulary(values("word.lower[0]="), extras, set(self.fit.model.states))

    def infer(self, corpus: Corpus, columns: Columns) -> sp.Posterior:
        words = sequences(corpus, columns._replace(tag=None))
        return self.fit.infer(features.extract(words, *self.templates))


def sequences(corpus: Corpus, columns: Columns) -> sp.Sequences:
    """With the channels "word", "extra1" and so on, wherever the file keeps them."""
    sources = {"sentence": "sentence", "word": columns.word}
    sources |= {f"extra{i}": name for i, name in enumerate(columns.features, 1)}
    frame = corpus.frame[list(sources.values())].set_axis(list(sources), axis=1)
    if columns.tag is not None:
        frame = frame.assign(tag=corpus.frame[columns.tag])
    return sp.Sequences.from_frame(
        frame.reset_index(drop=True),
        observations=list(sources)[1:],
        labels=columns.tag and "tag",
        by="sentence",
    )


def _templates(extras: int) -> list[Template]:
    templates = [
        features.bias(),
        features.ends(),
        features.offsets(range(-2, 3), "word", lower=True),
        features.ngrams(2, [-1, 0], "word", lower=True),
        features.affixes([1, 2, 3, 4], "word"),
        features.shape("word"),
    ]
    for i in range(1, extras + 1):
        templates += [features.ngrams(n, range(-2, 4 - n), f"extra{i}") for n in (1, 2, 3)]
    return templates


def _scheme_of(corpus: Corpus, columns: Columns, named: str | None) -> str | None:
    """A tagger cannot be held to a scheme that any of its training tags breaks."""
    column = corpus.frame[columns.tag]
    codes, names = column.factorize()
    tags = Tags(names.tolist(), named) if named else as_tags(names.tolist())
    if tags is None or codes.min() < 0:  # Where tags are missing, the spans are unknown.
        return named
    spans = tags.spans(codes, corpus.frame["sentence"].diff().ne(0).to_numpy())
    scheme = named or tags.scheme_followed(spans)
    broken = np.flatnonzero((~tags.inside & (names != "O"))[codes])
    if scheme is not None and not len(broken):
        broken = spans.starts[~tags.well_formed(spans, scheme)]
        if not len(broken):
            return scheme
    fault = f"The tags of {corpus.path} follow no one scheme"
    if len(broken):
        fault = (
            f"{corpus.path} breaks {scheme or 'every scheme'} in {counted(len(broken), 'place')}, "
            f"first with {column.iloc[broken[0]]!r} on line {column.index[broken[0]]}"
        )
    if named:
        raise ValueError(f"{fault}. Mend the tags, or leave out --scheme.")
    warn(f"{fault}, so the tagger may predict any tag after any other.")
    return None
