"""scikit-learn's compiled code trusts the indices in its trees, and a wrong one crashes Python."""

from typing import Any

import numpy as np

_LEAF = -1


def check_state(kind: type, arguments: tuple | None, state: Any) -> None:
    """Check the state of a compiled class before it is built."""
    match kind.__name__:
        case "Tree":
            _check_decision_tree(*arguments or (), **state)
        case "KDTree" | "BallTree" | "KDTree32" | "BallTree32" | "KDTree64" | "BallTree64":
            _check_search_tree(kind.__name__.startswith("KD"), *state)


def check_estimator(estimator: Any) -> None:
    """Check that its compiled parts agree with the sizes of its inputs and its results."""
    held = getattr(estimator, "__dict__", {})
    if "tree_" in held and "n_outputs_" in held:
        tree = held["tree_"]
        sizes = held.get("n_features_in_"), held["n_outputs_"]
        _require(sizes == (tree.n_features, tree.n_outputs), "has other sizes than its estimator")
    if "estimators_" in held and "n_estimators" in held:
        _check_ensemble(held)
    if type(estimator).__name__ == "TreePredictor":
        nodes = held["nodes"]
        inner = nodes["is_leaf"] == 0
        _checked_depth(nodes["left"].astype(int), nodes["right"].astype(int), inner)
    if "support_vectors_" in held and isinstance(held["support_vectors_"], np.ndarray):
        _check_support_vectors(held)


def _require(condition: Any, fault: str) -> None:
    if not np.all(condition):
        raise ValueError(f"A tree {fault}")


def _checked_depth(left: np.ndarray, right: np.ndarray, inner: np.ndarray) -> int:
    """The tree's depth. Each node but the first must be the child of one that comes before it."""
    parents, children = np.flatnonzero(inner), np.stack([left[inner], right[inner]])
    _require(
        np.array_equal(np.sort(children, None), np.arange(1, len(inner)))
        and len(inner)
        and (children > parents).all(),
        "has a branch that leads nowhere, or back",
    )
    depth, level = 0, np.flatnonzero(inner[:1])
    while len(level):
        below = np.concatenate([left[level], right[level]])
        depth, level = depth + 1, below[inner[below]]
    return depth


def _check_decision_tree(
    features: int,
    classes: np.ndarray,
    outputs: int,
    categories: np.ndarray | None = None,
    *later: Any,
    max_depth: int,
    node_count: int,
    nodes: np.ndarray,
    values: np.ndarray,
    **_: Any,
) -> None:
    """Newer releases also count each column's `categories`, and later ones may add more."""
    _require(
        categories is None or categories.shape == (features,), "has other columns than it says"
    )
    _require(outputs > 0 and classes.shape == (outputs,) and classes.min() > 0, "has no classes")
    _require(nodes.shape == (node_count,), "has another number of nodes than it says")
    _require(values.shape == (node_count, outputs, classes.max()), "lacks a value for some nodes")
    left, right, inner = nodes["left_child"], nodes["right_child"], nodes["left_child"] != _LEAF
    _require(right[~inner] == _LEAF, "has a leaf with a branch")
    _require(
        _checked_depth(left, right, inner) <= max_depth <= node_count,
        "has another depth than it says",
    )
    tested = nodes["feature"][inner]
    _require((tested >= 0) & (tested < features), "tests a column that it lacks")


def _check_ensemble(held: dict[str, Any]) -> None:
    """An ensemble checks a table's width once, and boosting adds each tree to its own column."""
    members = held["estimators_"]
    if isinstance(members, np.ndarray):
        width = held["n_trees_per_iteration_"]
        _require(members.ndim == 2 and members.shape[1] == width, "of boosting has no column")
        _require(width == 1 or width == held["n_classes_"], "of boosting has no class")
        _require(
            [hasattr(getattr(x, "tree_", 0), "node_count") for x in members.flat], "is missing"
        )
        members = list(members.flat)
    subsets = held.get("estimators_features_", [])
    _require([max(x) < held["n_features_in_"] for x in subsets], "reads other columns than exist")
    for i, member in enumerate(members):
        if hasattr(member, "tree_"):
            widths = held["n_features_in_"], *map(len, subsets[i : i + 1])
            _require(member.tree_.n_features in widths, "reads other columns than its ensemble")


def _check_search_tree(
    boxes: bool,
    points: np.ndarray,
    order: np.ndarray,
    nodes: np.ndarray,
    bounds: np.ndarray,
    leaf_size: int,
    levels: int,
    count: int,
    *rest: Any,
) -> None:
    """Node i has the children 2i + 1 and 2i + 2, and holds a stretch of the points' `order`."""
    (size, width), (metric, weights) = points.shape, rest[-2:]
    _require(np.array_equal(np.sort(order), np.arange(size)), "holds points that it lacks")
    _require(
        count > 0 and nodes.shape == (count,) and bounds.shape == (1 + boxes, count, width),
        "has another number of nodes than it says",
    )
    _require(
        2 * np.flatnonzero(nodes["is_leaf"] == 0) + 2 < count, "has a branch that leads nowhere"
    )
    first, last = nodes["idx_start"], nodes["idx_end"]
    _require((first >= 0) & (first <= last) & (last <= size), "holds points that it lacks")
    _require(weights is None or weights.shape == (size,), "lacks a weight for some points")
    _require(type(metric).__module__ == "sklearn.metrics._dist_metrics", "has no distance")


def _check_support_vectors(held: dict[str, Any]) -> None:
    count, classes = len(held["support_"]), len(held["_n_support"])
    pairs = classes * (classes - 1) // 2
    counts = held["_n_support"] if "classes_" in held else held["_n_support"][:1]
    if not (
        held["_dual_coef_"].shape == (classes - 1, count)
        and held["_intercept_"].shape == (pairs,)
        and held["_probA"].shape == held["_probB"].shape
        and len(held["_probA"]) in (0, pairs)
        and counts.min() >= 0
        and (counts.sum() == count or "classes_" not in held)
        and held["support_vectors_"].shape in ((count, held["shape_fit_"][-1]), (0, 0))
    ):
        raise ValueError("The support vectors do not match their coefficients")
