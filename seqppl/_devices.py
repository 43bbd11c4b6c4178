"""Where the work runs."""

from contextlib import AbstractContextManager, nullcontext

import jax

_FEW_SCORES, _FEW_PARAMETERS = 2**16, 2**12


def on_cpu() -> bool:
    """Whether JAX computes on a CPU by default. It picks between forms that give one result."""
    device = jax.default_device.value or jax.default_backend()
    return getattr(device, "platform", device) == "cpu"


def suited_device(scores: int, parameters: int) -> AbstractContextManager:
    """Keep a small fit on the CPU, which ends a step sooner than a GPU can begin one.

    `scores` counts steps times states. A device that the user has chosen stays.
    """
    chosen = jax.default_device.value is not None or "cpu" not in (
        jax.config.values["jax_platforms"] or "cpu"
    )
    small = scores < _FEW_SCORES and parameters < _FEW_PARAMETERS
    if on_cpu() or chosen or not small:
        return nullcontext()
    return jax.default_device(jax.devices("cpu")[0])
