"""What each state of a model emits."""

from seqppl.emissions._autoregressive import Autoregressive
from seqppl.emissions._categorical import Categorical
from seqppl.emissions._columns import PerColumn
from seqppl.emissions._continuous import Beta, Gamma, LogNormal, StudentT, VonMises
from seqppl.emissions._counts import Bernoulli, Binomial, Multinomial, NegativeBinomial
from seqppl.emissions._emission import Emission
from seqppl.emissions._family import Family
from seqppl.emissions._gaussian import Gaussian
from seqppl.emissions._inflated import ZeroInflated
from seqppl.emissions._mixture import Mixture
from seqppl.emissions._multivariate import MultivariateGaussian
from seqppl.emissions._poisson import Poisson
from seqppl.emissions._regression import Regression
from seqppl.parameters._declaration import parameter

__all__ = [
    "Autoregressive",
    "Bernoulli",
    "Beta",
    "Binomial",
    "Categorical",
    "Emission",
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
