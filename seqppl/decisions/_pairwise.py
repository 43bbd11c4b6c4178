"""Costs on neighbouring pairs of labels."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float, Int

from seqppl.chain._differentiable import Beliefs, beliefs
from seqppl.chain._lanes import Lanes, Steps, path_scores
from seqppl.chain._viterbi import viterbi
from seqppl.data._packing import Layout
from seqppl.decisions._allowed import Allowed
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import both_paths, end_to_end, finite_costs, price
from seqppl.decisions._smoothed import Labels, Smoothed, Terms, mean_mistake, one_hot
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._compiled import compiled

_TEMPERATURE = 1 / 16  # Of the softened decision, in units of the mean mistake.


class Pairwise(PathLoss):
    """Price the switches between states as well as the states.

    `false_switch` is paid where the action changes and the truth does not, `missed_switch` where
    the truth changes and the action does not, and `wrong_step` for each wrong state.
    `costs[a][b][y][z]` adds any cost for the actions a then b, when the truth is y then z.
    The action is a path that the model finds possible, unless `only_allowed=False`.

    >>> Pairwise(false_switch=2, missed_switch=5)(["a", "b", "b"], ["a", "a", "b"])
    8.0
    """

    def __init__(
        self,
        false_switch: float = 1,
        missed_switch: float = 1,
        wrong_step: float = 1,
        *,
        costs: Any = None,
        only_allowed: bool = True,
    ) -> None:
        self._only_allowed = bool(only_allowed)
        names = "false_switch", "missed_switch", "wrong_step"
        self._prices = dict(
            zip(names, map(price, names, (false_switch, missed_switch, wrong_step)), strict=True)
        )
        self._table = None if costs is None else finite_costs("costs", costs)

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        if states is None and self._table is not None:
            states = range(len(self._table))
        return float(self._by_step(*both_paths(action, true_path, states), starts=0).sum())

    def __repr__(self) -> str:
        prices = ", ".join(f"{name}={value}" for name, value in self._prices.items())
        table = ", costs=<table>" * (self._table is not None)
        return f"Pairwise({prices}{table}{self._freedom()})"

    def _realised_by_step(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " N"]:
        paths = both_paths(*end_to_end(actions, truths), posterior.state_names)
        return self._by_step(*paths, starts=posterior.layout.starts)

    def _by_step(
        self, taken: Int[np.ndarray, " N"], truth: Int[np.ndarray, " N"], states: tuple, starts: Any
    ) -> Float[np.ndarray, " N"]:
        """A pair's cost falls on its later step. No pair ends at one of the sequences' `starts`."""
        false_switch, missed_switch, wrong_step = self._prices.values()
        taken_before, truth_before = np.roll(taken, 1), np.roll(truth, 1)
        switched, changed = taken != taken_before, truth != truth_before
        pairs = false_switch * (switched & ~changed) + missed_switch * (changed & ~switched)
        if (table := self._checked_table(len(states))) is not None:
            pairs += table[taken_before, taken, truth_before, truth]
        return pairs * ~np.isin(np.arange(len(truth)), starts) + wrong_step * (taken != truth)

    def _checked_table(self, states: int) -> np.ndarray | None:
        if self._table is not None and self._table.shape != (states,) * 4:
            raise ValueError(f"costs must have shape {(states,) * 4}, got {self._table.shape}.")
        return self._table

    def _decide(self, posterior: Posterior) -> Decision:
        mixture, layout, states = posterior._mixture, posterior.layout, len(posterior.state_names)
        table = self._checked_table(states)
        within_memory("Pairwise", 2 * layout.cells * states**2)
        pairs = mixture.packed(_queries.pair_marginals, width=states)
        savings, path = _cheapest(
            mixture.packed_marginals, pairs, layout.steps, table, *self._prices.values()
        )
        allowed = Allowed(posterior, self._only_allowed)
        if not allowed.surely_holds(path):
            path = allowed.best(savings.node, savings.edge)
        codes, costs = layout.unpack(path), layout.unpack(_step_costs(savings, path))
        return StepDecision(posterior, layout.totals(costs), True, codes, step_costs=costs)

    def _smoothed(self, states: tuple, layout: Layout) -> Smoothed:
        table, prices = self._checked_table(len(states)), list(self._prices.values())
        within_memory("Pairwise", 8 * layout.cells * len(states) ** 2)
        regrets = np.zeros(0) if table is None else np.ravel(table - table.min((0, 1)))
        unit = mean_mistake([*prices, *regrets])
        scaled = None if table is None else table / unit, *(x / unit for x in prices)
        return Smoothed(Partial(_smoothed_terms), scaled, unit)


def _savings(
    marginals: Float[Array, "T K B"],
    pairs: Float[Array, "T K K B"],
    steps: Steps,
    table: Float[Array, "K K K K"] | None,
    false_switch: float,
    missed_switch: float,
    wrong_step: float,
) -> Lanes:
    """The expected costs, negated, as the potentials of a chain of actions."""
    same = jnp.eye(marginals.shape[1], dtype=bool)[..., None]
    stays, moves = (jnp.where(mask, pairs, 0).sum((1, 2), keepdims=True) for mask in (same, ~same))
    edge = jnp.where(same, missed_switch * moves, false_switch * stays)
    if table is not None:
        edge += jnp.einsum("abyz,tyzl->tabl", table, pairs, precision="highest")
    return Lanes(-wrong_step * (1 - marginals), -edge, steps)


@compiled
def _cheapest(*arguments: Any) -> tuple[Lanes, Int[Array, "T B"]]:
    """The `_savings`, and the cheapest path, which Viterbi finds."""
    lanes = _savings(*arguments)
    return lanes, viterbi(lanes)


def _smoothed_terms(found: Beliefs, labels: Labels, prices: tuple) -> Terms:
    """The softened decision is a softmax over all paths, of their negated expected costs."""
    steps, each, marginals = found.lanes.steps, jnp.eye(found.states, dtype=bool), found.marginals()
    node, edge, *_ = _savings(marginals, found.pair_marginals(each), steps, *prices)
    policy = beliefs(Lanes(node / _TEMPERATURE, jnp.asarray(edge) / _TEMPERATURE, steps))
    truth = one_hot(labels, found.states).astype(marginals.dtype)
    before = jnp.where(steps.first[:, None], 0, jnp.roll(truth, 1, 0))
    node, edge, *_ = _savings(truth, before[:, :, None] * truth[:, None], steps, *prices)
    at_steps = jnp.where(labels >= 0, (policy.marginals() * node).sum(1), 0)
    return -at_steps - (policy.pair_marginals(each) * jnp.asarray(edge)).sum((1, 2))


@compiled
def _step_costs(savings: Lanes, path: Int[Array, "T B"]) -> Float[Array, "T B"]:
    return 0 - path_scores(savings, path[:, None])[:, 0]
