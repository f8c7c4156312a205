"""What was measured: values, detection limits and weights."""

import numpy as np

from pdeopt.errors import InputError
from pdeopt.study.numbers import BLANKS, factorise
from pdeopt.study.records import Records
from pdeopt.study.table import Table

NOT_DETECTED = ["nd", "n.d.", "n.d", "bdl", "bld", "lod", "dl", "mdl", "loq"]  # each also behind "<"
_FLAGS = {
    **dict.fromkeys(["1", "1.0", "1,0", "true", "yes", "y", *BLANKS], True),
    **dict.fromkeys(["0", "0.0", "0,0", "false", "no", "n"], False),
}


def read_values(records: Records, detection_limit: float | None) -> tuple[np.ndarray, np.ndarray]:
    """The (m,) values, and which of them are only a limit that the reading was below. Leaves out the blanks."""
    table = records.table
    columns = records.wide or [table.column("value", "the readings")]
    parts = [_with_limits(table, column) for column in columns]
    value, below = (np.column_stack(part).ravel() for part in zip(*parts, strict=True))
    limit = np.full(len(value), detection_limit or np.nan)
    if records.has("detection_limit"):
        own = records.numbers("detection_limit")
        limit = np.where(np.isnan(own), limit, own)
    stated = below & ~np.isnan(value)
    below |= (value < limit) | ~_detected(records)
    value = np.where(below & ~stated, limit, value)
    if (unknown := below & np.isnan(value) & records.keep).any():
        row, column = divmod(int(unknown.argmax()), len(columns))
        raise table.wrong(row, columns[column], "and below detection; give the limit as [readings] detection_limit")
    records.drop(np.isnan(value), "the value is blank or marked as missing")
    if count := int((below & records.keep).sum()):
        table.notes.append(f"{table.label}: {count:,} of the readings are below the detection limit, and count as such")
    return value, below


def _with_limits(table: Table, column: int) -> tuple[np.ndarray, np.ndarray]:
    """A column in which "<0.02" and "ND" may stand among the numbers."""
    cells = table.cells[column]
    below = np.strings.startswith(cells, "<")
    if below.any():
        cells = np.strings.lstrip(cells, "<= ")
    short = np.flatnonzero(cells >= "A")  # words sort after numbers
    words = short[[cell.lower() in NOT_DETECTED for cell in cells[short].tolist()]]
    if len(words):
        cells = cells.copy()
        cells[words], below[words] = "", True
    return table.measurements(column, cells), below


def _detected(records: Records) -> np.ndarray:
    if not records.has("detected"):
        return np.ones(len(records.row), bool)
    table, column, row = records.find("detected")
    flags, index = factorise(table.cells[column])
    table.refuse(np.array([flag.lower() not in _FLAGS for flag in flags])[index], column, "but should be 1 or 0")
    return np.array([_FLAGS[flag.lower()] for flag in flags])[index][row]


def read_weights(records: Records) -> tuple[np.ndarray, bool]:
    """The (m,) weights, and whether they come from `sigma`."""
    if records.has("sigma") and records.has("weight"):
        raise InputError(f"{records.table.label}: there are columns for both sigma and weight; remove one of them")
    if records.has("sigma"):
        sigma = records.numbers("sigma")
        records.refuse(~(sigma > 1e-100), "sigma", "but a deviation must be a positive number; correct it")
        return np.where(records.keep, sigma, 1) ** -2.0, True
    if records.has("weight"):
        weight = records.numbers("weight")
        records.refuse(~(weight >= 0), "weight", "but a weight must be a positive number, or 0 to leave the row out")
        records.drop(weight == 0, "the weight is 0")
        return weight, False
    return np.ones(len(records.row)), False
