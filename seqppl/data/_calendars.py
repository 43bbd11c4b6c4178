"""The calendar that a column of dates keeps to, such as business days or each month's last one.

Several calendars may hold the dates: any series is daily, with enough days missing. The simplest
account wins, by minimum description length. A calendar costs so many nats for being unusual, for
each date that it must take as moved by a holiday, and for naming the steps that are missing.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Int
from scipy.special import gammaln

from seqppl.data._days_of_month import (
    BUSINESS_DAYS,
    Days,
    Rule,
    day_of_month,
    in_month,
    is_month_end,
    rules_for,
)

Counts = Int[np.ndarray, " n"]

_MOVE = 2.5  # The cost of one date that is not where the calendar has it.
_SHORTEST_MONTH = 28


class Calendar(NamedTuple):
    """`ticks` numbers each row's step, and `later(rows, counts)` gives the days so many steps on.

    `cost` leaves out the missing steps. `weekmask` is set if the steps are some days of each week.
    """

    ticks: Int[np.ndarray, " N"]
    later: Callable[[Counts, Counts], Days]
    cost: float = 0
    weekmask: str | None = None


def calendar_of(days: Days, first: Bool[np.ndarray, " N"]) -> tuple[Calendar, float]:
    """The simplest, and its whole cost. `days` rise within each sequence, which `first` begins."""
    best, least = _every_day(days, first), np.inf
    for calendar in _candidates(best, days, first):
        if (cost := calendar.cost + _cost_of_gaps(calendar, first)) < least:
            best, least = calendar, cost
        if least <= 0:
            break
    return best, least


def _candidates(daily: Calendar, days: Days, first: Bool[np.ndarray, " N"]) -> Iterator[Calendar]:
    intervals = _intervals(daily.ticks, first)
    if intervals.min() >= _SHORTEST_MONTH:
        yield from _same_day_of_month(days, first)
    yield daily
    distinct, place = np.unique(days, return_inverse=True)
    yield from _days_of_week(days, distinct)
    if np.median(intervals) > 4:
        yield from _weekly(distinct, place)
    if np.median(intervals) > 7:
        for rule in rules_for(distinct):
            yield from _by_rule(rule, distinct, place)


def _intervals(ticks: Int[np.ndarray, " N"], first: Bool[np.ndarray, " N"]) -> Counts:
    return np.diff(ticks)[~first[1:]]


def _cost_of_gaps(calendar: Calendar, first: Bool[np.ndarray, " N"]) -> float:
    """The log of the number of ways to place the rows that lie between a sequence's ends."""
    intervals = _intervals(calendar.ticks, first)
    if intervals.min() <= 0:
        return np.inf
    stride = np.gcd.reduce(intervals)
    if calendar.weekmask and intervals.min() > stride:
        return np.inf  # Jitter is judged in days, and not in business days.
    sequences = (first[:-1] & ~first[1:]).sum()
    steps, rows = intervals.sum() // stride - sequences, len(intervals) - sequences
    return float(gammaln(steps + 1) - gammaln(rows + 1) - gammaln(steps - rows + 1))


def _every_day(days: Days, first: Bool[np.ndarray, " N"]) -> Calendar:
    """Nobody measures every 29 or 31 days, so such a stride is likely a month by chance."""
    ticks = days.astype(np.int64)
    stride = np.gcd.reduce(_intervals(ticks, first))
    is_odd = stride > _SHORTEST_MONTH and stride % 7 and stride % 10
    return Calendar(ticks, lambda rows, counts: days[rows] + counts, 3 * bool(is_odd))


def _same_day_of_month(days: Days, first: Bool[np.ndarray, " N"]) -> Iterator[Calendar]:
    """Each sequence has its own day, which a shorter month cuts short."""
    months, starts, sequence = days.astype("M8[M]"), np.flatnonzero(first), first.cumsum() - 1
    number, at_end = day_of_month(days), is_month_end(days)
    own = np.maximum.reduceat(number, starts)
    if not (in_month(months, number.max()) == days).all() or at_end.all():
        own = np.where(np.logical_and.reduceat(at_end, starts), 31, own)
    else:
        own = np.full(len(own), number.max())
    if (in_month(months, wanted := own[sequence]) == days).all():
        yield Calendar(
            months.astype(np.int64),
            lambda rows, counts: in_month(months[rows] + counts, wanted[rows]),
        )


def _weekday(days: Days) -> Counts:
    return (days.astype(np.int64) + 3) % 7


def _days_of_week(days: Days, distinct: Days) -> Iterator[Calendar]:
    """Monday to Friday or, on more evidence, just those days of the week that occur."""
    seen = np.bincount(_weekday(distinct), minlength=7) > 0
    costs = {"".join(map(str, seen.astype(int))): 6.0} if 1 < seen.sum() < 7 else {}
    costs |= {} if seen[5:].any() else {BUSINESS_DAYS: 1.0}
    for mask, cost in costs.items():

        def later(rows: Counts, counts: Counts, mask: str = mask) -> Days:
            return np.busday_offset(days[rows], counts, weekmask=mask)

        yield Calendar(np.busday_count(distinct[0], days, mask), later, cost, mask)


def _weekly(distinct: Days, place: Counts) -> Iterator[Calendar]:
    """One day of each week, which a holiday moves to another business day of that week."""
    weekdays = _weekday(distinct)
    usual = np.bincount(weekdays).argmax()
    if weekdays.max() < 5 and 2 * (moved := (weekdays != usual).sum()) <= len(distinct):
        regular = (distinct + (usual - weekdays))[place]
        weeks = regular.astype(np.int64) // 7
        yield Calendar(weeks, lambda rows, counts: regular[rows] + 7 * counts, 1 + _MOVE * moved)


def _by_rule(rule: Rule, distinct: Days, place: Counts) -> Iterator[Calendar]:
    """Each date takes the nearest step, if a holiday could have moved it from that step's day."""
    months = distinct[[0, -1]].astype("M8[M]").astype(np.int64)
    steps = np.arange((months[0] - 1) * len(rule.days), (months[1] + 2) * len(rule.days))
    regular = rule.dates(steps)
    after = np.searchsorted(regular, distinct).clip(1, len(steps) - 1)
    nearest = after - (distinct - regular[after - 1] < regular[after] - distinct)
    if (moved := rule.count_moves(regular[nearest], distinct)) is not None:
        ticks, closed = steps[nearest][place], rule.holidays(regular[nearest], distinct)

        def later(rows: Counts, counts: Counts) -> Days:
            return rule.avoiding(rule.dates(ticks[rows] + counts), closed)

        yield Calendar(ticks, later, rule.cost + _MOVE * moved)
