"""What each state of a model emits."""

from seqppl.models._emissions._autoregressive import Autoregressive
from seqppl.models._emissions._categorical import Categorical
from seqppl.models._emissions._columns import PerColumn
from seqppl.models._emissions._continuous import Beta, Gamma, LogNormal, StudentT, VonMises
from seqppl.models._emissions._counts import Bernoulli, Binomial, Multinomial, NegativeBinomial
from seqppl.models._emissions._family import Family, parameter
from seqppl.models._emissions._gaussian import Gaussian
from seqppl.models._emissions._inflated import ZeroInflated
from seqppl.models._emissions._mixture import Mixture
from seqppl.models._emissions._multivariate import MultivariateGaussian
from seqppl.models._emissions._poisson import Poisson
from seqppl.models._emissions._regression import Regression

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Family",
    "Gamma",
    "Gaussian",
    "LogNormal",
    "Mixture",
    "Multinomial",
    "MultivariateGaussian",
    "NegativeBinomial",
    "PerColumn",
    "Poisson",
    "Regression",
    "StudentT",
    "VonMises",
    "ZeroInflated",
    "parameter",
]
