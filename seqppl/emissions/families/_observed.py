"""States that are seen."""

from collections.abc import Hashable
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int, PRNGKeyArray

from seqppl.data._arrays import Arrays
from seqppl.data._labels import StateCells
from seqppl.data._sequences import Sequences
from seqppl.data._sets import StateSet, as_name
from seqppl.emissions._emission import Emission
from seqppl.emissions._encoding import decode
from seqppl.emissions._reading import Encoded, Source, data_columns
from seqppl.emissions._symbols import traced_codes
from seqppl.emissions._tails import Tails, logs_of_cdf
from seqppl.parameters._declaration import Values, host_only
from seqppl.parameters._given import distinct_names
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, listing


class Observed(Emission):
    """The observation is the state's name, which makes a plain Markov model. Nothing is fitted.

    NaN or None is a step whose state is unknown, and a set says that it is one of several. States
    that are only counted take their names from the data in a fit. If the data calls the states
    something else, `symbols` lists what, in the model's order; `rename` does not change them.

    >>> import seqppl as sp
    >>> fit = sp.fit_em(sp.HMM(2, Observed()), [["dry", "dry", "wet", "dry", "wet", "wet"]])
    >>> fit.model.states, fit.model.transition.astype(float).round(2).tolist()
    (['dry', 'wet'], [[0.33, 0.67], [0.5, 0.5]])
    """

    symbols: tuple[Hashable, ...] | None = host_only()

    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    # It takes no `inputs=`. What its methods get in their place is the step's set, as a mask.
    inputs: ClassVar[Any] = None  # type: ignore[misc]

    def __init__(self, symbols: Any = None) -> None:
        self.symbols = None if symbols is None else distinct_names("symbols", symbols)
        self._channels = self._design = self._state_count = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({f'[{listing(self.symbols)}]' if self.symbols else ''})"

    # The distribution at one step. Methods see the state's position, which is NaN for a set.

    def log_prob(
        self, y: Float[Array, "*steps 1"], inputs: Bool[Array, "*steps K"] | None = None
    ) -> Float[Array, "*steps K"]:
        possible = jnp.isnan(y) | (y == self._codes())
        return jnp.where(possible if inputs is None else possible & inputs, 0.0, -jnp.inf)

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return jnp.asarray(state, float)[None]

    @shortcut("sample", "mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K K"]:
        """Each symbol's probability, since symbols themselves cannot be averaged."""
        return jnp.eye(len(self._codes()))

    @shortcut("sample", "mean")
    def typical_value(self, mean: Float[Array, " K"]) -> Float[Array, " 1"]:
        return mean.argmax()[None].astype(mean.dtype)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " 1"], inputs: Any = None, strict: bool = False) -> Array:
        return (y - strict >= self._codes()).astype(float)[:, None]

    def log_tails(self, y: Float[Array, " 1"], inputs: Any = None) -> Tails:
        return logs_of_cdf(self.cdf(y, inputs))

    @shortcut("sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        return decode(self, path[:, None])

    def init(self, start: Start) -> Values:
        return {}

    def _codes(self) -> Int[np.ndarray, " K"]:
        return np.arange(self._state_count or 0)

    # The states' names.

    def state_symbols(self) -> tuple[Hashable, ...]:
        return self.symbols or tuple(range(self._state_count or 0))

    def states_in(self, data: Sequences) -> tuple[Hashable, ...]:
        return _cells(data).mentioned if len(data_columns(self, data)) else ()

    def with_state_names(self, names: tuple[Hashable, ...]) -> Self:
        """Mere numbers give way to names, but symbols that were chosen stay."""
        return self if self.symbols or names == tuple(range(len(names))) else self._named(names)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        return self._named(tuple(self.state_symbols()[k] for k in order))

    def _named(self, symbols: tuple[Hashable, ...]) -> Self:
        return replace(self, symbols=symbols)

    def with_shapes(self, states: int, channels: int | None = None) -> Self:
        if self.symbols and len(self.symbols) != states:
            raise ValueError(
                f"Observed needs a symbol for each of {counted(states, 'state')}, "
                f"got {listing(self.symbols)}."
            )
        return replace(self, _state_count=states)

    # Reading data.

    def read(self, data: Source) -> Encoded:
        symbols = self.state_symbols()
        if isinstance(data, Arrays):
            return Encoded(traced_codes(super().read(data).values, symbols))
        data_columns(self, data)
        codes = (cells := _cells(data)).among(symbols)
        for row in np.flatnonzero(codes == -2)[:1]:
            cell = as_name(data.cells()[row, 0])
            raise ValueError(
                f"The observation {cell!r} at {data.locate(row)} is not "
                f"{'a set' if isinstance(cell, StateSet) else 'one'} of the states: "
                f"{listing(symbols)}. Give the model a list of the states' names. An unknown state "
                "is None or NaN, and a name for several states goes in sets=."
            )
        encoded = Encoded(np.where(codes < 0, np.nan, codes)[:, None])
        encoded.seen = cells.known_rows  # A set has no value to check, yet it is an observation.
        return encoded

    def encode(self, y: Float[Any, "N 1"], data: Source) -> Bool[np.ndarray, "N K"] | None:
        if isinstance(data, Arrays) or not (cells := _cells(data)).sets:
            return None
        return cells.mask(self.state_symbols())

    def encoding_key(self, data: Sequences) -> Hashable:
        return super().encoding_key(data), self.state_symbols()

    def with_origins(self, data: Sequences | None, held: Any = None) -> Self:
        return self

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return {0: self.state_symbols()}

    def is_discrete(self) -> bool:
        return True

    def num_channels(self) -> int:
        return 1

    def min_effective_observations(self) -> int:
        return 0


def _cells(data: Sequences) -> StateCells:
    return data.cached("observed states", lambda: StateCells.of(data.cells()[:, 0]))
