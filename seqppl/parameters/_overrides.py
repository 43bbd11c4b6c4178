"""A subclass that overrides a method must not inherit the shortcuts that bypass that method.

A Poisson has its own formula for `log_prob`, which never calls `distribution`, and an M-step that
is right only for that `log_prob`. Each is marked as a shortcut for what it bypasses, and gives way
to the base class's general method in a subclass that overrides it.
"""

import inspect
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])


def shortcut(*bypassed: str, called: str | None = None) -> Callable[[Method], Method]:
    """Mark a method that is right only while no subclass overrides one of `bypassed`."""

    def mark(method: Any) -> Any:
        name = called or method.__name__

        @wraps(method)
        def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
            owner = next(x for x in type(self).__mro__ if vars(x).get(name) is guarded)
            if not overrides(self.__class__, owner, bypassed):
                return method(self, *arguments, **options)
            return call_with_known(getattr(super(owner, self), name), *arguments, **options)

        return guarded

    return mark


def is_overridden(part: Any, *names: str) -> bool:
    """Whether a class from outside this package defines one of these methods of `part`."""
    return overrides(part.__class__, object, names)


@cache
def overrides(kind: type, owner: type, names: tuple[str, ...]) -> bool:
    """Whether a user's class between `kind` and `owner` defines one of these methods."""
    subclasses = kind.__mro__[: kind.__mro__.index(owner)]
    return any(callable(vars(x).get(name)) for x in subclasses if not is_ours(x) for name in names)


def is_ours(kind: type) -> bool:
    """Whether the class is one of this package's, and not one from an example in its docstrings."""
    module = str(kind.__module__)
    found = getattr(sys.modules.get(module), kind.__name__, None)
    return module.startswith("seqppl.") and found is kind


def call_with_known(method: Any, *arguments: Any, **options: Any) -> Any:
    """Call a bound method, without the optional keywords that it does not take."""
    return method(*arguments, **{k: x for k, x in options.items() if takes(method, k)})


@contextmanager
def noting_absent_inputs(part: Any, method: str, inputs: Any) -> Iterator[None]:
    """If a user's method stumbles over inputs that are None, say why they are."""
    try:
        yield
    except (TypeError, AttributeError, ValueError) as error:
        if inputs is None and "None" in str(error) and is_overridden(part, method):
            name = type(part).__name__
            error.add_note(f"{name}.{method} is given None for inputs, unless it has inputs=.")
        raise


def takes(method: Any, keyword: str) -> bool:
    return keyword in _keywords(method.__func__)


@cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)
