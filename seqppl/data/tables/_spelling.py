"""What the user says about how a file is written."""

from typing import Any, NamedTuple


class Spelling(NamedTuple):
    """The options of `read_table`. With `flags`, messages name them as the command does."""

    time_format: str | None = None
    decimal: str | None = None
    encoding: str = "utf-8"
    sheet: str | int | None = None
    flags: bool = False

    def option(self, name: str, value: Any) -> str:
        """An option as the user would type it."""
        if self.flags:
            return f"--{name.replace('_', '-')} {value}"
        return f'{name}="{value}"'

    @property
    def columns_option(self) -> str:
        return "--observe" if self.flags else "columns="
