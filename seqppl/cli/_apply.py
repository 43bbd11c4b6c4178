"""`seqppl apply`: decide and forecast on a new table, with a model that was saved."""

import argparse
import shlex
from pathlib import Path

import seqppl as sp
from seqppl.cli import _forecasts, _job, _losses, _reading, _saved, _scales
from seqppl.cli._flags import at_least, blamed_on, value_of

_EXAMPLES = """\
examples:
  seqppl apply out/model.seqppl new.csv --out new
  seqppl apply out/model.seqppl new.csv --forecast 7
  seqppl apply out/model.seqppl checked.csv --labels truth --calibrate --save better.seqppl
"""


def add_flags(parser: argparse.ArgumentParser) -> None:
    parser.usage = "%(prog)s MODEL FILE [flags]"
    parser.epilog, parser.formatter_class = _EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a file from seqppl segment, or from sp.save")
    add("file", type=Path, metavar="FILE", help="a table with the columns that the model reads")
    group = parser.add_argument_group(
        "data", "A flag's default is as saved. To undo one, give --by '' or --time ''."
    )
    _reading.add_flags(group.add_argument)
    _losses.add_flags(parser, "as saved, or else --hamming")
    _job.add_flags(
        parser,
        calibration="repair the states' probabilities on these rows, which the fit has not seen",
        out="write the decisions, any forecast and report.html here",
    )
    add("--seed", type=at_least(0), default=0, metavar="N", help="for sampled forecasts")


def run(options: argparse.Namespace) -> int:
    source = sp.load(options.model)
    model = _saved.model_in(source, options.model)
    recalled, fitted_scales = _saved.recall(options)
    options.by = [name for name in options.by or () if name] or None
    options.time, options.labels = options.time or None, options.labels or None
    optional_labels = "--labels" in recalled and not (options.calibrate or options.clamp)
    columns = _saved.columns_of(model, options, optional_labels)
    _reading.check_flags(options, columns)
    _job.check_flags(options)
    if model.reads_time and not options.time:
        raise ValueError(f"{options.model} is in continuous time, so it needs --time COLUMN.")
    loss = _losses.loss_of(options, model.states)
    print(f"{options.model}: {model.describe()}")
    if recalled:
        print(f"Saved with it: {_spelled(options, recalled)}")

    data = _read(options, columns, recalled)
    with blamed_on(f"{options.file} does not suit {options.model}"):
        model.infer(data, clamp=data._labels is not None)  # This only encodes the rows.
    scales = _scales.scales_of(model, data)
    if not model.reads_time and (options.gaps != "ignore" or "--gaps" in recalled):
        _scales.require_same_step(fitted_scales, scales)
    _scales.warn_of_other_units(model, fitted_scales, scales)
    ahead = _forecasts.plan_of(options, model, data)
    job = _job.Job(options, data, makes_model=options.calibrate)

    if options.calibrate and (source := job.calibrate(source, loss)) is None:
        return job.finish()
    job.save(source, fitted_scales)
    job.conclude(source, loss, ahead)
    return job.finish()


def _read(
    options: argparse.Namespace, columns: _reading.Columns, recalled: list[str]
) -> sp.Sequences:
    """If a saved flag does not suit the file, the error says so, as the user did not type it."""
    try:
        return _reading.read(options, columns)
    except ValueError as error:
        mentions = {
            "--by": "for --by",
            "--time": "for --time",
            "--time-format": options.time_format,
        }
        for flag, mention in mentions.items():
            if flag in recalled and mention in str(error):
                raise ValueError(
                    f"{error} {options.model} was saved with {_spelled(options, [flag])}. Give "
                    f"{flag} another value, or {flag} '' for none."
                ) from None
        raise


def _spelled(options: argparse.Namespace, flags: list[str]) -> str:
    """The flags and their values, as they would be typed."""
    typed = []
    for flag in flags:
        value = value_of(options, flag)
        for each in value if isinstance(value, list) else [value]:
            typed += [flag] if each is True else [flag, str(each)]
    return shlex.join(typed)
