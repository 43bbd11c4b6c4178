"""From sequences to decisions: write a model, fit it, infer, and act at least expected cost."""

from seqppl import checks, datasets, emissions, losses
from seqppl.chain._chain import Chain
from seqppl.data._sequences import Sequences
from seqppl.decisions._alarm import Alarm
from seqppl.decisions._decision import Decision, decide
from seqppl.fit._bayesian import BayesianFit
from seqppl.fit._em import fit_em
from seqppl.fit._gradient import fit_gradient
from seqppl.fit._nuts import fit_nuts
from seqppl.fit._point import Fit
from seqppl.models._hmm import HMM
from seqppl.posterior._posterior import Posterior

__all__ = [
    "HMM",
    "Alarm",
    "BayesianFit",
    "Chain",
    "Decision",
    "Fit",
    "Posterior",
    "Sequences",
    "checks",
    "datasets",
    "decide",
    "emissions",
    "fit_em",
    "fit_gradient",
    "fit_nuts",
    "losses",
]
