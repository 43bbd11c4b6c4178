"""The entry point, which picks a command and turns warnings and bad input into plain messages.

Each command is the module of its name, with `add_flags(parser)` and `run(options)`. Only the
module of the chosen command is imported, so that none slows the start of another.
"""

import argparse
import io
import sys
import warnings
from collections.abc import Container, Sequence
from importlib import import_module

from seqppl._version import __version__
from seqppl.cli._wording import in_flags

COMMANDS = {
    "segment": "Fit a hidden Markov model to a table, and decide its regimes.",
    "apply": "Decide the regimes of a new table with a saved model, or forecast from it.",
    "monitor": "Find which sensor in a CSV has failed, how, and since when.",
    "tag": "Train a CRF on a CoNLL or CoNLL-U file, and tag another with it.",
}


def parser(with_flags: Container[str] = COMMANDS) -> argparse.ArgumentParser:
    """A parser that lists every command, and knows the flags of those in `with_flags`."""
    root = argparse.ArgumentParser(
        "seqppl", description="From sequences to decisions.", allow_abbrev=False
    )
    root.add_argument("--version", action="version", version=__version__)
    commands = root.add_subparsers(required=True, dest="command")
    for name, about in COMMANDS.items():
        command = commands.add_parser(name, help=about, description=about, allow_abbrev=False)
        if name in with_flags:
            import_module(f"seqppl.cli._{name}").add_flags(command)
    return root


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status.

    That is 2 for bad input, and 1 if the work was done but some result could not be made.
    """
    words = list(sys.argv[1:] if arguments is None else arguments)
    options = parser(words[:1]).parse_args(words)
    if isinstance(sys.stdout, io.TextIOWrapper):  # An id that it cannot encode must not lose a fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    options.warnings = []  # A report repeats them.

    def show(message: Warning | str, *_: object, **__: object) -> None:
        options.warnings.append(str(message))
        print(f"warning: {in_flags(str(message))}", file=sys.stderr)

    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = show
        try:
            status = import_module(f"seqppl.cli._{options.command}").run(options)
        except (ValueError, TypeError, OSError) as error:
            print(f"seqppl: error: {in_flags(str(error))}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130
    return status or 0
