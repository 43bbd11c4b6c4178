"""`Alarm`: the change-time loss, decided as the readings arrive."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Float
from scipy.special import expit, logit

from seqppl.chain._edges import mapped, with_one_pattern
from seqppl.chain._sparse import Sparse
from seqppl.data._arguments import as_sequences
from seqppl.data._chronology import time_of_reading
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._decision import Decision, TimeDecision
from seqppl.decisions._watch import Watched, earliness, watch
from seqppl.models._fitted import Fitted, at_step, fitted, one_step, transitions_by_draw
from seqppl.models._hmm import HMM
from seqppl.parameters._precision import as_working_dtype, compiled_form
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import generator, non_negative, whole_number, within_memory
from seqppl.runtime._progress import tracked

_LONGEST_HORIZON = 20_000
_LEVELS = np.concatenate([[-np.inf], np.arange(-12, 25, 0.1), [np.inf]])  # As log odds.


class Alarm:
    """Rings once P(the change has come | readings so far) reaches `level`.

    `source` is a model or a fit, and `loss` a `ChangeTime`. The level is found by simulation: it is
    the constant one of least mean cost on sequences of `horizon` steps drawn from the model. That
    cost, on fresh sequences, is `expected_cost`, with its `standard_error`. By default the horizon
    is long enough for 99% of sequences to change, up to 20,000 steps. Give `level` to price your
    own. A Bayesian fit takes part with `draws` of its draws, which the readings reweigh.

    A model that reads inputs is simulated on `inputs`: those of one sequence, such as a frame, like
    the ones to come. Their length is then the default horizon.

    >>> import seqppl as sp
    >>> model = sp.HMM(["ok", "failed"], sp.emissions.Gaussian([0, 2], 1), initial=[1, 0],
    ...                transition=[[0.98, 0.02], [0, 1]])
    >>> alarm = Alarm(model, sp.losses.ChangeTime("failed", early=1, late=5))
    >>> [alarm.update(reading) for reading in (0.1, -0.4, 2.2, 2.9, 2.0)], alarm.step
    ([False, False, False, True, True], 3)
    """

    _time: Any = None  # The latest reading's, if the readings are dated rows.

    def __init__(
        self,
        source: Any,
        loss: ChangeTime,
        *,
        horizon: int | None = None,
        level: float | None = None,
        draws: int = 32,
        inputs: Any = None,
        seed: int = 0,
        progress: bool = True,
    ) -> None:
        if (
            not isinstance(loss, ChangeTime)
            or loss._tables
            or loss._early.by_sequence
            or loss._late.by_sequence
        ):
            raise TypeError(
                "loss must be a ChangeTime whose early and late are numbers or one array each."
            )
        found = fitted(source, whole_number("draws", draws)).of_one_group()
        course = _course(found.model, inputs)
        if course is not None and found.draws is None:
            found = Fitted(found.model.with_origins(course))
        self._fitted, self._model = found.stacked(progress), found.model
        self._draws = jax.device_put(compiled_form(self._fitted.draws))
        self._loss, self._state = loss, state_code(loss._state, self._model.state_names)
        self._progress, rng = progress, generator(seed)
        horizon = self._default_horizon(course) if horizon is None else horizon
        self.horizon = whole_number("horizon", horizon)
        if course is not None and course.lengths[0] < self.horizon:
            raise ValueError(
                f"The horizon is {self.horizon:,} steps, and inputs has {course.lengths[0]:,}."
            )
        if level is None:
            costs = self._simulated_costs(_LEVELS, course, rng).mean(0)
            cheapest = np.flatnonzero(costs <= costs.min() * (1 + 1e-6))
            self._log_odds = float(_LEVELS[cheapest[len(cheapest) // 2]])
        elif non_negative("level", level) > 1:
            raise ValueError(f"level is a probability, got {level}.")
        else:
            self._log_odds = float(logit(level))
        costs = self._simulated_costs(np.array([self._log_odds]), course, rng)
        self.expected_cost = float(costs.mean())
        self.standard_error = float(costs.std(ddof=1) / np.sqrt(len(costs)))
        self.reset()

    @property
    def level(self) -> float:
        return float(expit(self._log_odds))

    def reset(self) -> None:
        """Start a new sequence. `step` is where the alarm rang, if it has."""
        self.step: int | None = None
        self.probability = 0.0
        self._belief: Any = None
        self._seen, self._time = 0, None

    def update(self, reading: Any, inputs: Any = None) -> bool:
        """Take the next reading, and say whether the alarm has rung, now or before.

        A reading is one value, or one per channel: in order, or by name. NaN or None is missing.
        `inputs` are this step's. A dict or a frame's row may hold both.
        """
        time = time_of_reading(reading, self._time)
        with at_step(self._seen):
            chains = self._fitted.chains(one_step(self._model, reading, inputs))
            belief, watched = self._watch(chains, belief=self._belief)
        if self.step is None and watched.log_odds[0] >= self._log_odds:
            self.step = self._seen
        self._belief, self._seen, self._time = belief, self._seen + 1, time
        self.probability = float(expit(watched.log_odds[0]))
        return self.step is not None

    def run(self, data: Any) -> Decision:
        """Where `update` would ring in each sequence, and the expected cost in hindsight."""
        chains = self._fitted.chains(as_sequences(data))
        layout, posterior = chains.layout, Posterior(chains, self._model.state_names, reweight=True)
        rings = layout.split(np.asarray(self._watch(chains)[1].log_odds) >= self._log_odds)
        steps = np.array([np.append(part, True).argmax() for part in rings], int)
        first, never = posterior._mixture.average(_queries.first_visit, self._state).T
        early = self._loss._early.rows(layout.lengths) * never
        late = self._loss._late.rows(layout.lengths) * layout.running(first)
        costs = layout.totals(np.where(layout.step < steps[layout.sequence], late, early))
        return TimeDecision(posterior, costs, False, steps)

    def __repr__(self) -> str:
        return (
            f"Alarm(level {self.level:.4g}, by simulation of {self.horizon:,} steps; "
            f"expected cost {self.expected_cost:.4g} ± {self.standard_error:.2g})"
        )

    def _watch(self, chains: PackedChains, **options: Any) -> tuple[Any, Watched]:
        belief, lanes = watch(self._draws, chains.batch, self._state, **options)
        watched = Watched(*map(chains.layout.unpack, lanes))  # type: ignore[arg-type]
        chains.require_possible(np.asarray(watched.log_scale)[None])
        return belief, watched

    def _each_draw(self) -> list[HMM]:
        """With numbered states, since nobody reads the labels of what they simulate."""
        numbered = list(range(len(self._model.state_names)))
        return [model.rename(numbered) for model in self._fitted.each()]

    def _default_horizon(self, course: Sequences | None) -> int:
        for prices in (self._loss._early, self._loss._late):
            if not prices.constant:
                return len(prices.parts[0])
        if course is not None:
            return int(course.lengths[0])
        state_of = np.arange(self._model.num_chain_states()) // self._model.substates_per_state()
        unchanged = state_of != self._state
        start, edge, _ = jax.device_get(transitions_by_draw(self._draws))
        edge = mapped(lambda x: np.exp(x, dtype=float), with_one_pattern(edge))
        waiting, horizon = (np.exp(start, dtype=float) * unchanged)[:, None], 1
        if isinstance(edge, Sparse):
            edge = mapped(np.transpose, edge).block_diagonal()
            waiting, unchanged = waiting.ravel(), np.tile(unchanged, len(start))
        while horizon < _LONGEST_HORIZON and (horizon < 20 or waiting.sum() > 0.01 * len(start)):
            waiting, horizon = (waiting @ edge) * unchanged, horizon + 1
        return horizon

    def _simulated(
        self, models: list[HMM], each: int, course: Sequences | None, rng: np.random.Generator
    ) -> Sequences:
        """`each` sequences from every model, of at most `horizon` steps."""

        def copies(data: Sequences, count: int) -> Sequences:
            return data._only(np.zeros(count, int), np.full(count, self.horizon))

        length = None if self._model.can_end else self.horizon
        given: dict[str, Any] = {"length": length, "sequences": each}
        given = given if course is None else {"inputs": copies(course, each)}
        drawn = [model.simulate(**given, seed=int(rng.integers(2**31))) for model in models]
        data = Sequences([x[: self.horizon] for part in drawn for x in part.observations or ()])
        if course is None:
            return data
        return data._with(_inputs=copies(course, len(data))._inputs)

    def _simulated_costs(
        self, levels: Float[np.ndarray, " L"], course: Sequences | None, rng: np.random.Generator
    ) -> Float[np.ndarray, "runs L"]:
        """The cost of each level on each run, as the filter expects it.

        That has the realised cost's mean and far less noise, as a rare false alarm counts at its
        probability and need not happen.
        """
        models = self._each_draw()
        early, late = (x.rows([self.horizon]) for x in (self._loss._early, self._loss._late))
        within_memory(f"A horizon of {self.horizon:,}", 64 * self.horizon * len(models))
        inputs = None if course is None else self._fitted.chains(course).batch.inputs
        outlook = earliness(self._draws, self._state, as_working_dtype(early), inputs)
        runs = np.clip(10**7 // (self.horizon * len(models)), 256, 4000)
        each = max(min(runs, 2**21 // self.horizon) // len(models), 1)
        costs = []
        for _ in tracked(range(-(-runs // (each * len(models)))), "Simulating", self._progress):
            chains = self._fitted.chains(self._simulated(models, each, course, rng))
            layout = chains.layout
            watched = self._watch(chains, outlook=(outlook, layout.pack(layout.step, 0)))[1]
            for log_odds, regret in zip(*map(layout.split, watched[:2]), strict=True):  # type: ignore[arg-type]
                waited = np.cumsum(np.append([0], late[: len(regret)] * expit(log_odds)))
                rings = np.searchsorted(np.maximum.accumulate(log_odds), levels)
                costs.append((waited + np.append(regret, [0]))[rings])
        return np.array(costs)


def _course(model: HMM, inputs: Any) -> Sequences | None:
    """The one sequence whose inputs the simulations take, in order of time, if they need any."""
    if model.emission.num_lags() or (model.input_designs() and model.can_end):
        raise TypeError(
            "An Alarm cannot simulate a model that reads earlier readings, or one that reads "
            "inputs and has final. Use a Filter, or decide with ChangeTime."
        )
    if model.input_designs() and inputs is None:
        raise TypeError(
            "An Alarm simulates the readings, so for a model that reads inputs give inputs=, with "
            "those of one typical sequence. Or use a Filter, or decide with ChangeTime."
        )
    if inputs is None:
        return None
    if not model.input_designs():
        raise ValueError("This model reads no inputs, so it would ignore these. Leave them out.")
    course = model.simulate(inputs=inputs)
    if len(course) != 1:
        raise ValueError(f"inputs must be those of one sequence, got {len(course)}.")
    return course._with(_listed=None)
