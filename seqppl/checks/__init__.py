"""Judge decisions and probabilities against known labels."""

from seqppl.checks._calibration import calibration
from seqppl.checks._judging import judge, trade_off
from seqppl.checks._report import Report

__all__ = ["Report", "calibration", "judge", "trade_off"]
