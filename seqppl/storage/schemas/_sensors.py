"""The schemas of the sensor monitors."""

from typing import Any

from seqppl.storage._schema import Keys, Schema, options_of


def _rebuild_monitor(kind: Any, monitor: Any) -> None:
    costs = dict(zip(("early", "late"), monitor._costs, strict=True))
    options = options_of(monitor, "lifetime learner lags")
    kind(*monitor._targets, neighbours=monitor._count, **costs, **options)


def _watch_from_format_1(keys: Keys) -> Keys:
    return {key: value for key, value in keys.items() if key != "_warned"}


_MONITOR = Schema(
    "_Monitor",
    "sensors._monitor",
    "_costs _named _count _lags _lifetime _learner _progress _follow_seasons _live _cost",
    abstract=True,
    defaults={"_follow_seasons": True},
)
SCHEMAS = [
    Schema(
        "SensorMonitor", "sensors._monitor", "_targets", extends=_MONITOR, rebuild=_rebuild_monitor
    ),
    Schema("SensorNetwork", "sensors._monitor", extends=_MONITOR, rebuild=_rebuild_monitor),
    Schema(
        "DayHMM",
        "sensors._days",
        "_count _states _target _classes _progress model _clock _hours _offset _phase _edges",
        rebuild=lambda kind, x: kind(x._target, x._classes, x._states),
    ),
    Schema("Faults", "sensors._faults", "lifetime", unsaved="fresh _edges"),
    Schema(
        "Healthy", "sensors._healthy", "_spread _memory _trend df _unrest _scale _limits _repeats"
    ),
    Schema(
        "Predictor",
        "sensors._neighbours",
        "station neighbours lags _mean _precision _slopes _learner spread",
        unsaved="held_out",
    ),
    Schema("Clock", "sensors._readings", "step kind daily months"),
    Schema("Readings", "sensors._readings", "labels times stations values"),
    Schema(
        "Stations",
        "sensors._stations",
        "names neighbours clock season_memory centre unit tail _reach _predictors history spread "
        "_healthy",
        defaults={"season_memory": None},
    ),
    Schema("Rule", "sensors._watch", "stations faults level watched"),
    Schema("Steps", "sensors._watch", "expected evidence kinds spiked alarmed"),
    Schema(
        "Watch",
        "sensors._watch",
        "rule progress log readings places _season _waiting _held alarmed _steps _beliefs _last "
        "_tail",
        defaults={"_season": None, "_waiting": None, "_held": None},
        upgrades={1: _watch_from_format_1},
    ),
]
