"""Ties between entries of rows of probabilities.

The unknowns are each tie's value and each row's remainder, which is what the ties leave to its
other free entries. Every row's sum is a linear equation in these, and `_polytope` maps coordinates
onto the solutions. The row's own block then shares out the remainder.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from scipy.linalg import qr

from seqppl.parameters import _polytope
from seqppl.parameters._blocks import _LOG_LEAST, _RARE, Tensor
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import QuickModule
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.runtime._arguments import within_memory

_SWEEPS = 100

Unknowns = Float[Any, "*batch C"]


class RowLayout(QuickModule):
    """Which unknown each entry of one path is, and each row's remainder. -1 stands for none.

    `free` marks the untied entries that are fitted, to which their block gives the sum `mass`.
    """

    entry: Int[Tensor, "*rows W"]
    remainder: Int[Tensor, "*rows 1"]
    free: Bool[Tensor, "*rows W"]
    mass: Float[Array, "*rows 1"]

    def total(self, rows: Any) -> Any:
        return (rows * self.free).sum(-1, keepdims=True)

    def with_totals(self, rows: Any, totals: Any, xp: Any) -> Any:
        has_ties = self.remainder >= 0
        factor = totals / xp.where(has_ties, self.total(rows), 1)
        return xp.where(self.free & has_ties, rows * factor, rows)


class TiedRows(QuickModule):
    """The unknowns of some `paths` that ties join. Rows are passed by path, each with its ending.

    `index` picks the unknowns that have a coordinate, and `basis` the others, from whose logs
    `gauge` measures them. `first` finds each unknown among the paths' entries and remainders.
    An unknown stays above the share `floor` of its `start`. Its prior has the power `exponent`, and
    `concentration` also counts the ways in which a remainder can be shared out.
    """

    layouts: tuple[RowLayout, ...]
    counts: Float[Array, "R C"]
    mass: Float[Array, " R"]
    start: Float[Array, " C"]
    index: Int[Tensor, " n"]
    basis: Int[Tensor, " R"]
    gauge: Float[Array, "n R"]
    first: Int[Tensor, " C"]
    exponent: Float[Array, " C"]
    concentration: Float[Array, " C"]
    floor: Float[Array, ""]
    paths: tuple[str, ...] = eqx.field(static=True)
    coupled: bool = eqx.field(static=True)

    def constrain(self, u: Float[Array, " n"]) -> Unknowns:
        values = jnp.exp(jnp.maximum(self._logs(u), _LOG_LEAST))
        return values + self.floor * (self.start - values)

    def unconstrain(self, rows: Values) -> Float[Array, " n"]:
        above = (self.unknowns(rows) - self.floor * self.start) / (1 - self.floor)
        logs = jnp.log(jnp.maximum(above, _RARE))
        return logs[self.index] - (self.gauge * logs[self.basis]).sum(1)

    def log_prior(self, rows: Values) -> Float[Array, ""]:
        """Up to a constant."""
        return (self.exponent * jnp.log(jnp.maximum(self.unknowns(rows), _RARE))).sum()

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        logs = self._logs(u)
        volume = _polytope.log_determinant(self.counts, logs) if self.coupled else 0
        return (self.concentration * logs).sum() - volume

    def unknowns(self, rows: Values) -> Unknowns:
        return self._picked(rows, RowLayout.total)

    def applied(self, rows: Values, unknowns: Unknowns) -> Values:
        """The rows with these ties and remainders. Both may have leading axes."""
        xp: Any = jnp if is_traced((self, rows, unknowns)) else np
        found, unknowns = dict(rows), xp.asarray(unknowns)
        for path, own in self._layouts_in(rows):
            scaled = own.with_totals(rows[path], unknowns[..., own.remainder], xp)
            found[path] = xp.where(own.entry >= 0, unknowns[..., own.entry], scaled)
        return found

    def removed(self, rows: Values) -> Values:
        """The rows with their untied entries as their blocks hold them."""
        own = self._layouts_in(rows)
        return rows | {path: x.with_totals(rows[path], x.mass, jnp) for path, x in own}

    def shifted(self, rows: Values, shifts: Values) -> Unknowns:
        """A group's unknowns: each tie's log moves by the shift at its first entry."""
        moves = self._picked(shifts, lambda own, _: jnp.zeros_like(own.mass))
        logs = self._projected(jnp.log(self.unknowns(rows)) + moves)
        return jnp.exp(jnp.maximum(logs, _LOG_LEAST))

    def leaders(self) -> dict[str, Bool[np.ndarray, "*rows W"]]:
        """By path, the first entry of each tie."""
        found, before = {}, 0
        for path, own in zip(self.paths, self.layouts, strict=True):
            places = before + np.arange(own.entry.size).reshape(own.entry.shape)
            found[path] = np.isin(places, self.first)
            before += own.entry.size + own.remainder.size
        return found

    def draws(self, count: int, rng: np.random.Generator) -> Unknowns:
        """From the prior, each at the end of its own Metropolis chain along the coordinates.

        A move runs until some unknown reaches 0 at either end, and is proposed from the beta
        distribution of those two. That is exact unless it changes further unknowns.
        """
        counts, alpha = (np.asarray(x, float) for x in (self.counts, self.concentration))
        directions = np.eye(len(alpha))[self.index]
        directions[:, self.basis] = -np.linalg.solve(counts[:, self.basis], counts[:, self.index]).T
        drawn, each = np.tile(np.asarray(self.start, float), (count, 1)), np.arange(count)
        for direction in [*directions] * _SWEEPS:
            moved = np.flatnonzero(np.abs(direction) > 1e-9)
            old, step, own = drawn[:, moved], direction[moved], alpha[moved]
            ends = [np.where(sign * step > 0, old / abs(step), np.inf) for sign in (1, -1)]
            low, high = (x.argmin(1) for x in ends)
            back, length = ends[0][each, low], ends[0][each, low] + ends[1][each, high]
            share = rng.beta(own[low], own[high])
            new = np.maximum(old + (share * length - back)[:, None] * step, 1e-30)
            gains = (own - 1) * np.log(new / old)
            gains[each, low] = gains[each, high] = 0
            accepted = gains.sum(1) > -rng.exponential(size=count)
            drawn[:, moved] = np.where(accepted[:, None], new, old)
        return drawn

    def _layouts_in(self, rows: Values) -> Iterator[tuple[str, RowLayout]]:
        return (pair for pair in zip(self.paths, self.layouts, strict=True) if pair[0] in rows)

    def _picked(self, rows: Values, totals: Callable[[RowLayout, Any], Any]) -> Unknowns:
        parts = [x for p, own in self._layouts_in(rows) for x in (rows[p], totals(own, rows[p]))]
        return jnp.concatenate([jnp.ravel(x) for x in parts])[self.first]

    def _logs(self, u: Float[Array, " n"]) -> Unknowns:
        return self._projected(jnp.zeros(len(self.start), u.dtype).at[self.index].set(u))

    def _projected(self, logs: Unknowns) -> Unknowns:
        solve = _polytope.projected if self.coupled else _polytope.rescaled
        return solve(self.counts, self.mass, logs)


class RowTies(NamedTuple):
    """One path's rows on the host. `free` leaves out the entries that `labels` ties."""

    labels: Int[np.ndarray, "*rows W"]
    start: Float[np.ndarray, "*rows W"]
    free: Bool[np.ndarray, "*rows W"]
    concentration: Float[np.ndarray, "*rows W"] | None


def tied_rows(
    by_path: Mapping[str, RowTies], name: Callable[[str, tuple[int, ...]], str]
) -> tuple[TiedRows, ...]:
    """One for each set of paths that share ties. `name(path, row)` names a row in an error."""
    sets: list[set[str]] = []
    for path, own in by_path.items():
        ties = own.labels[own.labels > 0]
        joined = [x for x in sets if any(np.isin(by_path[p].labels, ties).any() for p in x)]
        sets = [x for x in sets if x not in joined] + [{path}.union(*joined)]
    # A tie takes the prior of its first entry, so the paths that were given one come first.
    order = sorted(by_path, key=lambda path: by_path[path].concentration is None)
    return tuple(_joined({p: by_path[p] for p in order if p in x}, name) for x in sets)


def _joined(by_path: Mapping[str, RowTies], name: Callable[..., str]) -> TiedRows:
    ties = np.unique(np.concatenate([x.labels[x.labels > 0] for x in by_path.values()]))
    # Rows that hold the same ties leave the same remainder, and so are one equation.
    equations: dict[tuple, tuple[list[int], float, str, tuple]] = {}
    remainders: dict[tuple, int] = {}
    layouts, columns = [], []
    for path, (labels, start, free, given) in by_path.items():
        entry = np.where(labels > 0, np.searchsorted(ties, labels), -1)
        remainder = np.full((*labels.shape[:-1], 1), -1)
        for row in map(tuple, np.argwhere(labels.any(-1))):
            mass = 1 - start[row][~free[row] & (labels[row] == 0)].sum()
            held = np.sort(entry[row][entry[row] >= 0]).tolist()
            key = *held, free[row].any(), round(mass, 6)
            if free[row].any():
                remainder[row] = remainders.setdefault(key, len(ties) + len(remainders))
                held.append(remainders[key])
            equations.setdefault(key, (held, mass, path, row))
        layout = RowLayout(entry, remainder, free, (start * free).sum(-1, keepdims=True))
        alpha = np.ones(start.shape) if given is None else np.broadcast_to(given, start.shape)
        columns.append(np.stack([entry, start, alpha, alpha - 1]).reshape(4, -1))
        totals = map(layout.total, (start, alpha, alpha - 1))
        columns.append(np.stack([remainder, *totals]).reshape(4, -1))
        layouts.append(RowLayout(entry, remainder, free, as_working_dtype(layout.mass)))
    size = len(ties) + len(remainders)
    within_memory(f"{len(ties):,} ties between probabilities", 8 * size**2)
    counts = np.array([np.bincount(x[0], minlength=size) for x in equations.values()], float)
    mass = np.array([x[1] for x in equations.values()])
    coupled = bool(((counts > 0).sum(0) > 1).any())
    if coupled and len(remainders) < len(equations):
        if len(bad := _polytope.conflicting_rows(counts, mass)):
            rows = [name(*x[2:]) for i, x in enumerate(equations.values()) if i in bad[:6]]
            raise ValueError(
                f"With these ties, {' and '.join(rows)} cannot all sum to 1 unless a fitted entry "
                "is 0 or less. Leave an entry of each row untied, to take up the remainder."
            )
        kept = _independent(counts.T)
        counts, mass = counts[kept], mass[kept]
    unknown, start, alpha, exponent = np.hstack(columns)
    places = np.flatnonzero(unknown >= 0)
    which = unknown[places].astype(int)
    first = places[np.unique(which, return_index=True)[1]]
    means = np.bincount(which, start[places]) / np.bincount(which)
    start = np.exp(_polytope.projected_on_host(counts, mass, np.log(means)))
    basis, weights = _independent(counts * start.clip(1e-6)), counts.sum(0)
    index = np.setdiff1d(np.arange(size), basis)
    gauge = np.linalg.solve(counts[:, basis] / weights[basis], counts[:, index] / weights[index]).T
    return TiedRows(
        layouts=tuple(layouts),
        counts=as_working_dtype(counts),
        mass=as_working_dtype(mass),
        start=as_working_dtype(start),
        index=index,
        basis=basis,
        gauge=as_working_dtype(gauge),
        first=first,
        exponent=as_working_dtype(exponent[first]),
        concentration=as_working_dtype(alpha[first]),
        floor=as_working_dtype(0),
        paths=tuple(by_path),
        coupled=coupled,
    )


def _independent(matrix: Float[np.ndarray, "m n"]) -> Int[np.ndarray, " rank"]:
    """Columns that span the others, the largest first."""
    triangle, order = qr(matrix, mode="r", pivoting=True)
    return order[: np.count_nonzero(np.abs(triangle.diagonal()) > 1e-10)].astype(int)
