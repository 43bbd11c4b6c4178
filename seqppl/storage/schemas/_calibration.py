"""The schemas of a calibrated source, its repairs and its stream."""

from typing import Any

import numpy as np

from seqppl.calibration._features import num_features
from seqppl.parameters._given import require_shape
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema, require


def _check_calibrated(calibrated: Any) -> None:
    for repair in (calibrated._repair, calibrated._online):
        if repair.stacked is not None:
            require(repair.temperature is not None, "A stacked repair needs a temperature")
            same = len(repair.stacked.weights) == len(calibrated._states)
            require(same, "A repair needs weights for each state")


def _check_temperature(temperature: Any) -> None:
    require(0 < temperature.value < np.inf, "A temperature must be positive")
    if temperature.shares is not None:
        require_shape("transition", temperature.transition, (len(temperature.shares),) * 2)
        for chances in (temperature.shares, temperature.transition):
            sound = chances.min() > 0 and np.allclose(chances.sum(-1), 1)
            require(sound, "The labels' probabilities must sum to 1")


def _check_stacked(stacked: Any) -> None:
    states = len(stacked.support.starts)
    features = num_features(stacked.spans, stacked.looks_ahead)
    require_shape("weights", stacked.weights, (states, features))
    require_shape("moves", stacked.support.moves, (states, states))
    require(np.isfinite(stacked.weights), "A repair's weights must be finite")
    require(0 < stacked.churn < np.inf, "A repair's churn must be positive")
    whole_number("reach", stacked.reach, 0)
    for span in stacked.spans:
        whole_number("A span", span)


SCHEMAS = [
    Schema(
        "Calibrated",
        "calibration._calibrated",
        "source states=_states repair=_repair online=_online table=_table method=_method "
        "seen=_seen notes",
        check=_check_calibrated,
    ),
    Schema("Repair", "calibration._repair", "name temperature stacked"),
    Schema(
        "Temperature",
        "calibration._temperature",
        "value shares transition",
        check=_check_temperature,
    ),
    Schema(
        "Stacked",
        "calibration._stacking",
        "weights spans looks_ahead reach churn support",
        check=_check_stacked,
    ),
    Schema("Support", "calibration._coupling", "starts moves ends"),
    Schema("StepClassifier", "calibration._classifier", "estimator vocabulary"),
    Schema("RepairedStream", "calibration._stream", "source repair belief scores marginal"),
]
