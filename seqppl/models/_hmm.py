"""The hidden Markov model."""

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float
from numpyro.distributions import Dirichlet, constraints

from seqppl.chain._lanes import Potentials, merged
from seqppl.chain._numerics import safe_log, sum_steps
from seqppl.chain._smoothing import Expectations
from seqppl.data._design import Design
from seqppl.data._sequences import Sequences
from seqppl.emissions import _starts
from seqppl.emissions._emission import Emission, log_densities, summed_statistics
from seqppl.models import _simulation
from seqppl.models._batch import (
    Batch,
    clamped,
    cut,
    label_codes,
    labelled,
    labels_found,
    require_room,
)
from seqppl.models._model import Model, Order, state_names
from seqppl.parameters._declaration import Parameter, Values, host_only, parameter, static
from seqppl.parameters._given import require_order, require_ties, shown
from seqppl.parameters._origins import Held
from seqppl.parameters._paths import prefixed, replace, values_of, with_values
from seqppl.parameters._precision import as_working_dtype
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import counted, generator, listing, non_negative, whole_number
from seqppl.runtime._devices import time_scan
from seqppl.transitions import _probabilities as _transitions


class HMM(Model):
    """A hidden Markov model. `states` is a count or a list of names.

    `initial[K]` is the distribution at the first observation, or "stationary" to tie it to
    `transition[K, K]`. `final[K]` holds the probabilities of ending, so that each row of
    `transition` and its `final` sum to 1; `final=True` leaves them to the fit. `allowed[K, K]` is
    False for a forbidden move; "left_to_right" starts in the first state and allows only staying
    or moving to the next. `sticky` is a prior that adds so many steps of staying in each state.
    A parameter left out gets a starting value from the data; one given is the starting value, and
    a probability given as 0 stays 0.

    >>> from seqppl.emissions import Poisson
    >>> sticky = [[0.9, 0.1], [0.1, 0.9]]
    >>> model = HMM(["calm", "active"], Poisson([2, 10]), initial="stationary", transition=sticky)
    >>> model.infer([[1, 3, 12, 9]]).best_path()[0].tolist()
    ['calm', 'calm', 'active', 'active']
    """

    emission: Emission = eqx.field(kw_only=True)
    _unused: tuple[str, ...] = static()
    _initial: Float[Array, " K"] = parameter(constraints.simplex, "state")
    transition: Float[Array, "K K"] = parameter(constraints.simplex, "state", "next_state")
    final: Float[Array, " K"] = parameter(constraints.simplex, "state", joins="transition")
    _allowed: tuple[tuple[bool, ...], ...] | None = host_only()
    _in_order: bool = host_only()
    _sticky: float = host_only()

    def __init__(
        self,
        states: Any,
        emission: Emission,
        *,
        initial: Any = None,
        transition: Any = None,
        final: Any = None,
        allowed: Any = None,
        sticky: float = 0,
    ) -> None:
        self._states = state_names(states)
        count = len(self._states)
        if not isinstance(emission, Emission):
            raise TypeError(f"emission must be a family such as Gaussian(), got {emission!r}.")
        self.emission = emission.with_shapes(count)
        require_ties(self.emission)
        self._sticky, self._in_order = non_negative("sticky", sticky), isinstance(allowed, str)
        if self._in_order:
            allowed = _transitions.left_to_right(allowed, count)
            initial = np.eye(count)[0] if initial is None else initial
        given = {"initial": initial, "transition": transition, "final": final, "allowed": allowed}
        for name, table in given.items():
            require_order(name, table, self._states)
        tied = isinstance(initial, str) and initial == "stationary"
        final = None if final is False else final
        if tied and final is not None:
            raise ValueError(
                "A chain that ends has no stationary start. Give initial or leave it out."
            )
        self._unused = ("initial",) * tied + ("final",) * (final is None)
        self._initial = None if tied else _transitions.checked_initial(initial, count)  # type: ignore[assignment]
        allowed = _transitions.checked_allowed(allowed, count, final is not None)
        self._allowed = None if allowed is None else tuple(map(tuple, allowed.tolist()))
        self.transition, self.final = _transitions.checked_moves(transition, final, allowed, count)  # type: ignore[assignment]
        if tied:
            possible = self._possible() if transition is None else np.asarray(self.transition) > 0
            _transitions.require_one_stationary(possible)

    @property
    def initial(self) -> Any:
        """The distribution at the first observation, also where it is the stationary one."""
        if "initial" in self._unused and self.transition is not None:
            return np.asarray(_transitions.stationary(self.transition))
        return self._initial

    @property
    def allowed(self) -> Bool[np.ndarray, "K K"] | None:
        return None if self._allowed is None else np.array(self._allowed)

    def simulate(
        self, length: Any = None, sequences: int | None = None, *, inputs: Any = None, seed: int = 0
    ) -> Sequences:
        """Draw sequences, with their states as labels. `length` is one number, or one for each.

        A model that reads inputs takes `inputs` instead: `Sequences`, a frame, or a list with an
        entry per sequence. A model with `final` draws the lengths too or, given them, conditions
        on them.
        """
        self.require_values()
        sequences = None if sequences is None else whole_number("sequences", sequences)
        rng = generator(seed)
        return _simulation.simulate(
            self, _simulation.blank(self, length, sequences, inputs, rng), rng
        )

    def __repr__(self) -> str:
        name, parts = type(self).__name__, [f"[{listing(self._states)}]", repr(self.emission)]
        line = ", ".join(parts := parts + shown(self._arguments()))
        return (
            f"{name}({line})"
            if len(line) < 90
            else f"{name}(\n    " + ",\n    ".join(parts) + ",\n)"
        )

    def _arguments(self) -> Values:
        return {
            "initial": "stationary" if "initial" in self._unused else self._initial,
            "transition": self.transition,
            "final": True if self.final is None and "final" not in self._unused else self.final,
            "allowed": "left_to_right" if self._in_order else self.allowed,
            "sticky": self._sticky or None,
        }

    # What the posterior and the fitters ask of a model. These run in compiled code.

    def _moves(self, inputs: Any = None) -> tuple[Array, Array, Array | None]:
        """The chain's start, edge and stop. `inputs` is what `_driving` packs."""
        tied = "initial" in self._unused
        initial = _transitions.stationary(self.transition) if tied else self._initial
        stop = None if self.final is None else safe_log(self.final)
        return safe_log(initial), safe_log(self.transition), stop

    def transition_potentials(self, inputs: Any = None) -> tuple[Array, Array, Array | None]:
        return self._moves(inputs)

    @property
    def can_end(self) -> bool:
        return "final" not in self._unused

    @property
    def transitions(self) -> Any:
        return SimpleNamespace(
            input_design=Design(False), input_names=[], input_centre={}, reads_inputs=False
        )

    def substates_per_state(self) -> int:
        return 1

    def scores_per_state(self, batch: Batch, states: int) -> int:
        """The scores that each step and state takes."""
        return 1 if batch.observed is None else self.emission.scores_per_state()

    def potentials(self, batch: Batch) -> Potentials:
        require_room(
            batch.steps,
            self.num_chain_states(),
            self.scores_per_state(batch, self.num_chain_states()),
        )
        start, edge, stop = self._moves(batch.inputs)
        length, width = batch.steps.real.shape
        node = jnp.zeros((length, len(self.transition), width), start.dtype)
        if batch.observed is not None:
            node = log_densities(self.emission, batch.observed)
        chain = Potentials(start, node, edge, stop, batch.steps, self.substates_per_state())
        return clamped(chain._replace(node=chain.repeated(node)), batch.labels)

    def statistics(self, batch: Batch, expectations: Expectations) -> Values:
        assert batch.observed is not None
        node = merged(expectations.node, self.substates_per_state())
        statistics = {"emission": summed_statistics(self.emission, batch.observed, node)}
        if "initial" in self._unused:
            return statistics
        if getattr(self, "initial_weight", None) is None:
            statistics["initial"] = sum_steps(jnp.where(batch.steps.first[:, None], node, 0))
        if self.final is not None:
            statistics["final"] = sum_steps(jnp.where(batch.steps.last[:, None], node, 0))
        if expectations.edge.ndim == 2:
            depth = self.substates_per_state()
            statistics["transition"] = merged(expectations.edge[:, ::depth], depth, 0)
        return statistics

    def m_step(self, statistics: Values, current: Self) -> Values:
        counts = {path: x for path, x in statistics.items() if path != "emission"}
        emission = self.emission.m_step(statistics["emission"], current.emission)
        return counts | prefixed("emission", emission)

    def _statistics(self, batch: Batch, expected: Expectations) -> Values:
        """What EM needs of the data. Parts of the data give statistics that add up."""
        assert batch.observed is not None

        def counts(steps: Array) -> Array:
            return sum_steps(jnp.where(steps[:, None], expected.node, 0))

        node = merged(expected.node, self.substates_per_state())
        statistics = {"initial": counts(batch.steps.first), "transition": expected.edge}
        if self.final is not None:
            statistics["final"] = counts(batch.steps.last)
        emission = summed_statistics(self.emission, batch.observed, node)
        return statistics | {"emission": emission, "occupancy": self._occupancy(statistics, node)}

    def _occupancy(self, statistics: Values, node: Float[Array, "T K B"]) -> Float[Array, " K"]:
        if statistics["transition"].ndim > 2:
            return sum_steps(node)
        return merged(
            statistics["initial"] + statistics["transition"].sum(0), self.substates_per_state(), 0
        )

    def _estimate(self, path: str, statistics: Values, old: Self) -> Array:
        """A parameter's best value given the others; for probabilities, the expected counts."""
        if path in statistics:
            return statistics[path]
        name = path.removeprefix("emission.")
        return self.emission._estimate(name, statistics["emission"], old.emission)

    def _expected_score(
        self, statistics: Values, weights: Array | None, batch: Batch | None
    ) -> Array:
        """EM's expected log-likelihood; without `weights`, only that of the moves."""
        scores = self._moves(batch and batch.inputs)
        moves = zip(("initial", "transition", "final"), scores, strict=True)
        terms = [(statistics[path], scores) for path, scores in moves if scores is not None]
        if weights is not None and batch is not None and batch.observed is not None:
            terms.append((weights, log_densities(self.emission, batch.observed)))
        return jnp.stack([(n * jnp.where(n > 0, score, 0)).sum() for n, score in terms]).sum()

    # And these on the host.

    def _has_estimate(self, path: str, free: np.ndarray) -> bool:
        if not path.startswith("emission."):
            return "initial" not in self._unused
        return self.emission._has_estimate(path.removeprefix("emission."), free)

    def matched_to(self, data: Sequences) -> Self:
        """With the channels, symbols and inputs of `data`."""
        return replace(self, emission=self.emission.adapted_to(len(self._states), data))

    def adapted_to(self, data: Sequences) -> Self:
        """Ready to be fitted to `data`. Numbered states take the names of as many labels."""
        states, found = self._states, labels_found(data)[1]
        if states == tuple(range(len(found))) and set(found) != set(states):
            states = found
        matched = self.matched_to(data)
        matched.emission.require_fittable(data)
        return replace(matched, _states=states)

    def with_origins(self, data: Sequences | None) -> Self:
        emission = self.emission.with_origins(data)
        return self if emission is self.emission else replace(self, emission=emission)

    def with_origins_for_fit(self, data: Sequences, held: Held) -> Self:
        return replace(
            self, emission=self.emission.with_origins_for_fit(data, held.under("emission"))
        )

    def observation_origin(self) -> Float[np.ndarray, " D"] | float:
        return self.emission.observation_origin()

    def input_designs(self) -> list[Design]:
        return self.emission.input_designs()

    def num_chain_states(self) -> int:
        return len(self.transition) * self.substates_per_state()

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        for path, own in declared.items():
            kind = "node" if path.startswith("emission.") else "edge"
            declared[path] = own._replace(potential="start" if "initial" in path else kind)  # type: ignore[arg-type]
            if kind == "node":
                declared[path] = own._replace(potential="node")
        if self._sticky:
            count, ends = len(self._states), "final" not in self._unused
            prior = Dirichlet(as_working_dtype(1 + self._sticky * np.eye(count, count + ends)))
            declared["transition"] = declared["transition"]._replace(prior=prior)
        if data is not None:
            declared["transition"] = declared["transition"]._replace(allowed=self._possible())
        return declared

    def init(self, start: Start) -> Values:
        return values_of(self._start(start.data, start.attempt, start.rng))

    def collapsed_states(self) -> np.ndarray:
        return super().collapsed_states() | self.emission.collapsed_states()

    def min_effective_observations(self) -> Any:
        return self.emission.min_effective_observations()

    def observed_rows(self, data: Sequences) -> np.ndarray:
        return self.emission.encoded(data).seen

    def outcomes(self, data: Sequences) -> np.ndarray:
        return self.emission.encoded(data).rows

    def permuted_states(self, order: Order) -> Self:
        allowed = self._allowed and tuple(
            map(tuple, np.array(self._allowed)[order][:, order].tolist())
        )
        in_order = self._in_order and bool((np.diff(order) > 0).all())
        return replace(super().permuted_states(order), _allowed=allowed, _in_order=in_order)

    def _start(self, data: Sequences, attempt: int, rng: np.random.Generator) -> Self:
        count, given = len(self._states), values_of(self)
        moves = _starts.guess_moves(self._possible(), attempt, rng)
        ending = np.where(moves.any(1), min(len(data) / data._layout.size, 0.5), 1)
        ending = (
            given.get("final", np.zeros(count)) if given.get("final", 0) is not None else ending
        )
        guess: Values = {"initial": np.full(count, 1 / count), "final": ending}
        guess["transition"] = moves * (1 - ending[:, None])
        if any(value is None for value in values_of(self.emission).values()):
            labels = label_codes(self._states, data)
            fields = _starts.guess_emission(
                self.emission, count, data, labels, attempt, rng, self._in_order
            )
            guess |= prefixed("emission", fields)
        return with_values(
            self, {path: guess[path] for path in guess if given.get(path, 0) is None}
        )

    def _possible(self) -> Bool[np.ndarray, "K K"]:
        return np.ones((len(self._states),) * 2, bool) if self.allowed is None else self.allowed

    def axis_names(self) -> dict[str, tuple[Hashable, ...]]:
        return {"state": self._states, "next_state": self._states, **self.emission.axis_names()}

    def batches(self, data: Sequences, clamp: bool) -> tuple[Batch, tuple[Batch, ...]]:
        def make() -> tuple[Batch, tuple[Batch, ...]]:
            observed = self.emission.encoded(data).observed
            batch = Batch(observed, None, data._layout.steps, inputs=self._driving(data))
            batch = labelled(batch, self._states, data) if clamp else batch
            tiles = cut(self._folded(batch), states)
            require_room(
                (tiles[0] if tiles else batch).steps, states, self.scores_per_state(batch, states)
            )
            return batch, jax.device_put(tiles)

        if not data._layout.size and any(x.names is None for x in self.input_designs()):
            return self.matched_to(data).batches(data, clamp)
        clamp = clamp and (data._labels is not None or data._weights is not None)
        states = len(self._states) * self.substates_per_state()
        key = "batches", self._reading(data), self._states, clamp, states, time_scan.value
        return data._cached(key, make)

    def _folded(self, batch: Batch, often: bool = False) -> Batch:
        return batch.folded(len(self._states) * self.substates_per_state(), often)

    def _reading(self, data: Sequences) -> Hashable:
        """Everything but the data that a batch depends on."""
        return self.emission.encoding_key(data)

    def _driving(self, data: Sequences) -> Any:
        """The inputs of the moves, packed."""
        return None

    def describe(self) -> str:
        parts = [
            type(self).__name__,
            counted(len(self._states), "state"),
            self.emission.describe(),
        ]
        return ", ".join(parts + ["stationary start"] * ("initial" in self._unused))
