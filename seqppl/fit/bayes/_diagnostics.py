"""Whether draws can be trusted.

R-hat is rank-normalised and split, and the effective size is that of the bulk (Vehtari and others,
2021). The figures are ArviZ's, but a fit does not wait for that package to be imported.
"""

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpyro.diagnostics import autocovariance, gelman_rubin
from scipy.special import ndtri

Draws = Float[np.ndarray, "chain draw entry"]

MAX_TREE_DEPTH = 10
"""NUTS doubles a trajectory at most so many times."""

_AT_ONCE = 2**20  # The numbers whose autocovariances are held together.


def table(draws: Draws, chained: bool = True) -> pd.DataFrame:
    """A constant entry has no R-hat or effective size, and nor has a chain of under four draws.

    Draws that are not `chained` are independent, and need neither.
    """
    pooled = draws.reshape(-1, draws.shape[2]).astype(float)
    lower, upper = np.quantile(pooled, [0.05, 0.95], axis=0)
    varies = np.ptp(pooled, axis=0) > 0
    columns = {"mean": pooled.mean(0), "sd": pooled.std(0) * varies, "5%": lower, "95%": upper}
    if not chained:
        return pd.DataFrame(columns)
    r_hat, ess = np.full((2, draws.shape[2]), np.nan)
    if draws.shape[1] >= 4 and varies.any():
        count = min(-(-draws.size // _AT_ONCE), varies.sum())
        for some in np.array_split(np.flatnonzero(varies), count):
            own = draws[..., some].astype(float)
            with np.errstate(divide="ignore", invalid="ignore"):  # A chain may never have moved.
                r_hat[some], ess[some] = _r_hat(own), _effective_size(_rank_normalised(_split(own)))
    return pd.DataFrame(columns | {"ess": ess, "r_hat": r_hat})


def sampling_notes(table: pd.DataFrame, draws: Draws, stats: dict[str, np.ndarray]) -> list[str]:
    """What went wrong in a run of NUTS, and what to try."""
    notes, diverging, r_hat = [], stats["diverging"], table["r_hat"]
    if diverging.any():
        notes.append(
            f"{diverging.sum()} of {diverging.size} draws diverged, so the posterior may be "
            "biased. Raise target_accept, or use tighter priors or fewer states."
        )
    if diverging.shape[1] < 4:
        notes.append("The chains are too short to be checked. Take more draws.")
    elif (apart := _in_different_modes(draws)).any():
        levels = ", ".join(f"{x:.1f}" for x in stats["lp"].mean(1))
        notes.append(
            f"The chains sit in different modes, which no relabelling joins: they do not overlap "
            f"in {r_hat[apart].idxmax()}, and R-hat is {r_hat[apart].max():.2f}. Their mean log "
            f"densities are {levels}. More draws will not weigh the modes. Choose one by starting "
            "values, priors or labels, or try another number of states."
        )
    elif r_hat.max() > 1.05:
        notes.append(
            f"The chains disagree: R-hat is {r_hat.max():.2f} for {r_hat.idxmax()}. Take more "
            "draws; if that does not help, the posterior has several modes, and priors or fewer "
            "states can choose among them."
        )
    elif table["ess"].min() < 100:
        notes.append(
            f"The draws of {table['ess'].idxmin()} are worth only {table['ess'].min():.0f} "
            "independent ones. Take more draws."
        )
    return notes


def _split(draws: Draws) -> Draws:
    half = draws.shape[1] // 2
    return np.concatenate([draws[:, :half], draws[:, -half:]])


def _rank_normalised(draws: Draws) -> Draws:
    ranks = pd.DataFrame(draws.reshape(-1, draws.shape[2])).rank().to_numpy()
    return ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(draws.shape)


def _r_hat(draws: Draws) -> Float[np.ndarray, " entry"]:
    """The greater of that of the bulk and that of the tails. One chain counts as its two halves."""
    halves = _split(draws if len(draws) > 1 else _split(draws))
    if halves.shape[1] < 2:
        return np.full(draws.shape[2], np.nan)
    folded = np.abs(halves - np.median(halves, axis=(0, 1)))
    return np.fmax(*(gelman_rubin(_rank_normalised(x)) for x in (halves, folded)))


def _effective_size(draws: Draws) -> Float[np.ndarray, " entry"]:
    """By Geyer's initial monotone sequence of the sums of pairs of autocorrelations."""
    chains, length, width = draws.shape
    covariance = np.nan_to_num(autocovariance(draws, axis=1, bias=True)).mean(0)
    within, total = covariance[0] * length / (length - 1), chains * length
    correlation = 1 - (within - covariance) / (covariance[0] + draws.mean(1).var(0, ddof=1))
    correlation[0], count = 1, max((length - 1) // 2, 1)
    even = correlation[: 2 * count : 2]
    pairs = even + correlation[1 : 2 * count : 2]
    summed = np.logical_and.accumulate(pairs[:-1] > 0)
    time = 2 * (np.minimum.accumulate(pairs[:-1]) * summed).sum(0) - 1
    end = summed.sum(0), np.arange(width)  # The first pair that is left out lends its even term.
    time += np.where(pairs[end] < 0, np.maximum(even[end], 0), even[end])
    return total / np.maximum(time, 1 / np.log10(total))


def _in_different_modes(draws: Draws) -> Bool[np.ndarray, " entry"]:
    """Where two chains are apart, though each has settled: its halves agree."""
    if draws.shape[1] < 100:
        return np.zeros(draws.shape[2], bool)
    low, high = np.quantile(draws, [0.025, 0.975], axis=1)
    first, second = (half.mean(1) for half in np.array_split(draws, 2, axis=1))
    return (low.max(0) > high.min(0)) & (np.abs(first - second) < draws.std(1)).all(0)
