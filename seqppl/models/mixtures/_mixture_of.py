"""`MixtureOf`: each sequence follows one of several models."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from textwrap import indent
from typing import Any, ClassVar, Self

import equinox as eqx
import pandas as pd
from jaxtyping import Array

from seqppl.chain._lanes import Potentials, Steps
from seqppl.chain._smoothing import Expectations
from seqppl.chain._sparse import Pattern
from seqppl.data._arrays import Arrays
from seqppl.data._design import Design
from seqppl.data._labels import without_labels
from seqppl.data._sequences import Sequences
from seqppl.emissions._encoding import encode_arrays, require_fittable
from seqppl.models._batch import Batch
from seqppl.models._hmm import HMM
from seqppl.models._model import Model
from seqppl.models._states import Order, component_spans
from seqppl.models.mixtures import _chain, _lanes, _names, _starts
from seqppl.models.mixtures._components import MEMBERSHIP, named_components
from seqppl.models.mixtures._emission import ComponentEmissions
from seqppl.models.mixtures._transitions import ComponentTransitions, refuse
from seqppl.parameters._declaration import Parameter, Values, compiled_only, named_parts, static
from seqppl.parameters._fixed import require_path
from seqppl.parameters._given import shown
from seqppl.parameters._origins import Held
from seqppl.parameters._paths import Child, children_of, prefixed, replace, values_of
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted
from seqppl.transitions._lanes import ChainInputs
from seqppl.transitions._membership import MembershipLogit

_PATHS = {"initial_part.probs": MEMBERSHIP, "initial_part.weight": f"{MEMBERSHIP}_weight"}


class MixtureOf(HMM):
    """Each sequence follows one of several models throughout, so a fit clusters whole sequences.

    `model` is one model, of which `components` gives the number of copies or their names. Or it is
    a list or a dict of models, which may differ as long as they read the same observations.
    Components are called "A", "B" and so on by default. Their names begin those of their states,
    as in "A.calm", and their parameters' paths, as in "A.emission.rate". A label may be a state or
    a component.

    `membership[C]` holds the components' probabilities. `inputs` names columns, or is True for
    all, whose values at a sequence's first step add `membership_weight[C, inputs] @ (inputs -
    centre)` to the log odds. As in an `IOHMM`, a fit sets `centre` unless the weights are given.

    >>> import seqppl as sp
    >>> steady = sp.HMM(1, sp.emissions.Poisson(5), initial=[1], transition=[[1]])
    >>> bursty = sp.HMM(["low", "high"], sp.emissions.Poisson([1, 12]), initial=[0.5, 0.5],
    ...                 transition=[[0.8, 0.2], [0.2, 0.8]])
    >>> model = MixtureOf({"steady": steady, "bursty": bursty}, membership=[0.7, 0.3])
    >>> [path.tolist() for path in model.infer([[4, 6], [0, 13]]).best_path()]
    [['steady.0', 'steady.0'], ['bursty.low', 'bursty.high']]
    """

    _components: tuple[HMM, ...] = named_parts()
    _names: tuple[str, ...] = static()
    initial_part: MembershipLogit = eqx.field(kw_only=True)
    _pattern: Pattern | None = compiled_only()

    # The components hold these parts, so here they are no fields.
    emission: ClassVar[Any] = property(  # type: ignore[misc]
        lambda self: ComponentEmissions((x.emission for x in self._components), self._sizes())
    )
    transitions: ClassVar[Any] = property(  # type: ignore[misc]
        lambda self: ComponentTransitions([x.transitions for x in self._components])
    )

    def __init__(
        self,
        model: Any,
        components: Any = None,
        inputs: Any = False,
        *,
        membership: Any = None,
        membership_weight: Any = None,
    ) -> None:
        named = named_components(model, components)
        self._names, self._components = tuple(named), tuple(named.values())
        self.state_names = _names.joined(named)
        part = MembershipLogit(membership, membership_weight, inputs=inputs)
        self.initial_part = part.with_shapes(len(named))

    @property
    def components(self) -> dict[str, Any]:
        """Each component by name, as an ordinary model."""
        each = zip(self._names, self._components, self.spans, strict=True)
        return {name: _names.renamed(name, x, self.state_names[span]) for name, x, span in each}

    @property
    def spans(self) -> list[slice]:
        """Where each component's states lie among the mixture's."""
        return component_spans(self)

    @property
    def initial(self) -> Any:
        refuse("initial distribution")

    @property
    def membership(self) -> Any:
        """The probability of each component, where the inputs are at their `centre`."""
        return self.initial_part.probs

    @property
    def membership_weight(self) -> Any:
        """`[C, inputs]`, or None if no input drives the membership."""
        return self.initial_part.weight

    @property
    def centre(self) -> dict[Hashable, float]:
        """The inputs at which `membership` holds as it stands, in the order of the weights."""
        return self.initial_part.input_centre

    def with_parameters(self, values: Mapping[str, Any]) -> Self:
        if not isinstance(values, Mapping):
            raise TypeError(f"Expected a dict from paths to values, got {values!r:.60}.")
        for path in values:
            require_path("with_parameters", path, values_of(self))
        membership, *parts = (x.part.with_parameters(x.inward(values)) for x in children_of(self))
        return self._holding(parts, membership.with_shapes(len(parts)))

    def rename(self, names: Any) -> Self:
        """The same model with other names for its states, such as `{"A.0": "A.calm"}`."""
        renamed = replace(self, state_names=_names.checked(self, names))
        return renamed._holding(renamed.components.values())

    def __repr__(self) -> str:
        own = {"inputs": self.initial_part.input_design.argument(), MEMBERSHIP: self.membership}
        rest = "".join(f", {x}" for x in shown(own | {"membership_weight": self.membership_weight}))
        lines = "".join(f"{name!r}: {x!r},\n" for name, x in self.components.items())
        return f"MixtureOf({{\n{indent(lines, '    ')}}}{rest})"

    def describe(self) -> str:
        each = {name: x.describe() for name, x in zip(self._names, self._components, strict=True)}
        if len(kinds := set(each.values())) == 1:
            return f"mixture of {counted(len(each), 'component')}: {kinds.pop()}"
        return "mixture of " + "; ".join(f"{name}: {text}" for name, text in each.items())

    def path_of(self, path: str) -> str:
        return _PATHS.get(path, path)

    def component_parts(self) -> list[Child]:
        return [Child(self, x, f"{k}.") for k, x in zip(self._names, self._components, strict=True)]

    def _sizes(self) -> list[int]:
        return [span.stop - span.start for span in self.spans]

    def _holding(
        self, components: Iterable[HMM], membership: MembershipLogit | None = None
    ) -> Self:
        membership = membership or self.initial_part
        return replace(self, _components=tuple(components), initial_part=membership)

    # These are traced.

    def transition_potentials(
        self, inputs: ChainInputs | None = None, steps: Steps | None = None
    ) -> tuple[Array, Any, Array | None]:
        return _lanes.transition_potentials(self, inputs, steps)

    def potentials(self, batch: Batch) -> Potentials:
        self._require_room(batch, batch.steps)
        return _lanes.potentials(self, batch)

    def statistics(self, batch: Batch, expectations: Expectations) -> Any:
        return _lanes.statistics(self, batch, expectations)

    def m_step(self, statistics: Any, current: Self) -> Values:
        best: Values = {}
        for old, new, own in zip(children_of(self), children_of(current), statistics, strict=True):
            best |= old.outward(old.part.m_step(own, new.part))
        return best

    def batch_of_arrays(self, arrays: Arrays) -> Batch:
        each = tuple(x.batch_of_arrays(arrays).inputs for x in self._components)
        inputs = self._joined_inputs(each, lambda x: x.traced_rows(arrays)[..., None])
        return Batch(encode_arrays(self.emission, arrays), None, arrays.steps, inputs=inputs)

    def histories(self) -> None:
        """None, as each component has its own."""

    def chain_structure(self) -> Pattern | None:
        return _chain.pattern_of(self._components)

    def substates_per_state(self) -> int:
        return max(x.substates_per_state() for x in self._components)

    def num_chain_states(self) -> int:
        return self.spans[-1].stop * self.substates_per_state()

    def num_transitions(self) -> int:
        pattern = self._pattern if self.state_names is None else self.chain_structure()
        return self.num_chain_states() ** 2 if pattern is None else pattern.source.shape[-1]

    # These run on the host.

    def packed_inputs(self, data: Sequences) -> ChainInputs | None:
        self.initial_part.require_valid(data)
        each = tuple(x.packed_inputs(data) for x in self._components)
        return self._joined_inputs(each, lambda x: data.layout.pack(x.rows(data), 0))

    def _inputs(self, encode: Callable[..., Any]) -> ChainInputs | None:
        return self._joined_inputs(tuple(x._inputs(encode) for x in self._components), encode)

    def _joined_inputs(self, each: tuple, encode: Callable[..., Any]) -> ChainInputs | None:
        own = encode(self.initial_part.input_encoder) if self.initial_part.reads_inputs else None
        return self.transitions.joined_inputs(each, own)

    def input_designs(self) -> list[Design]:
        own = [self.initial_part.input_design] * self.initial_part.reads_inputs
        return own + [design for x in self._components for design in x.input_designs()]

    def _require_valid(self, data: Sequences | None) -> None:
        self.initial_part.require_valid(data)
        for component in self._components:
            component._require_valid(data)

    def with_shapes(self, states: int) -> Self:
        return self._holding(map(Model.with_shapes, self._components, self._sizes()))

    def compacted(self) -> Self:
        return self

    def matched_to(self, data: Sequences) -> Self:
        matched = (x.matched_to(data) for x in self._components)
        return self._holding(matched, self.initial_part.matched_to(data))

    def adapted_to(self, data: Sequences) -> Self:
        """Labels go by the mixture's names, so the components see none."""
        named = {name: x.adapted_to(without_labels(data)) for name, x in self.components.items()}
        adapted = self._holding(named.values(), self.initial_part.matched_to(data))
        require_fittable(adapted.emission, data)
        return replace(adapted, state_names=_names.joined(named))

    def sized_for_fit(
        self, pilot: Callable[..., Any], fixed: Mapping[str, Any], priors: Mapping[str, Any]
    ) -> Self:
        def alone(*arguments: Any) -> Any:
            return pilot(*arguments, labelled=False)

        each = (
            x.part.sized_for_fit(alone, x.inward(fixed), x.inward(priors))
            for x in self.component_parts()
        )
        return self._holding(each)

    def with_origins(self, data: Sequences | None, held: Held | None = None) -> Self:
        membership, *parts = children_of(self)
        each = [x.part.with_origins(data, held and held.under(x.prefix[:-1])) for x in parts]
        if data is None or held is None:
            return self._holding(each)
        own = held._replace(
            fixed=membership.inward(held.fixed),
            priors=membership.inward(held.priors),
            tied=set(membership.inward(dict.fromkeys(held.tied))),
        )
        return self._holding(each, membership.part.with_origins_for_fit(data, own))

    def init(self, start: Start) -> Values:
        values, shares = _starts.component_starts(self, start)
        own = self.initial_part.init(start) | {"probs": shares}
        return values | children_of(self)[0].outward(own)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        """A component's axes take its name, as they run over its own states, symbols and inputs."""
        declared = Model.declarations(self, data)
        return {path: _names.with_axes_of(path, own) for path, own in declared.items()}

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        names = self.initial_part.axis_names() | {"component": self._names}
        return names | self._gathered(lambda x: x.axis_names())

    def derived_parameters(self) -> dict[str, tuple[Parameter, Any]]:
        derived = self._gathered(lambda x: x.derived_parameters())
        return {path: (_names.with_axes_of(path, own), x) for path, (own, x) in derived.items()}

    def summary_tables(self) -> dict[str, pd.DataFrame]:
        return self._gathered(lambda x: x.summary_tables())

    def _gathered(self, ask: Callable[[HMM], Values]) -> Values:
        each = (prefixed(name, ask(x)) for name, x in self.components.items())
        return {path: x for own in each for path, x in own.items()}

    def fit_warnings(self, states: tuple[Hashable, ...]) -> list[str]:
        each = zip(self._components, self.spans, strict=True)
        return [note for x, span in each for note in x.fit_warnings(states[span])]

    def axis_orders(self, order: Order) -> dict[str, Order]:
        each = zip(self._names, self._components, _names.inner_orders(self, order), strict=True)
        return {
            f"{name}.{k}": x for name, own, inner in each for k, x in own.axis_orders(inner).items()
        }

    def permuted_states(self, order: Order) -> Self:
        each = zip(self.components.values(), _names.inner_orders(self, order), strict=True)
        permuted = self._holding(x.permuted_states(inner) for x, inner in each)
        return replace(permuted, state_names=tuple(self.state_names[k] for k in order))
