"""A subclass that overrides a method must not inherit the shortcuts that bypass that method.

A Poisson has its own formula for `log_prob`, which never calls `distribution`, and an M-step that
is right only for that `log_prob`. Each is marked as a shortcut for what it bypasses, and gives way
to the base class's general method in a subclass that overrides it.
"""

import inspect
import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar

Method = TypeVar("Method", bound=Callable[..., Any])


def shortcut(*bypassed: str) -> Callable[[Method], Method]:
    """Mark a method that is right only while no subclass overrides one of `bypassed`."""

    def mark(method: Any) -> Any:
        name = method.__name__

        @wraps(method)
        def guarded(self: Any, *arguments: Any, **options: Any) -> Any:
            owner = next(x for x in type(self).__mro__ if vars(x).get(name) is guarded)
            if not _overrides(type(self), owner, bypassed):
                return method(self, *arguments, **options)
            return call_with_known(getattr(super(owner, self), name), *arguments, **options)

        return guarded

    return mark


def is_overridden(part: Any, *names: str) -> bool:
    """Whether a class from outside this package defines one of these methods of `part`."""
    return _overrides(type(part), object, names)


def handles_missing(part: Any) -> bool:
    return _holds_of_log_prob(part, "handles_missing")


def takes_many_steps(part: Any) -> bool:
    return _holds_of_log_prob(part, "takes_many_steps")


def _holds_of_log_prob(part: Any, flag: str) -> bool:
    """What a class says of its own `log_prob` does not hold of a subclass's."""
    owner = next(x for x in type(part).__mro__ if flag in vars(x))
    return not _overrides(type(part), owner, ("log_prob",)) and bool(getattr(part, flag))


def call_with_known(method: Any, *arguments: Any, **options: Any) -> Any:
    """Call a bound method, without the optional keywords that it does not take."""
    return method(*arguments, **{k: x for k, x in options.items() if takes(method, k)})


def takes(method: Any, keyword: str) -> bool:
    return keyword in _keywords(method.__func__)


@cache
def _keywords(function: Callable[..., Any]) -> frozenset[str]:
    return frozenset(inspect.signature(function).parameters)


@cache
def _overrides(kind: type, owner: type, names: tuple[str, ...]) -> bool:
    """Whether a user's class between `kind` and `owner` defines one of these methods."""
    subclasses = kind.__mro__[: kind.__mro__.index(owner)]
    return any(callable(vars(x).get(name)) for x in subclasses if not _is_ours(x) for name in names)


def _is_ours(kind: type) -> bool:
    module = sys.modules.get(kind.__module__)
    return kind.__module__.startswith("seqppl.") and getattr(module, kind.__name__, None) is kind
