"""`Continuous`: a chain in continuous time, which is seen at times of its own."""

from collections.abc import Hashable, Mapping
from dataclasses import KW_ONLY
from functools import partial
from typing import Any, ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpyro.distributions import LogNormal, constraints

from seqppl.chain._lanes import Steps
from seqppl.data._elapsed import checked_unit
from seqppl.data._sequences import Sequences
from seqppl.data._values import state_code
from seqppl.parameters._declaration import RATES, Parameter, Values, host_only, parameter
from seqppl.parameters._floors import PSEUDOCOUNT
from seqppl.parameters._given import axes_of, checked, require_axes_in_order, require_shape
from seqppl.parameters._overrides import shortcut
from seqppl.parameters._paths import replace
from seqppl.parameters._precision import as_working_dtype, is_traced
from seqppl.parameters._start import Start
from seqppl.runtime._arguments import listing, plain
from seqppl.runtime._compiled import compiled
from seqppl.transitions._distribution import StepInputs, is_built_in
from seqppl.transitions._exact import with_exact_entries, with_whole_history
from seqppl.transitions._exponential import exponential
from seqppl.transitions._intervals import Interval
from seqppl.transitions._log_linear import LogLinear
from seqppl.transitions._rates import checked_rates, crude_rates, follow_up, within
from seqppl.transitions._rows import checked_successors, left_to_right
from seqppl.transitions._transitions import Possible


class Continuous(LogLinear):
    """A Markov chain in continuous time: `rate[i, j]` is the rate from i to j, per unit of time.

    A model with it reads each row at its own time, and fills no gaps. The diagonal follows from
    the rest, so it is ignored, and held as 0. A rate that is given as 0 stays 0, and `allowed` is
    False for a forbidden transition, or "left_to_right". Times that are dates need a `unit`:
    "second", "minute", "hour", "day", "week", "month", "year", or a duration.

    `exact` lists the absorbing states whose entry is timed exactly, as a death is. `exact=True` is
    for whole histories, in which every transition has a row at its exact time.

    With `inputs`, each log rate gains `weight[i, j] @ (inputs - centre)`, where `weight` is
    `[K, K, inputs]`. A row's inputs hold until the next row. `input_centre` is 0 for given weights.
    A fit sets it to the inputs' means if no weights are given, or if the inputs lie far from it.

    >>> import seqppl as sp
    >>> part = Continuous([[0, 0.5], [0, 0]], exact=["dead"])
    >>> print(f"{part.probabilities(2)[0, 1]:.3f}")
    0.632
    >>> model = sp.HMM(["alive", "dead"], sp.emissions.Observed(), initial=[1, 0], transition=part)
    >>> data = sp.Sequences([["alive", "alive", "dead"]], times=[[0, 1.5, 2]])
    >>> round(model.log_likelihood(data), 3)  # log 0.5 - 0.5 * 2
    -1.693
    """

    rate: Float[Array, "K K"] = parameter(RATES, "state", "next_state")
    _: KW_ONLY
    weight: Float[Array, "K K F"] = parameter(
        constraints.real, "state", "next_state", "transition_input", penalised=True
    )
    allowed: Any = host_only()
    exact: Any = host_only(())
    unit: Any = host_only()
    exact_codes: tuple[int, ...] | None = eqx.field(static=True, default=None, init=False)
    """The positions of the absorbing states in `exact`, once the part is in a model."""
    whole_history: bool = eqx.field(static=True, default=False, init=False)
    """Whether `exact` is True."""
    _table_axes: tuple = host_only((), init=False)
    """The labels of `rate` and `allowed`, if they were frames, until a model checks their order."""

    reads_time = True
    slow_to_compile: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self._table_axes = axes_of(self.rate) + axes_of(self.allowed)
        self.rate, self.unit = checked_rates(self.rate), checked_unit(self.unit)
        self.weight = checked("weight", self.weight)
        if self.weight is not None and self.inputs is False:
            raise ValueError("weight needs inputs: True, columns or a formula.")
        self.left_to_right = isinstance(self.allowed, str)
        if not self.left_to_right and (found := checked_successors(self.allowed)) is not None:
            self.allowed = _frozen(found.dense())
        self.whole_history = isinstance(self.exact, bool | np.bool_) and bool(self.exact)
        if not self.whole_history:
            given = () if isinstance(self.exact, bool | np.bool_ | None) else self.exact
            single = isinstance(given, str) or not hasattr(given, "__iter__")
            self.exact = tuple(map(plain, [given] if single else given))

    def arguments(self) -> Values:
        allowed = "left_to_right" if self.left_to_right else self.allowed and np.array(self.allowed)
        exact = self.whole_history or (list(self.exact) if self.exact else None)
        return super().arguments() | {"allowed": allowed, "exact": exact}

    # These may be traced.

    def generator(self, inputs: StepInputs | Mapping[Any, Any] = None) -> Float[Array, "K K"]:
        """Q: the rates, with a diagonal that makes each row sum to 0.

        `inputs` is a vector less the `input_centre`, as `potentials` gets it, or else a dict of
        the inputs themselves by name. Without it, these are the rates at the centre.
        """
        if self.rate is None:
            raise ValueError("rate has no value. Fit the model first, or give it one.")
        rates = self.rate if inputs is None else self.rate * self._ratios(inputs)
        diagonal = np.eye(len(rates))
        rates = rates * (1 - diagonal)
        return rates - diagonal * rates.sum(1, keepdims=True)

    def probabilities(self, elapsed: Any, inputs: Any = None) -> Float[Array, "*n K K"]:
        """exp(Q elapsed): from row to column, over each time in `elapsed`, at constant inputs."""
        elapsed = checked("elapsed", elapsed, constraints.nonnegative)
        return _exponential(self.generator(inputs), elapsed, False)

    def potentials(self, inputs: StepInputs, elapsed: Float[Array, ""]) -> Float[Array, "K K"]:  # type: ignore[override]
        return _exponential(self.generator(inputs), elapsed, True)

    @shortcut("potentials")
    def many_potentials(self, intervals: Interval) -> Float[Array, "K K n"]:
        return exponential(self.rates_at(intervals.inputs), intervals.elapsed, True)

    def rates_at(self, inputs: Float[Array, "n F"] | None) -> Float[Array, "K K #n"]:
        """The `generator` at each row of inputs, or else the only one, with a diagonal of 0."""
        if inputs is None:
            return _off_diagonal(self.generator(None)[..., None])
        return _off_diagonal(jax.vmap(self.generator, out_axes=-1)(inputs))

    @property
    def reads_evidence(self) -> bool:
        return self.whole_history or bool(self.exact_codes)

    def given_evidence(self, edge: Array, node: Array, intervals: Interval, steps: Steps) -> Array:
        if intervals.inputs is None:
            rates = self.rates_at(None)[None]
        else:
            rates = jax.vmap(self.rates_at)(intervals.inputs.swapaxes(1, 2))
        if self.whole_history:
            return with_whole_history(edge, rates, intervals.elapsed, node, steps)
        return with_exact_entries(edge, rates, node, steps, self.exact_codes or ())

    def statistics(self, counts: Float[Array, "K K"], inputs: StepInputs, elapsed: Array) -> None:
        """None, since the best rates have no closed form."""

    # These run on the host.

    def init(self, start: Start) -> Values:
        """Crude rates along the guessed path. Later attempts scatter them."""
        if self.rate is not None:
            return super().init(start)
        path = start.rng.integers(start.states, size=start.data.layout.size)
        path = start.guess_path() if start.guess_path else path
        rate = crude_rates(path, start.data, self.unit, self.possible_rates())
        scatter = start.rng.lognormal(0, 0.5, rate.shape) if start.attempt else 1
        return super().init(start) | {"rate": rate * scatter}

    def declarations(self, data: Sequences | None = None) -> dict[str, Parameter]:
        declared = super().declarations(data)
        if data is None:
            own = {"unused": lambda: ~self.possible_rates(), "allowed": self.possible_rates}
        else:
            possible = self.possible_rates()
            floor = PSEUDOCOUNT / (follow_up(data, self.unit)[0] * max(possible.sum(), 1))
            own = {"unused": ~possible, "allowed": possible, "floor": floor}  # type: ignore[dict-item]
        return declared | {"rate": declared["rate"]._replace(**own)}  # type: ignore[arg-type]

    def default_priors(self, data: Sequences) -> Values:
        """A log-normal that covers one event in a gap, and one in a whole sequence."""
        time, gaps, sequences = follow_up(data, self.unit)
        fast, slow = np.log([gaps / time, sequences / time])
        prior = LogNormal(*map(as_working_dtype, [(fast + slow) / 2, 2 + (fast - slow) / 4]))
        return super().default_priors(data) | {"rate": prior}

    def possible_rates(self) -> Bool[np.ndarray, "K K"]:
        """True for each transition that can happen directly."""
        known = self.rate is not None and np.ndim(self.rate) == 2 and not is_traced(self.rate)
        return self._permitted() & (np.asarray(self.rate) > 0 if known else True)

    def possible_transitions(self) -> Possible:
        """Whatever can be reached at all can be reached in any time."""
        from scipy.sparse.csgraph import shortest_path

        if not is_built_in(self):
            return super().possible_transitions()
        return np.isfinite(shortest_path(self.possible_rates(), unweighted=True))

    def with_state_names(self, names: tuple[Hashable, ...]) -> Self:
        require_axes_in_order("A frame for rate or allowed", self._table_axes, names)
        if self.whole_history:
            return replace(self, _table_axes=())
        codes = self.exact_codes
        if codes is None or len(names) != self._num_states:
            codes = tuple(sorted({state_code(state, names) for state in self.exact}))
        exact = tuple(names[k] for k in codes)
        return replace(self, exact=exact, exact_codes=codes, _table_axes=())

    def with_shapes(self, states: int) -> Self:
        allowed = self.allowed
        if isinstance(allowed, str):
            allowed = _frozen(left_to_right(allowed, states).dense())
        require_shape("allowed", allowed and np.array(allowed), (states, states))
        require_shape("rate", self.rate, (states, states))
        part = replace(self, allowed=allowed, _num_states=states)
        if (rate := checked_rates(self.rate)) is not None:
            left = ~np.isin(np.arange(states), self.exact_codes or ())[:, None]
            rate = within(rate, left, "a state in exact must be absorbing")
            part = replace(part, rate=within(rate, part._permitted(), "allowed forbids it"))
        return super(Continuous, part).with_shapes(states)

    def permuted_states(self, order: Int[np.ndarray, " K"]) -> Self:
        codes = self.exact_codes or ()
        part = replace(
            self,
            allowed=self.allowed and _frozen(np.array(self.allowed)[np.ix_(order, order)]),
            left_to_right=self.left_to_right and bool((np.diff(order) > 0).all()),
        )
        if self.whole_history:
            return part
        names, moved = (
            dict(zip(codes, self.exact, strict=False)),
            np.isin(order, codes).nonzero()[0],
        )
        exact = tuple(names[k] for k in order[moved])
        return replace(part, exact=exact, exact_codes=tuple(moved.tolist()))

    def describe(self) -> str:
        words = "continuous time" + (f" (rates per {self.unit})" if self.unit else "")
        if self.whole_history:
            return f"{words}, whole histories"
        return f"{words}, exact entry to {listing(self.exact)}" if self.exact else words

    def _permitted(self) -> Bool[np.ndarray, "K K"]:
        states = self._num_states or len(self.rate)
        unknown = self.allowed is None or isinstance(self.allowed, str)
        permitted = ~np.eye(states, dtype=bool) & (True if unknown else np.array(self.allowed))
        permitted[list(self.exact_codes or ())] = False
        return permitted


def _frozen(mask: Bool[np.ndarray, "K K"]) -> tuple[tuple[bool, ...], ...]:
    return tuple(map(tuple, mask.tolist()))


def _off_diagonal(generators: Float[Array, "K K n"]) -> Float[Array, "K K n"]:
    return jnp.where(np.eye(len(generators), dtype=bool)[..., None], 0, generators)


@partial(compiled, static_argnums=2)
def _exponential(generator: Float[Any, "K K"], elapsed: Any, log: bool) -> Float[Array, "*n K K"]:
    elapsed = jnp.asarray(elapsed, float)
    found = exponential(_off_diagonal(generator[..., None]), elapsed.ravel(), log)
    return jnp.moveaxis(found, -1, 0).reshape(*elapsed.shape, *generator.shape)
