"""The loss for which Viterbi's path is the right answer."""

from typing import Any

import numpy as np
from jaxtyping import Float

from seqppl.decisions._decision import Decision, Loss, StepDecision
from seqppl.decisions._inputs import both_paths, wrong_steps
from seqppl.posterior._posterior import Posterior


class WholeSequence(Loss):
    """1 unless every step is right. Its action is the most probable path.

    >>> WholeSequence()(["a", "b", "b"], ["a", "a", "a"])
    1.0
    """

    _train_instead = '"conditional", which is the likelihood of the whole path'

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        taken, truth, _ = both_paths(action, true_path, states)
        return float((taken != truth).any())

    def __repr__(self) -> str:
        return "WholeSequence()"

    def _realised(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " S"]:
        errors = posterior.layout.totals(wrong_steps(actions, truths, posterior.state_names))
        return (errors > 0).astype(float)

    def _decide(self, posterior: Posterior) -> Decision:
        paths, log_probs = posterior._mixture.top_k(1)
        return StepDecision(posterior, 0 - np.expm1(log_probs[:, 0]), posterior.exact, paths[:, 0])
