"""Graphs of the usual shapes."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any

import jax
import numpy as np

from seqppl.chain._chain import Chain
from seqppl.graphs._graph import Arcs, Graph, Labels, as_labels
from seqppl.graphs._order import spans
from seqppl.graphs._weights import Source, Weights, as_array
from seqppl.runtime._arguments import whole_number, within_memory


def string(labels: Iterable[Hashable], weights: Any = None) -> Graph:
    """One path, with an arc for each label or character.

    >>> string("hi").arcs
    [(0, 1, 'h', 'h'), (1, 2, 'i', 'i')]
    """
    own = as_labels(labels)
    nodes = np.arange(len(own))
    return Graph._of(Arcs(nodes, nodes + 1, own, own, Weights.of(weights, len(own))), 0, len(own))


def steps(scores: Any, labels: Iterable[Hashable] | None = None) -> Graph:
    """Any one label at each step, weighted by `scores[step, label]`. They are 0, 1, ... by default.

    >>> steps(np.zeros((5, 2)), "ab")
    Graph(6 nodes, 10 arcs)
    """
    scores = as_array(scores)
    if scores.ndim != 2:
        raise ValueError(f"scores must have shape (steps, labels), got {scores.shape}.")
    entries, (length, count) = np.arange(scores.size), scores.shape
    own, nodes = _named(labels, count)[entries % count], entries // count
    if isinstance(scores, jax.Array):
        weights = Weights.taken(Source(scores), entries)
    else:
        weights = Weights.of(scores.ravel(), scores.size)
    return Graph._of(Arcs(nodes, nodes + 1, own, own, weights), 0, length)


def lattice(cuts: Any, shortest: int = 1, longest: int | None = None) -> Graph:
    """Every way to cut a sequence into segments from `shortest` to `longest` steps long.

    `cuts` is its length, or the places where it may be cut, both ends included. Each arc's label is
    its segment's `(start, stop)`.

    >>> [label for *_, label in lattice([0, 2, 3, 5], longest=3).arcs]
    [(0, 2), (0, 3), (2, 3), (2, 5), (3, 5)]
    """
    if np.ndim(cuts):
        places = np.unique([whole_number("A cut", x, 0) for x in np.asarray(cuts).tolist()])
    else:
        within_memory("This lattice", 16 * whole_number("cuts", cuts, 0))
        places = np.arange(int(cuts) + 1)
    if not len(places):
        raise ValueError("cuts is empty. It must hold both ends of the sequence.")
    shortest = whole_number("shortest", shortest)
    reach = np.inf if longest is None else whole_number("longest", longest, shortest)
    first = np.searchsorted(places, places + shortest)
    counts = np.searchsorted(places, places + reach, "right") - first
    within_memory("This lattice", 64 * int(counts.sum()))
    target, source = spans(first, counts)
    own = np.fromiter(zip(places[source].tolist(), places[target].tolist(), strict=True), object)
    return Graph._of(Arcs(source, target, own, own, Weights.of(None, len(own))), 0, len(places) - 1)


def lexicon(words: Iterable[Iterable[Hashable]], weights: Any = None) -> Graph:
    """A path for each word, sharing their beginnings. `weights`, or a dict of words, weighs each.

    >>> lexicon(["to", "tea", "ten"])
    Graph(6 nodes, 5 arcs)
    """
    if isinstance(words, str):
        raise TypeError(f"words must be a list of words, got the one string {words!r:.40}.")
    if isinstance(words, Mapping) and weights is None:
        weights = list(words.values())
    children: dict[tuple[int, Hashable], int] = {}
    ends: dict[int, None] = {}
    for word in words:
        node = 0
        for label in as_labels(word):
            node = node if label is None else children.setdefault((node, label), len(children) + 1)
        if node in ends and weights is not None:
            raise ValueError(f"{word!r} is listed twice, and so has two weights.")
        ends[node] = None
    arcs = [(node, child, label) for (node, label), child in children.items()]
    if weights is None:
        return Graph(arcs, final=list(ends))
    last = len(arcs) + 1
    graph = Graph([*arcs, *((node, last, None) for node in ends)], final=last)
    words_at = np.maximum(np.arange(len(graph)) - len(arcs), -1)
    return graph._with(weights=Weights.of(weights, len(ends))[words_at])


def automaton(
    labels: Iterable[Hashable],
    step: Callable[[Any, Any], Any],
    start: Hashable,
    accept: Callable[[Any], Any],
    *,
    max_states: int = 100_000,
) -> Graph:
    """A grammar, as a function `step(state, label)` that gives the next state, or None to forbid.

    It accepts the strings that lead from `start` to a state for which `accept(state)` is true.

    >>> automaton("0123456789", lambda total, x: (total + int(x)) % 10, 0, lambda total: total == 0)
    Graph(10 nodes, 100 arcs)
    """
    own, most = _named(labels), whole_number("max_states", max_states)
    states, numbers, arcs = [start], {start: 0}, []
    for node, state in enumerate(states):
        for label in own:
            if (after := step(state, label)) is not None:
                if numbers.setdefault(after, len(states)) == len(states):
                    states.append(after)
                arcs.append((node, numbers[after], label))
        if len(states) > most:
            raise ValueError(
                f"The automaton has over {most:,} states, such as {states[-1]!r:.60}. Make its "
                "states hold less, or raise max_states."
            )
    return Graph(arcs, final=[node for node, state in enumerate(states) if accept(state)])


def from_chain(chain: Chain, labels: Iterable[Hashable] | None = None) -> Graph:
    """The chain's paths and scores, with an arc for each move. It is labelled by the state reached.

    >>> from_chain(Chain(np.zeros(2), np.zeros((3, 2)), np.zeros((2, 2))))
    Graph(7 nodes, 10 arcs)
    """
    if not isinstance(chain, Chain):
        raise TypeError(f"Expected a Chain, got {chain!r:.60}.")
    length, count = len(chain.node) if chain.length is None else int(chain.length), len(chain.start)
    if not length:
        return Graph([])
    within_memory("This chain as a graph", 32 * length * count**2)
    moves = np.arange(-count, (length - 1) * count**2)  # The negative ones are the first step's.
    t, before, state = moves // count**2 + 1, moves // count % count, moves % count
    edges = moves if chain.edge.ndim == 3 else moves % count**2
    parts = [
        (chain.node, t * count + state),
        (chain.start, np.where(t == 0, state, -1)),
        (chain.edge, np.where(t > 0, edges, -1)),
        (chain.stop, np.where(t == length - 1, state, -1)),
    ]
    weights = [Weights.taken(Source(x), entries) for x, entries in parts if x is not None]
    source, own = np.where(t > 0, 1 + (t - 1) * count + before, 0), _named(labels, count)[state]
    arcs = Arcs(source, 1 + t * count + state, own, own, sum(weights[1:], weights[0]))
    return Graph._of(arcs, 0, 1 + (length - 1) * count + np.arange(count))


def _named(labels: Iterable[Hashable] | None, count: int | None = None) -> Labels:
    own = as_labels(range(count or 0) if labels is None else labels)
    if count is not None and len(own) != count:
        raise ValueError(f"There are {len(own)} labels for {count} columns of scores.")
    return own
