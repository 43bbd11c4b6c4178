"""What each state of a model emits."""

from seqppl.models._emissions._categorical import Categorical
from seqppl.models._emissions._gaussian import Gaussian
from seqppl.models._emissions._multivariate import MultivariateGaussian
from seqppl.models._emissions._poisson import Poisson

__all__ = ["Categorical", "Gaussian", "MultivariateGaussian", "Poisson"]
