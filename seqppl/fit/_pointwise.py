"""Pointwise log-likelihoods, for ArviZ's model comparison."""

from typing import Any

import numpy as np
from jaxtyping import Array, Float

from seqppl._arguments import within_memory
from seqppl.chain._numerics import normalise
from seqppl.chain._paths import cavities
from seqppl.posterior import _queries
from seqppl.posterior._chains import Chains

_FORMS = ("leave_one_out", "one_step_ahead", "sequence")


def forms_of(model: Any) -> tuple[str, ...]:
    """An autoregression cannot leave an observation out, as later steps build on it."""
    return _FORMS[2 if model._conditional else 1 if model.emission._memory() else 0 :]


def pointwise(chains: Chains, form: str, seen: np.ndarray) -> Float[np.ndarray, "D n"]:
    """One value per sequence, or one for each of the steps in `seen`."""
    if form == "sequence":
        totals = [chains.layout.totals(terms.T).T for _, terms in chains.run(_queries.log_terms)]
        return np.concatenate(totals)
    within_memory(f"log_likelihood={form!r}", (chains.draws or 1) * len(seen))
    query = _given_others if form == "leave_one_out" else _given_past
    return np.concatenate([values[:, seen] for _, values in chains.run(query)])


def _given_others(model: Any, batch: Any) -> Float[Array, "T B"]:
    """log p(observation t | all other observations, and all labels)."""
    chain = model._potentials(batch)
    blind = model._potentials(batch._replace(observed=None)).lanes()
    belief, _ = normalise((cavities(chain.lanes()) + blind.node).swapaxes(0, 1))
    density = chain.repeated(model.emission._log_density(batch.observed))
    return normalise(belief + density.swapaxes(0, 1))[1]


def _given_past(model: Any, batch: Any) -> Float[Array, "T B"]:
    """log p(observation and label t | those before)."""
    return _queries.filtered(model, batch)[1]
