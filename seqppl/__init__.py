"""From sequences to decisions: write a model, fit it, infer, and act at least expected cost."""

from importlib import import_module as _import_module
from typing import Any as _Any

from seqppl import _processes, _progress, emissions, features, losses  # noqa: F401
from seqppl._devices import execution
from seqppl._version import __version__ as __version__
from seqppl.chain._chain import Chain
from seqppl.data._chunks import Chunks
from seqppl.data._sequences import Sequences
from seqppl.decisions._alarm import Alarm
from seqppl.decisions._decision import Decision, decide
from seqppl.fit._bayesian import BayesianFit, sample_prior
from seqppl.fit._em import fit_em
from seqppl.fit._gradient import fit_gradient
from seqppl.fit._journal import resume
from seqppl.fit._nuts import fit_nuts
from seqppl.fit._point import Fit
from seqppl.fit._priors import default_priors
from seqppl.fit._svi import fit_svi
from seqppl.models._crf import CRF, MEMM
from seqppl.models._hmm import HMM
from seqppl.models._hsmm import HSMM
from seqppl.models._iohmm import IOHMM
from seqppl.posterior._posterior import Posterior
from seqppl.prediction._filter import Filter
from seqppl.prediction._forecast import Forecast, forecast
from seqppl.prediction._impute import impute
from seqppl.storage import _files
from seqppl.storage._files import load, save

_processes.use_format(_files.to_bytes, _files.from_bytes)

__all__ = [
    "CRF",
    "HMM",
    "HSMM",
    "IOHMM",
    "MEMM",
    "Alarm",
    "BayesianFit",
    "Chain",
    "Chunks",
    "Decision",
    "Filter",
    "Fit",
    "Forecast",
    "Posterior",
    "Sequences",
    "checks",
    "datasets",
    "decide",
    "default_priors",
    "distributions",
    "emissions",
    "estimators",
    "execution",
    "features",
    "fit_em",
    "fit_gradient",
    "fit_nuts",
    "fit_svi",
    "forecast",
    "graphs",
    "impute",
    "learners",
    "load",
    "losses",
    "resume",
    "sample_prior",
    "save",
    "sensors",
    "windows",
]


def __getattr__(name: str) -> _Any:
    """The other public modules load when first used, to keep the import short."""
    if name not in __all__:
        raise AttributeError(f"module 'seqppl' has no attribute {name!r}")
    return _import_module(f"seqppl.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
