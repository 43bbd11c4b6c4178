"""A saved fit: what the command remembers beside it, and the columns that its model reads."""

import argparse
from pathlib import Path
from typing import Any

import pandas as pd

import seqppl as sp
from seqppl.cli import _losses
from seqppl.cli._flags import is_given, value_of
from seqppl.cli._reading import Columns
from seqppl.models._fitted import fitted
from seqppl.runtime._arguments import counted, listing

# These describe the job. The decimal mark, the encoding and the sheet describe only one file.
_DATA = {
    "--observe": list,
    "--by": list,
    "--time": str,
    "--time-format": str,
    "--gaps": str,
    "--labels": str,
    "--set": list,
    "--fill-inputs": str,
}
_DECISION = {
    "--costs": str,
    "--whole-sequence": bool,
    "--change": str,
    "--early": float | int,
    "--late": float | int,
}
_SAME_STEP = 1.25  # Months differ in length, and clocks jitter.


def save(source: Any, path: Path, options: argparse.Namespace, step: dict[str, float]) -> None:
    flags = {x: value_of(options, x) for x in _DATA | _DECISION if is_given(options, x)}
    if options.command == "segment":  # The model itself knows the columns that it was fitted to.
        flags.pop("--observe", None)
    sp.save(source, path, metadata={"flags": flags, "step": step})


def recall(options: argparse.Namespace) -> tuple[list[str], dict[str, float]]:
    """Sets each flag that was saved and is not given now. Returns those, and the fitted step."""
    metadata = sp.load_metadata(options.model)
    flags, step = metadata.get("flags", {}), metadata.get("step", {})
    if not isinstance(flags, dict) or not isinstance(step, dict):
        return [], {}  # This metadata is the user's own, from Python.
    kinds: dict[str, Any] = dict(_DATA)
    if not any(is_given(options, flag) for flag in _losses.CHOICES):
        kinds |= _DECISION
    if options.time == "":
        kinds = {x: kind for x, kind in kinds.items() if x not in ("--gaps", "--time-format")}
    recalled = [x for x in kinds if isinstance(flags.get(x), kinds[x]) and not is_given(options, x)]
    for flag in recalled:
        setattr(options, flag[2:].replace("-", "_"), flags[flag])
    return recalled, step


def step_of(data: sp.Sequences) -> dict[str, float]:
    """The usual time between two steps, in "seconds" or in the "units" of a column of numbers."""
    times, later = data._times, data.layout.step > 0
    if times is None or not later.any() or times.dtype.kind not in "iufmM":
        return {}
    step = times.diff()[later].median()
    return (
        {"units": float(step)} if times.dtype.kind in "iuf" else {"seconds": step.total_seconds()}
    )


def require_same_step(fitted_step: dict[str, float], data: sp.Sequences) -> None:
    """A transition matrix is per step, so one for days is wrong for hours."""
    for unit, step in step_of(data).items():
        if unit in fitted_step and not 1 / _SAME_STEP < step / fitted_step[unit] < _SAME_STEP:
            now, then = (
                pd.Timedelta(seconds=x) if unit == "seconds" else f"{x:g}"
                for x in (step, fitted_step[unit])
            )
            raise ValueError(
                f"The file's rows are {now} apart, but the model was fitted to steps of {then}. "
                "To take each row as one of the model's steps all the same, give --gaps ignore."
            )


def model_in(source: Any, path: Path) -> sp.HMM:
    """The model of a fit, a Bayesian fit or a calibrated one, or else the model itself."""
    inner = without_calibration(source)
    if not isinstance(inner, sp.BayesianFit) and not isinstance(
        held := getattr(inner, "model", inner), sp.HMM
    ):
        raise ValueError(
            f"{path} holds a {type(held).__name__}, and apply takes a hidden Markov model or a "
            "fit of one. A tagger goes to seqppl tag."
        )
    if isinstance(inner, sp.BayesianFit) and inner.groups:
        raise ValueError(
            f"{path} has parameters for each group. Save fit.group(name) or fit.new_group()."
        )
    return fitted(inner, 1).model


def without_calibration(source: Any) -> Any:
    """The test names no class, since importing `Calibrated` loads scikit-learn."""
    return source.source if hasattr(source, "repair") else source


def model_inputs(model: sp.HMM, after_start: bool = False) -> dict[str, bool]:
    """Each input, and whether it holds categories. `after_start` leaves out the start's own."""
    designs = model.input_designs()
    if after_start:
        chains = [child.part for child in model.component_parts()] or [model]
        designs = [x.transitions.input_design for x in chains if x.transitions.reads_inputs]
        designs += model.emission.input_designs()
    inputs: dict[str, bool] = {}
    for design in designs:
        if not design.variables or not all(isinstance(x, str) for x in design.variables):
            raise ValueError(
                "The model's inputs have no names, so they cannot be found in a file. Fit it to "
                "Sequences.from_frame(frame, inputs=[...])."
            )
        # A design turns the cells of its categorical columns into text.
        cells = design.picked(dict.fromkeys(design.variables, 0))
        inputs |= {str(name): isinstance(x, str) for name, x in cells.items()}
    return inputs


def columns_of(model: sp.HMM, options: argparse.Namespace, optional_labels: bool) -> Columns:
    """--observe names the columns that stand for the model's, where these have other names."""
    emission, given = model.emission, options.observe or []
    count, own = emission.num_channels() or 1, list(emission.channel_names or ())
    if len(set(given)) != len(given) or len(given) not in (0, count):
        raise ValueError(
            f"{options.model} observes {counted(count, 'column')}"
            f"{f', {listing(own)}' if own else ''}, but --observe names {listing(given)}."
        )
    names: list[Any]
    if given:
        stand_ins = iter(x for x in given if x not in own)
        names = [x if x in given else next(stand_ins) for x in own] or given
    elif own and all(isinstance(x, str) for x in own):
        names = own
    elif count == 1:
        names = [None]
    else:
        raise ValueError(
            f"{options.model} observes {count} columns that have no names. Give --observe for "
            "each, in the model's order."
        )
    symbols = emission.channel_symbols()
    return Columns(
        {name: symbols.get(d) for d, name in enumerate(names)},
        model_inputs(model),
        model.states,
        model.reads_time,
        own if count > 1 and own != names else (),
        optional_labels,
        f"the model {options.model}",
    )
