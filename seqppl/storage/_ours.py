"""The package's classes that a file may hold, under the names that the format gives them.

An object is saved as its attributes, so these names and those attributes are the format. To move a
class, change its place here. To change its attributes, raise the format's version and convert older
files as they are read.
"""

from importlib import import_module
from typing import Any

from seqppl.data._packing import Layout
from seqppl.data._templates import Template, affixes, bias, ends, ngrams, shape
from seqppl.parameters._network import Network
from seqppl.storage._values import Form

_MODULES = {
    "chain._chain": "Chain",
    "data._design": "Design",
    "data._inputs": "Inputs",
    "data._sequences": "Sequences",
    "data._vocabulary": "Vocabulary",
    "decisions._alarm": "Alarm",
    "decisions._blend": "Blend",
    "decisions._change_time": "ChangeTime _Tables",
    "decisions._custom": "Custom",
    "decisions._events": "Events",
    "decisions._f_score": "FScore",
    "decisions._hyphenation": "Hyphenation",
    "decisions._inputs": "StepCosts",
    "decisions._pairwise": "Pairwise",
    "decisions._per_step": "CostMatrix Hamming",
    "decisions._whole": "WholeSequence",
    "estimators": "estimators.CRF estimators.MEMM",
    "fit.bayes._bayesian_fit": "BayesianFit",
    "parameters._blocks": "Covariances Entries Rows Tied",
    "fit.bayes._draws": "Draws",
    "fit.results._fingerprint": "Fingerprint",
    "fit.results._intervals": "Setting",
    "fit.bayes._origin": "Origin",
    "fit.results._fit": "Fit",
    "fit.bayes._pooling": "Pool",
    "parameters._space": "Shear Space",
    "graphs._cascade": "Cascade",
    "graphs._graph": "Arcs Graph",
    "graphs._reader": "Reader",
    "graphs._training": "Training",
    "graphs._transformers": "Grammar Recognizer Segmenter _Scorer",
    "graphs._weights": "Source Weights",
    "learners._least_median": "LeastMedianSquares",
    "learners._line": "Line",
    "learners._model_tree": "ModelTree _Node",
    "learners._perceptron": "MultilayerPerceptron",
    "learners._rbf": "RBFClassifier RBFNetwork",
    "learners._rule": "ConjunctiveRule ConjunctiveRuleClassifier",
    "learners._splits": "Test",
    "learners._table": "Indicators",
    "models.tagging._crf": "CRF MEMM",
    "emissions._autoregressive": "Autoregressive",
    "emissions._categorical": "Categorical",
    "emissions._columns": "PerColumn",
    "emissions._continuous": "Beta Gamma LogNormal StudentT VonMises",
    "emissions._counts": "Bernoulli Binomial Multinomial NegativeBinomial",
    "emissions._gaussian": "Gaussian",
    "emissions._inflated": "ZeroInflated",
    "emissions._mixture": "Mixture",
    "emissions._multivariate": "MultivariateGaussian",
    "emissions._poisson": "Poisson",
    "emissions._regression": "Regression",
    "models.tagging._feature_origin": "Centring",
    "models._fitted": "Fitted",
    "models._hmm": "HMM",
    "models._hsmm": "HSMM",
    "models._iohmm": "Driver IOHMM",
    "models.tagging._linear": "Linear",
    "parameters._origins": "AtCentre",
    "models.tagging._tagger_data": "Options",
    "prediction._classifier": "SequenceClassifier",
    "prediction._filter": "Filter",
    "sensors._days": "DayHMM",
    "sensors._faults": "Faults",
    "sensors._healthy": "Healthy",
    "sensors._monitor": "SensorMonitor SensorNetwork",
    "sensors._neighbours": "Predictor",
    "sensors._readings": "Clock Readings",
    "sensors._stations": "Stations",
    "sensors._watch": "Rule Steps Watch",
    "windows._recurrent": "RecurrentSlidingWindow",
    "windows._selection": "Selection",
    "windows._sliding": "SlidingWindow",
    "windows._table": "Window",
}
PLACES = {
    name: (f"seqppl.{module}", name.rpartition(".")[2])
    for module, names in _MODULES.items()
    for name in names.split()
}
NAMES = {place: name for name, place in PLACES.items()}


def our_class(name: str) -> type:
    module, attribute = PLACES[name]
    return getattr(import_module(module), attribute)


def _make_template(maker: str, **arguments: Any) -> Template:
    makers: dict[str, Any] = {x.__name__: x for x in (affixes, bias, ends, ngrams, shape)}
    return makers[maker](**arguments)


FORMS = {  # These hold functions or placed arrays, and are built again from their arguments.
    "Layout": Form(
        Layout, lambda x: {"lengths": x.lengths, "apart": x.apart, "groups": x.groups}, Layout
    ),
    "Network": Form(Network, lambda x: {"network": x.at(x.start), "whole": x.whole}, Network),
    "Template": Form(Template, lambda x: {"maker": x.maker} | x.arguments, _make_template),
}
