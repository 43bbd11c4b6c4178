"""Span scores in every tagging scheme, against the spans from which the tags were written."""

import itertools

import numpy as np
import pytest

import seqppl as sp
from seqppl.checks import span_scores
from tests.tagging import SCHEMES, span_sets, written

SETS = list(span_sets(4, "XY"))


def overall(*paths, **options):
    return span_scores(*paths, **options).loc["(all)"].tolist()


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("kinds", ["XY", [""]])
def test_scores_are_those_of_the_spans_whether_or_not_the_scheme_is_named(scheme, kinds):
    truth = list(span_sets(4, kinds, gaps=kinds == "XY"))
    guess = [truth[i] for i in np.random.default_rng(0).integers(len(truth), size=len(truth))]
    right = sum(len(a & b) for a, b in zip(truth, guess, strict=True))
    real, found = (sum(map(len, sets)) for sets in (truth, guess))
    paths = [[written(scheme, spans, 4) for spans in sets] for sets in (truth, guess)]
    for strict, named in itertools.product([False, True], [None, scheme]):
        assert overall(*paths, scheme=named, strict=strict) == pytest.approx(
            [right / found, right / real, 2 * right / (real + found), real]
        )


@pytest.mark.parametrize("scheme", SCHEMES)
def test_a_scheme_allows_the_paths_that_it_writes_and_no_others(scheme):
    legal = {tuple(written(scheme, spans, 4)) for spans in SETS}
    tags = sorted({tag for path in legal for tag in path})
    first, transitions, last = sp.CRF(tags, allowed=scheme)._structure.allowed()
    paths = np.array(list(itertools.product(range(len(tags)), repeat=4)))
    kept = first[paths[:, 0]] & transitions[paths[:, :-1], paths[:, 1:]].all(1) & last[paths[:, -1]]
    assert set(map(tuple, np.array(tags)[paths[kept]].tolist())) == legal


@pytest.mark.parametrize(
    ("truth", "guess", "recall"),
    [
        ("I-X B-X O I-X I-Y", "I-X B-X O B-X B-Y", 2 / 4),  # In IOB1, B only follows its own type.
        ("E-X I-X O I-X I-Y", "E-X I-X O E-X E-Y", 2 / 4),  # In IOE1, E only precedes its own type.
        ("E-X I-X E-X O E-Y", "E-X I-X I-X O I-Y", 1 / 3),
        ("S B M E B E", "S M M E B M", 1 / 3),
        ("I-X O I-X", "I-X O B-X", 1 / 2),
    ],
)
def test_strict_scores_drop_predictions_that_break_the_scheme_of_the_truth(truth, guess, recall):
    paths = [truth.split()], [guess.split()]
    assert overall(*paths)[:2] == [1, 1]
    assert overall(*paths, strict=True)[:2] == pytest.approx([1, recall])


@pytest.mark.parametrize(
    ("truth", "guess", "message"),
    [
        ("B-X O I-X O I-X", "O O O O O", "3 spans, those well formed are 1 in BIO, 2 in IOB1"),
        ("B-X I-X", "M-X E-X", "No scheme has all the letters"),
    ],
)
def test_tags_that_settle_no_scheme_say_why(truth, guess, message):
    with pytest.raises(ValueError, match=message):
        span_scores([truth.split()], [guess.split()], strict=True)


@pytest.mark.parametrize("states", ["SI", "WS", "BM", "BME"])
def test_ordinary_states_are_not_scored_as_spans(states):
    with pytest.raises(ValueError, match="may be ordinary states"):
        span_scores([list(states)], [list(states)])


def test_true_spans_are_not_left_out_in_silence():
    paths = [["B-X", "I-X"]] * 19 + [["O", "I-X"]]
    with pytest.warns(UserWarning, match="1 of 20 true spans for breaking BIO.*sequence 19"):
        assert overall(paths, paths, strict=True) == [1, 1, 1, 19]
    paths = [["I-X", "B-X"]]
    with pytest.warns(UserWarning, match="follow IOB1"):
        span_scores(paths, paths, scheme="BIO", strict=True)


def test_a_fit_names_the_scheme_that_its_labels_follow():
    data = sp.Sequences(inputs=[["ann", "bob"]], labels=[["I-X", "B-X"]])
    with pytest.raises(ValueError, match="give allowed='IOB1'"):
        sp.fit_gradient(sp.CRF(allowed="BIO"), data)
