"""Feature templates. Each looks at every different symbol once, not at every step."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from numbers import Integral
from operator import length_hint
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from seqppl.data._arguments import as_sequences
from seqppl.data._inputs import Inputs, beside, indicators
from seqppl.data._sequences import Sequences
from seqppl.data._values import to_codes
from seqppl.runtime._arguments import listing, whole_number, within_machine, within_memory

Slot = tuple[list[str], Int[np.ndarray, " N"]]
"""Names, and which of them each step has, or -1."""

_FLAGS: dict[str, Callable[[str], Any]] = {
    "title": str.istitle,
    "upper": str.isupper,
    "digit": re.compile(r"\d").search,
    "hyphen": re.compile("-").search,
}


@dataclass(frozen=True, eq=False)
class Template:
    """The function `maker` made it of `arguments`. It reads about `width` symbols a step."""

    slots: Callable[[Sequences], Iterable[Slot]]
    maker: str
    arguments: dict[str, Any]
    width: int = 1

    def __repr__(self) -> str:
        return f"{self.maker}({', '.join(f'{k}={x!r}' for k, x in self.arguments.items())})"


def extract(data: Any, *templates: Template) -> Sequences:
    """The data, with the features that `templates` find in its observations added to its inputs.

    >>> extract([["Big", "dog"]], offsets([0, 1])).inputs[0]
    [{'[0]=Big': 1.0, '[1]=dog': 1.0}, {'[0]=dog': 1.0, '[1]=</s>': 1.0}]
    """
    data = as_sequences(data)
    if not templates or not all(isinstance(template, Template) for template in templates):
        raise TypeError("Give one or more templates, as in extract(data, bias(), offsets([0])).")
    width = sum(template.width for template in templates)
    within_machine(f"{width:,} features a step", 4 * width * data.layout.size)
    found = [_features(*slot) for template in templates for slot in template.slots(data)]
    return data._with(_inputs=beside(found if data._inputs is None else [data._inputs, *found]))


def bias() -> Template:
    """The feature `bias`, at every step."""
    return Template(lambda data: [(["bias"], np.zeros(data.layout.size, int))], "bias", {})


def ends() -> Template:
    """The features `first` and `last`, at those steps of each sequence."""

    def slots(data: Sequences) -> list[Slot]:
        first = data.layout.step == 0
        return [(["first"], first - 1), (["last"], np.roll(first, -1) - 1)]

    return Template(slots, "ends", {})


def offsets(at: Any, column: Hashable = None, *, lower: bool = False, pad: bool = True) -> Template:
    """The symbol at each of the offsets `at`, as in `word[-1]=the`.

    `column` picks one of several observed channels. Outside its sequence a symbol reads `<s>` or
    `</s>` or, with `pad=False`, gives no feature. A missing symbol gives none.
    """
    return ngrams(1, at, column, lower=lower, pad=pad)


def ngrams(
    n: int, at: Any, column: Hashable = None, *, lower: bool = False, pad: bool = True
) -> Template:
    """The `n` symbols that start at each of the offsets `at`, as in `word[-1:1]=the dog`.

    The other arguments are those of `offsets`.
    """
    n, starts = whole_number("n", n), _numbers("at", at, -(2**31))
    within_memory(f"{n:,} symbols at each offset", 2**10 * n * len(starts))

    def slots(data: Sequences) -> Iterator[Slot]:
        words, codes = _symbols(data, column, lower)
        layout, text = data.layout, np.array([*words, "<s>", "</s>"], object)
        before, after = (len(words), len(words) + 1) if pad else (-1, -1)
        name = _prefix(column, ".") + "lower" if lower else _prefix(column)
        for start in starts:
            parts = [layout.shifted(codes, start + i, before, after) for i in range(n)]
            rows = np.flatnonzero(np.min(parts, axis=0) >= 0)
            keys = np.zeros(len(rows), int)
            for part in parts:
                keys = pd.factorize(keys * len(text) + part[rows])[0]
            examples = rows[np.unique(keys, return_index=True)[1]]
            label = f"{name}[{start}{f':{start + n}' * (n > 1)}]="
            grams = zip(*(text[part[examples]] for part in parts), strict=True)
            which = np.full(layout.size, -1)
            which[rows] = keys
            yield [label + " ".join(gram) for gram in grams], which

    arguments = {"n": n, "at": starts, "column": column, "lower": lower, "pad": pad}
    return Template(slots, "ngrams", arguments, n * len(starts))


def affixes(lengths: Any = (1, 2, 3), column: Hashable = None, *, lower: bool = True) -> Template:
    """A word's prefix and suffix of each length, as in `suffix3=ing`. A short word is its own."""
    sizes = _numbers("lengths", lengths, 1)

    def slots(data: Sequences) -> Iterator[Slot]:
        words, codes = _symbols(data, column, lower)
        name = _prefix(column, ".") + ("" if lower else "cased.")
        for n in sizes:
            yield [f"{name}prefix{n}={word[:n]}" for word in words], codes
            yield [f"{name}suffix{n}={word[-n:]}" for word in words], codes

    return Template(
        slots, "affixes", {"lengths": sizes, "column": column, "lower": lower}, 2 * len(sizes)
    )


def shape(column: Hashable = None, *, outline: bool = True) -> Template:
    """The flags `title`, `upper`, `digit` and `hyphen`, and an outline: `shape=Xx-d` for Mig-29."""

    def slots(data: Sequences) -> Iterator[Slot]:
        words, codes = _symbols(data, column, False)
        for name, holds in _FLAGS.items():
            flags = np.array([*(bool(holds(word)) for word in words), False])
            yield [_prefix(column, ".") + name], flags[codes] - 1
        if outline:
            yield [f"{_prefix(column, '.')}shape={_outline(word)}" for word in words], codes

    return Template(slots, "shape", {"column": column, "outline": outline}, len(_FLAGS) + 1)


def _outline(word: str) -> str:
    kinds = (
        "X" if c.isupper() else "x" if c.isalpha() else "d" if c.isdigit() else c for c in word
    )
    return re.sub(r"(.)\1+", r"\1", "".join(kinds))


def _features(names: list[str], which: Int[np.ndarray, " N"]) -> Inputs:
    present = which >= 0
    return indicators(names if present.any() else (), which[present], present)


def _prefix(column: Hashable, joint: str = "") -> str:
    return "" if column is None else f"{column}{joint}"


def _numbers(name: str, values: Any, least: int) -> list[int]:
    several = [values] if isinstance(values, Integral) else values
    if not isinstance(several, Iterable) or isinstance(several, str):
        raise TypeError(f"{name} must be a whole number or a list of them, got {values!r}.")
    within_memory(f"This list of {name}", 2**10 * length_hint(several))
    if not (numbers := [whole_number(name, value, least) for value in several]):
        raise ValueError(f"{name} is empty.")
    return list(dict.fromkeys(numbers))


def _symbols(data: Sequences, column: Hashable, lower: bool) -> tuple[list[str], np.ndarray]:
    """The different symbols of a channel as text, and each step's code."""
    names = data.channel_names()
    if column not in names and (column is not None or len(names) > 1):
        raise ValueError(f"column must name one of the channels, {listing(names)}, got {column!r}.")
    channel = 0 if column is None else names.index(column)
    codes, found = data.cached(("symbols", channel), lambda: to_codes(data.cells()[:, channel]))
    for number in [x for x in found if isinstance(x, float)][:1]:
        raise ValueError(
            f"Templates read symbols, and {names[channel]!r} holds {number}. "
            "Give measurements as inputs."
        )
    return [str(x).lower() if lower else str(x) for x in found], codes
