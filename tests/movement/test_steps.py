"""Steps and turning angles, against plane and spherical geometry."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy import nan, pi
from numpy.testing import assert_allclose, assert_array_equal

from seqppl.movement import steps_and_angles

DEGREE = 6371.0088 * pi / 180


def moves(x, y, names=("x", "y"), **options):
    frame = pd.DataFrame(dict(zip(names, (x, y), strict=True)))
    return (
        steps_and_angles(frame, x=names[0], y=names[1], **options)[["step", "angle"]].to_numpy().T
    )


def test_a_walk_gives_back_its_steps_and_turns():
    rng = np.random.default_rng(0)
    steps, turns = rng.gamma(1, 2, 50), rng.uniform(-pi, pi, 50)
    places = np.append(0, np.cumsum(steps * np.exp(1j * turns.cumsum()))) + 5e6
    step, angle = moves(places.real, places.imag, unit=2)
    assert_allclose(step, [*steps / 2, nan], atol=1e-8)
    assert_allclose(angle, [nan, *turns[1:], nan], atol=1e-6)


@pytest.mark.parametrize("way", [(1, 0), (-1, 0), (0, 1), (0, -1), (0.3, -0.7)])
@pytest.mark.parametrize("degrees", [False, True])
def test_a_reversal_is_pi(way, degrees):
    assert moves([0, way[0], 0], [0, way[1], 0], degrees=degrees)[1, 1] == pi


def test_degrees_follow_great_circles_anywhere_on_the_earth():
    rng = np.random.default_rng(0)
    lon, lat = rng.uniform(-180, 360, 40), rng.uniform(-90, 90, 40)
    lat[[5, 20]] = 90, -90
    east, north = np.radians([lon, lat])
    points = np.transpose(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )
    poles = np.cross(points[:-1], points[1:])  # Each step's circle turns about one of these.
    arcs = np.arccos((points[:-1] * points[1:]).sum(1))
    sines = (np.cross(poles[:-1], poles[1:]) * points[1:-1]).sum(1)
    step, angle = moves(lon, lat, ("lon", "lat"))
    assert_allclose(step[:-1], DEGREE * np.degrees(arcs))
    assert_allclose(angle[1:-1], np.arctan2(sines, (poles[:-1] * poles[1:]).sum(1)), atol=1e-9)


def test_the_antimeridian_and_a_pole_are_no_special_places():
    step, angle = moves([179, -179, -179, -179], [0, 0, 1, 1 + 1e-7], degrees=True)
    assert_allclose(step / DEGREE, [2, 1, 1e-7, nan], 1e-6)
    assert_allclose(angle, [nan, pi / 2, 0, nan])
    assert_allclose(
        moves([10, 77, -170], [89, 90, 88], degrees=True)[:, 1], [2 * DEGREE, 0], atol=1e-9
    )
    assert_array_equal(moves([180, -180, 0, 50], [5, 5, 90, 90], degrees=True)[0, [0, 2]], 0)
    assert np.isnan(moves([0, 10, -170], [0, 20, -20], degrees=True)[1, 1])  # Any way leads there.


def test_a_zero_step_has_no_direction_unless_it_is_given_one():
    track = [0, 0, 0, -1], [0, 1, 1, 1]
    assert_array_equal(moves(*track), [[1, 0, 1, nan], [nan] * 4])
    assert_allclose(moves(*track, zero_steps="east")[1], [nan, -pi / 2, pi, nan])


@pytest.mark.parametrize("library", [pd, pl])
def test_tracks_are_apart_and_in_order_and_a_skipped_time_is_a_missing_position(library):
    columns = {"id": [*"aaaaaabbbb"], "t": [0, 1, 2, 4, 5, 6, 0, 1, 2, 3]}
    columns |= {"x": [0, 1, 3, 6, 10, 15, 0, None, 7, 9], "y": [0] * 10}
    order = np.random.default_rng(0).permutation(10)
    frame = library.DataFrame({name: [x[i] for i in order] for name, x in columns.items()})
    found = steps_and_angles(frame, by="id", time="t")
    assert type(found) is type(frame) and list(found.columns) == [*columns, "step", "angle"]
    assert_array_equal(found["step"], np.array([1, 2, nan, 4, 5, nan, nan, nan, 2, nan])[order])
    assert_array_equal(found["angle"], np.where(np.isin(order, [1, 4]), 0, nan))
    bridged = steps_and_angles(frame, by="id", time="t", gaps="ignore")
    assert_array_equal(bridged["step"], np.array([1, 2, 3, 4, 5, nan, nan, nan, 2, nan])[order])


def test_dated_rows_that_are_newest_first_are_followed_forwards():
    frame = pd.DataFrame({"x": [1, 1, 0], "y": [2, 0, 0]}, pd.date_range("2024", periods=3)[::-1])
    assert_allclose(steps_and_angles(frame)[["step", "angle"]].T, [[nan, 2, 1], [nan, pi / 2, nan]])
    assert "step" not in frame and steps_and_angles(frame[:0]).shape == (0, 4)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"x": "east"}, "no column 'east' for x"),
        ({"x": "lat", "y": "lon"}, "Give x='lon', y='lat'"),
        ({"degrees": True}, "5000 in column 'y', row 2, is not a latitude"),
        ({"x": "text"}, "'n/a' at row 1 of column 'text'"),
        ({"x": "far"}, "inf at row 0 of column 'far'"),
        ({"time": "uneven"}, 'not evenly spaced.* Resample them. .* gaps to "ignore"'),
        ({"time": "lat"}, "time 1 is repeated"),
        ({"unit": 0}, "unit must be above 0"),
    ],
)
def test_bad_tracks(options, message):
    frame = pd.DataFrame({"x": 0, "y": [0, 1, 5000], "lon": 0, "lat": 1, "far": np.inf})
    with pytest.raises(ValueError, match=message):
        steps_and_angles(frame.assign(text=["1", "n/a", "2"], uneven=[0, 1, 2.5]), **options)
