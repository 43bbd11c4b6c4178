"""The schemas of the emissions."""

import dataclasses
from typing import Any

from seqppl.runtime._arguments import whole_number
from seqppl.storage._schema import Schema
from seqppl.storage.schemas._parameters import PART


def _check_family(family: Any) -> None:
    """Ours are built again from their fields, except in the nameless form of compiled code."""
    names = [x.name for x in dataclasses.fields(family) if "host_only" in x.metadata]
    nameless = all(getattr(family, name) is None for name in names)
    if type(family).__module__.startswith("seqppl.") and not nameless:
        dataclasses.replace(family)


EMISSION = Schema("Emission", "emissions._emission", "_channels", extends=PART, abstract=True)
FAMILY = Schema(
    "Family",
    "emissions._family",
    "tied _origin",
    extends=EMISSION,
    abstract=True,
    defaults={"_origin": None},
    check=_check_family,
)
REGRESSION = Schema(
    "Regression",
    "emissions._regression",
    "intercept weight family tied _unused _design _centre _origin",
    extends=EMISSION,
    defaults={"_origin": None},
)
SCHEMAS = [
    Schema("Bernoulli", "emissions._counts", "_rest trials probs", extends=FAMILY),
    Schema("Beta", "emissions._continuous", "_rest mean concentration", extends=FAMILY),
    Schema("Binomial", "emissions._counts", "_rest trials probs", extends=FAMILY),
    Schema("Categorical", "emissions._categorical", "probs symbols unknown", extends=FAMILY),
    Schema("Gamma", "emissions._continuous", "mean concentration", extends=FAMILY),
    Schema("Gaussian", "emissions._gaussian", "mean scale", extends=FAMILY),
    Schema("LogNormal", "emissions._continuous", "loc scale", extends=FAMILY),
    Schema("Multinomial", "emissions._counts", "trials probs", extends=FAMILY),
    Schema("MultivariateGaussian", "emissions._multivariate", "mean covariance", extends=FAMILY),
    Schema("NegativeBinomial", "emissions._counts", "mean concentration", extends=FAMILY),
    Schema("Poisson", "emissions._poisson", "rate", extends=FAMILY),
    Schema("StudentT", "emissions._continuous", "mean scale df", extends=FAMILY),
    Schema("VonMises", "emissions._continuous", "mean concentration", extends=FAMILY),
    Schema("ZeroInflated", "emissions._inflated", "family zero", extends=FAMILY),
    Schema("PerColumn", "emissions._columns", "_parts _names _widths", extends=EMISSION),
    Schema(
        "Mixture",
        "emissions._mixture",
        "family share components",
        extends=EMISSION,
        check=lambda x: whole_number("components", x.components),
    ),
    REGRESSION,
    Schema(
        "Autoregressive",
        "emissions._autoregressive",
        "order _open _long_run",
        extends=REGRESSION,
        defaults={"_long_run": None},
        check=lambda x: whole_number("order", x.order),
    ),
]
