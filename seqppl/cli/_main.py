"""The entry point, which turns warnings and bad input into plain messages."""

import io
import sys
import warnings
from collections.abc import Sequence

from seqppl.cli._options import parser
from seqppl.cli._segment import segment


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the command line, and return its exit status: 2 for bad input."""
    options = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # An id that it cannot encode must not lose a fit.
        sys.stdout.reconfigure(errors="backslashreplace")
    with warnings.catch_warnings():
        warnings.simplefilter("default", UserWarning)
        warnings.showwarning = lambda message, *_: print(f"warning: {message}", file=sys.stderr)
        try:
            if options.command == "segment":
                segment(options)
            else:
                from seqppl.cli._monitor import monitor  # It loads scikit-learn.

                monitor(options)
        except (ValueError, TypeError, OSError) as error:
            print(f"seqppl: error: {error}", file=sys.stderr)
            return 2
        except KeyboardInterrupt:
            return 130
    return 0
