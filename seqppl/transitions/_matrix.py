"""`Matrix`: the same transition probabilities at every step."""

from dataclasses import KW_ONLY
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import Dirichlet, constraints

from seqppl.chain._numerics import divide, safe_log
from seqppl.data._sequences import Sequences
from seqppl.parameters._declaration import Parameter, Values, host_only, parameter
from seqppl.parameters._given import checked, require_shape, summing_to_one
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import non_negative
from seqppl.transitions._distribution import StepInputs, is_built_in
from seqppl.transitions._probabilities import checked_allowed, left_to_right
from seqppl.transitions._transitions import Transitions


class Matrix(Transitions):
    """A transition matrix `probs[K, K]`, from row to column. It is what `HMM` uses by default.

    `final[K]` holds the probabilities of ending, so that each row and its `final` sum to 1;
    `final=True` leaves them to the fit. `allowed[K, K]` is False for a forbidden transition, and
    "left_to_right" allows only staying or going to the next state. `sticky` is a prior that adds so
    many steps of staying in each state.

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

    def __post_init__(self) -> None:
        self.sticky = non_negative("sticky", self.sticky)
        self.left_to_right = isinstance(self.allowed, str)
        if not self.left_to_right:
            self.allowed = _hashable(checked("allowed", self.allowed))
        self.probs = checked("transition", self.probs, constraints.simplex)
        final: Any = None if self.final is False else self.final
        self.can_end = final is not None
        if final is True:
            final = None if self.probs is None else _remainders(self.probs)
        self.final = checked("final", final, constraints.simplex)
        if self.inputs is not False and type(self).potentials is Matrix.potentials:
            raise ValueError("A Matrix reads no inputs. Use transitions.Regression.")

    def arguments(self) -> Values:
        allowed = self.allowed and np.array(self.allowed, bool)
        return super().arguments() | {
            "final": True if self.can_end and self.final is None else self.final,
            "allowed": "left_to_right" if self.left_to_right else allowed,
            "sticky": self.sticky or None,
        }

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
        probs = _random_matrix(self._structure(), start.attempt, start.rng)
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
            staying = np.eye(self._num_states, self._num_states + self.can_end)
            prior = Dirichlet(as_working_dtype(1 + self.sticky * staying))
        allowed = self._structure if data is None else self._structure()
        return declared | {"probs": declared["probs"]._replace(allowed=allowed, prior=prior)}

    def with_shapes(self, states: int) -> Self:
        named = isinstance(self.allowed, str)
        allowed = left_to_right(self.allowed, states) if named else self.allowed
        allowed = checked_allowed(allowed, states, self.can_end)
        probs, final = _checked_rows(self.probs, self.final, allowed, states)
        sized = replace(
            self, probs=probs, final=final, allowed=_hashable(allowed), _must_leave=False
        )
        return super(Matrix, sized).with_shapes(states)

    def possible_transitions(self) -> Bool[np.ndarray, "K K"]:
        if not is_built_in(self):
            return super().possible_transitions()
        unknown = self.probs is None or is_traced(self.probs)
        return self._structure() if unknown else np.asarray(self.probs) > 0

    def without_staying(self) -> Self:
        """The matrix as `Durations` holds it, where a transition leads to another state."""
        if self.sticky:
            raise ValueError(
                "sticky is a prior on staying, but duration says how long a state stays."
            )
        part, probs = replace(self, _must_leave=True), self.probs
        if probs is None and (part._structure().sum(1) == 1).all():
            probs = part._structure().astype(float)
        elif is_traced(probs):
            leaving = ~np.eye(len(probs), dtype=bool)
            probs = _restricted(probs, leaving | ~(leaving & (probs > 0)).any(1, keepdims=True))
        return replace(part, probs=probs)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        allowed = self.allowed and _hashable(np.array(self.allowed)[order][:, order])
        in_order = self.left_to_right and bool((np.diff(order) > 0).all())
        return replace(self, allowed=allowed, left_to_right=in_order)

    def _structure(self) -> Bool[np.ndarray, "K K"]:
        """What the settings allow. Between visits, only a state with nowhere to go may stay."""
        count = self._num_states or len(self.probs)
        allowed = np.ones((count, count), bool)
        allowed = allowed if self.allowed is None else np.array(self.allowed, bool)
        if not self._must_leave:
            return allowed
        leaving = allowed & ~np.eye(count, dtype=bool)
        return leaving | np.diag(~leaving.any(1))


def _hashable(mask: Any) -> Any:
    """Nested tuples, which a static field can hold."""
    if is_traced(mask):
        raise TypeError("allowed is part of the model's structure, and cannot be traced.")
    if mask is None:
        return None
    return tuple(map(tuple, mask.tolist())) if mask.ndim == 2 else tuple(mask.ravel().tolist())


def _remainders(probs: Float[Any, "K K"]) -> Float[Any, " K"]:
    """What each row leaves for ending."""
    left = (1 - probs.sum(-1)).clip(0)
    return left if is_traced(left) else left.round(12)


def _restricted(probs: Float[Array, "K K"], allowed: Bool[Any, "K K"]) -> Float[Array, "K K"]:
    """Traced values cannot be refused, so what is forbidden goes to the rest of its row."""
    kept = jnp.where(allowed, probs, 0)
    return kept * divide(probs.sum(1, keepdims=True), kept.sum(1, keepdims=True))


def _checked_rows(probs: Any, final: Any, allowed: np.ndarray | None, states: int) -> tuple:
    require_shape("transition", probs, (states, states))
    require_shape("final", final, (states,))
    known_final = final is not None and not is_traced(final)
    if known_final and not 0 < final.max() <= 1:
        raise ValueError(
            "final must hold probabilities, one of them above 0, or no sequence could end. "
            "Each row of transition and its entry of final sum to 1."
        )
    if allowed is not None:
        if is_traced(probs):
            probs = _restricted(probs, allowed)
        elif probs is not None and probs[~allowed].any():
            i, j = np.argwhere(~allowed & (probs > 0))[0]
            raise ValueError(f"transition[{i}, {j}] is {probs[i, j]:g}, but allowed forbids it.")
        if known_final and (stuck := ~allowed.any(1) & (final < 1)).any():
            raise ValueError(f"State {stuck.argmax()} has no allowed move, so its final must be 1.")
    if probs is None or is_traced((probs, final)):
        return probs, final
    if final is None:
        return summing_to_one("transition", probs), None
    rows = summing_to_one("transition with its final", np.column_stack([probs, final]))
    return rows[:, :-1], rows[:, -1]


def _random_matrix(
    allowed: Bool[np.ndarray, "K K"], attempt: int, rng: np.random.Generator
) -> Float[np.ndarray, "K K"]:
    """States persist, except in every fourth attempt. A row with nothing allowed stays 0."""
    states = len(allowed)
    probs = np.full((states, states), 1 / states)
    if attempt:
        probs = rng.dirichlet(np.full(states, 4.0), states)
    stay = 0.8 if attempt == 0 else 0 if attempt % 4 == 2 else rng.uniform(0.6, 0.95)
    probs = allowed * (stay * np.eye(states) + (1 - stay) * probs)
    return probs / np.maximum(probs.sum(1, keepdims=True), 1e-300)
