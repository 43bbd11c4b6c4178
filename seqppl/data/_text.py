"""A file as text."""

import unicodedata
from os import PathLike
from pathlib import Path


def read_text(path: str | PathLike, encoding: str, option: str) -> str:
    """With accents composed, and no byte-order marks. `option` shows how to name an encoding."""
    try:
        text = Path(path).expanduser().read_text(encoding)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {encoding.removesuffix('-sig')} text ({error}). Save it as UTF-8, or "
            f"name its encoding, such as {option}."
        ) from None
    return unicodedata.normalize("NFC", text.replace("\ufeff", ""))  # Joined files have several.
