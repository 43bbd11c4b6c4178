"""A new group's parameters given its data, by importance resampling from a pooled fit."""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._draws import Draws
from seqppl.posterior import _queries

_CANDIDATES = 2**15
_FEWEST = 100


def resampled(draws: Draws, data: Sequences, rng: np.random.Generator) -> tuple[Draws, list[str]]:
    """As many draws as the fit has, in one chain; and a note if they are worth few."""
    repeats = max(min(_CANDIDATES, 2**24 // draws.spec.entries()) // draws.count, 1)
    many = {path: x.repeat(repeats, 0)[None] for path, x in draws.flat().items()}
    candidates = replace(draws, samples=many).new_group(rng)
    weights = 1 if data._weights is None else data.step_weights()
    terms = candidates.fitted().chains(data, True).run(_queries.log_terms)
    totals = np.concatenate([(x * weights).sum(1, dtype=float) for _, x in terms])
    totals = np.where(np.isnan(totals), -np.inf, totals)
    if totals.max() == -np.inf:
        candidates.model.infer(data, clamp=True).marginals()  # Names the impossible step.
    shares = softmax(totals)
    picked, worth = rng.choice(len(shares), draws.count, p=shares), 1 / (shares**2).sum()
    note = (
        f"The new group's draws are worth only {worth:.0f} independent ones: its data says much "
        "more than the population does, or does not fit it. Fit again, with this group in the data."
    )
    samples = {path: x[:, picked] for path, x in candidates.samples.items()}
    return replace(draws, samples=samples), [note] * bool(worth < _FEWEST)
