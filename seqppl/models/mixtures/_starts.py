"""A mixture's starting values: cluster whole sequences, and start a component on each cluster."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpyro.distributions import constraints

from seqppl.data._labels import label_codes, label_constraints
from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import read_once
from seqppl.emissions._starts import follow_sets
from seqppl.models._starting import started
from seqppl.models.mixtures._clusters import Clusters, by_kinds_of_step, by_summaries
from seqppl.parameters._declaration import STATE_AXES, Values
from seqppl.parameters._paths import prefixed, values_of
from seqppl.parameters._start import Start

_MOST_SEQUENCES = 2000
_MOST_STATES = 64  # The time to choose their kinds of step grows with the cube.
_OWN_ATTEMPTS = 0, 0, 1, 4  # A component's most careful starts, since the clusters vary already.


def component_starts(model: Any, start: Start) -> tuple[Values, Float[np.ndarray, " C"]]:
    """Values for the components' parameters, and each component's share of the sequences."""
    named, spans = list(model.components.items()), model.spans
    if all(x is not None for _, own in named for x in values_of(own).values()):
        return {}, np.full(len(named), 1 / len(named))
    data = _some_sequences(model, start.data)
    values: Values = {}
    clusters, picked = _clustered(model, data, start)
    for c, (name, component) in enumerate(named):
        own, members = _with_own_labels(model, component, spans[c], data), clusters == c
        rows = picked[c] if picked and _covers_channels(component, data, picked[c]) else None
        if rows is None and _covers_channels(component, data, members[data.layout.sequence]):
            own = own._only(np.flatnonzero(members))
        attempt = _OWN_ATTEMPTS[start.attempt % len(_OWN_ATTEMPTS)]
        guess = started(component, own, attempt, start.rng, rows)
        tables = _towards_counts(component, guess, data, members[data.layout.sequence])
        values |= prefixed(name, values_of(guess) | tables)
    return values, 0.9 * np.bincount(clusters, minlength=len(named)) / len(data) + 0.1 / len(named)


def _clustered(model: Any, data: Sequences, start: Start) -> tuple[Clusters, list[np.ndarray]]:
    """Each sequence's component and, in every second attempt, the rows for each one's emission."""
    sizes, rng = [span.stop - span.start for span in model.spans], start.rng
    emission, possible = model.emission.parts[0], possible_components(model, data)
    hidden = possible is None and not emission.state_symbols() and sum(sizes) <= _MOST_STATES
    if hidden and start.attempt % 2:
        return by_kinds_of_step(emission, data, sizes, rng)
    clusters = by_summaries(emission, data, len(sizes), start.attempt // (1 + hidden), rng)
    if possible is not None:
        return follow_sets(clusters, possible, rng), []
    return rng.permutation(len(sizes))[clusters], []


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


def _towards_counts(
    component: Any, guess: Any, data: Sequences, rows: Bool[np.ndarray, " N"]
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
    if not tables:
        return {}
    scores = guess.infer(data)._mixture.emission_scores().astype(float)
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
