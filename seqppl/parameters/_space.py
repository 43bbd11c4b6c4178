"""All of a model's free parameters as one unconstrained vector."""

from collections.abc import Collection, Iterable, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from numpyro.distributions import (
    Distribution,
    Normal,
    constraints,
)

from seqppl.parameters._block_makers import (
    base_distribution,
    covariances_block,
    entries_block,
    rows_block,
)
from seqppl.parameters._blocks import Block, Tied, untied
from seqppl.parameters._copies import (
    Copy,
    averaged,
    copied,
    copies_of,
    followers,
    with_finest_scales,
)
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._origins import AtCentre, moved_prior
from seqppl.parameters._paths import QuickModule, values_of
from seqppl.parameters._precision import as_working_dtype, centred
from seqppl.parameters._tied_covariances import TiedCovariances, with_tied_entries
from seqppl.parameters._tied_rows import RowTies, TiedRows, tied_rows
from seqppl.parameters._ties import Ties, by_single_entries, entry_name


class Shear(eqx.Module):
    """An intercept's block holds the prediction at the inputs' centre, which the weights hardly
    affect. `held` stands in for weights that are fixed."""

    centre: Float[Array, " F"]
    held: Float[Array, "*shape F"]
    intercept: str = eqx.field(static=True)
    weight: str = eqx.field(static=True)


class Space(QuickModule):
    """Each block covers one path or, where a row of probabilities spans two, both.

    Tied entries are not free in their blocks. They are `copies` of one that is, or else the
    unknowns of `tied_rows`, whose coordinates come last. Only `TiedCovariances` keep their own
    ties.
    """

    blocks: tuple[Block | Tied, ...]
    shears: tuple[Shear, ...]
    paths: tuple[tuple[str, ...], ...] = eqx.field(static=True)
    copies: tuple[Copy, ...] = ()
    tied_rows: tuple[TiedRows, ...] = ()

    @property
    def size(self) -> int:
        return sum(count for _, count in self.owners())

    def items(self) -> list[tuple[tuple[str, ...], Block | Tied]]:
        return list(zip(self.paths, self.blocks, strict=True))

    def owners(self) -> list[tuple[str, int]]:
        """The coordinates in order: a path, and how many of them belong to it."""
        own = [(paths[0], len(block.index)) for paths, block in self.items()]
        return own + [(rows.paths[0], len(rows.index)) for rows in self.tied_rows]

    def ties(self) -> list[tuple[str, ...]]:
        """Paths that share values, each by the first path of its block."""
        own = [paths for paths, x in self.items() if isinstance(untied(x), TiedCovariances)]
        return own + [(x.source, x.target) for x in self.copies] + [x.paths for x in self.tied_rows]

    def only(self, wanted: Collection[str]) -> "Space":
        """A space that lacks some of the paths of a tie is good for nothing but `log_prior`."""
        kept = [(paths, block) for paths, block in self.items() if paths[0] in wanted]
        return Space(
            tuple(block for _, block in kept),
            tuple(shear for shear in self.shears if shear.intercept in wanted),
            tuple(paths for paths, _ in kept),
            tuple(x for x in self.copies if x.source in wanted and x.target in wanted),
            tuple(x for x in self.tied_rows if any(path in wanted for path in x.paths)),
        )

    def start(self) -> Values:
        return self.natural([x.start for x in self.blocks], [x.start for x in self.tied_rows])

    def natural(self, by_block: Iterable[Any], unknowns: Iterable[Any]) -> Values:
        """The model's values, from those of the blocks and the unknowns of the tied rows."""
        own = {paths[0]: x for paths, x in zip(self.paths, by_block, strict=True)}
        for rows, x in zip(self.tied_rows, unknowns, strict=True):
            own = rows.applied(own, x)
        values = {p: x for paths in self.paths for p, x in separate(paths, own[paths[0]]).items()}
        return _sheared(self.shears, copied(self.copies, values), -1)

    def constrain(self, u: Float[Array, " n"]) -> Values:
        values = [piece.constrain(part) for piece, part in self._split(u)]
        return self.natural(values[: len(self.blocks)], values[len(self.blocks) :])

    def unconstrain(self, values: Values) -> Float[Array, " n"]:
        return jnp.concatenate([piece.unconstrain(x) for piece, x in self._by_piece(values)])

    def log_prior(self, values: Values) -> Float[Array, ""]:
        return jnp.stack([piece.log_prior(x) for piece, x in self._by_piece(values)]).sum()

    def log_density(self, u: Float[Array, " n"]) -> Float[Array, ""]:
        return jnp.stack([piece.log_density(part) for piece, part in self._split(u)]).sum()

    def _split(self, u: Array) -> list[tuple[Any, Array]]:
        parts = jnp.split(u, np.cumsum([count for _, count in self.owners()])[:-1].tolist())
        return list(zip((*self.blocks, *self.tied_rows), parts, strict=True))

    def _by_piece(self, values: Values) -> list[tuple[Any, Any]]:
        """Each block and each set of tied rows, with the model's values as it takes them."""
        values = _sheared(self.shears, values, 1)
        own = {paths[0]: join(paths, values) for paths in self.paths}
        tied = [(rows, own) for rows in self.tied_rows if set(rows.paths) <= own.keys()]
        for rows in self.tied_rows:
            own = rows.removed(own)
        return [*zip(self.blocks, own.values(), strict=True), *tied]


def join(paths: tuple[str, ...], values: Mapping[str, Any], stack: Any = jnp.column_stack) -> Any:
    return values[paths[0]] if len(paths) == 1 else stack([values[path] for path in paths])


def separate(paths: tuple[str, ...], value: Any) -> Values:
    return (
        {paths[0]: value}
        if len(paths) == 1
        else {paths[0]: value[..., :-1], paths[1]: value[..., -1]}
    )


def _sheared(shears: Iterable[Shear], values: Values, sign: int) -> Values:
    values = dict(values)
    for shear in shears:
        effect = (values.get(shear.weight, shear.held) * shear.centre).sum(-1)
        values[shear.intercept] = values[shear.intercept] + sign * effect
    return values


def space_of(
    model: Any,
    declared: Mapping[str, Parameter],
    free: Mapping[str, np.ndarray],
    priors: Mapping[str, Distribution],
    defaults: Mapping[str, Distribution],
    ties: Ties,
) -> Space:
    """The space around a model's starting values. Blocks with nothing to fit are left out.

    The model and the priors are in the user's units, and the space is centred.
    """
    values, shears = centred(model, values_of(model)), []
    weak = {path: prior for path, prior in priors.items() if isinstance(prior, AtCentre)}
    priors = _centred_priors(model, {p: x for p, x in priors.items() if p not in weak})
    defaults = _centred_priors(model, {**defaults, **weak})
    for path, basis in ((path, x.basis) for path, x in declared.items() if x.basis):
        if declared[path].tied:
            values[path] = np.broadcast_to(
                _pooled(values[path], declared[path].tied), free[path].shape
            )
        if (level := basis.intercept) is None:
            continue
        follows = free[level].any() and not free[path][~free[level]].any()
        stays = level in priors or level in ties.groups
        if follows and not stays and declared[level].tied <= declared[path].tied:
            shears.append(
                Shear(as_working_dtype(basis.centre), as_working_dtype(values[path]), level, path)
            )
        elif level in defaults:  # The default is for the centre, and 0 may lie far from there.
            defaults[level] = Normal(
                defaults[level].loc, as_working_dtype(defaults[level].scale * basis.reach)
            )
    copies, entrywise = copies_of(ties, declared, priors), by_single_entries(ties.groups, declared)
    values = averaged(copies, declared, _sheared(shears, values, 1))
    declared, priors = with_finest_scales(copies, declared, values), {**defaults, **priors}
    free = {**free, **{path: free[path] & ~x for path, x in followers(copies).items()}}
    blocks: dict[tuple[str, ...], Block | Tied] = {}
    rows: dict[str, RowTies] = {}
    for path, own in declared.items():
        if own.joins:
            continue
        constraint, tied = own.constraint, own.tied
        paths = (path, *(other for other in declared if declared[other].joins == path))
        start, mask = (join(paths, source, np.column_stack) for source in (values, free))
        prior = priors.get(path)
        unit: Any = 1 if own.scale is None else own.scale
        floor = None if own.is_probability else own.floor
        shape, has_ties = start.shape, any(p in ties.groups for p in paths)
        if has_ties and constraint is constraints.simplex:
            labels = {p: ties.groups.get(p, np.zeros(values[p].shape, int)) for p in paths}
            mask = mask & ((joined := join(paths, labels, np.column_stack)) == 0)
            alpha = getattr(prior and base_distribution(prior), "concentration", None)
            rows[path] = RowTies(joined, np.asarray(start, float), mask & (start > 0), alpha)
        elif (
            has_ties
            and prior
            and prior.event_dim > 2 * (constraint is constraints.positive_definite)
        ):
            raise ValueError(f"{path!r} has ties, so its prior must be on each entry by itself.")
        if tied:
            if (mask != mask[(0,) * tied]).any():
                raise ValueError(f"{path!r} is tied, so fix it in every state or in none.")
            start, mask = _pooled(start, tied), _pooled(mask, tied) > 0
            unit = _pooled(unit, tied) if np.ndim(unit) > 1 or np.shape(unit) == shape else unit
        if constraint is constraints.simplex:
            block: Block = rows_block(path, start, mask, prior)
        elif constraint is constraints.positive_definite:
            block = covariances_block(path, start, mask, prior, floor, unit)
            if path in entrywise:
                block = with_tied_entries(block, ties.groups[path][(slice(1),) * tied])
        else:
            mixing = own.basis and own.basis.mixing
            block = entries_block(path, start, mask, prior, constraint, floor, unit, mixing)
        if len(block.index) or has_ties:
            blocks[paths] = Tied(block, shape) if tied else block
    shared = tied_rows(rows, partial(entry_name, model))
    return Space(tuple(blocks.values()), tuple(shears), tuple(blocks), copies, shared)


def _centred_priors(model: Any, priors: Mapping[str, Distribution]) -> dict[str, Distribution]:
    """Each moves as far as the origins move its parameter."""
    if not priors:
        return {}
    moved, zeros = dict(priors), {p: np.zeros(x.shape) for p, x in values_of(model).items()}
    for path, shift in centred(model, zeros).items():
        if path in priors and shift.any():
            while shift.ndim and (shift == shift[0]).all():
                shift = shift[0]
            moved[path] = moved_prior(priors[path], shift)
    return moved


def _pooled(value: np.ndarray, axes: int) -> np.ndarray:
    """The mean over the first axes, without rounding where they agree."""
    first = value[(slice(1),) * axes]
    return first if (value == first).all() else value.mean(tuple(range(axes)), keepdims=True)
