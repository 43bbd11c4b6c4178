"""What mistakes cost. Give one to `decide`, or call it on an action and the true path."""

from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._per_step import CostMatrix, Hamming
from seqppl.decisions._whole import WholeSequence

__all__ = ["ChangeTime", "CostMatrix", "Hamming", "WholeSequence"]
