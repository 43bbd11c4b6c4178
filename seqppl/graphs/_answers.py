"""The most probable answers, with their probabilities."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from seqppl.data._sequences import Sequences
from seqppl.graphs import _sweeps
from seqppl.graphs._batch import Batch
from seqppl.graphs._builders import lexicon, string
from seqppl.graphs._compose import compose
from seqppl.graphs._graph import Graph, as_labels
from seqppl.graphs._paths import best_paths, on_host
from seqppl.graphs._scores import scored
from seqppl.models._independent import independent
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, whole_number

Answer = tuple[Hashable, ...]


@dataclass(frozen=True, eq=False, repr=False)
class Answers:
    """For each graph, the `labels` of its best answer, and their `probability` over all paths.

    `exact` is true where the answers that were not tried are too improbable to hold a better one.
    """

    labels: list[Answer]
    probability: Float[np.ndarray, " G"]
    exact: Bool[np.ndarray, " G"]

    @property
    def text(self) -> list[str]:
        """Each answer's labels, joined."""
        return ["".join(map(str, labels)) for labels in self.labels]

    @property
    def posterior(self) -> Posterior:
        """For `decide`: each answer as a sequence of one step, which is "right" or "wrong"."""
        with np.errstate(divide="ignore"):
            log_probs = np.log(np.column_stack([self.probability, 1 - self.probability]))
        return independent(Sequences(labels=[[None]] * len(self)), log_probs, ("right", "wrong"))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({x: getattr(self, x) for x in ("text", "probability", "exact")})

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        wrong = (1 - self.probability).sum()
        return f"Answers({counted(len(self), 'answer')}, {wrong:.3g} expected to be wrong)"


def read(graphs: Any, *, candidates: int = 32) -> Answers:
    """The most probable string of output labels, of a graph or of each in a list.

    Many paths may write one string, so it need not be the best path's. Unless that one has over
    half of the probability, those of the `candidates` best paths are tried.

    >>> graph = Graph([(0, 1, "a"), (0, 1, "b"), (0, 1, "b")], np.log([0.4, 0.3, 0.3]))
    >>> read(graph).text, read(graph).probability.round(2).tolist()
    (['b'], [0.6])
    """
    return answered(Batch(graphs), candidates)


def answered(batch: Batch, candidates: int) -> Answers:
    candidates, graphs = whole_number("candidates", candidates), batch.graphs
    totals = np.ravel(scored(batch, False)).astype(float)
    chances: list[dict[Answer, float]] = [{} for _ in graphs]
    open_ = list(range(len(graphs)))
    for k in (1, candidates):
        if open_:
            part = batch if k == 1 else Batch([graphs[i] for i in open_])
            tried = [
                list(dict.fromkeys(path.output for path in paths))
                for paths in best_paths(part, on_host(part), k)
            ]
            for i, own, found in zip(open_, tried, _scores(part.graphs, tried), strict=True):
                chances[i] = dict(zip(own, np.exp(np.minimum(found - totals[i], 0)), strict=True))
        open_ = [i for i in open_ if max(chances[i].values()) + sum(chances[i].values()) < 1 - 1e-6]
    best = [max(own, key=own.__getitem__) for own in chances]
    probability = np.array([own[answer] for own, answer in zip(chances, best, strict=True)])
    return Answers(best, probability, ~np.isin(np.arange(len(best)), open_))


def _scores(graphs: list[Graph], answers: list[list[Answer]]) -> Iterator[np.ndarray]:
    """The forward score of each of a graph's answers, from one composition with all of them."""
    batch = Batch([writing(x, _numbering(own)) for x, own in zip(graphs, answers, strict=True)])
    totals, used = map(np.asarray, _sweeps.posteriors(batch.plan, batch.weights()))
    for graph, places, total in zip(batch.graphs, batch.places(), totals, strict=False):
        ends = pd.notna(graph._arcs.output)
        shares = np.bincount(graph._arcs.output[ends].astype(int), used[places][ends])
        yield float(total) + np.log(shares, out=np.full(len(shares), -np.inf), where=shares > 0)


def _numbering(answers: list[Answer]) -> Graph:
    """Reads any of the answers, and writes its position. Each ends in an empty arc of its own."""
    tree = lexicon(answers, np.zeros(len(answers)))
    return tree._with(
        output=as_labels([None] * (len(tree) - len(answers)) + [*range(len(answers))])
    )


def writing(graph: Graph, answer: Graph | Iterable[Hashable]) -> Graph:
    """The paths that write `answer`, or any answer that it accepts if it is a graph."""
    return compose(graph, answer if isinstance(answer, Graph) else string(answer), max_arcs=2**26)


def joined(parts: Sequence[Answers], trust: float = 1.0) -> Answers:
    """With each probability times `trust`."""
    return Answers(
        [labels for part in parts for labels in part.labels],
        trust * np.concatenate([part.probability for part in parts]),
        np.concatenate([part.exact for part in parts]),
    )
