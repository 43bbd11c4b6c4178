"""Missing observations, filled in."""

from typing import Any

import numpy as np

from seqppl.data._sequences import Sequences
from seqppl.data._values import to_array
from seqppl.emissions._encoding import decode
from seqppl.emissions._lanes import require_finite
from seqppl.emissions._reading import data_columns
from seqppl.models._fitted import fitted
from seqppl.models._inference import with_times
from seqppl.models._provenance import warn_unless_likelihood
from seqppl.prediction import _queries
from seqppl.runtime._arguments import whole_number


def impute(
    source: Any, data: Any, *, sample: bool = False, at: Any = None, draws: int = 200, seed: int = 0
) -> Sequences:
    """`data` with each missing value replaced by its mean, given all that is observed.

    A symbol gets the most probable one. With `sample=True` the values are one joint draw instead,
    so that several seeds give multiple imputations. `source` is a model or a fit, and a Bayesian
    fit takes part with `draws` of its draws. In continuous time, `at` adds a row for each further
    time, as it does in `infer`.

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
    emission, chains = found.model.emission, found.chains(data)
    columns = list(data_columns(emission, data))
    if sample:
        rng = np.random.default_rng(seed)
        rows = require_finite(
            _queries.pooled_samples(chains, _queries.observations, 1, rng, len(columns))[0]
        )
    else:
        rows = _queries.expected_values(chains, emission, 0, seed)
    missing = np.isnan(chains.layout.unpack(chains.batch.observed.values))
    filled, cells = decode(emission, rows, drawn=False), data.cells().copy()
    if not missing.any():
        return data._with()
    cells = cells.astype(
        float if object not in (cells.dtype, filled.dtype) and filled.dtype.kind != "U" else object
    )
    cells[:, columns] = np.where(missing, filled.astype(cells.dtype), cells[:, columns])
    cells = to_array(cells)
    cells.flags.writeable = False
    return data._with(_observations=cells)
