"""Sort a fit's states by the first of the emission's entries that really separates them.

An entry is judged by how far a state's distribution moves when it takes that one entry from another
state. The measure is the Bhattacharyya distance, scaled so that for two Gaussians of one spread it
is the gap between their means in standard deviations. It depends on no units.
"""

from itertools import islice
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp, softmax

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission, log_densities
from seqppl.emissions._reading import Observed
from seqppl.fit.task._axes import axes_of
from seqppl.fit.task._sort_keys import Key, slopes_of, sort_keys
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import values_of, with_values
from seqppl.parameters._precision import compiled_form

_PROBES = 1024
_SMALL, _LARGE = 0.5, 1.0  # A distance between these counts if it is `_ERRORS` standard errors.
_ERRORS = 4
_MOST_OF = 0.5**0.5  # Squared distances add up, so this is half of what tells two states apart.

Order = Int[np.ndarray, " K"]
Logs = Float[np.ndarray, "n K"]


class Sorting(NamedTuple):
    """`basis` says what decided the order, for a summary, if the states were sorted."""

    order: Order
    basis: str | None


def simple_order(model: Any) -> Order:
    """By the first entry that differs at all, for values that no data has informed."""
    key = next(sort_keys(model.emission), None)
    return np.arange(len(model._states)) if key is None else key.values.argsort(kind="stable")


def sorting(model: Any, data: Sequences, size: float) -> Sorting:
    """States that one entry leaves together go on to the next. `size` counts the observations."""
    order, used = simple_order(model), []
    keys = list(islice(sort_keys(model.emission), 2))
    if len(keys) < 2:
        return Sorting(order, _basis(model, keys))
    distances, apart = _Distances(model, data), np.zeros(len(order) - 1, bool)
    for leniency in (1, 0.5, 0.25, 0):  # Where no entry stands out, a lesser one must do.
        for key in sort_keys(model.emission):
            order = order[np.lexsort([key.values[order], np.append(0, apart.cumsum())])]
            parted = ~apart & (np.diff(key.values[order]) > 0)
            if leniency and parted.any():
                parted &= distances.by(key, order) >= leniency * distances.enough(order, size)
                # Lines that cross near the inputs' means are apart there by chance alone.
                slopes = np.diff(slopes_of(model.emission, key, data)[order], axis=0)
                chance = np.linalg.norm(slopes, axis=1) / np.sqrt(size)
                parted &= np.diff(key.values[order]) >= leniency * _ERRORS * chance
            used += [key] * bool(parted.any())
            if (apart := apart | parted).all():
                return Sorting(order, _basis(model, used))
    return Sorting(order, _basis(model, used))


class _Distances:
    """Between each state and the next in an order, by importance sampling from some of the data."""

    def __init__(self, model: Any, data: Sequences) -> None:
        self._model, self._probes = model, _probes(model.emission, data)
        densities, log_shares = self._densities({}), np.zeros(len(model._states))
        for _ in range(10):
            self._shares = softmax(densities + log_shares, 1).mean(0).clip(1e-12)
            log_shares = np.log(self._shares)
        self._overall = logsumexp(densities + log_shares, 1, keepdims=True)
        self._own = densities - self._overall

    def enough(self, order: Order, size: float) -> Float[np.ndarray, " K-1"]:
        variances = 1 / (size * self._shares[order])
        clear = np.clip(_ERRORS * np.sqrt(variances[:-1] + variances[1:]), _SMALL, _LARGE)
        whole = _distance(self._own[:, order[:-1]], self._own[:, order[1:]])
        return np.minimum(clear, _MOST_OF * whole)

    def by(self, key: Key, order: Order) -> Float[np.ndarray, " K-1"]:
        """As it looks from the one of the two states that has more noise."""
        if key.assign is None:
            return self._by_mean(key.channel, order)
        distances = []
        for takers, givers in ((order[:-1], order[1:]), (order[1:], order[:-1])):
            values = key.values.copy()
            values[takers] = key.values[givers]
            moved = self._densities(key.assign(values)) - self._overall
            distances.append(_distance(self._own[:, takers], moved[:, takers]))
        return np.minimum(*distances)

    def _by_mean(self, channel: int, order: Order) -> Float[np.ndarray, " K-1"]:
        y = self._probes.values[:, channel].astype(float)
        if not (seen := ~np.isnan(y[:, 0])).any():
            return np.zeros(len(order) - 1)
        y, weights = y[seen], softmax(self._own[seen][:, order], 0)
        mean = (weights * y).sum(0)
        sd = np.sqrt((weights * (y - mean) ** 2).sum(0))
        return np.diff(mean) / np.maximum(sd[:-1], sd[1:]).clip(1e-300)

    def _densities(self, changes: Values) -> Logs:
        """What is impossible, or no longer a distribution, is merely very unlikely here."""
        emission = compiled_form(with_values(self._model, changes).emission)
        logs = np.asarray(_log_density(emission, self._probes), float)[..., 0]
        return np.where(np.isfinite(logs), logs, -1e9)


def _distance(one: Logs, other: Logs) -> Float[np.ndarray, " K"]:
    one, other = (x - logsumexp(x, 0) for x in (one, other))
    return np.sqrt(np.maximum(-8 * logsumexp((one + other) / 2, 0), 0))


def _probes(emission: Emission, data: Sequences) -> Observed:
    """Observed steps from all over the data, as one lane of a length that never changes."""
    source, weights = emission.encoded(data), data._step_weights()
    rows = source.seen if weights is None else source.seen[weights[source.seen] > 0]
    picked = np.zeros(data._layout.size, bool)
    picked[np.random.default_rng(0).choice(rows, min(len(rows), _PROBES), replace=False)] = True
    picked = np.asarray(data._layout.pack(picked, False))
    steps, lanes = (np.resize(x, _PROBES) for x in np.nonzero(picked))
    return jax.device_get(source.observed).mapped(lambda x: x[steps, ..., lanes][..., None])


@jax.jit
def _log_density(emission: Emission, observed: Observed) -> Float[Array, "n K 1"]:
    return log_densities(emission, observed)


def _basis(model: Any, keys: list[Key]) -> str:
    names, values, labels = model.axis_names(), values_of(model), []
    for key in keys:
        axes = axes_of(key.path, model.declarations()[key.path], values[key.path].ndim)[1:]
        place = [str(names[axis][i]) for axis, i in zip(axes, key.entry, strict=False)]
        labels.append(f"{key.path}[{', '.join(place)}]" if place else key.path)
    if not labels:
        return "not sorted, as they emit alike"
    return f"sorted by {', then '.join(dict.fromkeys(labels))}"
