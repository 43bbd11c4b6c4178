"""`Filter`: the state now, from readings that arrive one at a time."""

from collections import deque
from collections.abc import Hashable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from scipy.sparse import csr_array

from seqppl.chain._edges import Edge, is_shared, mapped, with_one_pattern
from seqppl.chain._forward import backward_kernel, predict, update
from seqppl.chain._sparse import Sparse
from seqppl.data._chronology import time_of_reading
from seqppl.data._sequences import Sequences
from seqppl.models._batch import Batch
from seqppl.models._fitted import Fitted, at_step, fitted, num_draws, one_step
from seqppl.models._independent import independent
from seqppl.parameters._precision import compiled_form
from seqppl.posterior._chains import impossible
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, whole_number, within_memory
from seqppl.runtime._compiled import compiled


class Filter:
    """Takes one reading at a time, at a cost that does not grow. `source` is a model or a fit.

    `probabilities` is P(state now | readings so far). With a `lag`, `lagged` is the same for the
    state that many steps ago, or None until then. `log_likelihood` is that of the readings so far.
    A Bayesian fit takes part with `draws` of its draws, which the readings reweigh.

    >>> import seqppl as sp
    >>> model = sp.HMM(["ok", "hot"], sp.emissions.Gaussian([0, 3], 1), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> stream = Filter(model)
    >>> [stream.update(reading).round(2).tolist() for reading in (0.2, 3.1, None)]
    [[1.0, 0.0], [0.07, 0.93], [0.16, 0.84]]
    """

    _time: Any = None  # The latest reading's, if the readings are dated rows.

    def __init__(self, source: Any, *, lag: int = 0, draws: int = 32) -> None:
        found = fitted(source, draws).of_one_group().stacked()
        self._model, self._draws = found.model, jax.device_put(compiled_form(found.draws))
        self.lag = whole_number("lag", lag, 0)
        pairs = found.count * self._model.num_transitions()
        within_memory(f"A filter with a lag of {lag:,}", 2 * (self.lag + 4) * (pairs + 16))
        self.reset()

    @property
    def states(self) -> list[Hashable]:
        return self._model.states

    @property
    def probabilities(self) -> Float[np.ndarray, " K"] | None:
        return None if self._belief is None else self._by_state(np.exp(self._belief))

    @property
    def lagged(self) -> Float[np.ndarray, " K"] | None:
        if self._belief is None or len(self._back) < self.lag:
            return None
        shares = np.exp(self._belief)
        for back in reversed(self._back):
            if isinstance(back, csr_array):
                shares = (back @ shares.ravel()).reshape(shares.shape)
            else:
                shares = np.einsum("dij,dj->di", back, shares)
        return self._by_state(shares)

    @property
    def posterior(self) -> Posterior:
        """One step for `decide`: the state `lag` steps ago, given the readings so far."""
        if (shares := self.lagged) is None:
            raise ValueError(f"There is no posterior before {counted(self.lag + 1, 'reading')}.")
        with np.errstate(divide="ignore"):
            return independent(
                Sequences(labels=[[None]]), np.log(shares[None]), self._model.state_names
            )

    def reset(self) -> None:
        """Start a new sequence."""
        self.steps, self.log_likelihood, self._time = 0, 0.0, None
        self._belief: Float[np.ndarray, "D K"] | None = None
        self._back: deque[Float[np.ndarray, "D K K"] | csr_array] = deque(maxlen=self.lag)
        self._earlier: np.ndarray | None = None

    def update(self, reading: Any, inputs: Any = None) -> Float[np.ndarray, " K"]:
        """Take the next reading, and return `probabilities`. A refused reading changes nothing.

        A reading is one value, or one per channel: in order, or by name. NaN or None is missing.
        `inputs` are this step's. A dict or a frame's row may hold both.
        """
        time = time_of_reading(reading, self._time)
        with at_step(self.steps):
            data = one_step(self._model, reading, inputs)._with(_earlier=self._earlier)
            if self.steps <= self._model.emission.num_lags() and num_draws(self._draws) == 1:
                self._centre_on(data)
            batch = self._model.batches(data, False)[0]
            start, edge, node = jax.tree.map(_on_host, _first_step(self._draws, batch))
            before = None if self._belief is None else self._belief.T
            predicted = start - np.log(start.shape[1]) if before is None else predict(before, edge)
            # The draws and the states are normalised together, which reweighs the draws.
            belief, log_scale = update(predicted.ravel(), node.ravel())
            if not np.isfinite(log_scale):
                raise impossible(data, 0)
        if before is not None and self.lag:
            back = mapped(np.exp, backward_kernel(before, edge))
            sparse = isinstance(back, Sparse)
            self._back.append(back.block_diagonal() if sparse else back.transpose(2, 0, 1).copy())
        if memory := self._model.emission.num_lags():
            cells = data.cells()[None]
            unknown = np.full((1, memory, cells.shape[2]), np.nan)
            before = unknown if self._earlier is None else self._earlier
            self._earlier = np.concatenate([before[:, 1:], cells], 1)
        # Copies are in C order, as they are after loading, so that sums round alike.
        self._belief, self._time = belief.reshape(node.shape).T.copy(), time
        self.steps, self.log_likelihood = self.steps + 1, self.log_likelihood + float(log_scale)
        return self._by_state(np.exp(self._belief))

    def __repr__(self) -> str:
        return f"Filter({counted(self.steps, 'reading')}, lag {self.lag})"

    def _centre_on(self, data: Sequences) -> None:
        """Only the first readings can show how far from 0 a regression's inputs lie."""
        self._model = self._model.with_origins(data)
        self._draws = jax.device_put(compiled_form(Fitted(self._model).stacked().draws))

    def _by_state(self, shares: Float[np.ndarray, "D K"]) -> Float[np.ndarray, " K"]:
        return shares.sum(0).reshape(len(self._model.state_names), -1).sum(1)


def _on_host(x: Array) -> np.ndarray:
    """Scores in float64. The indices of a sparse edge stay integers."""
    return np.asarray(x, float if x.dtype.kind == "f" else None)


@compiled
def _first_step(draws: Any, batch: Batch) -> tuple[Array, Edge, Array]:
    """The start, edge and node at a batch's only step, with the draws as their last axis."""

    def of(model: Any) -> tuple[Array, Edge, Array]:
        start, node, edge, *_ = model.potentials(batch)
        return (
            start if start.ndim == 1 else start[0, :, 0],
            edge if is_shared(edge) else mapped(lambda x: x[0, ..., 0], edge),
            node[0, :, 0],
        )

    start, edge, node = jax.vmap(of)(draws)
    return start.T, mapped(lambda x: jnp.moveaxis(x, 0, -1), with_one_pattern(edge)), node.T
