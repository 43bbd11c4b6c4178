"""`python -m seqppl`."""

from seqppl.cli import main

if __name__ == "__main__":
    raise SystemExit(main())
