import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from seqppl.data._packing import Layout, round_up

LENGTHS = {
    "one step": [1],
    "ragged": [4, 0, 1, 7, 0],
    "nothing": [0, 0],
    "no sequences": [],
    "a full lane": [128],
    "many": np.random.default_rng(0).integers(0, 40, 300).tolist(),
    "one long among short": [3, 700, *[5] * 200],
}
each_layout = pytest.mark.parametrize("lengths", LENGTHS.values(), ids=LENGTHS)


def layout_of(lengths):
    return Layout(np.array(lengths, int))


def shape_of(lengths):
    return layout_of(lengths).steps[0].shape


@each_layout
@pytest.mark.parametrize("shape", [(), (2, 3)])
def test_rows_survive_packing(lengths, shape):
    layout = layout_of(lengths)
    rows = np.random.default_rng(1).normal(size=(sum(lengths), *shape)).astype(np.float32)
    lanes = layout.pack(rows, np.nan)
    assert lanes.shape[1:-1] == shape
    assert lanes.shape[0] * lanes.shape[-1] == layout.cells
    assert np.isfinite(np.asarray(lanes)).sum() == rows.size
    assert_array_equal(layout.unpack(lanes), rows)
    assert [len(part) for part in layout.split(rows)] == lengths


def test_leading_axes_stay_in_front():
    layout = layout_of(LENGTHS["many"])
    rows = np.arange(2 * layout.size).reshape(-1, 2)
    lanes = np.stack([layout.pack(rows, 0), layout.pack(-rows, 0)])
    assert_array_equal(layout.unpack(lanes, lead=1), [rows, -rows])


@each_layout
def test_each_sequence_is_one_marked_run_in_one_lane(lengths):
    layout = layout_of(lengths)
    owner = np.asarray(layout.pack(np.repeat(np.arange(len(lengths)), lengths), -1))
    first, last, real = map(np.asarray, layout.steps[:3])
    assert_array_equal(real, owner >= 0)
    assert first[~real].all() and last[~real].all()
    for i in np.flatnonzero(lengths):
        t, lane = np.nonzero(owner == i)
        assert len(set(lane)) == 1
        assert_array_equal(t, t[0] + np.arange(lengths[i]))
        assert_array_equal(first[t, lane], t == t[0])
        assert_array_equal(last[t, lane], t == t[-1])


def test_sums_and_ends_stay_within_a_sequence():
    layout, rows = layout_of([2, 0, 3, 1, 0]), np.array([1.0, 2, 10, 20, 30, 100])
    assert_allclose(layout.totals(rows), [3, 0, 60, 100, 0])
    assert_allclose(layout.running(rows), [1, 3, 10, 30, 60, 100])
    assert_allclose(layout.unpack_ends(layout.pack(rows, 0), -1), [2, -1, 30, 100, -1])
    assert layout.step.tolist() == [0, 1, 0, 1, 2, 0]


def test_nearby_lengths_share_a_shape():
    assert {shape_of(x) for x in ([1], [107], [128], [40, 0, 60])} == {(128, 1)}
    assert {shape_of([n]) for n in (513, 700, 1024)} == {(1024, 1)}
    assert len({shape_of([n]) for n in range(5000, 10000, 50)}) <= 5
    rng = np.random.default_rng(0)
    assert len({shape_of(rng.integers(20, 100, 300)) for _ in range(20)}) <= 3


def test_large_ragged_data_wastes_little():
    layout = layout_of(np.random.default_rng(0).geometric(1 / 25, 8000))
    assert layout.size <= layout.cells < 1.3 * layout.size


def test_round_up():
    assert [round_up(n) for n in (1, 2, 3, 128, 129)] == [1, 2, 4, 128, 256]
    assert [round_up(n, 2) for n in (128, 129, 161, 225)] == [128, 160, 192, 256]
