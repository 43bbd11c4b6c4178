"""What a part's `init` is given, to choose its starting values from."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import checked
from seqppl.parameters._overrides import is_overridden
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import listing


@dataclass(frozen=True)
class Start:
    """One of a fit's starts, which `attempt` counts from 0. `states` is the number of states.

    For an emission, some `rows` of the data have been shared out among the states: `weights` holds
    each state's share of each row, `observations` their values and `inputs` what the part reads.
    For transitions, `inputs` covers every row, and `guess_path()` guesses each row's state.
    If they leave states spare, only the first `in_use` states should be reachable in this start.
    """

    states: int
    data: Sequences
    rng: np.random.Generator
    attempt: int = 0
    rows: Int[np.ndarray, " n"] | None = None
    weights: Float[np.ndarray, "n K"] | None = None
    observations: Float[np.ndarray, "n D"] | None = None
    inputs: Any = None
    guess_path: Callable[[], Int[np.ndarray, " N"]] | None = None
    in_use: int | None = None


def starting_values(part: Any, start: Start, *sizes: int, others: Values | None = None) -> Values:
    """What `part.init` gives, with a value for each parameter that has none.

    A user's values are checked, and go through `with_shapes(start.states, *sizes)`. `others` stand
    in for those that `init` leaves out.
    """
    guess, given, name = part.init(start), values_of(part), type(part).__name__
    if not isinstance(guess, Mapping):
        raise TypeError(f"{name}.init must return a dict of values by name, got {guess!r:.60}.")
    values = (others or {}) | {path: x for path, x in guess.items() if x is not None}
    if missing := [path for path, x in given.items() if x is None and path not in values]:
        raise ValueError(
            f"There is no starting value for {listing(missing)}. Give it to {name}, or return it "
            f"from {name}.init(self, start)."
        )
    if not is_overridden(part, "init"):
        return values
    if unknown := [path for path in values if path not in given]:
        raise ValueError(f"{name}.init names {listing(unknown)}, not one of {listing(given)}.")
    declared = part.declarations()
    try:
        values = {path: checked(path, x, declared[path].constraint) for path, x in values.items()}
        return values_of(with_values(part, values).with_shapes(start.states, *sizes))
    except ValueError as error:
        raise ValueError(f"{name}.init returned a value that does not suit: {error}") from None
