"""CRFsuite's options for its optimiser: those that we follow, and those that we refuse."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from seqppl.runtime._arguments import non_negative, whole_number

_OF_OTHER_ALGORITHMS = {
    **dict.fromkeys(
        [f"calibration_{x}" for x in ("eta", "rate", "samples", "candidates", "max_trials")],
        "l2sgd",
    ),
    **dict.fromkeys(["pa_type", "c", "error_sensitive", "averaging"], "pa"),
    **dict.fromkeys(["variance", "gamma"], "arow"),
}
_REASONS = {
    name: f"It belongs to the algorithm {algorithm!r}, and only 'lbfgs' is offered. Leave it out."
    for name, algorithm in _OF_OTHER_ALGORITHMS.items()
} | {
    "algorithm": "Only 'lbfgs' is offered.",
    "linesearch": "The line search always backtracks, and reaches the same optimum. Leave it out.",
    "model_filename": "CRFsuite's files are neither read nor written. Fit the tagger again, and "
    "keep it with seqppl.save(crf, path) or pickle.",
    "trainer_cls": "No trainer of python-crfsuite's is run. Leave it out, and read training_log_.",
}
_FOLLOWED = {"algorithm": "lbfgs", "linesearch": "Backtracking"}


def require_supported(options: Mapping[str, Any]) -> None:
    for name, reason in _REASONS.items():
        if options[name] is not None and options[name] != _FOLLOWED.get(name):
            raise ValueError(f"{name}={options[name]!r:.60} is not supported. {reason}")


class StoppingRule(NamedTuple):
    """CRFsuite's two tests of convergence, with its defaults. Either one stops a fit."""

    epsilon: float = 1e-5
    delta: float = 1e-5
    period: int = 10

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "StoppingRule | None":
        """None unless the options set some part of it."""
        given: dict[str, Any] = {x: options[x] for x in cls._fields if options[x] is not None}
        for name, x in given.items():
            given[name] = whole_number(name, x, 0) if name == "period" else non_negative(name, x)
        return cls(**given) if given else None

    def is_met(self, losses: list[float], gradient_norm: float, weight_norm: float) -> bool:
        """`losses` are those of every iteration so far, after that of the start."""
        if gradient_norm <= self.epsilon * max(weight_norm, 1):
            return True
        judged = 0 < self.period < len(losses)
        return judged and losses[-1 - self.period] - losses[-1] < self.delta * losses[-1]
