"""Tracks of animals or vehicles: steps and turning angles from coordinates, and maps."""

from seqppl.movement._map import plot_map
from seqppl.movement._steps import steps_and_angles

__all__ = ["plot_map", "steps_and_angles"]
