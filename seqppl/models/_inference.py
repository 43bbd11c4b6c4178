"""From a model with concrete values and its data to the chains that a posterior queries."""

from functools import partial
from typing import Any

import numpy as np

from seqppl.data._asked_times import asked_at, with_rows_at
from seqppl.data._chunks import Chunks, Passes
from seqppl.data._sequences import Sequences
from seqppl.models._rows import circular_columns, marked_rows, observation_origin, observed_rows
from seqppl.models._starting import require_values
from seqppl.parameters._precision import compiled_form, is_traced
from seqppl.posterior import _queries
from seqppl.posterior._chains import PackedChains
from seqppl.runtime._devices import fast_path_only
from seqppl.runtime._progress import counting


def chains_of(model: Any, data: Any, clamp: bool) -> PackedChains:
    """With the origins that suit the model and the data."""
    require_values(model := model.compacted())
    if is_traced(model):
        raise TypeError(
            "infer and log_likelihood need concrete parameters. Under jit, grad or vmap, use "
            "chain and log_prob."
        )
    data = model.as_sequences(data)
    return chains_at_origins(model.with_origins(data), data, clamp)


def with_times(model: Any, data: Any, at: Any) -> Any:
    """The data with a row that observes nothing at each of the times `at`, if any are asked for."""
    if at is None:
        return data
    require_time(model, "at")
    require_no_lags(model, "Inference at other times")
    data, unit = model.as_sequences(data), model.time_unit
    return with_rows_at(data, asked_at(data, at, unit), unit)


def require_time(model: Any, argument: str) -> None:
    if not model.reads_time:
        raise ValueError(
            f"{argument}= is for a model in continuous time, as with transitions.Continuous. "
            "This one counts steps."
        )


def require_no_lags(model: Any, use: str) -> None:
    if (emission := model.node_emission()) is not None and emission.num_lags():
        raise ValueError(
            f"{use} is not possible in continuous time with {emission.describe()}, whose lags "
            "count rows."
        )


def chains_at_origins(model: Any, data: Sequences, clamp: bool) -> PackedChains:
    """With the origins that the model has now."""
    states = len(model.state_names)
    substates = model.num_chain_states() // states
    batch, tiles = model.batches(data, clamp)
    return PackedChains(
        compiled_form(model),
        batch,
        tiles,
        data,
        states,
        substates=substates,
        origin=observation_origin(model),
        timed=model if model.reads_time else None,
        angles=partial(circular_columns, model, data),
        marks=partial(marked_rows, model, data),
        hidden_substates=model.writes_chain and substates > 1,
    )


def log_likelihood(model: Any, data: Any) -> float:
    """Each step's term is added in float64, on the host."""
    if isinstance(data, Chunks):
        each = Passes(data, model.as_sequences).map(model.log_likelihood)
        return float(sum(counting(each, "Reading", " chunks")))
    chains = chains_of(model, data, True)
    ((_, (terms,)),) = chains.run(_queries.log_terms)
    return _total(chains, terms)


def log_likelihood_given_first(model: Any, data: Any) -> float:
    """That of the whole sequences, less that of their first rows alone."""
    if model.conditional or getattr(model, "can_end", False):
        raise TypeError(
            "given_first is for a model of the observations that has no final, and not for "
            f"{model.describe()}."
        )

    def of(part: Sequences) -> float:
        whole = log_likelihood(model, part)
        first = part._only(np.arange(len(part)), part.lengths.clip(max=1))
        return whole if whole == -np.inf else whole - log_likelihood(model, first)

    if not isinstance(data, Chunks):
        return of(model.as_sequences(data))
    return float(sum(counting(Passes(data, model.as_sequences).map(of), "Reading", " chunks")))


def likelihood_and_occupancy(model: Any, data: Sequences) -> tuple[float, np.ndarray]:
    """For a model of the observations, also each state's expected number of observed steps."""
    chains = chains_of(model, data, True)
    for fast in (True, False):  # As in a fit, the rare cases are compiled only if they occur.
        with fast_path_only(fast):
            ((_, ((marginals,), (terms,))),) = chains.run(_queries.marginals)
        if np.isfinite(terms).all():
            break
    return _total(chains, terms), marginals[observed_rows(model, data)].sum(0, dtype=float)


def _total(chains: PackedChains, terms: np.ndarray) -> float:
    if np.isnan(terms).any():
        place = chains.data.locate(int(np.isnan(terms).argmax()))
        raise ValueError(
            f"The log-likelihood is NaN at {place}. Either a method of your own gives NaN or +inf "
            "there, or the parameters are too extreme for float32, and need JAX's float64."
        )
    weights = chains.data.step_weights()
    if weights is not None:
        terms = weights * np.where(weights > 0, terms, 0)
    return float(terms.sum(dtype=float))
