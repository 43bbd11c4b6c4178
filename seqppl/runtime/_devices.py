"""Where and how the work runs."""

from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import jax
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from seqppl.runtime._arguments import one_of

_FEW_SCORES, _FEW_PARAMETERS = 2**16, 2**12

# Compiled code is kept apart by the values of these. Each thread has its own.
time_scan = jax.make_user_context("auto")
chosen_devices = jax.make_user_context(())
is_brief = jax.make_user_context(False)  # Whether compiling far outlasts running.
fast_path_only = jax.make_user_context(False)  # If set, rare cases go uncompiled, and give NaN.


@contextmanager
def execution(*, scan: str | None = None, devices: Iterable[Any] | None = None) -> Iterator[None]:
    """Within the block, say how the work runs. Only rounding and random draws change.

    `scan` is "blocked" to run blocks of time side by side, "sequential" for one step after another,
    or "auto", the default, to choose by shape and device. "parallel" takes the fewest steps in a
    row, at the cost of more arithmetic, and is meant for a GPU.

    With `devices`, sequences are sharded over those JAX devices, and NUTS gives each a chain. If
    they belong to several processes, every process makes the same call to a fitter, with its own
    share of the data.

    >>> import seqppl as sp
    >>> with execution(scan="blocked", devices=jax.devices()):
    ...     fit = sp.fit_em(sp.HMM(2, sp.emissions.Poisson()), sp.datasets.earthquakes()["count"])
    >>> round(fit.log_likelihood, 2)
    -341.88
    """
    scan = time_scan.value if scan is None else scan
    one_of("scan", scan, ("auto", "blocked", "parallel", "sequential"))
    with (
        time_scan(scan),
        chosen_devices(chosen_devices.value if devices is None else _checked(devices)),
    ):
        yield


def _checked(devices: Any) -> tuple[Any, ...]:
    found = tuple(devices) if isinstance(devices, Iterable) else (devices,)
    if not all(isinstance(device, jax.Device) for device in found):
        raise TypeError(f"devices must be a list such as jax.devices(), got {devices!r:.60}.")
    if not found or len(set(found)) < len(found) or len({x.platform for x in found}) > 1:
        raise ValueError(f"devices must be one or more different ones of a kind, got {found}.")
    if {x.process_index for x in found} not in (
        {jax.process_index()},
        set(range(jax.process_count())),
    ):
        raise ValueError("devices must belong to this process alone, or to all the processes.")
    return found


def own_devices() -> tuple[Any, ...]:
    """The chosen devices that belong to this process."""
    return tuple(x for x in chosen_devices.value if x.process_index == jax.process_index())


def several_processes() -> bool:
    return len(own_devices()) < len(chosen_devices.value)


def over_lanes(devices: tuple[Any, ...], ndim: int) -> NamedSharding | None:
    """Split an array's last axis over the devices, if there are any."""
    if not devices:
        return None
    mesh = Mesh(devices, ("lanes",), axis_types=(AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec(*[None] * (ndim - 1), "lanes"))


def on_cpu() -> bool:
    """Whether JAX computes on a CPU by default. It picks between forms that give one result."""
    device = next(iter(chosen_devices.value), jax.default_device.value) or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def suited_device(scores: int, parameters: int) -> AbstractContextManager:
    """Keep a small fit on the CPU, which ends a step sooner than a GPU can begin one.

    `scores` counts steps times states. A device that the user has chosen stays.
    """
    chosen = jax.default_device.value is not None or "cpu" not in (
        jax.config.values["jax_platforms"] or "cpu"
    )
    small = scores < _FEW_SCORES and parameters < _FEW_PARAMETERS
    if on_cpu() or chosen or chosen_devices.value or not small:
        return nullcontext()
    return jax.default_device(jax.local_devices(backend="cpu")[0])
