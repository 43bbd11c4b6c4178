"""A frame's coordinates, and the way from one position to another on a plane or on the Earth."""

import re
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Complex, Float
from scipy.special import cosdg, sindg

from seqppl.data._frames import select_one
from seqppl.data._values import refuse_times, to_array, to_numbers

EARTH_RADIUS = 6371.0088
"""The mean radius, in kilometres."""

_LONGITUDE = re.compile(r"(.*[^a-z])?(lon|lng|long|longitude)([^a-z].*)?", re.IGNORECASE)
_LATITUDE = re.compile(r"(.*[^a-z])?(lat|latitude)([^a-z].*)?", re.IGNORECASE)
_ANTIPODAL = 1e-12

Points = Float[np.ndarray, "N 2"]


class Coordinates(NamedTuple):
    """`points` are east and north, and both are NaN where either is missing."""

    points: Points
    degrees: bool


def read_coordinates(frame: pd.DataFrame, x: Any, y: Any, degrees: bool | None) -> Coordinates:
    """Unless `degrees` says otherwise, columns named as a longitude and a latitude are so."""
    points = np.column_stack([_numbers(frame, x, "x"), _numbers(frame, y, "y")])
    if x == y:
        raise ValueError(f"x and y are both {x!r}. Name two columns.")
    if degrees not in (None, True, False):
        raise TypeError(f"degrees must be True or False, got {degrees!r}.")
    if degrees is not False and _LATITUDE.fullmatch(str(x)) and _LONGITUDE.fullmatch(str(y)):
        raise ValueError(f"x is the longitude, and y the latitude. Give x={y!r}, y={x!r}.")
    if degrees is None:
        degrees = bool(_LONGITUDE.fullmatch(str(x)) and _LATITUDE.fullmatch(str(y)))
    for row, column in np.argwhere(np.abs(points) > ([360, 90] if degrees else np.inf))[:1]:
        raise ValueError(
            f"{points[row, column]:.10g} in column {(x, y)[column]!r}, row {frame.index[row]}, is "
            f"not a {('longitude', 'latitude')[column]} in degrees. For projected coordinates, "
            "give degrees=False."
        )
    points[np.isnan(points).any(1)] = np.nan
    return Coordinates(points, bool(degrees))


def _numbers(frame: pd.DataFrame, name: Hashable, role: str) -> Float[np.ndarray, " N"]:
    if (columns := select_one(frame, name, role)) is None:
        raise TypeError(f"{role} must be the name of a column.")
    refuse_times(columns.iloc[:, 0], "A coordinate is a number.")

    def locate(row: int) -> str:
        return f"row {frame.index[row]} of column {name!r}"

    advice = "A missing position is NaN or blank."
    numbers = to_numbers(to_array(columns.iloc[:, 0]), locate, advice)
    for row in np.flatnonzero(np.isinf(numbers))[:1]:
        raise ValueError(f"{numbers[row]} at {locate(row)} is not a coordinate. {advice}")
    return numbers


def way_between(
    start: Points, end: Points, degrees: bool
) -> tuple[Float[np.ndarray, " N"], Complex[np.ndarray, " N"]]:
    """The distance, and the direction at `start` as east + i north, of any length.

    On the Earth they are those of the great circle. At a pole, east is that of the longitude given.
    """
    if not degrees:
        direction = (end[:, 0] - start[:, 0]) + 1j * (end[:, 1] - start[:, 1])
        return np.abs(direction), direction
    (across, along), here, there = (end - start).T, start[:, 1], end[:, 1]
    # In this form a short step keeps its digits, and one from 180 to -180 degrees is exactly 0.
    bend = 2 * cosdg(there) * sindg(across / 2) ** 2
    direction = cosdg(there) * sindg(across) + 1j * (sindg(along) + sindg(here) * bend)
    upward = cosdg(along) - cosdg(here) * bend
    distance = EARTH_RADIUS * np.arctan2(np.abs(direction), upward)
    return distance, np.where((upward < 0) & (np.abs(direction) < _ANTIPODAL), np.nan, direction)
