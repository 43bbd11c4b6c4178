"""What the CRF and the MEMM share: how they are built, grow with the data, and are fitted."""

import dataclasses
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from numpyro.distributions import Distribution, Normal

from seqppl.chain._histories import histories_of
from seqppl.data._labels import label_cells
from seqppl.data._sequences import Sequences
from seqppl.data._values import name_array
from seqppl.data.formulas._parsing import is_formula
from seqppl.models._starting import require_values
from seqppl.models._states import Order, checked_states
from seqppl.models.tagging import _centring_choice as choice
from seqppl.models.tagging import _history
from seqppl.models.tagging._centring import INTERCEPT_PATHS
from seqppl.models.tagging._gauge import CHAIN_PATHS
from seqppl.models.tagging._growth import grown
from seqppl.models.tagging._linear import given_weights, no_weights
from seqppl.models.tagging._scores import TaggerScores
from seqppl.models.tagging._structure import (
    Options,
    checked_allowed,
    checked_formula,
    checked_transition_inputs,
)
from seqppl.parameters._declaration import (
    Parameter,
    Values,
    history_axes,
)
from seqppl.parameters._given import checked, require_order, require_shape
from seqppl.parameters._network import Network, weights_of
from seqppl.parameters._origins import AtCentre, Held
from seqppl.parameters._paths import replace, values_of
from seqppl.parameters._precision import as_working_dtype
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, generator, listing, non_negative, whole_number

_PRIOR_SCALE = 2.5


class Tagger(TaggerScores):
    """The base of `CRF` and `MEMM`, which differ only in how they normalise the scores."""

    def __init__(
        self,
        states: Any = None,
        *,
        order: int = 1,
        allowed: Any = None,
        all_weights: bool = False,
        min_count: int = 1,
        min_total: float = 0,
        inputs: str | None = None,
        transition_inputs: bool | str | list[Hashable] | Callable[[Any], bool] = False,
        scorer: Any = None,
        whole_sequence: bool = False,
        weight: Any = None,
        initial: Any = None,
        transition: Any = None,
        final: Any = None,
        history: Any = None,
    ) -> None:
        given = {"initial": initial, "transition": transition, "final": final}
        if states is None and any(x is not None for x in (weight, history, *given.values())):
            raise ValueError("To give weights, give the states too.")
        if whole_sequence and scorer is None:
            raise ValueError("whole_sequence says how to call the scorer, and there is none.")
        if inputs is not None and scorer is not None:
            raise ValueError("A scorer reads the inputs as they are, so give no formula beside it.")
        moves = transition_inputs if is_formula(transition_inputs) else None
        self.state_names = () if states is None else checked_states(states)
        self._options = Options(
            states is None,
            checked_allowed(allowed, self.state_names),
            bool(all_weights),
            whole_number("min_count", min_count),
            checked_transition_inputs(transition_inputs),
            min_total=non_negative("min_total", min_total) or None,
            formula=checked_formula("inputs", inputs),
            transition_formula=checked_formula("transition_inputs", moves),
        )
        for name, value in given.items():
            require_order(name, value, self.state_names)
            shape = (len(self.state_names),) * (1 + (name == "transition"))
            value = np.zeros(shape) if value is None else checked(name, value)
            require_shape(name, value, shape)
            setattr(self, name, value)
        self.history = _history.checked_history(history, order, len(self.state_names))
        self._network = None if scorer is None else Network(scorer, bool(whole_sequence))
        self._scorer = None if scorer is None else weights_of(scorer)  # type: ignore[assignment]
        self._nodes, self._edges = no_weights(1), no_weights(2)
        self.transition_weight = np.zeros(0)  # type: ignore[assignment]
        self.weight = None if scorer is None or states is None else np.zeros(0)  # type: ignore[assignment]
        if weight is not None:
            self._nodes, self.weight = given_weights(weight, self.state_names)
        self._absent = ("transition_weight",) * (not self._options.transition_inputs)
        self._absent += ("scorer",) * (scorer is None)

    @property
    def scorer(self) -> Any:
        """The network, with its present weights."""
        return self._network and self._network.at(self._scorer)

    def weights(self) -> pd.DataFrame:
        """Each feature's weights, largest in size first. Zeros are left out.

        The columns are `feature`, `state` and `weight`, and `previous` with `transition_inputs`.
        """
        require_values(self)
        frame = self._nodes.frame(self.weight, self.state_names)
        if self._options.transition_inputs:
            edges = self._edges.frame(self.transition_weight, self.state_names)
            frame = pd.concat([frame, edges])[edges.columns]
        frame = frame[frame["weight"] != 0]
        return frame.sort_values("weight", key=lambda x: -x.abs(), kind="stable", ignore_index=True)

    def infer(self, data: Any, *, clamp: bool = False, at: Any = None) -> Posterior:
        """The posterior over each sequence's labels. Known ones count only with `clamp=True`."""
        return super().infer(self._structure.known_inputs(data) or data, clamp=clamp, at=at)

    def simulate(self, data: Any, *, seed: int = 0) -> Sequences:
        """The data, with labels drawn from the model given its inputs."""
        posterior = self.infer(self.as_sequences(data))
        path = posterior._mixture.sample(1, generator(seed))
        return posterior._data._with(_labels=name_array(self.state_names)[path[:, 0]])

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states: a list, or a dict from old to new."""
        renamed = super().rename(names)
        if not all(map(np.array_equal, self._structure.allowed(), renamed._structure.allowed())):
            raise ValueError(
                f"Under allowed={self._options.allowed!r}, the names "
                f"{listing(renamed.state_names)} would change which transitions are legal. "
                "Keep each tag's prefix."
            )
        return renamed

    def __repr__(self) -> str:
        fitted = self.weight is not None
        return f"{self.describe().replace(', ', '(', 1)})" if fitted else f"{type(self).__name__}()"

    def adapted_to(self, data: Sequences) -> Self:
        """With the states and weights that the data calls for. New weights start at 0."""
        if not label_cells(data).mentioned:
            raise ValueError(f"A {type(self).__name__} is fitted to labels, and the data has none.")
        new, old_places = grown(self._structure, data)
        added = len(new.states) - len(self.state_names)
        values: Values = {path: np.pad(getattr(self, path), (0, added)) for path in CHAIN_PATHS}
        if self.history is not None:
            histories_of(len(new.states), self.order)  # Refuses too many.
            values["history"] = np.pad(self.history, (0, added))
        for path, linear, places in zip(INTERCEPT_PATHS, new.linears, old_places, strict=True):
            values[path] = np.zeros(linear.size)
            values[path][places] = 0 if getattr(self, path) is None else getattr(self, path)
        absent = tuple(path for path in self._absent if path != "weight")
        absent += ("weight",) * (not new.nodes.size)
        values |= {"state_names": new.states, "_nodes": new.nodes, "_edges": new.edges}
        return replace(self, _options=new.options, _absent=absent, _origin=None, **values)

    # Centring the features, which `_centring` explains.

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        if data is None:
            return replace(self, _origin=None)
        if held is not None:
            origin = choice.origin_for_fit(self._structure, data, held, self._locally_normalised)
            return replace(self, _origin=origin)
        # Weights that a fit has spread along the gauge are large, and only its origin shrinks them.
        if any(centring.gauge for centring in self._centrings):
            return self
        return replace(self, _origin=choice.origin_for_inference(self._structure, data))

    def from_origins(self, values: Values, sign: int) -> Values:
        if self._origin is None:
            return {}
        return self._structure.coordinates(self._centrings).apply(values, sign)

    # What fitters and summaries ask.

    def absent_paths(self) -> tuple[str, ...]:
        return self._absent + ("history",) * (self.history is None)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared, structure = super().declarations(), self._structure
        for path in CHAIN_PATHS:
            forbidden = partial(structure.forbidden, path)
            declared[path] = declared[path]._replace(
                unused=forbidden if data is None else forbidden(),
                potential="start" if path == "initial" else "edge",
            )
        if self.history is not None:
            forbidden = partial(_history.forbidden_runs, structure, self.order)
            declared["history"] = declared["history"]._replace(
                axes=history_axes(self.order),
                unused=forbidden if data is None else forbidden(),
                potential="edge",
            )
        if data is None:
            return declared
        sizes, numeric = self._feature_sizes(data), choice.numeric_features(structure, data)
        for path, linear, centring, own in zip(
            INTERCEPT_PATHS, structure.linears, self._centrings, numeric, strict=True
        ):
            if path in declared:
                declared[path] = declared[path]._replace(
                    scale=centring.step_sizes(sizes[path], linear.cells, len(self.state_names)),
                    redundant=partial(own.redundant, path, linear.cells),
                    offset=own.offset(),
                )
        for path, corner in choice.l1_corners(structure, self._centrings).items():
            declared[path] = declared[path]._replace(corner=corner)
        return declared

    def default_priors(self, data: Sequences) -> dict[str, Distribution]:
        """Normal, on the weights of standardised features and on the intercept at their centres."""
        sizes = {path: np.where(x > 0, x, 1) for path, x in self._feature_sizes(data).items()}
        scales = {path: _PRIOR_SCALE / size for path, size in sizes.items()} | {"scorer": 1}
        intercepts = self.from_origins(values_of(self), 1)
        return {
            path: (AtCentre if path in intercepts else Normal)(
                0.0, as_working_dtype(scales.get(path, _PRIOR_SCALE))
            )
            for path in values_of(self)
        }

    def _feature_sizes(self, data: Sequences) -> Values:
        inputs = self._structure.linear_inputs(data)
        parts = zip(INTERCEPT_PATHS, self._structure.linears, inputs, self._centrings, strict=True)
        return {path: linear.feature_sizes(own, centring) for path, linear, own, centring in parts}

    def axis_orders(self, order: Order) -> dict[str, Order]:
        return super().axis_orders(order) | {
            "feature_and_state": self._nodes.reordered(order)[1],
            "feature_and_move": self._edges.reordered(order)[1],
        }

    def permuted_states(self, order: Order) -> Self:
        if self._network is not None:
            raise ValueError("A scorer's outputs fix the order of the states. They can be renamed.")
        options = self._options
        if isinstance(options.allowed, np.ndarray):
            options = dataclasses.replace(options, allowed=options.allowed[order][:, order])
        nodes, edges = self._nodes.reordered(order)[0], self._edges.reordered(order)[0]
        return replace(super().permuted_states(order), _nodes=nodes, _edges=edges, _options=options)

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = super().axis_names()
        for axis, linear in (("feature_and_state", self._nodes), ("feature_and_move", self._edges)):
            labels = zip(*linear.labels(self.state_names), strict=True)
            names[axis] = tuple(", ".join(map(str, label)) for label in labels)
        return names | {"scorer_weight": tuple(range(len(self._scorer) if self._network else 0))}

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        largest = self.weights().head(10)
        return {"largest weights": largest} if len(largest) else {}

    def describe(self) -> str:
        features = counted(len(self._nodes.vocabulary.names), "feature")
        parts = [super().describe(), features] + [f"order {self.order}"] * (self.order > 1)
        if self._network is not None:
            parts.append(f"a scorer of {counted(len(self._scorer), 'weight')}")
        if isinstance(self._options.allowed, str):
            parts.append(self._options.allowed)
        return ", ".join(parts)
