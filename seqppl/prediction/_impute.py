"""Missing observations, filled in."""

from dataclasses import replace
from typing import Any

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.data._values import to_array
from seqppl.emissions._circular import written_as_data
from seqppl.emissions._encoding import decode
from seqppl.emissions._lanes import require_finite
from seqppl.emissions._reading import data_columns
from seqppl.emissions.wrappers._bounded import revealed
from seqppl.models._fitted import Fitted, fitted
from seqppl.models._inference import with_times
from seqppl.models._needed_inputs import require_inputs
from seqppl.models._provenance import warn_unless_likelihood
from seqppl.prediction import _queries
from seqppl.runtime._arguments import whole_number


def impute(
    source: Any,
    data: Any,
    *,
    sample: bool = False,
    censored: bool = False,
    at: Any = None,
    draws: int = 200,
    seed: int = 0,
) -> Sequences:
    """`data` with each missing value replaced by its mean, given all that is observed.

    A symbol gets the most probable one. With `sample=True` the values are one joint draw instead,
    so that several seeds give multiple imputations. `source` is a model or a fit, and a Bayesian
    fit takes part with `draws` of its draws. In continuous time, `at` adds a row for each further
    time, as it does in `infer`.

    With `censored=True`, each censored value is replaced too, by what lies within its bounds.

    >>> import seqppl as sp
    >>> family = sp.emissions.MultivariateGaussian([[0, 0]], [[1, 0.5], [0.5, 1]])
    >>> model = sp.HMM(1, family, initial=[1], transition=[[1]])
    >>> impute(model, np.array([[2, np.nan]])).observations
    [array([[2., 1.]])]
    """
    found, seed = fitted(source, draws), whole_number("seed", seed, 0)
    data = found.model.as_sequences(with_times(found.model, data, at))
    found = found.matched(data)
    warn_unless_likelihood(source)
    return imputed(found, data, sample, seed, missing=True, censored=censored)


def imputed(
    found: Fitted, data: Sequences, sample: bool, seed: int, *, missing: bool, censored: bool
) -> Sequences:
    """`data` with its `missing` values replaced, its `censored` ones, or both."""
    require_inputs(found.model, data, emitting=missing)
    emission, chains = found.model.emission, found.chains(data)
    chains = replace(chains, model=revealed(chains.model)) if censored else chains
    columns = list(data_columns(emission, data))
    if sample:
        rng = np.random.default_rng(seed)
        rows = require_finite(
            _queries.pooled_samples(chains, _queries.observations, 1, rng, len(columns))[0],
            emission,
        )
    else:
        rows = _queries.expected_values(chains, emission, 0, seed)
    unknown = np.isnan(chains.layout.unpack(chains.batch.observed.values)) & missing
    unknown |= censored and emission.censored_cells(data)
    unknown &= ~np.isnan(rows)  # A silent state has nothing to fill in.
    rows = written_as_data(emission, data, rows)
    filled, cells = decode(emission, rows, drawn=False), data.cells().copy()
    if not unknown.any():
        return data._with()
    cells = cells.astype(
        float if object not in (cells.dtype, filled.dtype) and filled.dtype.kind != "U" else object
    )
    cells[:, columns] = np.where(unknown, filled.astype(cells.dtype), cells[:, columns])
    cells = to_array(cells)
    cells.flags.writeable = False
    return data._with(_observations=cells)
