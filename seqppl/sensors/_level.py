"""How sure to be before ringing: the level of least expected cost."""

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit

from seqppl.runtime._progress import tracked
from seqppl.sensors._faults import FAULTS, Faults, log_odds
from seqppl.sensors._healthy import Evidence
from seqppl.sensors._neighbours import Series
from seqppl.sensors._season import first_season, followed
from seqppl.sensors._stations import Stations

_LEVELS = np.arange(-3, 40, 0.25)  # As log odds.
_TRIALS, _STEPS, _REPLAYED, _BLOCK = 96, 64, 20_000, 256


def least_cost_level(
    stations: Stations, faults: Faults, early: float, late: float, lifetime: float, progress: bool
) -> tuple[float, float]:
    """The log odds to ring at, and the expected cost of a sensor's life under that rule.

    The chain is too sure of itself in odd weather, so false alarms are counted on the history, and
    delays on faults that are added to it. A false alarm comes, on average, a `lifetime` early.
    """
    rate = _false_alarm_rate(stations, faults, lifetime, progress)
    false = rate / (rate + 1 / lifetime)
    costs = false * early * lifetime + (1 - false) * late * _delay(stations, faults, progress)
    best = costs.argmin() if late else -1
    return float(_LEVELS[best]), float(costs[best])


def _false_alarm_rate(
    stations: Stations, faults: Faults, lifetime: float, progress: bool
) -> Float[np.ndarray, " L"]:
    """For each level, in a station and a step."""
    found = np.array([stations.evidence(s, *own) for s, own in enumerate(stations.history)])
    found = found[..., ~np.isnan(found[:, 0]).all(0)][..., -_REPLAYED:]
    if stations.season_memory is not None:
        season, waiting = first_season(len(found))
        residuals = np.vstack([waiting, found[:, 0].T])[: found.shape[2]]
        seasons = followed(season, residuals, stations.season_memory)[:-1].T
        found = np.array([Evidence(*x).in_season(*y) for x, y in zip(found, seasons, strict=True)])
    beliefs, parts = np.tile(faults.fresh, (len(found), 1)), []
    for start in tracked(range(0, found.shape[2], _BLOCK), "Replaying", progress):
        block = found[..., start : start + _BLOCK]
        node = np.array([stations.scores(s, Evidence(*own)) for s, own in enumerate(block)])
        filtered = faults.filtered(beliefs, np.zeros(len(found)), node)
        beliefs = filtered[:, -1]
        parts.append(log_odds(filtered))
    odds, seen = np.hstack(parts), ~np.isnan(found[:, 0])
    peaks = []
    for own, near, real in zip(odds, stations.neighbours, seen, strict=True):
        leading = real & (own >= np.where(seen[near], odds[near], -np.inf).max(0))
        starts = np.flatnonzero(np.diff(own > _LEVELS[0], prepend=False) & (own > _LEVELS[0]))
        peaks += np.maximum.reduceat(np.where(leading, own, -np.inf), [0, *starts]).tolist()
    # The highest peaks are too few to count, so each is spread out, the further the higher it is.
    heights = np.array([peak for peak in peaks if peak > -np.inf])[:, None]
    counts = expit((heights - _LEVELS) / (0.5 + 0.15 * np.clip(heights, 0, 40))).sum(0)
    # A short or quiet history must not promise fewer than the chain itself does.
    unseen = np.exp(-np.maximum(_LEVELS, 0) / 3)
    return np.maximum((counts + unseen) / seen.sum(), np.exp(-_LEVELS) / lifetime)


def _delay(stations: Stations, faults: Faults, progress: bool) -> Float[np.ndarray, " L"]:
    rng, delays = np.random.default_rng(0), []
    count = len(stations.names)
    for trial in tracked(range(-(-_TRIALS // count)), "Adding faults", progress):
        node = []
        for s, (readings, around) in enumerate(stations.history):
            real = np.flatnonzero(~np.isnan(readings) & (around.expected.present > 0))
            rows = real[rng.integers(max(len(real) - _STEPS, 1)) :][: _STEPS + 1]
            rows = np.resize(rows, _STEPS + 1)
            kind = FAULTS[(trial * count + s) % len(FAULTS)]
            broken = _broken(kind, readings[rows], stations.spread[s], rng)
            found = stations.evidence(s, broken, jax.tree.map(lambda x, at=rows: x[at], around))
            node.append(stations.scores(s, found)[1:])
        beliefs = np.tile(faults.fresh, (count, 1))
        for odds in log_odds(faults.filtered(beliefs, np.zeros(count), np.array(node))):
            delays.append(np.searchsorted(np.maximum.accumulate(odds), _LEVELS))
    return np.mean(delays, 0)


def _broken(kind: str, readings: Series, spread: float, rng: np.random.Generator) -> Series:
    """With a fault of about the usual size, from the second reading on."""
    age, size = np.arange(len(readings)), spread * rng.choice([-1, 1]) * rng.lognormal(0, 0.35)
    if kind == "stuck":
        return np.full_like(readings, readings[0])
    shapes = {"biased": 3.5, "drifting": 0.18 * age, "noisy": rng.normal(0, 2.5, len(age))}
    return readings + size * shapes[kind] * (age > 0)
