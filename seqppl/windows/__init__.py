"""Any scikit-learn classifier or regressor as a labeller of sequences, and what it should read."""

from seqppl.windows._recurrent import RecurrentSlidingWindow
from seqppl.windows._selection import Selection, select
from seqppl.windows._sliding import SlidingWindow

__all__ = ["RecurrentSlidingWindow", "Selection", "SlidingWindow", "select"]
