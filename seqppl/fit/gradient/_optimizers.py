"""A user's optax optimiser in one form, and whether it has finished a whole update."""

from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Int, PyTree


class _SlowWeights(NamedTuple):
    """The state of a lookahead optimiser, with the slow parameters and the count of its syncs."""

    slow: PyTree
    syncs: Int[Array, ""]
    inner: Any


def as_transformation(optimizer: Any) -> optax.GradientTransformation | None:
    """An optimiser that takes plain parameters and returns plain updates. None stays None."""
    if optimizer is None:
        return None
    if not isinstance(optimizer, optax.GradientTransformation | optax.MultiSteps):
        raise TypeError(f"optimizer must be one such as optax.adam(0.05), got {optimizer!r}.")
    return _converted(optimizer)


def has_line_search(optimizer: Any) -> bool:
    """Of a user's optimiser, or None. A line search leaves the new loss in its state."""
    return optimizer is not None and optax.tree.get(_sample_state(optimizer), "value") is not None


def completed_update(old: Any, new: Any, moved: Array, noisy: bool) -> Bool[Array, ""]:
    """Whether the optimiser did more between two of its states than gather gradients.

    Only then does a small gain say that the fit has converged. With `noisy` gradients a gain is a
    new best, which a lookahead optimiser gives up at each sync, so there a whole period must pass.
    """
    done = [jnp.array(True)]
    pairs = zip(
        _within(old, optax.MultiStepsState), _within(new, optax.MultiStepsState), strict=True
    )
    done += [before.gradient_step != after.gradient_step for before, after in pairs]
    done += [moved | (state.count == 0) for state in _within(new, optax.ApplyEvery)]
    if noisy and isinstance(new, _SlowWeights):
        done.append(old.syncs != new.syncs)
    return jnp.stack(done).all()


@lru_cache(16)  # Each new optimiser object compiles anew.
def _converted(optimizer: Any) -> optax.GradientTransformation:
    state = _sample_state(optimizer)
    looks_ahead = bool(_within(state, optax.LookaheadState))
    if has_line_search(optimizer) and (looks_ahead or _within(state, optax.MultiStepsState)):
        raise ValueError(
            "A line search cannot work inside MultiSteps or lookahead. Use optax.adam."
        )
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optax.GradientTransformationExtraArgs(optimizer.init, optimizer.update)
    if looks_ahead:
        return _with_slow_weights(optimizer, isinstance(state, optax.LookaheadState))
    return optimizer


def _with_slow_weights(optimizer: Any, outermost: bool) -> optax.GradientTransformation:
    """The parameters are the fast ones. Whatever wraps a lookahead is shaped like the gradient."""

    def init(params: PyTree) -> _SlowWeights:
        start = optax.LookaheadParams.init_synced(params) if outermost else params
        return _SlowWeights(params, jnp.int32(0), optimizer.init(start))

    def update(updates: PyTree, state: _SlowWeights, params: PyTree, **extra: Any) -> tuple:
        change, inner = optax.with_extra_args_support(optimizer).update(
            updates, state.inner, optax.LookaheadParams(params, state.slow), **extra
        )
        synced = _within(inner, optax.LookaheadState)[0].steps_since_sync == 0
        slow = optax.apply_updates(state.slow, change.slow)
        return change.fast, _SlowWeights(slow, state.syncs + synced, inner)

    return optax.GradientTransformationExtraArgs(init, update)


def _sample_state(optimizer: Any) -> Any:
    """Lookahead asks for this pair of parameters, and any other optimiser takes it as a pytree."""
    return jax.eval_shape(optimizer.init, optax.LookaheadParams.init_synced(np.zeros(1)))


def _within(state: Any, kind: type) -> list[Any]:
    """The parts of an optimiser's state that are of one kind."""
    parts = jax.tree.leaves(state, is_leaf=lambda part: isinstance(part, kind))
    return [part for part in parts if isinstance(part, kind)]
