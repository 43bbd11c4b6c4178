"""The hidden semi-Markov model: an HMM with `Durations` for its transitions."""

from typing import Any, ClassVar

from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.models._hmm import HMM
from seqppl.models._states import checked_states
from seqppl.parameters._declaration import Values
from seqppl.transitions import Durations, Matrix
from seqppl.transitions._assembly import require_state_order


class HSMM(HMM):
    """An HMM whose states last as long as `duration` says, and then change to another.

    `duration` is a family of counts, such as `Poisson()` or `NegativeBinomial()`, for the number
    of steps after a state's first. A `Categorical` gives each length from 1 its own probability.
    Lengths up to `longest` are exact; beyond it they fall off geometrically, with the right mean.
    By default it is at least 64, and enough to follow the durations given or, in a fit, the data's
    visits. Traced durations cannot be read, so they need `longest`.
    Time and memory grow in proportion to `longest`.

    `transition` has 0 on its diagonal, or 1 for a state that is never left. The first state
    begins at the first observation, and the last may outlast the sequence.

    >>> from seqppl.emissions import Categorical, Gaussian
    >>> model = HSMM(2, Gaussian([0, 5], 1), Categorical([[0, 1, 0], [0, 0, 1]]), initial=[1, 0])
    >>> model.simulate(8).labels[0].tolist()
    [0, 0, 1, 1, 1, 0, 0, 1]
    """

    _short_paths: ClassVar[bool] = True

    def __init__(
        self,
        states: Any,
        emission: Emission,
        duration: Family,
        *,
        longest: int | None = None,
        initial: Any = None,
        transition: Any = None,
        allowed: Any = None,
    ) -> None:
        states = checked_states(states, dense=False)
        require_state_order(states, transition=transition, allowed=allowed)
        part = Durations(duration, Matrix(transition, allowed=allowed), longest=longest)
        super().__init__(states, emission, initial=initial, transition=part)

    @property
    def duration(self) -> Family:
        """The family of the visits' lengths."""
        return self.transitions.duration  # type: ignore[attr-defined]

    @property
    def longest(self) -> int:
        """The longest visit whose probability is exact."""
        return self.transitions.substates

    def _arguments(self) -> Values:
        between = self.transitions.between.arguments()  # type: ignore[attr-defined]
        return {
            "duration": self.duration,
            "longest": self.longest,
            "initial": super()._arguments()["initial"],
            "transition": between["probs"],
            "allowed": between["allowed"],
        }
