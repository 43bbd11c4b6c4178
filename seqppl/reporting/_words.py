"""Lists of names, as a sentence gives them."""

from collections.abc import Iterable
from typing import Any

MOST_NAMES = 10


def in_words(names: Iterable[Any]) -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    names = list(names)
    words = [str(name) for name in names[:MOST_NAMES]]
    if len(names) > MOST_NAMES:
        words.append(f"{len(names) - MOST_NAMES:,} more")
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)


def quoted(names: Iterable[Any]) -> str:
    """For the names of columns, which may be any words."""
    return in_words(f"“{name}”" for name in names)
