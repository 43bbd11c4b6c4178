"""Each draw's pointwise log-likelihoods and log priors, for ArviZ's comparisons and checks."""

from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, Int

from seqppl.chain._numerics import normalise
from seqppl.chain._paths import cavities
from seqppl.data._sequences import Sequences
from seqppl.emissions._lanes import log_densities
from seqppl.fit.bayes._draws import Draws
from seqppl.fit.results._entries import GROUP, SPREAD
from seqppl.models._rows import observed_rows
from seqppl.parameters._declaration import Values
from seqppl.parameters._joint import joint_parts
from seqppl.parameters._paths import with_values
from seqppl.parameters._precision import as_working_dtype, centred, compiled_form
from seqppl.parameters._roughness import Roughness, rough_log_prior
from seqppl.parameters._space import Space
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.runtime._arguments import within_memory
from seqppl.runtime._compiled import compiled

_FORMS = ("leave_one_out", "one_step_ahead", "sequence")


def forms_of(model: Any) -> tuple[str, ...]:
    """An observation can be left out only if it is known that no later step builds on it."""
    if model.conditional:
        return _FORMS[2:]
    emission = model.node_emission()
    builds = emission is None or emission.num_lags() or model.has_exact_times
    return _FORMS[1:] if builds else _FORMS


def counted_points(model: Any, data: Sequences) -> dict[str, Int[np.ndarray, " _"]]:
    """The observed steps and the sequences, less those whose weight is 0."""
    counts = np.ones(len(data), bool) if data._weights is None else data._weights > 0
    seen = observed_rows(model, data)
    return {"step": seen[counts[data.layout.sequence[seen]]], "sequence": np.flatnonzero(counts)}


def pointwise(chains: PackedChains, form: str, points: np.ndarray) -> Float[np.ndarray, "D n"]:
    """A value for each of the steps or sequences in `points`, times its weight.

    That is what the point adds to the log posterior, and so what leaving it out takes away.
    """
    if form == "sequence":
        weights = chains.data._weights
        parts = (chains.layout.totals(terms.T).T for _, terms in chains.run(_queries.log_terms))
    else:
        within_memory(f"log_likelihood={form!r}", (chains.draws or 1) * len(points))
        weights = chains.data.step_weights()
        query = _given_others if form == "leave_one_out" else _given_past
        parts = (values for _, values in chains.run(query))
    values = np.concatenate([part[:, points] for part in parts])
    return values if weights is None else values * weights[points].astype(values.dtype)


def log_priors(draws: Draws) -> Values:
    """By path, `[chain, draw]`. Of a pooled fit, those of the shared values and the spreads.

    One group's fit has none, since its prior is the population's posterior.
    """
    space, pool = draws.spec.space, draws.spec.pool
    if pool is not None and not draws.groups:
        return {}
    flat = {path: x for path, x in draws.flat().items() if not path.startswith(GROUP)}
    flat = centred(draws.spec.model, draws.to_fitted().values(flat, 1))
    flat = {path: as_working_dtype(x) for path, x in flat.items()}
    spaces = {paths[0]: space.only(paths) for paths in space.paths}
    for rows in space.tied_rows:  # Rows that share ties have one prior, under their first path.
        spaces = {p: x for p, x in spaces.items() if p not in rows.paths[1:]}
        spaces[rows.paths[0]] = space.only(rows.paths)
    for (path,), block in pool.space.items() if pool else ():
        if pool and path.startswith(SPREAD):  # Of a tied parameter, one state's stands for all.
            spaces[path] = pool.space.only([path])
            flat[path] = flat[path][(slice(None), *map(slice, block.start.shape))]
    declared = draws.model.declarations()
    spaces = {
        path: x for path, x in spaces.items() if not (path in declared and declared[path].joint)
    }
    found = _log_priors(spaces, flat)
    terms = {path: found[path] for path in spaces}
    for part, paths in joint_parts(draws.to_fitted().model(draws.model)):
        last = [*paths.values()][-1]  # A joint prior goes under its part's last parameter.
        term = _joint_log_priors(compiled_form(part), {own: flat[p] for own, p in paths.items()})
        terms[last] = terms.get(last, 0) + term
    for path, own in (draws.spec.roughness or {}).items():
        terms[path] = terms.get(path, 0) + _rough_log_priors({path: own}, {path: flat[path]})
    return {path: np.array(x).reshape(draws.shape) for path, x in terms.items()}


@compiled
def _rough_log_priors(roughness: Roughness, flat: Values) -> Float[Array, " D"]:
    return jax.vmap(lambda values: rough_log_prior(roughness, values, hierarchical=True))(flat)


@compiled
def _joint_log_priors(part: Any, flat: Values) -> Float[Array, " D"]:
    return jax.vmap(lambda values: with_values(part, values).log_prior())(flat)


@compiled
def _log_priors(spaces: dict[str, Space], flat: Values) -> Values:
    return {path: jax.vmap(space.log_prior)(flat) for path, space in spaces.items()}


def _given_others(model: Any, batch: Any) -> Float[Array, "T B"]:
    """log p(observation t | all other observations, and all labels)."""
    chain = model.potentials(batch)
    blind = model.potentials(batch._replace(observed=None)).lanes()
    belief, _ = normalise((cavities(chain.lanes()) + blind.node).swapaxes(0, 1))
    density = chain.repeat_by_case(log_densities(model.node_emission(), batch.observed))
    return normalise(belief + density.swapaxes(0, 1))[1]


def _given_past(model: Any, batch: Any) -> Float[Array, "T B"]:
    """log p(observation and label t | those before)."""
    return _queries.filtered(model, batch)[1]
