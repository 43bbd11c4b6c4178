"""`Chain`: one sequence's log-potentials, and every exact query on them."""

from functools import partial
from typing import Any, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool, Float, Int, PRNGKeyArray

from seqppl.chain import _log_space, _paths, _smoothing, _viterbi
from seqppl.chain._edges import dense, is_shared
from seqppl.chain._lanes import Lanes, Potentials, Steps, path_scores
from seqppl.chain._numerics import or_zero
from seqppl.runtime._arguments import whole_number, within_machine, within_memory
from seqppl.runtime._machine import require_unforked


class Chain(eqx.Module):
    """A distribution over paths through K states, given by log-potentials.

    A path z scores `start[z[0]] + sum(node[t, z[t]]) + sum(edge[t, z[t], z[t + 1]]) + stop[z[-1]]`.
    `edge` is `[K, K]` or `[T - 1, K, K]`, and `-inf` means impossible. Steps from `length` on are
    padding and may hold anything. Every query works under `jit` and `vmap`, and those that return
    real numbers under `grad`. If no path is possible, log Z is `-inf`, marginals are 0 and paths
    are -1.

    With `substates`, as from a model with durations or memory, each run of that many columns is one
    state to `decide` and `Posterior.from_chains`. The chain's own queries are of the columns.

    >>> import numpy as np
    >>> node = np.log([[0.9, 0.1], [0.4, 0.6], [0.9, 0.1]])
    >>> chain = Chain(np.log([0.5, 0.5]), node, np.log([[0.9, 0.1], [0.1, 0.9]]))
    >>> chain.best_path().tolist()
    [0, 0, 0]
    """

    start: Float[Array, " K"]
    node: Float[Array, "T K"]
    edge: Float[Array, "K K"] | Float[Array, "T-1 K K"]
    stop: Float[Array, " K"] | None
    length: Int[Array, ""] | None
    substates: int = eqx.field(static=True, default=1)

    def __init__(
        self,
        start: ArrayLike,
        node: ArrayLike,
        edge: ArrayLike,
        stop: ArrayLike | None = None,
        length: ArrayLike | None = None,
        *,
        substates: int = 1,
    ) -> None:
        require_unforked()
        given = [jnp.asarray(x) for x in (start, node, edge, stop) if x is not None]
        dtype = jnp.result_type(float, jnp.float32, *given)
        self.start, self.node, self.edge, *rest = (x.astype(dtype) for x in given)
        self.stop = rest[0] if rest else None
        self.length = None if length is None else jnp.asarray(length)
        self.substates = whole_number("substates", substates)
        _require_no_batch(self)
        check_chain(self)

    @classmethod
    def from_potentials(cls, lane: Potentials, length: ArrayLike | None = None) -> Self:
        """The reverse of `potentials`. A sparse edge becomes a matrix."""
        start = lane.start if lane.start.ndim == 1 else lane.start[0, :, 0]
        edge = dense(lane.edge) if is_shared(lane.edge) else dense(lane.edge, 1)[1:, ..., 0]
        return cls(start, lane.node[..., 0], edge, lane.stop, length, substates=lane.substates)

    def potentials(self) -> Potentials:
        """The chain as the engine takes it: one lane, with one step of padding if it is empty."""
        _require_no_batch(self)
        extra = int(len(self.node) == 0)
        real = jnp.pad(self._real(), (0, extra))[:, None]
        t = jnp.arange(len(real))[:, None]
        steps = Steps((t == 0) | ~real, t >= real.sum() - 1, real)
        edge = self.edge
        if edge.ndim == 3:
            edge = jnp.pad(edge, ((1, 0), (0, 0), (0, 0)))[..., None]
        node = jnp.pad(self.node, ((0, extra), (0, 0)))[..., None]
        return Potentials(self.start, node, edge, self.stop, steps, self.substates)

    def unstack(self) -> list[Self]:
        """The chains along the first axis of one that `jax.vmap` built, as for several sequences.

        >>> nodes, zeros = np.zeros((4, 3, 2)), np.zeros((2, 2))
        >>> len(jax.vmap(lambda node: Chain(zeros[0], node, zeros))(nodes).unstack())
        4
        """
        if self.node.ndim < 3:
            raise ValueError("This is a single chain. unstack is for one that jax.vmap built.")
        _check_shapes(self)
        leaves, structure = jax.tree.flatten(self if _is_traced(self) else jax.device_get(self))
        return [jax.tree.unflatten(structure, own) for own in zip(*leaves, strict=True)]

    @jax.jit
    def log_normalizer(self) -> Float[Array, ""]:
        """log Z, the log of the summed weight of all paths. Its gradient is the marginals."""
        return _smoothing.log_normalizer(self._lanes())

    @jax.jit
    def marginals(self) -> Float[Array, "T K"]:
        """P(state k at step t)."""
        return self._unpacked(_smoothing.expectations(self._lanes()).node)

    @jax.jit
    def pair_marginals(self) -> Float[Array, "T-1 K K"]:
        """P(state i at step t and state j at step t + 1)."""
        within_machine("pair_marginals", self.node.size * len(self.start))
        lanes = self._lanes()
        return self._unpacked(
            _smoothing.expectations(lanes._replace(edge=lanes.edges_by_step())).edge
        )[1:]

    @jax.jit
    def forward(self) -> tuple[Float[Array, "T K"], Float[Array, " T"]]:
        """Normalised log forward messages, which are the filtered distributions, and log scales.

        The textbook's log alpha[t] is `messages[t] + scales[: t + 1].sum()`. `stop` is in neither,
        so without it the scales sum to log Z. Past `length`, messages are `-inf` and scales 0.
        """
        _, log_alpha, log_scale = _log_space.forward(self.potentials().lanes(ending=False))
        return self._messages(log_alpha), self._unpacked(log_scale)

    @jax.jit
    def backward(self) -> tuple[Float[Array, "T K"], Float[Array, " T"]]:
        """Normalised log backward messages and log scales.

        The textbook's log beta[t], which starts from `stop`, is `messages[t] + scales[t:].sum()`.
        """
        lanes = self.potentials().lanes(ending=False)
        stop = lanes.zeros() if self.stop is None else self.stop[:, None]
        log_beta, log_scale = _log_space.backward(lanes, stop)
        return self._messages(log_beta), self._unpacked(log_scale)

    @jax.jit
    def best_path(self) -> Int[Array, " T"]:
        """The most probable path, by Viterbi's recursion."""
        lanes = self._lanes()
        path = _viterbi.viterbi(lanes)
        return self._unpacked(jnp.where(lanes.steps.real & (path >= 0).all(), path, -1))

    def top_k(self, k: int) -> tuple[Int[Array, "k T"], Float[Array, " k"]]:
        """The k best paths and their log-probabilities; -1 and `-inf` where there are fewer."""
        k = whole_number("k", k)
        within_memory(f"top_k({k})", k * (self.node.size + 2 * len(self.start) ** 2))
        return self._top_k(k)

    def sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n T"]:
        """n independent paths."""
        n = whole_number("n", n, least=0)
        within_memory(f"sample({n})", n * (len(self.node) + len(self.start)))
        return self._sample(key, n)

    def log_prob(self, path: ArrayLike) -> Float[Array, "*N"]:
        """The log-probability of a path `[T]`, or of several `[..., T]`.

        It is `-inf` for a path that holds anything but a state before `length`.
        """
        _require_no_batch(self)
        path = jnp.asarray(path)
        if path.shape[-1:] != self.node.shape[:1]:
            raise ValueError(f"path must have shape ({len(self.node)},), got {path.shape}.")
        if path.size and not jnp.issubdtype(path.dtype, jnp.integer):
            raise TypeError(f"path must hold integer states, got {path.dtype}.")
        paths = path.astype(jnp.int32).reshape(int(np.prod(path.shape[:-1])), len(self.node))
        return self._log_prob(paths).reshape(path.shape[:-1])

    @jax.jit
    def entropy(self) -> Float[Array, ""]:
        """The entropy of the path, in nats."""
        return _paths.entropies(self._lanes())[0].sum()

    @partial(jax.jit, static_argnames="k")
    def _top_k(self, k: int) -> tuple[Int[Array, "k T"], Float[Array, " k"]]:
        lanes = self._lanes()
        paths, exists = _viterbi.k_best(lanes, k)
        paths = self._unpacked(jnp.where(exists & lanes.steps.real[:, None], paths, -1)).T
        exists = jnp.where(lanes.steps.real[0, 0], exists[0, :, 0], jnp.arange(k) == 0)
        return paths, jnp.where(exists, self._log_prob(paths), -jnp.inf)

    @partial(jax.jit, static_argnames="n")
    def _sample(self, key: PRNGKeyArray, n: int) -> Int[Array, "n T"]:
        forward = _smoothing.log_forward(jax.lax.stop_gradient(self._lanes()))
        keep = forward.lanes.steps.real[:, None] & (forward.log_scale > -jnp.inf).all()
        return self._unpacked(jnp.where(keep, _paths.sample(forward, key, n), -1)).T

    @jax.jit
    def _log_prob(self, paths: Int[Array, "N T"]) -> Float[Array, " N"]:
        if not len(self.node):
            return jnp.zeros(len(paths), self.node.dtype)
        lanes = self._lanes()
        # Subtracting step by step keeps the digits that the difference of two totals would lose.
        scales = or_zero(_log_space.forward(lanes).log_scale)
        terms = path_scores(lanes, paths.T[..., None]) - scales[:, None]
        valid = ((paths >= 0) & (paths < len(self.start))) | ~self._real()
        return jnp.where(valid.all(1), terms.sum((0, 2)), -jnp.inf)

    def _real(self) -> Bool[Array, " T"]:
        length = len(self.node) if self.length is None else self.length
        return jnp.arange(len(self.node)) < length

    def _lanes(self) -> Lanes:
        return self.potentials().lanes()

    def _unpacked(self, lanes: Array) -> Array:
        return lanes[: len(self.node), ..., 0]

    def _messages(self, messages: Float[Array, "T K 1"]) -> Float[Array, "T K"]:
        return jnp.where(self._real()[:, None], self._unpacked(messages), -jnp.inf)


def stacked_chain(start: Any, node: Any, edge: Any, stop: Any, length: Any) -> Chain:
    """A chain of these very arrays, unchecked, which may have leading axes as from `vmap`."""
    chain = object.__new__(Chain)
    vars(chain).update(start=start, node=node, edge=edge, stop=stop, length=length, substates=1)
    return chain


def check_chain(chain: Chain) -> None:
    """Check the shapes and any concrete values. Leading axes from `vmap` are allowed."""
    _check_shapes(chain)
    if _is_traced(chain):
        return
    steps = chain.node.shape[-2]
    length = np.asarray(steps if chain.length is None else chain.length)
    for wrong in length[(length < 0) | (length > steps)][:1]:
        raise ValueError(f"length must be from 0 to {steps}, got {wrong}.")
    real = np.arange(steps) < length[..., None]
    edges = real[..., 1:, None, None] if chain.edge.ndim > chain.node.ndim else True
    used: dict[str, Any] = {"start": True, "node": real[..., None], "edge": edges, "stop": True}
    for name, counts in used.items():
        values = np.asarray(0 if getattr(chain, name) is None else getattr(chain, name))
        if (bad := counts & ~(values < np.inf)).any():
            place = np.argwhere(bad)[0].tolist()
            raise ValueError(
                f"{name}{place} is {values[tuple(place)]}. A log-potential is finite or -inf; "
                "use 0 for a missing observation, and length= for padding."
            )


def _is_traced(chain: Chain) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(chain))


def _require_no_batch(chain: Chain) -> None:
    if chain.node.ndim != 2:
        raise ValueError(
            f"node must have shape (steps, states), got {chain.node.shape}. "
            "For a batch of chains, build and query each inside jax.vmap."
        )


def _check_shapes(chain: Chain) -> None:
    if chain.node.ndim < 2 or chain.node.shape[-1] == 0:
        raise ValueError(f"node must have shape (steps, states), got {chain.node.shape}.")
    *lead, steps, states = chain.node.shape
    if states % chain.substates:
        raise ValueError(f"substates must divide the {states} columns, got {chain.substates}.")
    expected: dict[str, list[tuple[int, ...]]] = {
        "start": [(*lead, states)],
        "edge": [(*lead, states, states), (*lead, max(steps - 1, 0), states, states)],
        "stop": [(*lead, states)],
        "length": [tuple(lead)],
    }
    for name, shapes in expected.items():
        value = getattr(chain, name)
        if value is not None and value.shape not in shapes:
            raise ValueError(
                f"With node of shape {chain.node.shape}, {name} must have shape "
                f"{' or '.join(map(str, shapes))}, got {value.shape}."
            )
    if chain.length is not None and not jnp.issubdtype(chain.length.dtype, jnp.integer):
        raise TypeError(f"length must be an integer, got {chain.length.dtype}.")
