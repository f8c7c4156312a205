"""Writing tables that spreadsheets and pdeopt both read as they were meant."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.readings.candidates import Candidates
from pdeopt.readings.readings import Readings
from pdeopt.tables.arrow import arrow_csv, pa, pc
from pdeopt.tables.cells import TextCells
from pdeopt.tables.headers import NEEDS_APOSTROPHE

type Column = Sequence[Any] | np.ndarray | TextCells


def write_table(path: str | Path, columns: Mapping[str, Column]) -> None:
    """Write CSV with numbers in full and NaN as a blank. Text that looks like a formula gets an apostrophe."""
    names = _to_arrow(list(columns))
    table = pa.table([_to_arrow(column) for column in columns.values()], names.to_pylist())
    texts = pa.chunked_array([names, *(c.chunk(0) for c in table.columns if pa.types.is_string(c.type))])
    # Arrow quotes every text or none, and a file without quotes suits more programs.
    quoting = "needed" if pc.any(pc.match_substring_regex(texts, r'[",\r\n]')).as_py() else "none"
    with open(path, "wb") as stream:
        if not pc.all(pc.string_is_ascii(texts)).as_py():
            stream.write(codecs.BOM_UTF8)  # Excel needs it.
        arrow_csv.write_csv(table, stream, arrow_csv.WriteOptions(quoting_style=quoting, quoting_header=quoting))


def _to_arrow(column: Column) -> pa.Array:
    if isinstance(column, TextCells):
        return _to_arrow(column.texts).take(column.index)
    values = pa.array(column, from_pandas=True)  # NaN becomes null.
    if pa.types.is_string(values.type):
        risky = pc.match_substring_regex(pc.utf8_ltrim_whitespace(values), f"^(?:{NEEDS_APOSTROPHE})")
        return pc.binary_join_element_wise(pc.if_else(risky, "'", ""), values, "")
    return values.cast(pa.int8()) if pa.types.is_boolean(values.type) else values


def describing_columns(readings: Readings) -> dict[str, Column]:
    """Each reading's sensor and place, and its time and condition as the user gave them."""
    columns: dict[str, Column] = {"sensor": TextCells.of(readings.names)[readings.sensor]}
    columns |= zip("xyz", readings.start.T[:, readings.place], strict=False)
    if not np.array_equal(readings.start, readings.end):
        columns |= zip(("x2", "y2", "z2"), readings.end.T[:, readings.place], strict=False)
    return columns | readings.carried


def unit_columns(units: Mapping[str, str], rows: int) -> dict[str, Column]:
    """Return a column for each known unit, for a table whose headers programs look up by their plain names."""
    known = {f"{kind}_unit": units[kind] for kind in ("value", "length") if units.get(kind)}
    return {name: TextCells.of([unit])[np.zeros(rows, np.int32)] for name, unit in known.items()}


def with_units(columns: Mapping[str, Column], units: Mapping[str, str], values: Iterable[str]) -> dict[str, Column]:
    """Put units into the headers of positions, of a time in numbers, and of the columns named in `values`."""
    measures = dict.fromkeys(["x", "y", "z", "x2", "y2", "z2"], "length") | dict.fromkeys(values, "value")
    if isinstance(columns.get("t"), np.ndarray):
        measures["t"] = "time"
    return {
        f"{name} ({unit})" if (unit := units.get(measures.get(name, ""))) else name: column
        for name, column in columns.items()
    }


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
    write_table(path, with_units(columns | {"value": values}, readings.units, ["sigma", "value"]))


def write_candidates(path: Path, candidates: Candidates, units: Mapping[str, str]) -> None:
    columns: dict[str, Column] = {"name": candidates.names, **dict(zip("xyz", candidates.positions.T, strict=False))}
    write_table(path, with_units(columns, units, []))
