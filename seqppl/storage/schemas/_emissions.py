"""The schemas of the emissions."""

import dataclasses
from typing import Any

from seqppl.data._choice import design_of
from seqppl.emissions import Censored
from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema, are_indices, require
from seqppl.storage.schemas._parameters import PART


def _check_family(family: Any) -> None:
    """Ours are built again from their fields, except in the nameless form of compiled code."""
    names = [x.name for x in dataclasses.fields(family) if "host_only" in x.metadata]
    nameless = all(getattr(family, name) is None for name in names)
    if type(family).__module__.startswith("seqppl.") and not nameless:
        dataclasses.replace(family)


def _check_censored(x: Any) -> None:
    """The nameless form of compiled code has no limits."""
    if (x.lower, x.upper, x.flag, x.interval) != (None, None, None, False):
        Censored(x.family, x.lower, x.upper, flag=x.flag, interval=x.interval)


def _check_silent(emission: Any) -> None:
    places, marks = emission._places or (), emission.marks
    require(
        are_indices(places, emission._state_count or 0), "The silent states are not the model's"
    )
    require(not (places and marks) or len(places) == len(marks), "A silent state lacks its number")


EMISSION = Schema(
    "Emission",
    "emissions._emission",
    "_channels inputs _design _state_count",
    extends=PART,
    abstract=True,
    check=lambda x: design_of("inputs", x.inputs),
)
FAMILY = Schema(
    "Family",
    "emissions._family",
    "_channels tied _origin",
    extends=PART,
    abstract=True,
    defaults={"_origin": None},
    check=_check_family,
)
REGRESSION = Schema(
    "Regression",
    "emissions.wrappers._regression",
    "_channels intercept weight family tied _design _centre _origin",
    derived="_unused",
    take=lambda x: {"_unused": x.absent_paths()},
    extends=PART,
    defaults={"_origin": None},
)
SCHEMAS = [
    Schema(
        "Bernoulli",
        "emissions.families._bernoulli",
        "_rest=_complement trials probs",
        extends=FAMILY,
    ),
    Schema(
        "Beta", "emissions.families._beta", "_rest=_complement mean concentration", extends=FAMILY
    ),
    Schema(
        "Binomial", "emissions.families._binomial", "_rest=_complement trials probs", extends=FAMILY
    ),
    Schema(
        "Categorical", "emissions.families._categorical", "probs symbols unknown", extends=FAMILY
    ),
    Schema("Gamma", "emissions.families._gamma", "mean concentration", extends=FAMILY),
    Schema("Gaussian", "emissions.families._gaussian", "mean scale", extends=FAMILY),
    Schema("LogNormal", "emissions.families._log_normal", "loc scale", extends=FAMILY),
    Schema("Multinomial", "emissions.families._multinomial", "trials probs", extends=FAMILY),
    Schema(
        "MultivariateGaussian",
        "emissions.families._multivariate",
        "mean covariance",
        extends=FAMILY,
    ),
    Schema(
        "NegativeBinomial",
        "emissions.families._negative_binomial",
        "mean concentration",
        extends=FAMILY,
    ),
    Schema(
        "Observed",
        "emissions.families._observed",
        "_channels _design _state_count symbols",
        extends=PART,
        check=lambda x: x.with_shapes(x._state_count) if x._state_count else None,
    ),
    Schema("Poisson", "emissions.families._poisson", "rate", extends=FAMILY),
    Schema("StudentT", "emissions.families._student", "mean scale df", extends=FAMILY),
    Schema("VonMises", "emissions.families._von_mises", "mean concentration", extends=FAMILY),
    Schema("Exponential", "emissions.families._exponential", "rate", extends=FAMILY),
    Schema("Ordinal", "emissions.families._ordinal", "location gaps levels link", extends=FAMILY),
    Schema("Weibull", "emissions.families._weibull", "scale concentration", extends=FAMILY),
    Schema(
        "WrappedCauchy", "emissions.families._wrapped_cauchy", "mean concentration", extends=FAMILY
    ),
    Schema(
        "Censored",
        "emissions.wrappers._censored",
        "_channels family lower upper flag interval",
        extends=PART,
        unsaved="_revealed",
        make=lambda keys: {"_revealed": False},
        check=_check_censored,
    ),
    Schema(
        "Silent",
        "emissions.wrappers._silent",
        "_channels family states marks _places _state_count",
        extends=PART,
        check=_check_silent,
    ),
    Schema("ZeroInflated", "emissions.wrappers._inflated", "family zero", extends=FAMILY),
    Schema(
        "PerColumn", "emissions.wrappers._columns", "_channels _parts _names _widths", extends=PART
    ),
    Schema(
        "Mixture",
        "emissions.wrappers._mixture",
        "_channels family share components",
        extends=PART,
        check=lambda x: whole_number("components", x.components),
    ),
    Schema(
        "Drifting",
        "emissions.wrappers._drifting",
        "_channels family timescale noise_share memory",
        extends=PART,
        check=lambda x: whole_number("memory", x.memory),
    ),
    Schema(
        "Hamilton",
        "emissions.wrappers._hamilton",
        "_channels family weight order tied _chooses_family",
        extends=PART,
        check=lambda x: whole_number("order", x.order),
    ),
    REGRESSION,
    Schema(
        "FieldLine",
        "emissions.wrappers._line:Line",
        "intercept weight design centre least origin=_origin level=_level",
        extends=PART,
    ),
    Schema(
        "FieldRegression",
        "emissions.wrappers._field_regression",
        "_channels lines=_lines family tied names=_names angles=_angles",
        extends=PART,
    ),
    Schema(
        "Autoregressive",
        "emissions.wrappers._autoregressive",
        "order _open=_chooses_family _long_run",
        extends=REGRESSION,
        defaults={"_long_run": None},
        check=lambda x: whole_number("order", x.order),
    ),
]
