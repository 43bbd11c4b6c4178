"""Each step's cheapest action under its forecast, and what it then cost."""

from collections.abc import Callable, Hashable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.data._labels import label_codes
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.decisions._per_step import CostMatrix, Hamming
from seqppl.emissions._encoding import decode
from seqppl.emissions._reading import data_columns
from seqppl.prediction.backtests._origins import Forecasts

Columns = dict[Hashable, Any]


def require_step_loss(loss: Any, data: Sequences) -> None:
    if isinstance(loss, CostMatrix | Hamming):
        if data._labels is None:
            raise ValueError(
                f"{type(loss).__name__} is judged against the true states, and the data has no "
                "labels. For a cost of the outcome, give loss={action: function of the outcome}."
            )
    elif not isinstance(loss, Mapping) or not loss or not all(map(callable, loss.values())):
        raise TypeError(
            "A backtest decides one step at a time, so loss must be a CostMatrix, Hamming(), or a "
            f"dict from each action to a function of the outcome. Got {loss!r:.60}."
        )


class StateCosts:
    """A loss of the true state, with a table `[action, state]` for each row of the data."""

    def __init__(self, loss: Any, data: Sequences, states: tuple[Hashable, ...]) -> None:
        if isinstance(loss, Hamming):
            loss = CostMatrix(1 - np.eye(len(states)))
        self._actions, self._columns = loss._aligned(states)
        self._tables = loss._in_time(data)._costs.rows(data.lengths)
        codes = label_codes(states, data)
        self._truths = np.full(data.layout.size, -1) if codes is None else codes

    def columns(
        self,
        rows: Int[np.ndarray, " N"],
        shares: Float[np.ndarray, "N K"],
        past: Int[np.ndarray, " M"],
    ) -> Columns:
        """The baseline acts on the states' shares of the labels in the rows `past`."""
        tables, truths = self._tables[rows][..., self._columns], self._truths[rows]
        realised = np.where(truths[:, None] < 0, np.nan, tables[np.arange(len(rows)), :, truths])
        counts = np.bincount(self._truths[past] + 1, minlength=1 + shares.shape[1])[1:]
        naive = tables @ (counts if counts.any() else counts + 1)
        return _decided(self._actions, np.einsum("nak,nk->na", tables, shares), naive, realised)


def outcome_columns(
    loss: Mapping[Hashable, Callable], made: Forecasts, past: Float[np.ndarray, "M D"]
) -> Columns:
    """The baseline takes the action that would have cost least over the `past` outcomes."""
    predictive, emission = made.predictive, made.predictive.ahead.emission
    order = np.argsort(data_columns(emission, predictive.ahead.chains.data))

    def costs(y: Float[np.ndarray, "*shape D"]) -> Float[np.ndarray, "*shape A"]:
        """NaN unless the whole outcome is known."""
        whole = ~np.isnan(y).any(-1)
        outcomes = decode(emission, y[whole], drawn=False)
        outcomes = outcomes[:, 0] if len(order) == 1 else outcomes[:, order]
        found = np.full((*whole.shape, len(loss)), np.nan)
        if whole.any():
            found[whole] = np.stack([_called(*item, outcomes) for item in loss.items()], 1)
        return found

    realised = costs(np.where(made.censored, np.nan, made.outcomes))
    naive = np.broadcast_to(np.nansum(costs(past), 0), realised.shape)
    expected = np.where(made.defined[:, None], predictive.expectation(costs), np.nan)
    return _decided(tuple(loss), expected, naive, realised)


def _called(action: Hashable, function: Callable, outcomes: np.ndarray) -> Float[np.ndarray, " n"]:
    try:
        found = np.broadcast_to(np.asarray(function(outcomes), float), len(outcomes))
    except (TypeError, ValueError) as error:
        raise TypeError(
            f"loss[{action!r}] must take an array of outcomes, here of shape {outcomes.shape}, and "
            f"return a cost for each. In place of `if`, use numpy.where. It failed with: {error}"
        ) from error
    for row in np.flatnonzero(~np.isfinite(found))[:1]:
        raise ValueError(
            f"loss[{action!r}] is {found[row]} at the possible outcome {outcomes[row]}."
        )
    return found


def _decided(
    actions: tuple[Hashable, ...],
    expected: Float[np.ndarray, "N A"],
    naive: Float[np.ndarray, "N A"],
    realised: Float[np.ndarray, "N A"],
) -> Columns:
    rows, chosen = np.arange(len(expected)), expected.argmin(1)
    undecided = np.isnan(expected).any(1)
    names = name_array(actions)[chosen]
    return {
        "action": np.where(undecided, None, names) if undecided.any() else names,
        "expected_cost": expected[rows, chosen],
        "cost": np.where(undecided, np.nan, realised[rows, chosen]),
        "baseline_cost": np.where(undecided, np.nan, realised[rows, naive.argmin(1)]),
    }
