"""All of a tagger but its values: its states, its options, and which weights it has."""

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool
from scipy.sparse import csr_array

from seqppl.data._choice import design_of
from seqppl.data._design import Design
from seqppl.data._inputs import Inputs
from seqppl.data._packing import Layout
from seqppl.data._sequences import Sequences
from seqppl.data._tags import SCHEMES, Tags
from seqppl.data.formulas._parsing import is_formula, penalised_calls
from seqppl.models.tagging._centring import INTERCEPT_PATHS, Centrings, Coordinates
from seqppl.models.tagging._gauge import CHAIN_PATHS, Allowed, gauge_of
from seqppl.models.tagging._linear import Linear
from seqppl.parameters._given import require_order
from seqppl.parameters._network import Network
from seqppl.runtime._arguments import listing
from seqppl.transitions import _probabilities


@dataclass(frozen=True, eq=False)
class Options:
    """The constructor's arguments, checked. A fit adds the columns of `scorer_inputs`.

    `formula` stands in for all the features, and `transition_formula` for those of the transitions.
    """

    states_from_labels: bool
    allowed: str | Bool[np.ndarray, "K K"] | None
    all_weights: bool
    min_count: int
    transition_inputs: bool | frozenset | Callable[[Any], bool]
    scorer_inputs: tuple[Hashable, ...] | None = None
    min_total: float | None = None
    formula: Design | None = None
    transition_formula: Design | None = None

    def resolved(self, data: Sequences) -> "Options":
        """With the knots and levels that its formulas take from `data`."""
        formula, other = (x and x.resolved(data) for x in (self.formula, self.transition_formula))
        return replace(self, formula=formula, transition_formula=other)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Options) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash((self.all_weights, self.min_count, self.scorer_inputs))

    def _key(self) -> list[Any]:
        return [x.tolist() if isinstance(x, np.ndarray) else x for x in vars(self).values()]


class Structure(NamedTuple):
    """`nodes` lists the entries of `weight`, and `edges` those of `transition_weight`."""

    states: tuple[Hashable, ...]
    nodes: Linear
    edges: Linear
    network: Network | None
    options: Options

    @property
    def linears(self) -> tuple[Linear, Linear]:
        return self.nodes, self.edges

    def allowed(self) -> Allowed:
        given = self.options.allowed
        if isinstance(given, str):
            return Tags(self.states, given).limits(given)
        anywhere = np.ones(len(self.states), bool)
        return anywhere, np.outer(anywhere, anywhere) if given is None else given, anywhere

    def forbidden(self, path: str) -> Bool[np.ndarray, "..."]:
        """The entries of "initial", "transition" or "final" that `allowed` rules out."""
        return ~self.allowed()[CHAIN_PATHS.index(path)]

    def linear_inputs(self, data: Sequences) -> tuple[Inputs, Inputs]:
        """The inputs that score the states, and those that score the transitions.

        A scorer takes the dense inputs away from the first.
        """
        nodes = inputs = _features(data, self.options.formula)
        if self.network is not None:
            nodes = inputs.only(np.arange(inputs.width, len(inputs.names)))
        if self.options.transition_formula is not None:
            return nodes, _features(data, self.options.transition_formula)
        if self.options.transition_inputs is True:
            return nodes, inputs
        return nodes, inputs.only(self.transition_columns(inputs.names))

    def known_inputs(self, data: Any) -> Sequences | None:
        """Plain lists of features, read straight into the vocabulary. None for any other data."""
        if self.network is not None or self.options.transition_inputs or self.options.formula:
            return None
        if type(data) is not list or set(map(type, data)) != {list}:
            return None
        if (inputs := self.nodes.vocabulary.known_features([*chain.from_iterable(data)])) is None:
            return None
        layout = Layout(np.fromiter(map(len, data), int, len(data)))
        return Sequences(inputs=[[]])._with(layout=layout, _inputs=inputs)

    def transition_columns(self, names: tuple[Hashable, ...]) -> np.ndarray:
        """The positions of the `names` that `transition_inputs` picks."""
        chosen = self.options.transition_inputs
        if isinstance(chosen, bool):
            return np.arange(len(names) * chosen)
        return np.flatnonzero(list(map(chosen if callable(chosen) else chosen.__contains__, names)))

    def coordinates(self, centrings: Centrings) -> Coordinates:
        allowed, shifts = self.allowed(), {}
        for (path, holders), centring, linear in zip(
            INTERCEPT_PATHS.items(), centrings, self.linears, strict=True
        ):
            if centring.features:
                masks = {name: allowed[CHAIN_PATHS.index(name)] for name in holders}
                shifts[path] = centring.intercept_shift(linear.cells, masks)
        gauge = centrings[0].gauge or centrings[1].gauge
        return Coordinates(shifts, None if gauge is None else gauge_of(allowed, *gauge))


def _features(data: Sequences, formula: Design | None) -> Inputs:
    """The data's own, or else the formula's columns."""
    given = data._features()
    if formula is None or not data.layout.size:
        return given
    columns = formula.matrix(data)
    return Inputs(formula.resolved(data).names or (), columns, csr_array((len(columns), 0)))


def checked_formula(argument: str, formula: Any) -> Design | None:
    if formula is None:
        return None
    if not is_formula(formula) or not (design := design_of(argument, formula)).chosen:
        raise ValueError(
            f"A tagger's {argument} must be a formula that names a column, got {formula!r:.60}. "
            "Without one, it reads all the inputs."
        )
    for call in penalised_calls(formula):
        raise ValueError(
            f"A tagger cannot choose a penalty for {call}. Use cr, cc or C, and give the fit l2."
        )
    return design


def checked_allowed(allowed: Any, states: tuple[Hashable, ...]) -> Any:
    if isinstance(allowed, str):
        Tags(states, allowed)
        return allowed
    if allowed is not None and not states:
        raise ValueError(f"allowed needs the states, unless it is one of {listing(SCHEMES)}.")
    require_order("allowed", allowed, states)
    return _probabilities.checked_allowed(allowed, len(states), True)


def checked_transition_inputs(chosen: Any) -> Any:
    if is_formula(chosen):
        return True
    if isinstance(chosen, bool) or callable(chosen):
        return chosen
    several = isinstance(chosen, Iterable) and not isinstance(chosen, str)
    return frozenset(chosen if several else [] if chosen is None else [chosen])
