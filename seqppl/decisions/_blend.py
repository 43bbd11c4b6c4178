"""A dial from per-step decoding to whole-sequence decoding."""

from typing import Any

import numpy as np
from jaxtyping import Float, Int

from seqppl.decisions._allowed import Allowed
from seqppl.decisions._decision import Decision, PathLoss, StepDecision
from seqppl.decisions._inputs import both_paths, price, wrong_steps
from seqppl.posterior import _queries
from seqppl.posterior._posterior import Posterior

_MOST_ROUNDS = 40
_TOLERANCE = 1e-6


class Blend(PathLoss):
    """`1 - whole` for each wrong step, plus `whole` if there is any.

    At 0 it is `Hamming`, and at 1 `WholeSequence`.
    The action is a path that the model finds possible, unless `only_allowed=False`.

    >>> Blend(0.75)(["a", "b", "b"], ["a", "a", "a"])
    1.25
    """

    _train_instead = 'Hamming() or, if whole is near 1, for "conditional"'

    def __init__(self, whole: float, *, only_allowed: bool = True) -> None:
        self._only_allowed = bool(only_allowed)
        self._whole = price("whole", whole)
        if self._whole > 1:
            raise ValueError(f"whole must be from 0 to 1, got {whole}.")

    def __call__(self, action: Any, true_path: Any, states: Any = None) -> float:
        taken, truth, _ = both_paths(action, true_path, states)
        wrong = taken != truth
        return float((1 - self._whole) * wrong.sum() + self._whole * wrong.any())

    def __repr__(self) -> str:
        return f"Blend({self._whole}{self._freedom()})"

    def _realised(
        self, posterior: Posterior, actions: list[Any], truths: list[np.ndarray]
    ) -> Float[np.ndarray, " S"]:
        errors = posterior.layout.totals(wrong_steps(actions, truths, posterior.state_names))
        return (1 - self._whole) * errors + self._whole * (errors > 0)

    def _cost(self, errors: np.ndarray, log_prob: np.ndarray) -> np.ndarray:
        return (1 - self._whole) * errors - self._whole * np.expm1(np.minimum(log_prob, 0))

    def _decide(self, posterior: Posterior) -> Decision:
        mixture, layout = posterior._mixture, posterior.layout
        marginals = mixture.marginals()

        def rewarded(slopes: Float[np.ndarray, " S"]) -> Int[np.ndarray, "N n"]:
            reward = layout.pack(slopes[layout.sequence, None] * (marginals - 1), 0)
            found = mixture.chains.run(
                _queries.rewarded_path, reward, draws=mixture.representative_draws
            )
            return np.concatenate([paths for _, paths in found]).T

        def measured(paths: Int[np.ndarray, "N n"]) -> tuple[np.ndarray, np.ndarray]:
            """Each path's expected number of wrong steps, and its log-probability."""
            right = np.where(paths < 0, 0, np.take_along_axis(marginals, paths, 1))
            return layout.totals(1 - right), mixture.log_probs(paths)

        fewest_errors = Allowed(posterior, self._only_allowed).most_probable_states()
        paths = np.column_stack(
            [fewest_errors, mixture.candidates(1 if mixture.exact_paths else 8)]
        )
        if not mixture.exact_paths:
            paths = np.column_stack(
                [paths, *(rewarded(np.full(len(posterior), x)) for x in (1, 4, 16))]
            )
        errors, log_probs = measured(paths)
        slopes, proven = np.zeros((len(posterior), 1)), False
        for _ in range(_MOST_ROUNDS * mixture.exact_paths):
            bounds, next_slopes = self._unexplored(slopes, errors, log_probs)
            least = self._cost(errors, log_probs).min(1)
            if proven := bool((bounds >= least - _TOLERANCE * (1 + least)).all()):
                break
            new = rewarded(next_slopes)
            paths, slopes = np.column_stack([paths, new]), np.column_stack([slopes, next_slopes])
            errors, log_probs = map(
                np.column_stack, zip((errors, log_probs), measured(new), strict=True)
            )
        costs = self._cost(errors, log_probs)
        if self._only_allowed:
            costs[:, 1:][log_probs[:, 1:] == -np.inf] = np.inf
        # Rounding to 1 must not hide which of two improbable paths is the likelier.
        best = np.lexsort((-log_probs, costs))[:, 0]
        codes = paths[np.arange(layout.size), best[layout.sequence]]
        return StepDecision(posterior, costs.min(1), proven or self._whole == 0, codes)

    def _unexplored(
        self,
        slopes: Float[np.ndarray, "S n"],
        errors: Float[np.ndarray, "S n+1"],
        log_probs: np.ndarray,
    ) -> tuple[Float[np.ndarray, " S"], Float[np.ndarray, " S"]]:
        """The least that a path not yet found could cost, and the slope at which to look for it.

        The cost is concave in (errors, log-probability), so the best path is a vertex of the convex
        hull of all paths, and Viterbi finds the vertex with the greatest `log_prob - slope *
        errors`. Each one found gives a line that no path lies beyond. Between two of them, no path
        can beat the corner where their lines meet. The first column is the path with the fewest
        errors.
        """
        order = slopes.argsort(1)
        slope, error, log_prob = (
            np.take_along_axis(x, order, 1) for x in (slopes, errors[:, 1:], log_probs[:, 1:])
        )
        fewer = np.column_stack([error[:, 1:], errors[:, 0]])
        height = log_prob - slope * error
        with np.errstate(divide="ignore", invalid="ignore"):
            meeting = np.nan_to_num(-np.diff(height) / np.diff(slope), nan=np.inf)
            chord = np.nan_to_num(np.diff(log_prob) / np.diff(error), posinf=0, neginf=0).clip(0)
        corner = np.minimum(np.maximum(np.column_stack([meeting, errors[:, 0]]), fewer), error)
        bounds = self._cost(corner, height + slope * corner)
        next_slopes = np.column_stack([chord, np.maximum(4 * slope[:, -1], 1)])
        return bounds.min(1), next_slopes[np.arange(len(bounds)), bounds.argmin(1)]
