"""Tiles: groups of a batch's lanes, which run side by side in threads."""

from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import PyTree

from seqppl.chain._blocked import Summary, link, summarise, unfold
from seqppl.chain._lanes import Links
from seqppl.runtime._compiled import compiled
from seqppl.runtime._threads import in_threads


def are_folded(tiles: tuple[Any, ...]) -> bool:
    """Whether their lanes are blocks of time, so that one chain may run through several."""
    return bool(tiles) and tiles[0].steps.links is not None


def linked(model: Any, tiles: tuple[Any, ...], best: bool = False) -> tuple[Any, ...]:
    """Give folded tiles the messages at their blocks' ends, so that each can run by itself."""
    if not are_folded(tiles):
        return tiles
    links = _links(in_threads(partial(_summary, best, model), tiles), best)
    return tuple(
        tile._replace(steps=tile.steps._replace(links=own))
        for tile, own in zip(tiles, links, strict=True)
    )


def joined(results: list[PyTree], width: int | None) -> PyTree:
    """The tiles' results as the whole batch's. `width` is that of a batch that was folded."""
    return jax.tree.map(lambda *parts: _whole(parts, width), *results)


@partial(compiled, static_argnums=0, one_core=True)
def _summary(best: bool, model: Any, tile: Any) -> Summary:
    return summarise(model.potentials(tile).lanes(), best)


@partial(compiled, static_argnums=1)
def _links(summaries: list[Summary], best: bool) -> list[Links]:
    links = link(jax.tree.map(lambda *parts: jnp.concatenate(parts, -1), *summaries), best)
    return list(map(Links, *(jnp.split(x, len(summaries), -1) for x in jax.tree.leaves(links))))


@partial(compiled, static_argnums=1)
def _whole(parts: tuple[Any, ...], width: int | None) -> Any:
    if width == 1:
        return jnp.concatenate([unfold(part, 1) for part in parts])
    lanes = jnp.concatenate(parts, -1)
    return lanes if width is None else unfold(lanes, width)
