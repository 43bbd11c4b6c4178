"""Judge labels, decisions and probabilities against known labels."""

from seqppl.checks._calibration import calibration
from seqppl.checks._judging import judge, trade_off
from seqppl.checks._metrics import accuracy, sequence_accuracy, span_scores, token_scores
from seqppl.checks._report import Report

__all__ = [
    "Report",
    "accuracy",
    "calibration",
    "judge",
    "sequence_accuracy",
    "span_scores",
    "token_scores",
    "trade_off",
]
