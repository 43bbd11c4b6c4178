"""The `seqppl` command."""

from seqppl.cli._main import main

__all__ = ["main"]
