"""A file's cells under their names, which become numbers, times or text when they are asked for."""

from collections.abc import Collection, Iterable
from pathlib import Path

import pandas as pd

from seqppl.data._frames import select
from seqppl.data._times import read_formatted
from seqppl.data._values import column_numbers, to_array
from seqppl.data.tables._csv import read_cells
from seqppl.data.tables._numerals import MISSING
from seqppl.data.tables._spelling import Spelling
from seqppl.runtime._arguments import warn


class Table:
    """Each column that it gives is indexed by the line in the file, and lacks the blank lines.

    `named` are the columns that the user asked for, which help to find the header.
    """

    def __init__(self, path: Path, named: Collection[str], spelling: Spelling) -> None:
        cells, self._numerals = read_cells(path, spelling.encoding, named, spelling.decimal)
        blank = cells.isna().all(axis=1)
        self._cells, self._spelling = cells[~blank], spelling
        self._blank_lines = cells.index[blank]
        self.names: list[str] = list(cells.columns)

    def require(self, names: str | list[str] | None, role: str) -> None:
        """Refuses a name that no column has, or that two have. The option `role` gave it."""
        select(pd.DataFrame(columns=self.names), names or None, role)

    def warn_of_blank_lines(self) -> None:
        """Where no times place the rows, a blank line may have been meant for a step."""
        for line in self._blank_lines[:1]:
            warn(f"Line {line} is blank, and was skipped. For a missing step, write NA.")

    def written(self) -> pd.DataFrame:
        """Every column as text, null only where the cell is empty."""
        return self._cells.copy()

    def text(self, name: str) -> pd.Series:
        """As written, and null only where the cell is empty."""
        return self._cells[name]

    def ids(self, name: str) -> pd.Series:
        """`text`, with a warning if two ids may be one."""
        ids = self.text(name).dropna().drop_duplicates().astype(str)
        keys = ids.str.normalize("NFKC").str.casefold().str.rstrip(".")
        for row in keys.index[keys.duplicated()][:1]:
            first = (keys == keys[row]).idxmax()
            warn(
                f"The ids {ids[first]!r} (row {first}) and {ids[row]!r} (row {row}) in column "
                f"{name!r} are spelled differently, and so are different sequences."
            )
        return self.text(name)

    def numbers(self, name: str, advice: str = "") -> pd.Series:
        """Missing marks are NaN, and any other word is an error."""
        plain = self._numerals.plain(self.text(name))
        column_numbers(to_array(plain), name, advice, plain.index)
        return pd.to_numeric(plain)

    def symbols(self, name: str) -> pd.Series:
        """Labels or categories. They are whole numbers if all are, so that 10 sorts after 9."""
        column = self.text(name)
        known = column.mask(column.isin(MISSING))
        if known.dropna().astype(str).str.fullmatch(r"0|-?[1-9]\d{0,14}").all():
            return pd.to_numeric(known)
        return known.mask(column == "None", "None")  # Among words, it is one: None, Mild, Severe.

    def times(self, name: str) -> pd.Series:
        """Dates, numbers, or text that `read_times` reads."""
        column = self.text(name)
        if self._spelling.time_format:
            return read_formatted(column, self._spelling.time_format)
        text = column.dropna().astype(str)
        commas = text.str.contains(",").any() and text.str.fullmatch(r"[+-]?[\d.,]+").all()
        return self._numerals.plain(column) if commas else column

    def column(self, name: str) -> pd.Series:
        """Numbers if it holds nothing else, and otherwise symbols."""
        plain = self._numerals.plain(self.text(name))
        numbers = pd.to_numeric(plain, errors="coerce")
        is_padded = self.text(name).astype(str).str.match(r"0\d").any()
        return self.symbols(name) if is_padded or numbers.count() < plain.count() else numbers

    def only_column(self, taken: Iterable[str], symbols: bool = False) -> str | None:
        """The one named column beside those `taken`, if there is just one."""
        left = [name for name in self.names if name and name not in taken]
        if left and all_numbers(left):
            raise ValueError(f"The first line holds {left[0]}, not a name. Add a header above it.")
        if len(left) != 1:
            return None
        if len(self.names) == 1 and not symbols:
            cells = self.text(left[0])[~self.text(left[0]).isin(MISSING)]
            above = cells[~cells.str.match(r"\W?[.,]?\d").astype(bool).cummax()]
            if 0 < len(above) < len(cells) and above.iloc[-1][0].isalpha():
                raise ValueError(
                    f"Line {above.index[-1]} holds {above.iloc[-1]!r}, which is not a number. If "
                    "it is the header, below a title, name it with --observe."
                )
        return left[0]


def all_numbers(names: Iterable[str]) -> bool:
    return bool(pd.to_numeric(pd.Series(names, dtype=object), errors="coerce").notna().all())
