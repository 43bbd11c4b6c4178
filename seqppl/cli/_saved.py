"""A saved fit: what the command remembers beside it, and the columns that its model reads."""

import argparse
import math
from pathlib import Path
from typing import Any

import seqppl as sp
from seqppl.cli import _losses
from seqppl.cli._flags import attribute_of, is_given, value_of
from seqppl.cli._reading import Columns
from seqppl.cli._scales import Scales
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
_KEY = "seqppl command"  # Any other metadata is the user's own, from Python.


def save(source: Any, path: Path, options: argparse.Namespace, scales: Scales) -> None:
    flags = {x: value_of(options, x) for x in _DATA | _DECISION if is_given(options, x)}
    if options.command == "segment":  # The model itself knows the columns that it was fitted to.
        flags.pop("--observe", None)
    earlier = sp.load_metadata(options.model) if options.command == "apply" else {}
    sp.save(source, path, metadata=earlier | {_KEY: {"flags": flags, **scales._asdict()}})


def is_from_command(path: Path) -> bool:
    try:
        return _KEY in sp.load_metadata(path)
    except (ValueError, OSError):
        return False


def recall(options: argparse.Namespace) -> tuple[list[str], Scales]:
    """Sets each flag that was saved and is not given now. Returns those, and the fit's scales."""
    saved = sp.load_metadata(options.model).get(_KEY, {"flags": {}, "step": {}, "sizes": {}})
    if not _is_intact(saved):
        raise ValueError(
            f"The settings that were saved in {options.model} are damaged, or are from a later "
            "version of seqppl. Upgrade seqppl, or fit the model again."
        )
    replaced = {flag for flag in saved["flags"] if is_given(options, flag)}
    if any(is_given(options, flag) for flag in _losses.CHOICES):
        replaced |= _DECISION.keys()
    if options.time == "":
        replaced |= {"--gaps", "--time-format"}
    recalled = [flag for flag in saved["flags"] if flag not in replaced]
    for flag in recalled:
        setattr(options, attribute_of(flag), saved["flags"][flag])
    return recalled, Scales(saved["step"], saved["sizes"])


def _is_intact(saved: Any) -> bool:
    """Passing over a setting that cannot be read would change the decisions in silence."""
    parts = "flags", *Scales._fields
    if not isinstance(saved, dict) or not all(isinstance(saved.get(x), dict) for x in parts):
        return False
    kinds: dict[str, Any] = _DATA | _DECISION
    for flag, value in saved["flags"].items():
        if flag not in kinds or not isinstance(value, kinds[flag]):
            return False
        if isinstance(value, list) and not all(isinstance(x, str) for x in value):
            return False
    numbers = [*saved["step"].values(), *saved["sizes"].values()]
    are_positive = all(isinstance(x, float | int) and 0 < x < math.inf for x in numbers)
    return are_positive and list(saved["step"]) in ([], ["seconds"], ["units"])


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
    """A `Calibrated` is known by its `repair`, since importing the class loads scikit-learn."""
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
