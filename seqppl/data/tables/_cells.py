"""What one cell looks like: a number, a date, a missing mark or a word.

Python applies these patterns to the head of a file and Arrow to its body, so they use only the
syntax that both know.
"""

import re
import unicodedata
from enum import IntEnum
from string import ascii_lowercase

MISSING = ("", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None", "<NA>")
"""Missing in any column."""

DASHES = ("-", "--", "---", "\N{EN DASH}", "\N{EM DASH}", "\N{MINUS SIGN}")
MISSING_NUMBERS = frozenset(
    [mark.lower() for mark in MISSING]
    + [*DASHES, ".", "..", "...", "?", ":", "n.a.", "#na", "-nan", "nat", "missing", "\\n"]
    + [f".{letter}" for letter in ascii_lowercase]  # Stata and SAS give reasons so.
)
"""Missing among numbers and dates, in any letter case. Among words, these may be symbols."""

_FULL_WIDTH = 0xFEE0  # How far East Asian forms of characters lie from ASCII's.
TYPOGRAPHIC = {chr(ord(x) + _FULL_WIDTH): x for x in "0123456789.,-%"} | {"\N{MINUS SIGN}": "-"}
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
GROUPERS = SPACES + "'\N{RIGHT SINGLE QUOTATION MARK}"
CURRENCY = (
    "[A-Z]{0,2}[$]|[¢£¤¥\u20a0-\u20c0円元]|kr[.]?|zł|Kč|Rs[.]?|"
    "USD|EUR|GBP|JPY|CHF|CAD|AUD|NZD|CNY|INR|BRL|SEK|NOK|DKK|PLN"
)
_LONG_UNIT = (
    "[%‰℃℉]|[°º] ?[CF]?|deg ?[CF]?|[kcmµμn]m|[kmµμ]g|[mµμn]s|sec|min|[hkM]?Pa|m?bar|psi|[km]V|mA|"
    "[kMG]Wh?|Wh|[kM]?Hz|pp[mb]|dB|[br]pm|mph|ft|lbs?|m[lL]|[kc]?m[²³]|"
    r"[a-zA-Zµμ]{1,4}[²³]?/[a-zA-Z]{1,3}[²³]?"
)
_LETTER_UNIT = "[msghlKCFVAWL]"
UNIT = re.compile(rf"[(\[<].*[)\]>]|{_LONG_UNIT}|{_LETTER_UNIT}|{CURRENCY}|UTC|\S+/\S+|.*\^.*")
"""A cell in a row of units."""

_GAP = f"[{SPACES}]*"
_SIGN = "[-+(\N{MINUS SIGN}\N{EN DASH}]?"
# A unit of one letter needs a space before it, since 12A may be a seat.
NUMBER = re.compile(
    rf"(?P<before>{_SIGN}{_GAP}(?:(?P<currency>{CURRENCY}|%){_GAP}{_SIGN}{_GAP})?)"
    rf"(?P<digits>[.,]?\d(?:[.,{GROUPERS}]?\d)*[.,]?(?:[eE][-+]?\d+)?)"
    rf"(?P<after>[-)]?(?P<unit>{_GAP}(?:{CURRENCY}|{_LONG_UNIT})|[{SPACES}]{_LETTER_UNIT})?[-)]?)"
)
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-zA-Z]*\.?"
CLOCK = r"\d\d?:\d\d(?::\d\d(?:[.,]\d+)?)?(?: ?[AaPp][Mm])?"
_DAY = (
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|\d\d?[-. ]*{_MONTH}[-, ]*\d{{2,4}}|"
    rf"{_MONTH} \d\d?,? \d{{4}}"
)
_PERIOD = (
    rf"\d{{4}}(?:[-/]|[- ]?[QMW]|[qm])\d\d?|(?:Q\d[- ]?|\d\d?[-/])\d{{4}}|{_MONTH}[- ]\d{{2,4}}"
)
DAY = re.compile(_DAY)
YEAR = re.compile(r"(?:19|20)\d\d")
DATE = re.compile(rf"(?:[A-Z][a-z]+,? )?(?:{_DAY})(?:[T ,_].*)?|{_PERIOD}|\d{{8}}T\d.*|{CLOCK}")
INFINITY = re.compile("[-+]?(?:[iI]nf(?:inity)?|INF)")
VALUE = f"^(?:{DATE.pattern}|{NUMBER.pattern}|{INFINITY.pattern})$"
"""A number or a date."""


class Kind(IntEnum):
    MISSING = 0
    WORD = 1
    NUMBER = 2
    DATE = 3

    @property
    def is_value(self) -> bool:
        return self in (Kind.NUMBER, Kind.DATE)


def plain(text: str) -> str:
    """With accents composed and plain spaces, so that text which looks the same is the same."""
    return unicodedata.normalize("NFC", text).replace("\N{NO-BREAK SPACE}", " ")


def kind_of(cell: str) -> Kind:
    if cell.lower() in MISSING_NUMBERS:
        return Kind.MISSING
    if DATE.fullmatch(cell):
        return Kind.DATE
    if not cell.isascii():
        cell = "".join(TYPOGRAPHIC.get(character, character) for character in cell)
    return Kind.NUMBER if NUMBER.fullmatch(cell) or INFINITY.fullmatch(cell) else Kind.WORD
