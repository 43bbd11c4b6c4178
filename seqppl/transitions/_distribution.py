"""What `Initial` and `Transitions` share: each gives the distribution of the state at one step."""

import dataclasses
from collections.abc import Hashable
from typing import Any, ClassVar, Literal, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PyTree

from seqppl.data._choice import design_of
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Values, host_only
from seqppl.parameters._designs import resolved
from seqppl.parameters._given import shown
from seqppl.parameters._origins import Held, require_resolved
from seqppl.parameters._overrides import is_overridden, noting_absent_inputs
from seqppl.parameters._part import Part
from seqppl.parameters._paths import children_of, replace, values_of
from seqppl.parameters._precision import as_working_dtype, compiled_form, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._compiled import compiled
from seqppl.transitions._inputs import InputEncoder
from seqppl.transitions._intervals import Interval, row_intervals

StepInputs = Float[Array, " F"] | None

_CHECKED_ROWS = 256
_TOLERANCE = 2e-3  # As for probabilities that a user gives.


class StateDistribution(Part):
    """`inputs` picks the part's columns: a list, a formula, True for all, or False for none.

    `input_encoder` turns the data's inputs into those that `potentials` is given.
    """

    _: dataclasses.KW_ONLY
    inputs: Any = host_only(False)
    input_encoder: InputEncoder = host_only(init=False)
    reads_inputs: bool = eqx.field(static=True, default=False, init=False)
    _num_states: int = eqx.field(static=True, default=0, init=False)

    reads_time: ClassVar[bool] = False
    """Set this to True in transitions whose methods take the `elapsed` time after their inputs."""

    _role: ClassVar[Literal["initial", "membership", "transition"]]
    shortcuts: ClassVar[dict[str, tuple[str, ...]]] = {"m_step": ("potentials",)}

    def __check_init__(self) -> None:
        design = design_of("inputs", self.inputs)
        vars(self).update(
            inputs=design.chosen,
            input_encoder=InputEncoder(design),
            reads_inputs=bool(design.chosen),
        )

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(shown(self.arguments()))})"

    def arguments(self) -> Values:
        """The keywords that a repr shows. Those that are None are left out."""
        public = [x.name for x in dataclasses.fields(self) if x.init and x.name != "inputs"]
        inputs = self.input_encoder and self.input_design.argument()
        return {name: getattr(self, name) for name in public} | {"inputs": inputs}

    # These are traced, and each handles one step.

    def potentials(self, inputs: StepInputs) -> Float[Array, "*K K"]:
        """The log-probabilities of one step's state: `[K, K]` from row to column, for transitions.

        `inputs` holds that step's columns, or is None if the part reads none.
        """
        raise NotImplementedError

    def statistics(self, counts: Float[Array, "*K K"], inputs: StepInputs, *elapsed: Any) -> PyTree:
        """What `m_step` needs of one step, from its expected `counts`. The steps' are added up.

        `counts` has the shape of the potentials. A part that reads no inputs is called only once,
        with the total over the steps. By default the statistics are the counts themselves.
        """
        return counts

    # The rest run on the host.

    def init(self, start: Start) -> Values:
        """A starting value for each parameter, by name. Those that the user gave are kept."""
        return {}

    @property
    def input_design(self) -> Design:
        """The choice of columns and, after a fit, the levels of the categorical ones."""
        return self.input_encoder.design

    @property
    def input_names(self) -> list[Hashable]:
        """The columns that `potentials` is given, in order, as far as they are known."""
        return list(self.input_design.labels(0))

    @property
    def input_centre(self) -> dict[Hashable, float]:
        """The inputs at which checks hold the part by default. It is empty if there are none."""
        return {}

    def with_shapes(self, states: int) -> Self:
        return super(StateDistribution, replace(self, _num_states=states)).with_shapes(states)

    def matched_to(self, data: Sequences) -> Self:
        """The part with the columns and levels of `data`, which it then reads from any data."""
        design = resolved(self.input_design, data, len(self.input_names))
        return replace(self, input_encoder=dataclasses.replace(self.input_encoder, design=design))

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        """The part ready to be fitted to `data`. By default it refuses inputs far from 0."""
        if self.input_design.names:
            spread, reason = (
                self.input_encoder.spread(data),
                f"{type(self).__name__} reads it as it is",
            )
            require_resolved(self.input_design.names, spread.mean, spread.sd, reason)
        return self

    def require_valid(self, data: Sequences | None) -> None:
        """Refuse concrete values that do not give probabilities, at some of the data's inputs."""
        if not is_built_in(self) and (found := sampled_probabilities(self, data)) is not None:
            self._require_probabilities(found)

    def _require_probabilities(self, probabilities: Float[np.ndarray, "n *K K"]) -> None:
        totals = probabilities.sum(-1)
        for place in np.argwhere(~(np.abs(totals - 1) <= _TOLERANCE))[:1]:
            what = f"row {', '.join(map(str, place[1:]))}" if totals.ndim > 1 else "it"
            raise ValueError(
                f"{type(self).__name__}.potentials must return log-probabilities, but the "
                f"exponential of {what} sums to {totals[tuple(place)]:.6g}, not to 1. "
                "jax.nn.log_softmax turns scores into log-probabilities."
            )

    def _potentials_shape(self) -> tuple[int, ...]:
        return (self._num_states,)


def is_built_in(part: StateDistribution) -> bool:
    """Whether all its potentials are the package's, which are valid at any input."""
    inner = [x.part for x in children_of(part) if isinstance(x.part, StateDistribution)]
    return not is_overridden(part, "potentials", "generator") and all(map(is_built_in, inner))


def has_concrete_values(part: Part) -> bool:
    values = list(values_of(part).values())
    return all(x is not None for x in values) and not is_traced(values)


def step_arguments(part: StateDistribution, step: StepInputs | Interval) -> tuple:
    """What the part's methods take of one step. Unless it is told otherwise, that lasts 1."""
    if isinstance(step, Interval):
        return tuple(step)
    return (step, jnp.ones(())) if part.reads_time else (step,)


def step_potentials(part: StateDistribution, step: StepInputs | Interval) -> Float[Array, "*K K"]:
    """The part's potentials for one step, with their shape checked."""
    name, expected = type(part).__name__, part._potentials_shape()
    arguments = step_arguments(part, step)
    with noting_absent_inputs(part, "potentials", arguments[0]):
        found = part.potentials(*arguments)
    if (shape := getattr(found, "shape", None)) != expected:
        got = type(found).__name__ if shape is None else shape
        raise ValueError(f"{name}.potentials must return an array of shape {expected}, got {got}.")
    return jnp.asarray(found, float)


def sampled_probabilities(
    part: StateDistribution, data: Sequences | None
) -> Float[np.ndarray, "n *K K"] | None:
    """The probabilities at steps from all over the data. None if values or inputs are lacking."""
    if not has_concrete_values(part):
        return None
    rows: Any = None
    driving = np.ones(1, bool)
    if part.reads_inputs or part.reads_time:
        if data is None or not data.layout.size:
            return None
        picked = np.linspace(0, data.layout.size - 1, _CHECKED_ROWS).astype(int)
        if part.reads_time:
            rows = jax.tree.map(lambda x: x[picked], row_intervals(part, data))
        else:
            rows = part.input_encoder.standardised(part.input_design.matrix(data)[picked])
        rows = jax.tree.map(as_working_dtype, rows)
        driving = (data.layout.step[picked] == 0) == (part._role != "transition")
    with jax.core.eval_context():
        found = np.asarray(_probabilities(compiled_form(part), rows), float)
    # An input that drives nothing, such as a first step's time gap, may well give NaN.
    return found[driving | ~np.isnan(found).reshape(len(found), -1).any(1)]


@compiled
def _probabilities(part: StateDistribution, rows: Float[Array, "n F"] | Interval | None) -> Array:
    if rows is None:
        return jnp.exp(step_potentials(part, None))[None]
    return jnp.exp(jax.vmap(step_potentials, (None, 0))(part, rows))
