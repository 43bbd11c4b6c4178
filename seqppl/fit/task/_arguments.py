"""Checks of the priors that a fitter is given."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from seqppl.parameters._declaration import Parameter
from seqppl.parameters._fixed import require_path


def checked_priors(priors: Any, declared: Mapping[str, Parameter]) -> dict[str, Distribution]:
    """The argument `priors`, together with those that the model declares."""
    if not isinstance(priors, Mapping | None):
        raise TypeError(f"priors must map paths to NumPyro distributions, got {priors!r}.")
    for path, prior in (priors or {}).items():
        require_path("priors", path, declared)
        require_prior(path, prior)
        if joined := declared[path].joins:
            raise ValueError(
                f"{path!r} is the last entry of each row of {joined!r}. "
                "Give that a Dirichlet with one more column."
            )
        if declared[path].joint or declared[path].unused is True:
            reason = "has its part's joint prior" if declared[path].joint else "stays as given"
            raise ValueError(f"{path!r} {reason}, so priors cannot name it.")
        own = None if declared[path].replaceable else declared[path].prior
        if own is not None and not are_equal(own, prior):
            raise ValueError(
                f"The model has its own prior on {path!r}, from sticky or from the parameter's "
                "declaration, and priors names another. Give one."
            )
    return {p: x.prior for p, x in declared.items() if x.prior is not None} | dict(priors or {})


def require_prior(path: str, prior: Any) -> None:
    if not isinstance(prior, Distribution) or prior.is_discrete:
        raise TypeError(f"The prior on {path!r} must be a continuous NumPyro distribution.")


def are_equal(one: Any, other: Distribution) -> bool:
    if one is other:
        return True
    names = one.arg_constraints
    comparable = type(one) is type(other) and names and not hasattr(one, "base_dist")
    return comparable and all(np.array_equal(getattr(one, x), getattr(other, x)) for x in names)
