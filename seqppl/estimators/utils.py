"""The helper that scripts for sklearn-crfsuite import."""

from collections.abc import Iterable
from typing import Any

__all__ = ["flatten"]


def flatten(y: Iterable[Iterable[Any]]) -> list[Any]:
    """The steps of all the sequences, end to end.

    >>> flatten([["B-X", "I-X"], [], ["O"]])
    ['B-X', 'I-X', 'O']
    """
    return [step for sequence in y for step in sequence]
