"""What a checkpoint must share with the call of a fitter that takes it up."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.fit.checkpoints._checkpointer import Records, Usable
from seqppl.fit.checkpoints._digest import digest
from seqppl.models._model import Model
from seqppl.parameters._paths import replace, under, with_values
from seqppl.transitions import Durations


class Call(NamedTuple):
    """`asked` holds `fixed`, the priors and the seed.

    `data` is `Sequences`, or else the parts that a task reads in turn.
    `options` are the fitter's own: first its method's name, and last its optimiser, if it has one.
    Any ties follow these.
    """

    model: Model
    asked: tuple
    options: tuple
    data: Any
    labels: np.ndarray | None
    size: float

    def identity(self) -> Any:
        data = self.data if isinstance(self.data, Sequences) else list(self.data.each(digest))
        return self.model, self.asked, self.options, data

    def usable_of_older(self, version: int, written: str, finished: list[Records]) -> Usable:
        """How much this call may use of a checkpoint of an older format, with the digest `written`.

        Only EM keeps its run under way as parameters, whose meaning stays from release to release.
        From format 3 on, the others' states have names, which show whether they still fit.
        """
        if version == 1:
            matches = self._matches_format_1(written, finished)
        else:
            matches = any(digest(x.identity()) == written for x in self._equivalents())
        if not matches:
            return "nothing"
        return "all" if self.options[0] == "EM" or version >= 3 else "finished runs"

    def _equivalents(self) -> Iterator["Call"]:
        """To give `longest` is the same fit as to have had it chosen, perhaps by an older rule."""
        yield self
        if isinstance(part := getattr(self.model, "transitions", None), Durations):
            chosen = replace(part, _may_grow=True)
            yield self._replace(model=replace(self.model, transitions=chosen))

    def _matches_format_1(self, written: str, finished: list[Records]) -> bool:
        """That format's digest saw only the first chunk, and only the numbers in an optimiser.

        So chunks must give a finished run its likelihood again, and an optimiser must be the
        default.
        """
        data, (method, *options) = self.data, self.options
        first = data if isinstance(data, Sequences) else next(data.passes.map(lambda x: x))
        seen = first._observations, first._inputs, first.lengths, first._weights, first._groups
        if method not in ("EM", "NUTS") and options[-1] is None:
            options[-1] = ()
        old = (self.model, *self.asked), seen, self.labels, self.size, (method, *options)
        if digest(old) != written:
            return False
        return first is data or bool(finished and self._scores(data, finished[-1]))

    def _scores(self, data: Any, run: Records) -> bool:
        found = data.summed(with_values(self.model, under("model", run)).log_likelihood)
        return math.isclose(found, run["log_likelihood"], rel_tol=1e-6)
