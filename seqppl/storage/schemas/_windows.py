"""The schemas of the sliding windows."""

from seqppl.storage._schema import Schema

_SLIDING = Schema(
    "SlidingWindow",
    "windows._sliding",
    "estimator left right fill columns _states _window _kept estimator_",
    without_data=lambda x: x._without_data(),
)
SCHEMAS = [
    _SLIDING,
    Schema(
        "RecurrentSlidingWindow",
        "windows._recurrent",
        "feedback direction train_on beam progress _lags",
        extends=_SLIDING,
    ),
    Schema(
        "Window",
        "windows._table",
        "vocabulary offsets fill sparse outside",
        defaults={"outside": None},
    ),
    Schema("Selection", "windows._selection", "method tree _table"),
]
