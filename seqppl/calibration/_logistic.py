"""A small logistic regression, in which each state weighs its own features. By Newton's method."""

import numpy as np
from jaxtyping import Float, Int

_SHARED = 0.8  # Each state's weight is drawn toward this share of the states' mean.
_MOST_STEPS = 50


def softmax(logits: Float[np.ndarray, "K n"]) -> Float[np.ndarray, "K n"]:
    chances = np.exp(logits - logits.max(0))
    return chances / chances.sum(0)


def fitted_weights(
    features: Float[np.ndarray, "K P n"],
    labels: Int[np.ndarray, " n"],
    shares: Float[np.ndarray, " n"],
    penalties: Float[np.ndarray, " P"],
    start: Float[np.ndarray, "K P"],
) -> Float[np.ndarray, "K P"]:
    """Minimise the mean log loss, under the `shares` of the rows, plus a ridge on each feature."""
    states, size, _ = features.shape
    shares = (shares / shares.sum()).astype(features.dtype)
    ridge = np.kron(np.eye(states) - _SHARED / states, np.diag(penalties))
    truth = (labels == np.arange(states)[:, None]).astype(features.dtype)

    def evaluated(weights: np.ndarray) -> tuple[float, np.ndarray]:
        logits = (weights.astype(features.dtype).reshape(states, 1, size) @ features)[:, 0]
        chances = softmax(logits)
        loss = -shares @ np.log(np.maximum((truth * chances).sum(0), 1e-30))
        return loss + weights @ ridge @ weights / 2, chances

    weights = start.ravel()
    value, chances = evaluated(weights)
    for _ in range(_MOST_STEPS):
        slope = (features @ (shares * (chances - truth))[..., None]).ravel() + ridge @ weights
        step = np.linalg.solve(_curvature(features, chances, shares) + ridge, slope)
        if (gain := slope @ step / 2) < 1e-6:
            break
        for length in 0.5 ** np.arange(12):
            new_value, new_chances = evaluated(weights - length * step)
            if new_value < value:
                break
        else:
            break  # Only rounding is left.
        weights, value, chances = weights - length * step, new_value, new_chances
        if gain < 1e-3 * value:  # The next step would gain about the square of that.
            break
    return weights.reshape(states, size)


def _curvature(
    features: Float[np.ndarray, "K P n"],
    chances: Float[np.ndarray, "K n"],
    shares: Float[np.ndarray, " n"],
) -> Float[np.ndarray, "KP KP"]:
    states, size, count = features.shape
    joint = (features * (chances * np.sqrt(shares))[:, None]).reshape(-1, count)
    curvature = -(joint @ joint.T).astype(float).reshape(states, size, states, size)
    for k in range(states):  # With p - p², in place of the difference of two sums.
        own = features[k] * np.sqrt(shares * chances[k] * (1 - chances[k]))
        curvature[k, :, k] = own @ own.T
    return curvature.reshape(states * size, -1)
