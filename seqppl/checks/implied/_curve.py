"""`Curve`: some quantities at each value of one input, as a tidy table and as a picture."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from seqppl.checks.implied._quantity import Annotated
from seqppl.checks.implied._uncertainty import Uncertain, Uncertainty
from seqppl.checks.implied._variables import Reader, Variables
from seqppl.runtime._arguments import listing


class Curve(Annotated):
    """A `Report` with a row for each value of an input and each quantity, and a fit's intervals.

    `held` has the value of each input that stayed still, and `followers` lists the columns that
    moved along, because the data shows them to be functions of the others.
    """

    held: dict[Hashable, Any]
    followers: list[Hashable]


class Along:
    """The points of a curve against the input `name`. With `cyclic`, they are a cycle's steps."""

    def __init__(
        self,
        uncertainty: Uncertainty,
        readers: Sequence[Reader],
        name: Hashable,
        inputs: Any,
        values: Any,
        cyclic: bool = False,
    ) -> None:
        if uncertainty.data is None:
            raise TypeError("A curve needs data, whose inputs give it its range.")
        self.uncertainty, self._name = uncertainty, name
        self.variables = Variables(readers, uncertainty.data)
        self.grid = self.variables.grid(
            name, self._cycle() if cyclic and values is None else values
        )
        self.scenario = self.variables.scenario(inputs, name, self.grid)

    def curve(
        self, quantity: Uncertain, keys: pd.MultiIndex, measure: str, picture: str, label: str = ""
    ) -> Curve:
        """`quantity` has a first axis along the grid, and then an entry for each of `keys`."""
        grid, name, scenario = self.grid, self._name, self.scenario
        frame = keys.to_frame(index=False).iloc[np.tile(np.arange(len(keys)), len(grid))]
        frame = frame.reset_index(drop=True).assign(**quantity.columns(measure))
        frame.insert(0, name, grid.repeat(len(keys)), allow_duplicates=True)
        shape, band = (len(grid), len(keys)), quantity.band
        held, states = scenario.held_in_words(), self.uncertainty.found.model.state_names
        is_factor = self.variables.is_factor(name)

        def draw(ax: Any) -> Any:
            from seqppl.drawing import _effects

            bands = None if band is None else band.reshape(2, *shape)
            lines = _effects.Lines(name, grid, is_factor, quantity.estimate.reshape(shape), bands)
            return getattr(_effects, picture)(ax, lines, list(keys), states, label or measure, held)

        report = Curve(frame, draw)
        report.held = scenario.held
        report.followers = [x for x in scenario.followers if x not in scenario.held]
        return report.with_remarks(
            f"Moving with {name!r}: {listing(report.followers)}." * bool(report.followers),
            f"Held: {held}." * bool(held),
            self.uncertainty.lacking,
        )

    def _cycle(self) -> np.ndarray:
        """The input's values in the order in which the data steps through them."""
        data, name = self.uncertainty.data, self._name
        assert data is not None
        known = self.variables.known_rows([name])
        codes, found = pd.factorize(self.variables.column(name), sort=True)
        steps = np.flatnonzero((data.layout.step[1:] > 0) & known[1:] & known[:-1])
        pairs = pd.DataFrame({"before": codes[steps], "after": codes[steps + 1]}).value_counts()
        usual = pairs[~pairs.index.get_level_values(0).duplicated()]
        following, order = dict(usual.index.tolist()), [0]
        while len(order) <= len(found) and following.get(order[-1], 0):
            order.append(following[order[-1]])
        # If each sequence is one cycle, the step from its end to its start is never seen.
        closes = following.get(order[-1], 0) == 0 and 1 < len(order) == len(found) <= len(steps)
        if not closes or usual.sum() < 0.9 * len(steps):
            raise ValueError(
                f"The data does not step through the values of {name!r} in one cycle. Give its "
                "value at each step of a cycle, in order, as values=."
            )
        return np.asarray(found)[order]
