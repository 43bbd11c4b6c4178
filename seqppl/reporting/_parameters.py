"""The sections on the parameters, the choice among models, and the calibration."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from seqppl import checks
from seqppl.calibration._calibrated import Calibrated
from seqppl.checks._comparison import Comparison
from seqppl.fit.results._bootstrap import Bootstrap
from seqppl.fit.results._summary import parameter_tables, reported_parameters
from seqppl.parameters._joint import has_spare_states
from seqppl.reporting._page import Block, Omission
from seqppl.reporting._pictures import picture
from seqppl.reporting._subject import DRAWS, Subject
from seqppl.reporting._tables import facts_table, number, table
from seqppl.reporting._words import in_words
from seqppl.runtime._arguments import counted

_MOST_ENTRIES = 5000  # Of one parameter.
_MOST_TABLES, _MOST_INTERVALS = 16, 100
_METHODS = {
    "hessian": "from the likelihood's curvature, with any penalty, and assume that the model holds",
    "sandwich": "from sandwich errors, which allow for a model that is wrong within each sequence",
}


def parameters(subject: Subject) -> Iterator[Block]:
    if subject.is_bayesian:
        yield from _posterior_means(subject)
    elif subject.model is not None:
        yield from _values(subject.model)
    if subject.is_point:
        yield from _intervals(subject)
    if subject.has_smooths:
        yield table(subject.source.smooths, "Penalised terms")


def _values(model: Any) -> Iterator[Block]:
    declared, values = reported_parameters(model)
    large = [path for path, value in values.items() if value.size > _MOST_ENTRIES]
    small = {path: value for path, value in values.items() if path not in large}
    tables = parameter_tables(model, declared, small) | model.summary_tables()
    for title, frame in list(tables.items())[:_MOST_TABLES]:
        if not title:
            frame = frame.rename(columns=_without_prefix).rename_axis("state")
        yield table(frame, _without_prefix(title) or "By state", index=title != "largest weights")
    if rest := [*list(tables)[_MOST_TABLES:], *large]:
        yield Omission(f"the full values of {in_words(rest)}", "They are too many to list.")


def _without_prefix(path: str) -> str:
    """The table of intervals calls `emission.rate` "rate", and so do the others."""
    return path.removeprefix("emission.")


def _intervals(subject: Subject) -> Iterator[Block]:
    if subject.errors is None:
        yield Omission("the intervals", subject.why_no_intervals)
        return
    is_bootstrap = isinstance(subject.errors, Bootstrap)
    method = "from a bootstrap" if is_bootstrap else _METHODS[subject.errors]
    frame = subject.source.table(errors=subject.errors, data=subject.data_for_intervals)
    yield (
        "The next table gives each estimated parameter with its standard error (SE) and its 95% "
        f"confidence interval. The intervals come {method}."
    )
    yield table(_to_own_precision(frame), rows=_MOST_INTERVALS, total=len(frame))


def _posterior_means(subject: Subject) -> Iterator[Block]:
    if subject.has_many_draws:
        yield Omission("the parameters", "They are too many to list.")
        return
    kind = "prior" if subject.source_is_prior else "posterior"
    yield (
        f"The table gives each parameter's {kind} mean, its standard deviation (SD) and "
        "its 90% credible interval."
    )
    if subject.source.groups:
        groups = counted(len(subject.source.groups), "group")
        yield f"These are the shared values, around which those of {groups} vary."
    frame = subject.source.table()
    yield table(_to_own_precision(frame), rows=_MOST_INTERVALS, total=len(frame))


def _to_own_precision(frame: pd.DataFrame) -> pd.DataFrame:
    """The first rows, each rounded at the second digit of its error, which is the second column."""
    frame = frame.head(_MOST_INTERVALS)
    rows = []
    for row in frame.iloc[:, :4].to_numpy(float):
        if 1e-9 < row[1] < np.inf and np.isfinite(row).all() and np.abs(row).max() < 1e12:
            places = max(1 - int(np.floor(np.log10(row[1]))), 0)
            rows.append([f"{x:z,.{places}f}" for x in row])
        else:
            rows.append([f"{x:.5g}" if np.isfinite(x) else number(x) for x in row])
    return pd.DataFrame(rows, frame.index, frame.columns[:4]).assign(
        **{name: column.to_numpy() for name, column in frame.iloc[:, 4:].items()}
    )


def choice(comparison: Comparison) -> Iterator[Block]:
    frame = comparison.to_frame()
    yield (
        "Each row is one candidate. AIC and BIC weigh its fit against its number of parameters, "
        "and lower is better. A difference of less than about 2 says little."
    )
    scores = {"AIC": frame["aic"], "BIC": frame["bic"]}
    if "held_out" in frame:
        scores["The held-out log-likelihood, of which higher is better,"] = -frame["held_out"]
    best = {name: score.idxmin() for name, score in scores.items() if np.isfinite(score).any()}
    if frame.index.name != "model":
        best = {name: counted(x, frame.index.name.removesuffix("s")) for name, x in best.items()}
    yield " ".join(f"{name} prefers {candidate}." for name, candidate in best.items())
    names = {"log_likelihood": "log-likelihood", "aic": "AIC", "bic": "BIC", "held_out": "held out"}
    scored = frame.columns.intersection(list(names))
    frame[scored] = frame[scored].map("{:,.1f}".format).replace("nan", "")
    yield table(frame.rename(columns=names))
    yield picture(comparison.plot, "Each candidate's AIC and BIC, above those of the best.")


def states_used(subject: Subject) -> Iterator[Block]:
    """For a model whose prior leaves states spare, and so chooses their number itself."""
    if subject.is_bayesian and subject.data is not None and has_spare_states(subject.model):
        found = checks.states_used(subject.source, subject.checked, draws=4 * DRAWS)
        yield (
            "The model has states to spare, and the data decides how many it uses. The bars give "
            "the probability of each number."
        )
        if coverage := subject.coverage(subject.checked):
            yield f"To keep the report quick, this covers {coverage}. The rest may use more states."
        yield picture(found.plot, "The probability of each number of states in use.")


def calibration(calibrated: Calibrated) -> Iterator[Block]:
    summary = calibrated.summary()
    yield (
        "Calibration repairs the states' probabilities, so that they hold on labelled data that "
        "the model has not seen. A temperature above 1 makes the model less confident. The repair "
        f"that was chosen is: {summary._facts['repair']}."
    )
    yield facts_table(summary._facts)
    for frame in summary._tables.values():
        yield table(frame, "The candidates, by cross-validation")
        yield picture(calibrated.plot, "Each candidate repair's score on held-out steps.")
