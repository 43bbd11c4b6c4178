"""`dynamics`: what a model's chain implies, under the user's names."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.sparse import csr_array

from seqppl.checks.implied import _horizons, _laws, _limits
from seqppl.checks.implied._edges import Edges, chain_readers, edges_of, state_names
from seqppl.checks.implied._hazards import hazard_places
from seqppl.checks.implied._process import Process
from seqppl.checks.implied._quantity import Band, Quantity
from seqppl.checks.implied._starts import Starts, chosen_starts, marked_states, names_index
from seqppl.checks.implied._times import as_labels, checked_times, even_times, time_name
from seqppl.checks.implied._uncertainty import Uncertain, Uncertainty
from seqppl.checks.implied._variables import Variables
from seqppl.models._fitted import Fitted
from seqppl.runtime._arguments import counted, listing, within_memory
from seqppl.runtime._progress import tracked

_POINTS = 101
_MOST_SHOWN = 12


def dynamics(
    source: Any,
    inputs: Mapping[Hashable, Any] | None = None,
    *,
    level: float | None = None,
    errors: Any = "auto",
    draws: int | None = 200,
    data: Any = None,
) -> "Dynamics":
    """What the chain of a model or a fit implies: where it goes, how soon, and for how long.

    The inputs of the transitions and the start are held at the values in `inputs`, or else at
    their means. A formula's terms follow their variables, and so does a column that the data shows
    to be a function of those in `inputs`.

    A fit has intervals at `level`, from so many `draws`: by default 95% for a point fit, from its
    `errors` as in `Fit.intervals`, and 90% around a Bayesian fit's means. `errors=None` leaves them
    out. A point fit that was saved without its `data` needs it again for them.

    >>> import seqppl as sp
    >>> moves = [[0.8, 0.15, 0.05], [0, 1, 0], [0, 0, 1]]
    >>> loan = sp.HMM(["open", "repaid", "lost"], sp.emissions.Observed(), initial=[1, 0, 0],
    ...               transition=moves)
    >>> sp.dynamics(loan).absorption("open").to_frame().round(3).to_dict("records")
    [{'repaid': 0.75, 'lost': 0.25}]
    """
    return Dynamics(Uncertainty(source, errors, level, data, "dynamics", draws), inputs)


class Dynamics:
    """What `dynamics` returns. Each method gives a `checks.Quantity`, a table that can draw itself.

    Time is in steps or, in continuous time, in the rates' unit. A chain with `final` has a further
    absorbing state, "(ended)".

    `start` is a state, a list of states, a dict of their probabilities, or "initial" for the
    model's own start. By default the table has a row for each state. To start in a state is to
    begin a sojourn in it.
    """

    def __init__(self, uncertainty: Uncertainty, inputs: Mapping[Hashable, Any] | None) -> None:
        self._uncertainty, self._model = uncertainty, uncertainty.found.model
        self._scenario = Variables(chain_readers(self._model), uncertainty.data).scenario(inputs)
        self._known: dict[int, _Chains] = {}
        self._own, self._names = self._chains(uncertainty.found), state_names(self._model)
        self._continuous, self._unit = self._own.processes[0].continuous, time_name(self._model)

    @property
    def states(self) -> list[Hashable]:
        return list(self._names)

    def probabilities(self, horizon: Any = None, start: Any = None) -> Quantity:
        """The probability of each state after `horizon`: one time, or a list of them.

        By default they are evenly spaced, over the time in which the chain settles.
        """
        starts, single = chosen_starts(start, self._names), np.ndim(horizon) == 0
        if horizon is None:
            times, single = self._settling_times(starts), False
        else:
            times = checked_times("horizon", horizon, self._model)
        rows = starts.index if single else self._by_start_and_time(starts, times)
        values = self._each(
            lambda x, own: _horizons.probabilities(x, own, times).reshape(len(rows), -1),
            starts,
            len(times),
        )
        draw = (
            self._drawn("bars", "probability") if single else self._drawn("occupancy", self._unit)
        )
        return Quantity(values, rows, names_index(self._names, "to"), draw)

    def time_to(self, states: Any = None, start: Any = None) -> Quantity:
        """The expected time until one of `states` is first reached; by default, an absorbing one.

        It is 0 from such a state, and infinite if there is any chance of never reaching one.
        """
        starts, targets = chosen_starts(start, self._names), self._targets(states)
        values = self._each(
            lambda x, own: _limits.passage_time(x, own, targets)[:, None], starts, 0
        )
        draw = self._drawn("bars", f"{self._unit} to reach {self._listed(targets)}")
        return Quantity(values, starts.index, pd.Index(["time"]), draw)

    def survival(self, horizon: Any = None, start: Any = None, *, until: Any = None) -> Quantity:
        """The probability of not yet having reached any state in `until`, at each horizon.

        By default those are the absorbing states, and there is a column for each other state.
        """
        targets = self._targets(until)
        others = [name for name, x in zip(self._names, targets, strict=True) if not x]
        starts = chosen_starts(others if start is None and others else start, self._names)
        if horizon is None:
            times = self._settling_times(starts, targets)
        else:
            times = checked_times("horizon", horizon, self._model)
        values = self._each(
            lambda x, own: _horizons.survival(x, own, times, targets).T, starts, len(times)
        )
        index = pd.Index(as_labels(times, self._continuous), name="time")
        label = f"probability of not reaching {self._listed(targets)}"
        return Quantity(values, index, starts.index, self._drawn("survival", self._unit, label))

    def total_stay(self, horizon: Any = None, start: Any = None) -> Quantity:
        """The expected time in each state, over all its sojourns: for ever, or until `horizon`.

        In discrete time the start counts, so a horizon of h covers the steps 0 to h - 1.
        """
        starts = chosen_starts(start, self._names)
        if horizon is None or (isinstance(horizon, float) and horizon == np.inf):
            values = self._each(_limits.total_stay, starts)
        elif np.ndim(horizon):
            raise TypeError(f"total_stay takes one horizon, got {horizon!r:.60}.")
        else:
            times = checked_times("horizon", horizon, self._model)
            values = self._each(lambda x, own: _horizons.stay_until(x, own, times)[:, 0], starts)
        draw = self._drawn("bars", f"{self._unit} in all")
        return Quantity(values, starts.index, names_index(self._names, "state"), draw)

    def mean_stay(self) -> Quantity:
        """The expected length of one sojourn in each state. An absorbing state's is infinite."""
        values = self._all_at_once(_laws.mean_stays, (-1, 1))
        index, draw = (
            names_index(self._names, "state"),
            self._drawn("bars", f"{self._unit} per sojourn"),
        )
        return Quantity(values, index, pd.Index(["mean_stay"]), draw)

    def absorption(self, start: Any = None) -> Quantity:
        """The probability of ending in each absorbing state, or set of states that is never left.

        A set's column has a name such as "{calm, active}".
        """
        starts = chosen_starts(start, self._names)

        def by_set(process: Process, rows: csr_array) -> dict[tuple[int, ...], Any]:
            chances, found = _limits.absorption(process, rows), dict[tuple[int, ...], Any]()
            for states, column in zip(_limits.closed_sets(process), chances.T, strict=True):
                # A class of substates that no start reaches may be of impossible histories.
                if column.any() or len(process.state) == len(self._names):
                    found[states] = found.get(states, 0) + column
            return found

        def table(process: Process, rows: csr_array) -> Float[np.ndarray, "n C"]:
            found = by_set(process, rows)
            return np.transpose([found.get(x, np.zeros(rows.shape[0])) for x in sets])

        sets = sorted(
            {x for process, rows in self._own.some(starts) for x in by_set(process, rows)}
        )
        values = self._each(table, starts)
        names = [
            self._names[x[0]] if len(x) == 1 else f"{{{self._listed(list(x), ', ')}}}" for x in sets
        ]
        draw = self._drawn("bars", "probability of absorption")
        return Quantity(values, starts.index, names_index(names, "into"), draw)

    def long_run(self, start: Any = None) -> Quantity:
        """Each state's expected share of all time, by default from the model's own start.

        With one closed set of states this is the stationary distribution, from any start. With
        several, each has its own, times the probability of ending there.
        """
        starts = chosen_starts(start, self._names) if start is not None else Starts.initial()
        if start is None:
            values = self._all_at_once(_laws.long_run_shares, (1, -1))
        else:
            values = self._each(_limits.long_run_shares, starts)
        draw = self._drawn("bars", "long-run share")
        return Quantity(values, starts.index, names_index(self._names, "state"), draw)

    def hazard_ratios(self) -> Quantity:
        """In continuous time, the factor by which one unit more of an input multiplies each rate.

        There is a row for each possible transition, and a column for each column of the inputs.
        """
        places = hazard_places(self._model)
        rows = [(self._names[i], self._names[j]) for i, j in places.transitions]
        values = self._uncertainty.of(lambda x: np.array([places.ratios(y) for y in x.each()]))
        index = pd.MultiIndex.from_tuples(rows, names=["from", "to"])
        return Quantity(values, index, names_index(places.inputs, "input"), self._drawn("ratios"))

    def plot(self, ax: Any = None) -> Any:
        """Draw the probability of each state over time, from the model's own start."""
        return self.probabilities(start=Starts.initial()).plot(ax)

    def __repr__(self) -> str:
        facts = [counted(len(self._model.state_names), "state")]
        facts.append("continuous time" * self._continuous or "discrete time")
        facts += [f"in {self._unit}"] * (self._unit not in ("steps", "time"))
        facts += filter(None, [self._scenario.held_in_words()])
        facts += [f"means of {len(self._own.processes):,} draws"] * self._uncertainty.is_posterior
        lines = [f"Dynamics({', '.join(facts)})"]
        if len(self._names) <= _MOST_SHOWN:
            table = self.mean_stay().to_frame().assign(long_run=self.long_run().to_frame().iloc[0])
            if self._absorbing.any():
                table["time_to_absorption"] = self.time_to().to_frame()["time"].to_numpy()
            lines.append(table.to_string(float_format="{:.5g}".format))
        methods = "probabilities, time_to, survival, total_stay, mean_stay, absorption, long_run"
        methods += ", hazard_ratios" * bool(self._continuous and self._scenario.held)
        return "\n".join([*lines, f"Ask for {methods} or plot."])

    def _chains(self, found: Fitted) -> "_Chains":
        """Of the estimates or of their ensemble, which both live as long as this does."""
        if id(found) not in self._known:
            edges = edges_of(found, self._scenario.settings(), self._uncertainty.data)
            self._known[id(found)] = _Chains(edges, found.progress)
        return self._known[id(found)]

    @cached_property
    def _absorbing(self) -> Bool[np.ndarray, " K"]:
        return np.all([_limits.absorbing_states(x) for x in self._own.processes], 0)

    def _each(
        self, function: Callable[[Process, csr_array], np.ndarray], starts: Starts, times: int = 1
    ) -> Uncertain:
        """`function` under each draw. For every start, it gives so many `times` of each state."""

        def under_each(found: Fitted) -> Float[np.ndarray, "D *shape"]:
            count, chains = len(starts.index), self._chains(found)
            entries = 4 * found.count * count * times * len(self._names)
            within_memory(f"A table for {counted(count, 'starting state')}", entries)
            pairs = tracked(chains.with_sojourns, "Deriving", found.progress)
            return np.array([function(x, starts.rows(x, sojourns)) for x, sojourns in pairs])

        return self._uncertainty.of(under_each)

    def _all_at_once(
        self, function: Callable[[Edges, bool], np.ndarray], shape: tuple[int, int]
    ) -> Uncertain:
        """`function` takes all the draws together. Each draw's result is a table of `shape`."""

        def under_all(found: Fitted) -> Float[np.ndarray, "D rows columns"]:
            values = function(self._chains(found).edges, found.progress)
            return values.reshape(len(values), *shape)

        return self._uncertainty.of(under_all)

    def _targets(self, states: Any) -> Bool[np.ndarray, " K"]:
        if states is not None:
            return marked_states(states, self._names)
        if not self._absorbing.any():
            raise ValueError(
                f"No state is absorbing, so say which to reach. They are {listing(self._names)}. "
                "If the labels never leave one of them, give the fit and not fit.model."
            )
        return self._absorbing

    def _settling_times(self, starts: Starts, targets: Any = None) -> Float[np.ndarray, " H"]:
        """Up to the median of a few draws' times."""
        each = [_horizons.settling_time(*x, targets) for x in self._own.some(starts)]
        return even_times(np.median(each), _POINTS, self._continuous)

    def _by_start_and_time(self, starts: Starts, times: np.ndarray) -> pd.MultiIndex:
        labels = np.tile(as_labels(times, self._continuous), len(starts.index))
        levels = [starts.index.repeat(len(times)), labels]
        return pd.MultiIndex.from_arrays(levels, names=["from", "time"])

    def _listed(self, states: Any, between: str = " or ") -> str:
        names = [str(self._names[k]) for k in np.arange(len(self._names))[states]]
        return between.join(names[:_MOST_SHOWN] + ["..."] * (len(names) > _MOST_SHOWN))

    def _drawn(self, picture: str, *labels: str) -> Callable[[Any, pd.DataFrame, Band], Any]:
        def draw(ax: Any, frame: pd.DataFrame, band: Band) -> Any:
            from seqppl.drawing import _implied

            return getattr(_implied, picture)(ax, frame, band, self._names, *labels)

        return draw


@dataclass(frozen=True)
class _Chains:
    """The process under each of some draws."""

    edges: Edges
    progress: bool

    @cached_property
    def processes(self) -> list[Process]:
        return self.edges.processes()

    @cached_property
    def with_sojourns(self) -> list[tuple[Process, csr_array]]:
        """Each with the substates in which its sojourns begin."""
        each = tracked(self.processes, "Reading the draws", self.progress)
        return [(x, _limits.sojourn_starts(x)) for x in each]

    def some(self, starts: Starts) -> list[tuple[Process, csr_array]]:
        """A few, each with the `starts` over its substates."""
        pairs = self.with_sojourns[:: -(-len(self.processes) // 9)]
        return [(x, starts.rows(x, sojourns)) for x, sojourns in pairs]
