"""The library's advice, which names Python's arguments, in terms of the command's flags.

The library does not know who calls it, so its messages are reworded on their way out. A phrase that
it no longer uses is merely left as it is.
"""

import re

_ADVICE = {
    r", in Sequences or Sequences\.from_frame": "",
    r'fill_inputs="previous" or "interpolate"': "--fill-inputs previous or interpolate",
    r'fill_inputs="interpolate"': "--fill-inputs interpolate",
    r"compute it, with a function such as fill_inputs=\{.*\}": "give it a row and a value there",
    r"Give one, with fill_inputs=\{.*\}": "Give it one in the file",
    r'List them all with Categorical\(symbols=.* with unknown="missing"': (
        "Correct it, or leave its cell empty"
    ),
    r'with gaps="ignore"': "with --gaps ignore",
    r'set gaps to "ignore"': "give --gaps ignore",
    r"use transitions\.Continuous": "fit with --continuous",
    r"Give the model a list of the states' names": "Name all the states with --states",
    r"is None or NaN, and a name for several states goes in sets=": (
        "is an empty cell, and --set gives a name to several states"
    ),
    r"ZeroInflated\(\w+\(\)\) takes 0": "With --zero-inflated it takes 0",
    r"with Ordinal\(levels=\.\.\.\)(, or make the column an ordered pandas categorical)?": (
        "with --levels"
    ),
    r"Look for a probability of 0 or a forbidden move, or for NaN from a method of your own": (
        "Look for what --allowed, --start or --exact rules out"
    ),
    r"with allowed=, or (with zeros|give starting values)[\w ]*": "with --allowed",
    r"Raise longest": "Raise --longest",
    r'the model must say what its rates are per: Continuous\(unit="day"\), or "year" or the like': (
        "they need a model that was fitted with --unit"
    ),
    r", or give the unfitted model, which is then cross-fitted": (
        ", or give --calibrate to seqppl segment, which cross-validates"
    ),
}
_QUOTED = r"(?<!\w)'[^']*'(?!\w)"


def in_flags(message: str) -> str:
    """Text in quotes is the user's own, such as a cell or a column's name, and stays as it is."""
    for advice, flags in _ADVICE.items():
        message = _replaced(advice, flags, message)
    return message


def _replaced(advice: str, flags: str, message: str) -> str:
    pattern = f"(?P<quoted>{_QUOTED})|{advice}"
    return re.sub(pattern, lambda found: found["quoted"] or flags, message)
