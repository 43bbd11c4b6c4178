"""What sets each learner apart."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.datasets import make_circles
from sklearn.linear_model import LinearRegression
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from benchmarks import corpora
from seqppl import learners


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("columns", [1, 5, 25])
def test_least_median_ignores_bad_rows_even_with_leverage(rng, columns):
    X = rng.normal(size=(500, columns))
    y, bad = 3 + X.sum(1) + rng.normal(0, 0.1, 500), np.arange(500) < 150
    X[bad, 0] += 4
    y[bad] -= 30
    model, clean = learners.LeastMedianSquares().fit(X, y), LinearRegression().fit(X[~bad], y[~bad])
    assert not model.inlier_mask_[bad].any()
    assert_allclose(model.coef_, clean.coef_, atol=0.01)
    assert model.intercept_ == pytest.approx(clean.intercept_, abs=0.01)


def test_least_median_keeps_rare_levels(rng):
    level = rng.choice(12, 2000, p=[0.01] * 4 + [0.12] * 8)
    X = pd.DataFrame({"a": rng.normal(size=2000), "level": pd.Categorical(level)})
    clean = X["a"] + rng.normal(0, 5, 12)[level]
    y = clean + rng.normal(0, 0.3, 2000) + 50 * (X.index % 10 == 0)
    assert_allclose(learners.LeastMedianSquares().fit(X, y).predict(X), clean, atol=0.4)


@pytest.mark.corpus
def test_least_median_withstands_corrupted_weather(reference_data):
    assert corpora.table_error(LinearRegression(), "weather_corrupt") > 11
    assert corpora.table_error(learners.LeastMedianSquares(), "weather_corrupt") < 0.8


def test_a_model_tree_prunes_a_plane_to_one_leaf(rng):
    X = rng.normal(size=(1000, 2))
    y = X @ [2, -1] + rng.normal(0, 0.1, 1000)
    tree = learners.ModelTree().fit(X, y)
    assert tree.n_leaves_ == 1 < learners.ModelTree(prune=False).fit(X, y).n_leaves_
    assert_allclose(tree.predict(X), LinearRegression().fit(X, y).predict(X), atol=1e-6)


def test_a_printed_tree_is_the_one_that_predicts(rng):
    X = pd.DataFrame(rng.uniform(-1, 1, (400, 2)), columns=["a", "b"])
    y = np.where(X["a"] > 0.2, 5 + 2 * X["b"], np.abs(X["b"])) + rng.normal(0, 0.05, 400)
    tree = learners.ModelTree().fit(X, y)
    branches, *models = str(tree).split("\n\n")
    assert len(models) == tree.n_leaves_ > 2
    found, asked = pd.Series(np.nan, X.index), []
    for line in branches.splitlines():
        test, leaf = re.fullmatch(r"[| ]*(.*):(?: model (\d+) .*)?", line).groups()
        asked[line.count("|") :] = [test]
        if leaf:
            rows = X.query(" and ".join(asked))
            found[rows.index] = rows.eval(" ".join(models[int(leaf) - 1].split()[2:]))
    assert_allclose(found, tree.predict(X), atol=0.005)
    assert tree.score(X, y) > 0.99


def test_a_tree_groups_levels_and_sends_gaps_where_they_fit(rng):
    X = pd.DataFrame({"site": rng.choice(list("abcd"), 400), "x": rng.normal(size=400)})
    y = np.where(X["site"].isin(["a", "c"]), 20 + X["x"], -X["x"])
    X.loc[(X["site"] == "a") & (X.index % 4 == 0), "site"] = None
    tree = learners.ModelTree(smoothing=0).fit(X, y)
    assert "site in {a, c} or a gap: model" in str(tree)
    assert_allclose(tree.predict(X), y, atol=1e-5)


def test_a_perceptron_learns_xor_with_two_layers_and_stops_when_it_is_good():
    X = np.tile([[0, 0], [0, 1], [1, 0], [1, 1]], (20, 1))
    y = X[:, 0] ^ X[:, 1]
    model = learners.MultilayerPerceptron([6, 4], tol=0.05).fit(X, y)
    assert_allclose(model.predict(X), y, atol=0.06)
    assert model.n_iter_ == len(model.loss_curve_) < 500
    assert model.loss_curve_[-1] <= (0.05 * y.std()) ** 2 < model.loss_curve_[-2]


@pytest.mark.slow
@pytest.mark.optimised
def test_a_perceptrons_defaults_follow_a_smooth_function_of_ten_inputs():
    """Weka's errs by about 0.1 on such a table, and the noise alone by 0.08."""
    rng = np.random.default_rng(7)
    X = rng.normal(size=(4000, 10))
    y = np.sin(X[:, 0]) + X[:, 1] * X[:, 2] + rng.normal(0, 0.1, 4000)
    model = learners.MultilayerPerceptron().fit(X[:2000], y[:2000])
    assert np.abs(model.predict(X[2000:]) - y[2000:]).mean() < 0.1


def test_a_rate_that_diverges_is_lowered_or_refused(rng):
    X = rng.normal(size=(100, 3))
    assert (
        learners.MultilayerPerceptron(learning_rate=50).fit(X, X.sum(1)).score(X, X.sum(1)) > -0.1
    )
    with pytest.raises(ValueError, match="diverges"):
        learners.MultilayerPerceptron(learning_rate=1e9).fit(X, X.sum(1))


@pytest.mark.parametrize("basis", ["gaussian", "multiquadric", "inverse_multiquadric", "cauchy"])
def test_every_basis_fits_a_curve_and_parts_two_rings(rng, basis):
    x, new = rng.uniform(0, 9, (2, 300, 1))
    network = learners.RBFNetwork(12, basis=basis, restarts=2).fit(x, np.sin(x[:, 0]))
    assert network.score(new, np.sin(new[:, 0])) > 0.99
    assert np.isfinite(network.predict([[1e9]])).all()
    X, y = make_circles(400, noise=0.05, factor=0.5, random_state=0)
    assert learners.RBFClassifier(basis=basis).fit(X[:200], y[:200]).score(X[200:], y[200:]) > 0.97


def test_a_rule_on_two_values_is_a_stump(rng):
    X = np.column_stack([rng.integers(2, size=200), np.ones(200)])
    y = X[:, 0] + rng.normal(size=200)
    rule, stump = learners.ConjunctiveRule(0).fit(X, y), DecisionTreeRegressor().fit(X, y)
    assert_allclose(rule.predict(X), stump.predict(X))
    rule, stump = learners.ConjunctiveRuleClassifier(0), DecisionTreeClassifier()
    assert_allclose(rule.fit(X, y > 0).predict_proba(X), stump.fit(X, y > 0).predict_proba(X))


def test_a_planted_rule_is_found_and_pruned_of_noise(rng):
    X = pd.DataFrame({"air": rng.integers(-10, 10, 900), "noise": rng.normal(size=900)})
    X["road"] = rng.choice(["bridge", "cut", "flat"], 900)
    icy = (X["air"] < 0) & (X["road"] == "bridge")
    rule = learners.ConjunctiveRule().fit(X, 5 * icy + rng.normal(size=900))
    tests = re.findall(r"(?m)^(?:if|and) (.*)", str(rule))
    assert sorted(tests) == ["air <= -0.5", "road is bridge"]
    labels = np.where(icy, "ice", "dry")
    rule = learners.ConjunctiveRuleClassifier().fit(X, labels)
    assert_array_equal(rule.predict(X), labels)
    assert "°C <= -0.5" in rule.describe(["°C", "b", "c"])
