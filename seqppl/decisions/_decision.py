"""`decide`, and the `Decision` that it returns."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int

from seqppl.data._ids import position_of
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.decisions._inputs import StepCosts
from seqppl.decisions._smoothed import Smoothed
from seqppl.posterior._given_chains import is_chain
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted
from seqppl.runtime._progress import tracked

Constants = Iterator[tuple[str, list[Any]]]
"""Rules that ignore the data: each one's description, and its action for every sequence."""


class Loss(ABC):
    _stepwise = False  # Whether each step's cost depends on no label but its own.
    _train_instead: ClassVar[str] = 'a CostMatrix that comes near it, or for "conditional"'

    @abstractmethod
    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        """The realised cost. `states` is needed where paths hold names and the costs do not."""

    @abstractmethod
    def _decide(self, posterior: Posterior) -> "Decision": ...

    def _realised(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " S"]:
        """What each sequence's action costs, given its true path."""
        if (by_step := self._realised_by_step(posterior, actions, truths)) is not None:
            return posterior.layout.totals(by_step)
        each = tracked(range(len(truths)), "Judging", posterior._mixture.chains.progress)
        states = posterior.state_names
        return np.array([self._for_sequence(i)(actions[i], truths[i], states) for i in each])

    def _realised_by_step(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " N"] | None:
        """Those costs at the steps where they arise, or None if they belong to whole sequences."""
        return None

    def _constants(self, posterior: Posterior, labels: Int[np.ndarray, " N"]) -> Constants:
        """Constant actions, among which is the best on these labels. An unknown one is -1."""
        for state in posterior.state_names:
            yield always(posterior, state)

    def _trusting(self, path: np.ndarray, states: tuple) -> Any:
        """The action of someone who takes `path`, in names, for the truth."""
        return path

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        """The differentiable form that `fit_gradient` minimises, for data in this layout."""
        raise ValueError(
            f"{type(self).__name__} has no smoothed form for fit_gradient. Train for "
            f"{self._train_instead}, and then decide with this loss."
        )

    def _prices_time(self) -> bool:
        """Whether its costs are per unit of time, for a model in continuous time."""
        return False

    def _varies_by_step(self) -> bool:
        return any(isinstance(x, StepCosts) and not x.constant for x in vars(self).values())

    def _for_comparison(self) -> Self:
        """The loss with which to compare many posteriors. It may leave out a long search."""
        return self

    def _for_sequence(self, index: int) -> Self:
        """The loss with only one sequence's costs, if they differ by sequence."""
        single = copy.copy(self)
        vars(single).update(
            {k: x.only(index) for k, x in vars(self).items() if isinstance(x, StepCosts)}
        )
        return single

    def _in_time(self, data: Sequences) -> Self:
        """The loss with its costs by row put in order of time, as the methods above read them."""
        if data._listed is None:
            return self
        ordered = copy.copy(self)
        vars(ordered).update(
            {k: x.in_time(data) for k, x in vars(self).items() if isinstance(x, StepCosts)}
        )
        return ordered


class PathLoss(Loss):
    """A loss whose action is a path, which `only_allowed` keeps to what the model allows."""

    _only_allowed = False  # What a loss that was saved without this choice meant.

    def _freedom(self) -> str:
        """The last argument of a repr."""
        return "" if self._only_allowed else ", only_allowed=False"


def always(posterior: Posterior, action: Hashable) -> tuple[str, list[np.ndarray]]:
    layout = posterior.layout
    return f"always {action!r}", layout.split(name_array([action]).repeat(layout.size))


def decide(posterior: Any, loss: Loss) -> "Decision":
    """For each sequence, the action whose loss has the least expectation under the posterior.

    `posterior` is a `Posterior`, or what `Posterior.from_chains` takes: a `Chain`, a list with one
    for each sequence, or a `LabelPath`. Their states are numbered from 0.

    >>> import seqppl as sp
    >>> model = sp.HMM(["calm", "active"], sp.emissions.Poisson([2, 6]), initial=[0.5, 0.5],
    ...                transition=[[0.9, 0.1], [0.1, 0.9]])
    >>> posterior = model.infer([[1, 2, 3, 7]])
    >>> decide(posterior, sp.losses.Hamming()).actions[0].tolist()
    ['calm', 'calm', 'calm', 'active']
    >>> decide(posterior, sp.losses.CostMatrix([[0, 4], [1, 0]])).actions[0].tolist()
    ['calm', 'calm', 'active', 'active']
    """
    first = posterior[0] if isinstance(posterior, list | tuple) and posterior else posterior
    posterior = Posterior.from_chains(posterior) if is_chain(first) else posterior
    require_posterior(posterior)
    require_loss(loss)
    decision = loss._in_time(posterior._data)._decide(posterior._in_time())
    decision._posterior, decision._loss = posterior, loss
    return decision


def require_loss(loss: Any) -> None:
    if not isinstance(loss, Loss):
        raise TypeError(f"loss must be one from seqppl.losses, such as Hamming(), got {loss!r}.")


def require_posterior(posterior: Any) -> None:
    if not isinstance(posterior, Posterior):
        raise TypeError(
            "Expected a posterior, such as fit.infer(data) or Posterior.from_chains(chains), "
            f"got {type(posterior).__name__}."
        )


class Decision(ABC):
    """`actions` and `expected_cost` have one entry per sequence. Made by `decide`.

    `exact` is false where the action came from a search, and so may not be the very best.
    `standard_error` is that of `expected_cost`: 0 unless it was estimated from samples.
    """

    _loss: Loss | None = None  # An `Alarm`'s decision has none.

    def __init__(self, posterior: Posterior, costs: Float[np.ndarray, " S"], exact: bool) -> None:
        self._posterior = posterior
        self.expected_cost = costs
        self.standard_error = np.zeros(len(costs))
        self.exact = bool(exact)

    @cached_property
    def actions(self) -> list[Any]:
        """One for each sequence, in the order of its rows."""
        return self._actions(self._posterior._data)

    def _actions_in_time(self) -> list[Any]:
        return self._actions(self._posterior._in_time()._data)

    @abstractmethod
    def _actions(self, data: Sequences) -> list[Any]: ...

    @abstractmethod
    def to_frame(self) -> pd.DataFrame:
        """The actions on the data's own ids and times."""

    @abstractmethod
    def _draw(self, axes: np.ndarray, times: np.ndarray, sequence: int) -> None: ...

    def plot(self, sequence: Any = 0, *, id: Any = None) -> np.ndarray:
        """Draw one sequence's data, probabilities and actions, and return the Matplotlib axes.

        `sequence` and `id` pick the sequence, as in `Posterior.plot`.
        """
        from seqppl.drawing import _regimes

        posterior = self._posterior
        rows = posterior._rows_of(sequence := position_of(posterior._data, sequence, id))
        times = posterior._times(rows)
        observed = {  # The steps of a forecast have nothing to draw.
            name: values
            for name, values in posterior._channels(rows).items()
            if not (values.dtype.kind == "f" and np.isnan(values).all())
        }
        axes = _regimes.panels(times, posterior._time_name(), observed, angles=posterior._angles())
        self._draw(axes, times, sequence)
        _regimes.probabilities(
            axes[-2],
            times,
            posterior._mixture.marginals()[rows],
            posterior.states,
            posterior._is_timed,
        )
        axes[0].set_title(f"Expected cost {self.expected_cost[sequence]:.4g}", loc="left")
        posterior._name_sequence(axes[0], sequence)
        return axes

    def __repr__(self) -> str:
        error = np.sqrt((self.standard_error**2).sum())
        cost = f"{self.expected_cost.sum():.4g}" + (f" ± {error:.2g}" if error else "")
        method = "exact" if self.exact else "not exact"
        return f"Decision({counted(len(self.actions), 'sequence')}, expected cost {cost}, {method})"


class StepDecision(Decision):
    """An action at every step. `step_costs` is there if the cost is a sum over steps."""

    def __init__(
        self,
        posterior: Posterior,
        costs: Float[np.ndarray, " S"],
        exact: bool,
        codes: Int[np.ndarray, " N"],
        names: Sequence[Hashable] | None = None,
        step_costs: Float[np.ndarray, " N"] | None = None,
    ) -> None:
        super().__init__(posterior, costs, exact)
        self._codes, self._step_costs = codes, step_costs
        self._names = tuple(names or posterior.state_names)

    def _actions(self, data: Sequences) -> list[np.ndarray]:
        return data._split(name_array(self._names).take(self._codes))

    def to_frame(self) -> pd.DataFrame:
        columns: dict[Hashable, Any] = {"action": name_array(self._names)[self._codes]}
        if self._step_costs is not None:
            columns["expected_cost"] = self._step_costs
        return self._posterior._data._step_frame(columns)

    def _draw(self, axes: np.ndarray, times: np.ndarray, sequence: int) -> None:
        from seqppl.drawing import _regimes

        palette = list(dict.fromkeys(self._posterior.state_names + self._names))
        codes = self._codes[self._posterior._rows_of(sequence)]
        _regimes.actions(axes[-1], times, codes, self._names, list(map(palette.index, self._names)))


class TimeDecision(Decision):
    """One step for each sequence, or its length for "never"."""

    def __init__(
        self,
        posterior: Posterior,
        costs: Float[np.ndarray, " S"],
        exact: bool,
        steps: Int[np.ndarray, " S"],
    ) -> None:
        super().__init__(posterior, costs, exact)
        self._steps = steps.astype(int)

    def _actions(self, data: Sequences) -> list[int]:
        layout, steps = data.layout, self._steps.copy()
        if data._listed is not None:
            called = steps < layout.lengths
            steps[called] = data._in_time(layout.step)[(layout.starts + steps)[called]]
        return steps.tolist()

    @property
    def times(self) -> list[Any]:
        """The time of each sequence's step, or None for never. Without times, it is the step."""
        data, steps = self._posterior._data, self._steps
        called = np.flatnonzero(steps < data.layout.lengths)
        rows = (data.layout.starts + steps)[called]
        found = np.full(len(steps), None)
        found[called] = (steps[called] if data._times is None else data._times.take(rows)).tolist()
        return found.tolist()

    def to_frame(self) -> pd.DataFrame:
        data, steps = self._posterior._data, self._steps
        never = steps == data.layout.lengths
        when: dict[Hashable, Any] = {}
        if data._times is not None:
            times = data._times.convert_dtypes() if data._times.dtype.kind in "iu" else data._times
            when[times.name] = times.reindex(np.where(never, -1, data.layout.starts + steps)).array
        columns: dict[Hashable, Any] = {"action": np.array(self.actions, int), "never": never}
        return data._sequence_frame(when, columns, {"expected_cost": self.expected_cost})

    def _draw(self, axes: np.ndarray, times: np.ndarray, sequence: int) -> None:
        from seqppl.drawing import _regimes

        steps = self._steps[[sequence]]
        _regimes.alarms(list(axes), times, steps[steps < len(times)])


class EventDecision(Decision):
    """Any number of steps for each sequence."""

    def __init__(
        self,
        posterior: Posterior,
        costs: Float[np.ndarray, " S"],
        exact: bool,
        alarms: Bool[np.ndarray, " N"],
    ) -> None:
        super().__init__(posterior, costs, exact)
        self._alarms = alarms

    def _actions(self, data: Sequences) -> list[np.ndarray]:
        return [np.flatnonzero(part) for part in data._split(self._alarms)]

    def to_frame(self) -> pd.DataFrame:
        data = self._posterior._data
        steps = data._step_frame({"action": data._in_time(data.layout.step)})
        return steps[data._as_listed(self._alarms)].reset_index(drop=True)

    def _draw(self, axes: np.ndarray, times: np.ndarray, sequence: int) -> None:
        from seqppl.drawing import _regimes

        _regimes.alarms(list(axes), times, self._actions_in_time()[sequence])
