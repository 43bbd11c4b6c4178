"""The schemas of what predicts from a fitted model."""

from typing import Any

import numpy as np

from seqppl.models._fitted import num_draws
from seqppl.parameters._given import require_shape
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema, require
from seqppl.storage.schemas._models import restored_draws


def _check_filter(stream: Any) -> None:
    """Its belief holds the log-probability of each draw and state."""
    whole_number("lag", stream.lag, 0)
    whole_number("steps", stream.steps, 0)
    if (belief := stream._belief) is not None:
        draws = num_draws(stream._draws)
        require_shape("The belief", belief, (draws, stream._model.num_chain_states()))
        total = np.logaddexp.reduce(belief, None)
        require(abs(total) < 1e-3, "A filter's probabilities must sum to 1")


def _check_classifier(classifier: Any) -> None:
    if hasattr(classifier, "class_prior_"):
        shares = classifier.class_prior_
        require_shape("class_prior_", shares, (len(classifier.fits_),))
        sound = shares.min() >= 0 and abs(shares.sum() - 1) < 1e-6
        require(sound, "The classes' probabilities must sum to 1")


SCHEMAS = [
    Schema("Fitted", "models._fitted", "model draws progress by_group expected", stacked="draws"),
    Schema(
        "Filter",
        "prediction._filter",
        "_model _draws lag steps log_likelihood _time _belief _back _earlier",
        defaults={"_time": None},
        stacked="_draws",
        make=restored_draws,
        check=_check_filter,
    ),
    Schema(
        "SequenceClassifier",
        "prediction._classifier",
        "model fitter options prior fits_ classes_ class_prior_",
        check=_check_classifier,
    ),
]
