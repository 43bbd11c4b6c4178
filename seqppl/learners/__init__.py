"""Classic learners for tables, as scikit-learn estimators."""

from seqppl.learners._least_median import LeastMedianSquares
from seqppl.learners._model_tree import ModelTree
from seqppl.learners._perceptron import MultilayerPerceptron
from seqppl.learners._rbf import RBFClassifier, RBFNetwork
from seqppl.learners._rule import ConjunctiveRule, ConjunctiveRuleClassifier

__all__ = [
    "ConjunctiveRule",
    "ConjunctiveRuleClassifier",
    "LeastMedianSquares",
    "ModelTree",
    "MultilayerPerceptron",
    "RBFClassifier",
    "RBFNetwork",
]
