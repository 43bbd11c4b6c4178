"""What a family's `guess` says beyond the start: each field's size, and a weak prior on it."""

from typing import Any

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution, LogNormal, Normal, Uniform, constraints

from seqppl.data._sequences import Sequences
from seqppl.emissions._reading import Spread, read_once, spread_of
from seqppl.parameters._declaration import SHARPNESS, Parameter, Values
from seqppl.parameters._precision import as_working_dtype


def guessed(family: Any, mean: Float[np.ndarray, "K D"], sd: Float[np.ndarray, "K D"]) -> Values:
    """The family's guess, checked, and with a value for each state and channel."""
    guess, declared = dict(family.guess(mean, sd)), family.declarations()
    for name in declared:
        value = np.asarray(guess.get(name, np.nan), float)
        guess[name] = value if value.ndim > 2 else np.broadcast_to(value, mean.shape)
        if not np.isfinite(value).all() or not np.all(declared[name].constraint(guess[name])):
            raise ValueError(
                f"{type(family).__name__}.guess must give {name!r} a value within "
                f"{declared[name].constraint}, got {value.tolist()!r:.80}."
            )
    return {name: guess[name] for name in declared}


def ranges(family: Any, spread: Spread) -> dict[str, tuple[np.ndarray, Any]]:
    """Each field's guess for all the data, and its unit.

    A real field's unit is how far its guess moves when the data moves by one sd.
    """
    mean, sd = spread.mean[None], spread.sd[None]
    found: Values = {name: (value[0], 1) for name, value in guessed(family, mean, sd).items()}
    for name, declared in family.declarations().items():
        if declared.constraint is constraints.real:
            with np.errstate(all="ignore"):
                unit = np.abs(family.guess(mean + sd, sd)[name] - found[name][0]).reshape(-1)
            found[name] = found[name][0], np.where(np.isfinite(unit) & (unit > 0), unit, 1)
    return found


def with_guessed_scales(
    family: Any, declared: dict[str, Parameter], data: Sequences
) -> dict[str, Parameter]:
    """With a scale or a floor, from the family's guess, for each field that declares none."""
    wanted = {
        name: own
        for name, own in declared.items()
        if (own.constraint is constraints.real and own.scale is None)
        or (own.constraint is constraints.positive and own.floor is None)
        or (own.constraint is constraints.unit_interval and own.floor is None)
    }
    if not wanted:
        return declared
    spread = response_spread(family, data)
    found, declared = ranges(family, spread), dict(declared)
    for name, own in wanted.items():
        guess, unit = found[name]
        if own.constraint is constraints.real:
            declared[name] = own._replace(scale=unit)
        elif own.constraint is constraints.unit_interval:  # A geometric's may truly be 1e-8.
            declared[name] = own._replace(floor=np.minimum(guess, 1 - guess).clip(1e-12))
        elif own.constraint is constraints.positive and not family.is_discrete():
            declared[name] = own._replace(floor=_floor_of_scale(family, name, guess, spread))
    return declared


def _floor_of_scale(family: Any, name: str, guess: np.ndarray, spread: Spread) -> Any:
    """A field whose guess shrinks with the sd is a scale, floored at its guess for the least sd."""
    with np.errstate(all="ignore"):
        least = np.ravel(family.guess(spread.mean[None], spread.floor[None])[name])
    return least if np.all((least > 0) & (least < guess / 10)) else None


def response_spread(family: Any, data: Sequences) -> Spread:
    """The spread of the family's `response_values` in all the data."""

    def make() -> Spread:
        source, rows = read_once(family, data), family.response_values(data, slice(None))
        return source.spread if np.may_share_memory(rows, source.rows) else spread_of(rows)

    return data.cached(("spread", family.encoding_key(data)), make)


def guessed_priors(family: Any, spread: Spread) -> dict[str, Distribution]:
    """Priors around the overall guess: normal, log-normal above 0, or flat between bounds."""
    priors: dict[str, Distribution] = {}
    for name, (centre, unit) in ranges(family, spread).items():
        support = family.declarations()[name].constraint
        lower, upper = (getattr(support, end, None) for end in ("lower_bound", "upper_bound"))
        if lower == 0 and (upper is None or support is SHARPNESS):
            priors[name] = LogNormal(as_working_dtype(np.log(centre)), as_working_dtype(1.5))
        elif lower is not None and upper is not None:
            priors[name] = Uniform(as_working_dtype(lower), as_working_dtype(upper))
        elif support is not constraints.simplex:
            real = support is constraints.real
            priors[name] = Normal(
                centre, as_working_dtype(2.5 * (unit if real else 1 + abs(centre)))
            )
    return priors
