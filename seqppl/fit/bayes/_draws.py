"""Draws of a task's parameters, under their names."""

import zlib
from collections.abc import Hashable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Int

from seqppl.fit.bayes._pooling import Pool
from seqppl.fit.results._entries import GROUP, SPREAD, axes_by_path
from seqppl.fit.results._relabelling import Relabelling
from seqppl.fit.task._components import reordered
from seqppl.models._fitted import Fitted
from seqppl.models._model import Model
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import shifted_by_group
from seqppl.parameters._paths import permuted, prefixed, under, values_of, with_values
from seqppl.parameters._precision import centred
from seqppl.parameters._roughness import Roughness
from seqppl.parameters._space import Space
from seqppl.runtime._arguments import whole_number


@dataclass(frozen=True, eq=False)
class Specification:
    """The model and the priors that some draws are of, without any of the data.

    `start` has a value for every parameter, which stands wherever `space` leaves it fixed.
    `symmetric` says that nothing tells the states apart, and `permutable` that they can be put in
    another order. `user_given` has the paths that were given a value or a prior. `sorted_by` says
    what decided the order of the states. If they were reordered later, `order` has each one's
    fitted position, by which `start`, `space`, `pool` and `roughness` still go. `terms` names the
    penalties of `roughness`.
    """

    model: Model
    start: Values
    space: Space
    pool: Pool | None
    pooled: list[str]
    groups: tuple[Hashable, ...]
    symmetric: bool
    user_given: set[str]
    fixed: set[str]
    sorted_by: str | None = None
    order: tuple[int, ...] | None = None
    permutable: bool = True
    roughness: Roughness | None = None
    terms: dict[str, list[str]] | None = None

    def entries(self) -> int:
        return entries_of(self.start, self.pooled, len(self.groups))


def entries_of(values: Values, pooled: list[str], groups: int) -> int:
    """The numbers in one draw, roughly."""
    varying = sum(values[path].size for path in pooled)
    return sum(x.size for x in values.values()) + (1 + groups) * varying


@dataclass(frozen=True)
class Draws:
    """Arrays are `[chain, draw, ...]`. A pooled fit also has spreads, and values by group.

    If the model leaves states spare, `occupancy` has the observed steps that each one explains.
    """

    spec: Specification
    samples: Values
    progress: bool
    occupancy: Float[np.ndarray, "chain draw K"] | None = None

    def __post_init__(self) -> None:
        paths = [p + path for p in ("", SPREAD, GROUP) for path in values_of(self.spec.model)]
        ordered = {path: self.samples[path] for path in paths if path in self.samples}
        object.__setattr__(self, "samples", ordered)

    @property
    def shape(self) -> tuple[int, int]:
        return next(iter(self.samples.values())).shape[:2]

    @property
    def count(self) -> int:
        return self.shape[0] * self.shape[1]

    @property
    def groups(self) -> tuple[Hashable, ...]:
        """Those that have values of their own."""
        return self.spec.groups if under(GROUP[:-1], self.samples) else ()

    @cached_property
    def model(self) -> Model:
        """The first draw, which lends its names."""
        return with_values(self.spec.model, self.first())

    def first(self) -> Values:
        return {path: x[0, 0, ...] for path, x in self.samples.items()}

    def axes(self) -> dict[str, tuple[str, ...]]:
        return axes_by_path(self.model.declarations(), self.samples, 2)

    def flat(self, count: int | None = None) -> Values:
        """`[draw, ...]`: all of them, or so many evenly spaced."""
        total = self.count
        count = total if count is None else min(whole_number("draws", count), total)
        picked = slice(None) if count == total else np.arange(count) * total // count
        return {path: x.reshape(total, *x.shape[2:])[picked] for path, x in self.samples.items()}

    def with_flat(self, flat: Values) -> "Draws":
        """With other values, `[draw, ...]`, in as many chains."""
        samples = {path: x.reshape(*self.shape, *x.shape[1:]) for path, x in flat.items()}
        return replace(self, samples=samples)

    def reordered(self, orders: Int[np.ndarray, "D K"]) -> "Draws":
        axes = self.axes()
        if self.model.component_parts():
            moved = reordered(self.model, axes, self.flat(), orders, ("", SPREAD, GROUP))
            return self.with_flat(moved)
        return self.with_flat({p: permuted(x, axes[p], orders) for p, x in self.flat().items()})

    def relabelled(self, change: Relabelling) -> "Draws":
        old = self.spec
        model, order = change.model(old.model), change.fitted_order(old.order)
        spec = replace(old, model=model, order=order, sorted_by=change.sorted_by(old.sorted_by))
        occupancy = None if self.occupancy is None else self.occupancy[..., change.order]
        return Draws(spec, change.values(self.samples, 2), self.progress, occupancy)

    def to_fitted(self) -> Relabelling:
        """The change back to the fitted order of the states, by which the priors go."""
        return Relabelling.to_fitted(self.model, self.spec.order)

    def canonical(self) -> "Draws":
        """In canonical form, unless pooled: then they stay as their spreads were measured."""
        if self.groups:
            return self
        spec = self.spec
        usual = spec.model.canonical_form(self.samples, 2, spec.user_given, spec.fixed)
        return replace(self, samples=self.samples | usual)

    def fitted(self, count: int | None = None, new_groups: bool = False) -> Fitted:
        """`new_groups` says that the caller deals with groups that the fit has not seen."""
        flat = self.flat(count)
        by_group = partial(self._by_group, flat) if self.groups else None
        expected = None if new_groups else self.groups
        return Fitted(self.model, with_values(self.model, flat), self.progress, by_group, expected)

    def of_one_group(self, flat: Values, own: Values) -> Values:
        """The plain model's values, with a group's own in place of the shared ones."""
        return {path: own.get(path, flat[path]) for path in values_of(self.spec.model)}

    def new_group(self, rng: np.random.Generator) -> "Draws":
        flat = self.flat()
        own = {path: x[:, 0] for path, x in self._sample_group(flat, rng).items()}
        return self.with_flat(self.of_one_group(flat, own))

    def _sample_group(self, flat: Values, rng: np.random.Generator) -> Values:
        """Under each draw, the values of one group that the fit has not seen: `[draw, 1, ...]`."""
        assert self.spec.pool is not None
        model, back = self.spec.model, self.to_fitted()
        shared = centred(model, back.values(flat, 1))
        own = under(GROUP[:-1], self.spec.pool.sample_group(shared, rng))
        own = prefixed(GROUP[:-1], shifted_by_group(model, shared, own, -1))
        return under(GROUP[:-1], back.inverse().values(own, 1))

    def _by_group(self, flat: Values, names: tuple[Hashable, ...]) -> Values:
        """A new group's name is its seed, so that it is the same group in every query."""
        known, places = under(GROUP[:-1], flat), {name: g for g, name in enumerate(self.groups)}
        values = {p: x[:, [places.get(name, 0) for name in names]] for p, x in known.items()}
        for g in (g for g, name in enumerate(names) if name not in places):
            rng = np.random.default_rng(zlib.crc32(repr(names[g]).encode()))
            for path, x in self._sample_group(flat, rng).items():
                values[path][:, g] = x[:, 0]
        return values
