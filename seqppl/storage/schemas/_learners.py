"""The schemas of the learners for tables."""

import copy
from typing import Any

from seqppl.parameters._given import checked, require_shape
from seqppl.storage._schema import Schema, are_indices, require


def _check_tests(learner: Any, tests: list[Any]) -> None:
    known = are_indices([test.column for test in tests], learner.n_features_in_)
    require(known, "A test is of a column that the fit lacks")
    checked("A test's cut", [test.cut for test in tests])


def _check_model_tree(tree: Any) -> None:
    waiting, seen, tests = [tree._root] if hasattr(tree, "_root") else [], set(), []
    while waiting:
        node = waiting.pop()
        branches = 0 if node.test is None else 2
        sound = len(node.children) == branches and id(node) not in seen
        require(sound, "A tree has a branch that leads nowhere, or into another")
        weights = checked("A node's weights", node.weights)
        require_shape("A node's weights", weights, (1 + len(tree._columns.terms),))
        seen.add(id(node))
        waiting += node.children
        tests += [node.test] * bool(branches)
    if tests:
        _check_tests(tree, tests)


def _check_rule(rule: Any) -> None:
    if hasattr(rule, "_tests"):
        _check_tests(rule, rule._tests)


def _without_range(learner: Any) -> Any:
    """A column's least and greatest values are training data, and only a perceptron reads them."""
    if hasattr(learner, "_columns"):
        learner = copy.copy(learner)
        learner._columns = copy.copy(learner._columns)
        learner._columns.low = learner._columns.high = None
    return learner


_LEARNER = Schema(
    "Learner",
    "learners._table",
    "feature_names_in_ n_features_in_ classes_ _levels _names",
    abstract=True,
)
_RULE = "holdout min_rows random_state _tests _outputs _rows"
_RBF = "centers basis width restarts random_state progress _columns _centres _widths _output"
SCHEMAS = [
    Schema(
        "LeastMedianSquares",
        "learners._least_median",
        "subsets random_state progress _columns inlier_mask_ coef_ intercept_",
        extends=_LEARNER,
        without_data=_without_range,
    ),
    Schema(
        "ModelTree",
        "learners._model_tree",
        "min_rows min_deviation prune smoothing progress _columns _root _gappy n_leaves_",
        extends=_LEARNER,
        without_data=_without_range,
        check=_check_model_tree,
    ),
    Schema("_Node", "learners._model_tree", "rows weights error size test children"),
    Schema(
        "MultilayerPerceptron",
        "learners._perceptron",
        "hidden learning_rate momentum max_iter tol batch_size random_state progress _columns "
        "_middle _half loss_curve_ _layers n_iter_",
        extends=_LEARNER,
    ),
    Schema("RBFNetwork", "learners._rbf", _RBF, extends=_LEARNER, without_data=_without_range),
    Schema("RBFClassifier", "learners._rbf", _RBF, extends=_LEARNER, without_data=_without_range),
    Schema(
        "ConjunctiveRule", "learners._rule", f"{_RULE} _mean", extends=_LEARNER, check=_check_rule
    ),
    Schema(
        "ConjunctiveRuleClassifier",
        "learners._rule",
        _RULE,
        extends=_LEARNER,
        check=_check_rule,
    ),
    Schema("Line", "learners._line", "weights intercept"),
    Schema("Test", "learners._splits", "column cut members above gaps_pass"),
    Schema("Indicators", "learners._table", "terms levels mean low high spread"),
]
