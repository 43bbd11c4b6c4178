"""Numbers as a CSV file spells them."""

import re
from collections.abc import Iterable
from typing import NamedTuple

import pandas as pd

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None")
_SPACES = (
    " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
)
_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]+,(\d\d?|\d{4,})")


class Numerals(NamedTuple):
    """The `decimal` mark if it was given, and what the file shows of its locale."""

    decimal: str | None
    separator: str
    commas: bool

    @classmethod
    def of(cls, cells: Iterable[str], separator: str, decimal: str | None) -> "Numerals":
        return cls(decimal, separator, any(map(_DECIMAL_COMMA.fullmatch, cells)))

    def plain(self, column: pd.Series) -> pd.Series:
        """Text with its missing marks made null, and its numbers written as Python writes them."""
        text = column.mask(column.isin(MISSING)).astype("string").str.replace("\N{MINUS SIGN}", "-")
        fits = {mark: text.str.fullmatch(_number(mark), na=False) for mark in ".,"}
        decimal = self.decimal or self._mark(text, fits["."], fits[","])
        other = "." if decimal == "," else ","
        for row in text.index[fits[other] & ~fits[decimal]][:1]:
            raise ValueError(
                f"{text[row]!r} in column {column.name!r}, row {row}, is not a number with the "
                f"decimal mark {decimal!r}. Use one mark in the whole column."
            )
        plain = text.str.replace(f"[{other}{_SPACES}]", "", regex=True).str.replace(",", ".")
        return text.mask(fits[decimal], plain).astype(object)

    def _mark(self, text: pd.Series, point: pd.Series, comma: pd.Series) -> str:
        """The mark that the numbers settle. `point` and `comma` say which can be read with each."""
        if (point != comma).any():
            return "." if point.sum() >= comma.sum() else ","
        marked = point & text.str.contains("[.,]", na=False)
        # 1.234 is taken at face value, unless something points to a locale that groups with points.
        beside_whole = self.separator != "," and (point & ~marked).any()
        foreign = self.commas or self.separator == ";" or beside_whole
        for row in text.index[marked & (foreign | text.str.contains(",", na=False))][:1]:
            raise ValueError(
                f"The number {text[row]!r} in column {text.name!r}, row {row}, is ambiguous: its "
                "mark may be for decimals or thousands. Give the decimal mark: --decimal . or "
                "--decimal ,"
            )
        return "."


def _number(mark: str) -> str:
    """A number groups its thousands in one way."""
    groups = (("." if mark == "," else ","), _SPACES)
    grouped = "|".join(rf"[1-9][0-9]{{0,2}}(?:[{x}][0-9]{{3}})+" for x in groups)
    digits = rf"(?:[0-9]+|{grouped})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return rf"[+-]?(?:{digits})(?:[eE][+-]?[0-9]+)?"
