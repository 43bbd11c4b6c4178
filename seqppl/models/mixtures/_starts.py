"""A mixture's starting values: cluster whole sequences, and start a component on each cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from numpyro.distributions import constraints

from seqppl.data._labels import label_codes, label_constraints
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import read_once, standardised
from seqppl.emissions._starts import follow_sets, k_means
from seqppl.models._starting import started
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._paths import prefixed, values_of
from seqppl.parameters._start import Start

_MOST_SEQUENCES = 2000
_MOST_SYMBOLS = 16
_MOST_PAIRED = 8  # The features whose products with those of the step before are used.
_FARTHEST = 3  # In standard deviations, so that an odd sequence gets no cluster to itself.


def component_starts(model: Any, start: Start) -> tuple[Values, Float[np.ndarray, " C"]]:
    """Values for the components' parameters, and each component's share of the sequences.

    Clusters see only what is common. So in every second attempt, each later component starts
    instead on the steps that those before it explain worst, as the centres of k-means++ do.
    """
    named, spans, rng = list(model.components.items()), model.spans, start.rng
    if all(x is not None for _, own in named for x in values_of(own).values()):
        return {}, np.full(len(named), 1 / len(named))
    data, values, best = _some_sequences(model, start.data), {}, None
    clusters = _clusters(model, data, start)
    sizes, attempt = np.bincount(clusters, minlength=len(named)), (0, 0, 1, 4)[start.attempt % 4]
    for c in np.argsort(-sizes, kind="stable"):
        (name, component), members = named[c], (clusters == c)[data.layout.sequence]
        own, rows = _with_own_labels(model, component, spans[c], data), None
        if start.attempt % 2 and best is not None and data._labels is None:
            rows = _worst_explained(best, members & (data.layout.step == 0), rng)
        if rows is not None and _covers_channels(component, data, rows):
            members = members | np.isin(data.layout.sequence, data.layout.sequence[rows])
        elif _covers_channels(component, data, members):
            own, rows = own._only(np.flatnonzero(clusters == c)), None
        else:
            rows = None
        guess = started(component, own, attempt, rng, rows)
        scores = guess.infer(data)._mixture.emission_scores().astype(float)
        values |= prefixed(
            name, values_of(guess) | _towards(component, guess, data, scores, members)
        )
        best = scores.max(1) if best is None else np.maximum(best, scores.max(1))
    return values, 0.8 * sizes / len(data) + 0.2 / len(named)


def _clusters(model: Any, data: Sequences, start: Start) -> Int[np.ndarray, " S"]:
    """Each sequence's component. At first, the more states one has, the larger its cluster."""
    count, rng = len(model.spans), start.rng
    clusters = k_means(_points(model, data, start), count, 20, rng)
    if (possible := possible_components(model, data)) is not None:
        return follow_sets(clusters, possible, rng)
    states = [span.stop - span.start for span in model.spans] if start.attempt % 6 < 4 else 0
    by_size = (states + rng.random(count)).argsort()
    return by_size[np.bincount(clusters, minlength=count).argsort().argsort()][clusters]


def _worst_explained(
    scores: Float[np.ndarray, " N"], first: Bool[np.ndarray, " N"], rng: np.random.Generator
) -> Int[np.ndarray, " n"]:
    """Rows at random, the likelier the lower their `scores`; and the `first`, to start from."""
    seen = scores[(scores != 0) & (scores > -np.inf)]  # A missing step scores 0.
    if not len(seen):
        return np.zeros(0, int)
    shortfall = np.where(scores != 0, np.median(seen) - scores.clip(seen.min()), 0).clip(0) ** 2
    chance = shortfall / max(np.quantile(shortfall, 0.99), 1e-300)
    return np.flatnonzero(first | (rng.random(len(scores)) < chance))


def possible_components(model: Any, data: Sequences) -> Bool[np.ndarray, "S C"] | None:
    """Those that each sequence's labels leave possible, or None if there are no labels."""
    if (known := label_constraints(model.state_names, data)) is None:
        return None
    if known.ndim == 1:
        by_step = [(known < 0) | ((x.start <= known) & (known < x.stop)) for x in model.spans]
    else:
        by_step = [known[:, span].any(1) for span in model.spans]
    possible = data.layout.totals(~np.column_stack(by_step)) == 0
    for sequence in np.flatnonzero(~possible.any(1))[:1]:
        rows = np.arange(data.layout.starts[sequence], data.layout.ends[sequence])
        left = np.logical_and.accumulate(np.column_stack(by_step)[rows]).any(1)
        raise ValueError(
            f"The label at {data.locate(rows[left.argmin()])} is of another component than those "
            "before it. A sequence follows one component throughout."
        )
    return possible


def _some_sequences(model: Any, data: Sequences) -> Sequences:
    """Those that count and in which something is observed, and the same ones for every start."""
    useful = np.unique(data.layout.sequence[read_once(model.emission, data).seen])
    if data._weights is not None and data._weights[useful].any():
        useful = useful[data._weights[useful] > 0]
    if len(useful) > _MOST_SEQUENCES:
        useful = np.sort(np.random.default_rng(0).choice(useful, _MOST_SEQUENCES, replace=False))
    if len(useful) == len(data):
        return data
    return data.cached(("clustered", useful.tobytes()), lambda: data._only(useful))


def _points(model: Any, data: Sequences, start: Start) -> Float[np.ndarray, "S F"]:
    """Each attempt weighs the sequences' level, spread, trend and dynamics in another way."""
    emission = model.emission.parts[0]
    key = "sequence features", emission.encoding_key(data)
    kinds = data.cached(key, lambda: _summaries(emission, data))
    chosen = {0: [1, 1, 1, 1], 1: [1, 0, 0, 0], 2: [0, 0, 0, 1], 4: [0, 1, 0, 0]}
    weights = chosen.get(start.attempt) or start.rng.dirichlet(np.ones(4) / 2)
    return np.hstack([x * np.sqrt(w / x.shape[1]) for x, w in zip(kinds, weights, strict=True)])


def _summaries(emission: Any, data: Sequences) -> list[Float[np.ndarray, "S F"]]:
    source, layout = read_once(emission, data), data.layout
    rows = source.seen
    steps = emission.cluster_features(data, rows)
    for d in emission.channel_symbols() if emission.state_symbols() else ():
        codes = source.rows[rows, d]
        commonest = np.argsort(-np.bincount(codes[~np.isnan(codes)].astype(int)))[:_MOST_SYMBOLS]
        steps = np.column_stack([codes[:, None] == commonest, steps])
    sequence = layout.sequence[rows]

    def means(x: Float[np.ndarray, "n F"], of: Int[np.ndarray, " n"] = sequence) -> np.ndarray:
        """NaN for a sequence that has no such row."""
        sums = np.column_stack([np.bincount(of, column, len(data)) for column in x.T])
        counts = np.bincount(of, minlength=len(data))[:, None]
        return sums / np.where(counts > 0, counts, np.nan)

    level = means(steps)
    apart = steps - level[sequence]
    trend = means(apart * (layout.step[rows] / layout.lengths[sequence])[:, None])
    later = np.flatnonzero(sequence[1:] == sequence[:-1]) + 1
    few = steps[:, :_MOST_PAIRED]
    dynamics = [np.abs(steps[later] - steps[later - 1])]
    dynamics += [few[later - 1, d, None] * (few[later] - few[later - 1]) for d in range(len(few.T))]
    changes = np.hstack([means(x, sequence[later]) for x in dynamics])
    kinds = level, np.sqrt(means(apart**2)), trend, changes
    return [standardised(x).clip(-_FARTHEST, _FARTHEST) for x in kinds]


def _covers_channels(component: Any, data: Sequences, rows: np.ndarray) -> bool:
    """Whether these rows hold enough of every channel to start from."""
    cells = read_once(component.emission, data).rows[rows]
    return bool((np.isfinite(cells).sum(0) >= 2 * len(component.state_names)).all())


def _with_own_labels(model: Any, component: Any, span: slice, data: Sequences) -> Sequences:
    """The labels that name one of the component's states, under the component's names."""
    if (codes := label_codes(model.state_names, data)) is None:
        return data
    own = np.where((span.start <= codes) & (codes < span.stop), codes - span.start, -1)
    return data._with(_labels=np.fromiter([*component.state_names, None], object)[own])


def _towards(
    component: Any,
    guess: Any,
    data: Sequences,
    scores: Float[np.ndarray, "N K"],
    rows: Bool[np.ndarray, " N"],
) -> Values:
    """The start and the transition matrix, halfway to those that the cluster's `rows` suggest.

    Their own `init` does not look at the data, yet components may differ in nothing else.
    """
    given, values = values_of(component), values_of(guess)
    tables = {
        path: own.axes
        for path, own in component.declarations().items()
        if given[path] is None and own.constraint is constraints.simplex and not own.joins
        if own.potential in ("start", "edge") and own.axes in (("state",), STATE_AXES)
    }
    shares = np.exp(scores - np.nan_to_num(scores.max(1, keepdims=True), neginf=0))
    shares *= (rows & scores.any(1))[:, None] / shares.sum(1, keepdims=True).clip(1e-300)
    first = data.layout.step == 0
    counts = shares[first].sum(0), (shares[:-1] * ~first[1:, None]).T @ shares[1:]
    return {path: _halfway(values[path], counts[len(axes) - 1]) for path, axes in tables.items()}


def _halfway(rows: np.ndarray, counts: Sequence[float] | np.ndarray) -> np.ndarray:
    """What is impossible stays so, and each row keeps its total."""
    seen = rows + np.where(rows > 0, counts, 0)
    return (
        rows + seen * rows.sum(-1, keepdims=True) / seen.sum(-1, keepdims=True).clip(1e-300)
    ) / 2
