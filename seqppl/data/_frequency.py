"""The frequency that a pandas index carries, such as business days with their holidays."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

Frequency = tuple[str, int, dict[str, Any]]
"""An offset's class, multiple and keywords. Its short name would leave out its holidays."""


def own_frequency(indexes: Sequence[Any]) -> Frequency | None:
    """The `freq` that all these indexes of dates have, whichever way they are listed."""
    offsets: list[Any] = [x.freq if isinstance(x, pd.DatetimeIndex) else None for x in indexes]
    if not offsets or any(offset is None for offset in offsets):
        return None
    first, *others = (x if x.n > 0 else -x for x in offsets)
    if any(other != first for other in others):
        return None
    keywords = {name: x for name, x in first.kwds.items() if name != "calendar"}
    if (calendar := getattr(first, "calendar", None)) is not None:
        keywords["holidays"] = list(map(str, calendar.holidays))
        keywords["weekmask"] = "".join(map(str, calendar.weekmask.astype(int)))
    elif "holidays" in keywords:
        keywords["holidays"] = []
    return type(first).__name__, first.n, keywords


def as_offset(frequency: Frequency) -> pd.DateOffset:
    kind, multiple, keywords = frequency
    return getattr(pd.offsets, kind)(multiple, **keywords)


def dates_after(last: pd.Timestamp, offset: pd.DateOffset, count: int) -> pd.DatetimeIndex:
    """Days and longer steps keep to the local clock, which may skip an hour or show it twice."""
    if isinstance(offset, pd.offsets.Tick) and not isinstance(offset, pd.offsets.Day):
        return pd.date_range(last, periods=count + 1, freq=offset, unit=last.unit)[1:]
    local = pd.date_range(last.tz_localize(None), periods=count + 1, freq=offset, unit=last.unit)
    return in_zone(local[1:], last.tz)


def in_zone(local: pd.DatetimeIndex, zone: Any) -> pd.DatetimeIndex:
    return local.tz_localize(zone, ambiguous=np.ones(len(local), bool), nonexistent="shift_forward")
