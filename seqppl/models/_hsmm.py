"""The hidden semi-Markov model: an HMM with `Durations` for its transitions."""

from collections.abc import Hashable
from typing import Any, ClassVar

from seqppl.data._choice import design_of
from seqppl.emissions._emission import Emission
from seqppl.models._hmm import HMM
from seqppl.models._states import checked_states
from seqppl.parameters._declaration import Values
from seqppl.transitions import Durations, Matrix, Regression
from seqppl.transitions._assembly import require_state_order
from seqppl.transitions._driven_durations import Duration


class HSMM(HMM):
    """An HMM whose states last as long as `duration` says, and then change to another.

    `duration` is a family of counts, such as `Poisson()` or `NegativeBinomial()`, for the number
    of steps after a state's first. A `Categorical` gives each length from 1 its own probability.
    Lengths up to `longest` are exact; beyond it they fall off geometrically, with the right mean.
    Time and memory grow in proportion to `longest`.

    If `longest` is left out, it is at least 64, and is chosen as follows.

    - For a family with given values, it keeps each state's durations within 0.001 of the family's,
      in total variation. A `Regression` is judged at inputs of 0, and warns if data needs more.
    - In a fit, it covers the sojourns that a plain HMM finds in the data, lengthened by 15%. For a
      `Regression`, it also covers 99% of each state's sojourns.
    - For a `Categorical`, it is the number of `probs` or `symbols` or, in a fit, about 1.5 times
      the longest of those sojourns.
    - Traced durations cannot be read, so they need `longest`. `with_parameters` and `unconstrained`
      keep the model's own.

    `transition` has 0 on its diagonal, or 1 for a state that is never left. The first state
    begins at the first observation, and the last may outlast the sequence.

    Inputs drive the durations if `duration` is an `emissions.Regression`, and the choice of the
    next state if `transition_inputs` names columns, with `transition_weight` as in an `IOHMM`. The
    inputs of step t decide whether a sojourn ends before t, and which state is then entered.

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
        duration: Duration,
        *,
        longest: int | None = None,
        initial: Any = None,
        transition: Any = None,
        allowed: Any = None,
        transition_inputs: Any = False,
        transition_weight: Any = None,
    ) -> None:
        states = checked_states(states, dense=False)
        require_state_order(states, transition=transition, allowed=allowed)
        if columns := design_of("transition_inputs", transition_inputs).chosen:
            if len(states) < 3:
                raise ValueError(
                    "transition_inputs drive the choice of the next state, and with fewer than "
                    "three states there is none. To drive when a sojourn ends, give duration as "
                    "emissions.Regression(family, inputs)."
                )
            between: Matrix = Regression(
                transition, transition_weight, inputs=columns, allowed=allowed
            )
        elif transition_weight is None:
            between = Matrix(transition, allowed=allowed)
        else:
            raise ValueError(
                "transition_weight needs transition_inputs: True, columns or a formula."
            )
        part = Durations(duration, between, longest=longest)
        super().__init__(states, emission, initial=initial, transition=part)

    @property
    def duration(self) -> Duration:
        """The family of the sojourns' lengths, or its regression."""
        return self.transitions.duration  # type: ignore[attr-defined]

    @property
    def longest(self) -> int:
        """The longest sojourn whose probability is exact."""
        return self.transitions.substates

    @property
    def transition_weight(self) -> Any:
        """`[K, K, inputs]`, or None if no input drives the choice of the next state."""
        return getattr(self.transitions.between_visits(), "weight", None)

    @property
    def transition_inputs(self) -> list[Hashable]:
        """The names of the columns that drive that choice, in the order of the weights."""
        return self.transitions.between_visits().input_names

    @property
    def centre(self) -> dict[Hashable, float]:
        """The inputs at which `transition` holds as it stands."""
        return self.transitions.between_visits().input_centre

    def _arguments(self) -> Values:
        between = self.transitions.between.arguments()  # type: ignore[attr-defined]
        return {
            "duration": self.duration,
            "longest": self.longest,
            "initial": super()._arguments()["initial"],
            "transition": between["probs"],
            "allowed": between["allowed"],
            "transition_inputs": between["inputs"],
            "transition_weight": self.transition_weight,
        }
