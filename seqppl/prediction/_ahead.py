"""`Ahead`: chains that go on from a filter, and the mixtures that their blank steps follow."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.data._packing import round_up
from seqppl.data._sequences import Sequences
from seqppl.emissions._lanes import require_finite
from seqppl.emissions._reading import Observed, read_once
from seqppl.emissions._steps import encoded_inputs
from seqppl.models._fitted import Fitted
from seqppl.posterior._chains import PackedChains
from seqppl.prediction import _queries
from seqppl.prediction._components import Components, Mixture
from seqppl.runtime._arguments import within_memory

_HISTORY_ENTRIES = 2**22  # Many steps get fewer sampled histories, to keep within this.
_FEWEST_HISTORIES = 64


def beliefs_at(
    found: Fitted, data: Sequences, rows: Int[np.ndarray, " S"]
) -> Float[np.ndarray, "C S K"]:
    """Under each draw, the log filtered distribution at these rows, and `-inf` for a row of -1."""
    past, states = found.chains(data), found.model.num_chain_states()
    each = max(3 * found.count * states, found.model.num_transitions())
    within_memory("This forecast", len(rows) * each + states * data.layout.size)
    belief = np.full((found.count, len(rows), states), -np.inf)
    for draws, (beliefs, scales) in past.run(_queries.beliefs):
        past.require_possible(scales)
        belief[draws[:, None], np.flatnonzero(rows >= 0)] = beliefs[:, rows[rows >= 0]]
    return belief.astype(scales.dtype)


def resumed_chains(
    found: Fitted, data: Sequences, belief: Float[np.ndarray, "C S K"]
) -> PackedChains:
    """Each sequence goes on from a belief: of the step before or, if timed, of its first row."""
    chains, count = found.chains(data), belief.shape[1]
    fewest = 32 if found.model.num_transitions() <= 2**12 else 1  # So that few shapes compile.
    spare = round_up(max(count, fewest), 0 if count <= 2**10 else 2) - count
    belief = np.pad(belief, ((0, 0), (0, spare), (0, 0)), constant_values=-np.inf)
    advances = not found.model.reads_time
    model = _queries.Resumed(chains.model, belief if chains.draws else belief[0], advances)
    inputs = chains.layout.pack(chains.layout.sequence, 0), chains.batch.inputs
    batch = chains.batch._replace(inputs=inputs)
    return replace(
        chains, model=model, batch=batch, tiles=(), hidden_substates=chains.substates > 1
    )


def restarts(data: Sequences, memory: int) -> Int[np.ndarray, " N"]:
    """For each row, the step at which a simulation of what follows it begins: as a rule, the next.

    An autoregression begins after its last complete lags, and draws what is missing since.
    """
    layout = data.layout
    if not memory:
        return layout.step + 1
    rows = np.arange(layout.size)
    latest = np.maximum.accumulate(np.where(pd.isna(data.cells()).any(1), rows, -1))
    complete = np.minimum(rows - latest, layout.step + 1) >= memory
    return (
        np.maximum.accumulate(np.where(complete, rows + 1, 0)) - layout.starts[layout.sequence]
    ).clip(0)


class Ahead:
    """The rows of `chains` that are `wanted`, in which nothing is observed."""

    def __init__(
        self,
        found: Fitted,
        chains: PackedChains,
        wanted: Bool[np.ndarray, " M"],
        samples: int,
        seed: int,
    ) -> None:
        self.chains, self.rows = chains, np.flatnonzero(wanted)
        self._count, self._seed = samples, seed
        model = found.model if chains.draws else found.model.with_origins(chains.data)
        self.emission = model.emission
        self.sampled = (chains.layout.step[self.rows] > 0) & bool(self.emission.num_lags())
        """True for the steps that depend on observations which are still unknown."""

    @cached_property
    def mean(self) -> Float[np.ndarray, "N D"]:
        def over(paths: int) -> np.ndarray:
            return _queries.expected_values(self.chains, self.emission, paths, self._seed)[
                self.rows
            ]

        if not self.sampled.any():
            return over(0)
        paths = min(self._count, max(2**24 // self.chains.layout.cells, _FEWEST_HISTORIES))
        return np.where(self.sampled[:, None], over(paths), over(0))

    @cached_property
    def samples(self) -> Float[np.ndarray, "n N D"]:
        width, count = self.chains.batch.observed.values.shape[1], self._count
        within_memory(f"{count:,} samples", 2 * count * self.chains.layout.size * width)
        rng = np.random.default_rng(self._seed)
        drawn = _queries.pooled_samples(self.chains, _queries.observations, count, rng, width)
        return require_finite(drawn[:, self.rows], self.emission)

    @cached_property
    def shares(self) -> tuple[Float[np.ndarray, "N C J"], Float[np.ndarray, "N K"]]:
        """Of each case under each draw, and of each state on average."""
        cases, states = [], np.zeros((len(self.rows), self.chains.states))
        for _, ((by_case, by_state), scales) in self.chains.run(_queries.case_shares):
            self.chains.require_possible(scales)
            cases.append(by_case[:, self.rows])
            states = states + by_state[:, self.rows].sum(0, dtype=float)
        return np.concatenate(cases).swapaxes(0, 1), states / (self.chains.draws or 1)

    @cached_property
    def mixtures(self) -> list[tuple[Int[np.ndarray, " n"], Mixture]]:
        """One for the steps whose inputs are known, and one for the `sampled`, with their places.

        They are of the observation given that there is one, so silent states have no weight.
        """
        chains, layout = self.chains, self.chains.layout
        shares = self.shares[0].astype(float)
        shares[..., list(self.emission.silent_states())] = 0
        emission = chains.model.emission  # type: ignore[attr-defined]
        emission = emission if chains.draws else jax.tree.map(lambda x: x[None], emission)
        steps, found = chains.batch.observed.mapped(layout.unpack), []
        for sampled in np.unique(self.sampled):
            rows = self.rows[places := np.flatnonzero(self.sampled == sampled)]
            weights, cases, before = shares[places], None, None
            if sampled:
                cases, before = self._histories(rows)
                weights = _stratified(weights.sum(1), cases)
            with np.errstate(divide="ignore", invalid="ignore"):
                log_weights = np.log(weights / weights.sum((1, 2), keepdims=True))
            groups = (
                None
                if chains.groups is None
                else chains.groups[layout.lanes[layout.sequence[rows]]]
            )
            components = Components(log_weights, groups, cases, before)
            found.append((places, Mixture(emission, components, _at(steps, rows))))
        return found

    def log_density(self, y: Float[np.ndarray, "N D"]) -> Float[np.ndarray, " N"]:
        """Of each step's `y` by itself. A channel that is NaN is left out."""
        result = np.zeros(len(y))
        for chosen, steps in self._with_values(y):
            for places, mixture in self.mixtures:
                if len(own := np.flatnonzero(chosen[places])):
                    result[places[own]] = mixture.log_density(_at(steps, self.rows[places]), own)
        return result

    def _with_values(self, y: np.ndarray) -> Iterator[tuple[Bool[np.ndarray, " N"], Observed]]:
        """Inputs may depend on the values. Steps take turns, so that none becomes another's lag."""
        data = self.chains.data
        turns = data.layout.step[self.rows] % (1 + self.emission.num_lags())
        for turn in np.unique(turns):
            values = np.array(read_once(self.emission, data).values, float)
            values[self.rows[turns == turn]] = y[turns == turn]
            values = values - self.chains.origin
            with np.errstate(invalid="ignore", divide="ignore"):
                steps = Observed.of(values, encoded_inputs(self.emission, values, data))
            yield turns == turn, steps

    def _histories(self, rows: Int[np.ndarray, " n"]) -> tuple[Int[np.ndarray, "n C M"], Observed]:
        """The sampled case at each row, and the step before it."""
        chains, count = self.chains, self.chains.draws or 1
        size = sum(x.size for x in jax.tree.leaves(chains.batch.observed._replace(shared=None)))
        paths = min(self._count, max(_HISTORY_ENTRIES // size, _FEWEST_HISTORIES))
        n, parts = -(-paths // count), []
        seeds = np.random.default_rng(self._seed).integers(2**32, size=(count, 2), dtype=np.uint32)
        for _, ((cases, steps), _) in chains.run(_queries.histories, seeds=seeds, n=n, width=n):
            require_finite(steps.values[:, rows - 1], self.emission)
            parts.append((cases[:, rows], steps.mapped(lambda x: x[:, rows - 1])))
        return jax.tree.map(lambda *x: np.concatenate(x).swapaxes(0, 1), *parts)


def _at(steps: Observed, rows: Int[np.ndarray, " n"]) -> Observed:
    return steps.mapped(lambda x: np.asarray(x)[rows])


def _stratified(shares: Float[np.ndarray, "N J"], cases: Int[np.ndarray, "N C M"]) -> Any:
    """Weights that give the histories which end in each case that case's exact probability."""
    cells = cases + shares.shape[1] * np.arange(len(cases))[:, None, None]
    return shares.ravel()[cells] / np.bincount(cells.ravel())[cells]
