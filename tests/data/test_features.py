"""Inputs as users give them, and as templates make them."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import seqppl as sp
from seqppl import features


def names(data):
    return [[set(step) for step in sequence] for sequence in data.inputs]


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (["a", "b"], [{"a": 1}, {"b": 1}]),
        ([["a", "b", "a"], []], [{"a": 2, "b": 1}, {}]),
        ([{"a"}, ("b",)], [{"a": 1}, {"b": 1}]),
        ([{"w": "a", "n": 2.5, "up": True}], [{"w:a": 1, "n": 2.5, "up": 1}]),
        ([{"w": "1"}, {"w": 1}], [{"w:1": 1}, {"w": 1}]),
        ([{"in": {"w": "a"}, "tags": ["x", "y"]}], [{"in:w:a": 1, "tags:x": 1, "tags:y": 1}]),
        ([{"w": "a", "v": np.array([3.0, 4.0])}], [{"v:0": 3, "v:1": 4, "w:a": 1}]),
        ([[1.0, 2.0]], [{0: 1, 1: 2}]),
    ],
)
def test_steps_become_named_features(steps, expected):
    assert sp.Sequences(inputs=[steps]).inputs == [expected]


@pytest.mark.parametrize("library", [pd, pl])
def test_a_frame_mixes_numbers_and_symbols(library):
    frame = library.DataFrame({"id": [7, 3, 7], "size": [0.5, 1.5, 2.5], "word": list("aba")})
    data = sp.Sequences.from_frame(frame, inputs=["size", "word"], by="id")
    first = [{"size": 0.5, "word:a": 1}, {"size": 2.5, "word:a": 1}]
    assert data.inputs == [first, [{"size": 1.5, "word:b": 1}]]


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([np.ones((2, 2)), np.array([[1, 1], [1, np.inf]])], "sequence 1 hold infinity at step 1"),
        ([[["a"], ["b", 1.0]]], "text and numbers at step 1"),
        ([np.ones((2, 2)), np.ones((2, 3))], r"shape \(3,\)"),
        ([[{"v": [1.0, 2.0]}, {"w": "a"}]], "no vector 'v' at step 1"),
    ],
)
def test_unreadable_inputs_are_located(inputs, message):
    with pytest.raises(ValueError, match=message):
        sp.Sequences(inputs=inputs)


@pytest.mark.parametrize("pad", [True, False])
def test_ngrams_equal_a_loop_and_stay_within_their_sequence(pad):
    rng = np.random.default_rng(0)
    sentences = [rng.choice(["a", "B", "c", None], n).tolist() for n in (5, 1, 0, 2, 9)]

    def grams(words, t):
        padded = ["<s>" if pad else None] * 3 + words + ["</s>" if pad else None] * 3
        found = {at: padded[t + 3 + at : t + 5 + at] for at in (-3, -1, 0)}
        return {f"lower[{at}:{at + 2}]={' '.join(x).lower()}" for at, x in found.items() if all(x)}

    data = features.extract(sentences, features.ngrams(2, [-3, -1, 0], lower=True, pad=pad))
    assert names(data) == [[grams(words, t) for t in range(len(words))] for words in sentences]


def test_affixes_shapes_and_ends():
    templates = features.bias(), features.ends(), features.affixes([2]), features.shape()
    assert names(features.extract([["Mig-29", "É"]], *templates))[0] == [
        {"bias", "first", "prefix2=mi", "suffix2=29", "title", "digit", "hyphen", "shape=Xx-d"},
        {"bias", "last", "prefix2=é", "suffix2=é", "title", "upper", "shape=X"},
    ]


def test_templates_add_to_the_inputs_and_pick_a_channel():
    frame = pd.DataFrame({"word": ["a", "b"], "tag": ["X", "Y"], "size": [1.0, 2.0]})
    data = sp.Sequences.from_frame(frame, observations=["word", "tag"], inputs="size")
    found = features.extract(data, features.offsets(-1, "tag")).inputs
    assert found == [[{"size": 1, "tag[-1]=<s>": 1}, {"size": 2, "tag[-1]=X": 1}]]
    with pytest.raises(ValueError, match="'word', 'tag'"):
        features.extract(data, features.offsets(0))
    with pytest.raises(ValueError, match="measurements as inputs"):
        features.extract([[0.5, 1.0]], features.offsets(0))


def test_features_that_are_all_unknown_draw_a_warning():
    model = sp.CRF(2, weight={"[0]=a": {0: 1.0}})
    with pytest.warns(UserWarning, match="Extract them as for the fit"):
        model.infer([list("abcdefghij")])


def test_lower_cased_features_have_names_of_their_own():
    templates = [
        make(sizes, lower=lower)
        for make, sizes in ((features.offsets, [0]), (features.affixes, [1]))
        for lower in (False, True)
    ]
    (step,) = features.extract([["ada"]], *templates).inputs[0]
    assert list(step.values()) == [1] * 6


@pytest.mark.parametrize(
    ("step", "message"),
    [
        ({"n": [["x", "y"], ["z"]]}, "text or numbers"),
        ({"n": ["x", ["z"]]}, "a mix of text and numbers"),
    ],
)
def test_an_unreadable_dict_is_named(step, message):
    with pytest.raises(ValueError, match=message):
        sp.Sequences(inputs=[[step]])
