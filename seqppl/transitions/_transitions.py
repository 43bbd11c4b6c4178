"""`Transitions`: the base of every part that takes a chain from one state to the next."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Protocol, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import host_only
from seqppl.parameters._precision import compiled_form
from seqppl.transitions._distribution import StateDistribution, has_concrete_values, step_potentials


class Pilot(Protocol):
    """Fits the model with simpler `transitions`, and sums `measure(path, data)` over the chunks."""

    def __call__(
        self, transitions: "Transitions", measure: Callable[[Int[np.ndarray, " N"], Sequences], Any]
    ) -> Any: ...


class Transitions(StateDistribution):
    """The base of transitions of your own. Declare the fields, and write `potentials` and `init`.

    `potentials(inputs)` gives the log-probabilities `[K, K]` of the transition into one step, from
    row to column. It gets that step's inputs `[F]` if the part was built with `inputs=`, which
    names columns, and otherwise None. `init(start)` gives starting values by name. For a
    closed-form EM step, write `m_step` too, and `statistics` if it needs more than the counts.

    >>> import seqppl as sp
    >>> from numpyro.distributions import constraints
    >>> class Switch(Transitions):
    ...     chance: float = sp.parameter(constraints.unit_interval)
    ...     def potentials(self, inputs):
    ...         return jnp.log(jnp.where(jnp.eye(2), 1 - self.chance, self.chance))
    ...     def init(self, start):
    ...         return {"chance": 0.1}
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 10]), transition=Switch(chance=0.25))
    >>> model.transition, list(model.parameters())
    (Switch(chance=0.25), ['emission.rate', 'initial', 'transition.chance'])
    """

    can_end: bool = eqx.field(static=True, default=False, init=False)
    """Whether sequences end by chance. The potentials then have a last column for ending."""
    left_to_right: bool = host_only(False, init=False)
    """Whether every sequence starts in the first state and goes through the rest in order."""

    _role = "transition"
    required_methods: ClassVar[dict[str, str]] = {
        "potentials": "(self, inputs), which returns the log-probabilities [K, K] of one step"
    }
    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = dict.fromkeys(
        ["m_step", "constant_matrix"], ("potentials",)
    )

    @property
    def substates(self) -> int:
        """How many of the chain's states each of the model's is, to count how long it has lasted.

        The potentials are then over K times so many. A visit begins in its state's first substate
        and goes through the others in order, and the last stands for any longer time.
        """
        return 1

    def num_chain_states(self) -> int:
        """The number of states, substates included, once the part is in a model."""
        return self._num_states * self.substates

    def constant_matrix(self) -> Float[Any, "K K"]:
        """The probabilities where no input acts, from which a stationary start is worked out."""
        if self.reads_inputs:
            raise ValueError(
                f"{type(self).__name__} reads inputs, so it has no one stationary distribution. "
                "Give initial as probabilities or leave it out, or define constant_matrix."
            )
        return jnp.exp(step_potentials(self, None))

    def possible_transitions(self) -> Bool[np.ndarray, "K K"]:
        """False for each transition that is known to be impossible."""
        count = self.num_chain_states()
        if self.reads_inputs or not has_concrete_values(self):
            return np.ones((count, count), bool)
        with jax.core.eval_context():
            return np.asarray(_constant_matrix(compiled_form(self)))[:, :count] > 0

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        """The part with its settings in a new order of the states. The model moves the values."""
        return self

    def sized_for_fit(
        self, pilot: Pilot, fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        """The part with any sizes that a pilot fit must choose, such as the number of substates.

        `fixed` and `priors` are the fitter's, by the part's own paths.
        """
        return self

    def describe(self) -> str:
        return f"{type(self).__name__} transitions"

    def _potentials_shape(self) -> tuple[int, ...]:
        return self.num_chain_states(), self.num_chain_states() + self.can_end


@jax.jit
def _constant_matrix(part: Transitions) -> Float[Any, "K K"]:
    return part.constant_matrix()
