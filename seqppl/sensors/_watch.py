"""The monitor at work. A batch and a stream are the same loop, over blocks of any size."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.special import expit, logsumexp

from seqppl.runtime._progress import progress_bar
from seqppl.sensors._faults import AFTER_SPIKE, FAULTS, FAULTY, MEMBERS, Faults, likeliest, log_odds
from seqppl.sensors._healthy import Evidence
from seqppl.sensors._neighbours import Calendar
from seqppl.sensors._readings import Readings, Values, joined
from seqppl.sensors._season import DELAY, Season, first_season, followed
from seqppl.sensors._stations import Stations

_BLOCK = 256
_CLEAR = -3.0  # The log odds of a fault below which an alarm is lifted.
_UNDER_ALARM = 8  # The steps over which the offset of a station under alarm is followed.
_LEAD = 2.0  # A station rings only once its log odds are so far above its neighbours'.


class Rule(NamedTuple):
    """All that a fit gives. Stations that are not `watched` only serve to take the blame."""

    stations: Stations
    faults: Faults
    level: float
    watched: Bool[np.ndarray, " S"]


class Steps(NamedTuple):
    """What was known at each step. `spiked` is the probability that the one before was a spike."""

    expected: Float[np.ndarray, "N S"]
    evidence: Float[np.ndarray, "N S E"]
    kinds: Float[np.ndarray, "N S kinds"]
    spiked: Float[np.ndarray, "N S"]
    alarmed: Bool[np.ndarray, "N S"]


@dataclass
class Watch:
    """`log` has every step of the grid so far, and `places` say which of them are `readings`."""

    rule: Rule
    progress: bool = True
    log: list[Steps] = field(default_factory=list)
    readings: list[Readings] = field(default_factory=list)
    places: list[np.ndarray] = field(default_factory=list)
    _season: Season | None = None  # At the next step, if the seasons are followed.
    _waiting: Values | None = None  # The latest residuals, which do not count towards it yet.
    _held: Values | None = None  # Each station's offset when its alarm last rang.

    def __post_init__(self) -> None:
        count = len(self.rule.watched)
        self.alarmed, self._steps = np.zeros(count, bool), 0
        self._beliefs = np.tile(self.rule.faults.fresh, (count, 1))
        self._last: Any = None
        if self.rule.stations.season_memory is not None:
            self._season, self._waiting = first_season(count)
            self._held = np.zeros(count)
        self._tail: tuple[Values, Calendar] | None = None

    def whole(self) -> tuple[Steps, np.ndarray, Readings]:
        """The log, the places and the readings, each in one piece."""
        steps = Steps(*map(np.concatenate, zip(*self.log, strict=True)))
        return steps, np.concatenate(self.places), joined(self.readings)

    def __getstate__(self) -> dict[str, Any]:
        """A stream leaves a piece for each reading, and so many would be slow to save."""
        pieces = zip(("log", "places", "readings"), self.whole() if self.log else (), strict=False)
        return vars(self) | {name: [x] for name, x in pieces}

    def take(self, readings: Readings) -> None:
        stations = self.rule.stations
        places, values, calendar = stations.grid(readings, self._last)
        if not len(places):
            return
        self.places.append(self._steps + places)
        self.readings.append(readings)
        self._last, self._steps = stations.clock.last(readings.times), self._steps + len(values)
        if self._tail is None:
            self._tail = (
                np.full((stations.tail, values.shape[1]), np.nan),
                calendar[:1].repeat(stations.tail, 0),
            )
        values, calendar = (np.vstack(x) for x in zip(self._tail, (values, calendar), strict=True))
        with progress_bar("Watching", len(values) - stations.tail, "step", self.progress) as bar:
            while len(values) > stations.tail:
                done = self._advance(*(x[: stations.tail + _BLOCK] for x in (values, calendar)))
                values, calendar = values[done:], calendar[done:]
                bar.update(done)
        self._tail = values.copy(), calendar.copy()

    def _followed(self, found: list[Evidence]) -> tuple[Season, Values]:
        """`_season` and `_waiting`, carried on through the new steps.

        Under an alarm, what passed for the season may have been the fault. So the offset is free
        between 0 and where it stood, and a repair is seen at either.
        """
        memory = self.rule.stations.season_memory
        assert self._season is not None and self._waiting is not None and memory is not None
        new = np.where(self.alarmed, np.nan, np.column_stack([own.residual for own in found]))
        residuals = np.vstack([self._waiting, new])
        seasons = followed(self._season, residuals[:-DELAY], memory)
        for s in np.flatnonzero(self.alarmed):
            assert self._held is not None
            offsets, (low, high) = seasons[:, 0, s], sorted((0, self._held[s]))
            for t, residual in enumerate(found[s].residual):
                move = 0 if np.isnan(residual) else (residual - offsets[t]) / _UNDER_ALARM
                offsets[t + 1] = min(max(offsets[t] + move, low), high)
        return seasons, residuals

    def _advance(self, values: Values, calendar: Calendar) -> int:
        """Up to the first step at which an alarm rings or is lifted, as that changes whom the
        others are predicted from. Returns the number of steps."""
        stations, faults, level, watched = self.rule
        new, around = slice(stations.tail, None), stations.around(values, calendar, self.alarmed)
        whole = (stations.evidence(s, values[:, s], own) for s, own in enumerate(around))
        found = [Evidence(*(x[new] for x in own)) for own in whole]
        expected = np.column_stack([own.expected.value[new] for own in around])
        if self._season is not None:
            seasons, residuals = self._followed(found)
            found = [own.in_season(*seasons[:-1, :, s].T) for s, own in enumerate(found)]
            expected += seasons[:-1, 0] * stations.spread
        node = np.array([stations.scores(s, own) for s, own in enumerate(found)])
        # Time alone, with nothing to judge a sensor by, must not add up to an alarm.
        blind = np.isnan([own.residual for own in found]) & ~self.alarmed[:, None]
        node -= 2 / faults.lifetime * blind[..., None] * FAULTY
        beliefs = faults.filtered(self._beliefs, self.alarmed, node).swapaxes(0, 1)
        odds, seen = log_odds(beliefs), ~np.isnan(values[new])
        present = np.column_stack([own.expected.present[new] for own in around])
        # Of two stations alone, either may be the one that is off. A target is then blamed, and a
        # network waits.
        plain = (present > 1) | stations.wild(values[new])
        plain |= likeliest(beliefs) == FAULTS.index("stuck")
        suspect = (watched | plain) & seen & ~self.alarmed
        claims = np.where(suspect, odds, -np.inf)
        rivals = np.column_stack(
            [np.logaddexp.reduce(claims[:, x], 1) for x in stations.neighbours]
        )
        rings = suspect & (plain | ~watched.all()) & (odds >= level) & (odds >= rivals + _LEAD)
        changes = rings | (self.alarmed & seen & (odds < min(_CLEAR, level - 1)))
        count = int(np.append(changes[:-1].any(1), True).argmax()) + 1
        # One fault shows in its neighbours' residuals too, and then they must not share in it.
        faulty = expit(odds - np.where(self.alarmed, 0, np.logaddexp(0, rivals)))
        within = np.where(
            FAULTY, *(logsumexp(beliefs[..., x], -1, keepdims=True) for x in (FAULTY, ~FAULTY))
        )
        shares = np.where(FAULTY, faulty[..., None], 1 - faulty[..., None])
        shares = shares * np.exp(beliefs - within)
        alarmed = self.alarmed ^ changes
        expected[present == 0] = np.nan
        evidence = np.transpose(found, (2, 0, 1))
        spiked = shares[..., AFTER_SPIKE] * ~self.alarmed
        steps = expected, evidence, shares @ MEMBERS.T, spiked, alarmed
        self.log.append(Steps(*(x[:count].copy() for x in steps)))
        self._beliefs, self.alarmed, rang = beliefs[count - 1], alarmed[count - 1], rings[count - 1]
        misled = np.array([rang[near].any() for near in stations.neighbours])
        self._beliefs[(misled | changes[count - 1]) & ~self.alarmed] = faults.fresh
        if self._held is not None:
            # What led up to an alarm was the fault, in its neighbours' residuals too.
            self._waiting = np.where(rang | misled, np.nan, residuals[count : count + DELAY])
            self._season = seasons[count].copy()
            self._held = np.where(rang, self._season[0], self._held)
        return count
