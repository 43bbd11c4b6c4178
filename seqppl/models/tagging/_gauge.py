"""The gauge: the changes to `initial`, `transition` and `final` that change no probability.

An input far from 0 calls for a large intercept, and an L2 penalty is least when that intercept is
spread along these directions. Only the penalty curves them, so an optimiser would mistake their
gentle slope for an optimum. A fit therefore takes longer steps along them.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.linalg import orth

from seqppl.parameters._declaration import Values

CHAIN_PATHS = ("initial", "transition", "final")
MAX_GAUGE_STATES = 128  # The basis takes K³ numbers.

Allowed = tuple[Bool[Any, " K"], Bool[Any, "K K"], Bool[Any, " K"]]
"""The states that may come first, the transitions that may occur, and those that may come last."""


class Gauge(NamedTuple):
    """`basis` has orthonormal columns over the three paths. A step of 1 along one moves `unit`."""

    basis: dict[str, Float[Any, "entries n"]]
    unit: Float[Any, ""]

    def apply(self, values: Values, sign: int) -> Values:
        """Shrinks the component along the basis by `unit` or, with a `sign` of -1, restores it."""
        batch_shape = values["initial"].shape[:-1]
        flat = {path: values[path].reshape(*batch_shape, -1, 1) for path in CHAIN_PATHS}
        along = sum((flat[path] * self.basis[path]).sum(-2, keepdims=True) for path in CHAIN_PATHS)
        along = along * (self.unit**-sign - 1)
        return {
            path: values[path] + (along * self.basis[path]).sum(-1).reshape(values[path].shape)
            for path in CHAIN_PATHS
        }


def gauge_of(allowed: Allowed, unit: float, locally_normalised: bool) -> Gauge:
    """There is one direction for each state, and one that adds a constant to each of the paths.

    A CRF may move some of a state's score from entering it to leaving it. An MEMM may add a
    constant to all the transitions out of a state.
    """
    eye = np.eye(len(allowed[0]))
    out, into = eye.repeat(len(eye), 0), np.tile(eye, (len(eye), 1))
    by_state = np.vstack([0 * eye, out, 0 * eye] if locally_normalised else [-eye, out - into, eye])
    sizes, mask = [x.size for x in allowed], np.concatenate(allowed, None)[:, None]
    directions = np.hstack([by_state, np.eye(3).repeat(sizes, 0)])
    parts = np.split(orth(directions * mask) * mask, np.cumsum(sizes)[:-1])
    return Gauge(dict(zip(CHAIN_PATHS, parts, strict=True)), np.array(unit))
