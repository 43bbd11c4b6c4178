"""What a finished fit holds, with its states in another order or under other names.

Priors and masks stay in the order that was fitted, since a distribution cannot be permuted in
general. So a fit keeps `order`, the fitted position of each of its present states.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from seqppl.data._labels import renamed_labels
from seqppl.data._sequences import Sequences
from seqppl.fit.results._entries import axes_by_path, entries
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.models._model import Model
from seqppl.models._states import Order, rearranged
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import state_order
from seqppl.parameters._paths import replace, values_of
from seqppl.runtime._arguments import listing


class Relabelling(NamedTuple):
    """`names` are the new ones of the states of `old`, before these are put in `order`."""

    old: Model
    order: Order
    names: tuple[Hashable, ...]

    @classmethod
    def by_order(cls, model: Model, order: Any, permutable: bool) -> Self:
        """`permutable` says that the model is the same when its state axes are permuted."""
        change = cls(model, state_order(model.state_names, order), model.state_names)
        if change.moves and not permutable:
            raise ValueError(
                "This model's own code tells its states apart, so permuting its parameters would "
                'change it. Name every axis over the states "state" or "next_state", or use rename.'
            )
        return change

    @classmethod
    def by_names(cls, model: Model, names: Any) -> Self:
        return cls(model, np.arange(len(model.state_names)), model.rename(names).state_names)

    @classmethod
    def to_fitted(cls, model: Model, order: Sequence[int] | None) -> Self:
        """Back to the order that was fitted, under the present names."""
        return cls(model, np.argsort(order or range(len(model.state_names))), model.state_names)

    @property
    def moves(self) -> bool:
        return bool((np.diff(self.order) < 0).any())

    def inverse(self) -> "Relabelling":
        names = tuple(self.old.state_names[k] for k in self.order)
        return Relabelling(self.model(self.old), self.order.argsort(), names)

    def model(self, model: Model) -> Model:
        renamed = replace(model, state_names=self.names)
        return renamed.permuted_states(self.order) if self.moves else renamed

    def values(self, values: Values, batch_axes: int = 0) -> Values:
        """They may have leading axes of draws, and include a pooled fit's spreads and groups."""
        if not self.moves:
            return dict(values)
        orders = self.old.axis_orders(self.order)
        axes = axes_by_path(self.old.declarations(), values, batch_axes)
        return {path: rearranged(x, axes[path], orders, batch_axes) for path, x in values.items()}

    def table(self, table: pd.DataFrame) -> pd.DataFrame:
        """Reorder a table that has a row for each entry of the old model."""
        values = values_of(self.old)
        rows = np.split(np.arange(len(table)), np.cumsum([x.size for x in values.values()]))
        places = {
            p: own.reshape(x.shape) for (p, x), own in zip(values.items(), rows, strict=False)
        }
        return table.iloc[np.concatenate([x.ravel() for x in self.values(places).values()])]

    def data(self, data: Any) -> Any:
        """Each label goes by its state's new name, even if it went by position."""
        if isinstance(data, Fingerprint):
            return data.reordered(self.order)
        if not isinstance(data, Sequences):
            return data
        return renamed_labels(data, self.old.state_names, self.names)

    def notes(self, notes: Sequence[str], values: Values, groups: tuple = ()) -> list[str]:
        """With the new names of the states, and of the entries of `values`."""
        if not notes or self.names == self.old.state_names:
            return list(notes)
        models = self.old, replace(self.old, state_names=self.names)
        old, new = (
            [f"tate {listing([name])} " for name in x.state_names] + [*_labels(x, values, groups)]
            for x in models
        )
        text = "\n".join(notes)
        changes = {a: b for a, b in zip(old, new, strict=True) if a != b and a in text}
        pattern = re.compile("|".join(map(re.escape, changes)) or "(?!)")
        return [pattern.sub(lambda found: changes[found[0]], note) for note in notes]

    def fitted_order(self, order: Sequence[int] | None) -> tuple[int, ...]:
        """The fitted position of each state after this change, from those before it."""
        return tuple((self.order if order is None else np.array(order)[self.order]).tolist())

    def sorted_by(self, before: str | None) -> str | None:
        """What a summary says of the order."""
        return "reordered after the fit" if self.moves else before


def _labels(model: Model, values: Values, groups: tuple) -> list[str]:
    return list(entries(model, values, groups).index) if values else []
