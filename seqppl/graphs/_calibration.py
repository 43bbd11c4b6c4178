"""`calibrate`: a reader whose probabilities hold on inputs that it was not trained on."""

from typing import Any

import numpy as np
from jaxtyping import Array, Bool, Float
from scipy.optimize import minimize_scalar

from seqppl.graphs import _sweeps
from seqppl.graphs._answers import answered, joined, writing
from seqppl.graphs._batch import Batch
from seqppl.graphs._builders import string
from seqppl.graphs._cascade import Cascade
from seqppl.graphs._graph import Graph
from seqppl.graphs._reader import Reader, batches, listed
from seqppl.graphs._schedule import Schedule
from seqppl.graphs._training import Training, examples_of
from seqppl.graphs._transformers import Calibration
from seqppl.runtime._arguments import counted, warn
from seqppl.runtime._progress import tracked

_FEWEST = 20
_WIDEST = np.log(64)  # Of the log temperature, either way.
_PRICE = 1.0  # The log score that a parameter must gain, as in Akaike's criterion.
_ROUNDING = 1e-6  # In float32 no answer is known to be surer than this.


def calibrate(
    source: Any, inputs: Any, answers: Any, *, stand_ins: Any = None, progress: bool = True
) -> Any:
    """A `Reader` or `Cascade` whose probabilities hold on examples like these held-out ones.

    `source` is a `Reader`, a `Cascade` or what `train` returned. The result ends in a
    `Calibration`, which replaces any that the source ended in. Its temperature maximises the log
    score of the right answers, and its `doubt` that of whether each best answer is right. Each is
    used only if it raises its log score by more than 1.

    To cross-fit, give `stand_ins`: for each example, a model that was trained as `source` was, but
    without that example. They read the examples in its place.

    >>> from seqppl.graphs import steps
    >>> reader = Reader(lambda score: steps([[score, 0]], "ab"))
    >>> honest = calibrate(reader, [8] * 100, ["a"] * 80 + ["b"] * 20)
    >>> [x.read([8]).probability.round(1).item() for x in (reader, honest)]
    [1.0, 0.8]
    """
    model = _uncalibrated("source", source)
    inputs, answers = examples_of("inputs", inputs, answers)
    if len(inputs) < _FEWEST:
        raise ValueError(
            f"Calibrating takes at least {_FEWEST} labelled examples, and better some hundreds. "
            f"Got {len(inputs)}."
        )
    if stand_ins is None:
        parts = _batches(model, inputs, progress)
    else:
        stand_ins = listed("stand_ins", stand_ins)
        if len(stand_ins) != len(inputs):
            raise ValueError(
                f"stand_ins needs a model for each of {len(inputs):,} examples, and has "
                f"{len(stand_ins):,}. Repeat each model for the examples that it reads."
            )
        parts, order = [], []
        for key, stand_in in {id(x): x for x in stand_ins}.items():
            order += (own := [i for i, x in enumerate(stand_ins) if id(x) == key])
            stand_in = _uncalibrated("A stand-in", stand_in)
            parts += _batches(stand_in, [inputs[i] for i in own], progress)
        answers = [answers[i] for i in order]
    stage = _fitted(parts, answers, progress)
    if isinstance(model, Cascade):
        assert isinstance(model.costly, Reader)
        return Cascade(model.cheap, Reader(*model.costly.stages, stage), **model._rule)
    return Reader(*model.stages, stage)


def _uncalibrated(name: str, source: Any) -> Any:
    model = source.model if isinstance(source, Training) else source
    if isinstance(model, Reader):
        return model._uncalibrated()
    if not isinstance(model, Cascade):
        raise TypeError(
            f"{name} must be a Reader, a Cascade or what train returned, got {source!r:.60}. "
            "Reader(function) makes a reader of any function from an input to a graph."
        )
    if not isinstance(model.costly, Reader):
        raise TypeError("Only a cascade whose costly scorer is a Reader can be calibrated.")
    return Cascade(model.cheap, model.costly._uncalibrated(), **model._rule)


def _batches(model: Reader | Cascade, inputs: list[Any], progress: bool) -> list[Batch]:
    if isinstance(model, Cascade):
        return [batch for _, batch in batches(model.costly, model._pruned(inputs, progress), False)]
    return [batch for _, batch in batches(model, inputs, progress)]


def _fitted(parts: list[Batch], answers: list[Any], progress: bool) -> Calibration:
    temperature = _temperature(_right_and_all(parts, answers))
    tempered = Calibration(temperature)
    found = joined(
        [
            answered(Batch(list(map(tempered, part.graphs)), part.names), 32)
            for part in tracked(parts, "Calibrating", progress)
        ]
    )
    right = np.array([_is_right(*pair) for pair in zip(found.labels, answers, strict=True)])
    return Calibration(temperature, _doubt(found.probability, right))


Scorable = tuple[Schedule, Float[Array, "slots size"], int]
"""A plan and its weights, for so many examples' right paths followed by all their paths."""


def _right_and_all(parts: list[Batch], answers: list[Any]) -> list[Scorable]:
    """An answer that no path writes is as improbable at any temperature, and is left out."""
    remaining, found = iter(answers), []
    for part in parts:
        part.weights()  # This names any input that has a weight of NaN.
        pairs = [(writing(graph, next(remaining)), graph) for graph in part.graphs]
        if pairs := [pair for pair in pairs if pair[0].start]:
            batch = Batch([pair[side] for side in (0, 1) for pair in pairs], merged=True)
            found.append((batch.plan, batch.weights(), len(pairs)))
    lost = len(answers) - sum(count for *_, count in found)
    if lost > len(answers) / 2:
        message = (
            f"No path writes the answer in {counted(lost, 'example')} of {len(answers):,}. Check "
            "the segments' lengths and the grammar, and that labels agree: '1' is not 1."
        )
        if not found:
            raise ValueError(message)
        warn(message)
    return found


def _temperature(parts: list[Scorable]) -> float:
    def loss(log_temperature: float) -> float:
        """A standard normal prior keeps the temperature finite where every answer is right."""
        total = log_temperature**2 / 2
        for plan, weights, count in parts:
            tempered = np.asarray(weights) * float(np.exp(-log_temperature))
            scores = np.asarray(_sweeps.scores(plan, tempered, False), float)
            right, every = scores[: 2 * count].reshape(2, count)
            possible = right > -np.inf
            total += (every[possible] - right[possible]).sum()
        return total

    best = minimize_scalar(loss, bounds=(-_WIDEST, _WIDEST), options={"xatol": 1e-3})
    return float(np.exp(best.x)) if best.fun + _PRICE < loss(0) else 1.0


def _doubt(probability: Float[np.ndarray, " G"], right: Bool[np.ndarray, " G"]) -> float:
    def loss(doubt: float) -> float:
        chance = np.clip((1 - doubt) * probability, _ROUNDING, 1 - _ROUNDING)
        return -np.log(np.where(right, chance, 1 - chance)).sum()

    best = minimize_scalar(loss, bounds=(0, 1 - 1 / len(right)))
    return float(best.x) if best.fun + _PRICE < loss(0) else 0.0


def _is_right(labels: tuple, answer: Any) -> bool:
    if isinstance(answer, Graph):
        return bool(writing(string(labels), answer).start)
    return labels == tuple(x for x in answer if x is not None)
