"""`seqppl segment`: read a table, fit a model, and go on to its decisions and forecasts."""

import argparse
from pathlib import Path

from seqppl.cli import _families, _fitting, _forecasts, _job, _losses, _models, _reading
from seqppl.cli._folder import COMPARISON
from seqppl.cli._results import save_table
from seqppl.cli._scales import scales_of
from seqppl.models._fitted import fitted

_EXAMPLES = """\
examples:
  seqppl segment --states 2-4 --forecast 10 --out out
  seqppl segment river.csv --observe level --time day --states low,high --out out
  seqppl segment tracks.csv --by id --family step=gamma --family angle=von-mises
  seqppl segment visits.csv --by id --time years --family stage=observed --continuous
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s [FILE] [flags]"
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument_group("data").add_argument
    add(
        "file",
        nargs="?",
        type=Path,
        metavar="FILE",
        help="a table with a row for each step (default: major earthquakes, 1900 to 2006)",
    )
    _reading.add_flags(add)
    _families.add_flags(parser)
    _models.add_flags(parser)
    _fitting.add_flags(parser)
    _losses.add_flags(parser, "--hamming")
    _job.add_flags(
        parser,
        calibration="repair the states' probabilities, by cross-validation",
        out="write the decisions, any forecast, the model and report.html here",
    )


def run(options: argparse.Namespace) -> int:
    settings, columns = described(options)
    data = _reading.read(options, columns)
    models = _models.models_of(options, settings, data)
    loss = _losses.loss_of(options, models[0].states)
    ahead = _forecasts.plan_of(options, models[0], data)
    job = _job.Job(options, data, makes_model=True, compares=len(models) > 1)

    model, fit, comparison, verdict = _fitting.best_fit(models, data, options)
    scales = scales_of(fitted(fit, 1).model, data)
    job.save(fit, scales)
    if comparison is not None:
        print(f"{verdict}\n{comparison}\n")
        job.write(COMPARISON, lambda x: save_table(comparison.to_frame().reset_index(), x))
    print(fit.summary())
    if options.calibrate:
        if (fit := job.calibrate(model, loss, _fitting.fitter_of(options))) is None:
            return job.finish()
        job.save(fit, scales)
    job.conclude(fit, loss, ahead, comparison)
    return job.finish()


def described(options: argparse.Namespace) -> tuple[_families.Settings, _reading.Columns]:
    """The emission's settings and the columns to read, once the flags are found to agree."""
    if options.file is None:
        if options.sheet is not None:
            raise ValueError("--sheet needs a FILE.")
        options.observe, options.time = options.observe or ["count"], options.time or "year"
    settings = _families.settings_of(options, "gaussian" if options.file else "poisson")
    columns = _reading.Columns(
        {name: () if _families.holds_symbols(own) else None for name, own in settings.items()},
        dict.fromkeys([*_families.emission_inputs(settings), *_models.chain_inputs(options)]),
        reads_time=options.continuous,
        as_written=[name for name, own in settings.items() if own.family == "categorical"],
    )
    _reading.check_flags(options, columns)
    _models.check_flags(options, settings)
    _fitting.check_flags(options)
    _job.check_flags(options)
    if options.set and not options.labels and [x.family for x in settings.values()] != ["observed"]:
        raise ValueError("--set needs --labels, or one column of --family observed.")
    return settings, columns
