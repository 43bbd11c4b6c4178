"""Corpora with a token on each line and a blank line after each sentence."""

import re
from collections.abc import Iterator, Sequence
from os import PathLike

import pandas as pd

from seqppl.data._text import read_text
from seqppl.runtime._arguments import counted, listing

_CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]


def read_conll(
    path: str | PathLike,
    columns: Sequence[str],
    *,
    comment: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """One row per token: the number of its `sentence`, and its `columns` as text.

    Tabs separate the columns or, on a line without any, spaces. `-DOCSTART-` lines are skipped, and
    so are those that begin with `comment`. By default none does, since `#` may be a token.
    """
    names = [] if isinstance(columns, str) else list(columns)
    if not names or len({*names, "sentence"}) <= len(names):
        raise ValueError(
            f"columns must list different names other than 'sentence', got {columns!r}."
        )
    rows: list[list] = []
    for sentence, number, line in _lines(path, encoding):
        cells = [x for cell in line.split("\t" if "\t" in line else " ") if (x := cell.strip(" "))]
        if cells[0] == "-DOCSTART-" or (comment and line.startswith(comment)):
            continue
        if len(cells) != len(names):
            hint = ' If it is a comment, give comment="#".' if line.startswith("#") else ""
            raise ValueError(
                f"Line {number} of {path} has {counted(len(cells), 'column')}, not the "
                f"{len(names)} of {listing(names)}: {line!r:.60}.{hint}"
            )
        if not rows and len(names) > 1 and [x.lower() for x in cells] == [x.lower() for x in names]:
            continue  # A header.
        rows.append([sentence, *cells])
    return _frame(path, rows, names)


def read_conllu(path: str | PathLike, *, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """One row per word of a CoNLL-U file: the number of its `sentence`, and its ten columns.

    Comments, multiword tokens (`3-4`) and empty nodes (`8.1`) are skipped. `_` is null, except as a
    `form` or as the `lemma` of that form. `id` and `head` are numbers.
    """
    rows: list[list] = []
    for sentence, number, line in _lines(path, encoding):
        if line.startswith("#"):
            continue
        cells = [cell.strip(" ") for cell in line.split("\t")]
        if len(cells) != len(_CONLLU) or not re.fullmatch(r"[0-9]{1,9}([-.][0-9]+)?", cells[0]):
            raise ValueError(
                f"Line {number} of {path} is not CoNLL-U, which has an id and nine more columns, "
                f"with tabs between: {line!r:.60}."
            )
        if not cells[0].isdecimal():
            continue
        expected = rows[-1][1] + 1 if rows and rows[-1][0] == sentence else 1
        if int(cells[0]) != expected or not re.fullmatch(r"[0-9]{1,9}|_", cells[6]):
            raise ValueError(
                f"Line {number} of {path} should have the id {expected} and a number or _ as its "
                f"head, but has {cells[0]} and {cells[6]!r}. One blank line ends each sentence."
            )
        rows.append([sentence, expected, *cells[1:]])
    frame = _frame(path, rows, _CONLLU)
    frame[_CONLLU[3:]] = frame[_CONLLU[3:]].mask(frame[_CONLLU[3:]] == "_")
    frame["lemma"] = frame["lemma"].mask((frame["lemma"] == "_") & (frame["form"] != "_"))
    return frame.astype({"head": "Int64"})


def _lines(path: str | PathLike, encoding: str) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank, after a key of its sentence and its own number."""
    text = read_text(path, encoding, 'encoding="cp1252" or "utf-16"')
    sentence = 0
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip(" \t"):
            yield sentence, number, line
        else:
            sentence = number


def _frame(path: str | PathLike, rows: list[list], columns: list[str]) -> pd.DataFrame:
    if not rows:
        raise ValueError(f"{path} holds no tokens.")
    frame = pd.DataFrame(rows, columns=["sentence", *columns])
    return frame.assign(sentence=pd.factorize(frame["sentence"])[0])
