"""Partial pooling: a group's value lies a spread times a standard normal from the shared one."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution, HalfNormal, Normal, constraints

from seqppl.fit.results._entries import GROUP, SPREAD
from seqppl.fit.task._centring import in_user_units
from seqppl.models._model import Model
from seqppl.parameters._block_makers import entries_block
from seqppl.parameters._blocks import Block, Covariances, Entries, Rows, untied
from seqppl.parameters._copies import Copy, copied
from seqppl.parameters._declaration import Values
from seqppl.parameters._origins import shifted_by_group
from seqppl.parameters._paths import prefixed, replace, under
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._space import Shear, Space, join, separate
from seqppl.runtime._compiled import compiled

OFFSET = "offset."  # The prefix of the standard normals, which only the sampler sees.

_PRIOR_WIDTH = 2.5  # A default normal prior is this many of its parameter's units wide.


class Pool(eqx.Module):
    """`varying` holds the pooled parameters' blocks, and `space` their spreads and offsets.

    `pivots` has a shear for each pooled weight that turns a group's line about the inputs' means.
    """

    varying: Space
    space: Space
    pivots: tuple[Shear, ...] = ()

    def reported(self, shared: Values, own: Values) -> Values:
        """The spreads and each group's values, from the model's values and those of `space`."""
        values: Values = {}
        typical, shifts, each = {}, {}, {}
        for paths, block in self.varying.items():
            path, spread = paths[0], own[SPREAD + paths[0]]
            typical[path] = join(paths, shared)
            shifts[path] = own[OFFSET + path] * _against(untied(block), spread)
            each[path] = jax.vmap(partial(block.shifted, typical[path]))(shifts[path])
            values[SPREAD + path] = jnp.broadcast_to(spread, typical[path].shape[: spread.ndim])
        for rows in self.varying.tied_rows:
            each = rows.applied(each, jax.vmap(partial(rows.shifted, typical))(shifts))
        for paths in self.varying.paths:
            values |= prefixed(GROUP[:-1], separate(paths, each[paths[0]]))
        copies = self.varying.copies
        values = copied(copies, values, GROUP)
        values = copied(
            (_for_spreads(x, values[SPREAD + x.target]) for x in copies), values, SPREAD
        )
        for pivot in self.pivots:
            turn = ((values[GROUP + pivot.weight] - shared[pivot.weight]) * pivot.centre).sum(-1)
            level = values.get(GROUP + pivot.intercept, shared[pivot.intercept])
            values[GROUP + pivot.intercept] = level - turn
        return values

    def spread_priors(self) -> Values:
        blocks = ((path, x) for (path,), x in self.space.items() if path.startswith(SPREAD))
        return {path: block.prior for path, block in blocks if isinstance(block, Entries)}

    def sample_group(self, draws: Values, rng: np.random.Generator) -> Values:
        """Under each of `draws`, the values of one group that the fit has not seen."""
        own, size = {}, len(next(iter(draws.values())))
        for (path,), block in self.space.items():
            assert isinstance(block, Entries)
            if path.startswith(SPREAD):  # Of a tied parameter, one state's stands for all.
                own[path] = draws[path][(slice(None), *map(slice, block.free.shape))]
            else:
                shape = size, 1, *block.free.shape[1:]
                own[path] = as_working_dtype(rng.standard_normal(shape) * np.asarray(block.free[0]))
        return {
            p: np.asarray(x) for p, x in each_reported(self, draws, own).items() if p not in own
        }


each_reported = compiled(jax.vmap(Pool.reported, (None, 0, 0)))


def pool_of(
    space: Space, pooled: Collection[str], groups: int, priors: Mapping[str, Distribution]
) -> Pool:
    """`priors` has those of the spreads, and the default ones of the parameters themselves."""
    varying, blocks = space.only(pooled), {}
    leaders = {path: x for rows in varying.tied_rows for path, x in rows.leaders().items()}
    for (path, *_), block in varying.items():
        block = untied(block)
        moves, unit = np.asarray(block.free), np.ones(())
        usual = unit  # The size of the spread's prior, which must not depend on a chain's start.
        if isinstance(block, Covariances):
            moves = moves[..., 0]
        elif isinstance(block, Entries) and block.lower is None and block.upper is None:
            unit = usual = np.asarray(block.unit)
            if isinstance(own := priors.get(path), Normal):
                usual = np.asarray(own.scale) / _PRIOR_WIDTH
        spreads = moves.sum(-1) > 1 if isinstance(block, Rows) else moves
        if path in leaders:  # A tie moves as its first entry does, by the spread of that row.
            leads = leaders[path][tuple(map(slice, moves.shape))]
            moves, spreads = moves | leads, spreads | leads.any(-1)
        prior = priors.get(SPREAD + path, HalfNormal(as_working_dtype(usual)))
        blocks[SPREAD + path,] = entries_block(
            SPREAD + path, spreads * unit / 3, np.asarray(spreads), prior, constraints.positive
        )
        moves = np.broadcast_to(moves & _against(block, spreads), (groups, *moves.shape))
        standard = Normal(as_working_dtype(0), as_working_dtype(1))
        blocks[OFFSET + path,] = entries_block(
            OFFSET + path, np.zeros(moves.shape), moves, standard, constraints.real
        )
    pivots = tuple(shear for shear in space.shears if shear.weight in pooled)
    return Pool(varying, Space(tuple(blocks.values()), (), tuple(blocks)), pivots)


def draws_in_user_units(model: Model, flat: Values, fixed: Values) -> Values:
    """A sampler's draws, `[draw, ...]`, moved back from the origins, with any values by group."""
    moved = in_user_units(model, flat, fixed)
    if own := under(GROUP[:-1], flat):
        moved |= prefixed(GROUP[:-1], shifted_by_group(model, flat, own, -1))
    return moved


def _for_spreads(copy: Copy, spreads: Any) -> Copy:
    """Tied entries have one spread. A covariance has one for each entry of its diagonal."""
    index = copy.index
    if index.ndim > spreads.ndim:
        index = index.diagonal(0, -2, -1) // index.shape[-1]
    return replace(copy, index=index, offset=0)


def _against(block: Block, spread: np.ndarray) -> np.ndarray:
    """A row of probabilities has one spread for all its entries."""
    return spread[..., None] if isinstance(block, Rows) else spread
