"""Each loss written out plainly, for one action against many true paths."""

import functools
import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment


def first_steps(truths, state):
    return np.column_stack([truths == state, np.ones(len(truths))]).argmax(1)


def change_time(state, early, late):
    def cost(action, truths):
        t, change = np.arange(truths.shape[1]), first_steps(truths, state)[:, None]
        prices = [np.resize(x, len(t)) for x in (early, late)]
        return ((t >= action) & (t < change)) @ prices[0] + ((t < action) & (t >= change)) @ prices[
            1
        ]

    return cost


def events(state, miss, false_alarm, tolerance, timing):
    def one(alarms, entries):
        offsets = np.abs(alarms[:, None] - np.flatnonzero(entries))
        pair = np.where(offsets <= tolerance, timing * offsets - miss - false_alarm, 0).clip(max=0)
        return (
            miss * entries.sum()
            + false_alarm * len(alarms)
            + pair[linear_sum_assignment(pair)].sum()
        )

    def cost(action, truths):
        entries = np.diff((truths == state).astype(int), prepend=0) > 0
        patterns, which = np.unique(entries, axis=0, return_inverse=True)
        return np.array([one(action, pattern) for pattern in patterns])[which.ravel()]

    return cost


def alarm_sets(oracle):
    steps = range(oracle.paths.shape[1])
    return [x for n in range(len(steps) + 1) for x in itertools.combinations(steps, n)]


def hyphenation(state, false_hyphen, missed, none_right, middle):
    def cost(action, truths):
        length, placed, true = len(action), action == state, truths == state
        worth = [1 + middle * max(min(t + 1, length - t - 1) - 1, 0) for t in range(length)]
        unearned = (true * worth).max(1) - ((true & placed) * worth).max(1)
        return (
            false_hyphen * (placed & ~true).sum(1)
            + missed * (true & ~placed).sum(1)
            + none_right * unearned
        )

    return cost


def f_score(states, beta, over):
    def items(path):
        runs = [
            (state, [t for t, _ in run])
            for state, run in itertools.groupby(enumerate(path), lambda x: x[1])
        ]
        if over == "spans":
            return {(state, *steps) for state, steps in runs if state in states}
        return {(state, t) for state, steps in runs if state in states for t in steps}

    def one(found, wanted):
        if not found & wanted:
            return float(bool(found or wanted))
        precision, recall = len(found & wanted) / len(found), len(found & wanted) / len(wanted)
        return 1 - (1 + beta**2) * precision * recall / (beta**2 * precision + recall)

    items = functools.cache(items)
    return lambda action, truths: np.array(
        [one(items(tuple(action.tolist())), items(tuple(z))) for z in truths.tolist()]
    )
