"""The changes to a tagger's `initial`, `transition` and `final` that change no probability.

Under a penalty, the large intercept of a shifted input is best spread along these directions. Only
the penalty curves them, so an optimiser would take their gentle slope for an optimum. A fit
therefore measures them in larger units.
"""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import orth

from seqppl.parameters._declaration import Values

CHAIN = ("initial", "transition", "final")
MOST_STATES = 128  # The basis takes K³ numbers.


class Gauge(NamedTuple):
    """`basis` has orthonormal columns over the three paths. A step along it is `unit` long."""

    basis: dict[str, Float[Any, "entries n"]]
    unit: Float[Any, ""]

    def shifted(self, values: Values, sign: int) -> Values:
        """A fit's values from the user's or, with -1, back. They may be traced, or be draws."""
        lead = values["initial"].shape[:-1]
        flat = {path: values[path].reshape(*lead, -1, 1) for path in CHAIN}
        along = sum((flat[path] * self.basis[path]).sum(-2, keepdims=True) for path in CHAIN)
        along = along * (self.unit**-sign - 1)
        return {
            path: values[path] + (along * self.basis[path]).sum(-1).reshape(values[path].shape)
            for path in CHAIN
        }


def gauge_of(legal: tuple[np.ndarray, ...], unit: float, local: bool) -> Gauge:
    """A CRF may move a state's score from entering it to leaving it. With `local` normalising,
    an MEMM may add to all the moves out of a state. Either may add a constant to a whole path."""
    eye = np.eye(len(legal[0]))
    out, into = eye.repeat(len(eye), 0), np.tile(eye, (len(eye), 1))
    by_state = np.vstack([0 * eye, out, 0 * eye] if local else [-eye, out - into, eye])
    sizes = [mask.size for mask in legal]
    directions = np.hstack([by_state, np.eye(3).repeat(sizes, 0)])
    basis = orth(directions * np.concatenate(legal, None)[:, None])
    parts = np.split(basis * np.concatenate(legal, None)[:, None], np.cumsum(sizes)[:-1])
    return Gauge(dict(zip(CHAIN, parts, strict=True)), np.array(unit))
