"""One chain of NUTS on the host: its start, and how its warm-up tunes it.

The mass matrix is estimated anew after each of a series of windows, which double in length. The
step size adapts throughout, by stochastic approximation, and the final stretch settles it.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from seqppl.fit.bayes._diagnostics import MAX_TREE_DEPTH
from seqppl.fit.bayes._mass_matrix import Window, first_scale
from seqppl.fit.bayes._target import Target, start_of
from seqppl.fit.bayes._trajectories import Iterations, Point, Scale, Tuning, evaluated, iterations
from seqppl.parameters._declaration import Values

_FIRST_WINDOW = 8
_EARLY = 32  # Within so many iterations, the mass matrix changes beyond recognition.
_FULL_TREES = 250  # So many at the end of the warm-up explore as far as the draws will.
_QUARTER_ORBIT = 1.5  # The time in which a trajectory in a standard normal forgets its start.


class Chain(NamedTuple):
    """`settling` sums 1, the log step size, the rejection and its square over the final stretch."""

    point: Point
    scale: Scale
    step_size: float
    window: Window
    settling: Float[np.ndarray, " 4"]


def started(target: Target, rng: np.random.Generator) -> Chain:
    """Near the target's start, by about as much as the posterior is wide."""
    shake = 2 * rng.standard_normal(target.size) / np.sqrt(float(target.problem.size) + 16)
    scale = first_scale(target)
    if (point := evaluated(target, np.asarray(start_of(target)) + shake, scale)) is None:
        raise ValueError("The sampler cannot start: the priors rule out what the data suggests.")
    return Chain(point, scale, 1.0, Window.empty(scale), np.zeros(4))


class Warmup(NamedTuple):
    """The schedule of the first `length` iterations of a chain."""

    length: int
    target_accept: float

    def window_ends(self) -> list[int]:
        last = self.length - max(self.length // 5, min(self.length // 3, 50))
        if last < _FIRST_WINDOW:
            return []
        doublings = (last // _FIRST_WINDOW).bit_length() - 1
        return [_FIRST_WINDOW << i for i in range(doublings)] + [last]

    def stops(self) -> list[int]:
        """The numbers of iterations that no call of `advanced` may run past."""
        return [*self.window_ends(), self.length - _FULL_TREES, self.length]

    def advanced(
        self, target: Target, chain: Chain, rng: np.random.Generator, done: int, count: int
    ) -> tuple[Chain, Values]:
        """The chain after `count` more iterations, and their records."""
        numbers = done + np.arange(count)
        gains = (numbers < self.length) * 4 / np.sqrt(numbers + 4)
        depth = self._max_depth(done, chain.step_size)
        tuning = Tuning(chain.scale, chain.step_size, gains, self.target_accept, depth)
        found = iterations(target, chain.point, tuning, rng)
        chain = chain._replace(point=found.last(), step_size=float(found.step_size))
        if done < max(self.window_ends(), default=0):
            chain = self._in_window(chain, found, done + count)
        elif done < self.length:
            chain = self._in_final_stretch(chain, found, done + count)
        return chain, found.records

    def _max_depth(self, done: int, step_size: float) -> int:
        """To learn the mass matrix takes only a quarter of an orbit, where NUTS runs for half."""
        if done >= max(min(_EARLY, self.length // 2), self.length - _FULL_TREES):
            return MAX_TREE_DEPTH
        leaps = _QUARTER_ORBIT / max(step_size, 2**-MAX_TREE_DEPTH)
        return int(np.clip(np.ceil(np.log2(1 + leaps)), 2, MAX_TREE_DEPTH))

    def _in_window(self, chain: Chain, found: Iterations, done: int) -> Chain:
        window = chain.window.added(found.points)
        if done not in self.window_ends():
            return chain._replace(window=window)
        scale = window.scale(chain.scale)
        # A step size is slow to grow, so it starts again from what suits a standard normal.
        afresh = done <= _EARLY and scale is not chain.scale
        step_size = len(scale) ** -0.25 if afresh else chain.step_size
        return chain._replace(scale=scale, step_size=step_size, window=Window.empty(scale))

    def _in_final_stretch(self, chain: Chain, found: Iterations, done: int) -> Chain:
        rejection = 1 - found.records["stat.acceptance_rate"].astype(float)
        log_step = np.log(found.records["stat.step_size"].astype(float).clip(1e-30))
        sums = np.sum([np.ones_like(rejection), log_step, rejection, rejection**2], 1)
        chain = chain._replace(settling=chain.settling + sums)
        return chain._replace(step_size=_settled(*chain.settling)) if done == self.length else chain


def _settled(count: float, log_steps: float, rejections: float, squares: float) -> float:
    """The typical step size of the final stretch, less a margin for what it may have missed.

    In a normal posterior, the rejection's mean square is about twice its squared mean. More than
    that shows places where the step is too long, such as a funnel's neck.
    """
    evenness = min(2 * rejections**2 / (count * squares), 1) if squares else 1
    return float(np.exp(log_steps / count) * np.sqrt(evenness) * count / (count + 5))
