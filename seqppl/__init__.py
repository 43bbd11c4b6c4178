"""From sequences to decisions: write a model, fit it, infer, and act at least expected cost."""

from importlib import import_module as _import_module
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from seqppl import emissions, features, losses, transitions
from seqppl._version import __version__ as __version__
from seqppl.chain._chain import Chain
from seqppl.data._chunks import Chunks
from seqppl.data._sequences import Sequences
from seqppl.decisions._alarm import Alarm
from seqppl.decisions._decision import Decision, decide
from seqppl.fit.bayes._bayesian_fit import BayesianFit, sample_prior
from seqppl.fit.bayes._nuts import fit_nuts
from seqppl.fit.bayes._priors import default_priors
from seqppl.fit.bayes._svi import fit_svi
from seqppl.fit.bootstrap._bootstrap import bootstrap
from seqppl.fit.checkpoints._checkpointer import resume
from seqppl.fit.em._fit_em import fit_em
from seqppl.fit.gradient._fit_gradient import fit_gradient
from seqppl.fit.results._bootstrap import Bootstrap
from seqppl.fit.results._fit import Fit
from seqppl.guarantees._guarantee import Guarantee, guarantee
from seqppl.models._hmm import HMM
from seqppl.models._hsmm import HSMM
from seqppl.models._iohmm import IOHMM
from seqppl.models._model import Model
from seqppl.models.mixtures._mixture_of import MixtureOf
from seqppl.models.tagging._crf import CRF, MEMM
from seqppl.parameters._declaration import parameter
from seqppl.posterior._posterior import Posterior
from seqppl.prediction._filter import Filter
from seqppl.prediction._forecast import Forecast, forecast
from seqppl.prediction._impute import impute
from seqppl.prediction._membership import Membership, membership
from seqppl.runtime import _processes
from seqppl.runtime._devices import execution
from seqppl.storage import _files
from seqppl.storage._files import load, load_metadata, save

if _TYPE_CHECKING:
    from seqppl.calibration._calibrate import calibrate
    from seqppl.calibration._calibrated import Calibrated
    from seqppl.checks.implied._dynamics import Dynamics, dynamics
    from seqppl.data.tables._read_table import read_table
    from seqppl.prediction.backtests._backtest import Backtest, backtest
    from seqppl.reporting._page import HTMLReport
    from seqppl.reporting._report import report

_processes.use_format(_files.to_bytes, _files.from_bytes)

__all__ = [
    "CRF",
    "HMM",
    "HSMM",
    "IOHMM",
    "MEMM",
    "Alarm",
    "Backtest",
    "BayesianFit",
    "Bootstrap",
    "Calibrated",
    "Chain",
    "Chunks",
    "Decision",
    "Dynamics",
    "Filter",
    "Fit",
    "Forecast",
    "Guarantee",
    "HTMLReport",
    "Membership",
    "MixtureOf",
    "Model",
    "Posterior",
    "Sequences",
    "backtest",
    "bootstrap",
    "calibrate",
    "checks",
    "datasets",
    "decide",
    "default_priors",
    "distributions",
    "dynamics",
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
    "guarantee",
    "impute",
    "learners",
    "load",
    "load_metadata",
    "losses",
    "membership",
    "models",
    "movement",
    "parameter",
    "read_table",
    "report",
    "resume",
    "sample_prior",
    "save",
    "sensors",
    "testing",
    "transitions",
    "windows",
]


def __getattr__(name: str) -> _Any:
    """These names and the other public modules load when first used, to keep the import short."""
    if name in ("Calibrated", "calibrate"):
        return getattr(_import_module("seqppl.calibration._calibrate"), name)
    if name in ("Backtest", "backtest"):
        return getattr(_import_module("seqppl.prediction.backtests._backtest"), name)
    if name in ("Dynamics", "dynamics"):
        return getattr(_import_module("seqppl.checks.implied._dynamics"), name)
    if name == "read_table":
        return _import_module("seqppl.data.tables._read_table").read_table
    if name in ("HTMLReport", "report"):
        return getattr(_import_module("seqppl.reporting._report"), name)
    if name not in __all__:
        raise AttributeError(f"module 'seqppl' has no attribute {name!r}")
    return _import_module(f"seqppl.{name}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
