"""The multilayer perceptron."""

from itertools import pairwise
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import lax
from jaxtyping import Array, Float, Int
from scipy.special import expit
from sklearn.base import RegressorMixin
from sklearn.utils import check_random_state

from seqppl.data._packing import round_up
from seqppl.learners._table import Indicators, Learner, Table, Targets
from seqppl.runtime._arguments import non_negative, whole_number, within_memory
from seqppl.runtime._compiled import compiled
from seqppl.runtime._devices import suited_device
from seqppl.runtime._machine import require_unforked
from seqppl.runtime._progress import tracked

Layers = list[tuple[Any, Any]]
"""Each layer's weights and biases."""

_FEWEST_ROWS = 256  # Small tables are padded to this, and share one compiled pass.
_BATCHES = 200


class MultilayerPerceptron(RegressorMixin, Learner):
    """Sigmoid hidden layers and a linear output, trained by backpropagation with momentum.

    `hidden` is a number of units, or one for each layer. By default d inputs get one layer of
    (d + 1) / 2, and at least 2; or up to 10, but no more than d, if there are 200 rows for each.
    Inputs and target are scaled to [-1, 1]. The rate falls linearly from `learning_rate` to 0 over
    `max_iter` passes, and training stops sooner once the root mean squared error is below `tol` of
    the target's standard deviation. By default `batch_size` makes some 200 steps of a pass, and
    `momentum` is 1 - 0.3 / batch_size, up to 0.99. `loss_curve_` is each pass's mean squared error,
    and `n_iter_` the number of passes.

    >>> x = np.linspace(-1, 1, 50)
    >>> round(MultilayerPerceptron(4).fit(x[:, None], x**2).score(x[:, None], x**2), 2)
    1.0
    """

    def __init__(
        self,
        hidden: Any = None,
        *,
        learning_rate: float = 0.2,
        momentum: float | None = None,
        max_iter: int = 500,
        tol: float = 1e-3,
        batch_size: int | None = None,
        random_state: Any = 0,
        progress: bool = True,
    ) -> None:
        self.hidden, self.learning_rate, self.momentum = hidden, learning_rate, momentum
        self.max_iter, self.tol, self.batch_size = max_iter, tol, batch_size
        self.random_state, self.progress = random_state, progress

    def predict(self, X: Any) -> Targets:
        inputs = self._scaled(self._table(X))
        return self._middle + self._half * _output(self._layers, inputs, expit)

    def _fit(self, table: Table, y: Targets) -> None:
        rate = non_negative("learning_rate", self.learning_rate)
        if self.momentum is not None and non_negative("momentum", self.momentum) >= 1:
            raise ValueError(f"momentum must be below 1, got {self.momentum}.")
        self._columns = Indicators(table, self._levels)
        self._middle, self._half = (y.max() + y.min()) / 2, np.ptp(y) / 2
        x, target = self._scaled(table), (y - self._middle) / (self._half or 1)
        hidden = _default_units(*x.shape) if self.hidden is None else self.hidden
        sizes = [x.shape[1], *(whole_number("hidden", n) for n in np.ravel(hidden).tolist()), 1]
        within_memory("This network", sum((8 * a + len(x)) * b for a, b in pairwise(sizes)))
        rng = check_random_state(self.random_state)
        # As Weka does, start again at half the rate if training diverges.
        for attempt in range(12):
            if self._train(x, target, sizes, rate / 2**attempt, rng):
                return
        raise ValueError(f"Training diverges with a learning_rate of {rate}. Lower it.")

    def _train(self, x: Table, y: Targets, sizes: list[int], rate: float, rng: Any) -> bool:
        require_unforked()
        passes, rows = whole_number("max_iter", self.max_iter), len(y)
        small = (non_negative("tol", self.tol) * y.std()) ** 2
        padded = round_up(max(rows, _FEWEST_ROWS))
        batch = round_up(-(-rows // _BATCHES)) if self.batch_size is None else self.batch_size
        batch = min(whole_number("batch_size", batch), rows)
        # So each row moves the weights as far, in the end, whatever the size of its batch.
        momentum = min(1 - 0.3 / batch, 0.99) if self.momentum is None else self.momentum
        steps, order = -(-rows // batch), np.zeros((-(-padded // batch), batch), np.int32)
        layers = [(rng.normal(0, a**-0.5, (a, b)), np.zeros(b)) for a, b in pairwise(sizes)]
        self.loss_curve_: list[float] = []
        with suited_device(batch, sum(weights.size for weights, _ in layers)):
            layers = jax.tree.map(jnp.asarray, layers)
            state = layers, optax.sgd(1.0, 1.0).init(layers)
            data = jnp.asarray(np.pad(np.column_stack([x, y]), ((0, padded - rows), (0, 0))))
            for done in tracked(range(passes), "Training", self.progress):
                order[:steps] = np.resize(rng.permutation(rows), (steps, batch))
                falling = rate * (1 - done / passes)
                state, error = _one_pass(state, data, order, steps, falling, float(momentum))
                if not float(error) < 100:
                    return False
                self.loss_curve_.append(float(error) * self._half**2)
                if float(error) <= small:
                    break
        self._layers = jax.tree.map(lambda part: np.asarray(part, float), state[0])
        self.n_iter_ = len(self.loss_curve_)
        return True

    def _scaled(self, table: Table) -> Float[np.ndarray, "N W"]:
        low, high = self._columns.low, self._columns.high
        return (2 * self._columns.filled(table) - low - high) / np.where(
            high > low, high - low, np.inf
        )


def _default_units(rows: int, inputs: int) -> int:
    """Weka's number, or more where the rows allow: a few units often miss one of the bends."""
    return max((inputs + 1) // 2, 2, min(inputs, 10, rows // 200))


def _output(layers: Layers, x: Any, sigmoid: Any) -> Any:
    for weights, bias in layers[:-1]:
        x = sigmoid(x @ weights + bias)
    return (x @ layers[-1][0] + layers[-1][1])[:, 0]


@compiled
def _one_pass(
    state: tuple[Layers, Any],
    data: Float[Array, "N W+1"],
    order: Int[Array, "steps batch"],
    steps: int,
    rate: float,
    momentum: float,
) -> tuple[tuple[Layers, Any], Float[Array, ""]]:
    """The state after the first `steps` batches, and their mean squared error."""
    optimiser = optax.sgd(rate, momentum)

    def loss(layers: Layers, rows: Array) -> Array:
        return optax.l2_loss(_output(layers, rows[:, :-1], jax.nn.sigmoid), rows[:, -1]).mean()

    def step(i: Array, carry: tuple) -> tuple:
        (layers, velocity), total = carry
        error, gradient = jax.value_and_grad(loss)(layers, data[order[i]])
        change, velocity = optimiser.update(gradient, velocity)
        return (optax.apply_updates(layers, change), velocity), total + 2 * error / steps

    return lax.fori_loop(0, steps, step, (state, jnp.zeros((), data.dtype)))
