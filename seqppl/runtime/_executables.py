"""A compiled program as bytes, and back."""

import io
import pickle
import re
import threading
from functools import cache
from typing import Any

import jax
import numpy as np
from jax.experimental.serialize_executable import deserialize_and_load, serialize
from jax.stages import Compiled, Lowered
from numpyro.distributions import Distribution

_this_thread = threading.local()


def built(lowered: Lowered) -> tuple[Compiled, bool]:
    """The program, and whether XLA compiled it now.

    One that came from JAX's own cache, which a user may have switched on, has lost its machine
    code, and would be dumped without it.
    """
    _this_thread.compiled_anew = True
    return lowered.compile(), _this_thread.compiled_anew


def _note_cache_hit(event: str, **details: Any) -> None:
    if event == "/jax/compilation_cache/cache_hits":
        _this_thread.compiled_anew = False


jax.monitoring.register_event_listener(_note_cache_hit)


def dumped(lowered: Lowered, program: Compiled, objects: list[Any]) -> bytes:
    """`objects` come with every call, as names of columns do, and are kept only by their places."""
    external_calls = " ".join(re.findall(r"custom_call @(\w+)", lowered.as_text()))
    if "callback" in external_calls:
        raise pickle.PicklingError("The program calls back into this process.")
    executable, arguments, result = serialize(program)
    places = {_identity(x): place for place, x in enumerate(objects)}
    names = sorted((x for x in places if type(x) is str), key=len, reverse=True)
    in_path = re.compile(rf"(?<![^.])({'|'.join(map(re.escape, names))})(?![^.])")

    class Pickler(pickle.Pickler):
        def persistent_id(self, x: Any) -> int | list | None:
            if isinstance(x, type) and issubclass(x, Distribution):
                raise pickle.PicklingError("Its fields have another order in each process.")
            if type(x) is str and x not in places and len(pieces := in_path.split(x)) > 1:
                return [places.get(piece, piece) for piece in pieces]  # As "emission.rain.mean".
            return None if x is None or isinstance(x, int) else places.get(_identity(x))

    file = io.BytesIO()
    Pickler(file).dump((executable, arguments, result, "lapack_" in external_calls))
    if _unpickled(file.getvalue(), objects)[2] != result:
        raise pickle.PicklingError("The result's structure would come back changed.")
    return file.getvalue()


def loaded(contents: bytes, objects: list[Any], device: Any) -> Compiled:
    executable, arguments, result, calls_lapack = _unpickled(contents, objects)
    if calls_lapack:
        _link_lapack()
    return deserialize_and_load(executable, arguments, result, device.client, [device])


@cache
def _link_lapack() -> None:
    """JAX does that only when it first lowers a call to LAPACK."""
    jax.jit(jax.lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))


def _unpickled(contents: bytes, objects: list[Any]) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, place: int | list) -> Any:
            if isinstance(place, list):
                return "".join(objects[x] if isinstance(x, int) else x for x in place)
            return objects[place]

    return Unpickler(io.BytesIO(contents)).load()


def _identity(x: Any) -> Any:
    return x if type(x) is str else id(x)
