"""`Initial`: the distribution of the state at a sequence's first step."""

from typing import Any, Self

import equinox as eqx
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._choice import design_of
from seqppl.parameters._declaration import Values, host_only, parameter
from seqppl.parameters._given import checked, require_shape, summing_to_one
from seqppl.parameters._paths import replace
from seqppl.parameters._start import Start
from seqppl.transitions._cycle import checked_cycle
from seqppl.transitions._distribution import StepInputs
from seqppl.transitions._logit import Logit


class Initial(Logit):
    """The probabilities `probs[K]` of the first state, or "stationary" for the transitions' own.

    Where those follow inputs, "stationary" is that at the inputs' centre, and "stationary_at_start"
    that of the matrix at each sequence's first step.

    A `cycle` such as `{"hour": range(24)}` makes the start periodically stationary. It has the
    values that some of the transitions' inputs take at each step of one cycle. The start is then
    stationary for the product of the cycle's matrices, beginning with that of the first row.

    With `inputs`, which are read at the first step, the log odds gain `weight @ (inputs - centre)`,
    where `weight` is `[K, inputs]`. In a model, the paths are "initial" and "initial_weight".

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson(), initial=Initial(inputs=["age"]))
    >>> list(model.parameters())
    ['emission.rate', 'initial', 'initial_weight', 'transition']
    """

    probs: Float[Array, " K"] = parameter(constraints.simplex, "state", separable=True)
    weight: Float[Array, "K F"] = parameter(
        constraints.real, "state", "initial_input", penalised=True, poolable=False
    )
    cycle: Any = host_only()
    is_stationary: bool = eqx.field(static=True, default=False, init=False)
    at_first_step: bool = eqx.field(static=True, default=False, init=False)

    _role = "initial"

    def __post_init__(self) -> None:
        given: Any = self.probs
        self.cycle = checked_cycle(self.cycle)
        if self.cycle and given is not None and not isinstance(given, str):
            raise ValueError("A start with a cycle follows from the transitions, so give no probs.")
        given = "stationary_at_start" if self.cycle else given
        self.is_stationary = isinstance(given, str)
        self.at_first_step = self.is_stationary and given == "stationary_at_start"
        if self.is_stationary and not self.at_first_step and given != "stationary":
            raise ValueError(
                f'initial must be probabilities or "stationary" or "stationary_at_start", got '
                f"{given!r}."
            )
        self.probs = checked("initial", None if self.is_stationary else given, constraints.simplex)
        self.weight = checked("initial_weight", self.weight)
        reads_inputs = bool(design_of("initial_inputs", self.inputs).chosen)
        if self.weight is not None and not reads_inputs:
            raise ValueError("initial_weight needs initial_inputs: True, columns or a formula.")
        if self.is_stationary and reads_inputs:
            raise ValueError("A stationary start takes no initial_inputs.")
        if self.is_stationary and type(self).potentials is not Initial.potentials:
            raise ValueError(f"A stationary start would not call {type(self).__name__}.potentials.")

    def arguments(self) -> Values:
        if self.cycle:
            return {"cycle": {name: list(values) for name, values in self.cycle}}
        kind = "stationary_at_start" if self.at_first_step else "stationary"
        own = {"probs": kind if self.is_stationary else self.probs, "cycle": None}
        return super().arguments() | own

    def potentials(self, inputs: StepInputs) -> Float[Array, " K"]:
        """Without inputs, these are the potentials at the centre."""
        return safe_log(self.probs) if inputs is None else self._log_probs(inputs)

    def m_step(self, statistics: Float[Array, " K"], current: Self) -> Values:
        return {} if self.reads_inputs else {"probs": statistics}

    def init(self, start: Start) -> Values:
        guess = {"probs": np.full(start.states, 1 / start.states)}
        return guess | {"weight": self._zero_weight(start.data)} if self.reads_inputs else guess

    def absent_paths(self) -> tuple[str, ...]:
        return ("probs",) * self.is_stationary + ("weight",) * (not self.reads_inputs)

    def with_shapes(self, states: int) -> Self:
        require_shape("initial", self.probs, (states,))
        probs = None if self.probs is None else summing_to_one("initial", self.probs)
        return super(Initial, replace(self, probs=probs)).with_shapes(states)

    def canonical_form(
        self, values: Values, batch_axes: int, user_given: set[str], fixed: set[str]
    ) -> Values:
        """Sorting the states may have moved the one that the weights are measured from."""
        if "weight" not in values or user_given & {"weight", "probs"}:
            return {}
        return {"weight": values["weight"] - values["weight"][..., :1, :]}
