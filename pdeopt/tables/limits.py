"""The largest tables that are read."""

from pathlib import Path

from pdeopt.errors import InputError

MAX_BYTES = 250_000_000
MAX_UNPACKED = 500_000_000
MAX_ROWS = 3_000_000
MAX_ROW_BYTES = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 40_000_000
MAX_PREAMBLE = 200  # rows above the header


def within(path: Path, count: int, limit: int, what: str) -> None:
    if count > limit:
        raise InputError(
            f"{path}: has {count:,} {what}, and the limit is {limit:,}; average or remove some of the data"
        )
