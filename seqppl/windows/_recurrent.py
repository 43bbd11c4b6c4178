"""The recurrent sliding window: earlier predictions join the inputs."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float, Int
from scipy.sparse import csr_array

from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.runtime._arguments import one_of, whole_number, within_memory
from seqppl.runtime._progress import tracked
from seqppl.windows._sliding import SlidingWindow, Targets
from seqppl.windows._table import Place, Table

_FOLDS = 5
History = Float[np.ndarray, "n feedback"]
"""The labels before a step, nearest first, with NaN for none."""


class RecurrentSlidingWindow(SlidingWindow):
    """A `SlidingWindow` that also reads the `feedback` labels it has just predicted.

    `direction` is "forward", left to right, or "backward". With `train_on="true"` training feeds
    back the true labels; with "predicted", those that a window fitted to the other sequences
    predicts, in five folds. A `beam` above 1 keeps that many paths, and needs probabilities.

    `infer` gives each step's probabilities given the labels predicted before it, so its posterior
    is not `exact`, and is too sure where one mistake leads to another.

    >>> from sklearn.tree import DecisionTreeClassifier
    >>> window = RecurrentSlidingWindow(DecisionTreeClassifier(), left=0, right=0)
    >>> window.fit([list("xxxx")], [list("abab")]).predict([list("xxxxx")])[0].tolist()
    ['a', 'b', 'a', 'b', 'a']
    """

    _approximate = True

    def __init__(
        self,
        estimator: Any,
        left: int = 1,
        right: int = 1,
        *,
        feedback: int = 1,
        direction: str = "forward",
        train_on: str = "true",
        beam: int = 1,
        fill: float | None = None,
        columns: Any = None,
        progress: bool = True,
    ) -> None:
        super().__init__(estimator, left, right, fill=fill, columns=columns)
        self.feedback, self.direction, self.train_on = feedback, direction, train_on
        self.beam, self.progress = beam, progress

    def _names(self) -> list[str]:
        """The window's columns, then those fed back, such as `label[-1]=NOUN`."""
        kinds = ["", " unknown"] if self._states is None else [f"={x}" for x in self._states]
        return [*super()._names(), *(f"label[{lag}]{x}" for lag in self._lags for x in kinds)]

    def _places(self) -> list[Place]:
        kinds = ["label", None] if self._states is None else [f"label={x}" for x in self._states]
        return [*super()._places(), *((kind, lag) for lag in self._lags for kind in kinds)]

    def _trained(self, data: Sequences, table: Table, targets: Targets) -> Any:
        one_of("direction", self.direction, ("forward", "backward"))
        one_of("train_on", self.train_on, ("true", "predicted"))
        sign, count = (
            (-1 if self.direction == "forward" else 1),
            whole_number("feedback", self.feedback),
        )
        columns = count * (1 if self._window.sparse else len(self._states or ()) + 1)
        within_memory(f"A feedback of {count:,}", 2 * columns * (len(targets) + 512))
        self._lags = [sign * (i + 1) for i in range(count)]
        self._beam_width()
        with_feedback = self._with_path(data.layout, table, targets)
        if self.train_on == "predicted":
            with_feedback = self._with_path(
                data.layout, table, self._out_of_fold(data, table, with_feedback, targets)
            )
        return super()._trained(data, with_feedback, targets)

    def _out_of_fold(
        self, data: Sequences, table: Table, with_feedback: Table, targets: Targets
    ) -> Targets:
        """On its own training data a window would predict too well to learn from its mistakes."""
        layout, path = data.layout, np.full(len(targets), np.nan)
        useful = np.flatnonzero(layout.totals(~np.isnan(targets)))
        if len(useful) < 2:
            raise ValueError('train_on="predicted" needs two or more labelled sequences.')
        for fold in tracked(range(min(_FOLDS, len(useful))), "Folds", self.progress):
            held = useful[fold::_FOLDS]
            rows = np.isin(layout.sequence, held)
            fitted = super()._trained(data, with_feedback, np.where(rows, np.nan, targets))
            path[rows] = self._predicted_path(
                fitted, Layout(layout.lengths[held]), table[np.flatnonzero(rows)]
            )
        return path

    def _decoded(self, estimator: Any, data: Sequences, table: Table) -> Targets:
        return self._predicted_path(estimator, data.layout, table)

    def _completed(self, data: Sequences, table: Table) -> Table:
        return self._with_path(data.layout, table, self._decoded(self.estimator_, data, table))

    def _with_path(self, layout: Layout, table: Table, path: Targets) -> Table:
        lagged = [layout.shifted(path, lag, np.nan, np.nan) for lag in self._lags]
        return self._with_history(table, np.column_stack(lagged))

    def _with_history(self, table: Table, history: History) -> Table:
        unknown = np.isnan(history)
        if self._states is None:
            pairs = np.stack([np.where(unknown, self._window.fill, history), unknown], axis=2)
            return self._window.joined([table, pairs.reshape(len(history), -1)])
        rows, lags = np.nonzero(~unknown)
        columns = lags * len(self._states) + history[rows, lags].astype(int)
        shape = len(history), len(self._lags) * len(self._states)
        return self._window.joined([table, csr_array((np.ones(len(rows)), (rows, columns)), shape)])

    def _beam_width(self) -> int:
        if (width := whole_number("beam", self.beam)) > 1:
            self._require_probabilities("A beam")
        return width

    def _rows_by_step(
        self, layout: Layout
    ) -> Iterator[tuple[Int[np.ndarray, " n"], Int[np.ndarray, " n"]]]:
        """For each step, in the order of prediction: the sequences that reach it, and its rows."""
        for t in tracked(range(layout.lengths.max()), "Predicting", self.progress):
            live = np.flatnonzero(layout.lengths > t)
            yield live, layout.starts[live] + t if self._lags[0] < 0 else layout.ends[live] - 1 - t

    def _predicted_path(self, estimator: Any, layout: Layout, table: Table) -> Targets:
        """Greedy or by beam search, with one call of the estimator per step for all sequences."""
        if (width := self._beam_width()) > 1:
            return self._beam_search(estimator, layout, table, width)
        path, history = (
            np.zeros(layout.size),
            np.full((len(layout.lengths), len(self._lags)), np.nan),
        )
        for live, rows in self._rows_by_step(layout):
            path[rows] = self._predicted(estimator, self._with_history(table[rows], history[live]))
            history[live] = np.column_stack([path[rows], history[live, :-1]])
        return path

    def _beam_search(self, estimator: Any, layout: Layout, table: Table, width: int) -> Targets:
        count, states = len(layout.lengths), len(self._states or ())
        within_memory(f"A beam of {width:,}", 4 * width * (layout.size + count * states))
        history = np.full((count, width, len(self._lags)), np.nan)
        scores = np.where(np.arange(width) == 0, np.zeros((count, 1)), -np.inf)
        backpointers = []
        for live, rows in self._rows_by_step(layout):
            candidates = self._with_history(table[rows.repeat(width)], np.vstack(history[live]))
            logs = self._log_probs(estimator, candidates).reshape(len(live), width, states)
            totals = (scores[live, :, None] + logs).reshape(len(live), -1)
            kept = np.argsort(-totals, axis=1, kind="stable")[:, :width]
            parents, labels = np.divmod(kept, states)
            scores[live] = np.take_along_axis(totals, kept, axis=1)
            history[live] = np.dstack([labels, history[live[:, None], parents, :-1]])
            backpointers.append((live, rows, parents, labels))
        path, rank = np.zeros(layout.size), np.zeros(count, int)
        for live, rows, parents, labels in reversed(backpointers):
            chosen = np.arange(len(live)), rank[live]
            path[rows], rank[live] = labels[chosen], parents[chosen]
        return path
