"""`Regression`: transition probabilities that follow the inputs."""

from collections.abc import Hashable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import jax
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.chain._numerics import safe_log
from seqppl.data._choice import design_of
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, Values, host_only, parameter
from seqppl.parameters._given import checked
from seqppl.parameters._network import Network, weights_of
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._part import NetworkPart
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted
from seqppl.transitions._distribution import StepInputs
from seqppl.transitions._logit import Logit
from seqppl.transitions._matrix import Matrix

NETWORK = "network.weights"


class Regression(Logit, Matrix):
    """Transitions by multinomial logistic regression, as in an `IOHMM`.

    The log odds of going from i to j are those of `probs[i]`, plus
    `weight[i, j] @ (inputs - centre)`, where `weight` is `[K, K, inputs]`. Staying has weights of
    0. `inputs` names the columns, or is a formula, or True for all. `input_centre` is 0 for given
    weights. A fit sets it to the inputs' means if no weights are given, or if the inputs lie far
    from it.

    `network`, an Equinox module, turns a step's standardised inputs into the vector that the
    weights act on, and is fitted too. `allowed` and `sticky` are as for a `Matrix`. In a
    compact part, `weight` is `[K, W, inputs]`.

    >>> import seqppl as sp
    >>> part = Regression([[0.999, 0.001], [0.001, 0.999]], [[[0], [20]], [[0], [0]]])
    >>> model = sp.HMM(2, sp.emissions.Gaussian([0, 5], 1), initial=[1, 0], transition=part)
    >>> model.simulate(inputs=[[0, 0, 1, 0]]).labels[0].tolist()
    [0, 0, 1, 1]
    """

    weight: Float[Array, "K K F"] = parameter(
        constraints.real, "state", "next_state", "transition_input", penalised=True
    )
    _: KW_ONLY
    inputs: Any = host_only(True)
    network: Any = None

    _by_next_state: ClassVar[tuple[str, ...]] = ("probs", "weight")
    _staying = Matrix._staying

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.can_end:
            raise ValueError("A Regression takes no final: sequences end where their inputs do.")
        if not design_of("inputs", self.inputs).chosen:
            raise ValueError("A Regression needs inputs: True, columns or a formula.")
        self.weight = checked("transition_weight", self.weight)
        if not isinstance(self.network, NetworkPart | None):
            layers = Network(self.network, False, "network")
            self.network = NetworkPart(weights_of(self.network), network=layers)

    def arguments(self) -> Values:
        network = self.network and self.network.weights
        return super().arguments() | {"network": network}

    def potentials(self, inputs: StepInputs) -> Float[Array, "K K"]:
        """Without inputs, these are the potentials at the centre."""
        if inputs is not None:
            return self._log_probs(inputs if self.network is None else self.network(inputs).ravel())
        if self.network is not None:
            raise TypeError("A network's transitions need inputs.")
        return safe_log(self.probs)

    def statistics(self, counts: Float[Array, "K K"], inputs: StepInputs) -> Any:
        return counts if is_overridden(self, "m_step") else None

    def m_step(self, statistics: Any, current: Self) -> Values:
        return {}

    def init(self, start: Start) -> Values:
        return {"weight": self._zero_weight(start.data)} | super().init(start)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if self.network is not None:
            declared[NETWORK] = declared[NETWORK]._replace(axes=("network_weight",))
        return declared

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        if self.network is None:
            return super().axis_names()
        return super().axis_names() | {"network_weight": tuple(range(len(self.network.weights)))}

    def _leading_shape(self, states: int) -> tuple[int, ...]:
        return self.allowed.table.shape if self._compact else (states, states)

    def _has_network(self) -> bool:
        return self.network is not None

    def _num_features(self, inputs: int) -> int:
        if self.network is None:
            return inputs
        try:
            return jax.eval_shape(self.network.module, as_working_dtype(np.zeros(inputs))).size
        except (TypeError, ValueError) as error:
            raise ValueError(
                f"The network must take a vector of {counted(inputs, 'input')}: {error}"
            ) from None
