"""Corpora with a token on each line and a blank line after each sentence."""

import re
from collections.abc import Iterator, Sequence
from os import PathLike

import pandas as pd

from seqppl.data._text import read_text
from seqppl.runtime._arguments import counted, listing

CONLLU = ["id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc"]
DOCUMENT_START = "-DOCSTART-"

_METADATA = re.compile(r"# ?(\w[\w.-]*( \w+)? = |new(doc|par)$)")  # Such as "# sent_id = 1".
_ENCODINGS = 'encoding="cp1252" or "utf-16"'

Token = tuple[int, int, list]
"""A key of its sentence, the number of its line, and its cells."""


def read_conll(
    path: str | PathLike,
    columns: Sequence[str],
    *,
    comment: str | None = None,
    encoding: str = "utf-8-sig",
) -> pd.DataFrame:
    """One row per token: the number of its `sentence`, and its `columns` as text.

    Tabs separate the columns or, on a line without any, spaces. A blank line or a `-DOCSTART-` line
    ends a sentence. Lines such as `# id = 7` above a sentence are skipped, and so is any line that
    begins with `comment`. By default `#` is otherwise a token. The file may be compressed.
    """
    names = [] if isinstance(columns, str) else list(columns)
    if not names or len({*names, "sentence"}) <= len(names):
        raise ValueError(
            f"columns must list different names other than 'sentence', got {columns!r}."
        )
    tokens = list(column_tokens(read_text(path, encoding, _ENCODINGS), comment))
    first = [cell.lower() for cell in tokens[0][2]] if tokens else []
    has_header = len(names) > 1 and first == [name.lower() for name in names]
    return column_frame(tokens[has_header:], names, path, 'comment="#"').reset_index(drop=True)


def read_conllu(path: str | PathLike, *, encoding: str = "utf-8-sig") -> pd.DataFrame:
    """One row per word of a CoNLL-U file: the number of its `sentence`, and its ten columns.

    Comments, multiword tokens (`3-4`) and empty nodes (`8.1`) are skipped. `_` is null, except as a
    `form` or as the `lemma` of that form. `id` and `head` are numbers.
    """
    return conllu_frame(read_text(path, encoding, _ENCODINGS), path).reset_index(drop=True)


def column_tokens(text: str, comment: str | None) -> Iterator[Token]:
    lines = list(_lines(text))
    tabbed = {blank: len(_cells(line)) for blank, _, line in lines if "\t" in line}
    width = next(iter(tabbed.values()), None)
    latest_token = latest_document = -1
    for latest_blank, number, line in lines:
        cells, sentence = _cells(line), max(latest_blank, latest_document)
        if cells[0].startswith(DOCUMENT_START):
            latest_document = number
            continue
        if comment and line.startswith(comment):
            continue
        is_above_sentence = latest_token <= sentence
        needs_tabs = latest_blank in tabbed or width not in (None, len(cells))
        if is_above_sentence and _is_note(line, needs_tabs):
            continue
        latest_token = number
        yield sentence, number, cells


def _cells(line: str) -> list[str]:
    return [x for cell in line.split("\t" if "\t" in line else " ") if (x := cell.strip(" "))]


def _is_note(line: str, needs_tabs: bool) -> bool:
    """Whether a line is metadata, or a comment that lacks the tabs of a token in its place."""
    is_comment = needs_tabs and line.startswith("# ") and "\t" not in line
    return is_comment or bool(_METADATA.match(line))


def column_frame(
    tokens: list[Token], names: list[str], path: str | PathLike, comment_option: str
) -> pd.DataFrame:
    """Its index holds the numbers of the lines."""
    for _, number, cells in tokens:
        if len(cells) != len(names):
            hint = f" If it is a comment, give {comment_option}." if cells[0][0] == "#" else ""
            raise ValueError(
                f"Line {number} of {path} has {counted(len(cells), 'column')}, not the "
                f"{len(names)} of {listing(names)}: {' '.join(cells)!r:.60}.{hint}"
            )
    return _frame(path, tokens, names)


def is_conllu(text: str) -> bool:
    """Whether the first line that is no comment has the ten columns of a sentence's first word."""
    line = next((line for _, _, line in _lines(text) if not line.startswith("#")), "")
    cells = line.split("\t")
    return len(cells) == len(CONLLU) and bool(re.fullmatch(r"1(-[0-9]+)?|0\.1", cells[0]))


def conllu_frame(text: str, path: str | PathLike) -> pd.DataFrame:
    """Its index holds the numbers of the lines."""
    tokens: list[Token] = []
    for sentence, number, line in _lines(text):
        if line.startswith("#"):
            continue
        cells = [cell.strip(" ") for cell in line.split("\t")]
        if len(cells) != len(CONLLU) or not re.fullmatch(r"[0-9]{1,9}([-.][0-9]+)?", cells[0]):
            raise ValueError(
                f"Line {number} of {path} is not CoNLL-U, which has an id and nine more columns, "
                f"with tabs between: {line!r:.60}."
            )
        if not cells[0].isdecimal():
            continue
        expected = tokens[-1][2][0] + 1 if tokens and tokens[-1][0] == sentence else 1
        if int(cells[0]) != expected or not re.fullmatch(r"[0-9]{1,9}|_", cells[6]):
            raise ValueError(
                f"Line {number} of {path} should have the id {expected} and a number or _ as its "
                f"head, but has {cells[0]} and {cells[6]!r}. One blank line ends each sentence."
            )
        tokens.append((sentence, number, [expected, *cells[1:]]))
    frame = _frame(path, tokens, CONLLU)
    frame[CONLLU[3:]] = frame[CONLLU[3:]].mask(frame[CONLLU[3:]] == "_")
    frame["lemma"] = frame["lemma"].mask((frame["lemma"] == "_") & (frame["form"] != "_"))
    return frame.astype({"head": "Int64"})


def _lines(text: str) -> Iterator[tuple[int, int, str]]:
    """Each line that is not blank, after the number of the blank line before it and its own."""
    sentence = 0
    for number, line in enumerate(text.split("\n"), 1):
        if line := line.strip(" \t"):
            yield sentence, number, line
        else:
            sentence = number


def _frame(path: str | PathLike, tokens: list[Token], columns: list[str]) -> pd.DataFrame:
    if not tokens:
        raise ValueError(f"{path} holds no tokens.")
    sentences, numbers, rows = map(list, zip(*tokens, strict=True))
    frame = pd.DataFrame(rows, numbers, columns)
    frame.insert(0, "sentence", pd.factorize(pd.Series(sentences))[0])
    return frame
