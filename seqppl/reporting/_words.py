"""Lists of names, as a sentence gives them."""

from collections.abc import Iterable
from typing import Any

_MOST_NAMES = 10


def in_words(names: Iterable[Any]) -> str:
    """Such as "a, b and c", or "a, b and 7 more"."""
    names = list(names)
    words = [str(name) for name in names[:_MOST_NAMES]]
    if len(names) > _MOST_NAMES:
        words.append(f"{len(names) - _MOST_NAMES:,} more")
    return " and ".join([", ".join(words[:-1]), words[-1]]) if len(words) > 1 else "".join(words)
