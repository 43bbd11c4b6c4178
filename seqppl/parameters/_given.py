"""The values and names that a user gives a model: checked, brought into shape, and shown."""

from collections.abc import Hashable, Mapping
from operator import length_hint
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Int
from numpyro.distributions import constraints
from scipy.sparse import issparse

from seqppl.data._values import state_code
from seqppl.parameters._declaration import RATES, SHARPNESS, STATE_AXES, Parameter, Values
from seqppl.parameters._paths import values_of
from seqppl.parameters._precision import is_traced
from seqppl.runtime._arguments import listing, plain, within_memory


def checked(name: str, value: Any, constraint: constraints.Constraint = constraints.real) -> Any:
    """A user's value as a float64 array of its own, or None. A traced one is not checked."""
    if value is None:
        return None
    if is_traced(value):
        return jnp.asarray(value, float)
    try:
        array = np.array(value, dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"{name} must be an array of numbers, got {value!r:.80}.") from None
    if constraint is RATES and array.ndim == 2:
        np.fill_diagonal(array, 0)
        for i, j in np.argwhere(~np.isfinite(array))[:1]:
            raise ValueError(f"{name}[{i}, {j}] must be finite, got {array[i, j]}.")
        for i, j in np.argwhere(array < 0)[:1]:
            raise ValueError(f"{name}[{i}, {j}] is {array[i, j]:g}, but a rate cannot be negative.")
    if not np.isfinite(array).all():
        raise ValueError(f"{name} must be finite, got {array[~np.isfinite(array)][0]}.")
    least = 0 if constraint is constraints.simplex else getattr(constraint, "lower_bound", -np.inf)
    is_open = isinstance(constraint, constraints.open_interval)
    strict = is_open or constraint is constraints.positive or constraint is SHARPNESS
    if (array <= least if strict else array < least).any():
        bound = "above" if strict else "at least"
        raise ValueError(f"{name} must be {bound} {least:g}, got {array.min()}.")
    most = getattr(constraint, "upper_bound", np.inf)
    if (array >= most if is_open else array > most).any():
        raise ValueError(
            f"{name} must be {'below' if is_open else 'at most'} {most:g}, got {array.max()}."
        )
    return array


def checked_value(path: str, value: Any, declared: Parameter, states: int) -> Any:
    """A value within its constraint, whose axes of states have that length, or None.

    One number stands for every state, if the parameter needs no other axes.
    """
    if (value := checked(path, value, declared.constraint)) is None:
        return None
    axes = [
        x for x in declared.axes if value.ndim >= len(declared.axes) or not x.endswith("channel")
    ]
    by_state = [axis in STATE_AXES for axis in axes]
    if by_state and all(by_state) and not value.ndim:
        value = spread_to(path, value, (states,) * len(by_state))
    if any(by_state):
        sizes = [*value.shape, *[1] * (len(by_state) - value.ndim)]
        shape = [states if flag else size for flag, size in zip(by_state, sizes, strict=False)]
        require_shape(path, value, (*shape, *sizes[len(shape) :]))
    return value


def checked_values(part: Any, given: Mapping[str, Any]) -> Values:
    """All of a part's values, with `given` in place of some, checked as a constructor would."""
    if not isinstance(given, Mapping):
        raise TypeError(f"Expected a dict from paths to values, got {given!r:.60}.")
    declared, values = part.declarations(), values_of(part)
    for path, value in given.items():
        if path not in declared:
            raise ValueError(f"There is no {path!r}. The parameters are {listing(declared)}.")
        new, old = checked(path, value, declared[path].constraint), values[path]
        if new is not None and old is not None:
            new = spread_to(path, new, old.shape)
        elif states := len(getattr(part, "states", ())):
            new = checked_value(path, new, declared[path], states)
        values[path] = new
    for path, own in declared.items():
        paths = [path, *(other for other in declared if declared[other].joins == path)]
        joined = [values[x] for x in paths]
        if own.joins or given.keys().isdisjoint(paths) or any(x is None for x in joined):
            continue
        if not is_traced(joined):
            values |= dict(zip(paths, _checked_whole(path, own, *joined), strict=True))
    return values


def _checked_whole(path: str, declared: Parameter, value: Any, last: Any = None) -> list[Any]:
    """What no single entry shows. `last` is the parameter that ends each row, if one does."""
    if declared.constraint is constraints.positive_definite:
        require_positive_definite(path, value)
    if declared.constraint is not constraints.simplex:
        return [value]
    if last is None:
        return [summing_to_one(path, value)]
    rows = summing_to_one(f"{path} with its last column", np.column_stack([value, last]))
    return [rows[:, :-1], rows[:, -1]]


def require_positive_definite(name: str, matrices: np.ndarray) -> None:
    for place in np.ndindex(matrices.shape[:-2]):
        sd = np.sqrt(np.abs(np.diag(matrices[place]))) + 1e-150
        scaled = matrices[place] / np.outer(sd, sd)
        if np.abs(scaled - scaled.T).max() > 1e-5 or np.linalg.eigvalsh(scaled)[0] <= 0:
            own = f"{name}{list(place)}" if place else name
            raise ValueError(f"{own} must be symmetric and positive definite.")


def require_ties(part: Any) -> None:
    values = values_of(part)
    for path, declared in part.declarations().items():
        value = values[path]
        if not declared.tied or value is None or is_traced(value):
            continue
        if (value != value[(0,) * declared.tied]).any():
            raise ValueError(f"{path} is tied, so give every state the same value.")


def require_shape(name: str, value: Any, *shapes: tuple[int, ...]) -> None:
    if value is not None and value.shape not in shapes:
        expected = " or ".join(map(str, dict.fromkeys(shapes)))
        raise ValueError(f"{name} must have shape {expected}, got {value.shape}.")


def require_order(name: str, table: Any, states: tuple[Hashable, ...]) -> None:
    """Values go by position, so a pandas table must not name the states in another order."""
    require_axes_in_order(name, axes_of(table), states)


def axes_of(table: Any) -> tuple[tuple[Hashable, ...], ...]:
    """The labels along each axis of a pandas table. Anything else has none."""
    return tuple(tuple(map(plain, axis)) for axis in getattr(table, "axes", ()))


def require_axes_in_order(name: str, axes: Any, states: tuple[Hashable, ...]) -> None:
    for axis in axes:
        if set(axis) == set(states) and axis != states:
            raise ValueError(
                f"{name} must be in the order of the states, {listing(states)}, "
                f"but is in the order {listing(axis)}."
            )


def spread_to(name: str, value: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Repeat one number, or one per state, over the remaining axes."""
    require_shape(name, value, shape, shape[:1], ())
    return (jnp if is_traced(value) else np).broadcast_to(value.T, shape[::-1]).T.copy()


def summing_to_one(name: str, rows: Any) -> np.ndarray:
    """Rows may be off by what float32 or a few printed decimals lose, and are then rescaled."""
    if is_traced(rows):
        return rows
    totals = rows.sum(-1, keepdims=True)
    for row in np.flatnonzero(np.abs(totals - 1) > 2e-3)[:1]:
        what = name if rows.ndim == 1 else f"Row {row} of {name}"
        raise ValueError(f"{what} must sum to 1, but sums to {totals.flat[row]:.6g}.")
    return np.where(np.abs(totals - 1) > 1e-12, rows / totals, rows)


def distinct_names(name: str, names: Any) -> tuple[Hashable, ...]:
    if isinstance(names, str | set) or not hasattr(names, "__iter__"):
        raise TypeError(f"{name} must be a list of names, got {names!r}.")
    within_memory(f"This list of {name}", 128 * length_hint(names))
    names = tuple(map(plain, names.tolist() if hasattr(names, "tolist") else names))
    if not all(isinstance(x, Hashable) for x in names):
        raise TypeError(f"{name} must be a list of names, got [{listing(names)}].")
    if not names or len(set(names)) < len(names) or any(x is None or x != x for x in names):
        raise ValueError(f"{name} must be one or more different names, got [{listing(names)}].")
    return names


def state_order(states: tuple[Hashable, ...], order: Any) -> Int[np.ndarray, " K"]:
    """The present position of each state that `order` lists."""
    if isinstance(order, Mapping):
        raise TypeError("order must be a list of the states. To change their names, use rename.")
    codes = np.array([state_code(state, states) for state in distinct_names("order", order)])
    if sorted(codes) != [*range(len(states))]:
        raise ValueError(f"order must list each state once: {listing(states)}.")
    return codes


def new_names(states: tuple[Hashable, ...], names: Any) -> tuple[Hashable, ...]:
    """From a list, or from a mapping of some of the old names."""
    if isinstance(names, Mapping):
        changes = {state_code(old, states): new for old, new in names.items()}
        names = [changes.get(k, state) for k, state in enumerate(states)]
    if len(names := distinct_names("names", names)) != len(states):
        raise ValueError(
            f"names must have one for each of the {len(states)} states, got [{listing(names)}]."
        )
    return names


def digits_for(value: np.ndarray, least: int) -> int:
    """The significant digits that tell the rows of `value` apart, as far as its type has them."""
    rows = np.atleast_1d(value)
    gap = np.ptp(rows, axis=0)
    closeness = np.abs(rows).max(0) / np.where(gap > 0, gap, np.inf)
    most = 9 if rows.dtype == np.float32 else 15
    return int(np.clip(3 + np.log10(np.max(closeness, initial=1)), least, most))


def shown(arguments: Mapping[str, Any]) -> list[str]:
    """Keyword arguments for a repr."""

    def show(value: Any) -> str:
        if not hasattr(value, "shape"):
            return repr(value)
        if is_traced(value):
            return f"<traced {value.shape}>"
        if issparse(value):
            return f"<sparse {value.shape}>"
        value = np.asarray(value)
        if not value.ndim and value.dtype.kind != "f":
            return repr(value.item())
        if value.size > 36:
            return f"<array {value.shape}>"
        if value.dtype == bool or not value.size:
            return repr(value.tolist())
        digits = digits_for(value, 6)
        return repr(np.vectorize(lambda x: float(f"{x:.{digits}g}"))(value).tolist())

    return [f"{name}={show(value)}" for name, value in arguments.items() if value is not None]
