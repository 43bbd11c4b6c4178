"""`report`: the sections, in their order, with every warning that they gave."""

import warnings
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import Any

from seqppl.checks._comparison import Comparison
from seqppl.decisions._decision import Decision
from seqppl.prediction._forecast import Forecast
from seqppl.reporting._adequacy import adequacy
from seqppl.reporting._implied import implied
from seqppl.reporting._labels import against_labels
from seqppl.reporting._overview import overview, warnings_of
from seqppl.reporting._page import Block, HTMLReport, Section
from seqppl.reporting._parameters import calibration, choice, parameters, states_used
from seqppl.reporting._sampling import sampling
from seqppl.reporting._sensors import sensor_sections
from seqppl.reporting._states import decided, forecasted, positions_of, states
from seqppl.reporting._subject import Subject
from seqppl.runtime._arguments import warn
from seqppl.runtime._progress import progress_bar
from seqppl.sensors._report import NetworkReport, SensorReport

_MOST_SEQUENCES = 50


def report(
    fit: Any,
    data: Any = None,
    *,
    decision: Decision | None = None,
    comparison: Comparison | None = None,
    forecast: Forecast | None = None,
    title: str | None = None,
    sequences: Iterable[Any] | None = None,
    errors: Any = "auto",
    notes: Iterable[str] | str = (),
    progress: bool = True,
) -> HTMLReport:
    """One HTML page with the parameters, the states and the checks. The page shows the data.

    `fit` is a fit, a model or the result of `calibrate`. `data` is by default what was fitted.
    `decision`, `comparison` and `forecast` are the results of `decide`, `checks.compare` and
    `forecast`, and each adds a section. A sensor monitor's run may take the place of `fit`.

    `sequences` lists those to draw, by id or, if they have no ids, by position. By default they are
    the four longest. `errors` chooses a point fit's intervals, as in `Fit.intervals`; "auto" leaves
    out those that would be slow. `notes` are further warnings for the top of the page.

    >>> import seqppl as sp
    >>> model = sp.HMM(2, sp.emissions.Poisson([2, 9]), initial=[1, 0],
    ...                transition=[[0.9, 0.1], [0.2, 0.8]])
    >>> page = report(model, title="Two regimes")
    >>> page, "long-run share" in page.html
    (HTMLReport('Two regimes', 0 warnings), True)
    """
    _require("decision", decision, Decision, "sp.decide")
    _require("comparison", comparison, Comparison, "sp.checks.compare")
    _require("forecast", forecast, Forecast, "sp.forecast")
    asked = _checked_sequences(sequences)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        if isinstance(fit, SensorReport | NetworkReport):
            if any(x is not None for x in (data, decision, comparison, forecast, sequences)):
                raise TypeError("A monitor's run holds all that its report needs. Give it alone.")
            usual_title, kept, planned = "Report on the sensors", [], sensor_sections(fit)
        else:
            subject = Subject(fit, data, _data_of(decision, forecast), errors)
            usual_title, kept = "Report on a sequence model", warnings_of(subject)
            planned = _sections(subject, decision, comparison, forecast, asked)
        sections = list(_worked_out(planned, progress))
    given = list(dict.fromkeys(str(x.message) for x in caught if x.category is UserWarning))
    for message in given:
        warn(message)
    for other in (x for x in caught if x.category is not UserWarning):
        warnings.warn_explicit(other.message, other.category, other.filename, other.lineno)
    own = [notes] if isinstance(notes, str) else map(str, notes)
    return HTMLReport(usual_title if title is None else str(title), sections, [*own, *kept, *given])


def _sections(
    subject: Subject,
    decision: Decision | None,
    comparison: Comparison | None,
    forecast: Forecast | None,
    asked: list[Any] | None,
) -> dict[str, Iterator[Block]]:
    if subject.data is not None:
        positions_of(subject.data, asked)  # An unknown id is refused before the work begins.
    nothing: Iterator[Block] = iter(())
    return {
        "Summary": overview(subject),
        "Parameters": parameters(subject),
        "Choice of model": choice(comparison) if comparison else states_used(subject),
        "Data and states": states(subject, decision, asked),
        "Decision": decided(subject, decision, asked) if decision else nothing,
        "What the model implies": implied(subject),
        "Checks": chain(sampling(subject), adequacy(subject), against_labels(subject)),
        "Forecast": forecasted(subject, forecast, asked) if forecast else nothing,
        "Calibration": calibration(subject.calibrated) if subject.calibrated else nothing,
    }


def _worked_out(planned: dict[str, Iterator[Block]], progress: bool) -> Iterator[Section]:
    """The sections are generators, so their work is done here."""
    with progress_bar("Report", len(planned), "section", progress) as bar:
        for title, blocks in planned.items():
            bar.set_postfix_str(title, refresh=False)
            yield Section(title, list(blocks))
            bar.update()


def _require(name: str, value: Any, kind: type, maker: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"{name} must be the result of {maker}, got {type(value).__name__}.")


def _checked_sequences(sequences: Any) -> list[Any] | None:
    if sequences is None:
        return None
    if isinstance(sequences, str) or not isinstance(sequences, Iterable):
        raise TypeError(f"sequences must be a list of ids or positions, such as [{sequences!r}].")
    if not 0 < len(asked := list(sequences)) <= _MOST_SEQUENCES:
        raise ValueError(f"A report draws 1 to {_MOST_SEQUENCES} sequences, got {len(asked):,}.")
    return asked


def _data_of(decision: Decision | None, forecast: Forecast | None) -> Any:
    """For a source that holds none. A decision may be of steps ahead, or of whole sequences."""
    if forecast is not None:
        return forecast._data
    data = None if decision is None else decision._posterior._data
    return None if data is None or (data._observations is None and data._inputs is None) else data
