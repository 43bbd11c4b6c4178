"""An alarm's level and cost from runs that are simulated. Every level here is in log odds."""

from dataclasses import replace
from typing import Any

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import expit

from seqppl.chain._edges import mapped, with_one_pattern
from seqppl.chain._sparse import Sparse
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._watch import earliness, log_odds_and_regrets
from seqppl.models._fitted import transitions_by_draw
from seqppl.models._hmm import HMM
from seqppl.models._simulation import drawn_lengths, given_inputs
from seqppl.models._states import component_spans
from seqppl.models._stream import Stream, compiled_draws
from seqppl.posterior._chains import PackedChains
from seqppl.runtime._arguments import generator, whole_number, within_memory
from seqppl.runtime._progress import tracked

_LONGEST_HORIZON = 20_000
_LEVELS = np.concatenate([[-np.inf], np.arange(-12, 25, 0.1), [np.inf]])
_MOST_STEPS, _MOST_POTENTIALS = 2**21, 2**25  # Of the runs that are simulated at once.


class SimulatedRuns:
    """Runs of `horizon` steps from a stream's generator, priced by the stream's own filter.

    The arguments are an `Alarm`'s. Each call draws new runs.
    """

    def __init__(
        self,
        stream: Stream,
        loss: ChangeTime,
        horizon: int | None,
        inputs: Any,
        seed: int,
        progress: bool,
    ) -> None:
        self._stream, self._model, self._loss = stream, stream.generator.model, loss
        self._state = state_code(loss._state, stream.state_names)
        self._rng, self._progress = generator(seed), progress
        self._course = course = _course(self._model, inputs)
        horizon = self._default_horizon() if horizon is None else horizon
        self.horizon = whole_number("horizon", horizon)
        if course is not None and course.lengths[0] < self.horizon:
            raise ValueError(
                f"The horizon is {self.horizon:,} steps, and inputs has {course.lengths[0]:,}."
            )
        within_memory(f"A horizon of {self.horizon:,}", 64 * self.horizon * stream.generator.count)

    def cheapest_level(self) -> float:
        costs = self._costs(_LEVELS).mean(0)
        cheapest = np.flatnonzero(costs <= costs.min() * (1 + 1e-6))
        return float(_LEVELS[cheapest[len(cheapest) // 2]])

    def mean_and_error(self, level: float) -> tuple[float, float]:
        """The level's mean cost, and the standard error of that."""
        costs = self._costs(np.array([level]))
        return float(costs.mean()), float(costs.std(ddof=1) / np.sqrt(len(costs)))

    def _costs(self, levels: Float[np.ndarray, " L"]) -> Float[np.ndarray, "runs L"]:
        """The cost of each level on each run, as the filter expects it.

        That has the realised cost's mean and far less noise, as a rare false alarm counts at its
        probability and need not happen.
        """
        # Nobody reads the labels of what is simulated, so the states are numbered.
        models = list(self._stream.generator.each())
        if not self._model.component_parts():  # A mixture's names must hold its components'.
            models = [model.rename(list(range(len(model.state_names)))) for model in models]
        early, late = (x.rows([self.horizon]) for x in (self._loss._early, self._loss._late))
        runs = np.clip(10**7 // (self.horizon * len(models)), 256, 4000)
        at_once = np.clip(self._steps_at_once() // self.horizon, 1, runs)
        each = int(-(-at_once // len(models)))
        costs, outlook = [], None
        for _ in tracked(range(-(-runs // (each * len(models)))), "Simulating", self._progress):
            data = self._simulated(models, each)
            if outlook is None:
                outlook = earliness(self._chains(self._blank_like(data)), self._state, early)
            watched = log_odds_and_regrets(self._chains(data), self._state, outlook)
            for log_odds, regret in zip(*map(data.layout.split, watched), strict=True):
                waited = np.cumsum(np.append([0], late[: len(regret)] * expit(log_odds)))
                rings = np.searchsorted(np.maximum.accumulate(log_odds), levels)
                costs.append((waited + np.append(regret, [0]))[rings])
        return np.array(costs)

    def _steps_at_once(self) -> int:
        model = self._model
        by_step = model.transitions.reads_inputs
        size = model.num_transitions() if by_step else model.num_chain_states()
        return min(_MOST_STEPS, _MOST_POTENTIALS // size)

    def _chains(self, data: Sequences) -> PackedChains:
        return replace(self._stream.chains(data), progress=False)

    def _simulated(self, models: list[HMM], each: int) -> Sequences:
        """`each` sequences from every model, of at most `horizon` steps."""
        drawn = []
        for model in models:
            given: dict[str, Any]
            if self._course is None:
                given = {"length": None if model.can_end else self.horizon, "sequences": each}
            elif model.can_end:
                lengths = drawn_lengths(model, each, self._rng, self._course)
                given = {"inputs": self._on_course(lengths)}
            else:
                given = {"inputs": self._on_course(np.full(each, self.horizon))}
            drawn.append(model.simulate(**given, seed=int(self._rng.integers(2**31))))
        data = Sequences([x[: self.horizon] for part in drawn for x in part.observations or ()])
        return data._with(_inputs=self._on_course(data.lengths)._inputs)

    def _blank_like(self, data: Sequences) -> Sequences:
        """One run to the horizon, in which each of the data's channels is missing throughout."""
        nothing = np.full((self.horizon, data.cells().shape[1]), np.nan)
        return self._on_course(np.array([self.horizon]))._with(_observations=nothing)

    def _on_course(self, lengths: Int[np.ndarray, " S"]) -> Sequences:
        """Sequences with only the inputs, if any. Steps past the horizon repeat its last."""
        layout, course = Layout(lengths), self._course
        rows = np.minimum(layout.step, self.horizon - 1)
        inputs = None if course is None else course._features(True).rows(rows)
        return Sequences(labels=[[None]])._with(layout=layout, _labels=None, _inputs=inputs)

    def _default_horizon(self) -> int:
        for prices in (self._loss._early, self._loss._late):
            if not prices.constant:
                return len(prices.parts[0])
        if self._course is not None:
            return int(self._course.lengths[0])
        state_of = np.arange(self._model.num_chain_states()) // self._model.substates_per_state()
        unchanged = state_of != self._state
        start, edge, _ = jax.device_get(transitions_by_draw(compiled_draws(self._stream.generator)))
        edge = mapped(lambda x: np.exp(x, dtype=float), with_one_pattern(edge))
        start = np.exp(start, dtype=float)
        for span in component_spans(self._model):
            if span.start <= self._state < span.stop:  # No other component's runs ever change.
                start = start * (span.start <= state_of) * (state_of < span.stop)
                start /= start.sum(1, keepdims=True).clip(1e-300)
        waiting, horizon = (start * unchanged)[:, None], 1
        if isinstance(edge, Sparse):
            edge = mapped(np.transpose, edge).block_diagonal()
            waiting, unchanged = waiting.ravel(), np.tile(unchanged, len(start))
        while horizon < _LONGEST_HORIZON and (horizon < 20 or waiting.sum() > 0.01 * len(start)):
            waiting, horizon = (waiting @ edge) * unchanged, horizon + 1
        return horizon


def _course(model: HMM, inputs: Any) -> Sequences | None:
    """The one sequence whose inputs the simulations take, if they need any."""
    if model.input_designs() and inputs is None:
        raise TypeError(
            "An Alarm simulates the readings, so for a model that reads inputs give inputs=, with "
            "those of one typical sequence. Or give labelled runs=, or only a level=, or use a "
            "Filter."
        )
    if inputs is None:
        return None
    if not model.input_designs():
        raise ValueError("This model reads no inputs, so it would ignore these. Leave them out.")
    course = model.as_sequences(given_inputs(inputs))
    if len(course) != 1:
        raise ValueError(f"inputs must be those of one sequence, got {len(course)}.")
    return course
