"""Scores of each column of a table for a target, and the level that chance reaches."""

from collections.abc import Callable
from itertools import combinations
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float
from scipy.sparse.csgraph import minimum_spanning_tree
from scipy.stats import chi2, norm, rankdata
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.linear_model import LassoCV, RidgeClassifierCV, RidgeCV
from sklearn.metrics import mutual_info_score
from sklearn.neighbors import NearestNeighbors
from sklearn.preprocessing import minmax_scale, scale

from seqppl.runtime._progress import tracked

_CHANCE = 0.01  # The share of searches in which some useless column may be chosen.
_NEIGHBOURS, _ANCHORS = 10, 2000

Scores = Float[np.ndarray, " F"]
Scored = tuple[Scores, Bool[np.ndarray, " F"]]
"""The scores, and which columns are chosen."""


class Problem(NamedTuple):
    """`y` holds numbers or, with `classes`, their codes. `folds` are pairs of training and test."""

    x: Float[np.ndarray, "N F"]
    y: Float[np.ndarray, " N"]
    classes: bool
    folds: Callable[[], list[tuple[np.ndarray, np.ndarray]]]
    seed: int
    progress: bool

    def outputs(self) -> Float[np.ndarray, "C N"]:
        """The target, or an indicator for each class, standardised."""
        return scale(np.unique(self.y)[:, None] == self.y if self.classes else self.y[None], axis=1)


def ridge(problem: Problem) -> Scored:
    """The size of each standardised weight."""
    x, model = scale(problem.x), RidgeClassifierCV if problem.classes else RidgeCV
    y = problem.y if problem.classes else scale(problem.y)
    penalty = model(np.logspace(-3, 3, 13)).fit(x, y).alpha_
    inverse = np.linalg.inv(x.T @ x + penalty * np.eye(x.shape[1]))
    weights = problem.outputs() @ x @ inverse
    noise = (problem.outputs() - weights @ x.T).std(1, keepdims=True) + 1e-6
    errors = noise * np.linalg.norm(x @ inverse, axis=0)
    return np.abs(weights).max(0), (np.abs(weights) > _sigmas(weights.size) * errors).any(0)


def lasso(problem: Problem) -> Scored:
    """Each standardised weight's size, under the L1 penalty of the one-standard-error rule."""
    x, weights, outputs = scale(problem.x), [], problem.outputs()
    for y in tracked(outputs[: 1 if len(outputs) == 2 else None], "Classes", problem.progress):
        path = LassoCV(cv=problem.folds(), max_iter=20_000).fit(x, y)
        errors, best = path.mse_path_.mean(1), path.mse_path_.mean(1).argmin()
        margin = path.mse_path_[best].std(ddof=1) / np.sqrt(path.mse_path_.shape[1])
        penalty = path.alphas_[errors <= errors[best] + margin].max()
        weights.append(path.path(x, y, alphas=[penalty], max_iter=20_000)[1][:, 0])
    scores = np.abs(weights).max(0)
    return scores, scores > 1e-9


def mutual_information(problem: Problem) -> Scored:
    """In nats, by scikit-learn's estimate from nearest neighbours."""
    estimate = mutual_info_classif if problem.classes else mutual_info_regression
    discrete = np.array([len(np.unique(column)) <= 2 for column in problem.x.T])
    x = np.where(discrete, problem.x > problem.x.min(0), problem.x)

    def score(y: np.ndarray) -> Scores:
        return estimate(x, y, discrete_features=discrete, random_state=problem.seed)

    return _above_chance(problem, score, -(-100 // x.shape[1]))


def relief(problem: Problem) -> Scored:
    """ReliefF: how much more a column differs between near rows whose targets differ.

    For a numeric target this is RReliefF, which weighs each pair by its targets' difference.
    """
    x = minmax_scale(problem.x)
    anchors = np.random.default_rng(problem.seed).permutation(len(x))[:_ANCHORS]

    def nearest(rows: np.ndarray, among: np.ndarray, itself: bool) -> np.ndarray:
        search = NearestNeighbors(n_neighbors=min(_NEIGHBOURS + itself, len(among)), p=1)
        found = among[search.fit(x[among]).kneighbors(x[rows], return_distance=False)]
        # A row that has twins need not come first among its own neighbours.
        order = np.argsort(found == rows[:, None], 1, kind="stable")
        return np.take_along_axis(found, order, 1)[:, : found.shape[1] - itself]

    def for_classes(y: np.ndarray) -> Scores:
        total, share = np.zeros(x.shape[1]), {c: (y == c).mean() for c in np.unique(y)}
        for own in np.unique(y[anchors]):
            rows = anchors[y[anchors] == own]
            for other in share:
                near = nearest(rows, np.flatnonzero(y == other), bool(own == other))
                weight = -1 if own == other else share[other] / (1 - share[own])
                total += (
                    weight * np.abs(x[near] - x[rows, None]).sum((0, 1)) / max(near.shape[1], 1)
                )
        return total / len(anchors)

    if problem.classes:
        return _above_chance(problem, for_classes, 10)
    near = nearest(anchors, np.arange(len(x)), True)
    apart = np.abs(x[near] - x[anchors, None]).reshape(-1, x.shape[1])

    def for_numbers(y: np.ndarray) -> Scores:
        differ = np.abs(y[near] - y[anchors, None]).ravel() / np.ptp(y)
        unlike, alike = (pairs @ apart / (pairs.sum() or 1) for pairs in (differ, 1 - differ))
        return unlike - alike

    return _above_chance(problem, for_numbers, 30)


def chow_liu(problem: Problem) -> tuple[Scored, list[tuple[int, int, float]]]:
    """The target's neighbours in the spanning tree of most mutual information, and its edges.

    Numbers are cut at their quantiles. The target is the last node, and edges that chance could
    give are left out.
    """
    count, rows = problem.x.shape[1] + 1, len(problem.y)
    bins = int(np.clip(rows ** (1 / 3) / 2, 2, 10))

    def cut(column: np.ndarray, whole: bool = False) -> np.ndarray:
        if not whole and len(np.unique(column)) > bins:
            column = rankdata(column) * bins // (rows + 1)
        return np.unique(column, return_inverse=True)[1]

    codes = [*map(cut, problem.x.T), cut(problem.y, problem.classes)]
    shared, real = np.zeros((count, count)), np.zeros((count, count), bool)
    for a, b in tracked(list(combinations(range(count), 2)), "Pairs", problem.progress):
        width = codes[b].max() + 1
        counts = np.bincount(codes[a] * width + codes[b], None, (codes[a].max() + 1) * width)
        shared[a, b] = mutual_info_score(None, None, contingency=counts.reshape(-1, width))
        chance = chi2.isf(_CHANCE / count, max(codes[a].max() * codes[b].max(), 1))
        real[a, b] = 2 * rows * shared[a, b] > chance
    tree = minimum_spanning_tree(-shared * real).toarray()
    edges = [(int(a), int(b), -float(tree[a, b])) for a, b in np.argwhere(tree)]
    return (shared[:-1, -1], (tree + tree.T)[:-1, -1] != 0), edges


def _sigmas(tests: int) -> float:
    return float(norm.isf(_CHANCE / 2 / tests))


def _above_chance(problem: Problem, score: Callable[[np.ndarray], Scores], shifts: int) -> Scored:
    """The null scores are of the target shifted circularly, which keeps its autocorrelation."""
    rows, scores = len(problem.y), score(problem.y)
    offsets = np.linspace(rows / 4, 3 * rows / 4, max(shifts, 2)).astype(int)
    null = np.array(
        [score(np.roll(problem.y, n)) for n in tracked(offsets, "Shifts", problem.progress)]
    )
    # An estimate that is cut off at 0 shows only its upper half.
    upper = np.sqrt(2 * np.mean(np.maximum(null, 0) ** 2))
    return scores, scores > _sigmas(len(scores)) * upper
