"""What the families of counts out of a number of trials share."""

from collections.abc import Hashable
from numbers import Real
from typing import Any, ClassVar

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import betainc
from jaxtyping import Array, Float

from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions._family import Family, shown_family
from seqppl.emissions._reading import Source, columns_of
from seqppl.emissions._tails import Tails, within
from seqppl.emissions.families._incomplete import beta_tails
from seqppl.parameters._declaration import host_only
from seqppl.parameters._overrides import shortcut
from seqppl.runtime._arguments import whole_number


class Trials(Family):
    """`trials` is a number, or the name of the input that holds each step's.

    A step's `inputs` are its trials, `[1]`.
    """

    trials: Any = host_only()

    is_circular: ClassVar[bool] = False

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.trials, Real) or not isinstance(self.trials, Hashable):
            self.trials = whole_number("trials", self.trials)

    def __repr__(self) -> str:
        return shown_family(self, trials=self.trials)

    @shortcut("distribution")
    def is_discrete(self) -> bool:
        return True

    def input_designs(self) -> list[Design]:
        return [Design((self.trials,))] if isinstance(self.trials, str) else []

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self.trials

    def _trials_in(self, data: Source) -> Float[Any, "N 1"]:
        """NaN where they are not known."""
        if not self.input_designs():
            size = data.size if isinstance(data, Arrays) else data.layout.size
            return np.full((size, 1), self.trials or np.nan, float)
        trials = columns_of(data, self.input_designs()[0])
        if isinstance(data, Arrays):
            return trials
        for row in np.flatnonzero(((trials < 0) | (trials % 1 > 0)).any(1))[:1]:
            raise ValueError(
                f"The input {self.trials!r} is {trials[row, 0]:g} at {data.locate(row)}, "
                "which is not a number of trials."
            )
        return trials

    def _trials_at(self, inputs: Any) -> Float[Array, "*steps 1"]:
        """A direct call needs no inputs if `trials` is a number."""
        if inputs is None and isinstance(self.trials, str):
            raise ValueError(f"Give the step's {self.trials!r} as the inputs.")
        return jnp.asarray([self.trials or jnp.nan] if inputs is None else inputs, float)


def smallest_share(trials: Float[np.ndarray, " N"]) -> float:
    """The smallest probability that one step can show: one in its trials, on average."""
    return 1 / max(np.nansum(trials) / len(trials), 1)


def binomial_cdf(y: Array, trials: Array, probs: Array) -> Array:
    tail = betainc(jnp.maximum(trials - y, 1), y + 1, 1 - probs)
    return jnp.where(y < 0, 0, jnp.where(y < trials, tail, 1))


def binomial_tails(y: Array, trials: Array, p: Array, q: Array) -> Tails:
    """`q` is 1 - `p`."""
    hits, sure = jnp.floor(y).clip(0), (p == 0) | (q == 0)
    shares = jnp.where(sure, 0.5, q), jnp.where(sure, 0.5, p)
    tails = beta_tails((trials - hits).clip(1), hits + 1, *shares)
    return within(tails, y < jnp.where(q == 0, trials, 0), (y >= trials) | (p == 0))
