"""The peer for decisions: boosted trees, with smoothing and thresholds tuned for each loss.

It is tuned on cross-fitted probabilities and then fitted to all the labels, as `calibrate` is.
"""

from itertools import product

import numpy as np
from scipy.ndimage import uniform_filter1d
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.model_selection import GroupKFold, cross_val_predict

from seqppl.losses import ChangeTime, CostMatrix

WIDTHS = (1, 3, 5, 9, 17, 33, 65, 129)
THRESHOLDS = (0.02, 0.05, *np.arange(0.1, 0.91, 0.1), 0.95, 0.98)
TILTS, POWERS = 2.0 ** np.arange(-4, 4.1, 0.5), (0.5, 0.7, 1, 1.5, 2)
WATCHED = 1  # The code of the state whose misses cost more, and whose entries are the events.


def boosting():
    return HistGradientBoostingClassifier(
        max_iter=60, max_depth=4, early_stopping=False, random_state=0
    )


class TunedBoosting:
    """`tables` and `labels` have an array for each sequence. The labels are codes."""

    def __init__(self, tables, labels):
        x, y, ends = np.vstack(tables), np.concatenate(labels), np.cumsum(list(map(len, labels)))
        groups = np.searchsorted(ends, np.arange(len(y)), "right")
        groups = groups if len(labels) > 1 else np.arange(len(y)) * 5 // len(y)
        held_out = cross_val_predict(
            boosting(), x, y, groups=groups, cv=GroupKFold(5), method="predict_proba"
        )
        self.held_out, self.labels = np.split(held_out, ends[:-1]), labels
        self.classifier = boosting().fit(x, y)

    def cost(self, loss, costs, states, tables, labels):
        """On test data, of the setting that cost least on the held-out probabilities."""
        rule = step_cost if isinstance(loss, CostMatrix) else event_cost
        settings = list(product(TILTS, POWERS) if rule is step_cost else product(THRESHOLDS))

        def totals(probabilities, truths, width, options):
            smooth = [uniform_filter1d(p, width, 0).clip(1e-12) for p in probabilities]
            return [rule(loss, costs, states, smooth, truths, *option) for option in options]

        tuning = np.array([totals(self.held_out, self.labels, w, settings) for w in WIDTHS])
        width, best = np.unravel_index(tuning.argmin(), tuning.shape)
        test = [self.classifier.predict_proba(x) for x in tables]
        return totals(test, labels, WIDTHS[width], [settings[best]])[0]


def step_cost(loss, costs, states, probabilities, truths, tilt, power):
    """The tilt moves the threshold between the states, and the power those of abstaining."""
    weights = np.vstack(probabilities) ** power
    weights[:, WATCHED] *= tilt
    return costs[(weights @ costs.T).argmin(1), np.concatenate(truths)].sum()


def event_cost(loss, costs, states, probabilities, truths, threshold):
    total = 0
    for chances, truth in zip(probabilities, truths, strict=True):
        rises = np.flatnonzero(np.diff((chances[:, WATCHED] > threshold) * 1, prepend=0) > 0)
        action = np.append(rises, len(truth))[0] if isinstance(loss, ChangeTime) else rises
        total += loss(action, np.array(states)[truth], states)
    return total
