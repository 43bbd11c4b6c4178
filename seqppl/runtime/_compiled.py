"""`compiled`: `jax.jit`, with programs that later processes load without tracing or compiling."""

import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property, update_wrapper
from types import MethodType
from typing import Any, ClassVar, NamedTuple

import jax
import numpy as np
from jax.extend.core import get_opaque_trace_state
from jax.stages import Compiled, Lowered

from seqppl.runtime import _cache, _executables
from seqppl.runtime._devices import chosen_devices, is_brief, on_cpu
from seqppl.runtime._machine import require_unforked, return_freed_memory
from seqppl.runtime._program_key import NoKeyError, leaf_order, program_key
from seqppl.runtime._threads import settings

_ONE_CORE = {
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,  # Where the processor has such vectors.
}
# The newer emitters of JAX 0.10 take twice as long to compile. Later versions lack the option.
_QUICK_EMITTERS = {"xla_cpu_use_fusion_emitters": False} if jax.__version_info__ < (0, 11) else {}
_SOONER = _QUICK_EMITTERS | {"xla_backend_optimization_level": 1}
_SOONEST = _QUICK_EMITTERS | {
    "xla_backend_optimization_level": 0,
    "xla_disable_hlo_passes": "tree_reduction_rewriter",
}
_BRIEF_ON = ("cpu",)  # The platforms where that has been seen to pay.
_MODEST = 2**16  # With fewer numbers, what is slow to compile never repays a full optimisation.
_LARGE = 2**20  # Beside this many numbers, the compiler's 100 MB are worth returning.

with jax.core.eval_context():
    _NOT_TRACING = get_opaque_trace_state()


class Call(NamedTuple):
    """All that a program depends on. `kinds` has the shape, type and device of each leaf."""

    static: tuple[tuple[int, Any], ...]
    structure: Any
    kinds: tuple[Any, ...]
    settings: tuple[Any, ...]
    on_cpu: bool


class compiled:
    """`jax.jit` for a function whose data all arrive as arrays among its arguments.

    With `one_core`, XLA does not share a call out among the cores, as each of them has its own.
    A call with fewer numbers than `brief_below` is so brief that it gets the program which
    compiles soonest, and not the one which runs fastest. The bound is higher if the class of a part
    among the arguments says that it is `slow_to_compile`. With `sooner`, a modest call is only
    lightly optimised, which suits a program of many small loops, as random samplers are.

    A call goes to `jax.jit` itself where it is being traced, where it spans several devices, and
    where it involves the user's own code.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        static_argnums: int | tuple[int, ...] = (),
        donate_argnums: int | tuple[int, ...] = (),
        one_core: bool = False,
        brief_below: int = 0,
        sooner: bool = False,
    ) -> None:
        update_wrapper(self, function)
        self._function, self._one_core, self._brief_below = function, one_core, brief_below
        self._static = tuple(np.atleast_1d(static_argnums).tolist())
        self._donated = tuple(np.atleast_1d(donate_argnums).tolist())
        self._sooner, self._lock = sooner, threading.RLock()

    def __get__(self, owner: Any, kind: type | None = None) -> Any:
        return self if owner is None else MethodType(self, owner)

    def __reduce__(self) -> tuple:
        options = self._static, self._donated, self._one_core, self._brief_below, self._sooner
        return compiled, (self._function, *options)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if get_opaque_trace_state() != _NOT_TRACING or jax.config.jax_disable_jit:  # type: ignore[attr-defined]
            return self.jitted(*arguments, **keywords)
        static = tuple((i, x) for i, x in enumerate(arguments) if i in self._static)
        dynamic = [None if i in self._static else x for i, x in enumerate(arguments)]
        leaves, structure = jax.tree.flatten((dynamic, keywords))
        call = Call(static, structure, tuple(map(_kind_of, leaves)), settings(), on_cpu())
        programs = _programs()
        if (kept := programs.get((self, call))) is None:
            with self._lock:  # Threads that need one program wait for the first to make it.
                if (self, call) not in programs:
                    order = leaf_order(structure)
                    programs[self, call] = self._program(call, leaves, order), order
                kept = programs[self, call]
        program, order = kept
        if program is None:
            return self.jitted(*arguments, **keywords)
        return program(*map(leaves.__getitem__, order)).result

    @cached_property
    def jitted(self) -> Any:
        return self._jit(self._function, self._static, self._donated)

    def _jit(self, function: Callable[..., Any], static: Any, donated: Any, **more: Any) -> Any:
        options = _accepted(**(_ONE_CORE if self._one_core else {}), **more)
        return jax.jit(
            function, static_argnums=static, donate_argnums=donated, compiler_options=options
        )

    def _program(self, call: Call, leaves: list[Any], order: list[int]) -> Compiled | None:
        """From the disk, or compiled now and kept there. None leaves the call to `jax.jit`."""
        require_unforked()
        debugging = jax.debug_nans.value or jax.debug_infs.value
        if debugging or chosen_devices.value or None in call.kinds:
            return None
        committed = (device for *_, device in call.kinds if device)
        device = next(committed, None) or _default_device()
        size = sum(map(np.size, leaves))
        haste = self._haste(call, size) if device.platform in _BRIEF_ON else {}
        shared = call._replace(kinds=tuple(call.kinds[i] for i in order))
        try:
            identity = self._function, self._donated, self._one_core, tuple(haste.items()), shared
            key, objects = program_key(identity, device)
        except (NoKeyError, RecursionError, OSError):
            return None
        place = _cache.folder()
        if place and (kept := _cache.read(place, key)):
            with suppress(Exception):  # Whatever is wrong with it, compiling is the remedy.
                return _executables.loaded(kept, objects, device)
        with is_brief(haste in (_SOONER, _SOONEST)):
            lowered = self._lowered(call, leaves, order, haste)
        if size > _LARGE:
            return_freed_memory()
        program, is_new = _executables.built(lowered)
        if size > _LARGE:
            return_freed_memory()
        if place and is_new:
            with suppress(Exception):  # Each device and callback refuses in its own way.
                _cache.write(place, key, _executables.dumped(lowered, program, objects))
        return program

    def _haste(self, call: Call, size: int) -> dict[str, Any]:
        """The options that trade a program's speed for that of compiling it."""
        if self._sooner and size < _MODEST:
            return _SOONER
        if not is_slow_to_compile(call.structure):
            return _SOONEST if size < self._brief_below else {}
        if size < 8 * self._brief_below:
            return _SOONEST
        return _SOONER if size < _MODEST and self._brief_below else _QUICK_EMITTERS

    def _lowered(self, call: Call, leaves: list[Any], order: list[int], options: dict) -> Lowered:
        """As a function of the leaves in `order`, which holds no names of columns or states."""

        def of_leaves(*ordered: Any) -> Any:
            dynamic, keywords = call.structure.unflatten(ordered[i] for i in np.argsort(order))
            static = dict(call.static)
            arguments = (static.get(i, x) for i, x in enumerate(dynamic))
            return _Nameless(self._function(*arguments, **keywords))

        of_leaves.__name__ = getattr(self._function, "__name__", "program")
        arguments = call.structure.children()[0].children()
        owners = [i for i, each in enumerate(arguments) for _ in range(each.num_leaves)]
        donated = [leaf for leaf, i in enumerate(owners) if i in self._donated]
        return self._jit(of_leaves, (), donated, **options).lower(*(leaves[i] for i in order))


@jax.tree_util.register_pytree_node_class
class _Nameless:
    """A result whose keys JAX cannot write into the program, as they may name columns."""

    def __init__(self, result: Any) -> None:
        self.result = result

    def tree_flatten(self) -> tuple[list[Any], Any]:
        return jax.tree.flatten(self.result)

    @classmethod
    def tree_unflatten(cls, structure: Any, leaves: Any) -> "_Nameless":
        return cls(structure.unflatten(leaves))


def is_slow_to_compile(structure: Any) -> bool:
    """Whether the class of any part in a pytree's structure says so."""
    kind = (structure.node_data() or [None])[0]
    own = getattr(kind, "slow_to_compile", False)
    return own or any(map(is_slow_to_compile, structure.children()))


def _kind_of(leaf: Any) -> tuple | None:
    """Its shape, type and weakness, and any device that it is bound to. None if that is not all."""
    if type(leaf) is np.ndarray or isinstance(leaf, np.generic):
        return leaf.shape, jax.dtypes.canonicalize_dtype(leaf.dtype), False, None
    if type(leaf) in (bool, int, float):
        return (), type(leaf), True, None
    if isinstance(leaf, jax.core.Tracer) or not isinstance(leaf, jax.Array):
        return None
    if hasattr(leaf.sharding, "mesh"):
        return None
    if jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.extended):  # A random key.
        return leaf.shape, str(leaf.dtype), False, leaf.device if leaf.committed else None
    return leaf.shape, leaf.dtype, leaf.weak_type, leaf.device if leaf.committed else None


def _default_device() -> Any:
    chosen = jax.default_device.value
    return chosen if isinstance(chosen, jax.Device) else jax.local_devices(backend=chosen)[0]


@jax.tree_util.register_static
class _Programs:
    """The loaded programs. Only JAX's own cache holds them, so `jax.clear_caches` frees them."""

    latest: ClassVar[Callable[[], "_Programs | None"]] = staticmethod(lambda: None)

    def __init__(self) -> None:
        self.by_call: dict[tuple[compiled, Call], Any] = {}


def _programs() -> dict[tuple[compiled, Call], Any]:
    if (programs := _Programs.latest()) is None:
        programs = jax.eval_shape(_Programs)
        _Programs.latest = weakref.ref(programs)
    return programs.by_call


@cache
def _accepted(**options: Any) -> dict[str, Any] | None:
    """XLA does not promise to keep an option, and these only add speed."""
    if options:
        with suppress(jax.errors.JaxRuntimeError):
            jax.jit(lambda: None, compiler_options=options).lower().compile()
            return options
    return None
