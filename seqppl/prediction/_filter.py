"""`Filter`: the state now, from readings that arrive one at a time."""

from collections import deque
from collections.abc import Hashable
from typing import Any

import numpy as np
from jaxtyping import Float
from scipy.sparse import csr_array

from seqppl.chain._edges import mapped
from seqppl.chain._forward import backward_kernel
from seqppl.chain._sparse import Sparse
from seqppl.data._sequences import Sequences
from seqppl.models._independent import independent
from seqppl.models._stream import open_stream
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, whole_number, within_memory


class Filter:
    """Takes one reading at a time, at a cost that does not grow. `source` is a model or a fit.

    `probabilities` is P(state now | readings so far). With a `lag`, `lagged` is the same for the
    state that many steps ago, or None until then. `log_likelihood` is that of the readings so far,
    or None for a calibrated source, which is no model of them.
    A Bayesian fit takes part with `draws` of its draws, which the readings reweigh.

    >>> import seqppl as sp
    >>> model = sp.HMM(["ok", "hot"], sp.emissions.Gaussian([0, 3], 1), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> stream = Filter(model)
    >>> [stream.update(reading).round(2).tolist() for reading in (0.2, 3.1, None)]
    [[1.0, 0.0], [0.07, 0.93], [0.16, 0.84]]
    """

    def __init__(self, source: Any, *, lag: int = 0, draws: int = 32) -> None:
        self._stream = stream = open_stream(source, draws)
        self.lag = whole_number("lag", lag, 0)
        pairs = stream.shape[1] * stream.generator.model.num_transitions()
        within_memory(f"A filter with a lag of {lag:,}", 2 * (self.lag + 4) * (pairs + 16))
        self.reset()

    @property
    def states(self) -> list[Hashable]:
        return list(self._stream.state_names)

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
                Sequences(labels=[[None]]), np.log(shares[None]), self._stream.state_names
            )

    def reset(self) -> None:
        """Start a new sequence."""
        self.steps, self._stream = 0, self._stream.restarted()
        self.log_likelihood = 0.0 if self._stream.has_likelihood else None
        self._belief: Float[np.ndarray, "D K"] | None = None
        self._back: deque[Float[np.ndarray, "D K K"] | csr_array] = deque(maxlen=self.lag)

    def update(
        self, reading: Any, inputs: Any = None, *, time: Any = None
    ) -> Float[np.ndarray, " K"]:
        """Take the next reading, and return `probabilities`. A refused reading changes nothing.

        A reading is one value, or one per channel: in order, or by name. NaN or None is missing.
        `inputs` are this step's. A dict or a frame's row may hold both. A model in continuous
        time needs the reading's `time`, unless the row's name is its date.
        """
        step, stream = self._stream.read(reading, inputs, time)
        before = None if self._belief is None else self._belief.T
        belief, log_scale = step.updated(step.predicted(before))
        if before is not None and self.lag:
            back = mapped(np.exp, backward_kernel(before, step.edge))
            sparse = isinstance(back, Sparse)
            self._back.append(back.block_diagonal() if sparse else back.transpose(2, 0, 1).copy())
        # Copies are in C order, as they are after loading, so that sums round alike.
        self._belief, self._stream = belief.T.copy(), stream
        self.steps += 1
        if self.log_likelihood is not None:
            self.log_likelihood += log_scale
        return self._by_state(np.exp(self._belief))

    def __repr__(self) -> str:
        return f"Filter({counted(self.steps, 'reading')}, lag {self.lag})"

    def _by_state(self, shares: Float[np.ndarray, "D K"]) -> Float[np.ndarray, " K"]:
        return shares.sum(0).reshape(len(self._stream.state_names), -1).sum(1)
