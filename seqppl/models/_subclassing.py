"""The constructor's fields and the public `chain` of a subclass of `Model`."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from seqppl.chain._chain import Chain
from seqppl.models import _function
from seqppl.runtime._arguments import listing


def initial_fields(kind: type, given: dict[str, Any]) -> dict[str, Any]:
    """What a dataclass's constructor would set."""
    fields = {x.name: x for x in dataclasses.fields(kind) if x.init and x.name != "state_names"}
    for name in given.keys() - fields.keys():
        raise TypeError(f"{kind.__name__} has no field {name!r}. It has {listing(fields)}.")
    found = {name: given.get(name, field.default) for name, field in fields.items()}
    for name in (name for name, x in found.items() if x is dataclasses.MISSING):
        if (factory := fields[name].default_factory) is dataclasses.MISSING:
            raise TypeError(f"{kind.__name__} needs a value for its field {name!r}.")
        found[name] = factory()
    return found


def adopt_chain(kind: Any) -> None:
    """Wrap the class's `chain` in one with the signature and the checks of `Model.chain`."""
    written: Callable[..., Chain] = kind.chain
    signature = inspect.signature(written)
    takes_length = "length" in signature.parameters
    try:
        signature.bind(None, None, None, **({"length": None} if takes_length else {}))
    except TypeError:
        raise TypeError(
            f"{kind.__name__}.chain must take (self, observations, inputs), and may take length, "
            f"but takes {signature}."
        ) from None

    def own(self: Any, observations: Any, inputs: Any, length: Any) -> Chain:
        return written(self, observations, inputs, **({"length": length} if takes_length else {}))

    def chain(
        self: Any, observations: Any = None, inputs: Any = None, *, length: Any = None
    ) -> Any:
        if type(self)._own_chain is own:
            return _function.chain(self, observations, inputs, length, None)
        # A subclass has called this through super(), on arrays that are ready.
        size = _function.num_steps(observations, inputs, length)
        return own(self, observations, inputs, size if length is None else length)

    chain.__doc__ = written.__doc__
    kind.chain, kind._own_chain, kind.writes_chain = chain, own, True
