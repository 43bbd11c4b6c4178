"""`Cascade`: a costly scorer that sees only what a cheap one has left."""

from collections.abc import Callable
from typing import Any

import numpy as np

from seqppl.graphs._answers import Answers, answered, joined, writing
from seqppl.graphs._batch import Batch
from seqppl.graphs._builders import lexicon
from seqppl.graphs._graph import Graph
from seqppl.graphs._paths import best_paths, on_host
from seqppl.graphs._prune import check_rule, pruned
from seqppl.graphs._reader import Reader, batches, trust
from seqppl.graphs._training import Training, examples_of, train
from seqppl.graphs._transformers import Grammar
from seqppl.runtime._arguments import warn


class Cascade:
    """A `cheap` reader, pruned by one rule of `prune`, and a `costly` scorer of what is left.

    A costly `Reader` is given the pruned graph, without its weights. Any other `costly(input,
    answers)` is given the distinct answers of the `k` best paths, and returns a score for each.
    Probabilities are among the survivors, and so are too high where pruning is hard, until
    `calibrate` corrects them.
    """

    def __init__(
        self,
        cheap: Callable[[Any], Graph],
        costly: Callable[..., Any],
        *,
        posterior: float | None = None,
        beam: float | None = None,
        k: int | None = None,
    ) -> None:
        check_rule(posterior, beam, k)
        if not isinstance(costly, Reader) and k is None:
            raise ValueError("A costly scorer that is no Reader ranks whole answers. Give it k.")
        if isinstance(costly, Reader) and _rewrites(cheap):
            raise ValueError(
                "The cheap reader's grammar rewrites labels, and the costly recogniser needs them "
                "as they were read. Give the cheap one project(graph, 'input') instead."
            )
        self.cheap, self.costly = cheap, costly
        self._rule: dict[str, Any] = {"posterior": posterior, "beam": beam, "k": k}

    def read(self, inputs: Any, *, candidates: int = 32, progress: bool = True) -> Answers:
        """As `Reader.read`."""
        return joined(
            [
                answered(Batch(self._rescored(own, batch), batch.names), candidates)
                for own, batch in batches(self.cheap, inputs, progress)
            ],
            trust(self.costly),
        )

    def train(self, inputs: Any, answers: Any, **settings: Any) -> Training:
        """A cascade whose costly reader is trained on the pruned graphs, with `train`'s settings.

        Readers that are trained apart each settle on their own boundaries, and then the costly one
        misjudges the cheap one's segments. An example whose answer is pruned away is left out.
        """
        if not isinstance(self.costly, Reader):
            raise TypeError("Only a costly Reader can be trained.")
        inputs, answers = examples_of("inputs", inputs, answers)
        graphs = self._pruned(inputs, settings.get("progress", True))
        kept = [i for i, graph in enumerate(graphs) if writing(graph, answers[i]).start]
        if len(kept) < 0.9 * len(inputs):
            message = (
                f"Pruning loses the right answer in {len(inputs) - len(kept):,} of {len(inputs):,} "
                "examples. Prune less, or train the cheap reader further."
            )
            if not kept:
                raise ValueError(message)
            warn(message)
        found = train(
            self.costly, [graphs[i] for i in kept], [answers[i] for i in kept], **settings
        )
        return Training(Cascade(self.cheap, found.model, **self._rule), found.history)

    def _pruned(self, inputs: Any, progress: bool) -> list[Graph]:
        each = batches(self.cheap, inputs, progress)
        return [graph for _, batch in each for graph in self._survivors(batch)]

    def _survivors(self, batch: Batch) -> list[Graph]:
        return [graph.reweighted(None) for graph in pruned(batch, **self._rule)]

    def _rescored(self, inputs: list[Any], batch: Batch) -> list[Graph]:
        if isinstance(self.costly, Reader):
            return list(map(self.costly, self._survivors(batch)))
        paths = best_paths(batch, on_host(batch), self._rule["k"])
        graphs = []
        for x, own in zip(inputs, paths, strict=True):
            answers = list(dict.fromkeys(path.output for path in own))
            if np.shape(scores := self.costly(x, answers)) != (len(answers),):
                raise ValueError(f"costly must score each of {len(answers)} answers, got {scores}.")
            graphs.append(lexicon(answers, scores))
        return graphs


def _rewrites(stage: Any) -> bool:
    if isinstance(stage, Reader):
        return any(map(_rewrites, stage.stages))
    return isinstance(stage, Grammar) and any(a != b for *_, a, b in stage.graph.arcs)
