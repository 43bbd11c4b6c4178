"""Whether draws can be trusted.

R-hat and the effective size are ArviZ's: rank-normalised and split, and that of the bulk.
"""

import warnings
from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from numpyro.diagnostics import effective_sample_size, split_gelman_rubin

Draws = Float[np.ndarray, "chain draw entry"]

MAX_TREE_DEPTH = 10
"""NUTS doubles a trajectory at most so many times."""

LARGEST_R_HAT, FEWEST_EFFECTIVE = 1.05, 100
"""Beyond these, a fit warns of its draws."""


def imported_arviz() -> Any:
    """It is slow to import, and 0.23 then warns of its own next version."""
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        import arviz
    return arviz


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
        r_hat[varies], ess[varies] = _r_hat_and_ess(draws[..., varies].astype(float))
    return pd.DataFrame(columns | {"ess": ess, "r_hat": r_hat})


def sampling_notes(
    diagnostics: Callable[[], pd.DataFrame], draws: Draws, stats: dict[str, np.ndarray]
) -> list[str]:
    """What went wrong in a run of NUTS, and what to try. `diagnostics` gives the `table`."""
    notes, diverging = [], stats["diverging"]
    if diverging.any():
        notes.append(
            f"{diverging.sum()} of {diverging.size} draws diverged, so the posterior may be "
            "biased. Raise target_accept, or use tighter priors or fewer states."
        )
    if diverging.shape[1] < 4:
        return [*notes, "The chains are too short to be checked. Take more draws."]
    if _clearly_mixed(draws):
        return notes
    table = diagnostics()
    r_hat = table["r_hat"]
    if (apart := _in_different_modes(draws)).any():
        levels = ", ".join(f"{x:.1f}" for x in stats["lp"].mean(1))
        notes.append(
            f"The chains sit in different modes, which no relabelling joins: they do not overlap "
            f"in {r_hat[apart].idxmax()}, and R-hat is {r_hat[apart].max():.2f}. Their mean log "
            f"densities are {levels}. More draws will not weigh the modes. Choose one by starting "
            "values, priors or labels, or try another number of states."
        )
    elif r_hat.max() > LARGEST_R_HAT:
        notes.append(
            f"The chains disagree: R-hat is {r_hat.max():.2f} for {r_hat.idxmax()}. Take more "
            "draws; if that does not help, the posterior has several modes, and priors or fewer "
            "states can choose among them."
        )
    elif table["ess"].min() < FEWEST_EFFECTIVE:
        notes.append(
            f"The draws of {table['ess'].idxmin()} are worth only {table['ess'].min():.0f} "
            "independent ones. Take more draws."
        )
    return notes


def _clearly_mixed(draws: Draws) -> bool:
    """A stricter test, by NumPyro, so that a sound fit need not wait for ArviZ to be imported."""
    for entry in np.moveaxis(draws, 2, 0)[np.ptp(draws, axis=(0, 1)) > 0]:
        both = np.stack([entry.ravel(), np.abs(entry - np.median(entry)).ravel()], 1)
        ranks = both.argsort(0, kind="stable").argsort(0).reshape(*entry.shape, 2).astype(float)
        if not (
            split_gelman_rubin(ranks).max() < 1.02 and effective_sample_size(ranks).min() > 200
        ):
            return False
    return True


def _r_hat_and_ess(draws: Draws) -> tuple[np.ndarray, np.ndarray]:
    """ArviZ's R-hat takes at least two chains, so a single one is given as its halves."""
    arviz, half = imported_arviz(), draws.shape[1] // 2
    several = draws if len(draws) > 1 else np.concatenate([draws[:, :half], draws[:, -half:]])
    r_hat = np.full(draws.shape[2], np.nan)
    # It warns of more chains than draws, and divides by 0 for a chain that never moved.
    with warnings.catch_warnings(action="ignore"):
        if several.shape[1] >= 4:
            r_hat = arviz.rhat(arviz.dict_to_dataset({"x": several}))["x"].to_numpy()
        return r_hat, arviz.ess(arviz.dict_to_dataset({"x": draws}))["x"].to_numpy()


def _in_different_modes(draws: Draws) -> Bool[np.ndarray, " entry"]:
    """Where two chains are apart, though each has settled: its halves agree."""
    if draws.shape[1] < 100:
        return np.zeros(draws.shape[2], bool)
    low, high = np.quantile(draws, [0.025, 0.975], axis=1)
    first, second = (half.mean(1) for half in np.array_split(draws, 2, axis=1))
    return (low.max(0) > high.min(0)) & (np.abs(first - second) < draws.std(1)).all(0)
