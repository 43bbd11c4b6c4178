"""Refuses token ids that lie outside a scorer's embedding. JAX would silently read another row."""

from functools import partial
from operator import itemgetter
from typing import Any

import equinox as eqx
import jax
import numpy as np
from jax.experimental import checkify
from jaxtyping import Array, Bool, Shaped

from seqppl.data._sequences import Sequences
from seqppl.parameters._network import Network
from seqppl.parameters._precision import as_working_dtype
from seqppl.runtime._compiled import compiled

_OUTSIDE = "it looks up the id {} in an embedding with the ids 0 to {}"


class _CheckedEmbedding(eqx.Module):
    """An embedding that checks its ids. JAX's own check lets a negative one wrap around."""

    embedding: eqx.nn.Embedding

    def __call__(self, x: Any, **options: Any) -> Array:
        last = len(self.embedding.weight) - 1
        checkify.check(((x >= 0) & (x <= last)).all(), _OUTSIDE.format("{}", last), x)
        return self.embedding(x, **options)

    def __getattr__(self, name: str) -> Any:
        return getattr(vars(self)["embedding"], name)


def require_known_ids(
    network: Network, inputs: Shaped[np.ndarray, "N *D"], data: Sequences
) -> None:
    """Runs the network, to see the ids as they reach an embedding anywhere within it."""
    if not len(inputs) or not (inputs % 1 == 0).all(0).any():
        return
    if inputs.dtype.kind in "iu":
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(inputs.dtype))
        for row, *_ in np.argwhere((inputs < limits.min) | (inputs > limits.max))[:1]:
            raise ValueError(
                f"The input {inputs[row].tolist()} at {data.locate(row)} is too large for a "
                f"scorer, which reads whole numbers as {limits.dtype}."
            )
    layout = data.layout
    lanes = layout.pack(inputs, inputs[0])  # Padding that repeats a real step adds no failure.
    errors = jax.device_get(
        _lookups(network, as_working_dtype(network.start), lanes, layout.steps.real)
    )
    flags = [x for x in jax.tree.leaves(errors) if x.dtype == bool]
    if not np.any(flags):
        return
    shape = layout.steps.real.shape
    cells: list[Any] = [np.broadcast_to(np.any(flags, 0).T, shape), *np.indices(shape)]
    failed, times, places = map(layout.unpack, cells)
    tables = ["in an embedding", *(f"array of shape {own}" for own in network.shapes)]
    for row in np.flatnonzero(failed & (layout.step == 0) if network.whole else failed).tolist():
        place = places[row] if network.whole else (places[row], times[row])
        text = jax.tree.map(itemgetter(place), errors).get().partition(" (`check`")[0].strip(". ")
        # A network may well look past the end of its sequence, and mask what it finds there.
        if not network.whole or any(table in text for table in tables):
            where = data.locate(row).partition(", step")[0] if network.whole else data.locate(row)
            raise ValueError(
                f"The scorer cannot read {where}: {text}. Give unknown tokens an id of their own."
            )


@partial(compiled, static_argnums=0)
def _lookups(
    network: Network, weight: Array, inputs: Shaped[Array, "T *D B"], real: Bool[Array, "T B"]
) -> Any:
    """The first error in each lane or, for a network of one step, in each lane and step."""

    def is_embedding(part: Any) -> bool:
        return type(part) is eqx.nn.Embedding

    probe = jax.tree.map(
        lambda part: _CheckedEmbedding(part) if is_embedding(part) else part,
        network.at(weight),
        is_leaf=is_embedding,
    )
    checked = checkify.checkify(lambda *x: probe(*x), checkify.user_checks | checkify.index_checks)
    if network.whole:
        return jax.vmap(checked, -1)(inputs, real)[0]
    return jax.vmap(jax.vmap(checked), -1)(inputs)[0]
