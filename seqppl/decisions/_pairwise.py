"""Costs on neighbouring pairs of labels."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.chain._lanes import Lanes, Steps, path_scores
from seqppl.chain._viterbi import viterbi
from seqppl.decisions._allowed import Allowed
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import both_paths, end_to_end, finite_costs, price
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._compiled import compiled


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


@compiled
def _cheapest(
    marginals: Float[Array, "T K B"],
    pairs: Float[Array, "T K K B"],
    steps: Steps,
    table: Float[Array, "K K K K"] | None,
    false_switch: float,
    missed_switch: float,
    wrong_step: float,
) -> tuple[Lanes, Int[Array, "T B"]]:
    """The expected costs are a chain's potentials, and Viterbi finds the cheapest path."""
    same = jnp.eye(marginals.shape[1], dtype=bool)[..., None]
    stays, moves = (jnp.where(mask, pairs, 0).sum((1, 2), keepdims=True) for mask in (same, ~same))
    edge = jnp.where(same, missed_switch * moves, false_switch * stays)
    if table is not None:
        edge += jnp.einsum("abyz,tyzl->tabl", table, pairs, precision="highest")
    lanes = Lanes(-wrong_step * (1 - marginals), -edge, steps)
    return lanes, viterbi(lanes)


@compiled
def _step_costs(savings: Lanes, path: Int[Array, "T B"]) -> Float[Array, "T B"]:
    return 0 - path_scores(savings, path[:, None])[:, 0]
