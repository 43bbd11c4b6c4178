"""The schemas of what predicts from a fitted model."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqppl.models._fitted import Fitted
from seqppl.models._stream import ModelStream, Stream, compiled_draws
from seqppl.parameters._given import require_shape
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import uncentred
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Keys, Schema, require


def check_belief(stream: Any, belief: Any, shape: Callable[[int, int], tuple[int, ...]]) -> None:
    """A belief holds log-probabilities, and `shape` lays out its states and draws."""
    require(isinstance(stream, Stream), "A filter or an alarm needs its source's stream")
    if belief is not None:
        require_shape("The belief", belief, shape(*stream.shape))
        total = np.logaddexp.reduce(belief, None)
        require(abs(total) < 1e-3, "A filter's probabilities must sum to 1")


def _check_filter(stream: Any) -> None:
    whole_number("lag", stream.lag, 0)
    whole_number("steps", stream.steps, 0)
    check_belief(stream._stream, stream._belief, lambda states, draws: (draws, states))


def _filter_with_stream(keys: Keys) -> Keys:
    """Up to format 4 a filter held the stream's parts, with draws measured from the origins."""
    if "_draws" not in keys:
        return keys
    keys = dict(keys)
    model, values = keys.pop("_model"), values_of(keys.pop("_draws"))
    source = Fitted(model, with_values(model, uncentred(model, values)))
    memory = {"time": keys.pop("_time", None), "earlier": keys.pop("_earlier")}
    source = Fitted(model) if source.count == 1 else source
    return keys | {"_stream": ModelStream.of(source, steps=keys["steps"], **memory)}


def _check_classifier(classifier: Any) -> None:
    if hasattr(classifier, "class_prior_"):
        shares = classifier.class_prior_
        require_shape("class_prior_", shares, (len(classifier.fits_),))
        sound = shares.min() >= 0 and abs(shares.sum() - 1) < 1e-6
        require(sound, "The classes' probabilities must sum to 1")


SCHEMAS = [
    Schema(
        "Fitted",
        "models._fitted",
        "model draws progress by_group expected absorbing",
        defaults={"absorbing": ()},
        stacked="draws",
    ),
    Schema(
        "ModelStream",
        "models._stream",
        "source steps time earlier held",
        defaults={"held": None},
        unsaved="draws",
        make=lambda keys: {"draws": compiled_draws(keys["source"])},
        check=lambda stream: whole_number("steps", stream.steps, 0),
    ),
    Schema(
        "Filter",
        "prediction._filter",
        "_stream lag steps log_likelihood _belief _back",
        upgrades={4: _filter_with_stream},
        stacked="_draws",  # A key of the older formats.
        check=_check_filter,
    ),
    Schema(
        "SequenceClassifier",
        "prediction._classifier",
        "model fitter options prior fits_ classes_ class_prior_",
        check=_check_classifier,
    ),
]
