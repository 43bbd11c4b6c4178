"""scikit-learn estimators: taggers with sklearn-crfsuite's interface, and a sequence classifier."""

from seqppl.estimators import metrics, scorers, utils
from seqppl.estimators._taggers import CRF, MEMM
from seqppl.prediction._classifier import SequenceClassifier

__all__ = ["CRF", "MEMM", "SequenceClassifier", "metrics", "scorers", "utils"]
