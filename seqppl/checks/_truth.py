"""The labels that a loss can be judged on, and what actions cost against them."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.checks._report import true_codes
from seqppl.data._values import name_array
from seqppl.decisions._decision import Decision, Loss, StepDecision, require_loss
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import listing


class Costs(NamedTuple):
    """Of the judged sequences and, if the loss can share its cost out, of the judged steps."""

    by_sequence: Float[np.ndarray, " S"]
    by_step: Float[np.ndarray, " N"] | None

    @property
    def total(self) -> float:
        return float(self.by_sequence.sum())

    def less(self, other: "Costs") -> "Costs":
        if self.by_step is None or other.by_step is None:
            return Costs(self.by_sequence - other.by_sequence, None)
        return Costs(self.by_sequence - other.by_sequence, self.by_step - other.by_step)


class Truth:
    """The labels of a posterior's data. Everything here is in order of time.

    A sequence with no label at all is left out. One that is labelled in part counts at its
    labelled steps if the loss prices each step by itself, and is otherwise an error.
    `steps` and `sequences` mark what is judged, and `codes` is -1 elsewhere.
    """

    def __init__(self, posterior: Posterior, loss: Loss) -> None:
        self.codes = true_codes(posterior)
        require_loss(loss)
        data, layout = posterior._data, posterior.layout
        for row in np.flatnonzero(self.codes < -1)[:1]:
            raise ValueError(
                f"The label at {data.locate(row)} is not one of {listing(posterior.state_names)}, "
                "so the realised cost is unknown. Name it among the model's states. "
                "checks.accuracy counts it as an error."
            )
        self.steps = self.codes >= 0
        self.sequences = layout.totals(self.steps) > 0
        if not loss._stepwise:
            for row in np.flatnonzero(~self.steps & self.sequences[layout.sequence])[:1]:
                raise ValueError(
                    f"The label at {data.locate(row)} is unknown, so the realised cost is unknown. "
                    f"{type(loss).__name__} needs sequences that are labelled throughout. "
                    "CostMatrix and Hamming count the steps that have labels."
                )
        self.lengths = layout.totals(self.steps)[self.sequences].astype(int)
        self._posterior, self._loss = posterior._in_time(), loss._in_time(data)
        # Any state may stand in for an unknown label, whose cost is then left out.
        self._paths = layout.split(name_array(posterior.state_names)[self.codes.clip(0)])

    def costs(self, actions: list[Any]) -> Costs:
        """What these actions, one for each of the posterior's sequences, really cost."""
        arguments = self._posterior, actions, self._paths
        by_step = self._loss._realised_by_step(*arguments)
        if by_step is None:
            return Costs(self._loss._realised(*arguments)[self.sequences], None)
        totals = self._posterior.layout.totals(by_step * self.steps)
        return Costs(totals[self.sequences], by_step[self.steps])

    def expected(self, decision: Decision) -> float:
        """What the decision expected to pay on the judged steps; NaN if it does not tell."""
        if self.lengths.sum() == self._posterior.layout.lengths[self.sequences].sum():
            return float(decision.expected_cost[self.sequences].sum())
        if isinstance(decision, StepDecision) and decision._step_costs is not None:
            return float(decision._step_costs[self.steps].sum(dtype=float))
        return np.nan

    def viterbi(self, posterior: Posterior) -> list[Any]:
        """The actions of someone who takes that posterior's best path for the truth."""
        paths, states = posterior._in_time().best_path(), posterior.state_names
        return [self._loss._for_sequence(i)._trusting(x, states) for i, x in enumerate(paths)]

    def best_constant(self) -> tuple[str, Costs]:
        """The one action for all sequences that costs least in hindsight, in words."""
        options = self._loss._constants(self._posterior, self.codes)
        return min(((name, self.costs(x)) for name, x in options), key=lambda x: x[1].total)
