"""What every learner promises."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone, is_classifier
from sklearn.utils.estimator_checks import check_estimator

import seqppl as sp
from benchmarks import corpora
from seqppl import learners

LEARNERS = [
    learners.LeastMedianSquares(200),
    learners.ModelTree(),
    learners.MultilayerPerceptron(max_iter=100),
    learners.RBFNetwork(),
    learners.RBFClassifier(),
    learners.ConjunctiveRule(),
    learners.ConjunctiveRuleClassifier(),
]
every = pytest.mark.parametrize("learner", LEARNERS, ids=lambda x: type(x).__name__)


def roads(rows=200):
    """The target is 10 higher on a bridge, and the numbers say nothing of that."""
    rng = np.random.default_rng(0)
    X = pd.DataFrame(
        {"wind": rng.normal(size=rows), "road": rng.choice(["bridge", "cut", "flat"], rows)}
    )
    return X, 10.0 * (X["road"] == "bridge")


def fitted(learner, X, y):
    return clone(learner).fit(X, y if is_classifier(learner) else y + np.sin(np.arange(len(y))) / 9)


def test_every_learner_is_tested():
    assert {type(x).__name__ for x in LEARNERS} == set(learners.__all__)


@every
@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_scikit_learns_checks_pass(learner):
    check_estimator(type(learner)())


@every
def test_nominal_columns_are_learnt_from_despite_gaps(learner):
    X, y = roads()
    X.loc[::7, "wind"], X.loc[3::20, "road"] = np.nan, None
    model = fitted(learner, X, y)
    new = pd.DataFrame({"wind": [0, np.nan, 0, 0], "road": ["bridge", "cut", "tunnel", None]})
    found = model.predict(new)
    assert_allclose(found[:2], [10, 0], atol=1)
    assert found[2] == found[3]  # A new level is a gap.
    assert -1 < found[3] < 11


@every
def test_the_kind_of_frame_does_not_matter(learner):
    X, y = roads()
    X.loc[::7, "wind"] = np.nan
    expected = fitted(learner, X, y).predict(X)
    forms = (
        X.convert_dtypes(),
        X.astype({"road": "category"}),
        X.assign(road=" " + X["road"]),
        pl.DataFrame(X.to_dict("list")),
        X.to_numpy(),
    )
    for form in forms:
        assert_allclose(fitted(learner, form, y).predict(form), expected, atol=1e-6)


def test_numbers_as_names_and_nullable_labels_are_kept():
    X, y = roads()
    X = X.set_axis([701, 702], axis=1)
    rule = learners.ConjunctiveRuleClassifier().fit(X, (y > 0).astype("boolean"))
    assert "if 702 is" in str(rule) and rule.predict(X).dtype == bool
    with pytest.raises(ValueError, match="columns were 701, 702"):
        rule.predict(X[[702, 701]])


@every
def test_units_do_not_matter(learner):
    X, _ = roads()
    y, other = 10.0 * (X["wind"] > 0.3), X.assign(wind=1e6 + 1e3 * X["wind"])
    found = fitted(learner, other, y).predict(other)
    assert_allclose(found, fitted(learner, X, y).predict(X), atol=1e-3)


@every
def test_a_learner_plugs_into_a_sliding_window(learner):
    x = np.random.default_rng(0).integers(2, size=(8, 40))
    y = 10 * np.pad(x, ((0, 0), (1, 0)))[:, :-1]
    window = sp.windows.SlidingWindow(learner, left=1, right=0)
    found = window.fit(list(x[:6] * 1.0), list(y[:6])).predict(list(x[6:] * 1.0))
    assert_allclose(np.array(found, float), y[6:], atol=1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda X, y: (X.assign(wind=[*map(str, X["wind"][1:]), "calm"]), y), "looks like numbers"),
        (lambda X, y: (X.assign(day=pd.Timestamp("2024")), y), "'day' holds times"),
        (lambda X, y: (X.assign(day=pd.Timestamp("2024").date()), y), "'day' holds times"),
        (lambda X, y: (X.assign(wind=np.inf), y), "infinity"),
        (lambda X, y: (X, y.mask(y.index == 5)), "NaN"),
        (lambda X, y: (X, X["road"]), "use a classifier"),
    ],
)
def test_bad_tables_are_named(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        learners.ModelTree().fit(*change(*roads()))


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (learners.LeastMedianSquares(0), "subsets"),
        (learners.ModelTree(smoothing=-1), "smoothing"),
        (learners.MultilayerPerceptron(momentum=1), "momentum"),
        (learners.MultilayerPerceptron([3, 0]), "hidden"),
        (learners.RBFNetwork(basis="gauss"), "gaussian"),
        (learners.RBFNetwork(width=0), "width"),
        (learners.ConjunctiveRule(holdout=1), "holdout"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_settings_are_named(learner, message):
    with pytest.raises(ValueError, match=message):
        learner.fit(*roads())


@pytest.mark.corpus
@pytest.mark.parametrize(
    ("learner", "peer"),
    [
        (learners.LeastMedianSquares(), "LeastMedSq"),
        (learners.ModelTree(), "M5P"),
        (learners.MultilayerPerceptron(), "MultilayerPerceptron"),
        (learners.RBFNetwork(), "RBFNetwork_B20"),
        (learners.ConjunctiveRule(), "ConjunctiveRule"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_errors_are_near_wekas(reference_data, learner, peer):
    one, spread = (
        pd.read_csv(reference_data / "weka" / name).groupby(["learner", "dataset"])["mae"].mean()
        for name in ("results.csv", "seed_spread.csv")
    )
    theirs, tables = spread.combine_first(one)[peer], ["weather", "cpu", "cpu_vendor"]
    assert np.mean([corpora.table_error(learner, x) / theirs[x] for x in tables]) <= 1.1
