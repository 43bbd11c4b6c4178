"""`Bootstrap`: the estimates from data sets that were simulated from a fit."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from seqppl.fit.results._ensemble import ON_BOUND, Replicates
from seqppl.fit.results._entries import entries
from seqppl.models._fitted import Fitted
from seqppl.parameters._declaration import Values
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._paths import values_of, with_values
from seqppl.runtime._arguments import counted, within_memory


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """What `bootstrap` returns. Give it as `errors=` wherever its fit has intervals.

    `model` is the fitted model. `samples` has each parameter's estimates by path, with a first
    axis of replicates. The states mean the same in all of them.
    """

    model: Any
    samples: Values

    def __len__(self) -> int:
        return len(next(iter(self.samples.values())))

    def to_frame(self) -> pd.DataFrame:
        """A row for each replicate, and a column for each entry of the parameters."""
        return pd.DataFrame(
            _by_entry(self), columns=entries(self.model, values_of(self.model)).index
        )

    def __repr__(self) -> str:
        return f"Bootstrap({counted(len(self), 'replicate')} of {self.model.describe()})"


@dataclass(frozen=True, eq=False)
class BootstrapErrors:
    """A bootstrap's answers to what is asked of a `NormalApproximation`, under `model`'s names."""

    bootstrap: Bootstrap
    model: Any

    def __post_init__(self) -> None:
        own, other = values_of(self.model), values_of(self.bootstrap.model)
        if own.keys() != other.keys() or not all(np.array_equal(own[p], other[p]) for p in own):
            raise ValueError(
                "This bootstrap is of another fit, or of this one with its states in another "
                "order. Run sp.bootstrap on this very fit."
            )

    def intervals(self, level: float) -> pd.DataFrame:
        found = self.ensemble().intervals(_by_entry(self.bootstrap), level)
        frame = pd.DataFrame({"estimate": self._estimates()} | found._asdict())
        frame.loc[self._on_bound(), "note"] = ON_BOUND
        frame.loc[frame["note"] != "", ["standard_error", "lower", "upper"]] = np.nan
        return frame

    def estimated(self) -> Bool[np.ndarray, " E"]:
        values = _by_entry(self.bootstrap)
        return (values != values[0]).any(0)

    def covariance(self) -> pd.DataFrame:
        names = self._estimates().index[kept := self.estimated()]
        within_memory(f"The covariance of {len(names):,} entries", 2 * len(names) ** 2)
        return pd.DataFrame(
            np.atleast_2d(np.cov(_by_entry(self.bootstrap)[:, kept].T)), names, names
        )

    def ensemble(self, draws: int = 0, seed: int = 0) -> Replicates:
        """Every replicate counts, however many `draws` are asked for."""
        model = self.model.with_origins(None)
        return Replicates(Fitted(model, with_values(model, self.bootstrap.samples)))

    def _on_bound(self) -> Bool[np.ndarray, " E"]:
        """Data that is simulated from a probability at its floor can never leave that floor."""
        declared, values = self.model.declarations(), _by_entry(self.bootstrap)
        each = [
            np.full(x.size, declared[p].is_probability) for p, x in values_of(self.model).items()
        ]
        near = (np.minimum(values, 1 - values) < 5 * PSEUDOCOUNT).all(0)
        return np.concatenate(each) & near & self.estimated()

    def _estimates(self) -> pd.Series:
        return entries(self.model, values_of(self.model))


def _by_entry(bootstrap: Bootstrap) -> Float[np.ndarray, "R E"]:
    each = (bootstrap.samples[path] for path in values_of(bootstrap.model))
    return np.hstack([x.reshape(len(bootstrap), -1) for x in each], dtype=float)
