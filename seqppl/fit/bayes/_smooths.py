"""The posterior of the lambdas that a sampler integrates out, from its draws of the weights."""

import numpy as np
import pandas as pd
from jaxtyping import Float

from seqppl.fit.bayes._draws import Draws
from seqppl.fit.results._smooths import smooths_table
from seqppl.parameters._roughness import PRIOR_SCALE, Quadratic

_COLUMNS = "lambda", "sd", "sd_lower", "sd_upper"


def posterior_smooths(draws: Draws) -> pd.DataFrame:
    """Medians, and the 90% interval of a random effect's standard deviation."""
    spec, back, rng = draws.spec, draws.to_fitted(), np.random.default_rng(0)
    weights, found = back.values(draws.flat(), 1), dict[str, dict]()
    for path, terms in (spec.terms or {}).items():
        for term, penalty in zip(terms, (spec.roughness or {})[path], strict=True):
            lambdas = _drawn_lambdas(penalty, weights[path], rng)
            sd = np.quantile(lambdas, [0.5, 0.95, 0.05], 0) ** -0.5
            sd = sd if penalty.is_random_effect else np.nan * sd
            rows = np.stack([np.median(lambdas, 0), *sd], -1)
            found.setdefault(term, {}).update(back.inverse().values({path: rows}))
    return smooths_table(draws.model, found, _COLUMNS)


def _drawn_lambdas(
    penalty: Quadratic, weight: Float[np.ndarray, "D *rows F"], rng: np.random.Generator
) -> Float[np.ndarray, "D *rows"]:
    """Given the weights, each has a gamma distribution. It is NaN where nothing is penalised."""
    lambdas = np.where(penalty.lambdas > 0, penalty.lambdas, np.nan)
    squares = ((weight[..., penalty.columns] @ penalty.root.T) ** 2).sum(-1)
    variates = rng.chisquare(1 + len(penalty.root), squares.shape)
    return np.where(penalty.chosen, variates / (PRIOR_SCALE**2 / lambdas + squares), lambdas)
