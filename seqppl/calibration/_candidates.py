"""The repairs that `calibrate` tries, each with what it makes of the steps that it has not seen."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from seqppl.calibration._coupling import Support
from seqppl.calibration._features import Evidence
from seqppl.calibration._folds import Folds
from seqppl.calibration._repair import Repair
from seqppl.calibration._stacking import RESCALED, STACKED, Size, fitted_stacks
from seqppl.calibration._temperature import Temperature, best_temperatures
from seqppl.decisions._allowed import Allowed
from seqppl.models._independent import Independent
from seqppl.posterior import _queries
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._threads import in_threads


class Candidate(NamedTuple):
    """`posteriors` has one for each fold. Each is of all the data, but counts only on its fold."""

    repair: Repair
    posteriors: list[Posterior]

    def distinct(self) -> Iterator[tuple[Posterior, Bool[np.ndarray, " folds"]]]:
        """Each posterior once, with the folds on which it counts."""
        for posterior in dict.fromkeys(self.posteriors):
            yield posterior, np.array([x is posterior for x in self.posteriors])

    def held_out(
        self, folds: Folds, query: Callable[[ChainMixture], Float[np.ndarray, "N K"]]
    ) -> Float[np.ndarray, "N K"]:
        """Each step's result from the posterior of its fold. Steps of none go with the last."""
        rows = np.zeros((folds.layout.size, len(folds.states)), np.float32)
        posteriors, counts = zip(*self.distinct(), strict=True)
        results = in_threads(query, [posterior._mixture for posterior in posteriors])
        for own, result in zip(counts, results, strict=True):
            np.copyto(rows, result, where=own[folds.of_step, None])
        return rows


class Candidates:
    """From small to large. `sources` has each fold's posterior, from a source that never saw it."""

    def __init__(self, sources: list[Posterior], folds: Folds) -> None:
        self.folds, self._sources = folds, sources
        self._is_classifier = isinstance(sources[0]._mixture.chains.model, Independent)
        self._neutral = self._temperature = Temperature(1.0)
        self._by_fold = [self._temperature] * folds.count
        if self._is_classifier:
            even = np.full((len(folds.states),) * 2, 1 / len(folds.states))
            self._neutral = Temperature(1.0, even[0], even)
            self._temperature = Temperature.for_classifier(folds)
            self._by_fold = [Temperature.for_classifier(folds, k) for k in range(folds.count)]

    @cached_property
    def untouched(self) -> Candidate:
        """At a temperature of 1, so that it runs the programs which the next candidate compiles."""
        return self._candidate(Repair("untouched"), [self._neutral] * self.folds.count, 1.0)

    @cached_property
    def tempered(self) -> Candidate:
        """Each fold has the temperature that is best on the others."""
        name = "temperature, with the labels' chain" if self._is_classifier else "temperature"

        def at(value: float, by_fold: Any) -> Candidate:
            repair = Repair(name, self._temperature.at(value))
            return self._candidate(repair, self._by_fold, by_fold)

        def log_losses(value: float) -> Float[np.ndarray, " folds"]:
            marginals = at(value, value).held_out(self.folds, _unkept_marginals)
            return self.folds.log_losses(marginals)

        return at(*best_temperatures(log_losses))

    def all(self, looks_ahead: bool = True) -> Iterator[Candidate]:
        """Rescaling comes before the temperature, as it changes fewer of the source's actions."""
        yield self.untouched
        yield from self._stacked(self._neutral, self.untouched, [RESCALED], looks_ahead)
        yield self.tempered
        repair = self.tempered.repair
        assert repair.temperature is not None
        below = self._candidate(repair, self._by_fold, repair.temperature.value)
        yield from self._stacked(repair.temperature, below, STACKED, looks_ahead)

    def _stacked(
        self, temperature: Temperature, below: Candidate, sizes: Sequence[Size], looks_ahead: bool
    ) -> Iterator[Candidate]:
        folds, query = self.folds, ChainMixture.marginals if looks_ahead else ChainMixture.filtered
        evidence = Evidence(self._scores, below.held_out(folds, query))
        fitted = fitted_stacks(evidence, folds, self._support, looks_ahead, sizes)
        for size, (repair, marginals) in zip(sizes, fitted, strict=True):
            posterior = Posterior(repair.chains(folds.data, marginals, evidence), folds.states)
            yield Candidate(Repair(size.name, temperature, repair), [posterior] * folds.count)

    def _candidate(self, repair: Repair, temperatures: list[Temperature], values: Any) -> Candidate:
        """Folds share a posterior where they share the source and the temperature."""
        values = np.broadcast_to(values, self.folds.count)
        keys = list(zip(self._sources, temperatures, values, strict=True))
        made = {
            (source, own, x): Posterior(own.at(x).chains(source._mixture.chains), self.folds.states)
            for source, own, x in dict.fromkeys(keys)
        }
        return Candidate(repair, [made[key] for key in keys])

    @cached_property
    def _scores(self) -> Float[np.ndarray, "N K"]:
        sources = self.untouched._replace(posteriors=self._sources)
        return sources.held_out(self.folds, ChainMixture.emission_scores)

    @cached_property
    def _support(self) -> Support:
        """What the source allows, or the labels show."""
        folds, layout, size = self.folds, self.folds.layout, len(self.folds.states)
        if self._is_classifier:
            return Support(np.ones(size, bool), np.ones((size, size), bool), np.ones(size, bool))
        allowed, filled = Allowed(self.untouched.posteriors[0], True), layout.lengths > 0
        possible = allowed.rows.reshape(layout.size, size, -1).any(2)
        possible |= folds.labels[:, None] == np.arange(size)
        if (unfit := self._scores == -np.inf).any():  # Other readings may fit those states.
            chains = self.untouched.posteriors[0]._mixture.chains
            possible |= unfit & layout.unpack(chains.run_first(_possible_unobserved))
        moves = allowed.moves.any(0).reshape(size, allowed.substates, size, -1).any((1, 3))
        first, last = (possible[x[filled]].any(0) for x in (layout.starts, layout.ends - 1))
        return Support(first, moves | (folds.transition_counts() > 0), last)


def _unkept_marginals(mixture: ChainMixture) -> Float[np.ndarray, "N K"]:
    """Python 3.11 lets only one thread at a time work out the marginals that a mixture keeps."""
    return mixture.average(_queries.marginals)


def _possible_unobserved(model: Any, batch: Any) -> Bool[Array, "T K B"]:
    """The states that the start and the end allow at each step, whatever is observed there."""
    chain = model.potentials(batch)
    node = chain._replace(node=jnp.zeros_like(chain.node)).lanes().node
    return (node > -jnp.inf).reshape(len(node), -1, chain.substates, node.shape[2]).any(2)
