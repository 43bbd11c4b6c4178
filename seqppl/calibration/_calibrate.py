"""`calibrate`: fit repairs to a source's probabilities, and keep the best on held-out labels."""

from typing import Any

import numpy as np

from seqppl import graphs
from seqppl.calibration._calibrated import Calibrated
from seqppl.calibration._candidates import Candidate, Candidates
from seqppl.calibration._choice import Score, Scorer, chosen, table_of
from seqppl.calibration._folds import Folds
from seqppl.calibration._repair import Repair
from seqppl.calibration._sources import posterior_of, reads_time, ready, trainer_of, training_data
from seqppl.calibration._stacking import MOST_STATES
from seqppl.calibration._stream import can_stream
from seqppl.data._arguments import as_sequences
from seqppl.data._chunks import Chunks
from seqppl.data._labels import label_codes, labels_found
from seqppl.data._sequences import Sequences
from seqppl.decisions._decision import Loss, require_loss
from seqppl.fit.results._fingerprint import Fingerprint
from seqppl.models._provenance import was_fitted_to
from seqppl.posterior._mixture import ChainMixture
from seqppl.posterior._posterior import Posterior
from seqppl.runtime._arguments import counted, listing, warn
from seqppl.runtime._progress import counting, tracked

_FEWEST_LABELS = 30
_DRAWS = 64  # Of a Bayesian fit, while the repairs are tried.
_NEGLIGIBLE = 0.01  # The share of the steps that a source may give to states that no label has.


def calibrate(
    source: Any, data: Any, *, loss: Loss | None = None, fitter: Any = None, progress: bool = True
) -> Any:
    """The source, repaired so that its probabilities hold on sequences like `data`.

    `data` is labelled, in whole or in part. A `source` that is fitted must never have seen it. One
    that is not, be it a model, a sliding window or a scikit-learn classifier, is cross-fitted: over
    whole sequences, or blocks of a long one. It is then fitted to all the data. `fitter` fits a
    model in place of `fit_em` or, for a tagger, `fit_gradient`.

    Repairs are tried from small to large, and chosen by cross-validated cost under `loss`, or else
    by log score. The result has `infer` and `summary`. For a `graphs.Reader`, `data` is a pair of
    inputs and answers, and the result is a reader.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Gaussian([0, 1], 1), initial=[0.5, 0.5],
    ...                transition=[[0.95, 0.05], [0.05, 0.95]])
    >>> too_sure = model.with_parameters({"emission.scale": 0.25})
    >>> calibrated = calibrate(too_sure, model.simulate(100, 50))
    >>> calibrated.repair, 10 < calibrated.temperature < 25  # Each reading counted 16 times.
    ('temperature', True)
    """
    if isinstance(source, graphs.Reader | graphs.Cascade | graphs.Training):
        if loss is not None or fitter is not None or not isinstance(data, tuple) or len(data) != 2:
            raise TypeError("A reader is calibrated by log score, on data=(inputs, answers).")
        return graphs.calibrate(source, *data, progress=progress)
    source = source.source if isinstance(source, Calibrated) else source
    data = _labelled(data, reads_time(source))
    if loss is not None:
        require_loss(loss)
    train = trainer_of(source, data, fitter, progress)
    fitted = ready(source, data) if train is None else train(data)
    if train is None and was_fitted_to(source, data):
        warn(
            "The source was fitted to these same labels, so it will seem better than it is. Give "
            "data that it has not seen, or give the unfitted model, which is then cross-fitted."
        )
    whole = _posterior(fitted, data)
    data, states = whole._data, whole.state_names
    folds = Folds.of(data, states, label_codes(states, data))  # type: ignore[arg-type]
    lacking = [states[k] for k in np.flatnonzero(folds.counts.sum(0) == 0)]
    folds = folds if train is None else folds.with_every_state_in_training()
    if reason := _shortage(folds, whole, lacking):
        warn(f"The source is left as it is, because {reason}.")
        return Calibrated(fitted, states, notes=(f"Nothing was tried, because {reason}.",))
    sources = [whole] * folds.count
    for fold in () if train is None else tracked(range(folds.count), "Cross-fitting", progress):
        sources[fold] = _posterior(train(training_data(folds, fold, source)), data)  # type: ignore[misc]
    return _best_repair(fitted, Candidates(sources, folds), loss, train is not None, progress)


def _labelled(data: Any, in_time: bool) -> Sequences:
    if isinstance(data, Chunks):
        raise TypeError("calibrate takes Sequences, not Chunks. A part of the data is enough.")
    if not isinstance(data, Sequences) or not labels_found(data)[1]:
        raise ValueError(
            "calibrate needs the true states of some steps. Give it Sequences with labels, as in "
            "Sequences.from_frame(frame, observations=..., labels=...)."
        )
    return as_sequences(data, reads_time=in_time)


def _posterior(source: Any, data: Sequences) -> Posterior:
    if hasattr(source, "to_arviz"):
        return posterior_of(source, data, draws=_DRAWS)
    return posterior_of(source, data)


def _shortage(folds: Folds, whole: Posterior, lacking: list[Any]) -> str | None:
    """Why the labels cannot show whether a repair helps. `lacking` lists states that none has."""
    if (count := np.count_nonzero(folds.labels >= 0)) < _FEWEST_LABELS:
        return f"it takes {_FEWEST_LABELS} labelled steps to judge a repair, and there are {count}"
    if len(folds.states) < 2:
        return f"there is only one state, {listing(folds.states)}"
    absent = folds.counts.sum(0) == 0
    if np.count_nonzero(~absent) < 2 or (
        absent.any() and whole._mixture.marginals()[:, absent].sum(1).mean() > _NEGLIGIBLE
    ):
        if lacking:
            return f"no step is labelled {listing(lacking)}"
        names = listing(folds.states[k] for k in np.flatnonzero(absent))
        return f"all the labels {names} lie in one {folds.unit}"
    if np.count_nonzero(folds.scored) < _FEWEST_LABELS or folds.count < 3:
        return f"too few labels can be held out, as some state has them in only one {folds.unit}"
    return None


def _best_repair(
    source: Any, candidates: Candidates, loss: Loss | None, cross_fitted: bool, progress: bool
) -> Calibrated:
    folds, scorer, notes = candidates.folds, Scorer(candidates.folds, loss), []
    if scorer.reason:
        notes.append(f"The choice is by log score, not by the loss, because {scorer.reason}.")
    obstacle = _obstacle_to_stacking(folds)
    if candidates.untouched.posteriors[0]._is_timed:
        obstacle = "the larger repairs count rows, and the source is in continuous time"
    if obstacle:
        notes.append(f"Only a temperature was tried, because {obstacle}.")
    repairs, scores = [], []
    tried = [candidates.untouched, candidates.tempered] if obstacle else candidates.all()
    for candidate in counting(tried, "Calibrating", " repairs", progress):
        repairs.append(candidate.repair)
        scores.append(scorer(candidate))
    repair = online = repairs[chosen(scores)]
    if repair.stacked is not None:
        online = _best_online(candidates) if can_stream(source) else candidates.tempered.repair
    held_out = f"{counted(int(folds.scored.sum()), 'labelled step')} in {folds.count} folds"
    method = f"{held_out} of whole {folds.unit}s{', with the source cross-fitted' * cross_fitted}"
    table = table_of([x.name for x in repairs], scores, folds)
    seen = Fingerprint.of(folds.data)
    return Calibrated(source, folds.states, repair, online, table, method, seen, tuple(notes))


def _obstacle_to_stacking(folds: Folds) -> str | None:
    if len(folds.states) > MOST_STATES:
        return f"the larger repairs take at most {MOST_STATES} states"
    rare = np.flatnonzero(np.count_nonzero(folds.counts, axis=0) < 2)
    if len(rare):
        return f"fewer than two folds have the label {listing(folds.states[k] for k in rare)}"
    return None


def _best_online(candidates: Candidates) -> Repair:
    """Of the repairs that never look ahead, that whose filtered probabilities score best."""

    def score(candidate: Candidate) -> tuple[Repair, Score]:
        filtered = candidate.held_out(candidates.folds, ChainMixture.filtered)
        return candidate.repair, Score(candidates.folds.log_losses(filtered))

    repairs, scores = zip(*map(score, candidates.all(looks_ahead=False)), strict=True)
    return repairs[chosen(list(scores))]
