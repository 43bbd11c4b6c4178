"""What a family's `guess` says beyond the start: each field's size, and a weak prior on it."""

from typing import TYPE_CHECKING, Any

import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution, LogNormal, Normal, Uniform, constraints

from seqppl.emissions._reading import Spread
from seqppl.parameters._declaration import SHARPNESS, Scales, Values
from seqppl.parameters._precision import as_working_dtype

if TYPE_CHECKING:
    from seqppl.emissions._family import Family


def guessed(
    family: "Family", mean: Float[np.ndarray, "K D"], sd: Float[np.ndarray, "K D"]
) -> Values:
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


def ranges(family: "Family", spread: Spread) -> dict[str, tuple[np.ndarray, Any]]:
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


def guessed_scales(family: "Family", spread: Spread) -> Scales:
    """A probability's floor goes by its guess, as a geometric's may truly be 1e-8.

    A positive field whose guess shrinks with the sd is a scale. Its floor is its guess at the
    least sd that a Gaussian may have.
    """
    found, declared = ranges(family, spread), family.declarations()
    floors = {
        name: np.minimum(guess, 1 - guess).clip(1e-12)
        for name, (guess, _) in found.items()
        if declared[name].constraint is constraints.unit_interval
    }
    for name, (guess, _) in found.items():
        if declared[name].constraint is constraints.positive and not family.is_discrete():
            with np.errstate(all="ignore"):
                least = np.ravel(family.guess(spread.mean[None], spread.floor[None])[name])
            if np.all((least > 0) & (least < guess / 10)):
                floors[name] = least
    return Scales(floors, {name: unit for name, (_, unit) in found.items()}, {})


def guessed_priors(family: "Family", spread: Spread) -> dict[str, Distribution]:
    """Around the guess for all the data: normal, log-normal above 0, or flat between bounds."""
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
