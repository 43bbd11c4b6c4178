"""What a finished fit holds, with its states in another order or under other names.

Priors and masks stay in the order that was fitted, since a distribution cannot be permuted in
general. A fit keeps the way back as `order`: the fitted position of each of its present states.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from seqppl.data._sequences import Sequences
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.fit.results._summary import axes_of, entries
from seqppl.models._batch import label_codes
from seqppl.models._model import Model, Order, rearranged
from seqppl.parameters._declaration import Values
from seqppl.parameters._given import state_order
from seqppl.parameters._paths import replace, values_of
from seqppl.runtime._arguments import listing


class Relisting(NamedTuple):
    """`names` are the new ones of the states of `old`, before these are put in `order`."""

    old: Model
    order: Order
    names: tuple[Hashable, ...]

    @classmethod
    def by_order(cls, model: Model, order: Any) -> Self:
        return cls(model, state_order(model._states, order), model._states)

    @classmethod
    def by_names(cls, model: Model, names: Any) -> Self:
        return cls(model, np.arange(len(model._states)), model.rename(names)._states)

    @classmethod
    def to_fitted(cls, model: Model, order: Sequence[int] | None) -> Self:
        """Back to the order that was fitted, under the present names."""
        return cls(model, np.argsort(order or range(len(model._states))), model._states)

    @property
    def moves(self) -> bool:
        return bool((np.diff(self.order) < 0).any())

    def inverse(self) -> "Relisting":
        names = tuple(self.old._states[k] for k in self.order)
        return Relisting(self.model(self.old), self.order.argsort(), names)

    def model(self, model: Model) -> Model:
        renamed = replace(model, _states=self.names)
        return renamed.permuted_states(self.order) if self.moves else renamed

    def values(self, values: Values, lead: int = 0) -> Values:
        """They may have `lead` axes of draws, and include a pooled fit's spreads and groups."""
        orders = self.old.axis_orders(self.order) if self.moves else {}
        return {
            path: rearranged(x, axes_of(self.old, path, x.ndim - lead), orders, lead)
            for path, x in values.items()
        }

    def table(self, table: pd.DataFrame) -> pd.DataFrame:
        """One that has a row for each entry of the old model, after a change of order alone."""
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
        codes = label_codes(self.old._states, data) if isinstance(data, Sequences) else None
        if codes is None:
            return data
        return data._with(_labels=np.fromiter([*self.names, None], object)[codes])

    def notes(self, notes: Sequence[str], values: Values, groups: tuple = ()) -> list[str]:
        """With the new names of the states, and of the entries of `values`."""
        if not notes or self.names == self.old._states:
            return list(notes)
        models = self.old, replace(self.old, _states=self.names)
        old, new = (
            [f"tate {listing([name])} " for name in x._states] + [*_labels(x, values, groups)]
            for x in models
        )
        text = "\n".join(notes)
        changes = {a: b for a, b in zip(old, new, strict=True) if a != b and a in text}
        pattern = re.compile("|".join(map(re.escape, changes)) or "(?!)")
        return [pattern.sub(lambda found: changes[found[0]], note) for note in notes]

    def after(self, order: Sequence[int] | None) -> tuple[int, ...]:
        """A fit's way back, from what it was before this change."""
        return tuple((self.order if order is None else np.array(order)[self.order]).tolist())

    def basis(self, basis: str | None) -> str | None:
        """What a summary says of the order."""
        return "reordered after the fit" if self.moves else basis


def _labels(model: Model, values: Values, groups: tuple) -> list[str]:
    return list(entries(model, values, groups).index) if values else []
