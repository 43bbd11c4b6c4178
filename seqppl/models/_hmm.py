"""The hidden Markov model: an initial distribution, transitions and an emission, put together."""

from collections.abc import Callable, Mapping
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpyro.distributions import constraints
from scipy.sparse import issparse

from seqppl.data._sequences import Sequences
from seqppl.emissions._emission import Emission
from seqppl.emissions._encoding import require_fittable
from seqppl.models import _simulation
from seqppl.models._hmm_chain import HMMChain
from seqppl.models._hmm_start import at_origins_for_fit, hmm_start, sized_transitions
from seqppl.models._states import (
    Order,
    checked_states,
    named_by_labels,
    named_by_observations,
    renamed,
)
from seqppl.parameters._declaration import Parameter, Values
from seqppl.parameters._given import require_ties, shown
from seqppl.parameters._origins import Held
from seqppl.parameters._overrides import is_ours
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, listing
from seqppl.transitions import Initial, Matrix
from seqppl.transitions._assembly import chosen_parts, initial_probs
from seqppl.transitions._successors import Successors

_INITIAL_PATHS = {"probs": "initial", "weight": "initial_weight"}
_SHORT_PATHS = {"probs": "transition", "weight": "transition_weight", "network.weights": "network"}


class HMM(HMMChain):
    """A hidden Markov model. `states` is a count or a list of names.

    `initial[K]` is the distribution at the first observation, or "stationary" to tie it to
    `transition[K, K]`. `final[K]` holds the probabilities of ending, so that each row of
    `transition` and its `final` sum to 1; `final=True` leaves them to the fit. `allowed[K, K]` is
    False for a forbidden transition; "left_to_right" starts in the first state and allows only
    staying or going to the next. `sticky` is a prior that adds so many steps of staying in each
    state. A parameter left out gets a starting value from the data; one given is the starting
    value, and a probability given as 0 stays 0.

    With `order=2` or more, a state depends on so many before it, as `transitions.HigherOrder`
    describes.

    The chain skips what is impossible. With a `scipy.sparse` matrix for `transition` or `allowed`,
    the parameter does too: it is then `[K, W]`, with a column for each of a state's `successors`.

    `transition` may instead be a part from `transitions`, with paths such as "transition.weight",
    and `initial` may be an `Initial`. `transitions` and `initial_part` always hold the parts.

    >>> from seqppl.emissions import Poisson
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = HMM(["calm", "active"], Poisson([2, 10]), initial="stationary", transition=sticky)
    >>> model.infer([[1, 3, 12, 9]]).best_path()[0].tolist()
    ['calm', 'calm', 'active', 'active']
    """

    _short_paths: ClassVar[bool] = False
    """Whether the transitions' paths are the model's own even where they are not a `Matrix`."""

    def __init__(
        self,
        states: Any,
        emission: Emission,
        *,
        initial: Any = None,
        transition: Any = None,
        final: Any = None,
        allowed: Any = None,
        sticky: float = 0,
        order: int = 1,
    ) -> None:
        self.state_names = checked_states(states, dense=False)
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(), got {emission!r}.")
        self.emission = emission.with_shapes(len(self.state_names)).with_state_names(
            self.state_names
        )
        require_ties(self.emission)
        self.initial_part, self.transitions = chosen_parts(
            self.state_names, initial, transition, final, allowed, sticky, order
        )
        self.histories()  # Refuses too many.

    @property
    def initial(self) -> Any:
        """The distribution at the first observation, also where it is the stationary one."""
        return initial_probs(self.initial_part, self.transitions)

    @property
    def initial_weight(self) -> Any:
        """`[K, inputs]`, or None if no input drives the start."""
        return self.initial_part.weight

    @property
    def transition(self) -> Any:
        """The transition matrix, which may be sparse, or the part that was given in its place."""
        return self.transitions.probs_by_state() if self._has_short_paths() else self.transitions  # type: ignore[attr-defined]

    @property
    def successors(self) -> Int[np.ndarray, "K W"] | None:
        """For compact transitions, the state that each column of a row stands for, or -1."""
        part = self.transitions.between_visits()
        return part.successor_table() if part.is_compact else None

    @property
    def final(self) -> Any:
        """The probability of ending after each state, or None."""
        return getattr(self.transitions, "final", None) if self.can_end else None

    @property
    def allowed(self) -> Any:
        """False for each transition that was forbidden, or None. It may be sparse."""
        part = self.transitions.between_visits()
        return part.allowed_matrix() if isinstance(part, Matrix) else None

    @property
    def can_end(self) -> bool:
        """Whether sequences end by chance, so that their lengths are evidence."""
        return self.transitions.can_end

    def simulate(
        self,
        length: Any = None,
        sequences: int | None = None,
        *,
        inputs: Any = None,
        times: Any = None,
        seed: int = 0,
    ) -> Sequences:
        """Draw sequences, with their states as labels. `length` is one number, or one for each.

        A model that reads inputs takes `inputs` instead: `Sequences`, a frame, or a list with an
        entry per sequence. A model with `final` draws the lengths too or, given them, conditions
        on them. A model that reads time takes `times`: those of one sequence, a list of them, or
        `Sequences`. A transition that is timed exactly gets a row at its time.
        """
        return _simulation.simulate(self, length, sequences, inputs, times, seed)

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        if isinstance(values, Mapping) and (table := self.successors) is not None:
            rows = Successors(table).rows_of
            values = {path: rows(path, x) if issparse(x) else x for path, x in values.items()}
        return super().with_parameters(values)

    def __repr__(self) -> str:
        name = type(self).__name__
        parts = [f"[{listing(self.state_names)}]", repr(self.emission), *shown(self._arguments())]
        if len(line := ", ".join(parts)) < 90:
            return f"{name}({line})"
        return f"{name}(\n    " + ",\n    ".join(parts) + ",\n)"

    def _arguments(self) -> Values:
        """The keywords for a repr."""
        initial = self.initial_part.arguments()
        plain = type(self.initial_part) is Initial and not self.initial_part.reads_inputs
        plain &= not self.initial_part.cycle
        arguments = {"initial": initial["probs"] if plain else self.initial_part}
        if type(self.transitions) is not Matrix:
            return arguments | {"transition": self.transitions}
        return arguments | {
            _SHORT_PATHS.get(k, k): x for k, x in self.transitions.arguments().items()
        }

    def path_of(self, path: str) -> str:
        part, _, own = path.partition(".")
        if part == "initial_part":
            return _INITIAL_PATHS.get(own) or f"initial.{own}"
        if part == "transitions":
            return _SHORT_PATHS.get(own, own) if self._has_short_paths() else f"transition.{own}"
        return path

    def _has_short_paths(self) -> bool:
        return self._short_paths or type(self.transitions) is Matrix

    # What fitters and summaries ask.

    def compacted(self) -> Self:
        """Neither a stationary start nor a subclass's own methods can do without the matrix."""
        if self.initial_part.is_stationary or not is_ours(type(self)):
            return self
        part = self.transitions.compacted()
        return self if part is self.transitions else replace(self, transitions=part)

    def expanded(self, original: Self) -> Self:
        return replace(self, transitions=self.transitions.expanded(original.transitions))  # type: ignore[attr-defined]

    def adapted_to(self, data: Sequences) -> Self:
        matched = named_by_observations(self, data).matched_to(data)
        require_fittable(matched.emission, data)
        return renamed(matched, named_by_labels(matched.state_names, data))

    def sized_for_fit(
        self, pilot: Callable[..., Any], fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        sized = sized_transitions(self, pilot, fixed, priors, HMM)
        return self if sized is self.transitions else replace(self, transitions=sized)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is not None and held is not None:
            return at_origins_for_fit(self, data, held)
        emission = self.emission.with_origins(data)
        return self if emission is self.emission else replace(self, emission=emission)

    def init(self, start: Start) -> Values:
        return hmm_start(self, start, HMM)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if self.node_emission() is None:  # A subclass's own potentials may use any parameter.
            return declared
        for child, potential in zip(self._chain_parts(), ("start", "edge"), strict=True):
            for path in map(child.path, values_of(child.part)):
                declared[path] = declared[path]._replace(potential=potential)  # type: ignore[arg-type]
        for path in declared:
            if path.startswith("emission."):
                declared[path] = declared[path]._replace(potential="node")
        return declared

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        derived = super().derived_parameters()
        if self.initial_part.is_stationary and self.initial is not None:
            derived["initial"] = Parameter(constraints.simplex, ("state",)), self.initial
        return derived

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        if (table := self.successors) is None:
            return self.transitions.summary_tables(self.state_names)
        names = np.fromiter([*self.state_names, ""], object)[table]
        return {"successors": pd.DataFrame(names, pd.Index(self.states, tupleize_cols=False))}

    def permuted_states(self, order: Order) -> Self:
        permuted = super().permuted_states(order)
        return replace(permuted, transitions=permuted.transitions.permuted_states(order))

    def node_emission(self) -> Emission | None:
        return self.emission

    def describe(self) -> str:
        words = [
            type(self).__name__,
            counted(len(self.state_names), "state"),
            self.emission.describe(),
        ]
        if self.transitions.substates > 1 or not self._has_short_paths():
            words.append(self.transitions.describe())
        return ", ".join(words + ["stationary start"] * self.initial_part.is_stationary)
