"""The input-output HMM: an HMM with a `Regression` for its transitions."""

from collections.abc import Hashable
from typing import Any, ClassVar

from seqppl.data._choice import design_of
from seqppl.emissions._emission import Emission
from seqppl.models._hmm import HMM
from seqppl.models._states import checked_states
from seqppl.parameters._declaration import Values
from seqppl.transitions import Initial, Matrix, Regression
from seqppl.transitions._assembly import require_state_order


class IOHMM(HMM):
    """An HMM whose transitions follow the inputs. The input at step t drives the one into t.

    The log odds of going from i to j are those of `transition[i]`, plus
    `transition_weight[i, j] @ (inputs - centre)`. Staying has weights of 0. `transition_inputs`
    names the columns, or is a formula such as "~ x + I(x**2)", or True for all. `initial_inputs`
    and `initial_weight[K, inputs]` do the same for the start. Given weights have a `centre` of 0. A
    fit sets it to the inputs' means if no weights are given, or if the inputs lie far from it.

    `network`, an Equinox module, turns a step's standardised transition inputs into the vector that
    the weights act on, and is fitted too. To let inputs drive the emission, make it a `Regression`.
    The other arguments are those of `HMM`.

    >>> from seqppl.emissions import Gaussian
    >>> model = IOHMM(["off", "on"], Gaussian([0, 5], 1), initial=[1, 0],
    ...               transition=[[0.999, 0.001], [0.001, 0.999]],
    ...               transition_weight=[[[0], [20]], [[0], [0]]])
    >>> model.simulate(inputs=[[0, 0, 1, 0]]).labels[0].tolist()
    ['off', 'off', 'on', 'on']
    """

    last_paths: ClassVar[tuple[str, ...]] = ("initial_weight", "network")
    _short_paths: ClassVar[bool] = True

    def __init__(
        self,
        states: Any,
        emission: Emission,
        *,
        transition_inputs: Any = True,
        initial_inputs: Any = False,
        network: Any = None,
        initial: Any = None,
        transition: Any = None,
        transition_weight: Any = None,
        initial_weight: Any = None,
        allowed: Any = None,
        sticky: float = 0,
    ) -> None:
        states, settings = (
            checked_states(states, dense=False),
            {"allowed": allowed, "sticky": sticky},
        )
        require_state_order(states, initial=initial, transition=transition, allowed=allowed)
        if columns := design_of("transition_inputs", transition_inputs).chosen:
            part: Matrix = Regression(
                transition, transition_weight, inputs=columns, network=network, **settings
            )
        elif transition_weight is None and network is None:
            part = Matrix(transition, **settings)
        else:
            name = "A network" if transition_weight is None else "transition_weight"
            raise ValueError(f"{name} needs transition_inputs: True, columns or a formula.")
        columns = design_of("initial_inputs", initial_inputs).chosen
        if not isinstance(initial, Initial):
            initial = Initial(initial, initial_weight, inputs=columns)
        elif columns or initial_weight is not None:
            raise ValueError("initial is an Initial, so give that its inputs and its weight.")
        super().__init__(states, emission, initial=initial, transition=part)

    @property
    def transition_weight(self) -> Any:
        """`[K, K, inputs]`, or None if no input drives the transitions."""
        return getattr(self.transitions, "weight", None)

    @property
    def transition_inputs(self) -> list[Hashable]:
        """The names of the columns that drive the transitions, in the order of the weights."""
        return self.transitions.input_names

    @property
    def initial_inputs(self) -> list[Hashable]:
        """The names of the columns that drive the start."""
        return self.initial_part.input_names

    @property
    def centre(self) -> dict[Hashable, float]:
        """The inputs at which `transition` and `initial` hold as they stand."""
        return self.transitions.input_centre | self.initial_part.input_centre

    @property
    def network(self) -> Any:
        """The Equinox module, with its present weights."""
        part = getattr(self.transitions, "network", None)
        return None if part is None else part.module

    def _arguments(self) -> Values:
        initial, own = self.initial_part.arguments(), self.transitions.arguments()
        return {
            "transition_inputs": own["inputs"] or False,
            "initial_inputs": initial.get("inputs"),
            "initial": initial.get("probs", self.initial_part),
            "transition": own["probs"],
            "allowed": own["allowed"],
            "sticky": own["sticky"],
            "transition_weight": self.transition_weight,
            "initial_weight": self.initial_weight,
        }
