"""Writing tables that spreadsheets and pdeopt both read as they were meant."""

import csv
import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.study.readings import Readings
from pdeopt.study.table import NEEDS_APOSTROPHE


def write_table(path: str | Path, columns: Mapping[str, Sequence[Any] | np.ndarray]) -> None:
    """Write CSV with numbers in full and NaN as a blank. Text that looks like a formula gets an apostrophe."""
    stream = io.StringIO()
    writer = csv.writer(stream, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows(zip(*map(_cells, columns.values()), strict=True))
    text = stream.getvalue()
    Path(path).write_bytes(text.encode("ascii" if text.isascii() else "utf-8-sig"))  # Excel needs the mark


def _cells(column: Sequence[Any] | np.ndarray) -> list[str]:
    """Each distinct value is spelt once: most columns repeat a few."""
    if isinstance(column, np.ndarray) and column.dtype.kind in "fi":
        distinct, index = np.unique(column, return_inverse=True)
        return np.where(np.isnan(distinct), "", np.array(list(map(repr, distinct.tolist())), object))[index].tolist()
    spelt = {value: str(_cell(value)) for value in set(column)}
    return [spelt[value] for value in column]


def _cell(value: Any) -> Any:
    if isinstance(value, str):
        return "'" + value if NEEDS_APOSTROPHE.match(value.lstrip()) else value
    if isinstance(value, bool | np.bool_):
        return int(value)
    return "" if value != value else value


def describing_columns(readings: Readings) -> dict[str, Any]:
    """Each reading's sensor and place, and its time and condition as the user gave them."""
    columns: dict[str, Any] = {"sensor": [readings.names[i] for i in readings.sensor]}
    columns |= zip("xyz", readings.start[readings.place].T, strict=False)
    if not np.array_equal(readings.start, readings.end):
        columns |= zip(("x2", "y2", "z2"), readings.end[readings.place].T, strict=False)
    return columns | readings.carried


def write_readings(path: str | Path, readings: Readings, values: np.ndarray, sigma: np.ndarray | float = 0) -> None:
    """Write (m,) other values for these readings, one row each, with their times and condition columns.

    A positive `sigma` takes the place of the readings' own deviations or weights.
    """
    columns = describing_columns(readings)
    if np.all(sigma > 0):
        columns["sigma"] = np.broadcast_to(sigma, len(values))
    elif readings.absolute:
        columns["sigma"] = readings.weight**-0.5
    elif np.any(readings.weight != 1):
        columns["weight"] = readings.weight
    write_table(path, columns | {"value": values})
