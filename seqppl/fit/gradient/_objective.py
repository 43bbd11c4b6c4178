"""Moved to `fit/_objective.py`."""

from seqppl.fit._lbfgs import Vector
from seqppl.fit._objective import Penalty, loss, penalty_of

__all__ = ["Penalty", "Vector", "loss", "penalty_of"]
