"""Predicted labels against true ones: by step, by sequence and by span."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._arguments import at_own_times
from seqppl.data._labels import labels_found
from seqppl.data._segments import as_tags
from seqppl.data._sequences import Sequences
from seqppl.data._tags import Spans, Tags, scheme_named
from seqppl.data._values import recode
from seqppl.runtime._arguments import counted, listing, warn

OVERALL = "(all)"


class _Compared(NamedTuple):
    """Codes among `labels`. An unknown true label is -1."""

    data: Sequences
    labels: tuple[Hashable, ...]
    true: Int[np.ndarray, " N"]
    predicted: Int[np.ndarray, " N"]


def accuracy(truth: Any, predicted: Any) -> float:
    """The share of the labelled steps that are predicted right.

    `truth` is labelled `Sequences` or a list of paths, and `predicted` a list of paths.

    >>> accuracy([["a", "b"], ["b", None]], [["a", "a"], ["b", "a"]])
    0.6666666666666666
    """
    _, _, true, guess = _compared(truth, predicted)
    return float(np.mean((true == guess)[true >= 0]))


def sequence_accuracy(truth: Any, predicted: Any) -> float:
    """The share of the sequences with labels in which every labelled step is predicted right."""
    data, _, true, guess = _compared(truth, predicted)
    known, wrong = (data.layout.totals(x) for x in (true >= 0, (true >= 0) & (true != guess)))
    return float(np.mean(wrong[known > 0] == 0))


def token_scores(truth: Any, predicted: Any) -> pd.DataFrame:
    """`precision`, `recall`, `f1` and `support` for each label, and pooled in the row "(all)"."""
    _, labels, true, guess = _compared(truth, predicted)
    picked = true[true >= 0], guess[true >= 0], true[true == guess]
    return _scores(labels, *(np.bincount(x, minlength=len(labels)) for x in picked))


def span_scores(
    truth: Any, predicted: Any, *, scheme: str | None = None, strict: bool = False
) -> pd.DataFrame:
    """The same for each type of span. A span is right if its type and both its ends are.

    As in the CoNLL evaluations, an `I-X` that continues nothing starts a span. With `strict`, a
    span that breaks the scheme counts on neither side. `scheme` is "BIO", "IOB1", "IOE1", "IOE2",
    "BILOU", "BMES" or "IO", and by default the one that the true tags follow.

    >>> span_scores([["B-X", "I-X"]], [["I-X", "I-X"]]).loc["(all)", "f1"].item()
    1.0
    """
    data, labels, true, guess = _compared(truth, predicted)
    for row in np.flatnonzero(true < 0)[:1]:
        raise ValueError(f"Spans need every true label, and {data.locate(row)} has none.")
    tags = Tags(labels, scheme)
    if scheme is None and not any(tags.types):
        _require_letters_of_a_scheme(labels)
    both = [tags.spans(x, data.layout.step == 0) for x in (true, guess)]
    scheme = _strict_scheme(tags, both[0], scheme, data) if strict else None
    real, found = (_listed(tags, spans, scheme) for spans in both)
    counts = [Counter(span[2] for span in spans) for spans in (real, found, real & found)]
    types = sorted(counts[0] | counts[1])
    return _scores(types, *(np.array([count[x] for x in types], int) for count in counts))


def _require_letters_of_a_scheme(labels: Sequence[Hashable]) -> None:
    """Bare letters such as "W" and "S" are more often the initials of states than tags."""
    marks_one_end = set(labels) <= set("BIO") or set(labels) <= set("IEO")
    if not marks_one_end and as_tags(labels) is None:
        raise ValueError(
            f"The labels {listing(labels)} may be ordinary states, which token_scores can score. "
            "If they are tags, name their scheme, as in scheme='BMES'."
        )


def _strict_scheme(tags: Tags, true: Spans, named: str | None, data: Sequences) -> str:
    """The scheme to score by. Under the wrong one, nearly every true span would be left out."""
    followed, total = tags.scheme_followed(true), len(true.starts)
    if (scheme := named or followed) is None:
        kept = [f"{tags.well_formed(true, x).sum():,} in {x}" for x in tags.possible_schemes()]
        reason = f"Of their {counted(total, 'span')}, those well formed are {', '.join(kept)}"
        if not kept:
            letters = listing(np.unique(tags.letters[tags.inside]))
            reason = f"No scheme has all the letters of the true and predicted tags, {letters}"
        raise ValueError(
            f"Strict scores need a scheme, and the true tags do not settle it. {reason}. "
            "Mend the tags, name the scheme, or leave out strict."
        )
    broken = true.starts[~tags.well_formed(true, scheme)]
    if not len(broken) or followed is None:
        return scheme
    mistaken = scheme_named(scheme) != scheme_named(followed)
    if mistaken or not named:
        advice = f" The true tags follow {followed}, so leave out scheme." if mistaken else ""
        warn(
            f"Strict scores leave out {len(broken):,} of {counted(total, 'true span')} for "
            f"breaking {scheme}, the first at {data.locate(broken[0])}.{advice}"
        )
    return scheme


def _listed(tags: Tags, spans: Spans, scheme: str | None) -> set[tuple[int, int, str]]:
    """Each span's first and last row, and its type. With a `scheme`, only if it is well formed."""
    kept = slice(None) if scheme is None else tags.well_formed(spans, scheme)
    parts = spans.starts, spans.ends, tags.types[spans.first]
    return set(zip(*(part[kept].tolist() for part in parts), strict=True))


def _scores(names: Iterable[Hashable], *counts: np.ndarray) -> pd.DataFrame:
    """From the numbers that are true, predicted and both. A share of nothing is 0."""
    true, found, right = (np.append(count, count.sum()) for count in counts)
    columns = {
        "precision": right / found.clip(1),
        "recall": right / true.clip(1),
        "f1": 2 * right / (true + found).clip(1),
        "support": true,
    }
    return pd.DataFrame(columns, pd.Index([*names, OVERALL], tupleize_cols=False))


def _compared(truth: Any, predicted: Any) -> _Compared:
    data, guess = (
        x if isinstance(x, Sequences) else Sequences(labels=x) for x in (truth, predicted)
    )
    if len(data) != len(guess):
        raise ValueError(f"There are {counted(len(data), 'true path')} and {len(guess)} predicted.")
    if data._filled and np.array_equal(at_own_times(data).lengths, guess.lengths):
        data = at_own_times(data)  # A model in continuous time predicts no step that fills a gap.
    for i in np.flatnonzero(data.lengths != guess.lengths)[:1]:
        raise ValueError(
            f"Sequence {i} has {counted(data.lengths[i], 'true label')} and "
            f"{guess.lengths[i]} predicted."
        )
    (true, real), (codes, found) = labels_found(data), labels_found(guess)
    if not real:
        raise ValueError("The truth has no labels.")
    for row in np.flatnonzero(codes < 0)[:1] if found else [0]:
        raise ValueError(f"There is no predicted label at {guess.locate(row)}.")
    if {isinstance(x, str) for x in real}.isdisjoint(isinstance(x, str) for x in found):
        raise ValueError(
            f"The true labels are {listing(real)}, but the predicted ones {listing(found)}. "
            "Give both as names, or both as numbers."
        )
    labels = tuple(dict.fromkeys(real + found))
    codes = data._in_time(guess._as_listed(codes))  # Rows pair up as they were listed.
    return _Compared(data, labels, true, recode(codes, found, labels))
