"""Checks and messages for plain arguments, shared by every layer."""

import inspect
import os
import warnings
from collections.abc import Iterable
from numbers import Integral, Real
from typing import Any

import numpy as np

from seqppl.runtime._machine import usable_bytes

MAX_ENTRIES = 2**30
"""The most numbers that one request may produce: 4 GB in float32."""

MACHINE_BYTES = usable_bytes()


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}.")
    if value < least:
        raise ValueError(f"{name} must be at least {least}, got {value}.")
    return int(value)


def non_negative(name: str, value: Any) -> float:
    if np.ndim(value) == 0 and hasattr(value, "item"):
        value = value.item()
    if not isinstance(value, Real):
        raise TypeError(f"{name} must be a number, got {value!r}.")
    if not 0 <= float(value) < np.inf:
        raise ValueError(f"{name} must be finite and not negative, got {value}.")
    return float(value)


def one_of(name: str, value: Any, choices: Iterable[Any]) -> None:
    if value not in tuple(choices):
        raise ValueError(f"{name} must be one of {listing(choices)}, got {value!r}.")


def within_memory(request: str, entries: int, limit: int = MAX_ENTRIES) -> None:
    """Whatever the limit, a request must fit into the memory that the process may use."""
    limit = min(limit, MACHINE_BYTES // 4 or limit)
    if entries > limit:
        raise ValueError(
            f"{request} would need {entries:,} numbers, and the limit is {limit:,}. "
            "Ask for less, or for fewer sequences at a time."
        )


def within_machine(request: str, entries: int) -> None:
    """For what grows with the data, of which a larger machine may take more."""
    within_memory(request, entries, max(MAX_ENTRIES, MACHINE_BYTES // 8))


def generator(seed: Any) -> np.random.Generator:
    return np.random.default_rng(whole_number("seed", seed, 0))


def plain(value: Any) -> Any:
    """A NumPy scalar as the Python value that it prints best as."""
    return value.item() if isinstance(value, np.number | np.bool_ | np.str_) else value


def listing(items: Iterable[Any], most: int = 12) -> str:
    shown = [repr(plain(item)) for item in items]
    return ", ".join(shown[:most]) + (f", ... ({len(shown)} in all)" if len(shown) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def as_html(markup: str) -> str:
    """A notebook would otherwise typeset a name between dollar signs."""
    return f'<div class="tex2jax_ignore mathjax_ignore">{markup}</div>'


def warn(message: str) -> None:
    """Warn at the line of the user's program that called into the package."""
    package = os.path.dirname(os.path.dirname(__file__)) + os.sep
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)
