"""The checks of the inferred states against the data's labels."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from seqppl import checks
from seqppl.checks._report import true_codes
from seqppl.data._labels import labels_found
from seqppl.data._tags import is_tag
from seqppl.data._values import name_array
from seqppl.models._provenance import was_fitted_to
from seqppl.posterior._posterior import Posterior
from seqppl.reporting._page import Block, Heading, Omission
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import Subject
from seqppl.reporting._tables import MOST_COLUMNS, table
from seqppl.runtime._arguments import counted


def against_labels(subject: Subject) -> Iterator[Block]:
    if subject.data is None or not labels_found(subject.decoded)[1]:
        return
    posterior, states = subject.posterior, subject.posterior.state_names
    truth, path = true_codes(posterior), posterior._mixture.best_path()
    if not (known := truth >= 0).any():
        yield Omission("the checks against the labels", "No label is one of the model's states.")
        return
    yield Heading("Agreement with the labels")
    labelled = int(np.count_nonzero(truth != -1))
    sentences = [
        "The states were inferred without the labels. The most probable path agrees with them at "
        f"{np.count_nonzero(truth == path) / labelled:.1%} of {counted(labelled, 'labelled step')}."
    ]
    if strange := labelled - int(known.sum()):
        sentences.append(
            f"At {counted(strange, 'step')} the label is none of the model's states. Those count "
            "as errors, and are not in the tables."
        )
    if coverage := subject.coverage(subject.decoded):
        sentences.append(f"This covers {coverage}.")
    if was_fitted_to(subject.given, subject.data):
        sentences.append("The model learnt from these labels, so new data may well score lower.")
    else:
        sentences.append("This is a fair test only if the model learnt from none of these steps.")
    yield " ".join(sentences)
    truth, path = truth[known], path[known]
    if len(states) <= MOST_COLUMNS:
        names = pd.Index(states, tupleize_cols=False)
        counts = np.zeros((len(states), len(states)), int)
        np.add.at(counts, (truth, path), 1)
        caption = "Confusion matrix: the label by row, and the inferred state by column"
        yield table(pd.DataFrame(counts, names, names), caption)
    else:
        yield table(_commonest_errors(truth, path, states), "The commonest errors", index=False)
    scores = checks.token_scores([truth], [path]).iloc[:-1]
    scores.index = pd.Index(name_array(states)[scores.index.astype(int)], tupleize_cols=False)
    yield (
        "Precision is the share of the steps given to a state that truly are in it. Recall is the "
        "share of the state's true steps that were found, and F1 is their harmonic mean."
    )
    yield table(scores.rename(columns={"f1": "F1", "support": "labelled steps"}))
    yield from _spans(posterior)
    yield Heading("Reliability of the probabilities")
    yield (
        "The steps are grouped by a state's probability, and each dot shows how often that state "
        "was true. Dots on the diagonal mean that the probabilities can be taken at face value. A "
        "flatter curve means that the model is overconfident."
    )
    yield picture(checks.calibration(posterior).plot, "A reliability diagram of the probabilities.")


def _spans(posterior: Posterior) -> Iterator[Block]:
    """For labels such as `B-PER`. A bare letter may well be a state's name, and no tag."""
    codes, labels = labels_found(posterior._data)
    tags = [x for x in {*labels, *posterior.state_names} if x != "O"]
    if tags and all(is_tag(x) and "-" in str(x) for x in tags) and codes.min() >= 0:
        yield "A span of tags counts as right only if its type and both of its ends are right."
        scores = checks.span_scores(posterior._data, posterior.best_path())
        yield table(scores.rename(columns={"f1": "F1", "support": "true spans"}))


def _commonest_errors(truth: np.ndarray, path: np.ndarray, states: tuple) -> pd.DataFrame:
    pairs = pd.DataFrame({"label": truth, "inferred": path})[truth != path]
    errors = pairs.value_counts().reset_index(name="steps")
    names = name_array(states)
    return errors.assign(label=names[errors["label"]], inferred=names[errors["inferred"]])
