"""Any loss, minimised over sampled paths."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float, Int

from seqppl.data._packing import round_up
from seqppl.decisions._allowed import Allowed
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import as_path, both_paths
from seqppl.decisions._local_search import Search, search_and_price
from seqppl.decisions._truths import weighted_truths
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import whole_number, within_memory
from seqppl.runtime._progress import tracked


class Custom(PathLoss):
    """`fn(action, true_path)`: any JAX function of two paths of integer codes, giving a number.

    The action is found by local search from likely paths, scored on `samples` sampled ones. Its
    expected cost comes from as many fresh samples. `fn` is compiled for each length of sequence.
    The action is a path that the model finds possible, unless `only_allowed=False`.

    >>> Custom(lambda action, truth: ((action - truth) ** 2).sum())([0, 2], [0, 0])
    4.0
    """

    def __init__(
        self,
        fn: Callable[[Any, Any], Any],
        *,
        samples: int = 1000,
        seed: int = 0,
        only_allowed: bool = True,
    ) -> None:
        if not callable(fn):
            raise TypeError(f"fn must be a function of action and true path, got {fn!r}.")
        self._fn, self._only_allowed = fn, bool(only_allowed)
        self._samples, self._seed = (
            whole_number("samples", samples, 2),
            whole_number("seed", seed, 0),
        )

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        if states is None:
            paths = [as_path(*named) for named in (("action", action), ("true_path", true_path))]
            if any(path.dtype == object for path in paths):
                raise ValueError("fn takes codes, and these paths hold names. Pass states.")
            states = range(int(max(path.max(initial=0) for path in paths)) + 1)
        taken, truth, _ = both_paths(action, true_path, states)
        if not len(truth):
            return 0.0
        self._check_shape(len(truth))
        return float(_finite(np.asarray(self._fn(jnp.asarray(taken), jnp.asarray(truth)))))

    def __repr__(self) -> str:
        return f"Custom({getattr(self._fn, '__name__', self._fn)}{self._freedom()})"

    def _check_shape(self, length: int) -> None:
        path = jax.ShapeDtypeStruct((length,), jnp.int32)
        try:
            shape = jax.eval_shape(self._fn, path, path)
        except (jax.errors.JAXTypeError, jax.errors.JAXIndexError) as error:
            raise TypeError(
                "fn must be a JAX function: use jax.numpy, and jnp.where for `if` and masks."
            ) from error
        if getattr(shape, "shape", None) != ():
            raise ValueError(f"fn must return one number, the total cost, but returns {shape}.")

    def _decide(self, posterior: Posterior) -> Decision:
        mixture, layout, states = posterior._mixture, posterior.layout, len(posterior.state_names)
        within_memory(f"Custom with {self._samples:,} samples", 4 * self._samples * layout.size)
        lengths = np.unique(layout.lengths[layout.lengths > 0])
        for length in lengths[-1:]:
            self._check_shape(int(length))
        rng = np.random.default_rng(self._seed)
        seen, fresh = mixture.sample(self._samples, rng), mixture.sample(self._samples, rng)
        marginals, truths = mixture.marginals(), weighted_truths(mixture, seen)
        constant = np.broadcast_to(np.arange(states), marginals.shape)
        allowed = Allowed(posterior, self._only_allowed)
        fewest_errors, restricted = allowed.most_probable_states(), not allowed.everything
        starts = np.column_stack([fewest_errors, mixture.top_k(8)[0], seen[:, :8], constant])
        starts = np.where(starts < 0, starts[:, :1], starts).astype(np.int32)
        codes, costs = np.zeros(layout.size, np.int32), np.zeros((len(posterior), self._samples))
        for group in tracked(
            _groups(layout.lengths, self._samples), "Searching", mixture.chains.progress
        ):
            padded = np.resize(group, round_up(len(group)))
            rows = layout.starts[padded, None] + np.arange(layout.lengths[group[0]])
            size = min(round_up(max(len(truths[i][1]) for i in group)), self._samples)
            paths, weights = zip(
                *(_padded(truths[i][0], truths[i][1], size) for i in padded), strict=True
            )
            doubts = marginals.max(1)[rows].argsort(1)
            seeds = rng.integers(2**31, size=len(padded))
            searches = Search(starts[rows].mT, np.stack(paths), np.stack(weights), doubts, seeds)  # type: ignore[arg-type]
            if restricted:
                searches = searches._replace(allowed=(allowed.rows[rows], allowed.move_index[rows]))
            actions, priced, clean = jax.device_get(
                search_and_price(self._fn, states, searches, fresh[rows].mT, allowed.moves)
            )
            _finite(np.where(clean[:, None], priced, np.nan))
            codes[rows[: len(group)]], costs[group] = actions[: len(group)], priced[: len(group)]
        decision = StepDecision(posterior, costs.mean(1), False, codes)
        decision.standard_error = costs.std(1, ddof=1) / np.sqrt(self._samples)
        return decision


def _finite(costs: np.ndarray) -> np.ndarray:
    if not np.isfinite(costs).all():
        raise ValueError("fn returned NaN or infinity for some action and path. Look for a 0 / 0.")
    return costs


def _groups(lengths: Int[np.ndarray, " S"], samples: int) -> list[Int[np.ndarray, " n"]]:
    """Sequences of one length, as many at a time as take a moment."""
    groups = []
    for length in np.unique(lengths[lengths > 0]):
        same, size = (
            np.flatnonzero(lengths == length),
            round_up(int(2**19 // (length * samples)) + 1),
        )
        groups += np.split(same, range(size, len(same), size))
    return groups


def _padded(
    paths: np.ndarray, weights: Float[np.ndarray, " m"], size: int
) -> tuple[np.ndarray, np.ndarray]:
    return np.resize(paths, (size, paths.shape[1])), np.pad(weights, (0, size - len(weights)))
