"""A file's cells under their names, which become numbers, times or text when they are asked for."""

import re
from collections import Counter
from collections.abc import Collection
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from seqppl.data._frames import select
from seqppl.data.tables._arrays import (
    TEXT,
    Cells,
    Mask,
    cells_of,
    chunks,
    encoded,
    holds,
    is_among,
    is_filled,
    matches,
    nulled,
    sample,
)
from seqppl.data.tables._cells import CLOCK, MISSING, MISSING_NUMBERS, Kind, kind_of, plain
from seqppl.data.tables._dates import as_times
from seqppl.data.tables._formats import read_columns
from seqppl.data.tables._numerals import Numbers
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import listing, warn

_TRUTHS = {"true": 1, "false": 0}


class Table:
    """Each column that it gives is indexed by the line in the file, and lacks the blank lines.

    `named` are the columns that the user asked for, which help to find the header.
    """

    def __init__(self, path: Path, named: Collection[str], spelling: Spelling) -> None:
        self._file, self._spelling = read_columns(path, named, spelling), spelling
        self.names = self._file.names
        self._places = {name: i for i, name in reversed(list(enumerate(self.names)))}

    def require(self, names: str | list[str] | None, role: str) -> None:
        """Refuses a name that no column has, or that two have. The option `role` gave it."""
        if names:
            select(pd.DataFrame(columns=self.names), names, role)

    def warn_of_blank_lines(self) -> None:
        """Where no times place the rows, a blank line may have been meant for a step."""
        if line := self._file.blank_line:
            warn(f"Line {line} is blank, and was skipped. For a missing step, write NA.")

    def written(self) -> pd.DataFrame:
        """Every column as `text`, unless the file gives it another type."""
        cells = zip(self._file.cells, self.names, strict=True)
        columns = [x if isinstance(x, pd.Series) else self._as_text(x, name) for x, name in cells]
        return pd.concat(columns, axis=1).set_axis(self.names, axis=1)

    def kind(self, name: str) -> Kind:
        """What most of a column's cells are, apart from the missing ones."""
        cells = self._cells(name)
        if isinstance(cells, pd.Series) and cells.dtype.kind in "biufM":
            return Kind.DATE if cells.dtype.kind == "M" else Kind.NUMBER
        cells = self._text_cells(name)
        kinds = Counter(map(kind_of, _sample(cells)))
        if 2 * kinds[Kind.MISSING] > kinds.total():
            kinds = Counter(map(kind_of, _sample(cells.filter(~_is_missing(cells)))))
        del kinds[Kind.MISSING]
        return kinds.most_common(1)[0][0] if kinds else Kind.MISSING

    def holds_clock(self, name: str) -> bool:
        """Whether it holds times of day without dates."""
        if self.kind(name) is not Kind.DATE:
            return False
        cells = _sample(self._text_cells(name))
        return all(re.fullmatch(CLOCK, x) for x in cells if kind_of(x) is Kind.DATE)

    def text(self, name: str) -> pd.Series:
        """As written, but with plain spaces, and null only where the cell is empty."""
        return self._as_text(_plain_text(self._text_cells(name)), name)

    def ids(self, name: str) -> pd.Series:
        """`text`, with a warning if two ids may be one."""
        column = self.text(name)
        if likeness(pd.Series(column.unique()).dropna()).is_unique:
            return column
        ids = column.dropna().drop_duplicates()
        keys = likeness(ids)
        for row in keys.index[keys.duplicated()][:1]:
            first = (keys == keys[row]).idxmax()
            warn(
                f"The ids {ids[first]!r} (row {first}) and {ids[row]!r} (row {row}) in column "
                f"{name!r} are spelled differently, and so are different sequences."
            )
        return column

    def numbers(self, name: str, advice: str = "") -> pd.Series:
        """Missing marks are NaN, true and false are 1 and 0, and any other word is an error."""
        if isinstance(typed := self._cells(name), pd.Series) and typed.dtype.kind in "biuf":
            return typed.astype(float) if typed.hasnans or typed.dtype.kind == "b" else typed
        found = self._numbers(name)
        if found.words.any() and (truths := self._truths(name)) is not None:
            return truths
        for place in np.flatnonzero(found.words)[:1]:
            cell, line = self._text_cells(name)[place].as_py(), self._file.lines[place]
            raise ValueError(f"{cell!r} at row {line} of column {name!r} is not a number. {advice}")
        return self._series(found.values, name)

    def symbols(self, name: str) -> pd.Series:
        """Labels or categories. They are whole numbers if all are, so that 10 sorts after 9."""
        if isinstance(typed := self._cells(name), pd.Series):
            return typed
        cells = self._text_cells(name)
        if _are_whole(sample(cells)) and _are_whole(encoded(cells)[0]):
            return self.numbers(name)
        # Among words, None is one: None, Mild, Severe.
        return self._as_text(_plain_text(cells), name, is_among(cells, set(MISSING) - {"None"}))

    def times(self, name: str, clock: str | None = None) -> pd.Series:
        """Dates or numbers, null where missing. The column `clock` adds the time of day."""
        if isinstance(typed := self._cells(name), pd.Series) and clock is None:
            return typed
        cells = self._text_cells(name)
        if clock is not None:
            cells = pc.binary_join_element_wise(
                cells, self._text_cells(clock), pa.scalar(" ", TEXT)
            )
        elif not self._spelling.time_format and self.kind(name) is Kind.NUMBER:
            is_localised = holds(cells, b",'")
            if is_localised and not (found := self._numbers(name)).words.any():
                return self._series(found.values, name)
        return as_times(nulled(cells, _is_missing(cells)), self._file.lines, name, self._spelling)

    def column(self, name: str) -> pd.Series:
        """Numbers or dates if it holds nothing else, and otherwise symbols."""
        if isinstance(typed := self._cells(name), pd.Series):
            return typed
        kind, fault = self.kind(name), None
        if kind in (Kind.NUMBER, Kind.MISSING):
            found = self._numbers(name)
            if found.are_codes:
                return self.symbols(name)
            if not found.words.any():
                return self._series(found.values, name)
            fault = f"{self._cite(name, int(found.words.argmax()))}, is not a number."
        elif kind is Kind.DATE and not self.holds_clock(name):
            try:
                return self.times(name)
            except ValueError as error:
                fault = str(error)
        elif (truths := self._truths(name)) is not None:
            return truths if truths.hasnans else truths.astype(bool)
        if fault:
            warn(f"Column {name!r} is kept as text. {fault}")
        return self.symbols(name)

    def only_column(self, taken: Collection[str | None], symbols: bool = False) -> str | None:
        """The one named column beside those `taken`, or else the one of numbers among them."""
        left = [name for name in self.names if name and name not in taken]
        if len(left) == 1:
            return left[0]
        kinds = {name: self.kind(name) for name in left}
        numbers = [name for name in left if kinds[name] is Kind.NUMBER]
        if symbols or len(numbers) != 1:
            return None
        if words := [name for name in left if kinds[name] is Kind.WORD]:
            warn(
                f"Left out, as it holds no numbers: {listing(words)}. If it tells sequences "
                "apart, name it with --by."
            )
        return numbers[0]

    def _cells(self, name: str) -> Cells | pd.Series:
        cells = self._file.cells[self._places[name]]
        return cells.rename(name) if isinstance(cells, pd.Series) else cells

    def _text_cells(self, name: str) -> Cells:
        if isinstance(cells := self._cells(name), pd.Series):
            return cells_of(cells.astype("string").to_numpy(object, na_value=""))
        return cells

    def _series(self, values: object, name: str) -> pd.Series:
        return pd.Series(values, self._file.lines, name=name, copy=False)

    def _as_text(self, cells: Cells, name: str, nulls: Mask | None = None) -> pd.Series:
        text = nulled(cells, ~is_filled(cells) if nulls is None else nulls).to_pandas()
        return text.set_axis(self._file.lines).rename(name)

    def _numbers(self, name: str) -> Numbers:
        return self._file.numerals.read(self._text_cells(name), partial(self._cite, name))

    def _cite(self, name: str, place: int) -> str:
        cell = self._text_cells(name)[place].as_py()
        return f"{cell!r} in column {name!r}, row {self._file.lines[place]}"

    def _truths(self, name: str) -> pd.Series | None:
        """Ones and zeros, if all its words are true or false."""
        cells, allowed = self._text_cells(name), MISSING_NUMBERS | _TRUTHS.keys()
        if not all(cell.lower() in allowed for cell in _sample(cells)):
            return None
        lower = pc.utf8_lower(cells)
        if not is_among(lower, allowed).all() or not is_among(lower, _TRUTHS).any():
            return None
        return self._as_text(lower, name).astype(object).map(_TRUTHS)


def likeness(ids: pd.Series) -> pd.Series:
    """The same for ids that differ only in letter case, in letter width or by a final period."""
    return ids.astype(str).str.normalize("NFKC").str.casefold().str.rstrip(".")


def _sample(cells: Cells) -> list[str]:
    return sample(cells).to_pylist()


def _are_whole(cells: Cells) -> bool:
    return bool((matches(cells, r"^(0|-?[1-9]\d{0,14})$") | _is_missing(cells)).all())


def _is_missing(cells: Cells) -> Mask:
    """As among numbers and dates."""
    return is_among(cells, MISSING_NUMBERS, any_case=True)


def _plain_text(cells: Cells) -> Cells:
    if all(characters.max(initial=0) < 128 for characters, _ in chunks(cells)):
        return cells
    different, codes = encoded(cells)
    texts = different.to_pylist()
    tidied = list(map(plain, texts))
    return cells if tidied == texts else cells_of(tidied).take(codes)
