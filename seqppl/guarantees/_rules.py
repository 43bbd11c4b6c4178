"""What is promised, and the rules among which a guarantee chooses."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from seqppl.decisions._decision import Decision, decide
from seqppl.posterior._posterior import Posterior

LEAST_CHANCE = 1e-40
"""What a chance of 0 counts as, so that some finite price removes every error."""
LEAST_PRICE = 1e-300
"""What a change that seems free costs, so that a price of 0 gives the unconstrained decision."""


class Promise(NamedTuple):
    """`kind` is the keyword of `guarantee` that gave the `share`."""

    kind: str
    share: float
    state: Hashable
    within: int | None


class Errors(NamedTuple):
    """`clearing` has the least price that removes each error of the unconstrained decision.

    `counts` has each labelled sequence's number of possible errors: its events, its steps, or 1.
    """

    clearing: Float[np.ndarray, " E"]
    counts: Int[np.ndarray, " S"]

    def left(self, price: float) -> int:
        return int((self.clearing > price).sum())


class Rules(ABC):
    """The decisions that also pay a price for each promised error, one for every price.

    Each changes the unconstrained decision, `base`, wherever the price makes that worth its cost.
    A higher price keeps every change of a lower one, and no change makes a promised error. So
    errors only fall with the price, whatever the truth, as conformal risk control requires.
    All is in order of time.
    """

    noun: str
    """What the share is of, in the plural."""
    error: str
    """What happens to that share of them."""

    def __init__(self, posterior: Posterior, loss: Any, promise: Promise) -> None:
        self.posterior, self.promise = posterior._in_time(), promise
        self.loss, self.layout = loss._in_time(posterior._data), posterior.layout
        self.base: Any = decide(posterior, loss)
        self.against_misses = promise.kind == "misses"

    @abstractmethod
    def actions(self, price: float) -> list[Any]: ...

    @abstractmethod
    def decision(self, price: float) -> Decision: ...

    @abstractmethod
    def errors(self, labels: Int[np.ndarray, " N"]) -> Errors:
        """Against these states, where -1 is unknown."""

    def labelled(self, labels: Int[np.ndarray, " N"]) -> Int[np.ndarray, " S"]:
        """The sequences that have labels."""
        return np.flatnonzero(self.layout.totals(labels >= 0))
