"""What mistakes cost. Give one to `decide`, or call it on an action and the true path."""

from seqppl.decisions._blend import Blend
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._custom import Custom
from seqppl.decisions._events import Events
from seqppl.decisions._f_score import FScore
from seqppl.decisions._hyphenation import Hyphenation
from seqppl.decisions._pairwise import Pairwise
from seqppl.decisions._per_step import CostMatrix, Hamming
from seqppl.decisions._whole import WholeSequence

__all__ = [
    "Blend",
    "ChangeTime",
    "CostMatrix",
    "Custom",
    "Events",
    "FScore",
    "Hamming",
    "Hyphenation",
    "Pairwise",
    "WholeSequence",
]
