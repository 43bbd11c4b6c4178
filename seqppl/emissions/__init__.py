"""What each state of a model emits: the two base classes, the engine that maps their methods over
steps, the built-in `families`, and the `wrappers` that are built on other emissions."""

from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.emissions.families._bernoulli import Bernoulli
from seqppl.emissions.families._beta import Beta
from seqppl.emissions.families._binomial import Binomial
from seqppl.emissions.families._categorical import Categorical
from seqppl.emissions.families._exponential import Exponential
from seqppl.emissions.families._gamma import Gamma
from seqppl.emissions.families._gaussian import Gaussian
from seqppl.emissions.families._log_normal import LogNormal
from seqppl.emissions.families._multinomial import Multinomial
from seqppl.emissions.families._multivariate import MultivariateGaussian
from seqppl.emissions.families._negative_binomial import NegativeBinomial
from seqppl.emissions.families._observed import Observed
from seqppl.emissions.families._ordinal import Ordinal
from seqppl.emissions.families._poisson import Poisson
from seqppl.emissions.families._student import StudentT
from seqppl.emissions.families._von_mises import VonMises
from seqppl.emissions.families._weibull import Weibull
from seqppl.emissions.families._wrapped_cauchy import WrappedCauchy
from seqppl.emissions.wrappers._autoregressive import Autoregressive
from seqppl.emissions.wrappers._censored import Censored
from seqppl.emissions.wrappers._columns import PerColumn
from seqppl.emissions.wrappers._drifting import Drifting
from seqppl.emissions.wrappers._inflated import ZeroInflated
from seqppl.emissions.wrappers._mixture import Mixture
from seqppl.emissions.wrappers._regression import Regression
from seqppl.emissions.wrappers._silent import Silent
from seqppl.parameters._declaration import parameter

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Censored",
    "Drifting",
    "Emission",
    "Exponential",
    "Family",
    "Gamma",
    "Gaussian",
    "LogNormal",
    "Mixture",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "Observed",
    "Ordinal",
    "PerColumn",
    "Poisson",
    "Regression",
    "Silent",
    "StudentT",
    "VonMises",
    "Weibull",
    "WrappedCauchy",
    "ZeroInflated",
    "parameter",
]
