"""The summary at the top of a report: the data, the model, and how the fit went."""

from collections.abc import Iterator

import pandas as pd

from seqppl.data._labels import label_cells
from seqppl.data._sequences import Sequences
from seqppl.fit.bayes._bayesian_fit import BayesianFit
from seqppl.fit.results._fingerprint import size_of
from seqppl.parameters._joint import has_spare_states
from seqppl.reporting._page import Block, Verdict
from seqppl.reporting._subject import Subject
from seqppl.reporting._tables import as_written, facts_table
from seqppl.reporting._words import MOST_NAMES, in_words, quoted
from seqppl.runtime._arguments import counted

_ENDINGS = {
    "max_iter": "it reached its limit of iterations",
    "interrupted": "it was interrupted",
    "stalled": "the optimiser stopped making progress",
    "unsettled": "the penalties of its smooth terms did not settle",
    "diverged": "its next step was not finite",
}


def overview(subject: Subject) -> Iterator[Block]:
    if subject.data is None:
        yield "This report was given no data, so it describes only the model."
    else:
        yield " ".join([*_data_sentences(subject.data), _provenance(subject)]).strip()
    yield " ".join(_model_sentences(subject))
    if subject.is_point:
        yield facts_table(subject.source._facts)
        yield _convergence(subject)
    elif subject.is_bayesian:
        yield facts_table(_posterior_facts(subject.source))


def _posterior_facts(fit: BayesianFit) -> dict[str, str]:
    """Without what is true only of the printed summary, or of use only in Python."""
    facts = fit._facts()
    facts.pop("states used", None)
    if "pooled" in facts:
        facts["pooled"] = facts["pooled"].rpartition(";")[0]
    return facts


def warnings_of(subject: Subject) -> list[str]:
    """Those that the fit and any calibration keep."""
    of_fit = subject.source._notes if subject.is_point or subject.is_bayesian else ()
    return [*of_fit, *(subject.calibrated.notes if subject.calibrated else ())]


def _data_sentences(data: Sequences) -> Iterator[str]:
    size = f"{counted(data.layout.size, 'step')} in {counted(len(data), 'sequence')}"
    if data._ids is not None and len(data) > 1:
        size += f", one for each {quoted(data._ids.columns)}"
    yield f"The data has {size}."
    if (times := data._times) is not None and times.dtype.kind != "O":
        first, last = as_written(times.iloc[[times.argmin(), times.argmax()]])
        yield f"It runs from {first} to {last}, by the column {quoted([times.name])}."
    if (cells := data._observations) is not None:
        if data._channels:
            yield f"It observes {quoted(data._channels)}."
        if missing := int(pd.isna(cells).sum()):
            yield f"It lacks {counted(missing, 'value')}, or {missing / cells.size:.1%} of all."
    if (inputs := data._inputs) is not None and inputs.names:
        is_named = isinstance(inputs.names[0], str) and len(inputs.names) <= MOST_NAMES
        features = counted(len(inputs.names), "feature")
        yield f"As inputs it has {quoted(inputs.names) if is_named else features}."
    if labelled := len(label_cells(data).known_rows):
        yield f"The true state is labelled at {counted(labelled, 'step')}."


def _provenance(subject: Subject) -> str:
    if not (subject.is_point or subject.is_bayesian) or subject.source_is_prior:
        return ""
    if subject.is_fitted_data:
        return "The model was fitted to this data."
    held = subject.source._arguments if subject.is_point else None
    fitted = subject.source._data if subject.is_bayesian else held and held.data
    if fitted is None:
        return ""
    return f"The model was fitted to other data ({size_of(fitted)}), which this may overlap."


def _model_sentences(subject: Subject) -> Iterator[str]:
    model = subject.model
    states = f"{counted(len(subject.states), 'state')}: {in_words(subject.states)}"
    if model is None:
        yield f"The source is a classifier of each step into one of {states}."
    elif subject.is_tagger:
        yield f"The model gives the probability of the labels from the inputs. It has {states}."
    elif len(subject.states) == 1:
        yield "The model has one state, so it describes every step in the same way."
    else:
        when = "at any moment" if model.reads_time else "from one step to the next"
        yield f"The model has {states}."
        yield f"The state may change {when}, and governs what is observed."
    if model is not None and not (subject.is_point or subject.is_bayesian):
        yield f"The parameters of this model ({model.describe()}) were given, and not fitted here."
    if subject.is_bayesian and has_spare_states(model):
        yield "The data need not use every state, and a spare state's figures are no estimates."
    if subject.source_is_prior:
        yield "Nothing was fitted: every figure here comes from the prior of the parameters."
    if subject.calibrated:
        yield "The states' probabilities were then calibrated on labelled data."


def _convergence(subject: Subject) -> Verdict:
    fit = subject.source
    iterations = counted(len(fit.history), "iteration")
    if fit.status == "converged":
        return Verdict("Fit", f"The fit converged after {iterations}.", True)
    reason = f"{_ENDINGS[fit.status]}, after {iterations}"
    return Verdict("Fit", f"The fit did not converge: {reason}. Its estimates may be off.", False)
