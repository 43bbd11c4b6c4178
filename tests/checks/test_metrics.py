import re

import numpy as np
import pytest
from sklearn.metrics import precision_recall_fscore_support

from seqppl import checks


def random_paths(tags, seed):
    rng = np.random.default_rng(seed)
    truth = [rng.choice(tags, n) for n in rng.integers(0, 9, 200)]
    return truth, [np.where(rng.random(len(y)) < 0.8, y, rng.choice(tags, len(y))) for y in truth]


def test_token_scores_equal_scikit_learns():
    truth, predicted = random_paths(list("abc"), 0)
    scores, flat = checks.token_scores(truth, predicted), (np.hstack(truth), np.hstack(predicted))
    np.testing.assert_allclose(
        scores.loc[list("abc")].T, precision_recall_fscore_support(*flat, average=None)
    )
    assert scores.loc["(all)", "f1"] == pytest.approx(checks.accuracy(truth, predicted))
    assert checks.accuracy(truth, predicted) == np.mean(flat[0] == flat[1])


def test_unknown_labels_and_empty_sequences_do_not_count():
    truth, predicted = [["a", None], ["a", "b"], [None], []], [["a", "b"], ["a", "a"], ["b"], []]
    assert checks.sequence_accuracy(truth, predicted) == 0.5
    assert checks.token_scores(truth, predicted)["support"].tolist() == [2, 1, 3]


@pytest.mark.parametrize(
    ("scheme", "strict", "pattern"),
    [
        ("BIO", False, r"[BI]-(.)(?:I-\1)*"),
        ("BIO", True, r"B-(.)(?:I-\1)*"),
        ("BILOU", True, r"U-(.)|B-(.)(?:I-\2)*L-\2"),
    ],
)
def test_spans_are_those_that_a_regular_expression_finds(scheme, strict, pattern):
    def spans(paths):
        text = " ".join("".join(tag.ljust(3) for tag in path) for path in paths)
        return {(*match.span(), match[0][2]) for match in re.finditer(pattern, text)}

    tags = ["O", *(f"{a}-{b}" for a in scheme.replace("O", "") for b in "XY")]
    truth, predicted = random_paths(tags, 1)
    real, found = spans(truth), spans(predicted)
    scores = checks.span_scores(truth, predicted, scheme=scheme, strict=strict)
    right = len(real & found)
    expected = [right / len(found), right / len(real), 2 * right / (len(real) + len(found))]
    assert scores.loc["(all)"].tolist() == pytest.approx([*expected, len(real)])
    assert scores.loc["X", "support"] == sum(span[2] == "X" for span in real)


@pytest.mark.parametrize(
    ("truth", "predicted", "message"),
    [
        ([["NOUN", "VERB"]], [["NOUN", "NOUN"]], "'NOUN' is not a BIO tag"),
        ([["O", None]], [["O", "O"]], "every true label"),
        ([["O", "O"]], [["O"]], "2 true labels and 1 predicted"),
        ([["O"], ["O"]], [["O"]], "2 true paths and 1 predicted"),
        ([["O"]], [[0]], "both as names"),
        ([["O", "O"]], [["O", None]], "no predicted label"),
    ],
)
def test_mistakes_are_named(truth, predicted, message):
    with pytest.raises(ValueError, match=message):
        checks.span_scores(truth, predicted)


def test_a_named_scheme_refuses_the_letters_of_another():
    with pytest.raises(ValueError, match="'L-X' is not a BIO tag"):
        checks.span_scores([["B-X", "L-X"]], [["O", "O"]], scheme="BIO")


@pytest.mark.parametrize(("strict", "f1"), [(False, 1), (True, 0)])
def test_a_span_that_opens_inside_counts_unless_strict(strict, f1):
    scores = checks.span_scores([["B-X", "I-X"]], [["I-X", "I-X"]], strict=strict)
    assert scores.loc["(all)", "f1"] == f1
