"""The record of a tagger's fit, iteration by iteration, under sklearn-crfsuite's names."""

import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from seqppl.checks._metrics import sequence_accuracy, token_scores
from seqppl.data._sequences import Sequences
from seqppl.estimators._options import StoppingRule
from seqppl.fit.gradient._steps import Iteration
from seqppl.fit.results._fit import Fit
from seqppl.models.tagging._tagger import Tagger

Record = dict[str, Any]

_SHOWN = {
    "loss": "loss {:.2f}",
    "active_features": "{:,} active weights",
    "avg_f1": "held-out F1 {:.3f}",
    "item_accuracy_float": "accuracy {:.3f}",
}


class LabelScore(NamedTuple):
    """How often a label was predicted rightly, predicted at all, and true, and its scores."""

    match: int
    model: int
    ref: int
    precision: float
    recall: float
    f1: float


class TrainingLog(NamedTuple):
    """`iterations` has a dict for each iteration of the fit."""

    iterations: list[Record]

    @property
    def last_iteration(self) -> Record:
        return self.iterations[-1]

    @classmethod
    def of(cls, fit: Fit, records: list[Record]) -> "TrainingLog":
        """Without the `records` of a `Watcher`, the weights are known only at the end."""
        if not records:
            records = [{"num": i, "loss": x} for i, x in enumerate(fit.history.tolist(), 1)]
            records[-1] |= _weight_sizes(fit.model)

        def with_named_scores(record: Record) -> Record:
            scores = record.get("scores", {})
            return record | {"scores": {label: LabelScore(*x) for label, x in scores.items()}}

        return cls([with_named_scores(record) for record in records])


class Watcher:
    """Called after each iteration, it keeps a record and says whether the fit should stop."""

    def __init__(
        self, rule: StoppingRule | None, held_out: Sequences | None, verbose: bool
    ) -> None:
        self._rule, self._held_out, self._verbose = rule, held_out, verbose
        self._losses: list[float] = []
        self._clock = time.perf_counter()
        self.records: list[Record] = []

    def __call__(self, iteration: Iteration) -> bool:
        self._losses.append(iteration.objective)
        if len(self._losses) == 1:  # The first call only shows the start.
            return False
        record = {"num": len(self.records) + 1, "loss": iteration.objective}
        record |= _weight_sizes(iteration.model) | {"error_norm": iteration.gradient_norm}
        if self._held_out is not None:
            record |= _held_out_scores(iteration.model, self._held_out)
        before, self._clock = self._clock, time.perf_counter()
        self.records.append(record | {"time": self._clock - before})
        if self._verbose:
            shown = [form.format(record[key]) for key, form in _SHOWN.items() if key in record]
            print(f"Iteration {record['num']}: {', '.join(shown)}")
        norms = iteration.gradient_norm, record["feature_norm"]
        return self._rule is not None and self._rule.is_met(self._losses, *norms)


def _weight_sizes(model: Tagger) -> Record:
    weights = np.append(model.weight, model.transition)
    return {
        "feature_norm": float(np.linalg.norm(weights)),
        "active_features": int(np.count_nonzero(weights)),
    }


def _held_out_scores(model: Tagger, data: Sequences) -> Record:
    paths = model.infer(data).best_path()
    table = token_scores(data, paths)
    by_label, pooled = table.iloc[:-1], table.iloc[-1]
    predicted = Counter(np.concatenate(paths).tolist())
    scores = {
        label: (round(recall * true), predicted[label], true, precision, recall, f1)
        for label, precision, recall, f1, true in by_label.itertuples()
    }
    averages = {f"avg_{x}": float(by_label[x].mean()) for x in ("precision", "recall", "f1")}
    return averages | {
        "item_accuracy_float": float(pooled["recall"]),
        "instance_accuracy_float": sequence_accuracy(data, paths),
        "scores": scores,
    }
