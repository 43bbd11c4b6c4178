"""Check a model against its data, and judge labels and decisions against known labels."""

from seqppl.checks._calibration import calibration
from seqppl.checks._common_steps import common_steps
from seqppl.checks._comparison import compare
from seqppl.checks._dynamics import dwell_times, stationary
from seqppl.checks._effects import (
    emission_parameters,
    mean_stays,
    periodic_shares,
    stationary_shares,
    transitions,
)
from seqppl.checks._judging import judge, trade_off
from seqppl.checks._likelihood_ratio import LikelihoodRatio, likelihood_ratio
from seqppl.checks._metrics import accuracy, sequence_accuracy, span_scores, token_scores
from seqppl.checks._observations import emission_fit, residuals
from seqppl.checks._overcounting import Residuals
from seqppl.checks._predictive import predictive
from seqppl.checks._prevalence import prevalence
from seqppl.checks._report import Report
from seqppl.checks._states_used import states_used
from seqppl.checks.implied._curve import Curve
from seqppl.checks.implied._quantity import Quantity

__all__ = [
    "Curve",
    "LikelihoodRatio",
    "Quantity",
    "Report",
    "Residuals",
    "accuracy",
    "calibration",
    "common_steps",
    "compare",
    "dwell_times",
    "emission_fit",
    "emission_parameters",
    "judge",
    "likelihood_ratio",
    "mean_stays",
    "periodic_shares",
    "predictive",
    "prevalence",
    "residuals",
    "sequence_accuracy",
    "span_scores",
    "states_used",
    "stationary",
    "stationary_shares",
    "token_scores",
    "trade_off",
    "transitions",
]
