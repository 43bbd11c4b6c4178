"""NumPyro distributions over sequences, for programs of your own."""

from collections.abc import Callable
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Float, Int, PRNGKeyArray
from numpyro.distributions import (
    Distribution,
    ExpandedDistribution,
    Independent,
    MaskedDistribution,
    constraints,
)

from seqppl.chain._chain import Chain
from seqppl.chain._numerics import safe_log
from seqppl.parameters._precision import is_traced
from seqppl.posterior._batch_axes import BatchAxes
from seqppl.runtime._arguments import whole_number, within_memory

__all__ = ["HiddenMarkov", "LabelPath"]


class LabelPath(Distribution):
    """A path of states `[T]`, given log-potentials as in `Chain`, which may have batch axes.

    `edge` is `[..., K, K]` or, with `edge_by_step=True`, `[..., T - 1, K, K]`. In `log_prob`, -1 or
    NaN is an unknown label, which is summed out. Steps from `length` on are ignored, and sampled as
    -1. Validation refuses a log-potential that is NaN or `+inf`. `decide` takes it; see `chains`.

    >>> import numpy as np
    >>> paths = LabelPath(np.zeros(2), np.zeros((5, 3, 2)), np.zeros((2, 2)))
    >>> paths.batch_shape, np.exp(paths.log_prob(np.array([0, 1, -1])))[0].round(3).item()
    ((5,), 0.25)
    """

    arg_constraints: ClassVar[dict] = {}
    pytree_data_fields = ("start", "node", "edge", "stop", "length", "_observations")
    pytree_aux_fields = ("edge_by_step", "_node_rank")

    def __init__(
        self,
        start: ArrayLike,
        node: ArrayLike,
        edge: ArrayLike,
        stop: ArrayLike | None = None,
        length: ArrayLike | None = None,
        *,
        edge_by_step: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        self.start, self.node, self.edge = map(jnp.asarray, (start, node, edge))
        self.stop, self.length = (None if x is None else jnp.asarray(x) for x in (stop, length))
        self.edge_by_step, self._node_rank = bool(edge_by_step), self.node.ndim
        self._observations: Float[Array, "... n"] | None = None
        if jnp.ndim(node) < 2:
            raise ValueError(f"node must have shape (..., steps, states), got {jnp.shape(node)}.")
        steps, states = jnp.shape(node)[-2:]
        moves = (steps - 1,) * self.edge_by_step + (states, states)
        ends = (states,), (steps, states), moves, (states,), ()
        named = zip(self.pytree_data_fields[:5], ends, strict=True)
        batch = _batch_shape({name: (getattr(self, name), end) for name, end in named})
        _require_lengths(self.length, steps)
        super().__init__(batch, (steps,), validate_args=validate_args)

    def validate_args(self, strict: bool = True) -> None:
        """Only the steps before `length` count, which no constraint on an argument can say."""
        if is_traced(self):
            if strict:
                raise RuntimeError("Cannot validate arguments inside jitted code.")
            return
        steps = self.event_shape[0]
        real = np.arange(steps) < np.expand_dims(steps if self.length is None else self.length, -1)
        moves = real[..., 1:, None, None] if self.edge_by_step else True
        used: dict[str, Any] = {"start": True, "node": real[..., None], "edge": moves, "stop": True}
        for name, counts in used.items():
            scores = getattr(self, name)
            if scores is not None and (counts & ~(np.asarray(scores) < np.inf)).any():
                raise ValueError(f"{name} holds NaN or +inf. A log-potential is a number or -inf.")

    @property
    def support(self) -> constraints.Constraint:
        return constraints.independent(constraints.integer_interval(-1, self.node.shape[-1] - 1), 1)

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        value = jnp.asarray(value)
        if value.shape[-1:] != self.event_shape:
            raise ValueError(f"A path must have {self.event_shape[0]} steps, got {value.shape}.")
        label = value[..., None]
        unknown = (label == -1) | jnp.isnan(label)
        node = jnp.where(unknown | (label == jnp.arange(self.node.shape[-1])), self.node, -jnp.inf)
        known, free = self._each(Chain.log_normalizer, node), self.log_normalizer()
        return jnp.where(known == -jnp.inf, -jnp.inf, known - free)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Int[Array, "*shape T"]:
        count = int(np.prod(sample_shape))
        batch = self._aligned()[1]
        keys = jax.random.split(key, batch)
        paths = self._each(lambda chain, key: chain.sample(key, count), keys=keys)
        return jnp.moveaxis(paths, -2, 0).reshape(*sample_shape, *batch, *self.event_shape)

    def log_normalizer(self) -> Float[Array, "*batch"]:
        return self._each(Chain.log_normalizer)

    def marginals(self) -> Float[Array, "*batch T K"]:
        return self._each(Chain.marginals)

    def best_path(self) -> Int[Array, "*batch T"]:
        return self._each(Chain.best_path)

    def entropy(self) -> Float[Array, "*batch"]:
        return self._each(Chain.entropy)

    def chain(self) -> Chain:
        """The `Chain` of the one sequence. With no batch axes, this works under `jit` too."""
        parts, batch = self._aligned()
        chains = self.chains() if batch else [Chain(*parts[:5])]
        if len(chains) != 1:
            raise ValueError(f"There are {len(chains)} sequences. chains() gives a list of them.")
        return chains[0]

    def chains(self, *axes: str) -> list[Chain]:
        """A `Chain` for each sequence, with any draws as its leading axis, for `decide`.

        `axes` says "sequences" or "draws" of each batch axis, those of `jax.vmap` first. Left out,
        an axis along which the lengths or a `HiddenMarkov`'s observations vary runs over sequences,
        and a `HiddenMarkov`'s other axes over draws. Any other case is an error.

        >>> paths = LabelPath(np.zeros(2), np.zeros((100, 5, 3, 2)), np.zeros((2, 2)))
        >>> chains = paths.chains("draws", "sequences")
        >>> len(chains), chains[0].node.shape
        (5, (100, 3, 2))
        """
        if is_traced(self):
            raise TypeError("chains needs concrete values. Call it outside jit, grad and vmap.")
        (*potentials, length, observations), batch = self._aligned(jax.device_get)
        return BatchAxes(potentials, length, observations, batch, self._mapped_axes()).chains(axes)

    def _mapped_axes(self) -> int:
        """How many axes `jax.vmap` has put in front of each field's own, by returning it."""
        return max(self.node.ndim - self._node_rank, 0)

    def _aligned(self, place: Callable = list, node: Any = None) -> tuple[list, tuple[int, ...]]:
        """The data fields, each with every batch axis, if only of size 1; and the batch's shape."""
        parts = place([getattr(self, name) for name in self.pytree_data_fields])
        parts[1] = parts[1] if node is None else node
        mapped = self._mapped_axes()
        ranks = 1, 2, 2 + self.edge_by_step, 1, 0, 1
        own = {i: x.ndim - ranks[i] for i, x in enumerate(parts) if x is not None}
        count = max(mapped + len(self.batch_shape), *own.values())
        for i, rank in own.items():
            parts[i] = parts[i][(slice(None),) * mapped + (None,) * (count - rank)]
        return parts, jnp.broadcast_shapes(self.batch_shape, *(parts[i].shape[:count] for i in own))

    def _each(self, query: Callable[..., Array], node: Any = None, keys: Any = None) -> Array:
        """A query of each chain in the batch. What the chains share is not copied."""

        def function(parts: list, keys: Any) -> Array:
            return query(Chain(*parts), *([] if keys is None else [keys]))

        (*parts, _), batch = self._aligned(node=node)
        shared = [x is None or set(x.shape[: len(batch)]) <= {1} for x in parts]
        for i, x in enumerate(parts):
            if x is not None:
                end = x.shape[len(batch) :]
                parts[i] = x.reshape(end) if shared[i] else jnp.broadcast_to(x, batch + end)
        for size in reversed(batch):
            function = jax.vmap(function, ([None if x else 0 for x in shared], 0), axis_size=size)
        return function(parts, keys)


class HiddenMarkov(Distribution):
    """`steps` observations from a hidden Markov model, with the states summed out.

    `initial` is `[..., K]` and `transition` `[..., K, K]`, in probabilities. `emission` is a
    distribution whose last batch axis is the state. With `transition_by_step=True` the transition
    is `[..., steps - 1, K, K]`, and with `emission_by_step=True` the emission's batch is
    `[..., steps, K]`. NaN is a missing observation, and so is whatever the emission's `mask` hides.
    Steps from `length` on are ignored.

    Channels that `to_event` joins may be missing one by one. A partly missing multivariate
    observation is an error, or NaN under `jit`.

    >>> import numpy as np
    >>> from numpyro.distributions import Poisson
    >>> sticky = np.array([[0.9, 0.1], [0.1, 0.9]])
    >>> counts = HiddenMarkov(np.array([0.5, 0.5]), sticky, Poisson(np.array([2.0, 10.0])), 4)
    >>> counts.posterior(np.array([1, 3, 12, 9])).best_path().tolist()
    [0, 0, 1, 1]
    """

    arg_constraints: ClassVar[dict] = {
        "initial": constraints.simplex,
        "transition": constraints.simplex,
    }
    pytree_data_fields = ("initial", "transition", "emission", "length")
    pytree_aux_fields = ("transition_by_step", "emission_by_step")

    def __init__(
        self,
        initial: ArrayLike,
        transition: ArrayLike,
        emission: Distribution,
        steps: int,
        *,
        length: ArrayLike | None = None,
        transition_by_step: bool = False,
        emission_by_step: bool = False,
        validate_args: bool | None = None,
    ) -> None:
        if not isinstance(emission, Distribution):
            raise TypeError(f"emission must be a NumPyro distribution, got {emission!r}.")
        self.initial, self.transition = jnp.asarray(initial, float), jnp.asarray(transition, float)
        self.emission, self.length = emission, None if length is None else jnp.asarray(length)
        self.transition_by_step = bool(transition_by_step)
        self.emission_by_step = bool(emission_by_step)
        steps, states = whole_number("steps", steps), self.initial.shape[-1:] or ("states",)
        batch = _batch_shape(
            {
                "initial": (self.initial, states),
                "transition": (self.transition, (steps - 1,) * transition_by_step + 2 * states),
                "The batch of emission": (
                    jax.ShapeDtypeStruct(emission.batch_shape, float),
                    (steps,) * emission_by_step + states,
                ),
                "length": (self.length, ()),
            }
        )
        _require_lengths(self.length, steps)
        super().__init__(batch, (steps, *emission.event_shape), validate_args=validate_args)

    @property
    def support(self) -> constraints.Constraint:
        support = self.emission.support
        if jax.tree.leaves(support):  # Bounds that differ by state do not bound the sequence.
            discrete = support.is_discrete
            support = constraints.nonnegative_integer if discrete else constraints.real
        return constraints.independent(support, self.event_dim - support.event_dim)

    def log_prob(self, value: ArrayLike, intermediates: Any = None) -> Float[Array, "*batch"]:
        return self._paths(self._node(jnp.asarray(value))).log_normalizer()

    def posterior(self, value: ArrayLike) -> LabelPath:
        """The distribution of the states, given the observations. `decide` takes it.

        For a decision, batch axes along which `value` or `length` varies run over sequences, and
        the others over draws of the parameters. `LabelPath.chains` lets you say otherwise.
        """
        value = jnp.asarray(value)
        paths = self._paths(self._node(value))
        paths._observations = jax.lax.collapse(value, value.ndim - self.event_dim)
        return paths

    def _node(self, value: Array) -> Float[Array, "*batch T K"]:
        rank = self.event_dim
        if value.shape[-rank:] != self.event_shape:
            raise ValueError(
                f"The observations must end in the shape {self.event_shape}, got {value.shape}."
            )
        missing = jnp.isnan(value)
        if self.length is not None:
            late = jnp.arange(self.event_shape[0]) >= self.length[..., None]
            missing = missing | late.reshape(late.shape + (1,) * (rank - 1))
        value, missing = (jnp.expand_dims(x, x.ndim - rank + 1) for x in (value, missing))
        if self.emission_by_step:
            return _log_density(self.emission, value, missing)
        # Time goes in front of the emission's own batch, and then back.
        lead = (1,) * len(self.batch_shape)
        value, missing = (
            jnp.moveaxis(x.reshape(lead[max(x.ndim - rank - 1, 0) :] + x.shape), -rank - 1, 0)
            for x in jnp.broadcast_arrays(value, missing)
        )
        return jnp.moveaxis(_log_density(self.emission, value, missing), 0, -2)

    def sample(self, key: Any, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.sample_with_states(key, sample_shape)[0]

    def sample_with_states(
        self, key: PRNGKeyArray, sample_shape: tuple[int, ...] = ()
    ) -> tuple[Array, Int[Array, "*shape T"]]:
        """Observations, and the path that made them. From `length` on, the path is -1."""
        (steps, *event), states = self.event_shape, self.initial.shape[-1]
        shape = *sample_shape, *self.batch_shape, steps, states, *event
        within_memory(f"A sample of {steps:,} steps", int(np.prod(shape, dtype=float)))
        first, second = jax.random.split(key)
        nothing = jnp.zeros((*self.batch_shape, steps, states), self.initial.dtype)
        path = self._paths(nothing).sample(first, sample_shape)
        if self.emission_by_step:
            each = self.emission.expand(nothing.shape).sample(second, sample_shape)
        else:
            wide = self.emission.expand((*self.batch_shape, states))
            each = jnp.moveaxis(wide.sample(second, (steps, *sample_shape)), 0, path.ndim - 1)
        index = jnp.maximum(path, 0).reshape(path.shape + (1,) * (1 + len(event)))
        return jnp.take_along_axis(each, index, path.ndim).squeeze(path.ndim), path

    def _paths(self, node: Float[Array, "*batch T K"]) -> LabelPath:
        start, edge = safe_log(self.initial), safe_log(self.transition)
        options = {"edge_by_step": self.transition_by_step, "validate_args": False}
        return LabelPath(start, node, edge, None, self.length, **options)


def _log_density(emission: Distribution, value: Array, missing: Array) -> Array:
    """Independent channels may be missing one by one. Part of a joint observation may not."""
    shape = jnp.broadcast_shapes(value.shape, emission.shape())
    inner, channels = emission, 0
    while isinstance(inner, Independent | ExpandedDistribution | MaskedDistribution):
        if isinstance(inner, Independent):
            channels += inner.reinterpreted_batch_ndims
        elif isinstance(inner, MaskedDistribution):
            masked = jnp.logical_not(inner._mask)
            missing = missing | masked.reshape(masked.shape + (1,) * inner.event_dim)
        inner = inner.base_dist
    axes = tuple(range(-inner.event_dim, 0))
    gone = missing.all(axes)
    if not isinstance(missing, jax.core.Tracer) and (missing.any(axes) != gone).any():
        raise ValueError(f"{type(inner).__name__} needs each observation whole or wholly missing.")
    stand_in = inner.support.feasible_like(jnp.broadcast_to(value, shape))
    filled = jnp.where(jnp.expand_dims(gone, axes), stand_in, value)
    inside = jnp.isnan(filled).any(axes) | inner.support(filled)
    safe = jnp.where(jnp.expand_dims(inside, axes), filled, stand_in.astype(filled.dtype))
    if isinstance(inner.support, constraints.integer_interval):  # A categorical indexes by it.
        safe = safe.astype(int)
    terms = jnp.where(inside, inner.log_prob(safe), -jnp.inf)
    return jnp.where(gone, 0, terms).sum(tuple(range(-channels, 0)))


def _batch_shape(arguments: dict[str, tuple[Any, tuple]]) -> tuple[int, ...]:
    """Each argument comes with the shape that it must end in. The axes before are its batch."""
    batches = {}
    for name, (x, end) in arguments.items():
        if x is not None:
            cut = max(len(x.shape) - len(end), 0)
            if x.shape[cut:] != end:
                raise ValueError(f"{name} must end in the shape {end}, got {x.shape}.")
            batches[name] = x.shape[:cut]
    try:
        return jnp.broadcast_shapes(*batches.values())
    except ValueError:
        raise ValueError(f"The batch shapes do not broadcast: {batches}.") from None


def _require_lengths(length: Any, steps: int) -> None:
    if length is None:
        return
    if not jnp.issubdtype(length.dtype, jnp.integer):
        raise TypeError(f"length must be an integer, got {length.dtype}.")
    if not isinstance(length, jax.core.Tracer):
        for wrong in (known := np.ravel(length))[(known < 0) | (known > steps)][:1]:
            raise ValueError(f"length must be from 0 to {steps}, got {wrong}.")
