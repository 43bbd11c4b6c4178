"""The flags that several commands share."""

import argparse
from typing import Any


def _spelling(add: Any) -> None:
    add("--time-format", metavar="FORMAT", help="for ambiguous dates, such as %%d/%%m/%%Y")
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="for ambiguous numbers, such as 1,234"
    )
    add("--encoding", default="utf-8", type=_encoding, help="default: UTF-8")
    add("--sheet", metavar="NAME", help="a workbook's sheet, by its name or its number from 1")


def _encoding(name: str) -> str:
    try:
        "text".encode(name)
    except LookupError:
        raise argparse.ArgumentTypeError(f"{name!r} is not a known encoding") from None
    return name
