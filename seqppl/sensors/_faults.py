"""The ways a sensor fails, as the hidden states of a `Chain`.

Sizes are in standard deviations of the healthy residual, so that no unit matters. Each kind has
substates for its size, and a drift climbs a ladder of them.
"""

from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.chain._chain import Chain
from seqppl.chain._forward import predict
from seqppl.data._packing import round_up
from seqppl.runtime._compiled import compiled
from seqppl.runtime._machine import require_unforked
from seqppl.sensors._healthy import Evidence

KINDS = ("healthy", "spike", "biased", "drifting", "stuck", "noisy")
FAULTS = KINDS[2:]

_RUNGS = np.array([0.4, 0.8, 1.2, *(1.7 * 1.4 ** np.arange(11))])
_BIASES, _RATES, _NOISES = _RUNGS[3:], (0.18, 0.8), np.array([1.5, 2.5, 4, 8, 20, 80])
_BLUR = 0.12  # A rung stands for the sizes within about this share of its own.
_SPIKE, _SPIKE_RATE, _SPIKE_AGAIN = 10.0, 1e-3, 0.05
_REPAIR, _SWITCH = 1e-4, 1e-4


class _State(NamedTuple):
    """The offset is `now` after `before`, give or take `blur`. `recall` is the share of the last
    residual's usual pull that it keeps, and `entry` its share of its kind's onsets."""

    kind: str
    now: float = 0
    before: float = 0
    blur: float = 0
    noise: float = 0
    recall: float = 1
    entry: float = 0


def size_prior(sizes: np.ndarray, usual: float) -> np.ndarray:
    """Falls as a power, so that a fault far larger than usual is still possible."""
    weights = 1 / (1 + (np.log(sizes / usual) / 0.7) ** 2) ** 2
    return weights / weights.sum()


def _layout() -> tuple[list[_State], dict[tuple[int, int], float]]:
    """The substates, and the moves among those of a fault other than staying."""
    states = [_State("healthy"), _State("spike", noise=_SPIKE), _State("healthy", recall=0)]
    states.append(_State("stuck", entry=1))
    for noise, share in zip(_NOISES, size_prior(_NOISES, 2.5), strict=True):
        states.append(_State("noisy", noise=noise, recall=1 / (1 + noise**2), entry=share))
    moves = {}
    for sign in (1, -1):
        for size, share in zip(sign * _BIASES, size_prior(_BIASES, 3.5), strict=True):
            moves[len(states), len(states) + 1] = 1.0
            states.append(_State("biased", size, 0, _BLUR * abs(size), entry=share / 2))
            states.append(_State("biased", size, size, _BLUR * abs(size)))
        for rate, share in zip(_RATES, (0.8, 0.2), strict=True):
            rungs = _RUNGS[_RUNGS >= rate]
            for i, size in enumerate(rungs):
                if i + 1 < len(rungs):
                    moves[len(states), len(states) + 1] = min(rate / (rungs[i + 1] - size), 1)
                now, entry = sign * size, share / 2 * (i == 0)
                states.append(_State("drifting", now, now - sign * rate, _BLUR * size, entry=entry))
    return states, moves


_STATES, _MOVES = _layout()
_TABLE: Any = _State._make(map(np.array, zip(*_STATES, strict=True)))
_HEALTHY, _SPIKED, AFTER_SPIKE, _STUCK = range(4)
MEMBERS = np.array(KINDS)[:, None] == _TABLE.kind
"""`[kind, substate]`."""
FAULTY = MEMBERS[2:].any(0)
Beliefs = Float[np.ndarray, "*steps K"]
"""Log-probabilities of the substates."""


def scores(evidence: Evidence, df: float) -> Float[np.ndarray, "N K"]:
    """Each substate's log-likelihood, less the healthy one's."""
    residual, carried, memory, scale, wide, repeat = (x[:, None] for x in evidence)
    s, pull = _TABLE, memory * _TABLE.recall
    off = residual - s.now - s.recall * carried + pull * s.before
    square = s.recall * scale**2 + (1 - s.recall) * wide**2 + s.noise**2
    square = square + (s.blur * (1 - pull * (s.before != 0))) ** 2
    tails = np.where(s.kind == "spike", 1.0, df)
    density = -np.log(square) / 2 - (tails + 1) / 2 * np.log1p(off**2 / square / tails)
    node = np.nan_to_num(density - density[:, :1])
    # Where the reading repeats, no state can be as sure of that as a stuck sensor is.
    same, differs = np.isfinite(repeat), repeat == np.inf
    node = np.where(same, np.minimum(node, -0.8 * repeat), node)
    node[:, _STUCK] = np.where(same, -repeat, np.where(differs, -np.inf, 0))[:, 0]
    return node


class Faults:
    """The chain's moves, for a sensor that is expected to last `lifetime` steps.

    Until an alarm a fault lasts for good, so that the evidence for it can grow without bound. After
    one it may be repaired, or turn into another.
    """

    def __init__(self, lifetime: float) -> None:
        self.lifetime = lifetime
        onset, count = _TABLE.entry / len(FAULTS) / lifetime, len(_STATES)
        moves = np.zeros((count, count))
        moves[~FAULTY] = onset
        moves[~FAULTY, _SPIKED] = _SPIKE_RATE, _SPIKE_AGAIN, _SPIKE_RATE
        for move, chance in _MOVES.items():
            moves[move] = chance
        rest = np.arange(count)
        rest[[_SPIKED, AFTER_SPIKE]] = AFTER_SPIKE, _HEALTHY
        moves[np.arange(count), rest] += 1 - moves.sum(1)
        after = moves.copy()
        after[FAULTY] = (1 - _REPAIR - _SWITCH) * moves[FAULTY] + _SWITCH * FAULTY / FAULTY.sum()
        after[FAULTY, AFTER_SPIKE] = _REPAIR
        with np.errstate(divide="ignore"):
            self._edges = np.log([moves, after])
            self.fresh: Beliefs = np.log(np.eye(count)[_HEALTHY])

    def __getstate__(self) -> dict[str, float]:
        return {"lifetime": self.lifetime}

    def __setstate__(self, state: dict[str, float]) -> None:
        vars(self).update(vars(Faults(**state)))

    def filtered(self, beliefs: Beliefs, alarmed: np.ndarray, node: np.ndarray) -> Beliefs:
        """Several chains carried on from their `beliefs[S, K]`, through `node[S, N, K]`."""
        require_unforked()
        edges, steps = self._edges[alarmed.astype(int)], node.shape[1]
        return np.array(_filtered(beliefs, _padded(node), edges), float)[:, :steps]

    def smoothed(self, node: Float[np.ndarray, "N K"]) -> Float[np.ndarray, "N kinds"]:
        """The kind at each step, given that the sensor was healthy before and is faulty after."""
        stop, edge = np.where(FAULTY, 0, -np.inf), self._edges[0]
        chain = Chain(edge[_HEALTHY], _padded(node[None], 256)[0], edge, stop, len(node))
        return np.asarray(chain.marginals(), float)[: len(node)] @ MEMBERS.T


def log_odds(beliefs: Beliefs) -> Float[np.ndarray, "*steps"]:
    """Of a lasting fault."""
    return np.logaddexp.reduce(beliefs[..., FAULTY], -1) - np.logaddexp.reduce(
        beliefs[..., ~FAULTY], -1
    )


def likeliest(beliefs: Beliefs) -> Int[np.ndarray, "*steps"]:
    """The place in `FAULTS` of the most probable one."""
    return (np.exp(beliefs) @ MEMBERS[2:].T).argmax(-1)


def _padded(node: np.ndarray, least: int = 64) -> np.ndarray:
    """To one of a few lengths, each of which compiles once."""
    steps = node.shape[1]
    return np.pad(node, ((0, 0), (0, round_up(max(steps, least * (steps > 1))) - steps), (0, 0)))


@compiled
@jax.vmap
def _filtered(belief: Array, node: Array, edge: Array) -> Array:
    return Chain(predict(belief, edge), node, edge).forward()[0]
