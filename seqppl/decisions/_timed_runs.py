"""An alarm's level and cost from runs that are simulated in continuous time."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code
from seqppl.decisions._change_time import ChangeTime
from seqppl.decisions._runs import Runs, cheapest_level
from seqppl.models._simulation import given_times
from seqppl.models._stream import Stream
from seqppl.posterior._mixture import ChainMixture
from seqppl.runtime._arguments import generator

_MOST_ROWS = 2**18  # Of all the runs, times the draws under which each is filtered.


class TimedRuns:
    """Runs that are read at the `times`. The arguments are an `Alarm`'s, and each call draws anew.

    A run is priced by its posterior, which has the realised cost's mean and less noise.
    """

    def __init__(
        self, stream: Stream, loss: ChangeTime, times: Any, inputs: Any, seed: int, progress: bool
    ) -> None:
        model = stream.generator.model
        if times is None or (inputs is None) == bool(model.input_designs()):
            needed = "times= and inputs=" if model.input_designs() else "times=, and no inputs"
            raise TypeError(
                f"An Alarm simulates the readings, so for this model give {needed}, as one typical "
                "sequence would have them. Or give labelled runs=, or only a level=."
            )
        if not (loss._early.constant and loss._late.constant) and model.has_exact_times:
            raise ValueError("Exact times add rows to a run, so early and late must be numbers.")
        self._course = given_times(None, None, inputs, times)
        if len(self._course) != 1 or self._course.layout.size < 2:
            raise ValueError("times must be those of one sequence, with at least two readings.")
        self._stream, self._loss, self._progress = stream, loss, progress
        self._rng, self.horizon = generator(seed), self._course.layout.size

    def cheapest_level(self) -> float:
        return cheapest_level(self._runs())

    def mean_and_error(self, level: float) -> tuple[float, float]:
        runs = self._runs()
        return runs.mean_and_error(runs.costs(level))

    def _runs(self) -> Runs:
        chains = replace(self._stream.chains(self._simulated()), progress=self._progress)
        state = state_code(self._loss._state, self._stream.state_names)
        return Runs.expected(ChainMixture(chains, True), state, self._loss)

    def _simulated(self) -> Sequences:
        source = self._stream.generator
        runs = np.clip(_MOST_ROWS // (self.horizon * source.count), 256, 4000)
        course = self._course._only(np.zeros(-(-runs // source.count), int))
        drawn = [
            model.simulate(times=course, seed=int(self._rng.integers(2**31)))
            for model in source.each()
        ]
        if len(drawn) == 1:
            return drawn[0]._with(_labels=None)
        inputs = None if course._inputs is None else [x for one in drawn for x in one.inputs]
        data = Sequences([x for one in drawn for x in one.observations], inputs)
        times = pd.concat([one._times for one in drawn], ignore_index=True)
        return data._with(_times=times, _channels=drawn[0]._channels)
