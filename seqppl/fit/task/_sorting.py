"""Sort a fit's states by the first entry of their parameters that really separates them.

An entry is judged by how far a state's distribution moves when it takes that one entry from another
state. The measure is the Bhattacharyya distance, scaled so that for two Gaussians of one spread it
is the gap between their means in standard deviations. It depends on no units.

An entry separates two states at a distance of 1, at 0.5 if that is also 4 standard errors, or where
it is half of all that tells them apart. An intercept's gap must also be 4 times what chance in the
inputs' means would give, since lines may cross there. If no entry separates the states, these
thresholds are lowered until one does.
"""

from collections.abc import Callable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._encoding import encoded
from seqppl.emissions._lanes import log_densities
from seqppl.emissions._reading import Observed
from seqppl.emissions._sort_keys import SortKey, entry_keys
from seqppl.emissions._steps import state_count
from seqppl.fit.task._axes import axes_of, labels_along, may_emit
from seqppl.fit.task._problem import node_potentials
from seqppl.models._model import Model
from seqppl.models._rows import observed_rows
from seqppl.models._states import Order
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import children_of, values_of, with_values
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._compiled import compiled

_PROBES = 1024  # The steps at which states are compared. A constant number compiles only once.
_SMALL, _LARGE = 0.5, 1.0  # A distance between these counts if it is `_ERRORS` standard errors.
_ERRORS = 4
_MOST_OF = 0.5**0.5  # Squared distances add up, so this is half of what tells two states apart.

Logs = Float[np.ndarray, "K n"]


class Sorting(NamedTuple):
    """`sorted_by` says what decided the order, for a summary, if the states were sorted."""

    order: Order
    sorted_by: str | None


def simple_order(model: Model) -> Order:
    """By the first entry that differs at all, for values that no data has informed."""
    return _order_by(model, next(_keys(model), None))


def sorting(model: Model, data: Sequences, size: float) -> Sorting:
    """States that one entry leaves together go on to the next. `size` counts the observations."""
    first = list(islice(rest := _keys(model), 2))
    order, used = _order_by(model, next(iter(first), None)), []
    if len(first) < 2:
        return Sorting(order, _described(model, first))
    distances, apart = _Distances(model, data), np.zeros(len(order) - 1, bool)
    for leniency in (1, 0.5, 0.25, 0):  # Where no entry stands out, a lesser one must do.
        for key in chain(first, rest) if leniency == 1 else _keys(model):
            order = order[np.lexsort([key.values[order], np.append(0, apart.cumsum())])]
            gaps = np.diff(key.values[order])
            parted = ~apart & (gaps > 0)
            if leniency and parted.any():
                parted &= distances.by(key, order) >= leniency * distances.enough(order, size)
                if key.slopes:  # Lines that cross near the inputs' means are apart there by chance.
                    slopes = np.linalg.norm(np.diff(key.slopes(data)[order], axis=0), axis=1)
                    parted &= gaps >= leniency * _ERRORS * slopes / np.sqrt(size)
            used += [key] * bool(parted.any())
            if (apart := apart | parted).all():
                return Sorting(order, _described(model, used))
    return Sorting(order, _described(model, used))


def _order_by(model: Model, key: SortKey | None) -> Order:
    return np.arange(len(model.state_names)) if key is None else key.values.argsort(kind="stable")


def _keys(model: Model) -> Iterator[SortKey]:
    """Those of the emission or, if there is none, of the model. Their paths are the model's."""
    if (emission := model.node_emission()) is None:
        # The start's probabilities sum to 1 across the states, so one cannot change by itself.
        declared = model.declarations()
        keys: Iterator[SortKey] = (
            key
            for key in entry_keys(model)
            if may_emit(own := declared[str(key.path)])
            and (key.entry or own.constraint is not constraints.simplex)
        )
    else:
        child = next(child for child in children_of(model) if child.part is emission)
        keys = (
            key._replace(
                path=key.path and child.path(key.path),
                assign=key.assign and (lambda x, assign=key.assign: child.outward(assign(x))),
            )
            for key in emission.sort_keys()
        )
    if (first := next(keys, None)) is None:
        yield from islice(_last_resorts(model), 1)
    else:
        yield from chain([first], keys)


def _last_resorts(model: Model) -> Iterator[SortKey]:
    """Any entry that differs, wherever its state axis lies. Of a matrix, the diagonal."""
    declared = model.declarations()
    for path, value in values_of(model).items():
        axes = axes_of(path, declared[path], value.ndim)
        if "state" not in axes or not may_emit(declared[path]):
            continue
        if "next_state" in axes:
            rows = value.diagonal(0, axes.index("state"), axes.index("next_state"))
        else:
            rows = np.moveaxis(value, axes.index("state"), -1)
        rows = rows.reshape(-1, len(model.state_names))
        yield from (SortKey(path, (), row, None) for row in rows if np.ptp(row) > 0)


class _Distances:
    """Between each state and the next in an order, by importance sampling from some of the data."""

    def __init__(self, model: Model, data: Sequences) -> None:
        self._model, (self._scores, self._observations) = model, _probes(model, data)
        densities, log_shares = self._densities({}), np.zeros((len(model.state_names), 1))
        for _ in range(10):  # EM for the states' shares of a mixture.
            self._shares = np.exp(_normalised(densities + log_shares, 0)).mean(1).clip(1e-12)
            log_shares = np.log(self._shares)[:, None]
        self._mixture = _log_sum_exp(densities + log_shares, 0)
        self._own = densities - self._mixture

    def enough(self, order: Order, size: float) -> Float[np.ndarray, " K-1"]:
        """The distance at which an entry separates two states."""
        variances = 1 / (size * self._shares[order])
        clear = np.clip(_ERRORS * np.sqrt(variances[:-1] + variances[1:]), _SMALL, _LARGE)
        whole = _distance(self._own[order[:-1]], self._own[order[1:]])
        return np.minimum(clear, _MOST_OF * whole)

    def by(self, key: SortKey, order: Order) -> Float[np.ndarray, " K-1"]:
        """The distance that one entry makes, as seen from the noisier of the two states."""
        if key.assign is None:
            return self._by_mean(key.channel, order)
        distances = []
        for takers, givers in ((order[:-1], order[1:]), (order[1:], order[:-1])):
            values = key.values.copy()
            values[takers] = key.values[givers]
            moved = self._densities(key.assign(values)) - self._mixture
            distances.append(_distance(self._own[takers], moved[takers]))
        return np.minimum(*distances)

    def _by_mean(self, channel: int, order: Order) -> Float[np.ndarray, " K-1"]:
        y = self._observations[:, channel, 0].astype(float)
        if not (seen := np.isfinite(y)).any():
            return np.zeros(len(order) - 1)
        y, weights = y[seen], np.exp(_normalised(self._own[order][:, seen], 1))
        mean = weights @ y
        sd = np.sqrt((weights * (y - mean[:, None]) ** 2).sum(1))
        return np.diff(mean) / np.maximum(sd[:-1], sd[1:]).clip(1e-300)

    def _densities(self, changes: Values) -> Logs:
        """What is impossible, or no longer a distribution, is merely very unlikely here."""
        scores = np.asarray(self._scores(with_values(self._model, changes)))
        logs = np.ascontiguousarray(scores.reshape(_PROBES, -1).T, float)
        return np.where(np.isfinite(logs), logs, -1e9)


def _distance(one: Logs, other: Logs) -> Float[np.ndarray, " K"]:
    overlap = _log_sum_exp((_normalised(one, 1) + _normalised(other, 1)) / 2, 1)
    return np.sqrt(np.maximum(-8 * overlap[:, 0], 0))


def _log_sum_exp(logs: Logs, axis: int) -> np.ndarray:
    """Of finite numbers. SciPy's takes longer than the rest of a small fit's sorting."""
    top = logs.max(axis, keepdims=True)
    return top + np.log(np.exp(logs - top).sum(axis, keepdims=True))


def _normalised(logs: Logs, axis: int) -> Logs:
    return logs - _log_sum_exp(logs, axis)


def _probes(model: Model, data: Sequences) -> tuple[Callable[[Model], Any], Any]:
    """At observed steps from all over the data: a model's log-densities, and the observations."""
    rows, weights = observed_rows(model, data), data.step_weights()
    rows = rows if weights is None else rows[weights[rows] > 0]
    rows = np.random.default_rng(0).choice(rows, min(len(rows), _PROBES), replace=False)
    cells = np.resize(np.sort(data.layout._time_major[rows]), _PROBES)
    steps, lanes = np.divmod(cells, data.layout.width)
    if (emission := model.node_emission()) is None:
        batch = model.batches(data, False)[0]
        return lambda x: np.asarray(node_potentials(compiled_form(x), batch))[steps, :, lanes], None
    observed = encoded(emission, data)
    probes = observed.mapped(lambda x: np.asarray(x)[steps, ..., lanes][..., None])
    return lambda x: _log_densities(compiled_form(x.node_emission()), probes), probes.values


@compiled
def _log_densities(emission: Any, probes: Observed) -> Float[Array, "n K 1"]:
    """Where they depend on earlier states too, each state has the greatest of its own."""
    densities = log_densities(emission, probes)
    if not emission.num_state_lags():
        return densities
    return densities.reshape(_PROBES, state_count(emission), -1, 1).max(2)


def _described(model: Model, keys: list[SortKey]) -> str:
    if not keys:
        return "not sorted, as they emit alike"
    return f"sorted by {', then '.join(dict.fromkeys(_label(model, key) for key in keys))}"


def _label(model: Model, key: SortKey) -> str:
    if key.path is None or not key.entry:
        return key.path or "sort_key()"
    shape, names = values_of(model)[key.path].shape, model.axis_names()
    axes = axes_of(key.path, model.declarations()[key.path], len(shape))
    places = zip(axes[1:], shape[1:], key.entry, strict=False)
    labels = (str(labels_along(names, axis, size)[i]) for axis, size, i in places)
    return f"{key.path}[{', '.join(labels)}]"
