import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.tree import DecisionTreeRegressor

import seqppl as sp
from seqppl.windows import RecurrentSlidingWindow, SlidingWindow, select

METHODS = ["forward", "backward", "ridge", "l1", "mutual_information", "relief", "chow_liu"]
PLANTED = {"a[-1]", "b[-5]"}


def planted(rule, seed=0, sequences=6, steps=200, binary=False):
    rng = np.random.default_rng(seed)
    X = [pd.DataFrame(rng.normal(size=(steps, 2)), columns=["a", "b"]) for _ in range(sequences)]
    X = [(x > 0) * 1.0 for x in X] if binary else X
    y = [rule(x.a.shift(1).fillna(0), x.b.shift(5).fillna(0), rng.normal(size=steps)) for x in X]
    return X, [np.asarray(part) for part in y]


def numbers(a, b, noise):
    return a - 0.8 * b + 0.3 * noise


def classes(a, b, noise):
    return np.where(numbers(a, b, noise) > 0, "up", "down")


@pytest.mark.parametrize("rule", [numbers, classes])
@pytest.mark.parametrize("method", METHODS)
@pytest.mark.slow
def test_each_strategy_finds_planted_lags(method, rule):
    found = select(*planted(rule), method=method, left=6)
    assert set(found.columns[:2]) == PLANTED
    assert len(found.columns) <= 4
    assert found.to_frame().loc["b[-5]", ["input", "offset"]].tolist() == ["b", -5]


@pytest.mark.parametrize("method", METHODS)
def test_nothing_is_found_in_noise(method):
    assert select(*planted(lambda a, b, noise: noise), method=method, left=1).columns == []


@pytest.mark.parametrize("as_classes", [True, False])
def test_relief_sees_an_xor_pair_that_mutual_information_misses(as_classes):
    data = planted(lambda a, b, noise: (a != b).astype(int), binary=True)
    relief, information = (
        select(*data, method=method, left=6, classes=as_classes).columns
        for method in ("relief", "mutual_information")
    )
    assert set(relief) == PLANTED
    assert not PLANTED & set(information)


def test_the_aic_score_is_half_the_change_in_statsmodels_aic():
    from statsmodels.api import OLS, add_constant

    x = pd.DataFrame(np.random.default_rng(1).normal(size=(200, 4)), columns=list("abce"))
    x, y = x[list("abc")], x.a + 0.4 * x.b + x.e
    found = select([x], [y.to_numpy()], left=0, criterion="aic")
    both, one = (OLS(y, add_constant(x[names])).fit().aic for names in (["a", "b"], ["a"]))
    assert found.columns == ["a[0]", "b[0]"]
    assert found.to_frame().loc["b[0]", "score"] == pytest.approx((one - both) / 2)


def test_cross_validation_holds_out_whole_sequences():
    """An id predicts its own sequence's level, and no other's."""
    rng = np.random.default_rng(0)
    X = [pd.DataFrame({"id": i, "x": rng.integers(2, size=30)}) for i in range(20)]
    y = [(3 * x.x + rng.normal() + 0.01 * rng.normal(size=30)).to_numpy() for x in X]
    assert select(X, y, left=0, estimator=DecisionTreeRegressor()).columns == ["x[0]"]


def test_the_chow_liu_tree_recovers_a_chain():
    noise = np.random.default_rng(0).normal(size=(4, 2000))
    a, b, y = np.cumsum(noise[:3], 0)
    found = select([pd.DataFrame({"a": a, "b": b, "c": noise[3]})], [y], method="chow_liu", left=0)
    assert found.tree[["a", "b"]].to_numpy().tolist() == [["a[0]", "b[0]"], ["b[0]", "label"]]
    assert found.columns == ["b[0]"]


@pytest.mark.parametrize("method", ["forward", "l1", "relief"])
def test_keep_sets_the_number(method):
    found = select(*planted(numbers), method=method, left=5, keep=3)
    assert len(found.columns) == 3
    assert PLANTED < set(found.columns)


def test_a_window_reads_only_the_chosen_columns():
    X, y = planted(numbers)
    found = select(X, y, method="l1", left=6)
    window = SlidingWindow(LinearRegression(), 6, 0, columns=found.columns).fit(X, y)
    weights = dict(zip(window.get_feature_names_out(), window.estimator_.coef_, strict=True))
    assert set(weights) == PLANTED | {"outside[-1]", "outside[-5]"}
    assert weights["b[-5]"] == pytest.approx(-0.8, abs=0.03)
    assert window.score(*planted(numbers, seed=1)) > 0.9
    assert found.plot().lines[0].get_xydata().tolist() == [[-5, 1], [-1, 0]]
    plt.close("all")
    with pytest.raises(ValueError, match=r"got 'b\[-5\]'"):
        SlidingWindow(LinearRegression(), 2, 0, columns=found.columns).fit(X, y)


def test_earlier_labels_and_named_features_are_candidates():
    rng = np.random.default_rng(0)
    X = [list(rng.choice(list("pqr"), 60)) for _ in range(8)]
    y = [list(rng.choice(["x", "y"], 2)) * 30 for _ in X]
    found = select(sp.Sequences(inputs=X, labels=y), method="ridge", feedback=2, keep=2)
    assert set(found.columns) == {"label[-2]=x", "label[-2]=y"}
    window = RecurrentSlidingWindow(LogisticRegression(), 1, 0, feedback=2, columns=found.columns)
    assert list(window.fit(X, y).get_feature_names_out()) == ["label[-2]=x", "label[-2]=y"]
    assert len(window.predict(X)[0]) == 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "lasso"}, "method must be"),
        ({"method": "l1", "criterion": "aic"}, "are for the methods"),
        ({"keep": 0}, "keep must be"),
        ({"left": 1500}, "selection takes 2,000"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        select(*planted(numbers, sequences=1), **options)
