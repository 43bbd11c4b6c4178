from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse, stats

import seqppl as sp
from seqppl import Sequences
from seqppl.data._values import to_codes

nan = np.nan


def model():
    emission = sp.emissions.Gaussian([0.0, 3.0], [1.0, 1.0])
    return sp.HMM(
        ["low", "high"], emission, initial=[0.6, 0.4], transition=[[0.9, 0.1], [0.2, 0.8]]
    )


@pytest.mark.parametrize(
    "given",
    [
        [[1, None, 0]],
        ((1.0, nan, 0.0),),
        [[True, None, False]],
        [[" 1 ", "", "0e0"]],
        [[Decimal(1), pd.NA, Decimal(0)]],
        np.array([[1], [nan], [0]]),
        jnp.array([1, nan, 0]),
        np.ma.masked_equal([1, 9, 0], 9),
        pd.Series([1, None, 0], dtype="Int64"),
        pd.Series([True, None, False], dtype="boolean"),
        pd.Series([1, None, 0], dtype="category"),
        pd.Series(["1", None, "0"], dtype="string"),
        pl.Series([1, None, 0]),
        pl.Series([True, None, False]),
        pl.Series([1, None, 0]).cast(pl.Decimal(5, 2)),
    ],
)
def test_every_container_gives_the_same_numbers(given):
    data = Sequences(given)
    assert data.lengths.tolist() == [3]
    assert_array_equal(data.numbers(), [[1], [nan], [0]])


@pytest.mark.parametrize(
    "given",
    [
        [[(1, 2), (3, None)]],
        pd.Series([[1, 2], [3, nan]]),
        pl.Series([[1, 2], [3, None]]),
        pd.DataFrame({"a": [1, 3], "b": pd.array([2, None], dtype="Int64")}),
        pl.DataFrame({"a": [1, 3], "b": [2, None]}),
    ],
)
def test_channels(given):
    assert_array_equal(Sequences(given).observations[0], [[1, 2], [3, nan]])


def test_frames_are_matched_by_column_name():
    data = Sequences([pd.DataFrame({"a": [1], "b": [2]}), pd.DataFrame({"b": [4], "a": [3]})])
    assert data.to_frame()[["a", "b"]].to_numpy().tolist() == [[1, 2], [3, 4]]


def test_integers_past_64_bits_become_floats():
    assert Sequences([[2**70, 1]]).observations[0].tolist() == [2.0**70, 1]


def test_the_data_is_copied():
    values, features = np.ones(2), [{"a": 1.0}, {"a": 2.0}]
    data = Sequences(values, [features])
    values[0] = features[0]["a"] = 5
    assert data.observations[0].tolist() == [1, 1]
    assert data.inputs[0][0] == {"a": 1.0}


def test_empty_short_and_missing_steps_in_the_likelihood():
    one = np.log(stats.norm.pdf(1, [0, 3]) @ [0.6, 0.4])
    after_a_gap = np.log(stats.norm.pdf(1, [0, 3]) @ [0.62, 0.38])
    data = Sequences([[], [1.0], [nan, 1.0], [nan]])
    assert model().log_likelihood(data) == pytest.approx(one + after_a_gap, abs=1e-5)
    marginals = model().infer(data).marginals()
    assert [x.shape for x in marginals] == [(0, 2), (1, 2), (2, 2), (1, 2)]
    assert_allclose(marginals[3], [[0.6, 0.4]], atol=1e-6)


def test_sequences_do_not_affect_each_other():
    a, b = [0.1, 2.0, 3.5, 1.4], [1.6]
    apart = [model().infer([x]).marginals()[0] for x in (a, b)]
    for together in (model().infer([a, b]).marginals(), model().infer([b, a]).marginals()[::-1]):
        assert_allclose(np.concatenate(together), np.concatenate(apart), atol=1e-6)


def test_full_partial_and_no_labels():
    data = Sequences([[0, 3], [0, 3], [0]], labels=[["low", "high"], [pd.NA, "high"], None])
    low, high = stats.norm.pdf(0), stats.norm.pdf(3)
    full = 0.6 * low * 0.1 * low
    expected = full * (full + 0.4 * high * 0.8 * low) * (0.6 * low + 0.4 * high)
    assert model().log_likelihood(data) == pytest.approx(np.log(expected), abs=1e-4)
    assert repr(data) == "Sequences(3 sequences, 5 steps, 1 channel, 3 steps labelled)"


def test_labels_keep_their_spelling_and_vocabularies_are_sorted():
    words = ["é", "10.0", ":", None, "10", "a\nb"]
    codes, vocabulary = to_codes(Sequences(labels=[words]).labels[0])
    assert vocabulary == ("10", "10.0", ":", "a\nb", "é")
    assert codes.tolist() == [4, 1, 2, -1, 0, 3]
    assert to_codes(np.array([10, nan, 9]))[1] == (9, 10)


@pytest.mark.parametrize(
    "entry",
    [np.ones((2, 3)), sparse.eye(2).tocsr(), [{"a": 1}, {"b\n": "x"}], [["a", "b"], []]],
)
def test_kinds_of_input(entry):
    assert Sequences(inputs=[entry], labels=[["x", "y"]]).lengths.tolist() == [2]


@pytest.mark.parametrize(
    "entry",
    [
        np.array([[0, 0], [0, nan]]),
        sparse.csr_array([[0, 1], [nan, 0]]),
        [{"a": 1}, {"a": nan}],
        [{"a": 1}, {"a": pd.NA}],
        [["a"], [None]],
        pl.DataFrame({"a": ["x", None]}),
    ],
)
def test_a_tagger_needs_every_input(entry):
    with pytest.raises(ValueError, match="is missing at sequence 0, step 1, where this model"):
        sp.fit_gradient(sp.CRF(), Sequences(inputs=[entry], labels=[["x", "y"]]))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "no data"),
        ({"observations": [1, 2]}, "wrap it in a list"),
        ({"observations": ["abc"]}, r"list\(text\)"),
        ({"observations": np.ones((2, 3, 4))}, r"\(steps, channels\), but has shape \(2, 3, 4\)"),
        ({"observations": [[(1, 2), (3,)]]}, "steps of different sizes"),
        ({"observations": [np.ones((2, 2)), np.ones(2)]}, r"Sequence 1 has shape \(2,\)"),
        ({"observations": [[{"a": 1}]]}, "Only inputs may be dicts"),
        ({"observations": sparse.eye(2).tocsr()}, "Only inputs may be sparse"),
        ({"observations": np.array([1j])}, "real numbers or symbols"),
        ({"observations": [[1, 2]], "labels": [["a"]]}, "2 steps of observations, but 1 of labels"),
        ({"observations": [[1]], "labels": [["a"], ["b"]]}, "1 sequence, but labels has 2"),
        (
            {"observations": pd.Series([1, 2]), "labels": pd.Series(["b", "a"], [1, 0])},
            "same index in different orders",
        ),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Sequences(**arguments)


@pytest.mark.parametrize("cell", ["1,5", "NA", pd.Timestamp("2024-01-01"), pd.Timedelta("1h")])
def test_other_cells_do_not_pass_for_numbers(cell):
    with pytest.raises(ValueError, match="at sequence 1, step 0 is not a number"):
        model().infer([[None], [cell]])


def test_results_keep_the_order_of_the_index():
    series = pd.Series([1.0, 2.0], pd.to_datetime(["2024-01-05", "2024-01-01"]))
    frame = Sequences(series).to_frame()
    assert frame["time"].tolist() == series.index.tolist()
    assert frame["observation"].tolist() == [1, 2]


def test_earthquakes():
    counts = sp.datasets.earthquakes().set_index("year")["count"]
    assert counts.index.tolist() == list(range(1900, 2007))
    # As Zucchini and MacDonald give them.
    assert (counts.mean(), counts.var()) == pytest.approx((19.364, 51.573), abs=1e-3)
