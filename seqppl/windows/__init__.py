"""Any scikit-learn classifier or regressor as a labeller of sequences."""

from seqppl.windows._recurrent import RecurrentSlidingWindow
from seqppl.windows._sliding import SlidingWindow

__all__ = ["RecurrentSlidingWindow", "SlidingWindow"]
