"""Numbers as a file spells them.

A column of any length has few shapes, such as `-9,999.99` for `-1,234.56`. So the rules are
applied to each shape once, and Arrow converts the cells.
"""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Int, Real

from seqppl.data.tables._arrays import (
    Bytes,
    Cells,
    Mask,
    Starts,
    converted,
    encoded,
    ends,
    holds,
    is_among,
    is_filled,
    is_shorter,
    nulled,
    rewritten,
    sample,
    where,
)
from seqppl.data.tables._cells import (
    CURRENCY,
    GROUPERS,
    INFINITY,
    MISSING_NUMBERS,
    NUMBER,
    TYPOGRAPHIC,
)
from seqppl.data.tables._spelling import Spelling

_DECIMAL_COMMA = re.compile(r"[+-]?[\d.]+,(\d\d?|\d{4,})")
_PLAIN = re.compile(r"-?[09]+([.,][09]+)?([eE][-+]?[09]+)?")
_SWAPPED_MARKS = bytes.maketrans(b".,", b",.")
_EXACT_DIGITS = 15  # A float keeps any whole number of this length.
_SIGNS = {"": False, "+": False, "-": True, "\N{EN DASH}": True, "()": True}
Cite = Callable[[int], str]
"""Quotes a cell by its place, with its column and row."""


class Numbers(NamedTuple):
    """`values` are NaN where a cell is missing, or is one of the `words`.

    `are_codes` says that numbers would lose something, as they would of `007`.
    """

    values: Real[np.ndarray, " N"]
    words: Mask
    are_codes: bool


class _Shape(NamedTuple):
    """The parts of a number, and the decimal `marks` with which its digits can be read."""

    before: str = ""
    digits: str = ""
    after: str = ""
    unit: str = ""
    is_negative: bool = False
    marks: str = ""

    @classmethod
    def of(cls, text: str) -> "_Shape":
        if INFINITY.fullmatch(text):
            return cls(digits=text, marks=".,")
        if not (parts := NUMBER.fullmatch(text)):
            return cls()
        before, digits, after = parts["before"], parts["digits"], parts["after"]
        units = [unit.strip() for unit in (parts["currency"], parts["unit"]) if unit]
        signs = re.sub("[^-+()\N{EN DASH}]", "", before + after)
        if signs not in _SIGNS or len(units) > 1:
            return cls()
        marks = "".join(mark for mark in ".," if _DIGITS[mark].fullmatch(digits))
        return cls(before, digits, after, "".join(units), _SIGNS[signs], marks)


class Numerals(NamedTuple):
    """What a file shows of its locale: its separator, and whether it has decimal `commas`."""

    spelling: Spelling
    separator: str = ","
    commas: bool = False

    @classmethod
    def of(cls, cells: Iterable[str], separator: str, spelling: Spelling) -> "Numerals":
        return cls(spelling, separator, any(map(_DECIMAL_COMMA.fullmatch, cells)))

    def read(self, cells: Cells, cite: Cite) -> Numbers:
        """A column has one decimal mark, and at most one unit."""
        if (values := self._plain(cells)) is not None:
            return Numbers(values, np.zeros(len(cells), bool), False)
        return self._by_shapes(cells, cite)

    def _plain(self, cells: Cells) -> Real[np.ndarray, " N"] | None:
        """What `_by_shapes` would give, if no cell needs a rule. Arrow refuses any that does."""
        texts, _ = _shapes(sample(cells))
        missing = [text for text in texts if text.lower() in MISSING_NUMBERS]
        if not all(_PLAIN.fullmatch(text) for text in texts if text not in missing):
            return None
        settled = {_Shape.of(text).marks for text in texts} & {".", ","}
        if len(settled) > 1 or (not settled and holds(cells, b".,xX")):
            return None  # Arrow would take 0x1F for a whole number.
        nulls = is_among(cells, ["", *missing]) if any(missing) else ~is_filled(cells)
        if (self.spelling.decimal or "".join(settled)) == ",":
            cells = rewritten(cells, lambda x, _: x.tobytes().translate(_SWAPPED_MARKS))
        if not settled and where(cells, _is_padded).any():
            return None
        try:
            kind = pa.float64() if settled else pa.int64()
            values = converted(nulled(cells, nulls), kind)
        except pa.ArrowInvalid:
            return None
        is_exact = np.isfinite(values) if settled else is_shorter(cells, _EXACT_DIGITS + 1)
        return values if (is_exact | nulls).all() else None

    def _by_shapes(self, cells: Cells, cite: Cite) -> Numbers:
        texts, codes = _shapes(cells)
        if typographic := TYPOGRAPHIC.keys() & set("".join(texts)):
            for character in typographic:
                cells = pc.replace_substring(cells, character, TYPOGRAPHIC[character])
            texts, codes = _shapes(cells)
        shapes = [_Shape.of(text) for text in texts]
        is_number = np.array([bool(shape.marks) for shape in shapes], bool)
        is_missing = np.array([text.lower() in MISSING_NUMBERS for text in texts], bool)
        mark = self.spelling.decimal or self._mark(shapes, codes, cite)
        for place in _first(codes, [x.marks and mark not in x.marks for x in shapes]):
            raise ValueError(
                f"{cite(place)}, is not a number with the decimal mark {mark!r}. Use one mark in "
                "the whole column."
            )
        numbers = [shape for shape in shapes if shape.marks]
        values = _converted(nulled(cells, ~is_number[codes]), shapes, codes, mark)
        _require_one_unit(shapes, codes, values, cite)
        is_whole = all(text.isdigit() for text in np.array(texts, object)[is_number])
        is_padded = any(re.match(r"0\d", shape.digits) for shape in numbers)
        is_rounded = values.dtype.kind == "f" and any(
            len(x.digits) > _EXACT_DIGITS for x in numbers
        )
        words = ~(is_number | is_missing)[codes]
        return Numbers(values, words, is_whole and (is_padded or is_rounded))

    def _mark(self, shapes: list[_Shape], codes: np.ndarray, cite: Cite) -> str:
        """The decimal mark that most of the numbers settle."""
        settled = {x.marks for x in shapes} & {".", ","}
        if len(settled) == 1:
            return settled.pop()
        if settled:
            points, commas = (np.array([x.marks == mark for x in shapes])[codes] for mark in ".,")
            return "." if points.sum() >= commas.sum() else ","
        # 1.234 is taken at face value, unless something points to a locale that groups with points.
        has_whole = any(x.marks and x.digits.isdigit() for x in shapes)
        is_foreign = self.commas or self.separator == ";" or (self.separator in "\t|" and has_whole)
        doubtful = [
            x.marks and ("," in x.digits or (is_foreign and "." in x.digits)) for x in shapes
        ]
        for place in _first(codes, doubtful):
            point, comma = (self.spelling.option("decimal", mark) for mark in ".,")
            raise ValueError(
                f"The number {cite(place)}, is ambiguous: its mark may be for decimals or "
                f"thousands. Give the decimal mark: {point} or {comma}"
            )
        return "."


def _digits(mark: str) -> re.Pattern:
    """A number groups its thousands in one way, which may be India's."""
    other = "." if mark == "," else ","
    groups = [rf"[1-9][0-9]{{0,2}}(?:[{x}][0-9]{{3}})+" for x in (other, GROUPERS)]
    groups += [r"[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"] * (mark == ".")
    digits = rf"(?:[0-9]+|{'|'.join(groups)})(?:[{mark}][0-9]*)?|[{mark}][0-9]+"
    return re.compile(rf"(?:{digits})(?:[eE][+-]?[0-9]+)?")


_DIGITS = {mark: _digits(mark) for mark in ".,"}


def _shapes(cells: Cells) -> tuple[list[str], Int[np.ndarray, " N"]]:
    """The different shapes, and each cell's."""
    different, codes = encoded(rewritten(cells, _as_nines))
    return different.to_pylist(), codes


def _as_nines(characters: Bytes, starts: Starts) -> Bytes:
    """Every digit becomes 9, but for a leading zero."""
    digits = characters - np.uint8(ord("0"))
    is_digit = digits < 10
    follows_digit = np.append(False, is_digit)
    follows_digit[starts] = False
    is_replaced = is_digit & (follows_digit[:-1] | (digits > 0))
    return characters + (9 - digits) * is_replaced


def _is_padded(characters: Bytes, starts: Starts) -> Mask:
    return (ends(characters, starts)[0] == ord("0")) & (np.diff(starts) > 1)


def _first(codes: Int[np.ndarray, " N"], chosen: list) -> Int[np.ndarray, " M"]:
    """The place of the first cell that has one of the chosen shapes, if any has."""
    if not any(chosen):
        return np.zeros(0, int)
    return np.flatnonzero(np.array(list(map(bool, chosen)))[codes])[:1]


def _converted(
    cells: Cells, shapes: list[_Shape], codes: np.ndarray, mark: str
) -> Real[np.ndarray, " N"]:
    """Whole numbers if all are written so and none is missing."""
    numbers = [shape for shape in shapes if shape.marks]
    has_affixes = any(x.before not in ("", "-") or x.after for x in numbers)
    if has_affixes:  # These hold the signs, which are put back below.
        befores, afters = {x.before for x in numbers}, {x.after for x in numbers}
        cells = pc.replace_substring_regex(cells, f"{_any_of(afters)}$", "", max_replacements=1)
        cells = pc.replace_substring_regex(cells, f"^{_any_of(befores)}", "", max_replacements=1)
    used = set("".join(shape.digits for shape in numbers))
    groupers = set(".," + GROUPERS) - {mark}
    for character in used & groupers:
        cells = pc.replace_substring(cells, character, "")
    if mark == "," and mark in used:
        cells = pc.replace_substring(cells, ",", ".")
    found = None
    if used <= groupers | {"0", "9"} and not cells.null_count:
        with suppress(pa.ArrowInvalid):  # They may be too large.
            found = converted(cells, pa.int64())
    if found is None:
        found = converted(cells, pa.float64())
    if has_affixes:
        found[np.array([shape.is_negative for shape in shapes])[codes]] *= -1
    return found


def _any_of(affixes: set[str]) -> str:
    """A pattern that takes the longest of them."""
    quoted = [rf"\Q{affix}\E" for affix in sorted(affixes, key=len, reverse=True)]
    return f"(?:{'|'.join(quoted)})"


def _require_one_unit(
    shapes: list[_Shape], codes: np.ndarray, values: np.ndarray, cite: Cite
) -> None:
    """Zero needs no unit. Nor does an amount of money, whose sign often heads a column only."""
    units = list(dict.fromkeys(shape.unit for shape in shapes if shape.unit))
    if not units:
        return
    allowed = {units[0], ""} if re.fullmatch(CURRENCY, units[0]) else {units[0]}
    differs = np.array([bool(x.marks) and x.unit not in allowed for x in shapes])[codes]
    for place in np.flatnonzero(differs & (values != 0))[:1]:
        (first,) = _first(codes, [shape.unit == units[0] for shape in shapes])
        raise ValueError(
            f"{cite(place)}, is not in the unit of {cite(first)}, so the column is ambiguous. "
            "Write all its numbers in one unit or currency."
        )
