"""What `segment` and `apply` do once they have a fit: decide, forecast, and write the results.

The fit is saved first. Each later result is made by itself, so that one which fails loses no other.
"""

import argparse
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import seqppl as sp
from seqppl.cli import _folder, _forecasts, _regimes, _saved
from seqppl.cli._flags import refuse_unmet_needs
from seqppl.cli._folder import COMPARISON, MODEL, REPORT
from seqppl.cli._results import prepare, require_free_for_model, save_figure, save_table
from seqppl.cli._scales import Scales
from seqppl.cli._wording import in_flags
from seqppl.decisions._decision import Loss

_NEEDS = {"--calibrate": "--labels", "--clamp": "--labels", "--no-report": "--out"}


def add_flags(parser: argparse.ArgumentParser, calibration: str, out: str) -> None:
    add = parser.add_argument_group("with --labels").add_argument
    add("--calibrate", action="store_true", help=calibration)
    add("--clamp", action="store_true", help="hold each labelled row to its label when deciding")
    _forecasts.add_flags(parser)
    add = parser.add_argument_group("results").add_argument
    add("--out", type=Path, metavar="DIR", help=out)
    add("--save", type=Path, metavar="MODEL", help="save the model as this file, for seqppl apply")
    add("--no-report", action="store_true", help="leave out report.html and its checks")


def check_flags(options: argparse.Namespace) -> None:
    refuse_unmet_needs(options, _NEEDS)
    _forecasts.check_flags(options)


class Job:
    """One run's results. It is made before any long work, and refuses to overwrite an input.

    `makes_model` says that there will be a new model, which is then kept in the folder of results
    unless --save names a file. `compares` says that there will be a comparison of models.
    """

    def __init__(
        self,
        options: argparse.Namespace,
        data: sp.Sequences,
        *,
        makes_model: bool,
        compares: bool = False,
    ) -> None:
        self.options, self.data = options, data
        self._written: list[Path] = []
        self._failed = False
        self._inputs = [x for x in (options.file, options.future, vars(options).get("model")) if x]
        keeps_model = makes_model and not options.save
        is_planned = {
            "segments.csv": True,
            "segments.png": True,
            "forecast.csv": _forecasts.is_asked(options),
            "forecast.png": _forecasts.is_asked(options),
            COMPARISON: compares,
            REPORT: not options.no_report,
            MODEL: keeps_model,
        }
        names = [name for name, planned in is_planned.items() if planned]
        if options.save:
            results = [options.out, *(options.out / x for x in names)] if options.out else []
            require_free_for_model(options.save.expanduser(), [*self._inputs, *results])
        prepare(options.out, names, *self._inputs)
        self._model_path = options.save
        if options.save:
            options.save.expanduser().parent.mkdir(parents=True, exist_ok=True)
        elif keeps_model and options.out and _folder.may_replace(options.out / MODEL):
            self._model_path = options.out / MODEL

    def attempt(self, result: str, make: Callable[[], Any]) -> Any:
        """What `make` returns or, if it fails in any way, None after a message."""
        try:
            return make()
        except Exception as error:
            is_plain = isinstance(error, ValueError | OSError)
            cause = in_flags(str(error)) if is_plain else repr(error)
            print(f"seqppl: error: Could not make {result}: {cause}", file=sys.stderr)
            self._failed = True
            return None

    def write(self, name: str, write: Callable[[Path], Any]) -> None:
        if self.options.out:
            self._write(self.options.out / name, write)

    def save(self, source: Any, scales: Scales) -> None:
        def write(path: Path) -> None:
            _saved.save(source, path, self.options, scales)

        if (path := self._model_path) is None:
            return
        if self.options.save or path.exists():  # An earlier model must not pass for this one.
            self._write(path, write)
        else:
            self._write_optional(path, write)

    def calibrate(self, source: Any, loss: Loss, fitter: Any = None) -> Any:
        """None if that fails, for decisions must not pass as calibrated when they are not."""
        return self.attempt(
            "the calibration", lambda: sp.calibrate(source, self.data, loss=loss, fitter=fitter)
        )

    def conclude(
        self, source: Any, loss: Loss, ahead: _forecasts.Plan | None, comparison: Any = None
    ) -> None:
        """Decides with `source`, which may be calibrated."""
        fit, data, options = _saved.without_calibration(source), self.data, self.options
        if options.calibrate:
            print(f"\nCalibration\n{source.summary()}")
        elif source is not fit:
            print(f"Calibration: {source.repair}")
        decision = self.attempt("the decision", lambda: self._decide(source, loss))
        forecast = (
            self.attempt("the forecast", lambda: self._forecast(fit, ahead)) if ahead else None
        )
        if options.out and not options.no_report and _folder.may_replace(options.out / REPORT):
            parts = {"decision": decision, "comparison": comparison, "forecast": forecast}
            parts["notes"] = list(options.warnings)
            title = options.file.name if options.file else "Major earthquakes, 1900 to 2006"
            self._write_optional(
                options.out / REPORT,
                lambda x: sp.report(source, data, title=title, **parts).save(x),
            )

    def finish(self) -> int:
        """Says what was written, and returns the exit status."""
        if self._written:
            print("\nWrote " + "\n      ".join(map(str, dict.fromkeys(self._written))))
        if self.options.out:
            self.attempt("the folder tidy", self._remove_earlier)
        return int(self._failed)

    def _remove_earlier(self) -> None:
        if removed := _folder.remove_earlier(self.options.out, self._written, self._inputs):
            print(f"Removed, as from an earlier run: {', '.join(map(str, removed))}")

    def _decide(self, source: Any, loss: Loss) -> sp.Decision:
        data, options = self.data, self.options
        posterior = source.infer(data, clamp=options.clamp)
        decision = sp.decide(posterior, loss)
        self.write(
            "segments.csv", lambda x: save_table(_regimes.steps(decision, data, options.labels), x)
        )
        self.write("segments.png", lambda x: self._draw(decision, x))
        print(f"\n{_regimes.printed(decision, loss, data)}")
        if data._labels is not None and not options.clamp:
            self.attempt("the costs on the labels", lambda: self._judge(posterior, loss, decision))
        return decision

    def _judge(self, posterior: sp.Posterior, loss: Loss, decision: sp.Decision) -> None:
        try:
            costs = sp.checks.judge(posterior, loss, decision)
        except ValueError as error:  # Some losses need labels throughout.
            print(f"\nThe decision was not judged against the labels. {error}")
            return
        is_new = self.options.command == "apply" and not self.options.calibrate
        print(f"\nCosts on the labels{'' if is_new else ', which the model has seen'}\n{costs}")

    def _forecast(self, fit: Any, ahead: _forecasts.Plan) -> sp.Forecast:
        forecast = _forecasts.forecast_of(fit, self.data, ahead, self.options.seed)
        table = _forecasts.table_of(forecast, self.options)
        self.write("forecast.csv", lambda x: save_table(table, x))
        self.write("forecast.png", lambda x: self._draw(forecast, x))
        print(f"\n{_forecasts.printed(table, self.options)}")
        return forecast

    def _draw(self, result: Any, path: Path) -> None:
        save_figure(lambda: _regimes.plot_longest(result, self.data), path)

    def _write(self, path: Path, write: Callable[[Path], Any]) -> None:
        def write_and_note() -> None:
            write(path)
            self._written.append(path)

        self.attempt(str(path), write_and_note)

    def _write_optional(self, path: Path, write: Callable[[Path], Any]) -> None:
        if _folder.write_optional(path, write):
            self._written.append(path)
