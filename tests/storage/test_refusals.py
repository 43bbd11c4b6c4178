"""A file that holds what no constructor or fit would give is refused, and says what is wrong."""

import equinox as eqx
import jax
import numpy as np
import pytest
from sklearn import ensemble, neighbors, svm, tree

import seqppl as sp
from seqppl import _archive, graphs, learners, losses
from seqppl import emissions as em
from tests.storage.catalogue import OWN, Cauchy, Levels, Switching

MOVES = {"initial": [0.5, 0.5], "transition": [[0.9, 0.1], [0.2, 0.8]]}
X = np.random.default_rng(0).normal(size=(60, 3))
Y = (X[:, 0] * X[:, 1] > 0).astype(int)


@pytest.fixture
def edited(tmp_path):
    """Saves a thing, changes the first field of that name in its file, and loads it.

    `change` is a new value, or a function that changes an array in place.
    """

    def load(thing, name, change):
        sp.save(thing, path := tmp_path / "file")
        manifest, arrays = _archive.read(path)
        node = next(x for x in nodes(manifest["object"]) if x.get(name) is not None)
        if callable(change):
            array = next(x for x in nodes(node[name]) if x.get("@") == "array")
            change(arrays[array["name"]])
        else:
            node[name] = change
        _archive.write(path, manifest, arrays)
        return sp.load(path, classes=OWN)

    return load


def nodes(node):
    if isinstance(node, dict):
        yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from nodes(child)


def put(place, value):
    return lambda array: array.__setitem__(place, value)


def put_in(field, place, value):
    return lambda array: array[field].__setitem__(place, value)


def hmm(emission, **changes):
    return sp.HMM(["a", "b"], emission, **MOVES | changes)


GAUSSIAN = hmm(em.Gaussian([0, 3], [1, 2]))
SYMBOLS = hmm(em.Categorical([[0.3, 0.7], [0.5, 0.5]], symbols=["x", "y"]))
MIXTURE = hmm(em.Mixture(em.Gaussian(), 2, [[0.5, 0.5]] * 2))
COVARIANT = hmm(em.MultivariateGaussian(np.zeros((2, 2)), np.eye(2)))
ONE_WAY = hmm(em.Poisson([1, 2]), transition=[[0.5, 0.5], [0, 1]], allowed="left_to_right")
ENDING = hmm(em.Poisson([1, 2]), transition=[[0.5, 0.4]] * 2, final=True)
SEMI = sp.HSMM(3, em.Poisson(), em.Poisson(), transition=(1 - np.eye(3)) / 2)
TAGGER = sp.CRF(["a", "b"], weight={"word": {"a": 1.0}})
PUSH = eqx.nn.Linear(2, 1, key=jax.random.key(0))
OWN_PARTS = sp.HMM(
    2, Cauchy(loc=[0, 1], width=1), transition=Switching(chance=0.1, push=PUSH, inputs=True)
)
OWN_MODEL = Levels(states=["a", "b"], mean=[0, 1], moves=MOVES["transition"])
DATA = sp.Sequences([[1.0, 2.0], [3.0]], weights=[1, 2])


@pytest.mark.parametrize(
    ("thing", "name", "change", "message"),
    [
        (GAUSSIAN, "transition", put(0, 0.9), "transition must sum to 1, but sums to 1.8"),
        (GAUSSIAN, "transition", put((0, 0), 0.901), "sums to 1.001"),
        (GAUSSIAN, "_initial", put(..., [1.5, -0.5]), "initial must be at least 0"),
        (GAUSSIAN, "scale", put(0, -1), "scale must be above 0"),
        (GAUSSIAN.emission, "scale", put(0, 0), "scale must be above 0"),
        (GAUSSIAN, "mean", [0, 3], "mean is not an array"),
        (GAUSSIAN, "items", ["a", "a"], "different names"),
        (GAUSSIAN, "_sticky", -1, "sticky must be finite and not negative"),
        (hmm(em.Gaussian([0, 3], 1, tied="scale")), "scale", put(0, 2), "is tied"),
        (hmm(em.Bernoulli([0.1, 0.9])), "probs", put(0, 1.1), "at most 1"),
        (hmm(em.Binomial([0.1, 0.9], trials=3)), "trials", -3, "trials must be at least 1"),
        (hmm(em.Autoregressive(2)), "order", 0, "order must be at least 1"),
        (SYMBOLS, "probs", put(0, 0.4), "probs must sum to 1"),
        (SYMBOLS, "unknown", "guess", "unknown must be one of"),
        (MIXTURE, "share", put(0, 0.4), "share must sum to 1"),
        (COVARIANT, "covariance", put(0, [[1, 2], [2, 1]]), "positive definite"),
        (ONE_WAY, "transition", put(1, 0.5), "allowed forbids it"),
        (ENDING, "final", put(0, 0.5), "must sum to 1"),
        (SEMI, "transition", put(0, [0.5, 0.5, 0]), r"transition\[0, 0\] must be 0"),
        (TAGGER, "cells", put((0, 0), 7), "a feature or a state that the model lacks"),
        (TAGGER, "cells", put((1, 0), -1), "a feature or a state that the model lacks"),
        (OWN_PARTS, "width", put(..., -1), "width must be above 0"),
        (OWN_PARTS, "chance", put(..., 2), "chance must be .*at most 1"),
        (OWN_MODEL, "moves", put(0, 0.9), "moves must sum to 1"),
        (OWN_MODEL, "items", ["a", "b", "c"], r"shape \(2,\), for 3 states"),
        (DATA, "lengths", put(0, 5), "different lengths"),
        (DATA, "_weights", put(0, -1), "not negative"),
        (losses.Blend(0.5), "_whole", 2, "from 0 to 1"),
        (losses.ChangeTime("a", 1, 5), "_late", put(..., -5), "must not be negative"),
        (losses.ChangeTime("a", costs=np.eye(3)), "_tables", put(0, np.nan), "must be finite"),
        (losses.CostMatrix(np.eye(2)), "_costs", put(0, np.inf), "must be finite"),
        (losses.Events("a", miss=1, false_alarm=1), "_miss", -1, "not negative"),
        (losses.FScore("a"), "_over", "words", "over must be one of"),
        (losses.Hyphenation("a"), "_false", -1, "not negative"),
        (losses.Pairwise(), "wrong_step", -1, "not negative"),
        (sp.sensors.SensorMonitor("A"), "_lifetime", 1, "at least 10 steps"),
        (graphs.Graph([(0, 1, "a")]), "target", put(0, 9), "a node that it lacks"),
        (graphs.Segmenter(2, 3), "longest", 1, "at least 2"),
    ],
    ids=lambda x: x if isinstance(x, str) else type(x).__name__,
)
def test_what_a_constructor_would_refuse(edited, thing, name, change, message):
    with pytest.raises(ValueError, match=message):
        edited(thing, name, change)


def test_a_sound_change_is_taken(edited):
    assert edited(GAUSSIAN, "scale", put(0, 7)).emission.scale.tolist() == [7, 2]
    tied = hmm(em.Gaussian([0, 3], 1, tied="scale"))
    assert edited(tied, "scale", put(1, 1 + 1e-7)).emission.scale[1] == 1 + 1e-7


def test_every_draw_is_checked_in_a_fit_and_in_a_stream(edited):
    data = sp.Sequences([[1.0, 2.0], [3.0]], groups=["x", "y"])
    fit = sp.sample_prior(sp.HMM(2, em.Gaussian()), data, pooled="emission.scale", draws=5)
    with pytest.raises(ValueError, match="scale must be above 0"):
        edited(fit, "group.emission.scale", put((0, 4, 1), -1))
    alarm = sp.Alarm(GAUSSIAN, losses.ChangeTime("b", 1, 5), horizon=4, level=0.9)
    assert edited(alarm, "horizon", 5).horizon == 5
    alarm.update(1.0)
    with pytest.raises(ValueError, match="sum to 1"):
        edited(alarm, "_belief", put((0, 1, 0), 2))
    stream = sp.Filter(fit.group("x"))
    with pytest.raises(ValueError, match="mean is not finite"):
        edited(stream, "draws", put((4, 1), np.nan))


@pytest.mark.parametrize(
    "estimator",
    [
        tree.DecisionTreeClassifier(random_state=0),
        ensemble.ExtraTreesRegressor(2, random_state=0),
        ensemble.GradientBoostingRegressor(n_estimators=2),
        ensemble.BaggingClassifier(n_estimators=2, max_features=2, random_state=0),
        ensemble.IsolationForest(n_estimators=2, max_features=2, random_state=0),
    ],
    ids=lambda x: type(x).__name__,
)
def test_a_broken_decision_tree(edited, estimator):
    estimator.fit(X, Y)
    if hasattr(estimator, "_loss") and type(estimator._loss.closs).__module__ == "_loss":
        pytest.skip("save refuses boosting where its loss does not name scikit-learn as its module")
    for name, change, message in [
        ("nodes", put_in("left_child", 0, 10**9), "leads nowhere"),
        ("nodes", put_in("right_child", 0, 0), "leads nowhere, or back"),
        ("nodes", put_in("right_child", 0, -2), "leads nowhere"),
        ("nodes", put_in("feature", 0, 3), "tests a column that it lacks"),
        ("node_count", 10**6, "another number of nodes"),
        ("n_features_in_", 1, "other (sizes|columns)"),
    ]:
        with pytest.raises(ValueError, match=message):
            edited(estimator, name, change)


@pytest.mark.parametrize("algorithm", ["kd_tree", "ball_tree"])
def test_a_broken_tree_of_neighbours(tmp_path, algorithm):
    nearest = neighbors.KNeighborsClassifier(algorithm=algorithm, leaf_size=5).fit(X, Y)
    sp.save(nearest, path := tmp_path / "file")
    assert sp.load(path).predict(X).tolist() == nearest.predict(X).tolist()
    manifest, arrays = _archive.read(path)
    (name,) = (name for name, x in arrays.items() if x.dtype.names)
    for field, place, value in (("idx_end", 3, 10**9), ("is_leaf", -1, 0)):
        (changed := arrays[name].copy())[field][place] = value
        _archive.write(path, manifest, arrays | {name: changed})
        with pytest.raises(ValueError, match="A tree"):
            sp.load(path)


def test_support_vectors_that_do_not_match(edited):
    with pytest.raises(ValueError, match="support vectors do not match"):
        edited(svm.SVC().fit(X, Y), "_n_support", put(..., [-(10**6), 10**6]))


def test_a_broken_tree_or_rule_of_our_own(edited):
    grown = learners.ModelTree(prune=False).fit(X, np.abs(X[:, 0]))
    for name, change, message in [
        ("children", [], "leads nowhere"),
        ("column", -1, "a column that the fit lacks"),
        ("weights", put(0, np.nan), "must be finite"),
    ]:
        with pytest.raises(ValueError, match=message):
            edited(grown, name, change)
    with pytest.raises(ValueError, match="a column that the fit lacks"):
        edited(learners.ConjunctiveRule().fit(X, X[:, 0] > 0), "column", 3)
