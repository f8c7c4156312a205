"""The largest tables that are read."""

from pathlib import Path

from pdeopt.errors import InputError

# A month of readings each second, or a year each minute from 70 sensors, fits within all of these.
MAX_BYTES = 250_000_000
MAX_UNPACKED = 500_000_000  # bytes of a workbook or a Parquet file
MAX_ROWS = 3_000_000
MAX_ROW_BYTES = 1_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 40_000_000  # in a file: over all the sheets that are read
MAX_SHEETS = 1000  # that are searched for the table. A year has 366 daily ones.
MAX_PREAMBLE = 200  # rows above the header


def within(path: Path, count: int, limit: int, what: str, fix: str = "average or remove some of the data") -> None:
    if count > limit:
        raise InputError(f"{path}: has {count:,} {what}, and the limit is {limit:,}; {fix}")
