"""`HigherOrder`: transition probabilities that depend on several earlier states."""

from functools import reduce
from typing import Any, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Dirichlet, constraints
from scipy.sparse import issparse

from seqppl.chain._histories import histories_of, potentials_shape
from seqppl.chain._numerics import divide, safe_log
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import (
    MOST_ORDER,
    Parameter,
    Values,
    history_axes,
    host_only,
    parameter,
    static,
)
from seqppl.parameters._given import checked, require_shape, summing_to_one
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import non_negative, whole_number
from seqppl.transitions._distribution import StepInputs
from seqppl.transitions._probabilities import require_one_stationary, require_truths, stationary
from seqppl.transitions._rows import left_to_right, random_rows
from seqppl.transitions._transitions import Possible, Transitions

_MOST_STATIONARY = 1024  # Histories, whose whole matrix a stationary start takes.

Mask = Bool[np.ndarray, "*states"]


class HigherOrder(Transitions):
    """The next state depends on the last `order` states. It is what `HMM(..., order=2)` uses.

    For order 2, `probs[i, j, k]` is the probability of k after i and then j. Until a sequence has
    had `order` states, the next follows the matrix `opening[K, K]`. With a stationary start there
    is no `opening`, and the first states are a stretch of the stationary chain.

    `allowed` is False for what is forbidden: a step from one state to the next if it is `[K, K]`,
    or a whole run of states if it has the shape of `probs`. It may also be "left_to_right".
    `sticky` is a prior that adds so many steps of staying to each row.

    >>> import seqppl as sp
    >>> twice_each = HigherOrder(2, [[[0, 1], [0, 1]], [[1, 0], [1, 0]]], opening=np.eye(2))
    >>> model = sp.HMM(2, sp.emissions.Gaussian([0, 5], 1), initial=[1, 0], transition=twice_each)
    >>> model.simulate(8).labels[0].tolist()
    [0, 0, 1, 1, 0, 0, 1, 1]
    """

    order: int = static()
    probs: Float[Array, "*earlier K K"] = parameter(constraints.simplex, separable=True)
    opening: Float[Array, "K K"] = parameter(
        constraints.simplex, "state", "next_state", separable=True
    )
    allowed: Any = host_only()
    sticky: float = host_only(0)
    _is_stationary: bool = eqx.field(static=True, default=False, init=False)

    def __init__(
        self,
        order: int = 2,
        probs: Any = None,
        *,
        opening: Any = None,
        allowed: Any = None,
        sticky: float = 0,
    ) -> None:
        self.order, self.sticky = whole_number("order", order, 2), non_negative("sticky", sticky)
        if self.order > MOST_ORDER:
            raise ValueError(f"order must be at most {MOST_ORDER}, got {order}.")
        self.probs = checked("transition", probs, constraints.simplex)
        self.opening = checked("opening", opening, constraints.simplex)
        self.left_to_right = isinstance(allowed, str)
        self.allowed = allowed if allowed is None or self.left_to_right else _nested(allowed)

    def arguments(self) -> Values:
        allowed = self.allowed and ("left_to_right" if self.left_to_right else self._given_mask())
        return super().arguments() | {"allowed": allowed, "sticky": self.sticky or None}

    def __repr__(self) -> str:
        return super().__repr__().replace("(", f"(order={self.order}, ", 1).replace(", )", ")")

    def describe(self) -> str:
        return f"transitions of order {self.order}"

    def markov_order(self) -> int:
        return self.order

    # These are traced.

    def potentials(self, inputs: StepInputs) -> Float[Array, "*earlier K K"]:
        states, laws = self._num_states, [*self._opening_laws(), self.probs]
        table = jnp.broadcast_to(laws[0], potentials_shape(states, self.order))
        for known, law in enumerate(laws[1:], 1):
            table = table.at[..., *[slice(states)] * known, :, :].set(law)
        return safe_log(table)

    def m_step(self, statistics: Float[Array, "*earlier K K"], current: Self) -> Values:
        full = (slice(self._num_states),) * (self.order - 1)
        opening = statistics.at[full].set(0).sum(tuple(range(self.order - 1)))
        return {"probs": statistics[full], "opening": opening}

    def constant_matrix(self) -> Float[Any, "K K"]:
        """Each state's next in the long run, which has the states' stationary distribution."""
        return self._stationary_laws()[0]

    def _opening_laws(self) -> list[Array]:
        """Of the second state, the third and so on, until `probs` applies."""
        return self._stationary_laws() if self._is_stationary else [self.opening] * (self.order - 1)

    def _stationary_laws(self) -> list[Array]:
        joint, laws = stationary(_over_histories(self.probs)).reshape(self.probs.shape[1:]), []
        while joint.ndim > 1:
            total = joint.sum(-1, keepdims=True)
            laws.append(jnp.where(total > 0, divide(joint, total), 1 / len(joint)))
            joint = total[..., 0]
        return laws[::-1]

    # The rest run on the host.

    def with_stationary_start(self) -> Self:
        if self.opening is not None:
            raise ValueError("A stationary start settles the first states. Leave opening out.")
        if (count := self._num_states**self.order) > _MOST_STATIONARY:
            raise ValueError(
                f"A stationary start is for up to {_MOST_STATIONARY:,} histories, and there are "
                f"{count:,}. Give initial as probabilities, or leave it out."
            )
        require_one_stationary(_over_histories(self._possible()) > 0)
        return replace(self, _is_stationary=True)

    def absent_paths(self) -> tuple[str, ...]:
        return ("opening",) * self._is_stationary

    def init(self, start: Start) -> Values:
        def rows(allowed: Mask) -> np.ndarray:
            flat = allowed.reshape(-1, start.states)
            staying = np.resize(np.eye(start.states, dtype=bool), flat.shape)
            return random_rows(flat, staying, start.attempt, start.rng).reshape(allowed.shape)

        guess = {"probs": rows(self._permitted())}
        return guess if self._is_stationary else guess | {"opening": rows(_pairs(self._possible()))}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared, prior = super().declarations(data), None
        if self.sticky and self._num_states:
            prior = Dirichlet(as_working_dtype(1 + self.sticky * np.eye(self._num_states)))
        masks = {"allowed": self._permitted, "unused": self._unreachable}
        found: Values = masks if data is None else {name: x() for name, x in masks.items()}
        declared["probs"] = declared["probs"]._replace(axes=history_axes(self.order), **found)
        return {path: own._replace(prior=prior) for path, own in declared.items()}

    def with_shapes(self, states: int) -> Self:
        histories_of(states, self.order)  # Refuses too many.
        shape, allowed = (states,) * (self.order + 1), self.allowed
        if isinstance(allowed, str):
            allowed = _nested(left_to_right(allowed, states).dense())
        part = replace(self, allowed=allowed, _num_states=states)
        require_shape("allowed", allowed and part._given_mask(), shape[:2], shape)
        require_shape("transition", self.probs, shape)
        require_shape("opening", self.opening, shape[:2])
        permitted = part._permitted()
        for history in np.argwhere(~permitted.any(-1))[:1].tolist():
            raise ValueError(f"allowed has no move after the states {history}. Allow one.")
        probs = _within("transition", self.probs, permitted)
        return replace(
            part, probs=probs, opening=_within("opening", self.opening, _pairs(permitted))
        )

    def possible_transitions(self) -> Possible:
        return _pairs(self._possible()) | _positive(self.opening, False)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        if self.allowed is None:
            return self
        mask, in_order = self._given_mask(), bool((np.diff(order) > 0).all())
        allowed = _nested(mask[np.ix_(*[order] * mask.ndim)])
        return replace(self, allowed=allowed, left_to_right=self.left_to_right and in_order)

    def _given_mask(self) -> Mask:
        return np.array(self.allowed, bool)

    def _permitted(self) -> Mask:
        """What the settings allow. A history that they rule out may go wherever its state may."""
        shape = (self._num_states,) * (self.order + 1)
        allowed = np.broadcast_to(True if self.allowed is None else self._given_mask(), shape)
        pairs = _pairs(allowed)
        ruled_out = ~_runs_of(pairs, self.order) & ~allowed.any(-1)
        return np.where(ruled_out[..., None], pairs, allowed)

    def _possible(self) -> Mask:
        return _positive(self.probs, self._permitted())

    def _unreachable(self) -> Mask:
        """The rows of `probs` whose history never happens. No fit moves or counts them."""
        possible, states = self._possible(), np.ones(self._num_states, bool)
        opening = _positive(self.opening, _pairs(possible))
        reached = _runs_of(opening, self.order) | self._is_stationary
        while True:  # A stationary chain loses the histories that nothing leads to.
            after = (reached[..., None] & possible).any(0)
            after = after if self._is_stationary else after | reached
            if (after == reached).all():
                return ~reached[..., None] & states
            reached = after


def _nested(allowed: Any) -> tuple:
    """A mask as nested tuples, which a static field can hold."""
    if is_traced(allowed):
        raise TypeError("allowed is part of the model's structure, and cannot be traced.")
    mask = np.atleast_1d(checked("allowed", allowed.toarray() if issparse(allowed) else allowed))
    require_truths(mask)

    def tuples(rows: list) -> tuple:
        return tuple(tuples(x) if isinstance(x, list) else x for x in rows)

    return tuples(mask.astype(bool).tolist())


def _positive(probs: Any, otherwise: Any) -> Any:
    return otherwise if probs is None or is_traced(probs) else np.asarray(probs) > 0


def _pairs(mask: Mask) -> Bool[np.ndarray, "K K"]:
    """The steps from one state to the next that some history allows."""
    return mask.reshape(-1, *mask.shape[-2:]).max(0)


def _runs_of(pairs: Bool[np.ndarray, "K K"], length: int) -> Mask:
    """The runs of so many states in which each step is one of `pairs`."""
    return reduce(lambda runs, _: runs[..., None] & pairs, range(length - 2), pairs)


def _over_histories(rows: Any) -> Any:
    """The square matrix from each history to the next. NumPy stays NumPy."""
    states, count = len(rows), rows[..., 0].size
    kept = np.arange(count)[:, None] % (count // states) == np.arange(count // states)
    return (kept[..., None] * rows.reshape(count, 1, states)).reshape(count, count)


def _within(name: str, probs: Any, allowed: Mask) -> Any:
    """Traced values cannot be refused, so what is forbidden goes to the rest of its row."""
    if probs is None:
        return None
    if is_traced(probs):
        kept = jnp.where(allowed, probs, 0)
        return kept * divide(probs.sum(-1, keepdims=True), kept.sum(-1, keepdims=True))
    for place in np.argwhere(~allowed & (probs > 0))[:1].tolist():
        raise ValueError(f"{name}{place} is {probs[*place]:g}, but allowed forbids it.")
    for row in np.argwhere(np.abs(probs.sum(-1) - 1) > 2e-3)[:1].tolist():
        raise ValueError(f"{name}{row} must sum to 1, but sums to {probs[*row].sum():.6g}.")
    return summing_to_one(name, probs)
