"""`ChainMixture`: the posterior averaged over draws of the parameters, in codes and rows."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int
from scipy.special import logsumexp, softmax

from seqppl.chain._sparse import is_sparse
from seqppl.data._packing import round_up
from seqppl.posterior import _queries
from seqppl.posterior._chains import CHUNK_ENTRIES, PackedChains, Query
from seqppl.posterior._groups import by_lane

_REPRESENTATIVES = 16  # The number of draws whose best paths are a mixture's candidates.
_ENTROPY_SAMPLES = 128


class ChainMixture:
    """A mixture with one component for each draw, which may be the only one.

    The draws count equally or, with `reweight`, by each sequence's likelihood under them. Results
    are rows `[N, ...]` of all the steps, or `[S, ...]` by sequence; `packed` ones are in lanes.
    """

    def __init__(self, chains: PackedChains, reweight: bool = False) -> None:
        self.chains, self.layout = chains, chains.layout
        self.draws = chains.draws or 1
        self.exact = self.draws == 1
        self.exact_paths = (
            self.exact and not chains.hidden_substates
        )  # Viterbi's path is the best one.
        self.reweight = reweight and not self.exact

    @cached_property
    def weights(self) -> Float[np.ndarray, "D #S"]:
        if not self.reweight:
            return np.full((self.draws, 1), 1 / self.draws)
        return softmax(self.log_likelihoods(), axis=0)

    @cached_property
    def num_transitions(self) -> int:
        """How many entries one step's edge has, found without running anything."""
        chains = self.chains
        if not is_sparse(states := chains.states * chains.substates, 0):
            return states**2

        def flags(model: Any, batch: Any, _: Any = None) -> Array:
            return _queries.possible_transitions(model, batch)[0, 0, ..., 0]

        def of_first_draw(model: Any, batch: Any) -> Array:
            model = model if chains.draws is None else jax.tree.map(lambda x: x[0], model)
            if chains.groups is None:
                return flags(model, batch)
            return by_lane(flags, model, batch, jnp.asarray(chains.groups))[..., 0]

        return jax.eval_shape(of_first_draw, chains.model, chains.batch).size

    @cached_property
    def packed_marginals(self) -> Float[Array, "T K B"]:
        return self.packed(_queries.marginals)

    def marginals(self) -> Float[np.ndarray, "N K"]:
        return self.layout.unpack(self.packed_marginals)

    def packed(self, query: Query, *arguments: Any, **settings: Any) -> Float[Array, "T *shape B"]:
        """`average`, in lanes on the device. One chain's result never leaves it."""
        if not self.exact:
            return self.layout.pack(self.average(query, *arguments, **settings), 0)
        values, scales = self.chains.run_first(query, *arguments, **settings)
        if not np.isfinite(np.asarray(scales)).all():
            self.chains.require_possible(self.layout.unpack(scales)[None])
        return values

    def log_likelihoods(self) -> Float[np.ndarray, "D S"]:
        totals = []
        for _, scales in self.chains.run(_queries.log_scales):
            self.chains.require_possible(scales)
            totals.append(self.layout.totals(scales.T).T)
        return np.concatenate(totals)

    def average(
        self, query: Query, *arguments: Any, **settings: Any
    ) -> Float[np.ndarray, "N *shape"]:
        """The query's result, averaged over the draws."""
        total: Any = 0
        for draws, values, _ in self._run_checked(query, *arguments, **settings):
            if self.exact:
                return values[0]
            weights = self.weights[draws]
            weights = weights[:, self.layout.sequence] if self.reweight else weights
            total = total + np.einsum("cn,cn...->n...", weights, values)
        return total.astype(values.dtype)

    def filtered(self, predicted: bool = False) -> Float[np.ndarray, "N K"]:
        """Given the steps up to each one or, if `predicted`, those before it."""
        query = _queries.one_step_ahead if predicted else _queries.filtered
        if not self.reweight:
            return self.average(query)
        # The weights too may see only the past, so they change from step to step.
        mean: Any = 0
        log_total = np.full(self.layout.size, -np.inf)
        for _, values, scales in self._run_checked(query):
            log_weights = self.layout.running(scales.T).T - predicted * scales
            before, log_total = log_total, np.logaddexp(log_total, logsumexp(log_weights, axis=0))
            added = np.einsum("cn,cnk->nk", np.exp(log_weights - log_total), values)
            mean = mean * np.exp(before - log_total)[:, None] + added
        return mean.astype(values.dtype)

    def emission_scores(self) -> Float[np.ndarray, "N K"]:
        """The log of the mean density. The draws count equally, so that no step sees another."""
        peak: Any = -np.inf
        total: Any = 0
        for _, scores in replace(self.chains, tiles=()).run(_queries.emission_scores):
            for row in np.flatnonzero(~(scores < np.inf).all((0, 2)))[:1]:
                raise ValueError(f"An emission score at {self.chains.data.locate(row)} is NaN.")
            if self.exact:
                return scores[0]
            before, peak = peak, np.maximum(peak, scores.max(0))
            shift = np.where(peak > -np.inf, peak, 0).astype(float)
            total = total * np.exp(before - shift) + np.exp(scores - shift).sum(0)
        with np.errstate(divide="ignore"):
            return (peak + np.log(total / self.draws)).astype(scores.dtype)

    def log_probs(self, paths: Int[np.ndarray, "N n"]) -> Float[np.ndarray, "S n"]:
        """The log-probability of each sequence's part of each of n paths."""
        total = np.full((len(self.layout.lengths), paths.shape[1]), -np.inf)
        for draws, log_probs in self._log_probs_by_draw(paths):
            mixed = logsumexp(log_probs, axis=0, b=self.weights[draws][..., None])
            total = np.logaddexp(total, mixed)
        return np.minimum(total, 0)

    def best_path(self) -> Int[np.ndarray, " N"]:
        if not self.exact_paths:
            return self.top_k(1)[0][:, 0]
        ((_, path),) = self.chains.run(_queries.best_path)
        if path.min(initial=0) < 0:
            self.log_likelihoods()  # Finds the step at which the data becomes impossible.
        return path[0].astype(np.int32)

    def top_k(self, k: int) -> tuple[Int[np.ndarray, "N k"], Float[np.ndarray, "S k"]]:
        """Where a sequence has fewer than k paths, the rest have a log-probability of `-inf`."""
        paths = self.candidates(k)
        log_probs = self.log_probs(paths)
        log_probs[self.layout.lengths == 0, 1:] = -np.inf
        best = np.argsort(-log_probs, axis=1, kind="stable")[:, :k]
        paths = np.take_along_axis(paths, best[self.layout.sequence], axis=1)
        return paths, np.take_along_axis(log_probs, best, axis=1)

    def entropy(self) -> Float[np.ndarray, " S"]:
        """H(path | draw), which is exact, plus a Monte Carlo estimate of I(path; draw)."""
        if self.chains.hidden_substates:
            return -self.log_probs(self.sample(_ENTROPY_SAMPLES, np.random.default_rng(0))).mean(1)
        entropy = self.layout.totals(self.average(_queries.entropies))
        if self.exact:
            return entropy
        rng = np.random.default_rng(0)
        chosen = self._choose_draws(_ENTROPY_SAMPLES, rng)
        information = np.zeros((len(entropy), _ENTROPY_SAMPLES))
        mixed = np.full_like(information, -np.inf)
        for draws, log_probs in self._log_probs_by_draw(self._sample(chosen, rng)):
            information += np.where(draws[:, None, None] == chosen, log_probs, 0).sum(0)
            mixed = np.logaddexp(mixed, logsumexp(log_probs, 0, self.weights[draws][..., None]))
        return entropy + np.maximum((information - mixed).mean(1), 0)

    def sample(self, n: int, rng: np.random.Generator) -> Int[np.ndarray, "N n"]:
        """Unless reweighted, all the sequences in one sample share a draw of the parameters."""
        return self._sample(self._choose_draws(n, rng), rng)

    def _choose_draws(self, n: int, rng: np.random.Generator) -> Int[np.ndarray, "#S n"]:
        return np.stack([rng.choice(self.draws, n, p=weights) for weights in self.weights.T])

    def _sample(self, chosen: Int[np.ndarray, "#S n"], rng: np.random.Generator) -> np.ndarray:
        """One path from each of the `chosen` draws.

        So that one shape is compiled, each job samples `size` paths from one draw. A draw gets as
        many jobs as it needs, and `column` says where in the result each sampled path goes.
        """
        n, rows = chosen.shape[1], self.layout.size
        counts = np.stack([np.bincount(draws, minlength=self.draws) for draws in chosen])
        needed = counts.max(0)
        most = max(8 * CHUNK_ENTRIES // self.layout.cells, 1)
        size = round_up(int(np.clip(needed.sum() / max(np.count_nonzero(needed), 1), 1, most)))
        jobs = -(-needed // size)
        first_slot = (np.cumsum(jobs) - jobs) * size
        column = np.full((len(chosen), jobs.sum() * size), n)  # Column n takes the spare paths.
        for slots, draws, count in zip(column, chosen, counts, strict=True):
            order = np.argsort(draws, kind="stable")
            slots[np.repeat(first_slot - np.cumsum(count) + count, count) + np.arange(n)] = order
        paths = np.empty((rows, n + 1), np.int32)
        seeds = rng.integers(2**32, size=(jobs.sum(), 2), dtype=np.uint32)
        draws = np.repeat(np.arange(self.draws), jobs)
        for done, made, _ in self._run_checked(
            _queries.samples, draws=draws, seeds=seeds, n=size, width=size
        ):
            columns = column[:, done[0] * size : (done[-1] + 1) * size]
            made = made.transpose(1, 0, 2).reshape(rows, columns.shape[1])
            columns = columns[self.layout.sequence] if self.reweight else columns
            paths[np.arange(rows)[:, None], columns] = made
        return paths[:, :n]

    @cached_property
    def representative_draws(self) -> Int[np.ndarray, " P"]:
        """A few draws, at even quantiles of the weights, from which searches take candidates."""
        evenly = np.linspace(0, 1, 2 * _REPRESENTATIVES + 1)[1::2]
        return np.unique(np.searchsorted(np.cumsum(self.weights.mean(1)), evenly))

    def candidates(self, k: int) -> Int[np.ndarray, "N n"]:
        """At least k likely paths, with -1 where a sequence has fewer. One chain's are its best."""
        if self.exact_paths and k == 1:
            return self.best_path()[:, None]
        if self.exact_paths:
            return next(self.chains.run(_queries.best_paths, k=k, width=k))[1][0]
        each = max(k, 4)
        found = [self.marginals().argmax(1)[:, None], self.sample(16, np.random.default_rng(0))]
        for _, paths in self.chains.run(
            _queries.best_paths, draws=self.representative_draws, k=each, width=each
        ):
            found.extend(paths)
        return self._distinct(np.concatenate(found, axis=1), k)

    def _distinct(self, paths: Int[np.ndarray, "N n"], least: int) -> Int[np.ndarray, "N m"]:
        """Each sequence's different paths, padded with -1."""
        parts = [
            list({x.tobytes(): x for x in part.T}.values()) for part in self.layout.split(paths)
        ]
        width = round_up(max([least, *map(len, parts)]))
        distinct = np.full((len(paths), width), -1, np.int32)
        for target, part in zip(self.layout.split(distinct), parts, strict=True):
            target[:, : len(part)] = np.transpose(part)
        return distinct

    def _log_probs_by_draw(self, paths: Int[np.ndarray, "N n"]) -> Iterator[tuple[Any, Any]]:
        packed = self.layout.pack(paths.astype(np.int32), 0)
        query = _queries.summed_path_terms if self.chains.hidden_substates else _queries.path_terms
        for draws, terms, _ in self._run_checked(query, packed, width=paths.shape[1]):
            yield draws, self.layout.totals(terms.swapaxes(0, 1)).swapaxes(0, 1)

    def _run_checked(self, query: Callable, *arguments: Any, **settings: Any) -> Iterator[tuple]:
        for draws, (values, scales) in self.chains.run(query, *arguments, **settings):
            self.chains.require_possible(scales)
            yield draws, values, scales
