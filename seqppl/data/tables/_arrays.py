"""Columns of text in Arrow's arrays, and quick questions about their cells.

A column stays in the chunks in which it was parsed, since joining them would cost as much time as
several checks, and as much memory as the file.
"""

from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int, UInt8

from seqppl.data.tables._cells import MISSING_NUMBERS

TEXT = pa.large_string()
Cells: TypeAlias = pa.ChunkedArray
Mask = Bool[np.ndarray, " N"]
Bytes = UInt8[np.ndarray, " B"]
Starts = Int[np.ndarray, " N+1"]

_SAMPLE = 200


def cells_of(texts: Iterable[str]) -> Cells:
    return pa.chunked_array([pa.array(list(texts), TEXT)])


def chunks(cells: Cells) -> Iterator[tuple[Bytes, Starts]]:
    """Each chunk's bytes end to end, and where each of its cells starts and the last one stops."""
    for chunk in cells.chunks:
        if len(chunk):
            _, offsets, content = chunk.buffers()
            starts = np.frombuffer(offsets, np.int64, len(chunk) + 1, 8 * chunk.offset)
            characters = np.frombuffer(content or b"", np.uint8)[starts[0] : starts[-1]]
            yield characters, starts - starts[0] if starts[0] else starts


def where(cells: Cells, test: Callable[[Bytes, Starts], Mask]) -> Mask:
    return np.concatenate([np.zeros(0, bool), *(test(*chunk) for chunk in chunks(cells))])


def rewritten(cells: Cells, change: Callable[[Bytes, Starts], Any]) -> Cells:
    """Cells of the same lengths, with the bytes that `change` gives."""
    return pa.chunked_array(
        [_chunk(change(x, starts), starts) for x, starts in chunks(cells)], TEXT
    )


def nulled(cells: Cells, unwanted: Mask) -> Cells:
    if not unwanted.any():
        return cells
    parts, done = [], 0
    for characters, starts in chunks(cells):
        valid = np.packbits(~unwanted[done : done + len(starts) - 1], bitorder="little")
        parts.append(_chunk(characters, starts, pa.py_buffer(valid)))
        done += len(starts) - 1
    return pa.chunked_array(parts, TEXT)


def _chunk(characters: Any, starts: Starts, valid: pa.Buffer | None = None) -> pa.Array:
    buffers = [valid, pa.py_buffer(starts), pa.py_buffer(characters)]
    return pa.Array.from_buffers(TEXT, len(starts) - 1, buffers)


def ends(characters: Bytes, starts: Starts) -> tuple[Bytes, Bytes]:
    """The first and the last byte of each cell. For an empty cell they are its neighbours'."""
    if not len(characters):
        characters = np.zeros(1, np.uint8)
    return characters.take(starts[:-1], mode="clip"), characters.take(starts[1:] - 1, mode="clip")


def holds(cells: Cells, choices: bytes) -> bool:
    """Whether any cell has one of these ASCII characters."""
    contents = (characters.tobytes() for characters, _ in chunks(cells))
    return any(choice in content for content in contents for choice in choices)


def is_filled(cells: Cells) -> Mask:
    return where(cells, lambda _, starts: starts[1:] > starts[:-1])


def is_shorter(cells: Cells, length: int) -> Mask:
    return where(cells, lambda _, starts: np.diff(starts) < length)


def matches(cells: Cells, pattern: str) -> Mask:
    return pc.match_substring_regex(cells, pattern).to_numpy()


def is_among(cells: Cells, choices: Iterable[str], any_case: bool = False) -> Mask:
    """Choices are few and cells many, so lengths first rule out what cells they can."""
    known = list(choices)
    found = is_shorter(cells, max((len(x.encode()) + 1 for x in known), default=0))
    if not found.any():
        return found
    if 2 * np.count_nonzero(found) > len(found):
        found[:] = True
    else:
        cells = cells.filter(found)
    cells = pc.ascii_lower(cells) if any_case else cells
    found[found.copy()] = pc.is_in(cells, pa.array(known, TEXT)).to_numpy()
    return found


def is_word(cells: Cells) -> Mask:
    """Whether each cell has a letter, and is no missing mark."""
    return matches(cells, r"\pL") & ~is_among(cells, MISSING_NUMBERS, any_case=True)


def converted(cells: Cells, kind: pa.DataType | str) -> np.ndarray:
    """Numbers or dates in one array that can be written to, with NaN or NaT for null."""
    parts = [chunk.cast(kind).to_numpy(zero_copy_only=False) for chunk in cells.chunks]
    return np.concatenate(parts) if parts else np.zeros(0)


def encoded(cells: Cells) -> tuple[Cells, Int[np.ndarray, " N"]]:
    """The different cells, and each cell's place among them."""
    found = cells.dictionary_encode().combine_chunks()
    return pa.chunked_array([found.dictionary]), found.indices.to_numpy()


def sample(cells: Cells) -> Cells:
    """Cells from all along a column, at no fixed stride that a pattern of gaps might share."""
    if len(cells) <= _SAMPLE:
        return cells
    places = np.sort(np.random.default_rng(0).choice(len(cells), _SAMPLE, replace=False))
    return cells_of(cells[place].as_py() for place in places.tolist())
