"""`Matrix`: the same transition probabilities at every step."""

from collections.abc import Callable, Hashable
from dataclasses import KW_ONLY
from typing import Any, ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Dirichlet, constraints
from scipy.sparse import csr_array, issparse

from seqppl.chain._numerics import safe_log
from seqppl.chain._sparse import is_sparse
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import SUCCESSOR, Parameter, Values, host_only, parameter
from seqppl.parameters._given import checked
from seqppl.parameters._overrides import is_ours
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import non_negative
from seqppl.transitions._distribution import StepInputs, is_built_in
from seqppl.transitions._rows import (
    checked_rows,
    checked_successors,
    left_to_right,
    random_rows,
    remainders,
    restricted,
)
from seqppl.transitions._successors import (
    MOST_DENSE_STATES,
    Successors,
    Table,
    narrowed,
    require_dense,
    widened,
)
from seqppl.transitions._transitions import Possible, Transitions


class Matrix(Transitions):
    """A transition matrix `probs[K, K]`, from row to column. It is what `HMM` uses by default.

    `final[K]` holds the probabilities of ending, so that each row and its `final` sum to 1;
    `final=True` leaves them to the fit. `allowed[K, K]` is False for a forbidden transition, and
    "left_to_right" allows only staying or going to the next state. `sticky` is a prior that adds so
    many steps of staying in each state.

    If `probs` or `allowed` is a `scipy.sparse` matrix, the part is compact, as it is with
    "left_to_right" and over 4,096 states. `probs` is then held as `[K, W]`, with a column for each
    of a state's `successors`.

    >>> Matrix([[0.8, 0.2], [0, 0.75]], final=True)
    Matrix(probs=[[0.8, 0.2], [0.0, 0.75]], final=[0.0, 0.25])
    """

    probs: Float[Array, "K K"] = parameter(
        constraints.simplex, "state", "next_state", separable=True
    )
    _: KW_ONLY
    final: Float[Array, " K"] = parameter(
        constraints.simplex, "state", joins="probs", separable=True
    )
    allowed: Any = host_only()
    sticky: float = host_only(0)
    _must_leave: bool = host_only(False, init=False)
    _compact: bool = eqx.field(static=True, default=False, init=False)

    _by_next_state: ClassVar[tuple[str, ...]] = ("probs",)
    """The parameters whose second axis is the next state."""

    def __post_init__(self) -> None:
        self.sticky = non_negative("sticky", self.sticky)
        self.left_to_right = isinstance(self.allowed, str)
        self._compact = issparse(self.allowed) or issparse(self.probs)
        if not self.left_to_right:
            self.allowed = checked_successors(self.allowed)
        if issparse(self.probs):
            self._take_sparse(self.probs)
        self.probs = checked("transition", self.probs, constraints.simplex)
        final: Any = None if self.final is False else self.final
        self.can_end = final is not None
        if final is True:
            final = None if self.probs is None else remainders(self.probs)
        self.final = checked("final", final, constraints.simplex)
        if self.inputs is not False and type(self).potentials is Matrix.potentials:
            raise ValueError("A Matrix reads no inputs. Use transitions.Regression.")

    def arguments(self) -> Values:
        return super().arguments() | {
            "probs": self.probs_by_state(),
            "final": True if self.can_end and self.final is None else self.final,
            "allowed": "left_to_right" if self.left_to_right else self.allowed_matrix(),
            "sticky": self.sticky or None,
        }

    def probs_by_state(self) -> Any:
        """`probs` by state, which for a compact part is a sparse matrix. Traced rows stay rows."""
        concrete = self.allowed and np.ndim(self.probs) == 2 and not is_traced(self.probs)
        return self.allowed.sparse(self.probs) if self._compact and concrete else self.probs

    def allowed_matrix(self) -> Possible | None:
        if not isinstance(self.allowed, Successors):
            return None
        return self.allowed.sparse() if self._compact else self.allowed.dense()

    def successors(self, states: int) -> Table | None:
        return self.allowed.table if self._compact else None

    @property
    def is_compact(self) -> bool:
        return self._compact

    def potentials(self, inputs: StepInputs) -> Float[Array, "K K"]:
        return safe_log(self._rows())

    def m_step(self, statistics: Float[Array, "K K"], current: Self) -> Values:
        if self.can_end:
            return {"probs": statistics[:, :-1], "final": statistics[:, -1]}
        return {"probs": statistics}

    def constant_matrix(self) -> Float[Any, "K K"]:
        return self._rows()

    def _rows(self) -> Float[Any, "K K"]:
        if not self.can_end:
            return self.probs
        return (jnp if is_traced(self) else np).column_stack([self.probs, self.final])

    def init(self, start: Start) -> Values:
        probs = random_rows(self._permitted(), self._staying(), start.attempt, start.rng)
        final: Any = self.final if self.can_end else np.zeros(start.states)
        if final is None:
            rate = min(len(start.data) / start.data.layout.size, 0.5)
            final = np.where(probs.any(1), rate, 1)
        guess = {"probs": probs * (1 - final[:, None])}
        return guess | {"final": final} if self.can_end else guess

    def absent_paths(self) -> tuple[str, ...]:
        return () if self.can_end else ("final",)

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared, prior = super().declarations(data), None
        if self.sticky:
            staying = np.pad(self._staying(), ((0, 0), (0, int(self.can_end))))
            prior = Dirichlet(as_working_dtype(1 + self.sticky * staying))
        for path in self._by_next_state * self._compact:
            state, _, *rest = declared[path].axes
            declared[path] = declared[path]._replace(axes=(state, SUCCESSOR, *rest))
        allowed = self._permitted if data is None else self._permitted()
        return declared | {"probs": declared["probs"]._replace(allowed=allowed, prior=prior)}

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        if not self._compact:
            return super().axis_names()
        columns = tuple(f"{SUCCESSOR} {i}" for i in range(self._row_length()))
        return super().axis_names() | {SUCCESSOR: columns}

    def with_shapes(self, states: int) -> Self:
        part = replace(self, _must_leave=False, _num_states=states)
        if isinstance(self.allowed, str):
            compact = self.probs is None or self.probs.shape != (states, states)
            allowed = left_to_right(self.allowed, states)
            part = replace(part, allowed=allowed, _compact=compact and states > MOST_DENSE_STATES)
        if not part._compact:
            require_dense(states)
        if part.allowed:
            part.allowed.require_shape("allowed", states)
        probs, final = checked_rows(
            part.probs, part.final, part.allowed, states, part._compact, self.can_end
        )
        return super(Matrix, replace(part, probs=probs, final=final)).with_shapes(states)

    def possible_transitions(self) -> Possible:
        if not is_built_in(self):
            return super().possible_transitions()
        unknown = self.probs is None or is_traced(self.probs)
        possible = self._permitted() if unknown else np.asarray(self.probs) > 0
        return self.allowed.sparse(possible) if self._compact else possible

    def possible_successors(self) -> Successors | None:
        """A probability that is 0 stays so in every fit, and is as good as forbidden."""
        if self._compact:
            return self.allowed
        if not is_built_in(self):
            return None
        states = self._num_states
        enough = self.allowed and is_sparse(states, self.allowed.entries)
        if enough or np.ndim(self.probs) != 2 or is_traced(self.probs):
            return self.allowed
        probs = np.asarray(self.probs)
        return Successors.of(probs) if 2 * np.count_nonzero(probs) <= probs.size else self.allowed

    def narrowed(self, table: Table) -> Self:
        if self._compact or not is_built_in(self):
            return self
        return replace(self._with_tables(lambda x: narrowed(x, table)), _compact=True)

    def compacted(self) -> Self:
        if self._compact or not is_ours(type(self)) or not (found := self._sparse_successors()):
            return self
        return replace(self.narrowed(found.table), allowed=found)

    def expanded(self, original: Self) -> Self:
        """Undo `original.compacted()`, but keep the values."""
        part = self._with_tables(lambda x: widened(x, self.allowed.table))
        return replace(part, allowed=original.allowed, _compact=False)

    def without_staying(self) -> Self:
        """The matrix as `Durations` holds it, where a transition leads to another state."""
        if self.sticky:
            raise ValueError(
                "sticky is a prior on staying, but duration says how long a state stays."
            )
        part, probs = replace(self, _must_leave=True), self.probs
        if probs is None and (part._permitted().sum(1) == 1).all():
            probs = part._permitted().astype(float)
        elif is_traced(probs):
            leaving = ~self._staying()
            probs = restricted(probs, leaving | ~(leaving & (probs > 0)).any(1, keepdims=True))
        return replace(part, probs=probs)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        allowed = self.allowed and self.allowed.permuted(order)
        if allowed and not self._compact:
            allowed = Successors.of(allowed.sparse())
        in_order = self.left_to_right and bool((np.diff(order) > 0).all())
        return replace(self, allowed=allowed, left_to_right=in_order)

    def _take_sparse(self, matrix: Any) -> None:
        """The table follows from `allowed` or, without that, from the entries that are not 0."""
        if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1]:
            raise ValueError(f"transition must have shape (states, states), got {matrix.shape}.")
        checked("transition", csr_array(matrix).data, constraints.simplex)
        if self.left_to_right:
            self.allowed = left_to_right(self.allowed, matrix.shape[0])
        self.allowed = self.allowed or Successors.of(matrix)
        self.probs = self.allowed.rows_of("transition", matrix)

    def _with_tables(self, change: Callable[[Any], Any]) -> Self:
        given = {name: x for name in self._by_next_state if (x := getattr(self, name)) is not None}
        return replace(self, **{name: change(x) for name, x in given.items()})

    def _row_length(self) -> int:
        return super()._row_length() if self.probs is None else self.probs.shape[-1]

    def _staying(self) -> Bool[np.ndarray, "K W"]:
        """True for each state's transition to itself, in the layout of `probs`."""
        if self._compact:
            return self.allowed.staying()
        return np.eye(self._num_states or len(self.probs), dtype=bool)

    def _permitted(self) -> Bool[np.ndarray, "K W"]:
        """What the settings allow. Between sojourns, only a state with nowhere to go may stay."""
        if self.allowed is None:
            allowed = np.ones((self._num_states or len(self.probs),) * 2, bool)
        else:
            allowed = self.allowed.listed() if self._compact else self.allowed.dense()
        if not self._must_leave:
            return allowed
        leaving = allowed & ~(staying := self._staying())
        return leaving | staying & ~leaving.any(1, keepdims=True)
