"""`Alarm`: the change-time loss, decided as the readings arrive."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy.special import expit, logit

from seqppl.data._values import state_code
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._conformal import allowed_errors, checked_share
from seqppl.decisions._decision import Decision, TimeDecision
from seqppl.decisions._runs import Runs, cheapest_level, cross_validated_costs, promised_level
from seqppl.decisions._simulated_runs import SimulatedRuns
from seqppl.decisions._timed_runs import TimedRuns
from seqppl.decisions._waiting import expected_waiting, require_rates
from seqppl.decisions._watch import Belief, log_odds, log_odds_of, watch_step
from seqppl.models._inference import require_time
from seqppl.models._provenance import warn_unless_held_out, warn_unless_likelihood
from seqppl.models._stream import open_stream
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import non_negative, whole_number


class Alarm:
    """Rings once P(the change has come | readings so far) reaches `level`.

    `source` is a model or a fit, and `loss` a `ChangeTime`. A Bayesian fit takes part with `draws`
    of its draws, which the readings reweigh. `expected_cost` is for one run, and comes with its
    `standard_error`. Give `level` to price your own.

    With `runs`, which are labelled `Sequences`, the level is the one that would have cost least on
    them, and its expected cost is cross-validated. That holds even where the model is wrong.
    With `false_alarms=0.05` too, it is the cheapest that rings early in at most 1 of 20 new runs.

    Without them, the level is the one of least mean cost on sequences of `horizon` steps drawn from
    the model, and fresh ones price it. By default the horizon is long enough for 99% of sequences
    to change, up to 20,000 steps. A model that reads inputs is simulated on `inputs`: those of one
    sequence, such as a frame, like the ones to come. Their length is then the default horizon. If
    such a model is given only a `level`, nothing prices it, and `expected_cost` is None.

    For a model in continuous time the costs are per unit of time, and a visit to the state between
    readings counts. It is simulated on `times`, those of one sequence's readings, in place of a
    horizon. `update` then takes each reading's `time`, and `time` says when the alarm rang.

    >>> import seqppl as sp
    >>> model = sp.HMM(["ok", "failed"], sp.emissions.Gaussian([0, 2], 1), initial=[1, 0],
    ...                transition=[[0.98, 0.02], [0, 1]])
    >>> alarm = Alarm(model, sp.losses.ChangeTime("failed", early=1, late=5))
    >>> [alarm.update(reading) for reading in (0.1, -0.4, 2.2, 2.9, 2.0)], alarm.step
    ([False, False, False, True, True], 3)
    """

    def __init__(
        self,
        source: Any,
        loss: ChangeTime,
        *,
        runs: Any = None,
        false_alarms: float | None = None,
        horizon: int | None = None,
        level: float | None = None,
        draws: int = 32,
        inputs: Any = None,
        times: Any = None,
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
        self._stream = stream = open_stream(source, whole_number("draws", draws))
        self._loss, self._state = loss, state_code(loss._state, stream.state_names)
        self._progress = progress
        if level is not None and non_negative("level", level) > 1:
            raise ValueError(f"level is a probability, got {level}.")
        given = None if level is None else float(logit(level))
        if false_alarms is not None:
            false_alarms = checked_share("false_alarms", false_alarms)
            if runs is None or level is not None:
                raise TypeError("false_alarms sets the level from runs. Give runs=, and no level.")
        self.horizon: int | None = None
        self.expected_cost: float | None = None
        self.standard_error: float | None = None
        model, simulates = (
            stream.generator.model,
            any(x is not None for x in (horizon, inputs, times)),
        )
        if model.reads_time:
            require_rates(model)
            if horizon is not None:
                raise TypeError(
                    "horizon counts steps. For a model in continuous time, give times=."
                )
        elif times is not None:
            require_time(model, "times")
        if runs is not None:
            if simulates:
                raise TypeError(
                    "times, horizon and inputs are for simulation, which runs replaces."
                )
            chains = self._chains(runs)
            if false_alarms is not None:
                warn_unless_held_out(source, chains.data)
            self._set_from_runs(Runs.of(chains, stream.state_names, loss), given, false_alarms)
        elif given is not None and not simulates and (model.input_designs() or model.reads_time):
            self._log_odds, self._method = given, "given"
        else:
            warn_unless_likelihood(source, "Give the alarm labelled runs= instead.")
            kind, extent = (TimedRuns, times) if model.reads_time else (SimulatedRuns, horizon)
            self._set_by_simulation(kind(stream, loss, extent, inputs, seed, progress), given)
        self.reset()

    @property
    def level(self) -> float:
        return float(expit(self._log_odds))

    def reset(self) -> None:
        """Start a new sequence. `step` and `time` are where the alarm rang, if it has."""
        self.time: Any = None
        self.step: int | None = None
        self.probability = 0.0
        self._belief: Belief | None = None
        self._stream = self._stream.restarted()

    def update(self, reading: Any, inputs: Any = None, *, time: Any = None) -> bool:
        """Take the next reading, and say whether the alarm has rung, now or before.

        A reading is one value, or one per channel: in order, or by name. NaN or None is missing.
        `inputs` are this step's. A dict or a frame's row may hold both. A model in continuous
        time needs the reading's `time`, unless the row's name is its date.
        """
        step, stream = self._stream.read(reading, inputs, time)
        substates = len(step.node) // len(stream.state_names)
        inside = np.arange(len(step.node)) // substates == self._state
        self._belief, self._stream = watch_step(self._belief, step, inside), stream
        odds = log_odds_of(self._belief)
        if self.step is None and odds >= self._log_odds:
            self.step, self.time = step.number, step.time
        self.probability = float(expit(odds))
        return self.step is not None

    def run(self, data: Any) -> Decision:
        """Where `update` would ring in each sequence, and the expected cost in hindsight."""
        chains = self._chains(data)
        layout, posterior = chains.layout, Posterior(chains, self._stream.state_names, True)
        rings = layout.split(log_odds(chains, self._state) >= self._log_odds)
        steps = np.array([np.append(part, True).argmax() for part in rings], int)
        if posterior._is_timed:
            waiting = expected_waiting(posterior._mixture, self._state)
            early, late = self._loss._by_gap(layout, waiting)
        else:
            first, never = posterior._mixture.average(_queries.first_visit, self._state).T
            early = self._loss._early.rows(layout.lengths) * never
            late = self._loss._late.rows(layout.lengths) * layout.running(first)
        costs = layout.totals(np.where(layout.step < steps[layout.sequence], late, early))
        return TimeDecision(posterior, costs, False, steps)

    def __repr__(self) -> str:
        level = f"{self.level:.4g}"
        if level in ("0", "1") and np.isfinite(self._log_odds):
            level += f" (log odds {self._log_odds:.4g})"
        if self.expected_cost is None:
            return f"Alarm(level {level}, {self._method})"
        cost = f"{self.expected_cost:.4g} ± {self.standard_error:.2g}"
        return f"Alarm(level {level}, {self._method}; expected cost {cost})"

    def _chains(self, data: Any) -> PackedChains:
        return replace(self._stream.chains(data), progress=self._progress)

    def _set_from_runs(self, runs: Runs, given: float | None, false_alarms: float | None) -> None:
        described = f"{runs.count:,} labelled runs"
        if given is not None:
            self._log_odds, self._method = given, f"given, and priced on {described}"
            costs = runs.costs(given)
        elif false_alarms is not None:
            allowed = allowed_errors(np.ones(runs.count, int), false_alarms, "runs")
            choose = partial(promised_level, allowed=allowed)
            self._log_odds, costs = choose(runs), cross_validated_costs(runs, choose)
            promise = f"a false alarm in at most {100 * false_alarms:.4g}% of runs"
            self._method = f"for {promise}, from {described}"
        elif (runs.changes == runs.layout.lengths)[runs.weights > 0].all():
            raise ValueError(
                f"No run is labelled {self._loss._state!r} anywhere, so the cheapest alarm on "
                "them would never ring. Add runs that change, or give a level."
            )
        else:
            self._log_odds, self._method = cheapest_level(runs), f"the cheapest on {described}"
            costs = cross_validated_costs(runs, cheapest_level)
        self.expected_cost, self.standard_error = runs.mean_and_error(costs)

    def _set_by_simulation(self, runs: SimulatedRuns | TimedRuns, given: float | None) -> None:
        self.horizon, described = runs.horizon, f"by simulation of {runs.horizon:,} steps"
        if given is not None:
            self._log_odds, self._method = given, f"given, and priced {described}"
        else:
            self._log_odds, self._method = runs.cheapest_level(), described
        self.expected_cost, self.standard_error = runs.mean_and_error(self._log_odds)
