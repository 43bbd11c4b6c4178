"""Rules that pick days of each month, such as the third Friday or the first trading day."""

from collections import Counter
from collections.abc import Iterator
from datetime import date
from typing import Any, Literal, NamedTuple

import numpy as np
from jaxtyping import Bool, Int, Shaped

Days = Shaped[np.ndarray, " n"]
"""Of the type `datetime64[D]`."""

EVERY_DAY, BUSINESS_DAYS = "1111111", "1111100"
_LAST = 31
_LONGEST_CLOSURE = 9  # Days. China's markets close for the first week of October.
_LONGEST_SLIP = 3


def day_of_month(days: Days) -> Int[np.ndarray, " n"]:
    return (days - days.astype("M8[M]")).astype(np.int64) + 1


def is_month_end(days: Days) -> Bool[np.ndarray, " n"]:
    return day_of_month(days + 1) == 1


def in_month(months: Shaped[np.ndarray, " n"], day: Any) -> Days:
    """That day of each month, or its last if it is shorter."""
    return np.minimum(months.astype("M8[D]") + (day - 1), (months + 1).astype("M8[D]") - 1)


class Rule(NamedTuple):
    """From each of the month's `days`, roll to a day in `weekmask`, and go `shift` such days on.

    `cost` says how unusual the rule is, in nats.
    """

    days: tuple[int, ...]
    cost: float
    weekmask: str = EVERY_DAY
    roll: Literal["forward", "backward"] = "forward"
    shift: int = 0

    def dates(self, steps: Int[np.ndarray, " n"]) -> Days:
        """Step 0 is the first in 1970."""
        months, which = np.divmod(steps, len(self.days))
        anchors = in_month(months.astype("M8[M]"), np.array(self.days)[which])
        return np.busday_offset(anchors, self.shift, self.roll, self.weekmask)

    def count_moves(self, regular: Days, actual: Days) -> int | None:
        """How many dates are off their regular days. None if holidays cannot explain that."""
        moves = (actual - regular).astype(np.int64)
        count = int(np.count_nonzero(moves))
        if self.weekmask == BUSINESS_DAYS:
            onward = moves if self.roll == "forward" else -moves
            longest = _LONGEST_CLOSURE // len(self.days)
            fits = np.is_busday(actual).all() and onward.min() >= 0 and onward.max() <= longest
        else:
            fits = np.abs(moves).max() <= _LONGEST_SLIP
        is_loose = self.weekmask == EVERY_DAY and len(self.days) == 1  # About the 1st, say.
        return count if fits and (is_loose or 2 * count <= len(actual)) else None

    def holidays(self, regular: Days, actual: Days) -> set[tuple[int, ...]]:
        """The days of the year that moved a date and never held one, as (month, day).

        One Monday or Friday may be a holiday such as the first Monday of September. So it is
        (month, day, weekday), and counts only in the years in which it has that day of the week.
        """
        if self.weekmask != BUSINESS_DAYS:
            return set()
        way, moved = 1 if self.roll == "forward" else -1, regular != actual
        passed = (np.arange(*ends, way) for ends in zip(regular[moved], actual[moved], strict=True))
        closed = [x for days in passed for x in days[np.is_busday(days)].tolist()]
        times = Counter((x.month, x.day) for x in closed)
        found: set[tuple[int, ...]] = {_keys(x)[1] for x in closed}
        found |= {key for key, count in times.items() if count > 1 or key == (1, 1)}
        found |= {_keys(x)[0] for x in closed if 0 < x.weekday() < 4}
        return found.difference(*map(_keys, actual.tolist()))

    def avoiding(self, days: Days, holidays: set[tuple[int, ...]]) -> Days:
        """With each of `days` that is one of the `holidays` rolled on to a business day."""
        if not holidays or not len(days):
            return days
        span = np.arange(days.min() - _LAST, days.max() + _LAST).tolist()
        closed = [x for x in span if isinstance(x, date) and not holidays.isdisjoint(_keys(x))]
        return np.busday_offset(days, 0, self.roll, holidays=np.array(closed, "M8[D]"))


def _keys(day: date) -> tuple[tuple[int, ...], tuple[int, ...]]:
    return (day.month, day.day), (day.month, day.day, day.weekday())


def rules_for(days: Days) -> Iterator[Rule]:
    """The usual rules, and those that the commonest of these days suggest."""
    months, number = days.astype("M8[M]"), day_of_month(days)
    common = _commonest(np.where(is_month_end(days), _LAST, number))
    costs: dict[tuple[int, ...], float] = {}
    costs |= {(day,): 3.0 for day in (*common[:2], number.min(), number.max())}
    costs |= {tuple(sorted(common[:n])): 3.0 * n for n in (2, 3) if len(common) >= n}
    costs |= {(1,): 1, (_LAST,): 1, (1, 15): 2, (15, _LAST): 2, (1, 16): 2.5, (15, 30): 2.5}
    for anchors, cost in costs.items():
        yield Rule(anchors, cost)
        yield Rule(anchors, cost + 0.1, BUSINESS_DAYS, "forward")
        yield Rule(anchors, cost + 0.1, BUSINESS_DAYS, "backward")
    weekday = _commonest((days.astype(np.int64) + 3) % 7)[0]
    for mask, cost in (("0" * weekday + "1").ljust(7, "0"), 2), (BUSINESS_DAYS, 4):
        before = _commonest(np.busday_count(in_month(months, 1), days, mask))[0]
        after = _commonest(np.busday_count(days + 1, in_month(months, _LAST) + 1, mask))[0]
        yield Rule((1,), cost, mask, "forward", before)
        yield Rule((_LAST,), cost - 0.1 + after, mask, "backward", -after)


def _commonest(numbers: Int[np.ndarray, " n"]) -> list[int]:
    return [number for number, _ in Counter(numbers.tolist()).most_common()]
