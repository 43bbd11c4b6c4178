"""Choose the path whose spans have the best F-score on sampled paths."""

from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.sparse import csr_array

from seqppl.data._segments import Segments
from seqppl.decisions._allowed import Allowed, AllowedPaths
from seqppl.decisions._truths import weighted_truths
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._progress import tracked

_RAREST = 0.02  # Spans rarer than this share of the commonest are never worth naming.
_LIKELIEST = 16  # So many of the sampled paths are tried as they are.


def f_score(hits: Any, found: Any, wanted: Any, weight: float) -> Any:
    total = weight * wanted + found
    return np.where(total > 0, (1 + weight) * hits / np.where(total > 0, total, 1), 1)


def best_spans(
    posterior: Posterior,
    allowed: Allowed,
    segments: Segments,
    weight: float,
    samples: int,
    rng: np.random.Generator,
) -> tuple[Int[np.ndarray, " N"], Float[np.ndarray, " S"], Float[np.ndarray, " S"]]:
    """The paths, and their score on fresh samples, with its standard error."""
    mixture, layout = posterior._mixture, posterior.layout
    count = min(samples, max(2**26 // layout.cells, 32))
    seen = weighted_truths(mixture, mixture.sample(count, rng))
    drawn = mixture.sample(count, rng)
    fresh, marginals = layout.split(drawn), layout.split(mixture.marginals())
    nearest = partial(_nearest_paths, segments, _tag_limits(segments, drawn, layout.step == 0))
    decoded = layout.split(np.column_stack([allowed.most_probable_states(), mixture.best_path()]))
    codes, scores = np.zeros(layout.size, int), np.ones((len(posterior), count))
    for i in tracked(np.flatnonzero(layout.lengths), "Searching", mixture.chains.progress):
        paths, chances = seen[i]
        starts = np.vstack([decoded[i].T, paths[np.argsort(-chances)[:_LIKELIEST]]])
        options = _ranked_options(segments, starts, paths, chances, weight)
        best = nearest(allowed.of(i), marginals[i], options[:1])
        if not np.array_equal(segments.spans(best)[1], options[0]):
            best = nearest(allowed.of(i), marginals[i], options)
            best = best[[(chances @ _path_scores(segments, best, paths, weight)).argmax()]]
        codes[layout.starts[i] : layout.ends[i]] = best[0]
        scores[i] = _path_scores(segments, best, fresh[i].T, weight)[:, 0]
    return codes, scores.mean(1), scores.std(1, ddof=1) / np.sqrt(count)


def _tag_limits(
    segments: Segments, drawn: Int[np.ndarray, "N n"], first: Bool[np.ndarray, " N"]
) -> tuple[np.ndarray, ...] | None:
    """What is well formed in the scheme that the model's paths follow, or else in the simplest."""
    if (tags := segments.tags) is None or not (possible := tags.possible_schemes()):
        return None
    paths = drawn[:, :_LIKELIEST].T
    spans = tags.spans(paths.ravel(), np.tile(first, len(paths)))
    return tags.limits(tags.scheme_followed(spans) or possible[0])


def _nearest_paths(
    segments: Segments,
    limits: tuple[np.ndarray, ...] | None,
    allowed: AllowedPaths,
    marginals: Float[np.ndarray, "T K"],
    options: list[Int[np.ndarray, "R 3"]],
) -> Int[np.ndarray, "A T"]:
    """For each set of spans, the allowed path that comes nearest to having just those.

    Of paths that come as near, one with well-formed tags wins, and then the most probable states.
    """
    kinds, joined = (
        np.full((len(options), len(marginals)), -1),
        np.zeros((len(options), len(marginals)), int),
    )
    for kind, carried_on, spans in zip(kinds, joined, options, strict=True):
        for stop, start, which in spans:
            kind[start:stop], carried_on[start + 1 : stop] = which, 1
    minor = 1 / (len(marginals) + 2)
    node = minor**2 * (marginals.astype(float) - 1) - (kinds[..., None] != segments.kinds)
    joins = segments.joins & (segments.kinds >= 0)
    edges = np.stack([joins, ~joins]) * -1.0
    if limits is not None:
        first, moves, last = limits
        node[:, 0] -= minor * ~first
        node[:, -1] -= minor * ~last
        edges -= minor * ~moves
    return allowed.best(node, edges, joined)[0]


def _tabulate(
    segments: Segments, actions: np.ndarray, truths: np.ndarray
) -> tuple[Any, Any, Int[np.ndarray, "U 3"]]:
    """Which spans each action and each truth has, as sparse rows, and the spans, by their stop."""
    both = np.concatenate([actions.astype(truths.dtype), truths])
    sample, found = segments.spans(both)
    sizes = both.shape[1] + 1, both.shape[1] + 1, len(segments.kinds)
    keys, column = np.unique(np.ravel_multi_index(tuple(found.T), sizes), return_inverse=True)
    has = csr_array((np.ones(len(sample)), (sample, column)), (len(both), len(keys)))
    return has[: len(actions)], has[len(actions) :], np.column_stack(np.unravel_index(keys, sizes))


def _path_scores(
    segments: Segments, actions: np.ndarray, truths: np.ndarray, weight: float
) -> Float[np.ndarray, "n A"]:
    return _scores(*_tabulate(segments, actions, truths)[:2], weight)


def _scores(actions: Any, truths: Any, weight: float) -> Float[np.ndarray, "n A"]:
    return f_score((truths @ actions.T).toarray(), actions.sum(1), truths.sum(1)[:, None], weight)


def _ranked_options(
    segments: Segments,
    starts: Int[np.ndarray, "C T"],
    truths: Int[np.ndarray, "n T"],
    chances: Float[np.ndarray, " n"],
    weight: float,
) -> list[Int[np.ndarray, "R 3"]]:
    """The starts' spans, none, and the best compatible ones at many thresholds: the best first."""
    given, has, spans = _tabulate(segments, starts, truths)
    wanted, shares = has.sum(1), has.T @ chances
    common = np.flatnonzero(shares > _RAREST * shares.max(initial=0))
    options = [given.toarray(), np.zeros((1, len(spans)))]
    if len(common):
        sizes = np.unique(np.maximum(chances @ wanted * np.array([0.5, 1, 2]), 1).round())
        gains = (has.T @ (chances[:, None] / (weight * wanted[:, None] + sizes)))[common]
        thresholds = np.linspace(0, 1, 32, endpoint=False)[:, None] * gains.max(0)
        picks = np.zeros((thresholds.size, len(spans)))
        picks[:, common] = _compatible(
            segments, spans[common], (gains[:, None] - thresholds).reshape(len(common), -1)
        )
        options.append(picks)
    actions = np.array(list({x.tobytes(): x for x in np.concatenate(options)}.values()))
    scores = chances @ _scores(csr_array(actions), has, weight)
    return [spans[actions[a] > 0] for a in np.argsort(-scores, kind="stable")]


def _compatible(
    segments: Segments, spans: Int[np.ndarray, "U 3"], gains: Float[np.ndarray, "U A"]
) -> Float[np.ndarray, "A U"]:
    """For each column, the spans of greatest total gain that one path can hold.

    They must not overlap, and two runs of a state must not touch. Row 0 of the tables is "no span".
    """
    columns = np.arange(gains.shape[1])
    totals = np.zeros((len(spans) + 1, len(columns)))
    origins, leaders = np.zeros((2, *totals.shape), int)
    clear, touching = (
        np.searchsorted(spans[:, 0], spans[:, 1], side) for side in ("left", "right")
    )
    can_touch = {kind: segments.can_touch(kind) for kind in np.unique(spans[:, 2])}
    for u, kind in enumerate(spans[:, 2]):
        origin = leaders[clear[u]]
        for v in range(clear[u], touching[u]):
            if spans[v, 2] != kind or can_touch[kind]:
                origin = np.where(totals[v + 1] > totals[origin, columns], v + 1, origin)
        origins[u + 1], totals[u + 1] = origin, totals[origin, columns] + gains[u]
        leaders[u + 1] = np.where(totals[u + 1] > totals[leaders[u], columns], u + 1, leaders[u])
    picks, last = np.zeros(totals.shape), leaders[-1]
    while last.any():
        picks[last, columns], last = 1, origins[last, columns]
    return picks[1:].T
