"""Rank-normalised split R-hat and bulk effective sample size (Vehtari and others, 2021)."""

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpyro.diagnostics import effective_sample_size, gelman_rubin
from scipy.special import ndtri

Draws = Float[np.ndarray, "chain draw entry"]


def table(draws: Draws) -> pd.DataFrame:
    """A constant entry has no R-hat or effective size, and nor has a chain of under four draws."""
    pooled = draws.reshape(-1, draws.shape[2]).astype(float)
    lower, upper = np.quantile(pooled, [0.05, 0.95], axis=0)
    varies = np.ptp(pooled, axis=0) > 0
    r_hat, ess = np.full((2, draws.shape[2]), np.nan)
    if draws.shape[1] >= 4 and varies.any():
        half = draws.shape[1] // 2
        halves = np.concatenate([draws[:, :half], draws[:, -half:]])[..., varies]
        bulk, tails = _scores(halves), _scores(np.abs(halves - np.median(halves, axis=(0, 1))))
        with np.errstate(divide="ignore", invalid="ignore"):  # A chain that never moved.
            r_hat[varies] = np.fmax(gelman_rubin(bulk), gelman_rubin(tails))
            ess[varies] = np.abs(effective_sample_size(bulk))
    columns = {"mean": pooled.mean(0), "sd": pooled.std(0) * varies, "5%": lower, "95%": upper}
    return pd.DataFrame(columns | {"ess": ess, "r_hat": r_hat})


def _scores(draws: Draws) -> Draws:
    ranks = pd.DataFrame(draws.reshape(-1, draws.shape[2])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)
