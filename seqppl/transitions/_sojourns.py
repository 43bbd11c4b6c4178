"""The sojourns on a path of states, which give durations their starting values and `longest`."""

from functools import cache

import numpy as np
from jaxtyping import Bool, Float, Int

from seqppl.data._sequences import Sequences
from seqppl.emissions import Categorical
from seqppl.emissions._family import Family
from seqppl.emissions._starts import starting_values
from seqppl.parameters._declaration import Values
from seqppl.parameters._paths import with_values
from seqppl.parameters._start import Start
from seqppl.transitions._hazards import enough_ages, lengths_to_try, too_long
from seqppl.transitions._successors import MOST_STATES

_MARGIN = 1.15  # A model with durations may find sojourns somewhat longer than the pilot did.
_LISTED_MARGIN = 1.5  # A `Categorical` has no tail, so later data must fit within it too.
_TOLERANCE = 0.01

Path = Int[np.ndarray, " N"]
Sojourns = Float[np.ndarray, "2 K length"]
"""How many sojourns last each length from 1: those that end, and those that outlast a sequence."""


@cache
def counting(first: int, count: int) -> Sequences:
    """One sequence that counts up from `first`."""
    return Sequences(first + np.arange(count))


def guess_from_path(duration: Family, ages: Sequences, start: Start) -> Values:
    """Starting values for `duration`, whose data is `ages`, from the sojourns on a guessed path."""
    size = ages.layout.size
    weights = np.full((size, start.states), 1 / size)
    if start.guess_path is not None:
        states, lengths, _ = _runs(start.guess_path(), start.data)
        # Every other start weights a sojourn by its length, so that blips count for little.
        np.add.at(weights, (np.minimum(lengths, size) - 1, states), lengths ** (start.attempt % 2))
    rows = np.arange(size)
    return starting_values(
        duration, Start(start.states, ages, start.rng, start.attempt, rows, weights)
    )


def count_sojourns(states: int, path: Path, data: Sequences) -> Sojourns:
    sojourns = np.zeros((2, states, 2 * MOST_STATES // states))
    state, lengths, censored = _runs(path, data)
    np.add.at(
        sojourns, (censored.astype(int), state, np.minimum(lengths, sojourns.shape[2]) - 1), 1
    )
    return sojourns


def longest_for(sojourns: Sojourns, duration: Family, held: Values, least: int) -> int:
    """The `longest`, from `least` on, that suits these sojourns. `held` has the fixed values."""
    seen, states = 1 + np.flatnonzero(sojourns.any((0, 1))).max(initial=0), sojourns.shape[1]
    if isinstance(duration, Categorical):
        wanted = max(min(_LISTED_MARGIN * seen, MOST_STATES // states), seen)
        longest = next((x for x in lengths_to_try(states) if x >= wanted), None)
    else:
        guess = with_values(
            duration, _guess_from_sojourns(duration, sojourns[..., : seen + 1]) | held
        )
        longest = enough_ages(guess, least, _TOLERANCE, sojourns[0].any(1))
    if longest is None:
        raise too_long(states, f"The data's sojourns, which reach at least {seen:,} steps,")
    return longest


def longest_for_most(sojourns: Sojourns) -> int:
    """The `longest` that nearly all the sojourns end within, whatever their family."""
    ended = sojourns[0].cumsum(1)
    lengths = 1 + (ended >= (1 - _TOLERANCE) * ended[:, -1:]).argmax(1)
    tried = list(lengths_to_try(len(ended)))
    return next((x for x in tried if x >= _MARGIN * lengths.max()), tried[-1])


def _runs(path: Path, data: Sequences) -> tuple[Path, Path, Bool[np.ndarray, " n"]]:
    """For each sojourn: its state, its length, and whether it reaches the end of its sequence."""
    first = data.layout.step == 0
    begins = np.flatnonzero(first | (path != np.roll(path, 1)))
    return path[begins], np.diff(begins, append=len(path)), np.roll(first[begins], -1)


def _guess_from_sojourns(duration: Family, sojourns: Sojourns) -> Values:
    """A sojourn that outlasts its sequence counts only if it is already longer than usual."""
    (ended, censored), lengths = sojourns, np.arange(1, sojourns.shape[2] + 1)
    usual = ended @ lengths / ended.sum(1).clip(1)
    stretched = np.round(_MARGIN * (lengths - 1)).astype(int)
    weights = (ended + censored * (lengths > usual[:, None])).T + 1e-12
    ages, rng = counting(0, int(stretched[-1]) + 1), np.random.default_rng(0)
    return starting_values(duration, Start(weights.shape[1], ages, rng, 0, stretched, weights))
