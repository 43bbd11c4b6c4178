"""A repair as a `Stream`, so that `Filter` and `Alarm` follow the calibrated chain."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
from jaxtyping import Float

from seqppl.calibration._coupling import log_transitions
from seqppl.calibration._features import Evidence
from seqppl.calibration._repair import Repair
from seqppl.chain._forward import update
from seqppl.data._packing import Layout
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._stream import Step, Stream, open_stream
from seqppl.posterior._chains import PackedChains, impossible


def can_stream(source: Any) -> bool:
    try:
        fitted(source, 1)
    except TypeError:
        return False
    return True


def calibrated_stream(source: Any, repair: Repair, draws: int) -> Stream:
    stream = open_stream(source, draws)
    return stream if repair.temperature is None else RepairedStream(stream, repair)


@dataclass(frozen=True, eq=False)
class RepairedStream(Stream):
    """For a stacked repair it remembers what that reads, and the marginal that it last gave.

    `belief` is the tempered chain's filter under each draw, and `scores` are the latest steps'.
    """

    source: Stream
    repair: Repair
    belief: Float[np.ndarray, "chain_states D"] | None = None
    scores: Float[np.ndarray, "n K"] | None = None
    marginal: Float[np.ndarray, " K"] | None = None

    has_likelihood: ClassVar[bool] = False

    @property
    def generator(self) -> Fitted:
        return self.source.generator

    @property
    def shape(self) -> tuple[int, int]:
        return self.source.shape if self.repair.stacked is None else (len(self.state_names), 1)

    def read(self, reading: Any, inputs: Any = None, time: Any = None) -> tuple[Step, Self]:
        step, source = self.source.read(reading, inputs, time)
        temperature, stacked, size = self.repair.temperature, self.repair.stacked, self.shape[0]
        assert temperature is not None
        tempered = step._replace(node=step.node / temperature.value)
        if stacked is None:
            return tempered, replace(self, source=source)
        belief, log_scales = update(tempered.predicted(self.belief), tempered.node)
        if not np.isfinite(log_scales).all():
            raise impossible(f"step {step.number}")
        filtered = np.exp(belief).mean(1).reshape(size, -1).sum(1)
        by_draw = step.node.reshape(size, -1, belief.shape[1]).max(1)
        scores = np.logaddexp.reduce(by_draw, 1)[None]
        if self.scores is not None:
            scores = np.vstack([self.scores, scores])[-max(stacked.spans, default=1) :]
        evidence = Evidence(scores, np.broadcast_to(filtered, scores.shape))
        marginal = stacked.marginals(evidence, Layout(np.array([len(scores)])))[-1].astype(float)
        marginal /= marginal.sum()
        before, support = marginal if self.marginal is None else self.marginal, stacked.support
        edge = log_transitions(np, before[:, None], marginal[:, None], stacked.churn, support.moves)
        start = np.where(support.starts, np.log(marginal), -np.inf)
        node = np.where(scores[-1] > -np.inf, 0, -np.inf)
        after = type(self)(source, self.repair, belief, scores, marginal)
        return Step(start[:, None], edge, node[:, None], step.number), after

    def restarted(self) -> Self:
        return type(self)(self.source.restarted(), self.repair)

    def chains(self, data: Any) -> PackedChains:
        return self.repair.chains(self.source.chains(data))
