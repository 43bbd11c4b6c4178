"""Which sensor has failed, how, and since when, from its neighbours' readings."""

from seqppl.sensors._days import DayHMM
from seqppl.sensors._monitor import SensorMonitor, SensorNetwork
from seqppl.sensors._report import NetworkReport, SensorReport

__all__ = ["DayHMM", "NetworkReport", "SensorMonitor", "SensorNetwork", "SensorReport"]
