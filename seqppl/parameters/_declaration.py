"""How a part declares its fields, and all that a fitter knows of each parameter."""

from collections.abc import Callable, Collection
from typing import Any, Literal, NamedTuple

import equinox as eqx
import numpy as np
from numpyro.distributions import Distribution, constraints

from seqppl.data._moments import Moments

Values = dict[str, Any]
"""Something for each parameter, by path."""

MOST_ORDER = 8
_EARLIER_AXES = ("previous_state", *(f"previous_state_{n}" for n in range(2, MOST_ORDER)))
STATE_AXES = ("state", "next_state", *_EARLIER_AXES)
SUCCESSOR = "successor"
"""The axis along a state's possible next states, which differ from one state to another."""
EMITTING = "emitting_state"
"""The axis along the states that are not silent."""
RATES = constraints.greater_than_eq(0.0)
"""For a matrix of rates, whose diagonal is held as 0. Under `nonnegative`, a fit would move a 0."""
SHARPNESS = constraints.interval(0.0, 1e8)
"""For a positive field whose best value may be infinite."""


class Basis(NamedTuple):
    """How an optimiser sees one path of regression weights: as if on uncorrelated inputs.

    `intercept` is the path that the weights' effect is added to. It is measured at the inputs'
    `centre`, which lies `reach` standard deviations from 0. `probabilities` is, in its place, the
    path whose log odds the weights move. `mixing` is a matrix that whitens the standardised inputs,
    and its inverse. `moments` gives those of the inputs at the steps where the weights count.
    Outside its `limits`, the prediction at their mean shows a state that has collapsed.
    """

    intercept: str | None
    centre: np.ndarray
    reach: float
    mixing: np.ndarray | None
    moments: Callable[[], Moments] | None = None
    probabilities: str | None = None
    limits: tuple[Any, Any] | None = None


class Parameter(NamedTuple):
    """One parameter's declaration. `parameter` describes the fields that it takes.

    The part that owns a parameter may set the others in its `declarations`:

    - `tied` counts the leading axes along which the value is the same.
    - `basis` is for regression weights.
    - `allowed` is False for the entries that the model's structure holds at 0.
    - `potential` says which of the chain's log-potentials the parameter enters, if that is known.
    - `redundant` maps the fixed paths to a mask of the entries that other parameters could stand
      in for. These are fitted, since a penalty may prefer them, but AIC and BIC do not count them.
    - `offset` is for weights whose intercept is penalised too. It is the number of standard
      deviations from 0 of their farthest input, if that calls for a large intercept.
    - `corner` is for a penalised parameter that origins move, so that its 0 lies on no coordinate.
      It is the width over which L1's corner is rounded off, by entry. Infinity marks an intercept,
      whose width the fitter chooses.
    - `replaceable` lets a fitter's `priors` take the place of `prior`.
    """

    constraint: constraints.Constraint
    axes: tuple[str, ...] = ()
    joins: str | None = None
    penalised: bool = False
    tied: int = 0
    floor: Any = None
    ceiling: float | None = None
    scale: Any = None
    unused: Any = None
    prior: Distribution | None = None
    separable: bool | tuple[int, ...] = False
    poolable: bool = True
    network: bool = False
    basis: Basis | None = None
    allowed: Any = None
    potential: Literal["start", "edge", "node"] | None = None
    redundant: Callable[[Collection[str]], np.ndarray] | None = None
    offset: float = 0
    corner: np.ndarray | None = None
    joint: bool = False
    auxiliary: bool = False
    replaceable: bool = False

    @property
    def is_probability(self) -> bool:
        return any(self.constraint is x for x in (constraints.simplex, constraints.unit_interval))

    def under(self, path: Callable[[str], str]) -> "Parameter":
        """With the paths that it mentions as the part's owner names them."""
        if self.joins is None and self.basis is None:
            return self
        basis = self.basis and self.basis._replace(
            intercept=self.basis.intercept and path(self.basis.intercept),
            probabilities=self.basis.probabilities and path(self.basis.probabilities),
        )
        return self._replace(joins=self.joins and path(self.joins), basis=basis)


def parameter(
    constraint: constraints.Constraint = constraints.real,
    *axes: str,
    floor: Any = None,
    ceiling: float | None = None,
    scale: Any = None,
    unused: Any = None,
    prior: Distribution | None = None,
    penalised: bool = False,
    separable: bool | tuple[int, ...] = False,
    poolable: bool = True,
    network: bool = False,
    joins: str | None = None,
    joint: bool = False,
    auxiliary: bool = False,
) -> Any:
    """Declare a field of a model or of a part, and the NumPyro constraint on its values.

    `axes` name the value's axes. "state" and "next_state" run over the states, as do
    "previous_state", "previous_state_2" and so on. "channel" is left out of a value that has only
    one. A `Family`'s fields have "state" and "channel" by default.
    `floor`, `scale` and `unused` are arrays, or functions of the part and the data.
    For `unused`, the data may be None.

    - `floor` is the least value that a fit may reach, as for a standard deviation. For a
      probability, it is the smallest that one step can show. Above `ceiling`, a state has collapsed
      onto a point, as it has at its floor.
    - `scale` is the size of a sensible step for an optimiser, on the unconstrained scale.
    - `unused` is True for the entries that have no effect, which are neither fitted nor counted.
    - `prior` holds in every fitter, EM too.
    - `penalised` marks the weights to which `l1` and `l2` apply.
    - `separable` says that `m_step` is still right when only some entries are fixed. A tuple
      lists the axes along which whole slices may be fixed, such as `(0,)` for whole states.
    - `poolable` says that the value may vary by group.
    - `network` marks a neural network's weights, which take smaller steps.
    - `joins` names another parameter, whose rows of probabilities this one ends.
    - `joint` says that its prior is in the part's `log_prior`, and that it takes no other.
    - `auxiliary` leaves it out of summaries and diagnostics, for the part's `derived_parameters`.

    >>> import seqppl as sp
    >>> class Laplace(sp.emissions.Emission):
    ...     loc: float = parameter(constraints.real, "state")
    ...     scale: float = parameter(constraints.positive, "state", floor=1e-3)
    """
    if not isinstance(constraint, constraints.Constraint):
        raise TypeError(f"Expected a constraint such as constraints.positive, got {constraint!r}.")
    if not all(isinstance(axis, str) for axis in axes):
        raise TypeError(f"The axes must be names, such as 'state', got {axes!r}.")
    declared = Parameter(
        constraint,
        axes,
        joins,
        penalised,
        floor=floor,
        ceiling=ceiling,
        scale=scale,
        unused=unused,
        prior=prior,
        separable=separable,
        poolable=poolable,
        network=network,
        joint=joint,
        auxiliary=auxiliary,
    )
    return eqx.field(default=None, metadata={"parameter": declared})


def history_axes(order: int) -> tuple[str, ...]:
    """Those of a table of transitions that depend on so many states, from the oldest on."""
    return (*_EARLIER_AXES[: order - 1][::-1], "state", "next_state")


def static() -> Any:
    """A field that is part of the compiled code."""
    return eqx.field(static=True, default=(), init=False)


def host_only(default: Any = None, init: bool = True) -> Any:
    """A field that compiled code never sees, so that new names compile nothing."""
    return eqx.field(
        static=True, default=default, init=init, kw_only=True, metadata={"host_only": True}
    )


def compiled_only() -> Any:
    """A field for the arrays of a part's `chain_structure()`, which only compiled code is given.

    They are whole numbers, so a model that held them could not be differentiated.
    """
    return eqx.field(default=None, init=False, metadata={"compiled_only": True})


def inline() -> Any:
    """A part whose parameters go by their own names, as if they were its owner's."""
    return eqx.field(default=None, metadata={"inline": True})


def named_parts() -> Any:
    """A tuple of parts, whose paths begin with their owner's `_names`."""
    return eqx.field(default=None, metadata={"parts": True})


def with_own_axes(prefix: str, declared: Parameter) -> Parameter:
    """With axes that cannot be taken for those of another part of the model."""
    axes = (axis if axis in STATE_AXES else f"{prefix}.{axis}" for axis in declared.axes)
    return declared._replace(axes=tuple(axes))
