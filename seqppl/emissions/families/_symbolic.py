"""What the families of symbols share. Their methods see each symbol's position."""

from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray
from numpyro import distributions
from numpyro.distributions import Distribution

from seqppl.data._sequences import Sequences
from seqppl.data._values import to_codes
from seqppl.emissions._encoding import decode
from seqppl.emissions._family import Family
from seqppl.emissions._steps import DRAWS, sum_over_draws
from seqppl.emissions._tails import Tails, within
from seqppl.parameters._overrides import is_overridden, shortcut


class Symbolic(Family):
    """One of the symbols along the axis "symbol" at each step, from a table of probabilities."""

    is_circular: ClassVar[bool] = False
    handles_missing: ClassVar[bool] = True
    takes_many_steps: ClassVar[bool] = True

    @abstractmethod
    def _num_symbols(self) -> int: ...

    @abstractmethod
    def _own_log_probs(self) -> Float[Array, "K V"]:
        """Each symbol's log-probability in each state, whatever a subclass overrides."""

    def distribution(self) -> Distribution:
        return distributions.CategoricalLogits(self._own_log_probs(), validate_args=False)

    def log_table(self) -> Float[Array, "K V"]:
        """Each symbol's log-probability in each state, also under a subclass's overrides."""
        if not is_overridden(self, "log_prob"):
            return self._log_probs()
        codes = jnp.arange(self._num_symbols(), dtype=float)
        return jax.vmap(self.log_prob, (0, None), 1)(codes[:, None], None)

    def _log_probs(self) -> Float[Array, "K V"]:
        if not is_overridden(self, "distribution"):
            return self._own_log_probs()
        return jax.vmap(self.distribution().log_prob, 0, -1)(jnp.arange(self._num_symbols()))

    def _table(self) -> Float[Array, "K V"]:
        return jnp.exp(self.log_table())

    def _slots(self, y: Float[Array, "*steps 1"]) -> Int[Array, "*steps"]:
        """Codes, with one past the last symbol for a missing one."""
        return jnp.nan_to_num(y[..., 0], nan=self._num_symbols()).astype(jnp.int32)

    def log_prob(self, y: Float[Array, "*steps 1"], inputs: Any = None) -> Float[Array, "*steps K"]:
        # The row after the symbols' is for a missing one, and the last, at -1, for an unknown one.
        table = jnp.pad(self._log_probs().T, ((0, 2), (0, 0))).at[-1].set(-jnp.inf)
        return table[self._slots(y)]

    def sample(self, key: PRNGKeyArray, state: Int[Array, ""], inputs: Any = None) -> Array:
        return jax.random.categorical(key, self.log_table()[state])[None].astype(float)

    @shortcut("mean")
    def expected_value(self, inputs: Any = None) -> Float[Array, "K V"]:
        """Each symbol's probability, since symbols themselves cannot be averaged."""
        if not is_overridden(self, "sample"):
            return self._table()
        return sum_over_draws(self, inputs, lambda y: y == jnp.arange(self._num_symbols())) / DRAWS

    @shortcut("mean")
    def typical_value(self, mean: Float[Array, " V"]) -> Float[Array, " 1"]:
        return mean.argmax()[None].astype(mean.dtype)

    @shortcut("sample")
    def cdf(self, y: Float[Array, " 1"], inputs: Any = None, strict: bool = False) -> Array:
        reached = jnp.arange(self._num_symbols()) <= y - strict
        return jnp.where(reached, self._table(), 0).sum(1, keepdims=True)

    @shortcut("cdf")
    def log_tails(self, y: Float[Array, " 1"], inputs: Any = None) -> Tails:
        table, last = self._table(), self._num_symbols() - 1
        code = jnp.floor(y).clip(0, last).astype(int)
        lower, upper = table.cumsum(1)[:, code], table[:, ::-1].cumsum(1)[:, last - 1 - code]
        return within((jnp.log(lower), jnp.log(upper)), y < 0, y >= last)

    @shortcut("sample")
    def draw_observations(
        self, path: Int[np.ndarray, " N"], rng: np.random.Generator, blank: Sequences
    ) -> Any:
        """State by state, so that nothing of size steps times symbols is made."""
        draws = np.zeros(len(path), int)
        for k, probs in enumerate(np.asarray(self._table(), float)):
            draws[path == k] = rng.choice(len(probs), (path == k).sum(), p=probs / probs.sum())
        return decode(self, draws[:, None])

    def channel_symbols(self) -> dict[int, tuple[Hashable, ...]]:
        return {0: self.axis_names()["symbol"]}

    def is_discrete(self) -> bool:
        return True

    def num_channels(self) -> int:
        return 1


def codes_in(data: Sequences) -> tuple[Int[np.ndarray, " N"], tuple[Hashable, ...]]:
    return data.cached("symbols", lambda: to_codes(data.cells()[:, 0]))
