"""Writing tables that spreadsheets and pdeopt both read as they were meant."""

import codecs
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pdeopt.readings.readings import Readings
from pdeopt.tables.arrow import pa, pc
from pdeopt.tables.cells import TextCells
from pdeopt.tables.headers import NEEDS_APOSTROPHE

BATCH = 16_384  # rows that are spelt at a time

type Column = Sequence[Any] | np.ndarray | TextCells


def write_table(path: str | Path, columns: Mapping[str, Column]) -> None:
    """Write CSV with numbers in full and NaN as a blank. Text that looks like a formula gets an apostrophe."""
    header = _spell(pa.array(list(columns), pa.string()))
    table = pa.record_batch({name: _to_arrow(column) for name, column in columns.items()})
    texts = [column for column in (header, *table.columns) if pa.types.is_string(column.type)]
    with open(path, "wb") as stream:
        if any(pc.string_is_ascii(column).false_count for column in texts):
            stream.write(codecs.BOM_UTF8)  # Excel needs it
        stream.write(",".join(header.to_pylist()).encode() + b"\n")
        repeating = [2 * len(column[:BATCH].unique()) < BATCH for column in table.columns]
        for start in range(0, len(table), BATCH):
            batch = zip(table.slice(start, BATCH).columns, repeating, strict=True)
            stream.write(_lines([_spell_once(column) if repeats else _spell(column) for column, repeats in batch]))


def _to_arrow(column: Column) -> pa.Array:
    return column.to_arrow() if isinstance(column, TextCells) else pa.array(column, from_pandas=True)  # NaN is null


def _lines(columns: list[pa.StringArray]) -> pa.Buffer:
    last = pc.binary_join_element_wise(columns[-1], "\n", "", null_handling="replace")
    lines = pc.binary_join_element_wise(*columns[:-1], last, ",", null_handling="replace")
    return lines.buffers()[2][: pc.sum(pc.binary_length(lines)).as_py()]


def _spell_once(values: pa.Array) -> pa.StringArray:
    encoded = values.dictionary_encode()
    return _spell(encoded.dictionary).take(encoded.indices)


def _spell(values: pa.Array) -> pa.StringArray:
    if pa.types.is_boolean(values.type):
        values = values.cast(pa.int8())
    if not pa.types.is_string(values.type):
        return values.cast(pa.string())
    risky = pc.match_substring_regex(pc.utf8_ltrim_whitespace(values), f"^(?:{NEEDS_APOSTROPHE})")
    texts = pc.binary_join_element_wise(pc.if_else(risky, "'", ""), values, "")
    quote = pc.if_else(pc.match_substring_regex(texts, r'[",\r\n]'), '"', "")
    return pc.binary_join_element_wise(quote, pc.replace_substring(texts, '"', '""'), quote, "")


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
