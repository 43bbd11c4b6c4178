"""Weighted graphs, and networks of modules that pass them on and are trained as one."""

from seqppl.graphs._answers import Answers, read
from seqppl.graphs._builders import automaton, from_chain, lattice, lexicon, steps, string
from seqppl.graphs._calibration import calibrate
from seqppl.graphs._cascade import Cascade
from seqppl.graphs._compose import compose
from seqppl.graphs._graph import Graph
from seqppl.graphs._operations import closure, concatenate, project, union
from seqppl.graphs._paths import Path, sample, top_k, viterbi_path
from seqppl.graphs._prune import prune
from seqppl.graphs._reader import Reader
from seqppl.graphs._scores import arc_posteriors, forward_score, viterbi_score
from seqppl.graphs._training import Training, loss, train
from seqppl.graphs._transformers import Calibration, Grammar, Recognizer, Segmenter

__all__ = [
    "Answers",
    "Calibration",
    "Cascade",
    "Grammar",
    "Graph",
    "Path",
    "Reader",
    "Recognizer",
    "Segmenter",
    "Training",
    "arc_posteriors",
    "automaton",
    "calibrate",
    "closure",
    "compose",
    "concatenate",
    "forward_score",
    "from_chain",
    "lattice",
    "lexicon",
    "loss",
    "project",
    "prune",
    "read",
    "sample",
    "steps",
    "string",
    "top_k",
    "train",
    "union",
    "viterbi_path",
    "viterbi_score",
]
