"""How a subclass of `Model` is set up, so that its `chain` or `potentials` is never bypassed."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

from seqppl.chain._chain import Chain
from seqppl.models import _function
from seqppl.models._states import given_value
from seqppl.runtime._arguments import listing

_FOLLOW_POTENTIALS = "step_log_probs", "batch_log_prob", "statistics", "m_step", "node_emission"
_FOLLOW_CHAIN = (
    *_FOLLOW_POTENTIALS,
    *("potentials", "batches", "batch_of_arrays", "folded", "penalised_values"),
    *("with_origins", "with_origins_for_fit", "observation_origin", "sized_for_fit"),
)


def set_up(kind: type, base: type) -> None:
    """An inherited method that stands in for one that `kind` overrides goes back to `base`'s."""
    if _owner(kind, "log_prob") is not base:
        raise TypeError(
            f"{kind.__name__} overrides log_prob, which no fitter would call. Override chain."
        )
    followers = {"potentials": _FOLLOW_POTENTIALS, "chain": _FOLLOW_CHAIN}
    if not kind.conditional:  # type: ignore[attr-defined]
        followers = {name: (*own, "simulate") for name, own in followers.items()}
    changed = [name for name in followers if _is_new(kind, name, base)]
    for name in changed:
        place = kind.__mro__.index(_owner(kind, name))
        for follower in followers[name]:
            if kind.__mro__.index(_owner(kind, follower)) > place:
                setattr(kind, follower, vars(base)[follower])
    if "chain" in changed:
        _adopt_chain(kind)


def packaged_parent(kind: type) -> type:
    """The nearest base that has no `chain` of a user's: `Model` itself, or one such as `HMM`."""
    return next(x for x in kind.__mro__ if getattr(x, "writes_chain", None) is False)


def initial_fields(kind: type, states: int, given: dict[str, Any]) -> dict[str, Any]:
    """What a dataclass's constructor would set, with each parameter checked against the states."""
    fields = {x.name: x for x in dataclasses.fields(kind) if x.init and x.name != "_states"}
    for name in given.keys() - fields.keys():
        raise TypeError(f"{kind.__name__} has no field {name!r}. It has {listing(fields)}.")
    found = {}
    for name, field in fields.items():
        value = given.get(name, field.default)
        if value is dataclasses.MISSING:
            if field.default_factory is dataclasses.MISSING:
                raise TypeError(f"{kind.__name__} needs a value for its field {name!r}.")
            value = field.default_factory()
        declared = field.metadata.get("parameter")
        found[name] = value if declared is None else given_value(name, value, declared, states)
    return found


def _owner(kind: type, name: str) -> type:
    return next(x for x in kind.__mro__ if name in vars(x))


def _is_new(kind: type, name: str, base: type) -> bool:
    """Whether the method comes from the class itself, or from a mixin that is not a model."""
    owner = _owner(kind, name)
    return owner is kind or not issubclass(owner, base)


def _adopt_chain(kind: Any) -> None:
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
            return _function.chain(self, observations, inputs, length)
        # A subclass has called this through super(), on arrays that are ready.
        size = _function.num_steps(observations, inputs, length)
        return own(self, observations, inputs, size if length is None else length)

    for name in ("__module__", "__qualname__", "__doc__"):
        setattr(chain, name, getattr(written, name))
    kind.chain, kind._own_chain, kind.writes_chain = chain, own, True
