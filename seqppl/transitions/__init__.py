"""How a chain starts, and how it goes from one state to the next.

Give one of these parts to `HMM` as its `transition` or `initial`, or subclass `Transitions`.
"""

from seqppl.transitions._continuous import Continuous
from seqppl.transitions._durations import Durations
from seqppl.transitions._higher_order import HigherOrder
from seqppl.transitions._initial import Initial
from seqppl.transitions._matrix import Matrix
from seqppl.transitions._regression import Regression
from seqppl.transitions._sticky_hdp import StickyHDP
from seqppl.transitions._transitions import Transitions

__all__ = [
    "Continuous",
    "Durations",
    "HigherOrder",
    "Initial",
    "Matrix",
    "Regression",
    "StickyHDP",
    "Transitions",
]
