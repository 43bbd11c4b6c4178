"""Draws of a task's parameters, under their names."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Float, Int

from seqppl.fit.bayes._origin import Origin
from seqppl.fit.bayes._pooling import GROUP, SPREAD
from seqppl.fit.results._relisting import Relisting
from seqppl.fit.results._summary import axes_of
from seqppl.fit.task._centring import newcomer
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import permuted, under, with_values
from seqppl.parameters._precision import compiled_form
from seqppl.runtime._arguments import whole_number


@dataclass(frozen=True)
class Draws:
    """Arrays are `[chain, draw, ...]`. A pooled fit also has spreads, and values by group."""

    origin: Origin
    samples: Values
    progress: bool

    def __post_init__(self) -> None:
        declared = self.origin.model.declarations()
        paths = [p + path for p in ("", SPREAD, GROUP) for path in declared]
        ordered = {path: self.samples[path] for path in paths if path in self.samples}
        object.__setattr__(self, "samples", ordered)

    @property
    def shape(self) -> tuple[int, int]:
        return self.samples["transition"].shape[:2]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """Those that have values of their own."""
        return self.origin.groups if under(GROUP[:-1], self.samples) else ()

    @cached_property
    def model(self) -> Model:
        """The first draw, which lends its names."""
        return with_values(self.origin.model, {path: x[0, 0] for path, x in self.samples.items()})

    def axes(self) -> dict[str, tuple[str, ...]]:
        return {path: axes_of(self.model, path, x.ndim - 2) for path, x in self.samples.items()}

    def flat(self, count: int | None = None) -> Values:
        """`[draw, ...]`: all of them, or so many evenly spaced."""
        total = self.count
        count = total if count is None else min(whole_number("draws", count), total)
        picked = slice(None) if count == total else np.arange(count) * total // count
        return {path: x.reshape(total, *x.shape[2:])[picked] for path, x in self.samples.items()}

    def side_by_side(self) -> Float[np.ndarray, "chain draw entry"]:
        return np.concatenate([x.reshape(*self.shape, -1) for x in self.samples.values()], 2)

    def holding(self, flat: Values) -> "Draws":
        samples = {path: x.reshape(*self.shape, *x.shape[1:]) for path, x in flat.items()}
        return replace(self, samples=samples)

    def reordered(self, orders: Int[np.ndarray, "D K"]) -> "Draws":
        axes = self.axes()
        return self.holding({p: permuted(x, axes[p], orders) for p, x in self.flat().items()})

    def relisted(self, change: Relisting) -> "Draws":
        old = self.origin
        model, order = change.model(old.model), change.after(old.order)
        origin = replace(old, model=model, order=order, basis=change.basis(old.basis))
        return Draws(origin, change.values(self.samples, 2), self.progress)

    def to_fitted(self) -> Relisting:
        """The way back to the order of the states that the origin's priors go by."""
        return Relisting.to_fitted(self.model, self.origin.order)

    def tidied(self) -> "Draws":
        """A pooled parameter must stay in the form in which its spread was measured."""
        if self.groups:
            return self
        usual = self.origin.model.canonical_form(
            self.samples, 2, self.origin.told, self.origin.fixed
        )
        return replace(self, samples=self.samples | usual)

    def fitted(self, count: int | None = None, new_groups: bool = False) -> Fitted:
        """`new_groups` says that the caller deals with groups that the fit has not seen."""
        flat = self.flat(count)
        size = len(flat["transition"])
        # A parameter that the model leaves unused has no draws, but needs their axis too.
        alike = jax.tree.map(
            lambda x: np.broadcast_to(x, (size, *x.shape)), compiled_form(self.model)
        )
        by_group = partial(self._by_group, flat) if self.groups else None
        expected = None if new_groups else self.groups
        return Fitted(self.model, with_values(alike, flat), self.progress, by_group, expected)

    def of_one(self, flat: Values, own: Values) -> Values:
        """The plain model's values, with a group's own in place of the shared ones."""
        return {path: own.get(path, flat[path]) for path in self.origin.model.declarations()}

    def new_group(self, rng: np.random.Generator) -> "Draws":
        flat = self.flat()
        own = {path: x[:, 0] for path, x in self._newcomers(flat, rng).items()}
        return self.holding(self.of_one(flat, own))

    def _newcomers(self, flat: Values, rng: np.random.Generator) -> Values:
        assert self.origin.pool is not None
        back = self.to_fitted()
        found = newcomer(self.origin.model, self.origin.pool, back.values(flat, 1), rng)
        own = back.inverse().values({GROUP + path: x for path, x in found.items()}, 1)
        return under(GROUP[:-1], own)

    def _by_group(self, flat: Values, names: tuple[Hashable, ...]) -> Values:
        """A new group's name is its seed, so that it is the same group in every query."""
        known, places = under(GROUP[:-1], flat), {name: g for g, name in enumerate(self.groups)}
        values = {p: x[:, [places.get(name, 0) for name in names]] for p, x in known.items()}
        for g in (g for g, name in enumerate(names) if name not in places):
            rng = np.random.default_rng(zlib.crc32(repr(names[g]).encode()))
            for path, x in self._newcomers(flat, rng).items():
                values[path][:, g] = x[:, 0]
        return values
